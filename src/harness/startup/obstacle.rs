//! What keeps an agent from starting, and the grant that would let it.

use std::path::{Path, PathBuf};

use crate::policy::Blueprint;
use crate::policy::explain::{Grant, Op, advice, question};
use crate::policy::host::ResolvedPath;
use crate::text::printable;

/// Paths are absolute, and as the sandbox names them.
#[derive(Debug, Clone)]
pub(in crate::harness) enum Obstacle {
    Unseen(PathBuf),
    NotExecutable(PathBuf),
    NotReadable(PathBuf),
    NotOnPath(String),
}

impl Obstacle {
    pub(in crate::harness) fn is_in_project(&self, blueprint: &Blueprint) -> bool {
        matches!(self, Self::Unseen(path) if path.starts_with(&blueprint.folder))
    }

    /// The cause and the way out, in one printable line.
    pub(in crate::harness) fn explain(&self, blueprint: &Blueprint) -> String {
        let cause = match self {
            Self::NotExecutable(path) => {
                format!("{} is not an executable file; try `chmod +x`", printable(path))
            }
            Self::NotReadable(path) => format!("{} is not readable", printable(path)),
            Self::NotOnPath(name) => format!(
                "{} is not on its PATH; install it, or give its whole path and grant that with `ro`",
                printable(name)
            ),
            Self::Unseen(path) => self.explain_unseen(blueprint, path),
        };
        format!("the {} cannot start: {cause}", blueprint.role)
    }

    fn explain_unseen(&self, blueprint: &Blueprint, path: &Path) -> String {
        let shown = printable(path);
        let grants = self.grants(blueprint);
        if !grants.is_empty() {
            let list = printable(toml::Value::from(grants).to_string());
            return format!(
                "{shown} is not visible in its sandbox; grant it with `ro = {list}` in [sandbox], \
                 or with `--ro`"
            );
        }
        if !advice::host_path(blueprint, path).exists() {
            return format!("{shown} does not exist");
        }
        let rule = question::about_path(blueprint, Op::Read, path).map(|answer| answer.rule);
        format!(
            "{shown} is not visible in its sandbox ({}); keep it where `ro` can grant it, outside \
             the project and what is hidden",
            printable(rule.unwrap_or_default())
        )
    }

    /// The flags that would remove it, if any would.
    pub(in crate::harness) fn flags(&self, blueprint: &Blueprint) -> Vec<String> {
        self.grants(blueprint).into_iter().map(|path| Grant::Ro(path).to_string()).collect()
    }

    /// The values of `ro` that would show an unseen file, and the file that it links to.
    pub(super) fn grants(&self, blueprint: &Blueprint) -> Vec<String> {
        let Self::Unseen(path) = self else { return Vec::new() };
        let unseen = |path: &Path| blueprint.mounts.resolve(path).ok().filter(|it| !it.exists);
        let Some(missing) = unseen(path).filter(|it| it.real.exists()) else { return Vec::new() };
        let target = ResolvedPath::existing(&missing.real).ok().and_then(|it| unseen(&it.real));
        let files = [Some(missing), target].into_iter().flatten();
        let grants = Vec::from_iter(files.filter_map(|file| {
            let mut places = places_of(&file.real).into_iter();
            places.find_map(|place| advice::for_path(blueprint, Op::Read, place, false))
        }));
        let smallest = Grant::smallest(&grants).into_iter();
        smallest
            .filter_map(|grant| if let Grant::Ro(path) = grant { Some(path) } else { None })
            .collect()
    }
}

/// What to grant for a file, the best first: a program seldom runs without its neighbours.
fn places_of(file: &Path) -> Vec<&Path> {
    let packages = file.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let bin = file.parent().filter(|folder| folder.ends_with("bin"));
    let prefix = bin.and_then(Path::parent).filter(|prefix| prefix.join("lib").is_dir());
    [packages, prefix, file.parent(), Some(file)].into_iter().flatten().collect()
}
