//! `agent --worktree`.

use coldroom_jail::Ownership;

use super::*;
use crate::world::{SOURCE, binary, soon};

/// The command that follows `label` in the advice.
fn advice<'a>(done: &'a Done, label: &str) -> &'a str {
    let line = done.stderr.lines().find_map(|line| line.trim().strip_prefix(label));
    line.unwrap_or_else(|| panic!("no `{label}` in {}", done.stderr))
}

#[test]
fn two_agents_work_side_by_side_and_the_advice_merges_and_drops() {
    let world = world();
    let waiting = "touch started; until test -e go; do sleep 0.05; done; rm started go
        echo one > one; git add -A; git commit -qm one";
    let first = world.spawn(&mut agent_command(&world, &["--worktree", "one"], waiting));
    let tree = world.root.join("app.worktrees/one");
    assert!(soon(|| tree.join("started").exists()));
    let script = format!("echo two > two; test ! -e {}/started && cat src/calc.py", text(&tree));
    let second = agent(&world, &["--worktree", "me/two"], &script);
    assert_eq!(second.ok(), SOURCE.trim());
    world.write(tree.join("go"), "");
    let first = first.finish("");
    for done in [&first, &second] {
        assert!(!done.exits(0).stderr.contains("warning"), "{}", done.stderr);
    }
    assert_eq!(world.host("git status --short; ls"), "src");
    assert!(!first.stderr.contains("commit it:"));

    assert_eq!(agent(&world, &["--worktree", "me/two"], "cat two").ok(), "two");
    world.host(&format!("{} -m two", advice(&second, "commit it:")));
    for done in [&first, &second] {
        world.host(&format!("{} --no-edit", advice(done, "merge it:")));
        world.host(advice(done, "drop it:"));
    }
    assert_eq!(
        world.host("cat one two; git branch; git worktree list | wc -l"),
        "one\ntwo\n* main\n1"
    );
}

#[test]
fn making_the_tree_runs_nothing_on_the_host() {
    let world = world();
    let mark = world.root.join("ran");
    let mark = text(&mark);
    world.write(".git/hooks/post-checkout", format!("#!/bin/sh\ntouch {mark}\n"));
    world.write(".git/info/attributes", "*.py filter=x\n");
    world.host(&format!(
        "chmod +x .git/hooks/post-checkout; git config filter.x.clean cat
        git config filter.x.smudge 'touch {mark}; tr a A'"
    ));
    let done = agent(&world, &["--worktree", "a", "--hide", "src/calc.py"], "cat src/calc.py");
    assert_eq!(done.ok(), "");
    assert_eq!(world.read("../app.worktrees/a/src/calc.py"), SOURCE.replace('a', "A"));
    world.host(&format!("test ! -e {mark}; git worktree add -q ../b; test -e {mark}"));
}

#[test]
fn what_cannot_be_a_worktree_is_refused_and_leaves_nothing() {
    let world = world();
    for (flags, words) in [
        (&["--worktree", "../a"][..], "cannot name a worktree"),
        (&["--worktree", "main"], "already"),
        (&["--worktree", "a", "-w", "src"], "not the top of a git repository"),
    ] {
        agent(&world, flags, "true").exits(125).says(words);
        assert!(!world.root.join("app.worktrees").exists());
    }
    world.host("git checkout -q --orphan empty");
    agent(&world, &["--worktree", "a"], "true").exits(125).says("no commit yet");
    assert_eq!(world.host("git branch"), "main");
}

#[test]
fn an_untracked_file_can_be_protected_and_a_tree_without_work_is_only_to_drop() {
    let world = world();
    world.write("notes.txt", "mine");
    agent(&world, &["--worktree", "a", "--protect", "notes.txt"], "true").exits(0);
    let refused = agent(&world, &["--worktree", "a", "--protect", "typo.txt"], "true");
    refused.exits(125).says("no such file").says("holds no new work");
    assert!(!refused.stderr.contains("merge it:"));
    world.host(advice(&refused, "drop it:"));
    assert_eq!(world.host("git branch"), "* main");
}

#[test]
fn the_advice_takes_back_what_an_agent_gave_to_other_users() {
    let world = world();
    let script = "mkdir pkg; touch pkg/a; chown -R 7:7 pkg || true";
    let done = agent(&world, &["--worktree", "one", "--writable-root"], script);
    let label = "first take back the files that it gave to other users: coldroom";
    let has_range = matches!(Ownership::detect().unwrap(), Ownership::Subordinate { .. });
    assert_eq!(done.exits(0).stderr.contains(label), has_range, "{}", done.stderr);
    if has_range {
        world.host(&format!("{} {}", text(&binary()), advice(&done, label)));
    }
    world.host(advice(&done, "drop it:"));
    assert!(!world.root.join("app.worktrees/one").exists());
}
