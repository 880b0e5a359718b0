//! From what the jail could not do to the likely cause on this host, and its fix.

use std::fs;
use std::path::Path;

use coldroom_jail::{self as jail, Step};
use rustix::io::Errno;

use crate::error::Argument;
use crate::text::printable;
use crate::{Error, ErrorKind};

const DELEGATE: &str = "give Coldroom a cgroup of its own: \
    `systemd-run --user --scope -p Delegate=yes coldroom ...` (as root, leave out `--user`), or \
    `Delegate=yes` in its service's unit";
const BE_ROOT: &str = "cgroup v1 is for root only: run as root with /sys/fs/cgroup writable, \
    or boot with systemd.unified_cgroup_hierarchy=1";
const START_MANAGER: &str = "an ordinary user needs a systemd user manager and its bus: install \
    dbus-user-session, and log in again or run `sudo loginctl enable-linger $USER`. In a service, \
    set `Delegate=yes` instead";
const DELEGATE_CONTROLLER: &str = "have the cgroup's manager delegate that controller. For an \
    ordinary user under systemd, run `sudo systemctl edit user@.service`, add \
    `Delegate=cpu memory pids` under `[Service]`, and log in again";
const APPARMOR: &str = "AppArmor keeps user namespaces from programs without a profile, as on \
    Ubuntu from 24.04. `coldroom doctor --apparmor` prints one, with the commands that install it. \
    For a program that embeds Coldroom, add that program's path";
const CONTAINER: &str = "a seccomp filter already binds Coldroom, as in a container. Start the \
    container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
    --security-opt systempaths=unconfined`, or run Coldroom outside it";
const MASKED_PROC: &str = "parts of /proc are covered, as in a container, and then the kernel gives \
    no new one. Start the container with `--security-opt systempaths=unconfined` (podman: \
    `--security-opt unmask=ALL`), or pass `--without proc`";
const OLD_KERNEL: &str = "Coldroom needs Linux 6.1 or later";

/// The jail's error as Coldroom's, with the way out if one is known.
pub(super) fn explained(cause: impl Into<jail::Error>) -> Error {
    let cause = cause.into();
    let kind = match cause {
        jail::Error::Io { .. } | jail::Error::Died | jail::Error::Filter(_) => ErrorKind::Failed,
        _ => ErrorKind::Unsupported,
    };
    let error = Error::new(kind, printable(cause.to_string()));
    let error = match advice(&cause) {
        Some(help) => error.with_help(help),
        None => error,
    };
    with_system_cause(error, cause)
}

/// Like [`explained`], for a command that was to start in `folder`. The host is not at fault if the
/// command's own process cannot be made, or cannot go there.
pub(super) fn explained_for_command(cause: impl Into<jail::Error>, folder: &Path) -> Error {
    let cause = cause.into();
    let jail::Error::Refused { step: Step::StartCommand, errno, .. } = cause else {
        return explained(cause);
    };
    let error = match errno {
        Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG => {
            let folder = printable(folder);
            Error::invalid(format!("cannot start the command in its folder {folder}: {errno}"))
                .about(Argument::Path)
        }
        _ => Error::failed(format!("cannot start the command: {errno}")),
    };
    error.caused_by(errno)
}

/// Keeps the system's own error as the source, so that none of the jail's types is public.
fn with_system_cause(error: Error, cause: jail::Error) -> Error {
    match cause {
        jail::Error::Refused { errno, .. } | jail::Error::NoIdmap { errno, .. } => {
            error.caused_by(errno)
        }
        jail::Error::Io { source, .. } => error.caused_by(source),
        jail::Error::Unenforceable { source, .. }
        | jail::Error::WouldEscapeLimit { source, .. } => with_system_cause(error, *source),
        jail::Error::Landlock(source) => error.caused_by(source),
        jail::Error::Filter(source) => error.caused_by(source),
        _ => error,
    }
}

fn advice(error: &jail::Error) -> Option<String> {
    let advice = match error {
        jail::Error::Refused { step, path, errno } => {
            return Settings::read().explain(*step, path.as_deref(), *errno);
        }
        jail::Error::OldLandlock(_) => "use Linux 6.1 or later, or pass `--without landlock`",
        jail::Error::Landlock(_) => "pass `--without landlock`",
        jail::Error::DeviceOfRoot(_) => {
            "give the device a group of its own, with chgrp and `chmod g+rw`"
        }
        jail::Error::NoIdmap { .. } => {
            "run Coldroom as an ordinary user, or use a folder on ext4, XFS or Btrfs"
        }
        jail::Error::NoController(_) => {
            "mount /sys/fs/cgroup with that controller, or leave the limit out"
        }
        jail::Error::Unenforceable { cgroup_version: 1, .. } => BE_ROOT,
        jail::Error::Unenforceable { source, .. } => match **source {
            jail::Error::NoScope(_) => START_MANAGER,
            jail::Error::CgroupLacksController { .. } => DELEGATE_CONTROLLER,
            _ => DELEGATE,
        },
        _ => return None,
    };
    Some(advice.into())
}

/// The settings of a host that explain a refusal.
#[derive(Debug, Default)]
struct Settings {
    is_root: bool,
    apparmor_restricts: bool,
    /// Debian's and Arch's own switch.
    unprivileged_clone_off: bool,
    is_filtered: bool,
}

impl Settings {
    fn read() -> Self {
        let sysctl =
            |name| fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).unwrap_or_default();
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        Self {
            is_root: rustix::process::geteuid().is_root(),
            apparmor_restricts: super::apparmor::restricts(),
            unprivileged_clone_off: sysctl("unprivileged_userns_clone").trim() == "0",
            is_filtered: status.lines().any(|line| line == "Seccomp:\t2"),
        }
    }

    fn explain(&self, step: Step, path: Option<&Path>, errno: Errno) -> Option<String> {
        let is_denied = matches!(errno, Errno::PERM | Errno::ACCESS);
        let advice = match (step, errno) {
            (Step::Mount, _) if is_denied && path == Some(Path::new("/proc")) => MASKED_PROC,
            (Step::MountOverlay, Errno::NODEV) => {
                "the kernel has no overlayfs: run `sudo modprobe overlay`"
            }
            (Step::MountOverlay, Errno::INVAL) => {
                "an overlay cannot use the store's file system: move the store to ext4, XFS or \
                 Btrfs with COLDROOM_STORE"
            }
            // The cause lies with that path, not with the host.
            _ if path.is_some() => return None,
            (Step::FindLandlock | Step::ApplyLandlock, _) => return self.explain_landlock(errno),
            (Step::InstallFilter, Errno::BUSY) => {
                "another supervisor already listens to Coldroom's system calls: pass `--audit off`"
            }
            (Step::InstallFilter, _) => {
                "use a kernel with CONFIG_SECCOMP_FILTER, or pass `--without seccomp`"
            }
            (_, Errno::NOSPC | Errno::USERS) => return raise_namespace_limit(step),
            (Step::MakeUserNamespace, Errno::INVAL) => {
                "use a kernel that was built with CONFIG_USER_NS"
            }
            (Step::EnterRoot, Errno::INVAL) => {
                "the root file system is an initramfs or a chroot, which no process can leave behind: \
                 run Coldroom on a mounted root"
            }
            (_, Errno::NOSYS) if self.is_filtered => CONTAINER,
            (_, Errno::NOSYS) => OLD_KERNEL,
            _ if is_denied && needs_namespace_rights(step) => self.explain_denial(step),
            _ => return None,
        };
        Some(advice.into())
    }

    fn explain_denial(&self, step: Step) -> &'static str {
        if step == Step::MakeUserNamespace && self.unprivileged_clone_off && !self.is_root {
            "user namespaces are for root only here: run `sudo sysctl kernel.unprivileged_userns_clone=1`"
        } else if self.is_filtered {
            CONTAINER
        } else if self.apparmor_restricts && !self.is_root {
            APPARMOR
        } else {
            "a chroot, a container or a security module forbids this: run Coldroom outside it"
        }
    }

    fn explain_landlock(&self, errno: Errno) -> Option<String> {
        let fix = match errno {
            Errno::OPNOTSUPP => {
                "Landlock is off: add `landlock` to the kernel's `lsm=` boot parameter"
            }
            Errno::NOSYS | Errno::PERM if self.is_filtered => {
                "a seccomp filter, such as an old container runtime's, may hide Landlock: allow the \
                 three landlock_ calls in it"
            }
            Errno::NOSYS => "use Linux 6.1 or later, built with CONFIG_SECURITY_LANDLOCK",
            Errno::TOOBIG => "16 Landlock rulesets already bind Coldroom: start it under fewer",
            _ => return None,
        };
        Some(format!("{fix}, or pass `--without landlock`"))
    }
}

/// The steps that make a user namespace, and the first that use a capability in it.
fn needs_namespace_rights(step: Step) -> bool {
    matches!(
        step,
        Step::MakeUserNamespace
            | Step::WriteSetgroups
            | Step::WriteUidMap
            | Step::WriteGidMap
            | Step::SetHostname
            | Step::MakeNetworkNamespace
            | Step::RaiseLoopback
            | Step::MakeCgroupNamespace
            | Step::TakeUserId
            | Step::MakeMountsPrivate
    )
}

fn raise_namespace_limit(step: Step) -> Option<String> {
    let kind = match step {
        Step::MakeUserNamespace => "user",
        Step::MakeNetworkNamespace => "net",
        Step::MakeCgroupNamespace => "cgroup",
        _ => return None,
    };
    Some(format!(
        "such namespaces are switched off or used up: raise the limit, with \
         `sudo sysctl user.max_{kind}_namespaces=15000`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_put_down_to_the_setting_that_the_host_has() {
        let ubuntu = Settings { apparmor_restricts: true, ..Settings::default() };
        for step in [Step::WriteUidMap, Step::MakeNetworkNamespace] {
            assert_eq!(ubuntu.explain(step, None, Errno::PERM).unwrap(), APPARMOR);
            assert_ne!(Settings::default().explain(step, None, Errno::PERM).unwrap(), APPARMOR);
        }
        let debian = Settings { unprivileged_clone_off: true, ..Settings::default() };
        let advice = debian.explain(Step::MakeUserNamespace, None, Errno::PERM).unwrap();
        assert!(advice.contains("userns_clone=1"));
    }

    #[test]
    fn a_denial_at_a_users_path_is_not_put_down_to_the_host() {
        let ubuntu = Settings { apparmor_restricts: true, ..Settings::default() };
        assert_eq!(ubuntu.explain(Step::Bind, Some(Path::new("/src")), Errno::ACCESS), None);
    }
}
