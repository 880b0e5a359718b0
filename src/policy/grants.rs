//! `ro`, `rw`, `device` and `sockets`, and the rules that no grant may break.

mod gpu;

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::host::{ResolvedPath, overlap};
use super::role::ProjectAccess;
use super::{Access, Kind};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// Folders that the sandbox makes for itself.
const RESERVED: [&str; 2] = ["/proc", "/coldroom"];

#[derive(Clone, Copy, PartialEq)]
enum Granted {
    Device,
    Path(Access),
}

pub(super) fn add(draft: &mut Draft, project: ProjectAccess) -> Result<()> {
    let policy = draft.policy;
    // Where a path is granted twice, the weaker grant is the later one, and stands.
    let lists = [
        ("device", &policy.device, Granted::Device),
        ("rw", &policy.rw, Granted::Path(Access::Write)),
        ("ro", &policy.ro, Granted::Path(Access::Read)),
    ];
    for (key, paths, granted) in lists {
        for path in paths {
            let location = policy.location(key, path);
            let rule = match &location {
                Some(location) => format!("{key} at {location}"),
                None => format!("--{key} {}", printable(path)),
            };
            let resolved =
                check(draft, project, path, granted).map_err(|error| error.at(location))?;
            match granted {
                Granted::Path(access) => draft.show(&resolved, access, rule),
                Granted::Device => {
                    draft.mount(&resolved.real, Kind::Device, Access::Write, rule.as_str());
                    draft.show_links(&resolved, rule);
                }
            }
        }
    }
    gpu::add(draft)
}

/// Shows each granted socket, and gives their real paths.
pub(super) fn add_sockets(draft: &mut Draft, project: ProjectAccess) -> Result<Vec<PathBuf>> {
    let policy = draft.policy;
    let mut sockets = Vec::new();
    for path in &policy.sockets {
        let location = policy.location("sockets", path);
        let rule = match &location {
            Some(location) => format!("sockets at {location}"),
            None => format!("--socket {}", printable(path)),
        };
        let resolved = check_socket(draft, project, path).map_err(|error| error.at(location))?;
        draft.show(&resolved, Access::Read, rule);
        if !sockets.contains(&resolved.real) {
            sockets.push(resolved.real);
        }
    }
    // A file needs no approval for some `ro` and `rw`, so these never stand for a socket's grant.
    for path in policy.ro.iter().chain(&policy.rw).filter(|path| is_socket(path)) {
        if !path.canonicalize().is_ok_and(|real| sockets.contains(&real)) {
            let shown = printable(path);
            draft.warnings.push(format!(
                "{shown} is a socket, and `ro` or `rw` may not let a command connect to it: \
                 use `--socket {shown}`"
            ));
        }
    }
    Ok(sockets)
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}

fn check_socket(draft: &Draft, project: ProjectAccess, path: &Path) -> Result<ResolvedPath> {
    let resolved = ResolvedPath::of(path).cannot_at("grant", path)?;
    let real = &resolved.real;
    let shown = printable(path);
    check_links(&resolved, &draft.scope.writable)?;
    check_showable(draft, real)?;
    if !resolved.exists {
        return Err(Error::invalid(format!("cannot grant {shown}: it does not exist"))
            .with_help("start its server before the sandbox"));
    }
    if !is_socket(real) {
        return Err(Error::invalid(format!("{shown} is not a Unix socket"))
            .with_help("name the socket itself; grant a file or directory with `--ro` or `--rw`"));
    }
    // In any store. Its supervisor also turns away every process of a sandbox.
    if real.ancestors().nth(2).is_some_and(|up| up.ends_with("sandboxes"))
        && real.with_file_name("about.json").exists()
    {
        let message = format!("no role can be given {shown}: it controls a started sandbox");
        return Err(Error::refused(message));
    }
    check_role(draft, project, real, Access::Read)
        .map_err(|error| error.with_help("have the server put its socket outside the project"))?;
    Ok(resolved)
}

fn check(
    draft: &Draft,
    project: ProjectAccess,
    path: &Path,
    granted: Granted,
) -> Result<ResolvedPath> {
    let resolved = ResolvedPath::of(path).cannot_at("grant", path)?;
    check_links(&resolved, &draft.scope.writable)?;
    check_showable(draft, &resolved.real)?;
    if let Granted::Path(access) = granted {
        check_role(draft, project, &resolved.real, access)?;
    }
    if !resolved.exists {
        return Err(Error::invalid(format!("cannot grant {}: it does not exist", printable(path))));
    }
    check_devices(&resolved.real, granted)?;
    Ok(resolved)
}

pub(super) fn is_reserved(path: &Path) -> bool {
    RESERVED.iter().any(|reserved| overlap(path, Path::new(reserved)))
}

/// Refuses a host path that no sandbox may be shown.
pub(super) fn check_showable(draft: &Draft, path: &Path) -> Result<()> {
    let shown = printable(path);
    if let Some(store) = draft.scope.store_at(path) {
        return Err(Error::refused(format!(
            "no role can be given {shown}, which overlaps the store {}",
            printable(store)
        ))
        .with_help("name a folder that does not, or move the store with COLDROOM_STORE"));
    }
    if is_reserved(path) {
        let own = RESERVED.join(" and ");
        return Err(Error::refused(format!(
            "no role can be given {shown}: a sandbox has its own {own}"
        )));
    }
    Ok(())
}

/// A link in a folder that sandboxes write may have been planted to widen a later grant.
fn check_links(resolved: &ResolvedPath, writable: &[PathBuf]) -> Result<()> {
    for (link, _) in &resolved.links {
        if writable
            .iter()
            .any(|folder| link.starts_with(folder) && !resolved.real.starts_with(folder))
        {
            let link = printable(link);
            let real = printable(&resolved.real);
            return Err(Error::refused(format!(
                "{link} is a link that a sandbox could have made, and it leads to {real}"
            ))
            .with_help(format!("if you mean {real}, grant that path")));
        }
    }
    Ok(())
}

fn check_role(draft: &Draft, project: ProjectAccess, path: &Path, access: Access) -> Result<()> {
    let role = draft.role;
    let shown = printable(path);
    match (project, access) {
        (ProjectAccess::ReadOnly | ProjectAccess::Frozen | ProjectAccess::Copy, Access::Write)
            if overlap(path, &draft.scope.workspace) =>
        {
            let help = match project {
                ProjectAccess::Frozen => {
                    "for build output, use `--scratch target` or `scratch = [\"target\"]`"
                }
                _ => "only the developer role writes the project",
            };
            let message = format!("the {role} role cannot be given write access to {shown}");
            Err(Error::refused(message).with_help(help))
        }
        (ProjectAccess::Frozen | ProjectAccess::Copy, Access::Read)
            if path.starts_with(&draft.scope.workspace) =>
        {
            Err(Error::refused(format!(
                "the {role} role cannot be shown {shown} of the live workspace"
            ))
            .with_help("it sees the candidate's copy; to keep a path in that, use `include`"))
        }
        _ => Ok(()),
    }
}

fn check_devices(path: &Path, granted: Granted) -> Result<()> {
    let is_device = granted == Granted::Device;
    let shown = printable(path);
    let in_dev = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    if path == Path::new("/dev") || path.starts_with("/dev/pts") {
        Err(Error::refused(format!("no role can be given {shown}: it holds the caller's terminal"))
            .with_help("grant each device that is needed, such as `--device /dev/dri`"))
    } else if in_dev && !is_device {
        Err(Error::refused(format!("{shown} is a device")).with_help("grant it with `--device`"))
    } else if is_device && !in_dev {
        Err(Error::refused(format!("{shown} is not in /dev"))
            .with_help("grant it with `--ro` or `--rw`"))
    } else {
        Ok(())
    }
}
