//! Undoing what a run did to a repository, which others go on using.

use super::*;

const STATE: &str = "git fsck --strict --no-dangling; git log --format=%s; git status -s";
const COMMIT: &str = "echo run > made; git add -A; git commit -qm run";

#[test]
fn commits_branches_and_stashes_are_undone_to_the_byte_and_no_git_runs_on_the_host() {
    let mut world = world();
    world.host("git tag -a v1 -m v1; git branch old; echo wip >> src/calc.py; git stash -q; touch a; git add a");
    let before = tree(&world);
    run(
        &world,
        &[],
        &format!(
            "git switch -qc new; {COMMIT}; git branch -D old main; git stash drop; git gc -q --prune=now"
        ),
    );
    let listed = world.cli(&["changes"]).ok();
    assert!(listed.contains("branch main deleted, branch new created"), "{listed}");
    world.set_env("PATH", "/nowhere");
    undo(&world, &[]).exits(0);
    tree(&world).assert_is(&before);
}

#[test]
fn a_status_is_no_conflict_but_staging_is() {
    for init in [
        "",
        "git update-index --index-version 4",
        "rm -rf .git; git init -q --object-format=sha256; git add -A; git commit -qm first",
    ] {
        let world = world();
        world.host(init);
        run(&world, &[], COMMIT);
        world.host("touch -d yesterday made src/calc.py; git status; touch mine; git add mine");
        undo(&world, &[]).exits(1).says("conflict  .git/index");
        world.host("git rm -qf mine");
        undo(&world, &[]).exits(0);
        assert_eq!(world.host(STATE), "first");
    }
}

#[test]
fn the_users_commit_of_the_runs_work_stays_whole() {
    let world = world();
    run(&world, &[], "echo run > made; git add made");
    world.host("git commit -qm user");
    undo(&world, &[]).exits(0);
    assert_eq!(world.host(&format!("{STATE}; git show HEAD:made")), "user\nfirst\nD  made\nrun");
}

#[test]
fn a_commit_on_top_of_the_runs_is_a_conflict_and_is_never_lost() {
    let world = world();
    run(&world, &[], COMMIT);
    let commit = world.host("git commit -q --allow-empty -m user; git rev-parse HEAD");
    undo(&world, &[]).exits(1).says("conflict  .git/refs/heads/main");
    undo(&world, &["--", ".git/HEAD"]).exits(125).says("as a whole");
    undo(&world, &["--skip-conflicts"]).exits(0);
    assert_eq!(world.host(STATE), "user\nrun\nfirst\n D made");
    undo(&world, &["--force"]).exits(0);
    assert_eq!(world.host(STATE), "first");
    assert_eq!(world.host(&format!("git show {commit}:made")), "run");
}

#[test]
fn a_gc_after_the_run_neither_conflicts_nor_loses_what_the_run_dropped() {
    let world = world();
    world.host("git switch -qc side; git commit -q --allow-empty -m side; git switch -q main");
    run(&world, &[], &format!("git branch -D side; git tag -a v1 -m v1; {COMMIT}"));
    world.host(
        "git tag -a mine -m mine; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    undo(&world, &[]).exits(0);
    assert_eq!(
        world.host(&format!("{STATE}; git log -1 --format=%s side; git tag")),
        "first\nside\nmine"
    );
}

#[test]
fn a_repository_that_the_run_made_goes_unless_it_has_been_used() {
    let world = world();
    let before = tree(&world);
    run(
        &world,
        &[],
        &format!("git init -q lib; cd lib; {COMMIT}; cd ..; git worktree add -q inner"),
    );
    world.host("git -C lib commit -q --allow-empty -m user");
    undo(&world, &[]).exits(1).says("conflict  lib/.git:");
    undo(&world, &["--force"]).exits(0);
    tree(&world).assert_is(&before);
}

#[test]
fn undoing_one_agent_leaves_the_other_worktrees_alone() {
    let world = world();
    for (flags, place) in [(&["--worktree", "a"][..], "../app.worktrees/a"), (&[], ".")] {
        let script = format!("{COMMIT}; git switch -qc detour; touch started; read _; rm started");
        let first = world.spawn(&mut agent_command(&world, flags, &script));
        assert!(soon(|| world.workspace.join(place).join("started").exists()));
        agent(&world, &["--worktree", "b"], "echo b >> b; git add b; git commit -qm b").exits(0);
        if !flags.is_empty() {
            world
                .host("git branch users; git commit -q --allow-empty -m user; git pack-refs --all");
        }
        let others =
            "git -C ../app.worktrees/b status -s; git log --format=%H b users; git reflog b";
        let expected = world.host(others);
        let listed = first.resume();
        let line = listed.exits(0).stderr.lines().find(|line| line.contains("branch b "));
        assert!(line.is_some_and(|line| line.contains("an undo leaves")), "{}", listed.stderr);

        undo(&world, &["-w", place]).exits(0);
        assert_eq!(world.host(others), expected);
        let log = if flags.is_empty() { "user\nfirst" } else { "first" };
        assert_eq!(world.host(&format!("cd {place}; {STATE}; git branch --list detour")), log);
    }
}

#[test]
fn a_shared_repository_that_an_agent_wiped_comes_back() {
    let world = world();
    agent(&world, &["--worktree", "b"], COMMIT).exits(0);
    agent(&world, &["--worktree", "a"], "true").exits(0);
    let trees = || [tree(&world), Tree::of(&world.root.join("app.worktrees"))];
    let before = trees();
    let wipe = format!("find . {}/.git -mindepth 1 -delete 2>&-; true", text(&world.workspace));
    agent(&world, &["--worktree", "a"], &wipe).exits(0).says(".git: deleted");
    undo(&world, &["-w", "../app.worktrees/a"]).exits(0);
    trees().iter().zip(&before).for_each(|(now, before)| now.assert_is(before));
}

const WORKTREE: [&str; 2] = ["-w", "../app.worktrees/a"];

#[test]
fn a_stash_entry_that_a_worktree_dropped_comes_back_among_the_others() {
    let world = world();
    let stash = |name: &str| format!("echo {name} > {name}; git stash push -qum {name}");
    let list = "git fsck --no-dangling; git stash list --format=%s | cut -d' ' -f3 | xargs";
    world.host(&["one", "two"].map(stash).join("; "));
    let own = stash("own");
    for script in ["git stash pop", "git stash drop stash@{1}", "git stash clear", &own] {
        agent(&world, &["--worktree", "a"], script).exits(0).says(".git: stash");
        world.host(&stash("later"));
        undo(&world, &WORKTREE).exits(0);
        assert_eq!(world.host(list), "later two one", "{script}");
        world.host("git stash drop");
    }
    assert_eq!(world.host("(git stash pop; git stash pop) >&2; cat one two"), "one\ntwo");

    agent(&world, &["--worktree", "a"], &format!("{own}; git pack-refs --all")).exits(0);
    undo(&world, &WORKTREE).exits(0);
    assert_eq!(world.host(&format!("{list}; git for-each-ref refs/stash")), "");
}

#[test]
fn a_shared_ref_is_reverted_or_gets_the_command_that_restores_it() {
    let world = world();
    world.host("git commit -q --allow-empty -m second; git branch release; git tag v1");
    let refs = "git rev-parse main release v1";
    let before = world.host(refs);
    let script = "git branch -f release HEAD~; git tag -f v1 HEAD~";
    agent(&world, &["--worktree", "a"], script).exits(0).says("branch release moved");
    undo(&world, &WORKTREE).exits(0);
    assert_eq!(world.host(refs), before);

    let done = agent(&world, &["--worktree", "a"], "git update-ref refs/heads/main HEAD~");
    assert!(!done.exits(0).says("branch main moved").stderr.contains("to undo it"));
    let done = undo(&world, &WORKTREE);
    let command = done.exits(0).stderr.lines().find_map(|it| it.split("to restore it: ").nth(1));
    let command = command.unwrap();
    assert!(world.cli(&[&["changes"][..], &WORKTREE].concat()).ok().contains(command));
    world.host(command);
    assert_eq!(world.host(refs), before);
}

#[test]
fn undoing_a_commit_does_not_read_like_damage() {
    let world = world();
    run(&world, &[], COMMIT);
    let listed = undo(&world, &[]).ok();
    assert!(listed.contains("branch main moved") && !listed.contains("objects"), "{listed}");
}
