//! Finds the caller's toolchains by `policies/toolchains.toml`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use serde::Deserialize;

use super::draft::Draft;
use super::host::{ResolvedPath, rebase};
use super::{Access, HOME, Kind, Mount, Origin, Source, wildcard};

/// In bytes, of a version file or a clone's settings.
const MOST_READ: u64 = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Toolchain {
    variable: Option<String>,
    named_by: Option<String>,
    default: Option<PathBuf>,
    marker: Option<PathBuf>,
    parts: Vec<PathBuf>,
    private: bool,
    settings: Vec<PathBuf>,
    keep: Vec<String>,
    clones: Option<PathBuf>,
    passes: Vec<String>,
    sets: BTreeMap<String, String>,
    versions: Vec<PathBuf>,
}

pub(super) fn add(draft: &mut Draft) {
    let table: BTreeMap<String, Toolchain> =
        super::built_in(include_str!("../../policies/toolchains.toml"));
    let host = draft.host;
    let prefixes: Vec<PathBuf> = std::env::split_paths(host.var("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute() && folder.ends_with("bin"))
        .filter(|folder| {
            !matches!(draft.mounts.deciding(folder).kind, Kind::System | Kind::Link { .. })
        })
        .filter_map(|folder| folder.parent().map(Path::to_owned))
        .collect();
    for (name, toolchain) in &table {
        let variable = toolchain.variable.as_ref().or(toolchain.named_by.as_ref());
        let named = variable.and_then(|variable| host.var(variable));
        let usual = || host.in_home(toolchain.default.as_ref()?);
        let marked = prefixes.iter().filter(|prefix| {
            toolchain.marker.as_ref().is_some_and(|marker| prefix.join(marker).exists())
        });
        for folder in named.map(PathBuf::from).or_else(usual).iter().chain(marked) {
            if folder.is_absolute() && folder.is_dir() {
                toolchain.add(draft, folder, &Origin::Toolchain(name.clone()));
            }
        }
    }
    add_python_user_sites(draft);
}

impl Toolchain {
    fn add(&self, draft: &mut Draft, folder: &Path, origin: &Origin) {
        self.add_variables(draft, folder);
        let Some(whole) = draft.scope.safe_to_show(draft.host, folder) else { return };
        self.add_version_files(draft, origin);
        if self.parts.is_empty() && self.settings.is_empty() {
            show(draft, &whole, origin);
        }
        if self.private {
            draft.temporary(&whole.real, origin.clone());
        }
        if self.private || !self.settings.is_empty() {
            draft.show_links(&whole, origin.clone());
        }
        for part in &self.parts {
            if let Some(part) = draft.scope.safe_to_show(draft.host, &folder.join(part)) {
                show(draft, &part, origin);
            }
        }
        if let Some(clones) = &self.clones {
            hide_logins_of_clones(draft, &folder.join(clones));
        }
        for name in &self.settings {
            let Some(file) = draft.scope.safe_to_show(draft.host, &folder.join(name)) else {
                continue;
            };
            if let Ok(settings) = Source::read(&file.real).and_then(|source| source.parse()) {
                let copy = Mount::file(whole.real.join(name), self.clean(settings), origin.clone());
                draft.mounts.insert(copy.showing(file.real));
            }
        }
    }

    fn add_variables(&self, draft: &mut Draft, folder: &Path) {
        if let Some(variable) = &self.variable {
            draft.set(variable, folder);
        }
        for (name, value) in &self.sets {
            draft.set(name, value);
        }
        for pattern in &self.passes {
            for (name, value) in &draft.host.env {
                if wildcard::matches(pattern, name) {
                    draft.set(name, value);
                }
            }
        }
    }

    /// A version manager looks in each directory above the project, and then in HOME.
    fn add_version_files(&self, draft: &mut Draft, origin: &Origin) {
        let scope = draft.scope;
        let home = draft.host.home.as_deref();
        for name in &self.versions {
            // Only HOME's may be a symlink: the sandbox of a wider project could plant any other.
            let above = scope.workspace.ancestors().skip(1).filter(|above| Some(*above) != home);
            let mut copies: Vec<_> = above.map(|up| (up.join(name), up.join(name))).collect();
            if let Some(home) = home
                && let Some(file) = scope.safe_to_show(draft.host, &home.join(name))
            {
                copies.push((file.real.clone(), Path::new(HOME).join(name)));
                if scope.workspace.starts_with(home) {
                    copies.push((file.real, home.join(name)));
                }
            }
            for (file, target) in copies {
                if let Some(text) = self.read_version_file(&file, name)
                    && draft.is_vacant(&target)
                    && scope.store_at(&file).is_none()
                {
                    draft.mounts.insert(Mount::file(target, text, origin.clone()).showing(file));
                }
            }
        }
    }

    fn read_version_file(&self, path: &Path, name: &Path) -> Option<String> {
        let text = read_plain_file(path)?;
        if name.extension().is_some_and(|extension| extension == "toml") {
            return Some(self.clean(Source::new(path, text).ok()?.parse().ok()?));
        }
        Some(text)
    }

    fn clean(&self, mut settings: toml::Table) -> String {
        if !self.keep.is_empty() {
            settings.retain(|key, _| self.keep.iter().any(|kept| kept == key));
        }
        remove_secrets(&mut settings);
        settings.to_string()
    }
}

/// Shows what `pip install --user` has installed. A `.pth` file in the private HOME leads Python
/// there, so the same command still works inside.
fn add_python_user_sites(draft: &mut Draft) {
    let host = draft.host;
    let named = host.var("PYTHONUSERBASE").map(PathBuf::from).filter(|base| base.is_absolute());
    let Some(base) = named.or_else(|| host.in_home(".local".as_ref())) else { return };
    let origin = Origin::Toolchain("pip --user".into());
    for site in wildcard::paths_in(&base.join("lib"), &["python3*/site-packages".into()]) {
        let Some(resolved) = draft.scope.safe_to_show(host, &site) else { continue };
        show(draft, &resolved, &origin);
        // Hexadecimal needs no quoting, whatever bytes the path has.
        let bytes = resolved.real.as_os_str().as_bytes();
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let line =
            format!("import os, site; site.addsitedir(os.fsdecode(bytes.fromhex('{hex}')))\n");
        let private = rebase(&site, &base, &Path::new(HOME).join(".local"));
        draft.mounts.insert(Mount::file(private.join("coldroom.pth"), line, origin.clone()));
    }
}

/// A plugin from a private repository may have a token in its remote's URL.
fn hide_logins_of_clones(draft: &mut Draft, clones: &Path) {
    for git in wildcard::paths_in(clones, &["*/.git".into()]) {
        let Some(git) = draft.scope.safe_to_show(draft.host, &git) else { continue };
        let Some(settings) = read_plain_file(&git.real.join("config")) else { continue };
        let has_login = settings.lines().any(|line| {
            line.contains("://") && line.contains('@')
                || line.to_lowercase().contains("extraheader")
        });
        if has_login && draft.mounts.shows_live(&git.real) {
            draft.mount(git.real, Kind::Hidden, Access::Read, "its settings hold a login");
        }
    }
}

/// The start of a regular file to which no symlink leads.
fn read_plain_file(path: &Path) -> Option<String> {
    if !path.symlink_metadata().ok()?.is_file() {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let mut bytes = Vec::new();
    File::from(file.ok()?).take(MOST_READ).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn show(draft: &mut Draft, resolved: &ResolvedPath, origin: &Origin) {
    match draft.mounts.deciding(&resolved.real).kind {
        Kind::System | Kind::Bind { .. } => draft.show_links(resolved, origin.clone()),
        _ => draft.show(resolved, Access::Read, origin.clone()),
    }
}

fn remove_secrets(table: &mut toml::Table) {
    table.retain(|key, value| {
        let key = key.to_lowercase();
        match value {
            toml::Value::Table(inner) => remove_secrets(inner),
            toml::Value::Array(items) => {
                items.iter_mut().filter_map(toml::Value::as_table_mut).for_each(remove_secrets);
            }
            _ => {}
        }
        let has_login = value.as_str().and_then(|url| url.split('/').nth(2));
        !["token", "secret", "password", "credential", "key"].iter().any(|word| key.contains(word))
            && !has_login
                .is_some_and(|authority| authority.contains(':') && authority.contains('@'))
    });
}
