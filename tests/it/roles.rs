//! What each role may read and write.

use std::os::unix::fs::MetadataExt;

use crate::world::*;

const CHANGES: [&str; 17] = [
    "echo x >> src/calc.py",
    "truncate -s 0 src/calc.py",
    "chmod +x src/calc.py",
    "chmod 700 src",
    "touch -d @1 src/calc.py",
    "sed -i s/a/b/ src/calc.py",
    "mv src/calc.py src/other.py",
    "mv src lib",
    "rm src/calc.py",
    "touch conftest.py",
    "mkdir src/new",
    "mkfifo pipe",
    "ln -s calc.py src/link.py",
    "ln src/calc.py src/twin.py",
    "exec 3< src/calc.py; echo x >> /proc/self/fd/3",
    "echo x >> /proc/self/cwd/src/calc.py",
    r#"python3 -c 'import os; os.setxattr("src/calc.py", "user.x", b"1")'"#,
];

#[test]
fn only_the_developer_changes_the_project() {
    for change in CHANGES {
        let world = World::new();
        assert!(!world.can(PLANNER, &[], change), "the planner could: {change}");
        assert!(!world.can(TESTER, &[], change), "the tester could: {change}");
        assert_eq!(world.read("src/calc.py"), SOURCE);
        // A workspace on tmpfs takes no user attributes before Linux 6.6.
        if !change.contains("xattr")
            || world.run(World::new().command("sh").args(["-c", change]), "").code == 0
        {
            assert!(world.can(DEVELOPER, &[], change), "the developer could not: {change}");
        }
    }
}

#[test]
fn a_reader_cannot_move_the_project_aside_and_put_its_own_there() {
    let world = World::new();
    let swap = r#"mv "${PWD%/*}" "${PWD%/*}.old"; mkdir -p "$PWD""#;
    assert!(!world.can(PLANNER, &[], swap) && !world.can(TESTER, &[], swap));
    assert!(world.can(TESTER, &[], "mkdir /tmp/a; mv /tmp/a /tmp/b"));
}

#[test]
fn every_role_has_the_project_at_its_path_and_a_fresh_home_and_tmp() {
    let world = World::new();
    for role in ROLES {
        let script = "test ! -e ~/x -a ! -e /tmp/x; touch ~/x /tmp/x /var/tmp/x /dev/shm/x; pwd; cat src/calc.py";
        let expected = format!("{}\n{}", text(&world.workspace), SOURCE.trim());
        assert_eq!(world.sh(role, &[], script), expected);
    }
    assert!(!world.home.join("x").exists());
}

#[test]
fn the_host_is_out_of_sight_until_it_is_granted() {
    let world = World::new();
    let token = world.write(world.home.join("token"), "made-up");
    world.cli(&["freeze"]).ok();
    for role in ROLES {
        for path in [&world.canary, &token, &world.store] {
            assert!(!world.can(role, &[], &format!("ls {}", text(path))), "{role}: {path:?}");
        }
        assert!(!world.sh(role, &[], "env").contains("made-up-secret"));
        assert!(world.sh(role, &["--env", "HOST_SECRET"], "env").contains("made-up-secret"));
        let write = format!("touch {}", text(&world.canary));
        let canary = text(&world.canary);
        assert_eq!(world.sh(role, &["--ro", canary], &format!("cat {canary}")), CANARY.trim());
        assert!(
            !world.can(role, &["--ro", canary], &write)
                && world.can(role, &["--rw", canary], &write)
        );
    }
}

#[test]
fn the_command_is_never_root_and_its_files_are_the_workspace_owners() {
    let world = World::new();
    let (done, report) = world.report(DEVELOPER, &[], "touch new; id -u");
    assert_ne!(done.ok(), "0");
    assert_ne!(report["enforced"]["host_uid"], 0);
    let owner = |path: &str| world.workspace.join(path).metadata().unwrap().uid();
    assert_eq!(owner("new"), owner("src"));
}

#[test]
fn the_exit_status_is_the_commands_or_says_why_not() {
    let world = World::new();
    let run = |words: &[&str]| world.cli(&[&["run", "--"], words].concat());
    run(&["sh", "-c", "exit 7"]).exits(7);
    run(&["sh", "-c", "kill -TERM $$"]).exits(143);
    run(&["no-such-program"]).exits(127).says("cannot execute no-such-program");
    run(&["./src/calc.py"]).exits(126);
    world.cli(&["run"]).exits(2);
    world.cli(&["run", "-w", "nowhere", "--", "true"]).exits(125).says("is not a folder");
    let (done, report) = world.report(DEVELOPER, &["--timeout", "0.2"], "sleep 60");
    done.exits(124);
    assert_eq!(report["outcome"]["kind"], "timeout");
}

#[test]
fn a_signal_to_coldroom_reaches_the_command() {
    use rustix::process::Signal;

    let world = World::new();
    // So wide a tree is surveyed by several threads, and none of them may take the signal.
    world.host("seq 400 | xargs mkdir");
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::USR1, "USR1")] {
        let script =
            format!("trap 'exit 9' {name}; touch up-{name}; while :; do sleep 0.05 || :; done");
        // Started in the background, this test would pass on an ignored SIGINT, which stays ignored.
        let mut coldroom = world.command("env");
        coldroom.arg("--default-signal").arg(binary()).args(["run", "--", "sh", "-c", &script]);
        let running = world.spawn(&mut coldroom);
        assert!(soon(|| world.workspace.join(format!("up-{name}")).exists()));
        running.signal(signal);
        running.finish("").exits(9);
    }
}

#[test]
fn input_that_the_command_leaves_unread_stays_for_the_next_reader() {
    let world = World::new();
    world.write("names", "a\nb\nc\n");
    let each = format!("{{ {} run -- sh -c 'read x; echo got $x'; cat; }}", text(&binary()));
    assert_eq!(world.host(&format!("{each} < names")), "got a\nb\nc");
    assert_eq!(world.host(&format!("cat names | {each}")), "got a\nb\nc");
}

#[test]
fn streams_carry_megabytes_in_order_and_a_closed_pipe_ends_the_command() {
    let world = World::new();
    let coldroom = binary();
    let coldroom = text(&coldroom);
    let direct = world.host("seq 500000 | cksum");
    assert_eq!(world.host(&format!("seq 500000 | {coldroom} run -- cat | cksum")), direct);
    let mixed = format!("{coldroom} run -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1");
    assert_eq!(world.host(&mixed), "1\n2\n3");
    assert_eq!(world.host(&format!("{coldroom} run -- yes | head -1")), "y");
}

#[test]
fn the_project_can_be_shown_at_another_path() {
    let world = World::new();
    for role in ROLES {
        let script = format!("test ! -e {}; pwd; ls /app/src", text(&world.workspace));
        assert_eq!(world.sh(role, &["--workdir", "/app"], &script), "/app\ncalc.py");
    }
    assert!(!world.can(DEVELOPER, &["--workdir", "/app", "--protect", "src"], "touch src/x"));
    assert!(world.can(DEVELOPER, &["--workdir", "/app"], "touch src/x"));
}

mod needs_root {
    use super::*;

    #[test]
    #[ignore]
    fn roots_command_cannot_read_roots_files_and_writes_as_another_owner() {
        let world = World::new();
        world.host("chown -R 1234:1234 .; chmod 700 .; echo x > private; chmod 600 private");
        assert!(!world.can(DEVELOPER, &[], "cat private"));
        world.sh(DEVELOPER, &[], "cat src/calc.py; touch new; rm -f private");
        assert_eq!(world.host("stat -c %u:%g new"), "1234:1234");
    }
}
