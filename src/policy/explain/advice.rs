//! Why a path is denied, and the smallest grant that would allow it within the role's rules.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Grant, Op};
use crate::policy::host::{overlap, rebase};
use crate::policy::{Access, Blueprint, Kind, Mount, Origin, Role};

pub(crate) const UNGRANTED: &str = "nothing grants it";
pub(crate) const NO_SOCKET: &str = "no `--socket` grants it";
pub(crate) const LOOPBACK: &str = "the host's loopback is not the sandbox's";

/// Where package managers and services keep their state.
const STATE: [&str; 5] = ["/var", "/run", "/snap", "/nix/var", "/lib/apk"];
/// The places among those that hold people's own files.
const NOT_STATE: [&str; 4] = ["/var/tmp", "/var/home", "/var/mnt", "/run/media"];
/// What the host itself runs, or is steered by.
const SYSTEM: [&str; 5] = ["/etc", "/usr", "/opt", "/boot", "/sys"];
/// The accounts of services, by the defaults of login.defs(5).
const SERVICE_UIDS: Range<u32> = 1..1000;

/// The rule by which a mount keeps the host's own files at that place out of sight, if it does.
pub(crate) fn why_unseen(blueprint: &Blueprint, mount: &Mount) -> Option<String> {
    match (&mount.kind, mount.access) {
        (Kind::Hidden, _) | (Kind::Tmpfs { .. }, Access::Read) => Some(mount.origin.to_string()),
        (Kind::Tmpfs { .. }, Access::Write) => Some(UNGRANTED.into()),
        _ if mount.origin == Origin::Image => Some(UNGRANTED.into()),
        (Kind::Overlay { .. }, _) if mount.target == blueprint.folder => {
            Some("it is not in the candidate".into())
        }
        _ => None,
    }
}

/// The host's name for a path inside. They differ in a project that is shown at a `workdir`.
pub(crate) fn host_path(blueprint: &Blueprint, path: &Path) -> PathBuf {
    rebase(path, &blueprint.folder, &blueprint.workspace)
}

/// What would allow `op` at an absolute path. `is_folder` says that a folder was to be made there.
pub(crate) fn for_path(
    blueprint: &Blueprint,
    op: Op,
    path: &Path,
    is_folder: bool,
) -> Option<Grant> {
    let mount = blueprint.mounts.deciding(path);
    // What the user hid or protected is meant to be so.
    if matches!(mount.kind, Kind::Hidden | Kind::Protected) {
        return None;
    }
    if let Ok(inside) = path.strip_prefix(&blueprint.folder) {
        let is_output = blueprint.role == Role::Tester && op == Op::Write && is_folder;
        return inside.to_str().filter(|_| is_output).map(|path| Grant::Scratch(path.into()));
    }
    // The host runs its system's programs and its toolchains, and an image's paths are not its own.
    let is_toolchain = matches!(mount.origin, Origin::Toolchain(_));
    if is_toolchain || !matches!(mount.kind, Kind::Tmpfs { .. } | Kind::Bind { .. }) {
        return None;
    }
    let place = if path.exists() { path } else { path.parent()? };
    let real = place.canonicalize().ok()?;
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let kept_apart =
        [Path::new("/proc"), "/coldroom".as_ref(), "/dev/pts".as_ref(), &blueprint.workspace];
    let mut kept_apart = kept_apart.into_iter().chain(blueprint.stores.iter().map(AsRef::as_ref));
    let is_too_wide =
        real.components().count() < 3 || home.as_ref().is_some_and(|home| home.starts_with(&real));
    // An account such as a CI server's has its HOME in /var/lib.
    let is_in_home = home.is_some_and(|home| home.parent().is_some() && real.starts_with(home));
    if !is_in_home && belongs_to_host(op, &real) {
        return None;
    }
    if is_too_wide || kept_apart.any(|folder| overlap(folder, &real)) {
        return None;
    }
    let place = place.to_str()?.to_owned();
    match op {
        Op::Read | Op::Write if real.starts_with("/dev") && !real.starts_with("/dev/shm") => {
            Some(Grant::Device(place))
        }
        Op::Read => Some(Grant::Ro(place)),
        Op::Write if blueprint.mounts.deciding(&real).kind != Kind::System => {
            Some(Grant::Rw(place))
        }
        // A socket such as Docker's is a way out of the sandbox, not a file to share.
        _ => None,
    }
}

/// Whether granting `op` there would hand over a package database, a service's files or the system.
fn belongs_to_host(op: Op, real: &Path) -> bool {
    let is_in = |directories: &[&str]| directories.iter().any(|top| real.starts_with(top));
    let own = rustix::process::geteuid().as_raw();
    let is_a_services = |path: &Path| {
        path.metadata().is_ok_and(|found| found.uid() != own && SERVICE_UIDS.contains(&found.uid()))
    };
    (is_in(&STATE) && !is_in(&NOT_STATE))
        || (op == Op::Write && is_in(&SYSTEM))
        || real.ancestors().any(is_a_services)
}
