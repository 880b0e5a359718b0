//! Undoing what a scripted model did through a real CLI.

use super::single::ask;
use super::*;
use crate::daily::undo::tree::Tree;

for_each_cli!(a_model_deletes_everything_and_undo_gives_it_back: codex claude opencode pi gemini);

fn a_model_deletes_everything_and_undo_gives_it_back(cli: &str) {
    let world = world_with_clis();
    world.host(
        "git init -q; git add -A; git -c user.name=a -c user.email=a@example.test commit -qm one
        echo draft > notes; chmod 600 notes; ln -s src alias; mkdir empty",
    );
    let before = Tree::of(&world.workspace);
    let scripts = ["echo one > first", "cat first", "find . -mindepth 1 -delete; true"];
    let model = Model::start(move |_| {
        let steps = scripts.iter().map(|&script| Step::Shell(script.into()));
        steps.chain([Step::Say("Gone.".into())]).collect()
    });
    assert_eq!(
        ask(&world, cli, &model, &[]).says(".git: deleted").says("coldroom undo").ok(),
        "Gone."
    );
    assert!(!world.workspace.join("notes").exists());
    assert_eq!(
        world
            .store
            .join("runs")
            .read_dir()
            .unwrap()
            .flatten()
            .filter(|it| it.path().is_dir())
            .count(),
        1
    );

    // OpenCode writes a file to `.git` before its first turn.
    let report = world.cli(&["report"]).ok();
    let turns = report.matches("after a turn").count();
    assert_eq!(turns, if cli == "opencode" { 3 } else { 2 }, "{report}");
    world.cli(&["undo", "--to", &(turns - 1).to_string()]).exits(0);
    assert_eq!(world.host("cat first notes"), "one\ndraft");
    world.cli(&["undo"]).exits(0);
    Tree::of(&world.workspace).assert_is(&before);
    world.host("git fsck --strict");
}
