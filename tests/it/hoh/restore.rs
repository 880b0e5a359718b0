//! What going back to an earlier candidate leaves alone.

use super::script::*;
use crate::world::SOURCE;

/// Runs a good loop and a bad one, lets the user `edit`, and goes back to the good one.
fn go_back(project: &Project, edit: &str) {
    project.develops(2, BREAK).run_loops(&[]);
    project.host(edit);
    project.run_loops(&["--resume", "--loops", "3", "--from-best"]);
    assert_eq!(project.read("src/calc.py"), SOURCE);
}

#[test]
fn a_restore_leaves_what_any_role_guards_and_nested_repositories() {
    let project = Project::new(2);
    let guards = format!(
        "workdir = '/app'\nprotect = ['*_test.go', '[id].tsx', '/app/moved', 'alias', '{}/abs']\n\
         [roles.planner]\nhide = ['*.key']\n[roles.tester]\nprotect = ['qa']",
        project.workspace.display()
    );
    project.configure("loops = 2", &guards);
    let old = "sub/a_test.go sub/a.key '[id].tsx' moved abs aim qa sub/.git/description";
    project.host(&format!("git init -q sub; ln -s aim alias; echo 1 | tee free {old}"));
    let all = format!("{old} sub/new_test.go new/new.key new/.git/HEAD");
    go_back(&project, &format!("git init -q new; echo 2 | tee free new/free {all}"));
    assert_eq!(project.host(&format!("cat {all} | uniq; cat free; ls new")), "2\n1\nnew.key");
}

#[test]
fn a_restore_keeps_private_modes_and_holes() {
    let project = Project::new(2);
    project.host("mkdir -m 700 dir; echo 1 | tee dir/key tool; chmod 600 dir/key; chmod 700 tool");
    project.host("truncate -s 32M holes");
    go_back(&project, "echo 2 > dir/key; chmod 600 tool; rm holes");
    assert_eq!(project.host("stat -c %a dir dir/key tool; cat dir/key"), "700\n600\n700\n1");
    assert_eq!(project.host("stat -c %s holes; test $(stat -c %b holes) -lt 100"), "33554432");
}

#[test]
fn no_mode_stops_a_restore() {
    for mode in ["0", "311", "444", "555"] {
        let project = Project::new(2);
        project.host("mkdir -p kept/deep; echo 1 > kept/deep/a");
        let before = project.cli(&["freeze"]).ok();
        let add = "mkdir -p ro/ro; echo 2 | tee ro/ro/a kept/deep/a top; chmod 0 top";
        go_back(&project, &format!("{add}; chmod {mode} ro/ro ro kept/deep kept src; chmod 555 ."));
        assert_eq!(project.cli(&["freeze"]).ok(), before, "{mode}");
        assert_eq!(
            project.host("stat -c %A . kept | cut -c 3; chmod -R u+rwx ."),
            match mode {
                "311" => "-\nw",
                _ => "-\n-",
            }
        );
    }
}

#[test]
fn a_cold_start_removes_fifos_and_orphaned_build_output() {
    let project = Project::new(2);
    project.configure("loops = 2\nmode = 'no-warm-start'", "");
    project.host("touch LICENSE NOTICE; mkdir doc; touch doc/a");
    let before = project.cli(&["freeze"]).ok();
    let litter = "rm -r LICENSE NOTICE doc; mkdir NOTICE new target; touch Cargo.toml target/a; \
                  mkfifo LICENSE NOTICE/p doc new/p; chmod 555 new";
    project.develops(1, litter).run_loops(&[]);
    assert_eq!(project.cli(&["freeze"]).ok(), before);
}

#[test]
fn a_restore_fails_while_something_left_alone_is_in_the_way() {
    let project = Project::new(2);
    project.host("echo 1 > LICENSE");
    project.develops(2, BREAK).run_loops(&[]);
    project.host("rm LICENSE; mkdir -p LICENSE/__pycache__");
    let failed = project.cli(&["loop", "--resume", "--loops", "3", "--from-best"]);
    failed.exits(125).says("LICENSE: something excluded");
    assert_eq!(project.read("src/calc.py"), SOURCE);
    project.host("rm -r LICENSE");
    project.run_loops(&["--resume", "--loops", "3"]);
    assert_eq!(project.read("LICENSE"), "1\n");
}
