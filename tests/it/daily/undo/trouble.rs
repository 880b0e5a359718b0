//! Kills, damage, limits and retention.

use std::time::Duration;

use super::*;

#[test]
fn a_killed_run_is_undone_and_what_came_later_stays() {
    let world = world();
    world.host("echo old > both");
    let before = tree(&world);
    // The wait puts the run's changes well after its start.
    let script = "sleep 1.3; rm -r src; echo run > made; echo run > both; git add -A; git commit -qm run; echo; read _";
    kill_at_first_output(world.spawn(&mut agent_command(&world, &[], script)));
    std::thread::sleep(Duration::from_millis(1100));
    world.host("echo user > mine; echo user > both");
    let name = world.cli(&["changes", "--json"]).json()["run"].as_str().unwrap().to_owned();
    // A later run takes the guards' placeholders away.
    run(&world, &[], "true");
    undo(&world, &[&name]).exits(0).says("was killed");
    assert_eq!(world.host("cat mine both; rm mine"), "user\nuser");
    undo(&world, &[&name, "--force", "--", "both"]).exits(0);
    tree(&world).assert_is(&before);
}

#[test]
fn a_file_past_the_limit_does_not_stand_in_the_way_of_an_undo() {
    let world = World::new();
    let before = tree(&world);
    let deep = "for i in $(seq 25); do n=$(printf %0200d 0); mkdir $n; cd -P $n; done";
    run(&world, &[], &format!("rm -r src; truncate -s 100G huge; {deep}"));
    undo(&world, &[]).exits(1).says("huge: is unreadable or too large");
    undo(&world, &["--force"]).exits(0);
    tree(&world).assert_is(&before);

    world.host("truncate -s 100G huge");
    let mut next = world.sandbox(DEVELOPER, &["--checkpoint"], "true");
    world.run(&mut next, "").exits(125).says("limit of 64 GiB");
}

#[test]
fn damage_in_the_store_touches_nothing_and_the_next_checkpoint_is_whole() {
    let world = World::new();
    world.write("kept", "kept-text");
    let packs = format!("{}/checkpoints/packs/*", text(&world.store));
    run(&world, &[], "echo >> src/calc.py; touch new");
    world.host(&format!("sed -i s/return/RETURN/ {packs}"));
    let now = tree(&world);
    undo(&world, &[]).exits(125).says("src/calc.py is damaged");
    tree(&world).assert_is(&now);

    world.host(&format!("rm {packs}"));
    run(&world, &[], "rm kept");
    undo(&world, &[]).exits(0);
    assert_eq!(world.read("kept"), "kept-text");
}

#[test]
fn gc_applies_the_retention_and_keeps_what_later_runs_need() {
    let world = World::new();
    world.write("old", "only-in-the-first");
    let first = run(&world, &[], "rm old");
    world.cli(&["qa", "--", "true"]).exits(0);
    let second = run(&world, &[], "rm -r src");
    let store = text(&world.store);
    let removed =
        |flags: &[&str]| world.cli(&[&["gc", "--json"], flags].concat()).json()["runs"].clone();
    assert_eq!(removed(&[]), serde_json::json!([]));
    world.host(&format!("touch -d '31 days ago' {store}/checkpoints/workspaces/*/*{first}/alive"));
    for flags in [&["--dry-run"][..], &[]] {
        assert_eq!(removed(flags), serde_json::json!([first]));
    }
    world.host(&format!("! grep -rq only-in-the-first {store}"));
    undo(&world, &[&first]).exits(125).says("no run is named");
    undo(&world, &[&second]).exits(0);
    assert_eq!(world.read("src/calc.py"), SOURCE);

    removed(&["--keep-runs", "0s"]);
    assert_eq!(
        world.host(&format!("find {store}/checkpoints -type f; ls {store}/runs | cut -d- -f3")),
        "qa"
    );
    removed(&["--keep-runs", "0s", "--all-runs"]);
    assert_eq!(world.host(&format!("ls {store}/runs; ls {store}/candidates")), "");
}
