//! A guard holds wherever its path is in view: in a build, an overlay, a second view or an image.

use crate::world::{DEVELOPER, PLANNER, TESTER, World, text};

const PROTECT: [&str; 2] = ["--protect", "tests/gate"];

fn gated() -> World {
    let world = World::new();
    world.write("tests/gate/check", "check\n");
    world
}

fn qa(world: &World, flags: &[&str], script: &str) -> i32 {
    world.run(&mut world.sandbox(TESTER, flags, script), "").code
}

#[test]
fn neither_a_build_nor_an_overlay_adds_to_a_protected_folder() {
    let world = gated();
    std::os::unix::fs::symlink("tests/gate", world.workspace.join("way")).unwrap();
    for protect in ["tests/gate", "way", "tests/*", "/app/tests/gate"] {
        let guard = ["--protect", protect, "--workdir", "/app"];
        for script in ["touch tests/gate/new", "mv tests moved", "chmod 777 tests/gate/check"] {
            assert!(!world.can(TESTER, &[&guard[..], &["--overlay"]].concat(), script), "{script}");
            assert_eq!(qa(&world, &[&guard[..], &["--build", script]].concat(), "true"), 1);
        }
        assert_eq!(qa(&world, &[&guard[..], &["--build", "touch tests/new"]].concat(), "true"), 0);
    }
    assert!(world.can(TESTER, &["--overlay"], "touch tests/gate/new"));
}

#[test]
fn adding_a_protected_path_that_the_candidate_lacks_voids_the_verdict() {
    let world = World::new();
    let flags = [&PROTECT[..], &["--overlay"]].concat();
    assert_eq!(qa(&world, &flags, "mkdir -p tests/gate"), 123);
    assert_eq!(qa(&world, &flags, "mkdir -p src/gate; ln -s src tests"), 123);
    assert_eq!(qa(&world, &flags, "mkdir -p tests/other"), 0);
}

#[test]
fn a_marker_file_takes_no_protected_path_out_of_the_candidate() {
    let world = World::new();
    world.write("build/tests/a_test.go", "test\n");
    world.write("build/empty/junk.o", "");
    world.sh(DEVELOPER, &[], "touch CMakeLists.txt; ln -s build/tests way");
    assert_eq!(world.sh(TESTER, &[], "ls build"), "");
    assert_eq!(world.sh(TESTER, &["--protect", "build"], "ls build"), "empty\ntests");
    let absolute = world.workspace.join("build/tests");
    for protect in ["build/tests", "*_test.go", "way", text(&absolute)] {
        for mode in [&[][..], &["--build", "touch build/made"], &["--scratch-size", "1M"]] {
            let flags = [&["--protect", protect], mode].concat();
            let script = "cat build/tests/a_test.go; touch build/made; ls build";
            assert_eq!(world.sh(TESTER, &flags, script), "test\nmade\ntests");
            assert!(!world.can(TESTER, &flags, "echo >> build/tests/a_test.go"));
            assert!(!world.can(TESTER, &flags, "mv build/tests build/moved"));
        }
    }
}

#[test]
fn a_protected_projects_own_scratch_folder_stays_writable() {
    let world = gated();
    world.write("tests/gate/Cargo.toml", "");
    let flags = [&PROTECT[..], &["--overlay"]].concat();
    assert!(world.can(TESTER, &flags, "touch tests/gate/target/new"));
    assert!(!world.can(TESTER, &flags, "touch tests/gate/new"));
}

#[test]
fn every_spelling_of_a_hidden_path_keeps_it_out_of_the_candidate() {
    let world = World::new();
    world.write("key", "secret");
    let absolute = world.workspace.join("key");
    for hide in ["key", "../app/key", "/srv/app/key", text(&absolute), "../*/k?y"] {
        assert_eq!(world.sh(TESTER, &["--workdir", "/srv/app", "--hide", hide], "ls"), "src");
    }
    assert_eq!(world.sh(TESTER, &["--workdir", "/srv/app"], "ls"), "key\nsrc");
}

#[test]
fn a_grant_that_shows_the_workspace_a_second_time_is_guarded_there_too() {
    let world = World::new();
    let inner = text(&world.workspace).to_owned() + "/inner";
    world
        .host("mkdir -p inner/tests/gate inner/vendor; echo secret > inner/key; git init -q inner");
    let bare = ["-w", "inner", "--rw", ".", "--workdir", "/project"];
    let guarded = [&bare[..], &PROTECT, &["--hide", "key", "--ro", "inner/vendor"]].concat();
    for top in ["/project", &inner] {
        for script in ["grep secret key", "touch tests/gate/new", "touch vendor/new"] {
            let script = format!("cd {top}; {script}");
            assert!(!world.can(DEVELOPER, &guarded, &script), "{script}");
            assert!(world.can(DEVELOPER, &bare, &script), "{script}");
        }
        assert!(!world.can(DEVELOPER, &bare, &format!("touch {top}/.git/hooks/pre-commit")));
    }
    let look = format!("ls {inner}/key");
    let shown = ["-w", "inner", "--ro", ".", "--workdir", "/project"];
    assert!(world.can(PLANNER, &shown, &look));
    assert!(!world.can(TESTER, &shown, &look));
}

#[test]
fn a_generated_file_of_a_writable_root_can_be_protected() {
    let world = World::new();
    let change = "echo >> /etc/hosts || rm /etc/hosts || mv /etc /moved";
    assert!(world.can(DEVELOPER, &["--writable-root"], change));
    assert_eq!(world.cli(&["explain", "--writable-root", "--write", "/etc/hosts"]).code, 0);
    for protect in ["/etc/hosts", "/etc"] {
        let flags = ["--writable-root", "--protect", protect];
        assert!(!world.can(DEVELOPER, &flags, change));
        assert!(world.can(DEVELOPER, &flags, "grep localhost /etc/hosts; touch /new"));
    }
}

#[test]
fn a_symlink_planted_in_a_grant_brings_nothing_into_view_as_a_toolchain() {
    let mut world = World::new();
    let tools = world.root.join("tools");
    world.write(tools.join("bin/tool"), "");
    world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", text(&tools)));
    let grant = ["--rw", text(&tools)];
    let plant = format!("cd {}; touch pyvenv.cfg; ln -s ../outside lib", text(&tools));
    world.sh(DEVELOPER, &grant, &plant);
    let read = format!("cat {}", text(&world.canary));
    assert!(!world.can(DEVELOPER, &grant, &read));
    assert!(world.can(DEVELOPER, &[&grant[..], &["--ro", "../outside"]].concat(), &read));
}

#[test]
fn a_workdir_that_has_no_place_is_refused_by_explain_too() {
    let world = World::new();
    world.cli(&["explain", "--workdir", "/usr/made/up"]).exits(125).says("would make it in /usr");
}

#[test]
fn a_quoted_tilde_is_home_and_a_stray_slash_is_pointed_out() {
    let world = World::new();
    let key = world.write(world.home.join("data/a.key"), "secret");
    let granted = ["--ro", text(key.parent().unwrap())];
    let read = format!("grep -q secret {}", text(&key));
    assert!(world.can(DEVELOPER, &granted, &read));
    for written in ["~/data/*.key", "~/data/a.key"] {
        assert!(!world.can(DEVELOPER, &[&granted[..], &["--hide", written]].concat(), &read));
    }
    world.write(".env", "secret");
    let done = world.run(&mut world.sandbox(DEVELOPER, &["--hide", "/.env"], "true"), "");
    done.exits(0).says("to hide the workspace's, write .env");
}
