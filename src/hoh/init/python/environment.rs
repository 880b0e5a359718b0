//! The project's virtual environment, and what a sandbox must see to run its interpreter.

use std::path::{Path, PathBuf};

use crate::hoh::init::proposal::Proposal;
use crate::hoh::init::tree::{Tree, names_in, quoted, text_in};
use crate::host_path::Folder;
use crate::policy::Blueprint;
use crate::policy::host::ResolvedPath;

/// In order of preference, after the active one.
const USUAL_NAMES: [&str; 4] = [".venv", "venv", "env", ".env"];

pub(super) struct Environment {
    /// As a command names it: from the project, or absolute.
    pub(super) path: String,
    real: PathBuf,
    folder: Folder,
    /// From the environment.
    pub(super) site_packages: String,
    /// The entries of `site_packages`.
    pub(super) installed: Vec<String>,
}

impl Environment {
    /// `workspace` is a real path.
    pub(super) fn find(tree: &Tree, workspace: &Path, proposal: &mut Proposal) -> Option<Self> {
        let active = std::env::var("VIRTUAL_ENV").ok().filter(|path| path.starts_with('/'));
        let real_active = active.as_ref().and_then(|path| Path::new(path).canonicalize().ok());
        let mut paths = tree.environments.clone();
        paths
            .extend(tree.links.iter().filter(|link| USUAL_NAMES.contains(&link.as_str())).cloned());
        paths.sort_by_key(|path| {
            let rank = USUAL_NAMES.iter().position(|name| name == path);
            (Some(workspace.join(path)) != real_active, rank.unwrap_or(USUAL_NAMES.len()))
        });
        paths.extend(active);
        let mut found = paths.into_iter().filter_map(|path| Self::open(workspace, path));
        found.find(|environment| {
            let works = environment.real.join("bin/python").is_file();
            if !works {
                let path = &environment.path;
                proposal.warnings.push(format!("{path} is passed over: its Python is gone"));
            }
            works
        })
    }

    fn open(workspace: &Path, path: String) -> Option<Self> {
        let real = workspace.join(&path).canonicalize().ok()?;
        let folder = Folder::open(&real).ok()?;
        folder.read("pyvenv.cfg".as_ref()).ok()?;
        let list = |path: &str| folder.folder(path.as_ref()).ok().map(|it| names_in(&it));
        let versions = list("lib").unwrap_or_default();
        let mut places = versions.iter().map(|version| format!("lib/{version}/site-packages"));
        let (site_packages, installed) =
            places.find_map(|place| list(&place).map(|names| (place, names))).unwrap_or_default();
        Some(Self { path, real, folder, site_packages, installed })
    }

    /// The interpreter, as a word of a command that runs in `directory`.
    pub(super) fn python(&self, directory: &str) -> String {
        let depth = Path::new(directory).components().count();
        let up = if self.path.starts_with('/') { String::new() } else { "../".repeat(depth) };
        quoted(&format!("{up}{}/bin/python", self.path))
    }

    pub(super) fn has(&self, module: &str) -> bool {
        self.installed.iter().any(|name| name == module)
    }

    /// Whether it is certain that the interpreter cannot import a module.
    pub(super) fn lacks(&self, module: &str) -> bool {
        let sees_system = self.setting("include-system-site-packages");
        !self.has(module) && !sees_system.is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The entries of `site_packages` that installing this distribution made for itself alone.
    pub(super) fn entries_of(&self, distribution: &str) -> Vec<String> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '.'], "_");
        let mut entries = Vec::new();
        for info in self.installed.iter().filter(|name| name.ends_with(".dist-info")) {
            if info.split_once('-').is_some_and(|(name, _)| plain(name) == plain(distribution)) {
                let record = self.text(&format!("{info}/RECORD"));
                let files = record.lines().filter_map(|line| line.split(',').next());
                let tops = files.map(|file| file.strip_suffix("/__init__.py").unwrap_or(file));
                entries.extend(tops.filter(|top| self.has(top)).map(String::from));
            }
        }
        entries
    }

    /// Whether a package here was installed from the project's directory, and under which name.
    pub(super) fn installed_from(&self, workspace: &Path) -> Option<&str> {
        let infos = self.installed.iter().filter(|name| name.ends_with(".dist-info"));
        let mut own = infos.filter(|info| {
            let origin = serde_json::from_str(&self.text(&format!("{info}/direct_url.json")));
            let origin: serde_json::Value = origin.unwrap_or_default();
            let url = origin["url"].as_str().and_then(|url| url::Url::parse(url).ok());
            url.and_then(|url| url.to_file_path().ok()).is_some_and(|path| path == workspace)
        });
        own.next()?.split('-').next()
    }

    /// Grants what `view`, a sandbox with no grants, lacks of the environment and its base Python.
    pub(super) fn grant(&self, view: &Blueprint, proposal: &mut Proposal) {
        let is_unseen = |path: &Path| {
            path.exists() && !view.mounts.resolve(path).is_ok_and(|inside| inside.exists)
        };
        if !self.real.starts_with(&view.workspace) {
            let is_named = self.path.starts_with('/');
            proposal.ro.insert(if is_named { self.path.clone().into() } else { self.real.clone() });
        }
        let Ok(python) = ResolvedPath::existing(&self.real.join("bin/python")) else { return };
        // The project chose these paths, so nothing is granted unless it belongs to a Python.
        let home = self.setting("home").and_then(|home| Path::new(&home).canonicalize().ok());
        let mut prefixes = [python.real.parent(), home.as_deref()].into_iter().flatten();
        let Some(prefix) = prefixes.find_map(|bin| bin.parent().filter(|up| is_python(up))) else {
            return;
        };
        let mut needed = Vec::from(["lib", "lib64", "include"].map(|part| prefix.join(part)));
        if python.real.starts_with(prefix) {
            // The grant of a link shows each link on its way.
            let ways_out = python.links.iter().filter(|(link, _)| link.starts_with(&self.real));
            let mut ways_out = ways_out.map(|(_, to)| to).filter(|to| to.is_absolute());
            needed.push(ways_out.next_back().unwrap_or(&python.real).clone());
        }
        proposal.ro.extend(needed.into_iter().filter(|path| is_unseen(path)));

        for file in self.installed.iter().filter(|name| name.ends_with(".pth")) {
            for line in self.text(file).lines().filter(|line| line.starts_with('/')) {
                if is_unseen(line.as_ref()) {
                    proposal.warnings.push(format!(
                        "{file} in {} imports from {line}: if the tests need that, add it to `ro`",
                        self.path
                    ));
                }
            }
        }
    }

    fn text(&self, entry: &str) -> String {
        text_in(&self.folder, &format!("{}/{entry}", self.site_packages))
    }

    fn setting(&self, key: &str) -> Option<String> {
        let text = text_in(&self.folder, "pyvenv.cfg");
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().into())
    }
}

/// Whether Python's standard library is installed under a prefix.
fn is_python(prefix: &Path) -> bool {
    let libraries = ["lib", "lib64"].into_iter().flat_map(|lib| prefix.join(lib).read_dir());
    libraries.flatten().flatten().any(|version| version.path().join("os.py").is_file())
}
