//! Snapshots of a machine, their forks, and `image save`.

mod contents;
mod random;
mod saving;
mod trouble;

use std::sync::LazyLock;

use tar::EntryType;

use super::fixture::{busybox_image, machine};
use crate::embedding::Started;
use crate::images::layout::{header, layer};
use crate::world::*;

/// Prints all that a snapshot keeps of the files in /t.
const TREE: &str = r#"
    cd /t
    find . -type d -print0 | sort -z | xargs -0 stat -c '%n %a %u:%g %y'
    find . ! -type d -print0 | sort -z | xargs -0r stat -c '%N %F %a %u:%g %h %s %y'
    find . -type f -size -2000k -print0 | sort -z | xargs -0r md5sum
"#;

/// BusyBox, with a few files in /t.
fn base(world: &World) -> String {
    busybox_image(world, &[tree()])
}

fn tree() -> Vec<u8> {
    layer(&["t/", "t/a/", "t/a/a", "t/a/b/", "t/a/b/c", "t/b/", "t/b/a", "t/b/c -> a", "t/c"])
}

/// A layer with the program of `snapshots/files.c`.
static TOOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let world = World::new();
    world.write("files.c", include_str!("snapshots/files.c"));
    world.host("cc -static -s -o files files.c");
    let program = std::fs::read(world.workspace.join("files")).unwrap();
    let mut tar = tar::Builder::new(Vec::new());
    let header = header(EntryType::Regular, "bin/files", 0o755, program.len() as u64);
    tar.append(&header, program.as_slice()).unwrap();
    tar.into_inner().unwrap()
});

fn base_with_tool(world: &World) -> String {
    busybox_image(world, &[tree(), TOOL.clone()])
}

#[track_caller]
fn snapshot(world: &World, machine: &Started) -> String {
    world.cli(&["snapshot", &machine.1]).ok()
}

/// What `script` prints in a fork.
#[track_caller]
fn in_fork(world: &World, image: &str, script: &str) -> String {
    machine(world, image, &[]).exec(&[], script).ok()
}

fn has_other_users() -> bool {
    let ownership = coldroom_jail::Ownership::detect().unwrap();
    !matches!(ownership, coldroom_jail::Ownership::Single { .. })
}

mod needs_busybox {
    use coldroom::{ErrorKind, Exec, Policy, Role, Sandbox, Store};

    use super::*;

    #[test]
    #[ignore]
    fn forks_start_from_the_snapshot_and_do_not_meet() {
        let world = World::new();
        let image = base(&world);
        let first = machine(&world, &image, &[]);
        assert_eq!(snapshot(&world, &first), image);
        first.exec(&[], "echo one | tee /t/new ~/note /tmp/note; rm /t/c").ok();
        let taken = world.cli(&["snapshot", &first.1, "-t", "app:ready"]);
        assert_eq!(taken.stderr, "");
        first.exec(&[], "cat /t/new /t/a/a; ls -R /t").ok();
        assert_eq!(snapshot(&world, &first), taken.ok());
        first.exec(&[], "echo later > /t/new").ok();
        assert_ne!(snapshot(&world, &first), taken.ok());
        drop(first);

        world.cli(&["gc"]).ok();
        let left = machine(&world, "app:ready", &[]);
        left.exec(&[], "echo left >> /t/new").ok();
        let look = "cat /t/new ~/note /tmp/note; test ! -e /t/c; echo $GREETING; pwd";
        assert_eq!(in_fork(&world, &taken.ok(), look), "one\none\none\na=b\n/srv");
        assert_eq!(in_fork(&world, &snapshot(&world, &left), "cat /t/new"), "one\nleft");
    }

    #[test]
    #[ignore]
    fn only_what_changed_is_stored_again() {
        let world = World::new();
        let first = machine(&world, &base(&world), &[]);
        let kilobytes = || world.host("du -sk ../store | cut -f1").parse::<u64>().unwrap();
        first.exec(&[], "head -c 3000000 /dev/urandom > /t/large").ok();
        let before = kilobytes();
        snapshot(&world, &first);
        let once = kilobytes();
        first.exec(&[], "echo more >> /t/c").ok();
        snapshot(&world, &first);
        assert!(once - before > 2900 && kilobytes() - once < 200);
    }

    #[test]
    #[ignore]
    fn a_snapshot_is_whole_though_the_last_one_was_removed() {
        let world = World::new();
        let first = machine(&world, &base(&world), &[]);
        first.exec(&[], "echo one > /t/one").ok();
        world.cli(&["image", "rm", &snapshot(&world, &first)]).ok();
        world.cli(&["gc"]).ok();
        first.exec(&[], "echo two > /t/two").ok();
        assert_eq!(in_fork(&world, &snapshot(&world, &first), "cat /t/one /t/two"), "one\ntwo");
    }

    #[test]
    #[ignore]
    fn the_hosts_directories_and_the_callers_variables_stay_out() {
        let world = World::new();
        let image = base(&world);
        let flags = ["--writable-root", "--image", &image, "--env", "HOST_SECRET"];
        let first = Started::new(&world, &flags);
        let project = first.exec(&[], "test $HOST_SECRET; touch made /t/made; pwd").ok();
        let taken = world.cli(&["snapshot", &first.1]);
        taken.says(&format!("does not hold {project}"));
        let look =
            format!("test -e /t/made; test ! -e {project}/made; echo ${{HOST_SECRET-unset}}");
        assert_eq!(in_fork(&world, &taken.ok(), &look), "unset");
    }

    #[test]
    #[ignore]
    fn what_is_not_a_developers_or_a_planners_machine_is_refused() {
        let world = World::new();
        let image = base(&world);
        for (flags, words) in [
            (&[][..], "not a machine"),
            (&["--writable-root"], "not a machine"),
            (&["--image", &image], "not a machine"),
            (&["--image", &image, "--writable-root", "--role", TESTER], "tester"),
        ] {
            let sandbox = Started::new(&world, flags);
            world.cli(&["snapshot", &sandbox.1]).exits(125).says(words);
            sandbox.exec(&[], "true").ok();
        }
        world.cli(&["snapshot", "nobody"]).exits(125).says("no sandbox named nobody");
        world.cli(&["snapshot", "nobody", "-t", "oci:x"]).exits(125).says("image's name");
    }

    #[test]
    #[ignore]
    fn the_library_snapshots_and_forks() {
        let world = World::new();
        let image = base(&world);
        let store = Store::open(&world.store).unwrap();
        let start = |policy| {
            let sandbox = Sandbox::new(Role::Developer, &world.workspace).without_project();
            sandbox.store(&store).policy(policy).start().unwrap()
        };
        let start_machine = |image: &str| start(Policy::new().image(image).writable_root(true));
        let first = start_machine(&image);
        assert!(first.exec(Exec::new(["sh", "-c", "echo kept > /t/note"])).unwrap().success());
        let taken = first.snapshot().unwrap();
        taken.tag("kept").unwrap();
        assert_eq!(taken.tag("no name").unwrap_err().kind(), ErrorKind::Invalid);
        for reference in [taken.digest(), "kept"] {
            let read = start_machine(reference).exec(Exec::new(["cat", "/t/note"])).unwrap();
            assert_eq!(read.stdout(), b"kept\n");
        }
        assert_eq!(start(Policy::new()).snapshot().unwrap_err().kind(), ErrorKind::Invalid);
    }

    mod needs_root {
        mod needs_uidmap {
            #[test]
            #[ignore]
            fn a_user_with_a_range_of_ids_snapshots_too() {
                let tests = ["snapshots::contents::", "snapshots::random::", "snapshots::saving::"];
                crate::machines::fixture::again_with_a_range(&tests);
            }
        }
    }
}
