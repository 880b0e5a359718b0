//! `coldroom qa`.

use serde_json::{Value, json};

use crate::world::*;

fn judged(world: &World, flags: &[&str], script: &str) -> Value {
    world.report(TESTER, flags, script).1
}

#[test]
fn the_verdict_is_bound_to_the_candidate() {
    let world = World::new();
    let id = world.cli(&["freeze"]).ok();
    for (script, code, verdict) in [("true", 0, "pass"), ("exit 3", 3, "fail")] {
        let (done, report) = world.report(TESTER, &[], script);
        done.exits(code).says(verdict);
        assert_eq!(report["verdict"], verdict);
        for key in ["candidate", "hash_before", "hash_after"] {
            assert_eq!(report[key], *id);
        }
    }
    world.cli(&["run", "--role", "tester", "--", "true"]).exits(0).says(&id[7..19]);
}

#[test]
fn a_tester_sees_the_candidate_and_not_the_workspace_as_it_is_later() {
    let world = World::new();
    let id = world.cli(&["freeze"]).ok();
    let tester = world.paused(TESTER, &[], "cat src/calc.py");
    world.write("src/calc.py", "changed");
    assert_eq!(tester.resume().ok(), SOURCE.trim());
    assert_eq!(world.sh(TESTER, &["--candidate", &id[..15]], "cat src/calc.py"), SOURCE.trim());
}

#[test]
fn a_store_changed_during_the_test_voids_the_verdict_and_then_heals() {
    let world = World::new();
    let tester = world.paused(TESTER, &[], "true");
    world.host("find ../store -name calc.py -exec sed -i s/+/-/ {} +");
    tester.resume().exits(123).says("void").says("src/calc.py");
    assert_eq!(world.sh(TESTER, &[], "cat src/calc.py"), SOURCE.trim());
}

#[test]
fn scratch_is_chosen_by_project_type_fresh_each_time_and_hides_nothing() {
    let world = World::new();
    world.write("Cargo.toml", "");
    world.write("target/stale", "");
    for _ in 0..2 {
        let script = "ls target out/deep | grep -c stale || touch target/stale out/deep/stale";
        assert_eq!(world.sh(TESTER, &["--scratch", "out/deep"], script), "0");
    }
    assert!(!world.workspace.join("out").exists());
    world.host("ln -s src link");
    for path in ["link", "link/x", "src/calc.py", "../outside", "."] {
        let done =
            world.run(&mut world.sandbox(TESTER, &["--scratch", path], "cat src/calc.py"), "");
        assert!(
            done.code == 125 || done.stdout == SOURCE || path == "src/calc.py",
            "{path}: {done:?}"
        );
    }
}

#[test]
fn what_is_left_out_of_the_hash_is_out_of_the_view() {
    let world = World::new();
    world.host("git init -q; mkdir src/__pycache__; touch src/__pycache__/calc.pyc a.o");
    let script = "cd src; python3 -c 'import calc'; cd ..; find . -mindepth 1 | sort";
    assert_eq!(world.sh(TESTER, &["--exclude", "*.o"], script), "./src\n./src/calc.py");
    world.sh(TESTER, &["--include", ".git"], "test -f .git/HEAD -a -f a.o");
}

#[test]
fn a_build_adds_a_read_only_layer_and_seeds_the_scratch_folders() {
    let world = World::new();
    let flags =
        ["--scratch", "out", "--build", "echo noise; echo made > src/made; echo kept > out/kept"];
    let (done, report) =
        world.report(TESTER, &flags, "cat src/made out/kept; echo more >> out/kept");
    assert_eq!(done.says("noise").ok(), "made\nkept");
    assert!(report["build"]["layer"].as_str().unwrap().starts_with("sha256:"));
    assert!(!world.can(TESTER, &flags, "echo x >> src/made"));
    assert!(!world.workspace.join("src/made").exists());
}

#[test]
fn a_build_that_fails_or_changes_the_candidate_lets_no_tester_run() {
    let world = World::new();
    for (build, code, verdict) in [("exit 4", 4, "fail"), ("echo >> src/calc.py", 123, "void")] {
        let (done, report) = world.report(TESTER, &["--build", build], "echo ran");
        assert_eq!(done.exits(code).says("the build").stdout, "");
        assert_eq!(report["verdict"], verdict);
    }
}

#[test]
fn overlay_mode_allows_additions_and_voids_every_change_even_one_undone() {
    let world = World::new();
    world.host("mkdir empty; ln -s src link");
    let added =
        judged(&world, &["--overlay"], "mkdir -p a/b; touch a/b/c src/new empty/new; rm src/new");
    assert_eq!((&added["verdict"], &added["overlay"]), (&json!("pass"), &json!(true)));
    for (change, path) in [
        ("cp -p src/calc.py /tmp; echo >> src/calc.py; cp -p /tmp/calc.py src", "src/calc.py"),
        ("mv src/calc.py c; mv c src/calc.py", "src/calc.py"),
        ("chmod +x src/calc.py; chmod -x src/calc.py", "src/calc.py"),
        ("rm src/calc.py", "src/calc.py"),
        ("cp -r src /tmp; rm -r src; cp -r /tmp/src .", "src"),
        ("rmdir empty; mkdir empty", "empty"),
        ("chmod 0 src", "src"),
        ("ln -sfn / link", "link"),
    ] {
        let report = judged(&world, &["--overlay"], change);
        assert_eq!(
            (&report["verdict"], &report["changed"]),
            (&json!("void"), &json!([path])),
            "{change}"
        );
    }
    assert_eq!(world.host("ls -A ../store/tmp"), "");
}

#[test]
fn overlay_mode_lets_a_tool_remove_its_scratch_folder_and_make_it_again() {
    let world = World::new();
    world.write("package.json", "{}");
    world.write(".nyc_output/stale", "");
    let script = "set -e; for name in .nyc_output out/deep; do rmdir $name; mkdir $name; done";
    let report = judged(&world, &["--overlay", "--scratch", "out/deep"], script);
    assert_eq!((&report["verdict"], &report["violations"]), (&json!("pass"), &json!([])));
    assert!(!world.can(TESTER, &["--scratch", "out/deep"], script));
}

#[test]
fn the_evidence_folder_is_writable_and_never_in_the_project() {
    let world = World::new();
    world.host("mkdir ../evidence");
    world.sh(TESTER, &["--evidence", "../evidence"], "echo seen > $COLDROOM_EVIDENCE/log");
    assert_eq!(world.read("../evidence/log"), "seen\n");
    world.cli(&["qa", "--evidence", "src", "--", "true"]).exits(125);
}
