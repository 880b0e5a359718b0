//! The Developer can commit, and cannot choose what the user's git runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::world::{DEVELOPER, PLANNER, World, binary, text};

const LISTING: &str = "find .git -type f -not -path '*/objects/??/*' | sort";

/// A world whose workspace is a repository with one commit.
pub fn repository() -> World {
    let world = World::new();
    world.write(world.home.join(".gitconfig"), "[user]\nname = Host\nemail = host@example.test\n");
    world.host("git init -qb main; git add -A; git commit -qm first");
    world
}

pub fn warnings(world: &World, flags: &[&str], script: &str) -> String {
    world.run(&mut world.sandbox(DEVELOPER, flags, script), "").exits(0).stderr.clone()
}

#[test]
fn everyday_git_works_and_leaves_no_placeholder() {
    let world = repository();
    let before = world.host(LISTING);
    assert_eq!(world.sh(DEVELOPER, &[], "git status --short --ignored; ls -A"), ".git\nsrc");
    assert_eq!(world.host(LISTING), before);
    let script = "git switch -qc topic; echo a > a; git add -A; git commit -qm second
        echo b > a; git stash -q; git stash pop -q; git commit -qam third; git tag v1
        git rebase -qf main; git switch -q main; git merge -q topic; git gc -q; git fsck --no-dangling
        git clone -q . /tmp/copy; git config --global alias.s status; git s -s";
    assert_eq!(warnings(&world, &[], script), "");
    assert_eq!(world.host("git log --format=%s; git status --short"), "third\nsecond\nfirst");
}

#[test]
fn a_folder_that_one_run_shuts_does_not_open_its_repositories_to_the_next() {
    let layouts = [
        (".", "app/.git"),
        (".", "app"),
        ("sub/lib", "app/sub"),
        ("sub/lib", "app/sub/lib/.git"),
        ("../granted", "granted/.git"),
        ("../granted", "granted"),
    ];
    for (tree, shut) in layouts {
        for mode in ["000", "311", "644"] {
            let world = repository();
            world.host("git init -q sub/lib; git init -q ../granted");
            let granted = world.root.join("granted");
            let flags = ["-w", text(&world.workspace), "--rw", text(&granted)];
            let shut = world.root.join(shut);
            let shut = text(&shut);
            let run = |script: &str| {
                let mut sandbox = world.sandbox(DEVELOPER, &flags, script);
                world.run(sandbox.current_dir(&world.root), "")
            };
            run(&format!("touch {shut}/control; chmod {mode} {shut}"));
            run(&format!("chmod 755 {shut} || true; git -C {tree} config alias.planted status"));
            fs::set_permissions(shut, fs::Permissions::from_mode(0o755)).unwrap();
            assert!(Path::new(shut).join("control").exists());
            let config = world.read(format!("{tree}/.git/config"));
            assert!(!config.contains("planted"), "after chmod {mode} {shut}");
        }
    }
}

#[test]
fn commits_carry_the_users_identity_or_a_default() {
    let world = repository();
    let author = || {
        world.sh(DEVELOPER, &[], "git commit -qm x --allow-empty; git log -1 --format='%an <%ae>'")
    };
    let config = "[user]\nname = \"A \\\"B\\\" C\"\nemail = home@example.test\n[credential]\nhelper = secret\n\
        [includeIf \"gitdir:app/\"]\npath = work\n[includeIf \"gitdir:~/other/\"]\npath = other\n";
    world.write(world.home.join(".gitconfig"), config);
    world.write(world.home.join("work"), "[user]\nemail = work@example.test\n");
    world.write(world.home.join("other"), "[user]\nemail = other@example.test\n");
    assert_eq!(author(), "A \"B\" C <work@example.test>");
    assert!(!world.sh(DEVELOPER, &[], "git config -l").contains("secret"));
    world.host("rm ~/.gitconfig");
    assert_eq!(author(), "Coldroom <coldroom@localhost>");
}

#[test]
fn nothing_that_steers_git_can_be_written_or_moved() {
    let world = repository();
    world.host(
        "mkdir tools hooks; touch tools/check shared.config; ln -s ../../tools/check .git/hooks/pre-push
        git config core.hooksPath hooks; git config include.path ../shared.config; git init -q vendor/lib",
    );
    let files = ".git/config .git/commondir .git/config.worktree .git/objects/info/alternates \
        .git/hooks/new hooks/new tools/check shared.config vendor/lib/.git/config vendor/lib/.git/commondir";
    let folders =
        ".git .git/hooks .git/objects .git/objects/info .git/config tools vendor/lib/.git";
    let script = format!(
        "for f in {files} .git/description; do if (echo >> $f) 2>/dev/null; then echo $f; fi; done
        for f in {folders} .git/info; do if mv $f moved 2>/dev/null; then echo $f; mv moved $f; fi; done"
    );
    assert_eq!(world.sh(DEVELOPER, &[], &script), ".git/description\n.git/info");
}

#[test]
fn a_push_to_a_granted_bare_repository_runs_no_hook_of_a_commands() {
    let world = repository();
    world.host("git init -q --bare ../remote; git init -q --bare ../control/remote");
    let plant = |remote: &str| {
        format!(
            "git init -q --bare {remote}/.git || exit 0; cd {remote}/.git/hooks
            printf '#!/bin/sh\\necho planted' > pre-receive; chmod +x pre-receive"
        )
    };
    let push = |remote: &str| world.host(&format!("git push {remote} main 2>&1"));
    warnings(&world, &["--rw", "../remote"], &plant("../remote"));
    assert!(!world.root.join("remote/.git").exists());
    assert!(!push("../remote").contains("planted"));
    warnings(&world, &["--rw", "../control"], &plant("../control/remote"));
    assert!(push("../control/remote").contains("planted"));
}

#[test]
fn a_repository_without_hooks_cannot_be_given_any() {
    let world = repository();
    world.host("rm -r .git/hooks .git/objects/info");
    assert!(!world.can(DEVELOPER, &[], "mkdir -p .git/hooks; touch .git/hooks/pre-commit"));
    assert!(world.can(DEVELOPER, &[], "git commit -qm x --allow-empty"));
}

#[test]
fn placeholders_last_until_the_last_run_ends_and_a_killed_runs_are_swept() {
    let world = repository();
    let before = world.host(LISTING);
    let first = world.paused(DEVELOPER, &[], "! (echo ../other > .git/commondir)");
    world.sh(DEVELOPER, &[], "true");
    assert_eq!(world.read(".git/commondir"), "./\n");
    assert_eq!(world.host("git status --short; git commit -qm host --allow-empty"), "");
    first.resume().exits(0);
    assert_eq!(world.host(LISTING), before);

    drop(world.paused(DEVELOPER, &[], "true"));
    assert_ne!(world.host(LISTING), before);
    assert_eq!(warnings(&world, &[], "true"), "");
    assert_eq!(world.host(LISTING), before);
}

#[test]
fn two_thousand_nested_repositories_are_protected_with_few_descriptors() {
    let world = repository();
    for number in 0..2000 {
        let git = world.workspace.join(format!("vendor/{number}/.git"));
        world.write(git.join("HEAD"), "ref: refs/heads/main\n");
        for folder in ["objects", "refs"] {
            std::fs::create_dir(git.join(folder)).unwrap();
        }
    }
    let script = r#"ulimit -n 1024; exec "$0" run -- sh -ec "$1""#;
    let writable = "for f in vendor/*/.git/commondir vendor/999/.git/HEAD; do
        if true 2>/dev/null >>$f; then echo $f; fi; done";
    let mut limited = world.command("sh");
    limited.args(["-ec", script, text(&binary()), writable]);
    assert_eq!(world.run(&mut limited, "").ok(), "vendor/999/.git/HEAD");
    assert_eq!(world.host("find . -name commondir"), "");
}

#[test]
fn a_run_in_one_of_many_repositories_leaves_the_placeholders_of_a_run_around_them() {
    let world = repository();
    world.host("for n in $(seq 100 199); do git init -q --template= vendor/$n; done");
    let count = || world.host("find . -name commondir | wc -l");
    let inner = ["-w", "vendor/199"];
    let outer = world.paused(DEVELOPER, &[], "! (echo ../other > vendor/199/.git/commondir)");
    world.sh(DEVELOPER, &inner, "true");
    assert_eq!(count(), "101");
    let inner = world.paused(DEVELOPER, &inner, "true");
    outer.resume().exits(0);
    assert_eq!(count(), "1");
    inner.resume().exits(0);
    assert_eq!(count(), "0");
}

#[test]
fn a_linked_worktree_commits_and_leaves_the_others_alone() {
    let world = repository();
    world.host("git worktree add -q ../one; git worktree add -q ../two");
    let one = world.root.join("one");
    let git = world.workspace.join(".git");
    let flags = ["-w", text(&one)];
    let git = text(&git);
    assert_eq!(warnings(&world, &flags, "git commit -qm second --allow-empty; git gc -q"), "");
    assert_eq!(world.host("git log -1 --format=%s one"), "second");
    for file in [
        "config",
        "commondir",
        "hooks/x",
        "worktrees/one/commondir",
        "worktrees/one/gitdir",
        "worktrees/one/config.worktree",
        "worktrees/two/HEAD",
    ] {
        assert!(!world.can(DEVELOPER, &flags, &format!("echo >> {git}/{file}")), "{file}");
    }
    assert!(!world.can(DEVELOPER, &flags, &format!("echo >> .git || cat {git}/../src/calc.py")));
    world.sh(DEVELOPER, &flags, "git worktree prune || true");
    assert_eq!(world.host("git -C ../two status --short"), "");

    assert_eq!(world.sh(PLANNER, &flags, "git log -1 --format=%s"), "second");
    assert!(!world.can(PLANNER, &flags, "git tag planned"));
}

#[test]
fn a_submodule_commits_from_above_and_as_the_workspace() {
    let world = repository();
    world.host("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib");
    let script = "cd lib; touch a; git add a; git commit -qm inner";
    assert_eq!(
        warnings(&world, &[], &format!("({script}); git commit -qam outer; git status -s >&2")),
        ""
    );
    world.sh(DEVELOPER, &["-w", "lib"], &script.replace("cd lib; touch a", "echo b > a"));
    assert_eq!(world.host("git -C lib log --format=%s"), "inner\ninner\nfirst");
    assert!(!world.can(DEVELOPER, &[], "echo >> lib/.git"));
    assert!(!world.can(DEVELOPER, &[], "git -C lib config demo.x 1"));
    assert!(!world.can(DEVELOPER, &["-w", "lib"], "git config demo.x 1"));
    world.host("git -C lib config demo.x 1");
}

#[test]
fn a_forged_git_file_grants_nothing() {
    let world = repository();
    world.host("git worktree add -q ../real; mkdir ../forged");
    let forged = world.root.join("forged");
    let git = world.workspace.join(".git");
    let flags = ["-w", text(&forged)];
    let git = text(&git);
    world.write(forged.join("own/commondir"), git);
    world.write(forged.join("own/gitdir"), text(&forged.join(".git")));
    world.write(forged.join("own/HEAD"), "ref: refs/heads/main\n");
    for target in [git, &format!("{git}/worktrees/real"), "own"] {
        world.write(forged.join(".git"), format!("gitdir: {target}\n"));
        let said = warnings(&world, &flags, &format!("! test -e {git}"));
        assert!(said.contains("does not name it back"), "{target}: {said}");
    }
    world.host("rm ../forged/.git; ln -s ../real/.git ../forged/.git");
    assert!(!world.can(DEVELOPER, &flags, &format!("test -e {git}")));
    assert!(world.can(DEVELOPER, &["-w", "../real"], &format!("test -e {git}")));
}

#[test]
fn what_could_make_git_run_code_later_is_reported_once() {
    let world = repository();
    world.host("git init -q --bare data.git; git config core.hooksPath later");
    for (script, path) in [
        ("git init -q a/b", "a/b/.git is a new git repository"),
        ("git init -q --bare bare", "bare is a new git repository"),
        ("git init -q --bare .git/modules/m", ".git/modules/m is a new git repository"),
        ("git init -q --bare .git/objects/ab/c", ".git/objects/ab/c is a new git repository"),
        ("mkdir c; echo gitdir: ../bare > c/.git", "c/.git is new or changed"),
        ("git -C data.git config demo.x 1", "data.git/config changed"),
        ("touch data.git/hooks/update", "data.git/hooks/update changed"),
        ("mkdir later", "later appeared"),
        (
            "mkdir .git/rebase-merge; echo exec true > .git/rebase-merge/git-rebase-todo",
            ".git/rebase-merge/git-rebase-todo changed",
        ),
    ] {
        let said = warnings(&world, &[], script);
        assert!(
            said.contains(&format!("app/{path}")) && said.lines().count() == 1,
            "{script}: {said}"
        );
        world.host("rm -rf .git/objects/ab/c");
    }
    let (_, report) = world.report(DEVELOPER, &[], "cp -r .git/HEAD .git/refs .git/objects .");
    assert!(report["warnings"].to_string().contains("app is a new git repository"), "{report}");
}

#[test]
fn a_home_that_cannot_be_entered_does_not_stop_a_run() {
    let world = repository();
    world.host("chmod 0 ~");
    assert_eq!(warnings(&world, &["--hide", "../home/key"], "git status -s >&2"), "");
}

#[test]
fn the_host_may_remove_another_repository_during_a_run() {
    let world = repository();
    world.host("git worktree add -q ../other; git init -q nested");
    let running = world.paused(DEVELOPER, &[], "sleep 1.2");
    world.host("git worktree remove ../other; rm -r nested");
    assert_eq!(running.resume().exits(0).stderr, "");
}

#[test]
fn a_first_repository_is_reported_too() {
    assert!(
        warnings(&World::new(), &[], "git init -q").contains("app/.git is a new git repository")
    );
}

#[test]
fn a_planted_repository_cannot_hang_or_mislead_the_next_run() {
    let world = World::new();
    let script = format!(
        "git init -q a; git init -q b; mkdir c; mkfifo c/.git; rm a/.git/config; mkfifo a/.git/config
        git -C b config include.path config; rm -r b/.git/objects/info; ln -s {} b/.git/objects/info",
        text(&world.root.join("outside"))
    );
    world.sh(DEVELOPER, &[], &script);
    let running = world.paused(DEVELOPER, &[], "true");
    assert_eq!(world.host("ls ../outside"), "canary");
    running.resume().exits(0);
}
