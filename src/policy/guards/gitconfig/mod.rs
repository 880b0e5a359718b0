//! Reads git's configuration without running git, which a repository could make run anything.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod syntax;

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use self::syntax::parse;
pub(super) use self::syntax::quote;
use crate::error::Context;
use crate::policy::host::Host;
use crate::text::printable;
use crate::{Error, Result};

const LARGEST: u64 = 8 << 20;
/// Git's own limit.
const DEEPEST_INCLUDE: usize = 10;
const MOST_FILES: usize = 200;

/// What matters here of some config files and all that they include.
#[derive(Debug, Clone, Default)]
pub(super) struct Settings {
    /// Every file that git may read, whatever the condition and whether or not it exists.
    pub(super) files: Vec<PathBuf>,
    /// Every `core.hooksPath` in them.
    pub(super) hooks: Vec<PathBuf>,
    pub(super) worktree: Option<PathBuf>,
    pub(super) name: Option<Vec<u8>>,
    pub(super) email: Option<Vec<u8>>,
}

impl Settings {
    /// Adds a file, as git would read it for the repository `git_folder`.
    pub(super) fn read(&mut self, host: &Host, file: &Path, git_folder: &Path) -> Result<()> {
        self.include(host, file, Some(git_folder), 0)
    }

    /// With no `git_folder`, the file's condition does not hold.
    fn include(
        &mut self,
        host: &Host,
        file: &Path,
        git_folder: Option<&Path>,
        depth: usize,
    ) -> Result<()> {
        self.files.push(file.to_owned());
        if self.files.len() > MOST_FILES {
            let file = printable(file);
            return Err(Error::invalid(format!(
                "git's config includes over {MOST_FILES} files, such as {file}"
            )));
        }
        let folder = file.parent().unwrap_or(file);
        for (key, value) in parse(&read_small(file)?.unwrap_or_default()) {
            let path = || expand(host, OsStr::from_bytes(&value).as_ref());
            let condition =
                key.strip_prefix("includeif.").and_then(|key| key.strip_suffix(".path"));
            match key.as_str() {
                "user.name" if git_folder.is_some() => self.name = Some(value),
                "user.email" if git_folder.is_some() => self.email = Some(value),
                "core.hookspath" => self.hooks.push(path()),
                "core.worktree" if depth == 0 => self.worktree = Some(folder.join(path())),
                key if depth < DEEPEST_INCLUDE
                    && (key == "include.path" || condition.is_some()) =>
                {
                    let holds =
                        |git: &&Path| condition.is_none_or(|text| holds(host, text, folder, git));
                    self.include(host, &folder.join(path()), git_folder.filter(holds), depth + 1)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn expand(host: &Host, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), &host.home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Whether an `includeIf` condition is a `gitdir` that matches.
fn holds(host: &Host, condition: &str, folder: &Path, git_folder: &Path) -> bool {
    let Some((kind @ ("gitdir" | "gitdir/i"), written)) = condition.split_once(':') else {
        return false;
    };
    let start = if written.starts_with("./") { folder } else { Path::new("**") };
    let mut glob: PathBuf = start.join(expand(host, written.as_ref())).components().collect();
    if written.ends_with('/') {
        glob.push("**");
    }
    let glob = glob.to_string_lossy();
    let glob =
        GlobBuilder::new(&glob).literal_separator(true).case_insensitive(kind != "gitdir").build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(git_folder))
}

/// The bytes of a regular file, or `None` where git would get none either.
pub(super) fn read_small(path: &Path) -> Result<Option<Vec<u8>>> {
    let open =
        || File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    // Only to open a device can have an effect, and files in /proc claim to be empty.
    let size = match path.metadata() {
        Ok(found) if found.is_file() => found.len(),
        _ => return Ok(None),
    };
    if size > LARGEST {
        return Err(Error::invalid(format!(
            "{} is larger than the limit of 8 MiB",
            printable(path)
        )));
    }
    let Ok(file) = open() else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(size).read_to_end(&mut bytes).cannot_at("read", path)?;
    Ok(Some(bytes))
}
