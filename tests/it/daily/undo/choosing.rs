//! Which run and which path is meant, and the commands that are printed.

use super::*;

fn cli_in(world: &World, place: &str, args: &[&str]) -> Done {
    world.run(world.coldroom(args).current_dir(world.workspace.join(place)), "")
}

#[test]
fn flags_mean_the_run_and_not_its_undo() {
    let world = World::new();
    let name = run(&world, &[], "echo run > both; touch made");
    undo(&world, &[]).exits(0);
    world.cli(&["changes"]).says("is an undo");
    assert_eq!(world.cli(&["changes", "--to", "1"]).ok(), "added     both\nadded     made");
    assert!(world.cli(&["report"]).ok().starts_with(&name));
    undo(&world, &["--to", "1"]).exits(0).says(&format!("undid a part of {name}"));
    assert_eq!(world.read("both"), "run\n");

    world.write("both", "user");
    undo(&world, &["--force"]).exits(0);
    undo(&world, &[]).exits(0).says("took back the undo").says(&format!("{name} are back"));
    undo(&world, &[]).exits(1).says("conflict  both");
    undo(&world, &["--skip-conflicts"]).exits(0).says("skipped   both").says("a part of");
    assert_eq!(world.host("cat both; echo; ls"), "user\nboth\nsrc");
}

#[test]
fn the_runs_nearby_are_named() {
    let world = world();
    agent(&world, &["--worktree", "a"], "touch a").exits(0);
    for verb in ["changes", "undo", "report"] {
        world.cli(&[verb]).exits(125).says("app.worktrees/a`");
    }
    let top = run(&world, &[], "git init -q lib; touch made");
    cli_in(&world, "lib", &["changes"]).exits(125).says(&top);
    run(&world, &[], "true");
    for verb in ["changes", "undo"] {
        world.cli(&[verb]).exits(0).says(&format!("coldroom {verb} {top}"));
    }
    let below = run(&world, &["-w", "src"], "touch new");
    world.cli(&["changes"]).exits(0).says(&below);
    undo(&world, &[]).exits(125).says(&below);
    undo(&world, &["-w", "."]).exits(0);

    world.host("mv ../app ../renamed");
    let mut moved = world.coldroom(&["changes"]);
    world.run(moved.current_dir(world.root.join("renamed")), "").exits(125).says("which is gone");
}

#[test]
fn a_printed_command_names_the_store_and_works() {
    let world = World::new();
    let mut done = world.cli(&["run", "--store", "../my store", "--checkpoint", "touch", "made"]);
    for (label, exists) in [("to undo it: coldroom", false), ("to take that back: coldroom", true)]
    {
        let mut lines = done.exits(0).stderr.lines();
        let rest = lines.find_map(|line| line.strip_prefix(label)).unwrap();
        let line = format!("{}{rest}", text(&crate::world::binary()));
        done = world.run(world.command("sh").args(["-c", &line]), "");
        assert_eq!(world.workspace.join("made").exists(), exists, "{}", done.stderr);
    }
}

#[test]
fn a_path_in_the_wrong_place_gets_the_right_command() {
    let world = World::new();
    run(&world, &[], "touch index.js src/new");
    cli_in(&world, "src", &["undo", "../index.js"]).exits(125).says("undo -- ../index.js");
    cli_in(&world, "src", &["undo", "--", "src/new"]).exits(125).says("name ../src/new");
    cli_in(&world, "src", &["undo", "--", "../src/new"]).exits(0).says("undid a part of");
}
