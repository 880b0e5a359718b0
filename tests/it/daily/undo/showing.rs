//! `changes` and `report`.

use serde_json::json;

use super::*;

#[test]
fn the_patch_applies_and_the_list_has_each_kind() {
    let world = World::new();
    world.host(
        "printf 'a\\rb\\r\\nc' > ends; touch gone tool; echo x > swap; ln -s a link; cp -a . ../copy",
    );
    let script =
        "printf 'a\\rb\\r\\nd' > ends; rm gone; chmod +x tool; ln -sf src swap; ln -sfn b link
        echo new > 'a \"b\" é'; touch empty; echo '# note' >> src/calc.py";
    run(&world, &[], script);
    let changes = &world.cli(&["changes", "--json"]).json()["changes"];
    let kinds = [
        ("gone", "removed"),
        ("tool", "mode"),
        ("swap", "replaced"),
        ("link", "modified"),
        ("empty", "added"),
    ];
    for (path, kind) in kinds {
        assert!(
            changes.as_array().unwrap().contains(&json!({"path": path, "kind": kind})),
            "{changes}"
        );
    }
    world.write("../patch", &world.cli(&["changes", "--patch"]).exits(0).stdout);
    world.host("cd ../copy; git apply ../patch");
    Tree::of(&world.root.join("copy")).assert_is(&tree(&world));
}

#[test]
fn what_a_run_wrote_stays_text_on_the_page_and_in_the_list() {
    let world = world();
    let script =
        "echo '<script>x</script>' > '<b>'; touch \"$(printf 'a\\033[2J')\"; git branch side";
    let name = run(&world, &[], script);
    world.cli(&["report", &name, "--html", "../page.html"]).exits(0);
    let page = world.read("../page.html");
    assert!(page.contains("+&lt;script&gt;x") && page.contains("branch side created"), "{page}");
    assert!(!page.contains("<script>") && !page.contains("<b>"));
    for command in ["changes", "report"] {
        let text = world.cli(&[command]).ok();
        assert!(text.contains("[2J") && !text.contains('\x1b'), "{text:?}");
    }
}

#[test]
fn a_run_is_shown_while_it_lasts_but_not_undone() {
    let world = world();
    let running = world.paused(DEVELOPER, &["--checkpoint"], "true");
    world.write("new", "");
    assert_eq!(world.cli(&["changes"]).ok(), "added     new");
    assert!(world.cli(&["changes", "--runs"]).ok().contains("running"));
    undo(&world, &[]).exits(125).says("still at work");
    world.cli(&["gc", "--keep-runs", "0s"]).exits(0);
    running.resume().exits(0).says("added     new");
    undo(&world, &[]).exits(0);
    for verb in ["audit", "verify"] {
        world.cli(&[verb, "last"]).exits(0);
    }
}

#[test]
fn a_binary_file_is_named_and_the_rest_of_the_patch_applies() {
    let world = World::new();
    world.host("mkdir dir; printf '\\0' | tee logo swap dir/a; cp -a . ../copy");
    let script = "printf '\\0\\1' > logo; rm -r swap dir; mkdir swap; echo x | tee swap/a dir text";
    run(&world, &[], script);
    let done = world.cli(&["changes", "--patch"]);
    world.write("../patch", &done.exits(0).says("leaves out logo").stdout);
    assert_eq!(world.host("cd ../copy; git apply ../patch; cat text"), "x");
}

#[test]
fn what_can_run_on_the_host_is_marked_in_every_view_even_after_a_kill() {
    let world = world();
    world.write(".husky/pre-commit", "sh tools/lint.sh\n");
    world.write("package.json", r#"{"scripts": {"prepare": "husky"}}"#);
    let script = r#"mkdir tools; touch tools/lint.sh tools/env tools/other.sh; ln -s tools/env .envrc
        echo '{"name": "a", "scripts": {"prepare": "husky"}}' > package.json; echo; read _"#;
    kill_at_first_output(world.spawn(&mut agent_command(&world, &[], script)));
    let marked = world.cli(&["changes", "--json"]).json()["runs_on_host"].clone();
    let paths: Vec<_> = marked.as_array().unwrap().iter().map(|it| &it["path"]).collect();
    assert_eq!(paths, [".envrc", "tools/env", "tools/lint.sh"]);
    assert!(world.cli(&["changes"]).ok().contains(".envrc  (can run on the host when your shell"));
    let warning = "lint.sh changed, and can run on the host when you commit";
    world.cli(&["changes", "--patch"]).says(warning);
    assert!(world.cli(&["report"]).ok().contains(warning));
    world.cli(&["report", "--html", "../page.html"]).exits(0);
    assert!(world.read("../page.html").contains(warning));
}
