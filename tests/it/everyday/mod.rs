//! Ordinary tools work inside with no extra flag.

mod dotfiles;
mod machine;
mod needs_stores;
pub mod odd_host;
mod paths;
mod programs;
mod streams;
mod tools;

use crate::world::{DEVELOPER, ROLES, World};

/// Runs a script in a fresh folder, in every role.
#[track_caller]
fn works(script: &str) {
    let world = World::new();
    for role in ROLES {
        world.sh(role, &[], &format!("cd \"$(mktemp -d)\"; {script}"));
    }
}

#[test]
fn the_user_the_group_and_the_machine_have_names() {
    works(r#"whoami; id -gn; getent hosts localhost; getent hosts "$(uname -n)"; test -w "$HOME""#);
}

#[test]
fn shared_memory_semaphores_and_loopback_work() {
    works(
        "python3 -c 'import multiprocessing as m, socket as s
assert m.Pool(2).map(abs, [-1]) == [1]
s.create_connection((server := s.create_server((\"localhost\", 0))).getsockname()[:2])'",
    );
}

#[test]
fn terminals_can_be_opened_and_are_the_sandboxs_own() {
    let _outside = rustix::pty::openpt(rustix::pty::OpenptFlags::RDWR).unwrap();
    works("test \"$(python3 -c 'import os; print(os.ttyname(os.openpty()[1]))')\" = /dev/pts/0");
}

#[test]
fn files_are_linked_renamed_and_unpacked_across_folders() {
    works(
        "mkdir a b; touch a/f; ln a/f b/f; perl -e 'rename \"a\", \"b/a\" or die'; mkfifo fifo
         tar cf t.tar --owner=123 b; tar xf t.tar; cp -a b c",
    );
}

#[test]
fn a_c_program_builds_and_runs() {
    works("echo 'int main(void) { return 0; }' >a.c; cc a.c; ./a.out");
}

mod needs_root {
    use super::*;
    use crate::world::text;

    #[test]
    #[ignore = "needs root"]
    fn a_device_is_there_only_when_granted() {
        // Hosts differ in which devices an ordinary user may open, so this is a second /dev/zero.
        let folder = tempfile::tempdir_in("/dev").unwrap();
        let world = World::new();
        let device = folder.path().join("zero");
        let device = text(&device);
        world.host(&format!("chmod 755 {}; mknod -m 666 {device} c 1 5", text(folder.path())));
        let open = format!("test -c {device}; head -c 1 {device}");
        assert!(world.can(DEVELOPER, &["--device", device], &open));
        assert!(!world.can(DEVELOPER, &[], &open));
        world.cli(&["run", "--rw", device, "--", "true"]).exits(125).says("--device");
    }
}
