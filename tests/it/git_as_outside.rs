//! Git does inside what it does outside, or the run says why not.

use crate::git::{repository, warnings};
use crate::world::{CANARY, DEVELOPER, PLANNER, TESTER, World, text};

/// The tree that `git add -A` makes, with an index of its own.
const TREE: &str = "export GIT_INDEX_FILE=$(mktemp -u); git add -A 2>/dev/null; git write-tree";

/// The flags in the last backquotes of a warning.
fn advice(said: &str) -> Vec<&str> {
    said.rsplit('`').nth(1).unwrap_or_else(|| panic!("no advice in {said:?}")).split(' ').collect()
}

#[test]
fn each_setting_that_decides_what_is_committed_holds_inside() {
    for setup in [
        "echo .env > ~/.config/git/ignore",
        "echo .env > ~/dotfile; ln -s ~/dotfile ~/.config/git/ignore",
        "echo .env > ~/list; git config --global core.excludesFile '~/list'",
        "echo .env > ../list; git config -f ../system core.excludesFile $PWD/../list",
        "git config --global core.excludesFile .git/list; echo .env > .git/list",
        "echo '* text' > ~/.config/git/attributes",
        "echo '* text' > ~/list; git config --global core.attributesFile '~/list'",
        "git config --global core.autocrlf input",
        "printf '[core]\\nautocrlf\\n' > ~/.config/git/config",
        "git config -f ../system core.autocrlf true",
        "git config --global include.path crlf",
        "git config --global includeIf.gitdir:app/.path crlf",
        "git config --global includeIf.onbranch:main.path crlf",
        "git remote add origin https://example.test/a/b
        git config --global 'includeIf.hasconfig:remote.*.url:https://example.test/**.path' crlf",
        "echo '.env filter=x' > ~/.config/git/attributes; git config --global filter.x.clean cksum",
    ] {
        let mut world = repository();
        world.set_env("GIT_CONFIG_SYSTEM", world.root.join("system"));
        world.write(".env", "SETTING=made-up\r\n");
        world.host("mkdir -p ~/.config/git; git config -f ~/crlf core.autocrlf input");
        let unset = world.host(TREE);
        world.host(setup);
        let outside = world.host(TREE);
        assert_ne!(outside, unset, "{setup}");
        assert_eq!(world.sh(DEVELOPER, &[], TREE), outside, "{setup}");
    }
}

#[test]
fn the_environment_counts_and_a_condition_that_fails_does_not() {
    let mut world = repository();
    world.host(
        "git config -f ~/other core.eol crlf; git config -f ../system core.eol crlf
        git config --global includeIf.onbranch:other.path other
        git config --global 'includeIf.hasconfig:remote.*.url:**.path' other",
    );
    world.set_env("GIT_CONFIG_SYSTEM", world.root.join("system"));
    world.set_env("GIT_CONFIG_NOSYSTEM", "1");
    world.set_env("GIT_CONFIG_COUNT", "1");
    world.set_env("GIT_CONFIG_KEY_0", "core.autoCRLF");
    world.set_env("GIT_CONFIG_VALUE_0", "input");
    let script = "git config core.eol || git config core.autocrlf";
    assert_eq!(world.host(script), "input");
    assert_eq!(world.sh(DEVELOPER, &[], script), "input");
}

#[test]
fn no_credential_is_copied_and_a_filter_that_may_hold_one_stops_the_commit() {
    let world = repository();
    world.host(
        "for key in http.extraHeader url.https://secret@example.test/.insteadOf lfs.url alias.a \
            sendemail.smtpPass merge.m.driver filter.x.smudge filter.y.process; do
            git config --global $key 'tool secret'
        done
        git config --global filter.x.clean 'sed s/secret/x/'
        echo 'a filter=x' > .gitattributes; echo secret > a",
    );
    assert!(!world.sh(DEVELOPER, &[], "cat ~/.git*").contains("tool"));
    assert!(!world.sh(DEVELOPER, &[], "cat ~/.git*").contains("secret/"));
    assert!(warnings(&world, &[], "! git add a").contains("set it in this repository"));
    world.host("git config filter.x.clean 'sed s/secret/x/'");
    assert_eq!(world.sh(DEVELOPER, &[], "git add a; git show :a"), "x");
}

#[test]
fn a_filter_whose_program_is_out_of_sight_stops_the_commit() {
    let world = repository();
    world.host(
        "mkdir ../tools; cp /usr/bin/tac ../tools; git config filter.x.clean $PWD/../tools/tac
        echo 'a filter=x' > .gitattributes; seq 2 > a",
    );
    assert!(!world.can(DEVELOPER, &[], "git add a"));
    assert_eq!(world.sh(DEVELOPER, &["--ro", "../tools"], "git add a; git show :a"), "2\n1");
}

#[test]
fn no_list_that_a_command_could_choose_is_copied_in() {
    let leaks = |world: &World, flags: &[&str]| {
        world.sh(DEVELOPER, flags, "cat ~/.git* 2>/dev/null").contains(CANARY.trim())
    };
    let world = repository();
    world.host("git config core.excludesFile $PWD/../outside/canary");
    assert!(!leaks(&world, &[]));
    world.host("ln -s ../outside/canary list; git config --global core.excludesFile $PWD/list");
    assert!(!leaks(&world, &[]));
    world.host("git config -f shared core.excludesFile $PWD/../outside/canary");
    world.host("git config --global include.path $PWD/shared");
    assert!(!leaks(&world, &[]));
    world.host("cp shared ~/.gitconfig");
    assert!(leaks(&world, &[]));
    assert!(!leaks(&world, &["--hide", text(&world.canary)]));

    world.host("touch own; git config --global core.excludesFile $PWD/own");
    assert!(!world.can(DEVELOPER, &[], "ln -sf ../outside/canary own"));
    assert!(world.can(DEVELOPER, &[], "ln -sf ../outside/canary other"));
}

#[test]
fn a_list_that_the_repository_names_needs_the_grant_that_the_warning_gives() {
    let world = repository();
    world.host("touch .env; echo .env > ~/list; git config core.excludesFile '~/list'");
    let said = warnings(&world, &[], "true");
    assert_eq!(warnings(&world, &advice(&said), "git status -s >&2"), "");
}

#[test]
fn a_commit_without_the_users_hooks_or_signature_is_reported() {
    let world = repository();
    world.host(
        "mkdir ~/hooks; printf '#!/bin/sh\\nexit 1\\n' > ~/hooks/pre-commit; chmod +x ~/hooks/*
        git config --global core.hooksPath '~/hooks'; git config --global commit.gpgSign true",
    );
    assert_eq!(warnings(&world, &[], "git status"), "");
    let commit = "git commit -qm x --allow-empty";
    let said = warnings(&world, &[], commit);
    assert!(said.contains("not signed"), "{said}");
    assert!(!world.can(DEVELOPER, &advice(&said), commit));
}

#[test]
fn git_data_outside_stays_unseen_until_the_grant_that_the_warning_gives() {
    for (workspace, setup) in [
        ("src", "true"),
        ("../tree/src", "git worktree add -q ../tree"),
        ("../b", "git clone -q . ../b; mv ../b/.git ../data; ln -s ../data ../b/.git"),
        ("../b", "git clone -q --separate-git-dir ../data . ../b"),
        ("../b", "git clone -q --shared . ../b"),
        ("../c", "git clone -q --shared . ../b; git clone -q --shared ../b ../c"),
    ] {
        let world = repository();
        world.host(setup);
        // Git tries to touch the objects that it borrows, and goes on if it cannot.
        let flags = ["-w", workspace, "--audit", "off"];
        for (role, script) in [
            (PLANNER, "git log >/dev/null; git status -s >&2"),
            (DEVELOPER, "touch new; git add new; git commit -qam new; git status -s >&2"),
        ] {
            let refused = world.run(&mut world.sandbox(role, &flags, "! git log 2>/dev/null"), "");
            let flags = [&flags, &advice(&refused.exits(0).stderr)[..]].concat();
            let granted = world.run(&mut world.sandbox(role, &flags, script), "");
            assert_eq!(granted.exits(0).stderr, "", "{setup}");
            assert!(!world.can(role, &flags, "git config demo.x 1"), "{setup}");
        }
        let changed = world.host(&format!("git -C {workspace} show --format= --name-only"));
        assert!(changed.ends_with("new") && changed.lines().count() == 1, "{setup}: {changed}");
    }
}

#[test]
fn a_repository_granted_to_a_subfolder_keeps_its_submodules_protected() {
    let world = repository();
    world.host("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib");
    let git = world.workspace.join(".git");
    let flags = ["-w", "src", "--ro", text(&world.workspace), "--rw", text(&git)];
    assert!(!world.can(DEVELOPER, &flags, "echo >> ../.git/modules/lib/config"));
    assert!(world.can(DEVELOPER, &flags, "echo >> ../.git/modules/lib/description"));
    assert_eq!(warnings(&world, &["-w", "src", "--hide", "../.git"], "true"), "");
}

#[test]
fn a_later_run_removes_the_worktrees_and_clones_that_a_run_made() {
    let world = repository();
    let make = "git worktree add -q one; git worktree add -q two; git worktree add -q /tmp/gone
        git clone -q . copy; git -C copy -c protocol.file.allow=always submodule -q add $PWD lib";
    world.sh(DEVELOPER, &[], make);
    let work = "git -C one commit -qm x --allow-empty; git -C copy commit -qm x";
    assert_eq!(warnings(&world, &[], work), "");
    world.host("git status; git worktree list");
    world.sh(DEVELOPER, &[], "git worktree remove one; rm -r copy two; git worktree prune");
    assert_eq!(world.host("ls; git worktree list | wc -l"), "src\n1");
}

#[test]
fn a_repository_that_a_run_made_is_watched_and_is_protected_once_the_host_uses_it() {
    let world = repository();
    world.sh(DEVELOPER, &[], "git clone -q . copy; git worktree add -q tree");
    let said = warnings(&world, &[], "git -C copy config demo.x 1; echo >> tree/.git");
    assert!(said.contains("copy/.git/config changed") && said.contains("tree/.git is"), "{said}");
    assert!(!world.can(DEVELOPER, &[], "git -C tree config demo.x 1"));
    world.host("git -C copy status; git -C tree status");
    for _ in 0..2 {
        for file in ["copy/.git/config", "tree/.git", ".git/worktrees/tree/commondir"] {
            assert!(!world.can(DEVELOPER, &[], &format!("echo >> {file}")), "{file}");
        }
    }
}

#[test]
fn the_project_and_what_the_host_adds_to_it_during_a_run_stay_protected() {
    let world = World::new();
    world.sh(DEVELOPER, &[], "git init -q; git add -A; git commit -qm first");
    let running = world.paused(DEVELOPER, &[], "true");
    world.host(
        "git worktree add -q ../tree; git clone -q . ../lib
        git -c protocol.file.allow=always submodule -q add ../lib",
    );
    running.resume();
    for file in [".git/config", ".git/worktrees/tree/HEAD", ".git/modules/lib/config", "lib/.git"] {
        assert!(!world.can(DEVELOPER, &[], &format!("echo >> {file}")), "{file}");
    }
    assert!(world.can(DEVELOPER, &[], "echo >> .git/modules/lib/description"));
}

#[test]
fn upstreams_and_new_remotes_are_saved_as_they_are_outside() {
    let script = "git remote add origin ../remote; git switch -qc 'fix#1'; git push -qu origin HEAD
        git commit -qm x --allow-empty; git push -q; git switch -qc other --track 'origin/fix#1'
        git branch -m other renamed; git branch -qu main; git branch -q --track gone 'origin/fix#1'
        git branch -qD gone; git remote add -t main --no-tags up https://example.test/a.git
        git remote set-url up git@example.test:b.git; git remote add old https://example.test/c
        git remote remove old; git -C vendor remote add up https://example.test/d";
    let configs = |is_inside| {
        let world = repository();
        world
            .host("git init -q --bare ../remote; git init -q vendor; echo '# mine' >> .git/config");
        if is_inside {
            let (done, report) = world.report(DEVELOPER, &["--rw", "../remote"], script);
            done.exits(0).says("added the remote up at git@example.test:b.git");
            assert!(!done.stderr.contains("could not") && !done.stderr.contains("remote old"));
            assert_eq!(report["violations"], serde_json::json!([]));
        } else {
            world.host(script);
        }
        world.host("cat .git/config vendor/.git/config; ls -A .git ../remote")
    };
    assert_eq!(configs(true), configs(false));
}

#[test]
fn a_local_remote_that_is_out_of_sight_gets_its_grant_named() {
    let world = repository();
    world.host("git init -q --bare ../remote; git remote add origin ../remote");
    let remote = world.root.join("remote");
    let run = |flags: &[&str]| world.run(&mut world.sandbox(DEVELOPER, flags, "git fetch"), "");
    run(&[]).exits(128).says(&format!("pass --rw {}", text(&remote)));
    run(&["--rw", text(&remote)]).exits(0);
}

#[test]
fn a_switch_that_leaves_submodules_behind_is_reported() {
    let world = repository();
    world.host("git config --global submodule.recurse true; touch .gitmodules");
    assert_eq!(warnings(&world, &[], "git status >/dev/null"), "");
    assert!(warnings(&world, &[], "git switch -qc topic").contains("`git submodule update`"));
}

#[test]
fn a_setting_that_git_could_not_save_is_reported() {
    let world = repository();
    world.host("git init -q --bare ../remote; git remote add origin ../remote");
    let config = world.read(".git/config");
    let push = "git push -u origin main";
    for (flags, script) in [
        (&["--audit", "off"][..], push),
        (&["--protect", ".git/config"], push),
        (&[], "git config core.pager sh"),
        (&[], "git remote set-url origin https://example.test/a"),
        (&[], "git remote remove origin"),
        (&[], "git init -q --bare made; git remote add made ./made"),
        (&[], "git init -q --bare ../remote/made; git remote add made ../remote/made"),
        (&[], "ln -s ../remote link; git remote add link ./link"),
        (&[], "git config branch.main.remote made"),
    ] {
        let flags = [flags, &["--rw", "../remote"]].concat();
        let said = warnings(&world, &flags, &format!("sleep 0.3; {script} || true"));
        assert!(said.contains("config is protected, so git could not save"), "{script}: {said}");
        assert_eq!(world.read(".git/config"), config, "{script}");
    }
    let planted = "ln -s ../../outside/canary .git/config.lock; mv -T .git/config.lock .git/config";
    assert!(!world.can(DEVELOPER, &[], planted));
    assert_eq!(world.read(".git/config"), config);
}

/// Asserts that `--base HEAD` is the workspace as it is now.
fn assert_base_is_whole(world: &World, workspace: &str, grants: &[&str]) {
    let flags = [&["-w", workspace], grants].concat();
    let (_, before) = world.report(TESTER, &flags, "true");
    let added = world.write(format!("{workspace}/added.py"), "def added():\n    return 1\n");
    let (_, after) = world.report(TESTER, &[&flags[..], &["--base", "HEAD"]].concat(), "true");
    assert!(before["candidate"].is_string(), "{before}");
    assert_eq!(after["proof"]["control"]["base"], before["candidate"]);
    std::fs::remove_file(added).unwrap();
}

#[test]
fn a_base_in_borrowed_objects_names_the_grant() {
    let world = repository();
    world.host("git clone -q --shared . ../b");
    let refused = world.cli(&["qa", "-w", "../b", "--base", "HEAD", "--", "true"]);
    let objects = world.workspace.join(".git/objects");
    refused.exits(125).says(&format!("--ro {}", text(&objects)));
    assert_base_is_whole(&world, "../b", &["--ro", text(&objects)]);
}

#[test]
fn a_git_file_that_names_no_repository_gets_no_grant_proposed() {
    let world = World::new();
    world.write(".git", "gitdir: ../outside\n");
    let said = warnings(&world, &[], "true");
    assert!(said.contains("is no repository") && !said.contains("--rw"), "{said}");
}

mod needs_lfs {
    use super::*;

    fn with_lfs() -> World {
        let world = repository();
        world.host(
            "git lfs install; git lfs track '*.bin'; seq 1000 > src/old.bin
            git add -A; git commit -qm second",
        );
        world
    }

    #[test]
    #[ignore = "needs git-lfs"]
    fn a_commit_stores_a_pointer_and_the_host_has_the_object() {
        let world = with_lfs();
        world.host("touch src/old.bin");
        assert_eq!(world.sh(PLANNER, &[], "git status -s"), "");
        let script = "seq 2000 > new.bin; git add -A; git commit -qm third; git status -s >&2";
        assert_eq!(warnings(&world, &[], script), "");
        assert!(world.host("git cat-file -p HEAD:new.bin").contains("oid sha256:"));
        assert_eq!(world.host("rm new.bin; git checkout -q .; wc -l < new.bin"), "2000");
    }

    #[test]
    #[ignore = "needs git-lfs"]
    fn a_first_use_inside_warns_until_the_host_has_installed_the_hook() {
        let world = repository();
        world.host("git lfs install --skip-repo");
        assert_eq!(warnings(&world, &[], "git status -s"), "");
        let said = warnings(&world, &[], "git lfs track '*.bin'; seq 9 > a.bin; git add -A");
        assert!(said.contains("run `git lfs update` on the host"), "{said}");
        world.host("git lfs update");
        assert_eq!(warnings(&world, &[], "git commit -qm second"), "");
    }

    #[test]
    #[ignore = "needs git-lfs"]
    fn a_base_holds_the_files_and_not_their_pointers() {
        let world = with_lfs();
        for workspace in [".", "src"] {
            assert_base_is_whole(&world, workspace, &[]);
        }
    }
}
