//! The settings that name a file or a directory, which may be out of the sandbox's sight.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Config;
use crate::Result;
use crate::policy::draft::Draft;
use crate::policy::explain::Grant;
use crate::policy::guards::gitconfig::{
    Setting, Settings, expand, is_switched_on, read_small, user_file,
};
use crate::policy::guards::repository::is_repository;
use crate::policy::host::ResolvedPath;
use crate::policy::{Access, HOME, Kind, Mount};
use crate::text::printable;

const RULE: &str = "your settings for git";
const SYSTEM_ATTRIBUTES: &str = "/etc/gitattributes";

/// Each key that names a list of patterns, with the list's default name.
const LISTS: [(&str, &str); 2] =
    [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];

/// Copies in the global ignore and attributes files. Returns those that a command must not replace
/// with a symlink, which a run in another project would follow.
pub(super) fn add_lists(
    draft: &mut Draft,
    config: &mut Config,
    user: &Settings,
) -> Result<Vec<PathBuf>> {
    let host = draft.host;
    let mut files = Vec::new();
    for (key, name) in LISTS {
        let setting = user.get(key);
        let chosen = setting.map(|setting| expand(host, setting.path()));
        let Some(path) = chosen.or_else(|| user_file(host, name)) else { continue };
        if path.is_relative() {
            config.set_path(key, &path);
            continue;
        }
        files.push(path.clone());
        let Some(list) = existing(&path).filter(|list| list.real.is_file()) else { continue };
        let is_users = setting.is_none_or(|setting| !could_be_planted(draft, setting));
        if let Some(view) = view_of(draft, &list.real) {
            config.set_path(key, &view);
        } else if is_users && draft.scope.safe_to_show(host, &path).is_some() {
            let inside = Path::new(HOME).join(format!(".git{name}_global"));
            copy(draft, &list.real, &inside)?;
            config.set_path(key, &inside);
        } else if draft.role.writes_project() {
            warn_of_unseen(draft, key, &list.real);
        }
    }
    let system = Path::new(SYSTEM_ATTRIBUTES);
    if !is_switched_on(host, "GIT_ATTR_NOSYSTEM")
        && let Some(list) = draft.scope.safe_to_show(host, system)
        && !draft.mounts.has(system)
    {
        copy(draft, &list.real, system)?;
    }
    Ok(files)
}

/// A command may have written the project's config, so what that names is never copied in.
pub(super) fn check_project(draft: &mut Draft, project: &Settings) {
    let lists = LISTS.iter().filter_map(|(key, _)| project.get(key));
    let includes = project.entries.iter().filter(|setting| setting.key == "include.path");
    for setting in lists.chain(includes) {
        let start = match setting.file.as_deref().and_then(Path::parent) {
            Some(folder) if setting.key == "include.path" => folder,
            _ => &draft.scope.workspace,
        };
        let path = start.join(expand(draft.host, setting.path()));
        let Some(file) = existing(&path).filter(|file| file.real.is_file()) else { continue };
        let Some(to) = view_of(draft, &file.real) else {
            warn_of_unseen(draft, &setting.key, &file.real);
            continue;
        };
        draft.show_links(&file, RULE);
        // HOME is elsewhere inside.
        if let Ok(rest) = setting.path().strip_prefix("~")
            && rest.iter().all(|part| part != "..")
        {
            let link = Path::new(HOME).join(rest);
            let is_taken = |mount: &Mount| mount.target != Path::new(HOME);
            if !draft.mounts.has(&link) && !is_taken(draft.mounts.deciding(&link)) {
                draft.mount(link, Kind::Link { to }, Access::Read, RULE);
            }
        }
    }
}

/// Hooks are programs, which may hold secrets, so they need a grant. Without one, returns a warning.
pub(super) fn add_hooks(draft: &Draft, config: &mut Config, user: &Settings) -> Option<String> {
    let setting = user.get("core.hookspath")?;
    let path = expand(draft.host, setting.path());
    if path.is_relative() || path == Path::new("/dev/null") {
        config.set_path(&setting.key, &path);
        return None;
    }
    let hooks = existing(&path)?.real;
    if let Some(view) = view_of(draft, &hooks) {
        config.set_path(&setting.key, &view);
        return None;
    }
    let hooks = printable(&hooks);
    Some(format!("commits made inside did not run your git hooks: pass `--ro {hooks}`"))
}

/// LFS objects that went elsewhere would be lost to the host.
pub(super) fn add_lfs_storage(
    draft: &mut Draft,
    config: &mut Config,
    user: &Settings,
    project: &Settings,
) {
    const KEY: &str = "lfs.storage";
    let Some(setting) = project.get(KEY).or(user.get(KEY)) else { return };
    config.set(KEY, &setting.value);
    let Some(storage) = Some(setting.path()).filter(|path| path.is_absolute()).and_then(existing)
    else {
        return;
    };
    if draft.mounts.can_write(&storage.real) {
        draft.show_links(&storage, RULE);
    } else {
        draft.warnings.push(format!(
            "git cannot keep LFS files, since `{KEY}` is out of sight. If you set that, pass `--rw {}`",
            printable(&storage.real)
        ));
    }
}

/// Git only looks for a local remote, and no call that merely looks is audited.
pub(super) fn hint_at_unseen_remotes(draft: &mut Draft, project: &Settings) {
    const FATAL: i32 = 128;
    for setting in &project.entries {
        let remote = setting.key.strip_prefix("remote.").and_then(|key| key.strip_suffix(".url"));
        let Some(remote) = remote else { continue };
        let url = setting.value.strip_prefix(b"file://").unwrap_or(&setting.value);
        let path = draft.scope.workspace.join(OsStr::from_bytes(url));
        if let Some(ResolvedPath { real, .. }) = existing(&path)
            && (is_repository(&real) || is_repository(&real.join(".git")))
            && view_of(draft, &real).is_none()
        {
            let grant = Grant::Rw(real.to_string_lossy().into());
            let remote = printable(remote);
            let hint = format!(
                "git's remote {remote} is out of sight. If you set that, pass {grant}, or --ro only to fetch"
            );
            draft.hints.push((FATAL, hint));
        }
    }
}

fn existing(path: &Path) -> Option<ResolvedPath> {
    ResolvedPath::existing(path).ok()
}

fn view_of(draft: &Draft, real: &Path) -> Option<PathBuf> {
    draft.mounts.views_of(real).into_iter().next()
}

pub(super) fn could_be_planted(draft: &Draft, setting: &Setting) -> bool {
    let Some(file) = &setting.file else { return false };
    existing(file).is_none_or(|file| {
        let mut steps = file.links.iter().map(|(link, _)| link).chain([&file.real]);
        steps.any(|step| draft.scope.writable.iter().any(|top| step.starts_with(top)))
    })
}

fn copy(draft: &mut Draft, real: &Path, inside: &Path) -> Result<()> {
    if let Some(content) = read_small(real)? {
        draft.mounts.insert(Mount::file(inside, content, RULE).showing(real));
    }
    Ok(())
}

fn warn_of_unseen(draft: &mut Draft, key: &str, file: &Path) {
    draft.warnings.push(format!(
        "git may commit other things than it does outside, since the file of `{key}` is out of sight. If you set that, pass `--ro {}`",
        printable(file)
    ));
}
