//! Undoing what a run did to the project's own files.

use super::*;

#[test]
fn a_wiped_workspace_comes_back_and_the_undo_can_be_undone() {
    let world = world();
    world.host(
        "echo '*.log' > .gitignore; echo ignored > a.log; echo draft > notes; chmod 600 notes
        ln -s src alias; ln -s /nowhere dangling; mkdir empty shut; echo x > shut/in; mkfifo pipe
        truncate -s 1M sparse; echo odd > \"$(printf 'a\\nb\\377')\"; chmod 0 shut/in shut",
    );
    let before = tree(&world);
    let script = "chmod -R u+rwx shut; find . -mindepth 1 -delete 2>&-; touch junk; chmod 500 .";
    agent(&world, &[], script)
        .exits(0)
        .says("removed   notes")
        .says(".git: deleted")
        .says("coldroom undo");
    let after = tree(&world);
    assert!(undo(&world, &["--dry-run"]).ok().contains("added     notes"));
    tree(&world).assert_is(&after);
    for expected in [&before, &after, &before] {
        undo(&world, &[]).exits(0);
        tree(&world).assert_is(expected);
    }
    world.host("git fsck --strict");
}

#[test]
fn later_work_stays_and_a_conflict_stops_everything_until_it_is_settled() {
    let world = World::new();
    world.host("echo old > both; echo old > theirs; echo old > mine");
    let name = run(&world, &[], "echo run > both; echo run > theirs; mkdir made; touch made/a");
    world.host("echo user > both; echo user > mine; touch made/b");
    let now = tree(&world);
    undo(&world, &[]).exits(1).says("conflict  both: changed since the run");
    tree(&world).assert_is(&now);

    undo(&world, &["--skip-conflicts"]).exits(0);
    assert_eq!(world.host("cat both theirs mine; ls made"), "user\nold\nuser\nb");
    undo(&world, &["--force"]).exits(0).says(&format!("undid {name}"));
    assert_eq!(world.host("cat both mine"), "old\nuser");
    undo(&world, &[]).exits(0);
    assert_eq!(world.read("both"), "user\n");
}

#[test]
fn paths_are_undone_one_after_another_from_any_directory() {
    let world = World::new();
    world.host("mkdir -p deep/er; echo a > deep/er/a; echo b > deep/er/b");
    let before = tree(&world);
    run(&world, &[], "rm -r deep; echo >> src/calc.py; touch new");
    undo(&world, &["--", "deep/er/a"]).exits(0);
    assert_eq!(world.host("ls deep/er new"), "new\n\ndeep/er:\na");
    let mut inside = world.coldroom(&["undo", "--", "calc.py", "../new"]);
    world.run(inside.current_dir(world.workspace.join("src")), "").exits(0);
    assert_eq!(world.host("ls; cat src/calc.py"), format!("deep\nsrc\n{}", SOURCE.trim()));
    undo(&world, &["--", "typo"]).exits(125).says("did not change typo");
    undo(&world, &["--", "../outside"]).exits(125).says("not in the workspace");
    undo(&world, &["--to", "2"]).exits(125).says("0 to 1");
    undo(&world, &[]).exits(0);
    tree(&world).assert_is(&before);
}

#[test]
fn no_planted_link_is_followed() {
    let world = World::new();
    let outside = world.canary.parent().unwrap();
    world.host("echo mine > file; echo mine > linked; mkdir dir; echo mine > dir/canary");
    let (before, untouched) = (tree(&world), Tree::of(outside));
    let [canary, folder] = [&world.canary, outside].map(text);
    run(
        &world,
        &[],
        &format!("rm -r dir file; ln -s {folder} dir; ln -s {canary} file; echo > linked"),
    );
    world.host(&format!("ln -f {canary} linked"));
    assert!(!world.cli(&["changes", "--patch"]).ok().contains("sings"));
    undo(&world, &["--", "dir/canary"]).exits(0);
    undo(&world, &["--force"]).exits(0);
    tree(&world).assert_is(&before);

    run(&world, &[], "rm dir/canary");
    world.host(&format!("rmdir dir; ln -s {folder} dir"));
    undo(&world, &[]).exits(1).says("conflict  dir:");
    undo(&world, &["--force"]).exits(0);
    tree(&world).assert_is(&before);
    Tree::of(outside).assert_is(&untouched);
}

#[test]
fn a_hidden_file_is_never_stored_or_touched() {
    let world = World::new();
    world.host("mkdir keys; echo made-up-one > .env; echo made-up-two > keys/a; echo made-up-3 > src/a.pem");
    let flags = ["--hide", ".env", "--hide", "keys", "--hide", "*.pem"];
    let stored = || {
        world.host(&format!(
            "grep -rhao 'made-up-[a-z0-9]*' {} | sort -u | wc -l",
            text(&world.store)
        ))
    };
    run(&world, &flags, "rm src/calc.py");
    world.host("echo made-up-later > .env");
    undo(&world, &["--force"]).exits(0);
    assert_eq!((world.read(".env"), stored()), ("made-up-later\n".into(), "0".into()));
    run(&world, &[], "true");
    assert_eq!(stored(), "3");
}

#[test]
fn scratch_is_left_out_but_a_run_cannot_make_a_directory_scratch() {
    let world = World::new();
    world.host("touch Cargo.toml; mkdir target build data; for d in target build data; do echo old > $d/a; done");
    let script =
        "rm Cargo.toml; touch CMakeLists.txt; for d in target build data; do echo new > $d/a; done";
    world.write(world.home.join(".config/coldroom/profiles/big.toml"), "scratch = ['data']");
    run(&world, &["--profile", "big"], script);
    undo(&world, &[]).exits(0);
    assert_eq!(world.host("cat target/a build/a data/a"), "new\nold\nnew");
    run(&world, &["--include", "target"], "rm -r target");
    undo(&world, &[]).exits(0);
    let mut wipe = world.sandbox(DEVELOPER, &["--checkpoint"], "rm -r target/");
    world.run(&mut wipe, "").exits(0).says("scratch directory target is gone");
    undo(&world, &[]).exits(0).says("scratch directory target is gone");
}

#[test]
fn a_directory_in_which_git_tracks_a_file_is_no_scratch() {
    for (place, setup) in [
        (".", "true"),
        (".", "git update-index --index-version 4"),
        (".", "git update-index --split-index"),
        ("src", "true"),
    ] {
        let world = world();
        world.host(&format!(
            "cd {place}; mkdir -p build/ci target; touch CMakeLists.txt Cargo.toml build/ci/release.sh
            git add -A; {setup}; echo draft | tee build/ci/release.sh target/a"
        ));
        run(&world, &["-w", place], "echo run | tee build/ci/release.sh target/a");
        undo(&world, &["-w", place]).exits(0);
        assert_eq!(world.host(&format!("cd {place}; cat build/ci/* target/a")), "draft\nrun");
    }
}

#[test]
fn a_hidden_path_that_the_run_made_is_named_but_not_stored() {
    let world = World::new();
    let flags = ["--checkpoint", "--hide", ".env.local"];
    // The cover comes a moment after the file, so it is made whole under another name.
    let script = "echo made-up-$((1 + 1)) > new; mv new .env.local";
    let said = "the hidden path .env.local was made";
    world.run(&mut world.sandbox(DEVELOPER, &flags, script), "").says(said);
    assert!(world.cli(&["changes"]).ok().contains(said));
    assert_eq!(world.cli(&["changes", "--json"]).json()["not_undone"][0]["kind"], "hidden_added");
    undo(&world, &[]).exits(0).says(said);
    world.host(&format!("! grep -rq made-up-2 {}", text(&world.store)));
}

#[test]
fn an_agent_takes_checkpoints_unless_told_not_to_and_other_roles_say_that_they_do_not() {
    let world = world();
    let done = agent(&world, &["--no-checkpoint"], "touch a");
    assert!(!done.exits(0).stderr.contains("the run"), "{}", done.stderr);
    world.sh(DEVELOPER, &[], "touch b");
    undo(&world, &[]).exits(125).says("has checkpoints");
    agent(&world, &[], "git status").exits(0).says("coldroom: the run changed nothing\n");
    for role in ["planner", "tester"] {
        world
            .run(&mut world.sandbox(role, &["--checkpoint"], "true"), "")
            .says("`checkpoint` has no effect");
    }
}

#[test]
fn the_library_takes_checkpoints() {
    use coldroom::{Policy, Role, Sandbox, Store};
    let world = World::new();
    let sandbox =
        Sandbox::new(Role::Developer, &world.workspace).store(&Store::open(&world.store).unwrap());
    let report =
        sandbox.policy(Policy::new().checkpoint(true)).command(["rm", "-r", "src"]).run().unwrap();
    let checkpoints = report.enforced().checkpoints().unwrap();
    assert_eq!((checkpoints.count(), checkpoints.changed()), (2, Some(2)));
    undo(&world, &[checkpoints.run()]).exits(0);
    assert_eq!(world.read("src/calc.py"), SOURCE);
}
