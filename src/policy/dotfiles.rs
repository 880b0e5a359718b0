//! Programs look for a dotfile in HOME, and HOME is elsewhere inside. So a granted one gets a
//! symlink there. It leads to the grant's own view, in which `hide` and `protect` hold.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::host::overlap;
use super::{Access, HOME, Kind, Origin};
use crate::text::printable;

const RULE: &str = "where programs look for it";
const GITCONFIG: &str = ".gitconfig";
/// Folders that all programs make their own in, which a read-only grant must not stop.
const SHARED: [&str; 5] = [".cache", ".config", ".local", ".local/share", ".local/state"];
/// What steers an agent CLI. Coldroom decides what its agents find there.
const AGENTS_OWN: [&str; 9] = [
    ".agents",
    ".claude",
    ".claude.json",
    ".codex",
    ".config/opencode",
    ".gemini",
    ".local/share/opencode",
    ".opencode",
    ".pi",
];
/// Links for the entries of one folder.
const MOST_ENTRIES: usize = 2000;

/// Comes last, so that what Coldroom itself keeps in HOME stays.
pub(super) fn add(draft: &mut Draft) {
    let policy = draft.policy;
    let mut granted = BTreeSet::new();
    for path in policy.ro.iter().chain(&policy.rw) {
        let Ok(real) = path.canonicalize() else { continue };
        let typed = std::path::absolute(path).ok().filter(|it| it.iter().all(|part| part != ".."));
        for spelling in typed.iter().chain([&real]) {
            granted.extend(names_in_home(draft, spelling).into_iter().map(|it| (it, real.clone())));
        }
    }
    // A folder comes before what lies in it.
    for (name, real) in granted {
        if link(draft, &name, &real) {
            warn_if_displaced(draft, &name, &real);
        }
    }
}

fn warn_if_displaced(draft: &mut Draft, name: &Path, real: &Path) {
    let Some(own) = draft.mounts.get(&Path::new(HOME).join(name)) else { return };
    let is_other = matches!(own.kind, Kind::File { .. }) && own.shows.as_deref() != Some(real);
    if is_other && name != GITCONFIG {
        let (name, real, origin) = (printable(name), printable(real), &own.origin);
        let warning =
            format!("~/{name} inside holds {origin}, so programs do not find {real} there");
        draft.warnings.push(warning);
    }
}

/// The paths from HOME at which programs would look for a host path, if it is a dotfile.
fn names_in_home(draft: &Draft, path: &Path) -> Vec<PathBuf> {
    let host = draft.host;
    let homes = [host.home.as_deref(), host.var("HOME").map(Path::new)].into_iter().flatten();
    let mut names =
        Vec::from_iter(homes.flat_map(|home| path.strip_prefix(home).map(PathBuf::from)));
    // The variables that move these folders are not set inside.
    for usual in SHARED.map(Path::new) {
        let moved = host.in_home(usual).filter(|moved| !host.home_is_in(moved));
        let rest = moved.and_then(|moved| path.strip_prefix(moved).map(PathBuf::from).ok());
        names.extend(rest.map(|rest| usual.iter().chain(&rest).collect::<PathBuf>()));
    }
    names.retain(|name| name.as_os_str().as_encoded_bytes().starts_with(b"."));
    names
}

/// Makes `name` in HOME lead to a real host path, if that is in view. Gives whether it is.
pub(super) fn link(draft: &mut Draft, name: &Path, real: &Path) -> bool {
    let Some(view) = draft.mounts.views_of(real).into_iter().find(|view| !view.starts_with(HOME))
    else {
        return false;
    };
    link_view(draft, name, real, view);
    true
}

fn link_view(draft: &mut Draft, name: &Path, real: &Path, view: PathBuf) {
    let at = Path::new(HOME).join(name);
    let deciding = draft.mounts.deciding(&view);
    if deciding.kind == Kind::Hidden {
        return;
    }
    let is_writable = deciding.writes_to_host();
    let has_agent = draft.mounts.within(HOME.as_ref()).any(|mount| mount.origin == Origin::Agent);
    let guarded = draft.policy.hide.iter().chain(&draft.policy.protect);
    let guarded = guarded.filter_map(|path| path.strip_prefix(HOME).ok());
    let agents_own = AGENTS_OWN.iter().filter(|_| has_agent).map(Path::new);
    let kept_clear = Vec::from_iter(guarded.chain(agents_own).filter(|path| overlap(path, name)));
    if kept_clear.iter().any(|path| name.starts_with(path)) {
        return;
    }
    let is_shared = !is_writable && SHARED.iter().any(|shared| name == *shared);
    let can_be_whole = kept_clear.is_empty() && !is_shared;
    if is_writable && can_be_whole {
        remove_cache(draft, &at);
    }
    if name == GITCONFIG {
        include_in_gitconfig(draft, &at, &view);
    } else if can_be_whole && draft.is_vacant(&at) {
        draft.mount(at, Kind::Link { to: view }, Access::Read, RULE);
    } else if draft.mounts.deciding(&at).target == Path::new(HOME) {
        // The folder is the sandbox's own, and what it lacks is linked entry by entry.
        for entry in fs::read_dir(real).into_iter().flatten().flatten().take(MOST_ENTRIES) {
            let entry = entry.file_name();
            // What a link in the grant leads to may not be granted, and so is not listed.
            let inner = real.join(&entry);
            let inner = if inner.is_symlink() { PathBuf::new() } else { inner };
            link_view(draft, &name.join(&entry), &inner, view.join(&entry));
        }
    }
}

/// Coldroom's copy of a package cache gives way to the user's own, once that is writable.
fn remove_cache(draft: &mut Draft, at: &Path) {
    if !draft.mounts.get(at).is_some_and(|mount| matches!(mount.origin, Origin::Cache(_))) {
        return;
    }
    for target in Vec::from_iter(draft.mounts.within(at).map(|mount| mount.target.clone())) {
        draft.mounts.remove(&target);
    }
    if let Some(home) = draft.mounts.get_mut(HOME.as_ref()) {
        home.pins.retain(|pin| !pin.starts_with(at));
    }
}

/// Coldroom's own settings for git come later in the file, and so still hold.
fn include_in_gitconfig(draft: &mut Draft, at: &Path, view: &Path) {
    let Some(path) = view.to_str().filter(|path| !path.contains(['\n', '"', '\\'])) else { return };
    if let Some(Kind::File { content }) = draft.mounts.get_mut(at).map(|mount| &mut mount.kind) {
        content.splice(..0, format!("[include]\n\tpath = \"{path}\"\n").into_bytes());
    }
}
