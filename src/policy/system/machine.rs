//! A machine: an image with a writable root, which behaves as the image's maker meant.

use std::path::{Path, PathBuf};

use coldroom_jail::{HOSTNAME, Ownership};

use super::{NAME_SERVICES, RULE};
use crate::error::{Argument, Context};
use crate::policy::blueprint::{Account, Machine};
use crate::policy::draft::Draft;
use crate::policy::{Access, HOME, ImageRoot, Kind, Mount, Origin, Project, RunSpec};
use crate::text::printable;
use crate::{Error, Result};

/// Directories that programs count on, with their modes.
const USUAL_DIRECTORIES: [(&str, u32); 4] =
    [("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/run", 0o755), ("/root", 0o700)];

pub(crate) const ONE_ID: &str = "this machine has only uid 0, so owners are emulated: chown, setuid and \
    setgroups succeed and change nothing. For real users, get 65,535 ids in /etc/subuid and \
    /etc/subgid, and install `newuidmap` (the `uidmap` package)";

/// Gives the machine its names and its default user.
pub(in crate::policy) fn add(
    draft: &mut Draft,
    spec: &RunSpec,
    image: &ImageRoot,
) -> Result<Machine> {
    let ownership = Ownership::detect().cannot("find which ids the caller has")?;
    let has_one_id = matches!(ownership, Ownership::Single { .. });
    // The project belongs to uid 0, and so does what Coldroom gives an agent CLI.
    let has_agent = spec.extra.iter().any(|mount| mount.origin == Origin::Agent);
    // An engine chooses a user for each command.
    let is_container = spec.container.as_ref().is_some_and(|container| !container.is_build);
    let needs_root = has_agent || is_container || !matches!(spec.project, Project::Absent);
    let wanted = image.user.as_deref().filter(|_| !needs_root).unwrap_or("0");
    let account = Account::find(wanted, &image.users, &image.groups).map_err(|why| {
        Error::invalid(format!("cannot run as the image's user {}: {why}", printable(wanted)))
            .about(Argument::User)
    })?;
    if account.groups.iter().chain([&account.uid]).any(|id| *id >= Ownership::IDS) {
        let message = format!("the image's user {} has an id above 65535", printable(wanted));
        return Err(Error::unsupported(message).about(Argument::User));
    }
    for (name, value) in account.variables() {
        if !image.env.iter().any(|(set, _)| set == name) {
            draft.set(name, value);
        }
    }
    if has_one_id {
        draft.warnings.push(ONE_ID.into());
        if image.users.contains("\n_apt:") {
            // apt would download as another user, and checks that it has become that one.
            draft.file("/etc/apt/apt.conf.d/99coldroom", "APT::Sandbox::User \"root\";\n", RULE);
        }
    }
    draft.file("/etc/hostname", format!("{HOSTNAME}\n"), RULE);
    if !draft.mounts.has("/etc/nsswitch.conf".as_ref()) {
        draft.file("/etc/nsswitch.conf", NAME_SERVICES, RULE);
    }
    let is_other = !has_one_id && (account.uid, account.gid) != (0, 0);
    Ok(Machine { account: is_other.then_some(account), directories: Vec::new() })
}

/// Adds what depends on every other mount. `folder` is where commands start.
pub(in crate::policy) fn finish(
    draft: &mut Draft,
    machine: &mut Machine,
    project: &Project,
    folder: &Path,
) {
    for (path, mode) in USUAL_DIRECTORIES
        .into_iter()
        .map(|(path, mode)| (Path::new(path), mode))
        .chain([(folder, 0o755)])
    {
        if let Some(missing) = missing_from_image(draft, path)
            && !machine.directories.iter().any(|(listed, _)| *listed == missing)
        {
            machine.directories.push((missing, mode));
        }
    }
    link_home_files(draft);
    if !matches!(project, Project::Absent) || !draft.policy.secrets.is_empty() {
        pass_git_settings(draft);
    }
}

/// Where a path leads, if that is in the root and the caller can see nothing there.
fn missing_from_image(draft: &Draft, path: &Path) -> Option<PathBuf> {
    let real = draft.mounts.resolve(path).ok()?.real;
    let is_in_root = draft.mounts.deciding(&real).origin == Origin::Image;
    (is_in_root && draft.mounts.in_root_layers(&real).is_none()).then_some(real)
}

/// Programs look in the image's HOME for what Coldroom wrote to its own, such as a `.netrc`.
fn link_home_files(draft: &mut Draft) {
    let home = draft.env.get(std::ffi::OsStr::new("HOME")).map(|home| Path::new("/").join(home));
    let Some(home) = home else { return };
    let mut links = Vec::new();
    for mount in draft.mounts.within(HOME.as_ref()) {
        let Ok(name) = mount.target.strip_prefix(HOME) else { continue };
        if matches!((&mount.kind, &mount.origin), (Kind::File { .. }, Origin::Other(_)))
            && !name.to_string_lossy().starts_with(".git")
            && let Some(place) = missing_from_image(draft, &home.join(name))
            && draft.mounts.is_known_absent(&place)
            && !draft.mounts.has(&place)
        {
            let kind = Kind::Link { to: mount.target.clone() };
            links.push(Mount::new(place, kind, Access::Read, mount.origin.clone()));
        }
    }
    links.into_iter().for_each(|link| draft.mounts.insert(link));
}

/// They stand beneath the image's own, so that `git config --global` changes the machine's HOME.
fn pass_git_settings(draft: &mut Draft) {
    let path = Path::new(HOME).join(".gitconfig");
    if let Some(Mount { kind: Kind::File { content }, .. }) = draft.mounts.get_mut(&path) {
        content.extend(b"\n[include]\n\tpath = /etc/gitconfig\n");
        draft.env.entry("GIT_CONFIG_SYSTEM".into()).or_insert(path.into());
    }
}
