//! From a step that the kernel refused to the likely cause on this host, and its fix.

use std::fs;
use std::path::Path;

use rustix::io::Errno;

const APPARMOR: &str = "AppArmor keeps user namespaces from programs without a profile, as on \
    Ubuntu from 24.04. Install Coldroom as /usr/local/bin/coldroom, copy packaging/apparmor/coldroom \
    to /etc/apparmor.d/, and run `sudo apparmor_parser -r /etc/apparmor.d/coldroom`";
const CONTAINER: &str = "a seccomp filter already binds Coldroom, as in a container. Start the \
    container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
    --security-opt systempaths=unconfined`, or run Coldroom outside it";
const MASKED_PROC: &str = "parts of /proc are covered, as in a container, and then the kernel gives \
    no new one. Start the container with `--security-opt systempaths=unconfined` (podman: \
    `--security-opt unmask=ALL`), or pass `--without proc`";
const OLD_KERNEL: &str = "Coldroom needs Linux 6.1 or later";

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
            apparmor_restricts: sysctl("apparmor_restrict_unprivileged_userns").trim() == "1",
            unprivileged_clone_off: sysctl("unprivileged_userns_clone").trim() == "0",
            is_filtered: status.lines().any(|line| line == "Seccomp:\t2"),
        }
    }

    fn explain(&self, step: &str, errno: Errno) -> Option<String> {
        let is_denied = matches!(errno, Errno::PERM | Errno::ACCESS);
        let is_user_namespace = step.contains("user namespace");
        // The first steps to need a capability of the new namespace, in init's order.
        let is_first_use = ["namespace", "loopback", "host name", "user id", "mounts private"]
            .iter()
            .any(|words| step.contains(words));
        let advice = match errno {
            // The step may go on with a path, which can hold any of the words below.
            _ if step.starts_with("mount /proc") && is_denied => MASKED_PROC,
            Errno::NODEV if step.starts_with("mount an overlay") => {
                "the kernel has no overlayfs: run `sudo modprobe overlay`"
            }
            Errno::INVAL if step.starts_with("mount an overlay") => {
                "an overlay cannot use the store's file system: move the store to ext4, XFS or \
                 Btrfs with COLDROOM_STORE"
            }
            _ if step.contains('/') => return None,
            _ if step.contains("Landlock") => return self.explain_landlock(errno),
            Errno::BUSY if step.contains("seccomp") => {
                "another supervisor already listens to Coldroom's system calls: pass `--audit off`"
            }
            _ if step.contains("seccomp") => {
                "use a kernel with CONFIG_SECCOMP_FILTER, or pass `--without seccomp`"
            }
            Errno::NOSPC | Errno::USERS if step.contains("namespace") => {
                let kind = step.split(' ').find_map(|word| match word {
                    "network" => Some("net"),
                    "cgroup" => Some(word),
                    _ => None,
                });
                return Some(format!(
                    "such namespaces are switched off or used up: raise the limit, with \
                     `sudo sysctl user.max_{}_namespaces=15000`",
                    kind.unwrap_or("user")
                ));
            }
            Errno::INVAL if is_user_namespace => "use a kernel that was built with CONFIG_USER_NS",
            Errno::INVAL if step.contains("new root") => {
                "the root file system is an initramfs or a chroot, which no process can leave behind: \
                 run Coldroom on a mounted root"
            }
            Errno::NOSYS if !self.is_filtered => OLD_KERNEL,
            Errno::NOSYS => CONTAINER,
            _ if !(is_denied && is_first_use) => return None,
            _ if is_user_namespace && self.unprivileged_clone_off && !self.is_root => {
                "user namespaces are for root only here: run `sudo sysctl kernel.unprivileged_userns_clone=1`"
            }
            _ if self.is_filtered => CONTAINER,
            _ if self.apparmor_restricts && !self.is_root => APPARMOR,
            _ => "a chroot, a container or a security module forbids this: run Coldroom outside it",
        };
        Some(advice.into())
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

/// The cause and the fix, where known, for "cannot `step`: `errno`".
pub(crate) fn advice(step: &str, errno: Errno) -> Option<String> {
    Settings::read().explain(step, errno)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_put_down_to_the_setting_that_the_host_has() {
        let ubuntu = Settings { apparmor_restricts: true, ..Settings::default() };
        for step in ["write the uid_map of a user namespace", "make a network namespace"] {
            assert_eq!(ubuntu.explain(step, Errno::PERM).unwrap(), APPARMOR);
            assert_ne!(Settings::default().explain(step, Errno::PERM).unwrap(), APPARMOR);
        }
        let debian = Settings { unprivileged_clone_off: true, ..Settings::default() };
        assert!(
            debian
                .explain("make a user namespace", Errno::PERM)
                .unwrap()
                .contains("userns_clone=1")
        );
    }

    #[test]
    fn a_users_path_is_not_mistaken_for_a_layer() {
        let ubuntu = Settings { apparmor_restricts: true, ..Settings::default() };
        assert_eq!(ubuntu.explain("bind /src/seccomp-namespace", Errno::ACCESS), None);
    }
}
