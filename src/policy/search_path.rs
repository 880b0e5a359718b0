//! Compares what the caller's PATH finds on the host with what it finds inside.
//!
//! A command that silently becomes another program is warned of at the start. One that is merely
//! missing fails by itself, and then gets a hint.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::Kind;
use super::draft::Draft;
use super::explain::Grant;
use super::host::ResolvedPath;
use crate::exit_code;
use crate::text::printable;

/// The most entries that are looked at in one directory.
const MOST_ENTRIES: usize = 2000;
/// A directory with more is a package manager's, and following them all would slow each start.
const FEW_SYMLINKS: usize = 50;
const MOST_NAMED: usize = 4;

struct Directory {
    path: PathBuf,
    sight: Sight,
}

#[derive(Clone, Copy, PartialEq)]
enum Sight {
    /// The distribution's own, which is taken to be whole.
    System,
    /// Its symlinks may lead out of sight.
    Shown,
    Unseen,
}

/// Adds the warnings, and a hint for a command that is not found.
pub(super) fn compare(draft: &mut Draft) {
    let Some(path) = draft.host.var("PATH") else { return };
    let is_callers = draft.env.get(OsStr::new("PATH")).is_some_and(|inside| inside == path);
    if !is_callers || draft.policy.image.is_some() {
        return;
    }
    let mut known = BTreeSet::new();
    let paths = std::env::split_paths(path).filter(|path| known.insert(path.clone()));
    let directories: Vec<Directory> = paths.filter_map(|path| examine(draft, path)).collect();

    // What comes after the system's directories replaces little, and on WSL is slow to list.
    let last = directories.iter().rposition(|directory| directory.sight == Sight::System);
    let mut replaced: BTreeMap<PathBuf, BTreeMap<OsString, PathBuf>> = BTreeMap::new();
    for (index, directory) in directories[..last.unwrap_or(0)].iter().enumerate() {
        let (earlier, later) = (&directories[..index], &directories[index + 1..]);
        for name in suspects(directory) {
            let Some(inside) = first_inside(draft, later, &name) else { continue };
            let outside = directory.path.join(&name);
            let is_first = earlier.iter().all(|up| identity(&up.path.join(&name)).is_none());
            let differs = identity(&outside).is_some_and(|own| Some(own) != identity(&inside));
            if is_first && differs && !is_in_view(draft, &outside) {
                let Some(home) = directory_to_grant(draft, directory, &outside) else { continue };
                replaced.entry(home).or_default().insert(name, inside);
            }
        }
    }
    draft.warnings.extend(replaced.iter().map(|(home, commands)| warning(home, commands)));
    let unseen = directories.into_iter().filter(|directory| directory.sight == Sight::Unseen);
    let names: Vec<String> = unseen.map(|directory| printable(&directory.path)).collect();
    if !names.is_empty() {
        let names = some_of(&names);
        let hint = format!("these directories on your PATH are not shown without --ro: {names}");
        draft.hints.push((exit_code::NOT_FOUND.into(), hint));
    }
}

/// Gives nothing for a directory that is not there, that a sandbox can fill, or that is hidden.
fn examine(draft: &Draft, path: PathBuf) -> Option<Directory> {
    if path.is_relative() {
        return None;
    }
    let resolved = ResolvedPath::existing(&path).ok()?;
    if is_shaped_by_a_sandbox(draft, &resolved) {
        return None;
    }
    let real = &resolved.real;
    let sight = match draft.mounts.supplying(real).kind {
        Kind::Hidden => return None,
        Kind::System if real.starts_with("/usr/local") => Sight::Shown,
        Kind::System => Sight::System,
        _ if is_in_view(draft, &path) => Sight::Shown,
        _ => Sight::Unseen,
    };
    Some(Directory { path, sight })
}

fn is_shaped_by_a_sandbox(draft: &Draft, resolved: &ResolvedPath) -> bool {
    let mut way = resolved.links.iter().map(|(link, _)| link).chain([&resolved.real]);
    way.any(|path| draft.scope.writable.iter().any(|top| path.starts_with(top)))
}

/// The names in a directory that may not work inside.
fn suspects(directory: &Directory) -> Vec<OsString> {
    if directory.sight == Sight::System {
        return Vec::new();
    }
    let entries = fs::read_dir(&directory.path).into_iter().flatten().flatten().take(MOST_ENTRIES);
    let mut suspects: Vec<DirEntry> = entries.collect();
    if directory.sight == Sight::Shown {
        suspects.retain(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        if suspects.len() > FEW_SYMLINKS {
            suspects.retain(leads_far);
        }
    }
    suspects.iter().map(DirEntry::file_name).collect()
}

/// Whether a symlink leaves its installation, as `../Cellar/tool` does not.
fn leads_far(link: &DirEntry) -> bool {
    fs::read_link(link.path()).is_ok_and(|to| {
        to.is_absolute() || to.components().filter(|part| *part == Component::ParentDir).count() > 1
    })
}

fn first_inside(draft: &Draft, directories: &[Directory], name: &OsStr) -> Option<PathBuf> {
    let shown = directories.iter().filter(|directory| directory.sight != Sight::Unseen);
    let mut programs = shown.map(|directory| directory.path.join(name));
    programs.find(|program| identity(program).is_some() && is_in_view(draft, program))
}

/// The device and inode of an executable file.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let status = path.metadata().ok()?;
    (status.is_file() && status.mode() & 0o111 != 0).then(|| (status.dev(), status.ino()))
}

fn is_in_view(draft: &Draft, path: &Path) -> bool {
    let resolved = draft.mounts.resolve(path);
    resolved.is_ok_and(|resolved| draft.mounts.file_behind(&resolved.real).is_some())
}

fn directory_to_grant(draft: &Draft, directory: &Directory, program: &Path) -> Option<PathBuf> {
    if directory.sight == Sight::Unseen {
        return Some(directory.path.clone());
    }
    let resolved = ResolvedPath::existing(program).ok()?;
    let is_hidden = draft.mounts.supplying(&resolved.real).kind == Kind::Hidden;
    if is_hidden || is_shaped_by_a_sandbox(draft, &resolved) {
        return None;
    }
    let parent = resolved.real.parent()?;
    Some(if draft.host.home_is_in(parent) { resolved.real.clone() } else { parent.to_owned() })
}

fn warning(home: &Path, commands: &BTreeMap<OsString, PathBuf>) -> String {
    let describe = |(name, inside)| format!("{} is {}", printable(name), printable(inside));
    let commands: Vec<String> = commands.iter().map(describe).collect();
    let grant = Grant::Ro(home.to_string_lossy().into());
    let home = printable(home);
    format!("{home} is not shown, so inside {}: to use yours, pass {grant}", some_of(&commands))
}

fn some_of(items: &[String]) -> String {
    match items.split_at_checked(MOST_NAMED) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}
