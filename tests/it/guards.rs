//! `--hide` and `--protect`.

use std::fs;

use crate::world::{DEVELOPER, Done, PLANNER, ROLES, Running, TESTER, World, is_root, soon, text};

fn run(world: &World, flags: &[&str], script: &str) -> Done {
    world.run(&mut world.sandbox(DEVELOPER, flags, script), "")
}

/// A paused Developer, whose guard is listening.
fn watched(world: &World, flags: &[&str], script: &str) -> Running {
    let running = world.paused(DEVELOPER, flags, script);
    let descriptors = format!("/proc/{}/fdinfo", running.child.id());
    assert!(soon(|| {
        let mut all = fs::read_dir(&descriptors)
            .unwrap()
            .flatten()
            .flat_map(|fd| fs::read_to_string(fd.path()));
        all.any(|about| about.contains("inotify wd"))
    }));
    running
}

/// Waits inside until a file is a mount point again, without opening it.
fn once_covered(name: &str, script: &str) -> String {
    format!("until grep -q '/{name} ro' /proc/self/mountinfo; do sleep 0.02; done; {script}")
}

/// Does something on the host while Coldroom cannot react.
fn while_stopped(running: &Running, action: impl FnOnce()) {
    running.signal(rustix::process::Signal::STOP);
    let stat = format!("/proc/{}/stat", running.child.id());
    assert!(soon(|| fs::read_to_string(&stat).unwrap().contains(") T ")));
    action();
    running.signal(rustix::process::Signal::CONT);
}

#[test]
fn every_role_misses_hidden_files_folders_and_matches() {
    let world = World::new();
    for path in [
        ".env",
        "private/a",
        "a/b/c.pem",
        "keys/x.key",
        "app/[id].tsx",
        "keys/deep/y.key",
        "a/.env",
    ] {
        world.write(path, "SECRET");
    }
    let flags = [".env", "private/", "*.pem", "keys/*.key", "app/[id].tsx", "missing"]
        .map(|path| ["--hide", path])
        .concat();
    for role in ROLES {
        assert_eq!(
            world.sh(role, &flags, "grep -rl SECRET . | sort"),
            "./a/.env\n./keys/deep/y.key",
            "{role}"
        );
        assert_eq!(world.sh(role, &[], "grep -rl SECRET . | wc -l"), "7");
    }
    assert!(!world.can(DEVELOPER, &flags, "echo x > .env || rm .env || touch private/b || mv a z"));
}

#[test]
fn a_candidate_that_holds_a_hidden_file_has_it_masked() {
    let world = World::new();
    world.write("a/b.pem", "SECRET");
    world.write(".env", "SECRET");
    let id = world.cli(&["freeze"]).ok();
    world.host("rm -r a .env");
    let count = |flags: &[&str]| {
        world.sh(TESTER, &[&["--candidate", &id], flags].concat(), "grep -rl SECRET . | wc -l")
    };
    assert_eq!(count(&[]), "2");
    assert_eq!(count(&["--hide", ".env", "--hide", "*.pem"]), "0");
}

#[test]
fn a_planted_link_cannot_hide_the_tests_from_the_tester() {
    let world = World::new();
    world.host("ln -s src .env");
    let id = world.cli(&["freeze"]).ok();
    for flags in [&["--hide", ".env"][..], &["--hide", ".env", "--candidate", &id]] {
        let done = world.run(&mut world.sandbox(TESTER, flags, "ls src"), "");
        assert_eq!(done.says("through a link").ok(), "calc.py");
    }
}

#[test]
fn paths_in_a_grant_can_be_guarded_and_a_grant_cannot_undo_a_guard() {
    let world = World::new();
    let outside = world.root.join("outside");
    let canary = text(&world.canary);
    let glob = format!("{}/can*", text(&outside));
    let outside = text(&outside);
    let read = format!("grep -q sings {canary}");
    let write = format!("echo >> {canary}");
    for path in [canary, &glob, outside, "../outside/canary"] {
        assert!(!world.can(PLANNER, &["--ro", outside, "--hide", path], &read), "{path}");
        assert!(!world.can(DEVELOPER, &["--rw", outside, "--protect", path], &write), "{path}");
    }
    assert!(world.can(DEVELOPER, &["--rw", outside], &format!("{read}; {write}")));
    assert!(!world.can(
        DEVELOPER,
        &["--rw", "src/calc.py", "--protect", "src"],
        "echo >> src/calc.py"
    ));
    assert!(!world.can(DEVELOPER, &["--ro", "src/calc.py", "--hide", "src"], "cat src/calc.py"));
}

#[test]
fn a_protected_path_keeps_its_content_and_its_place() {
    let world = World::new();
    world.write("tests/gate/t", "a");
    world.host("ln -s tests way");
    for attempt in [
        "echo b > tests/gate/t",
        "touch tests/gate/u",
        "chmod 0 tests/gate/t",
        "ln tests/gate/t l",
        "rm way",
        "mv tests/gate g",
        "mv tests old",
    ] {
        assert!(!world.can(DEVELOPER, &["--protect", "way/gate"], attempt), "{attempt}");
    }
    let neighbours =
        "touch tests/u; python3 -c 'import os; os.rename(\"tests/u\", \"src/u\")'; cat way/gate/t";
    assert_eq!(world.sh(DEVELOPER, &["--protect", "way/gate"], neighbours), "a");
    assert!(world.can(DEVELOPER, &[], "echo b > tests/gate/t; rm way; mv tests old"));
}

#[test]
fn the_projects_own_configuration_is_protected_or_reported() {
    let world = World::new();
    run(&world, &[], "touch coldroom.toml").exits(0).says("coldroom.toml appeared");
    assert!(!world.can(DEVELOPER, &[], "echo >> coldroom.toml"));
}

#[test]
fn what_cannot_be_enforced_is_refused() {
    let world = World::new();
    let refuses = |flags: &[&str], words| _ = run(&world, flags, "true").exits(125).says(words);
    refuses(&["--protect", "tests"], "no such file");
    refuses(&["--protect", "*.lock"], "no such file");
    refuses(&["--hide", "."], "the workspace is in it");
    refuses(&["--hide", "[a"], "not a usable glob");
    let policy = world.write(world.root.join("policy.toml"), "\nprotect = [\"tests\"]\n");
    refuses(&["--policy", text(&policy)], "policy.toml:2:");
    assert!(world.can(PLANNER, &["--protect", "tests"], "true"));

    world.host("mkdir other; ln src/calc.py other/name");
    refuses(&["--protect", "src"], "other/name is a hard link");
    refuses(&["--hide", "src/calc.py"], "other/name is a hard link");
    run(&world, &["--protect", "src", "--protect", "other"], "true").exits(0);
    if !is_root() {
        run(&world, &[], "mkdir -m 100 shut").exits(0).says("shut was not searched");
        refuses(&["--hide", "*.pem"], "cannot list");
        run(&world, &["--hide", "./*.pem"], "true").exits(0);
    }
}

#[test]
fn thousands_of_matches_are_covered_and_too_many_are_refused() {
    let world = World::new();
    world.host("for d in $(seq 21); do mkdir -p big/$d/in; (cd big/$d/in; seq -f %g.x 1000 | xargs touch); done");
    run(&world, &["--protect", "*.x"], "true").exits(125).says("more than 20000 matches");
    let writable = "find big -type f -writable | wc -l";
    assert_eq!(world.sh(DEVELOPER, &["--protect", "??.x"], writable), (21 * 910).to_string());
}

#[test]
fn a_file_that_the_host_saves_is_covered_again() {
    for save in ["sed -i s/1/2/ f", "mv f f~; echo KEY=2 > f; rm f~", "rm f; echo KEY=2 > f"] {
        let world = World::new();
        world.write("f", "KEY=1\n");
        let running = watched(&world, &["--hide", "f"], &once_covered("f", "cat f"));
        world.host(save);
        assert_eq!(running.resume().says("hidden again").ok(), "", "{save}");

        world.write("f", "KEY=1\n");
        let running =
            watched(&world, &["--protect", "f"], &once_covered("f", "(echo >> f) || cat f"));
        world.host(save);
        assert_eq!(running.resume().says("check that the change is yours").ok(), "KEY=2", "{save}");
    }
}

#[test]
fn gits_config_stays_protected_when_the_user_changes_it() {
    let world = World::new();
    world.host("git init -q");
    let running =
        watched(&world, &[], &once_covered("config", "git config demo.x 1 || git remote"));
    world.host("git remote add origin ../elsewhere");
    assert_eq!(running.resume().says(".git/config was replaced").ok(), "origin");
}

#[test]
fn covers_follow_the_project_to_its_workdir() {
    let world = World::new();
    let flags = ["--workdir", "/srv/project", "--hide", "a/f", "--hide", "/srv/project/*.key"];
    world.write("a/f", "KEY=1\n");
    world.write("b.key", "KEY=1\n");
    let running = watched(&world, &flags, &once_covered("f", "cat a/f b.key; pwd"));
    world.host("sed -i s/1/2/ a/f");
    assert_eq!(running.resume().ok(), "/srv/project");
}

#[test]
fn a_missing_hidden_file_is_masked_when_it_appears() {
    let world = World::new();
    let running = watched(&world, &["--hide", "a/b/key"], &once_covered("key", "cat a/b/key"));
    world.write("a/b/key", "SECRET");
    assert_eq!(running.resume().says("appeared during the run").ok(), "");
}

#[test]
fn the_run_stops_if_a_bare_file_was_used_or_cannot_be_covered() {
    for (flag, on_host, words) in [
        ("--hide", "sed -i s/1/2/ a/f; cat a/f", "opened before it could be hidden"),
        ("--protect", "sed -i s/1/2/ a/f; echo >> a/f", "and written"),
        ("--protect", "rm a/f", "was removed from outside"),
        ("--protect", "mv a b; mkdir a; touch a/f", "a folder above it was replaced"),
        ("--hide", "ln -sf ../src/calc.py a/f", "was replaced from outside"),
    ] {
        let world = World::new();
        world.write("a/f", "KEY=1\n");
        let running = watched(&world, &[flag, "a/f"], "sleep 100");
        while_stopped(&running, || _ = world.host(&format!("git init -q new; {on_host}")));
        running.resume().exits(125).says(words).says("new/.git is a new git repository");
    }
}

#[test]
fn a_flood_of_events_does_not_hide_a_replacement() {
    let world = World::new();
    world.write("f", "KEY=1\n");
    let running = watched(&world, &["--hide", "f"], "sleep 100");
    let queue: usize = world.read("/proc/sys/fs/inotify/max_queued_events").trim().parse().unwrap();
    let noise = ["a", "b"].map(|name| world.write(name, ""));
    while_stopped(&running, || {
        noise.iter().cycle().take(queue + 1).for_each(|path| _ = fs::File::open(path));
        world.host("sed -i s/1/2/ f");
    });
    running.resume().exits(125).says("may have been read");
}
