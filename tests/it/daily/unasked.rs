//! A run names what it changed of the files that the user's tools run on the host.

use super::*;
use crate::git::warnings;

const FLAGGED: &str = "can run on the host";

#[test]
fn each_kind_is_named_with_the_moment_that_it_would_run() {
    let world = world();
    let script = r#"mkdir -p .husky .vscode .claude web; echo x > .husky/pre-commit; echo x > web/.envrc
        echo {} | tee .vscode/tasks.json .claude/settings.json
        echo '{"scripts": {"postinstall": "x"}}' > package.json"#;
    let said = warnings(&world, &[], script);
    for (path, moment) in [
        (".husky/pre-commit", "when you commit"),
        ("web/.envrc", "when your shell"),
        (".vscode/tasks.json", "when your editor"),
        ("package.json", "when you install"),
        (".claude/settings.json", "when you start an agent CLI"),
    ] {
        assert!(said.contains(&format!("{path} changed, and {FLAGGED} {moment}")), "{said}");
    }
    agent(&world, &[], "echo y > .husky/pre-commit").says(".husky/pre-commit changed");
    let (_, report) = world.report("developer", &[], "echo y > web/.envrc");
    assert!(report["warnings"].to_string().contains("web/.envrc"));
}

#[test]
fn what_changes_no_command_is_not_named() {
    let world = world();
    world.write("package.json", r#"{"scripts": {"prepare": "husky", "test": "a"}}"#);
    world.write(".envrc", "use flake\n");
    world.write(".husky/pre-push", "true\n");
    let script = r#"echo '{"name": "b", "scripts": {"test": "b", "prepare": "husky"}}' > package.json
        cp .envrc new; mv new .envrc; rm .husky/pre-push
        mkdir -p node_modules/a .claude; touch node_modules/a/setup.py .claude/notes.md"#;
    assert_eq!(warnings(&world, &[], script), "");
    assert!(warnings(&world, &[], "sed -i s/husky/other/ package.json").contains(FLAGGED));
}

#[test]
fn a_script_that_a_hook_names_and_the_target_of_a_link_count_too() {
    let world = world();
    world.write(".husky/pre-commit", "sh \"$ROOT\"/tools/lint.sh src/data.txt\n");
    world.write("package.json", r#"{"scripts": {"install": "node ./tools/get.js"}}"#);
    world.host("mkdir tools; touch tools/lint.sh tools/get.js tools/env src/data.txt; ln -s tools/env .envrc");
    for file in ["tools/lint.sh", "tools/get.js", "tools/env"] {
        let said = warnings(&world, &[], &format!("echo more | tee -a {file} src/data.txt"));
        assert!(said.contains(&format!(": {file} changed")) && said.lines().count() == 1, "{said}");
    }
}

#[test]
fn planted_files_cannot_hang_the_search_or_write_to_the_terminal() {
    let world = world();
    let script = r#"mkfifo .envrc; ln -s / .vscode; mkdir .husky; ln -s . .husky/again
        truncate -s 20G setup.py; for i in $(seq 30); do touch "$(printf '.husky/\033[2J%s' $i)"; done"#;
    let said = warnings(&world, &[], script);
    for words in [".envrc changed", ".vscode changed", "setup.py changed", "and 23 more changed"] {
        assert!(said.contains(words), "{words}: {said}");
    }
    assert!(!said.contains('\x1b'));
    assert_eq!(warnings(&world, &[], "true"), "");
}
