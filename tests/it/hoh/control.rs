//! Modes, budgets, stopping rules, and which candidate a loop builds on.

use serde_json::json;

use super::HAS_README;
use super::script::*;
use crate::world::{DEVELOPER, SOURCE};

#[test]
fn each_ablation_cuts_what_it_names() {
    for (mode, expected) in [
        ("hoh", [true, true, true]),
        ("no-plan-update", [false, false, true]),
        ("no-evidence", [true, false, true]),
        ("no-warm-start", [true, true, false]),
    ] {
        let project = Project::new(2);
        project.configure(&format!("loops = 2\nmode = '{mode}'"), "");
        project.develops(1, "touch one").tests(1, "true", qa([], [bare("zebra")]));
        project.plans(2, plan("okapi")).develops(2, "cat /tmp/prompt /coldroom/context/* > told");
        project.run_loops(&[]);
        let told = project.read("told");
        let warm = project.workspace.join("one").exists();
        assert_eq!([told.contains("okapi"), told.contains("zebra"), warm], expected, "{mode}");
    }
}

#[test]
fn the_baseline_modes_call_only_the_developer() {
    for (mode, calls) in [("vanilla", 1), ("continuation", 3)] {
        let project = Project::new(3);
        project.configure(&format!("mode = '{mode}'"), "").develops(0, "echo x >> calls");
        let summary = project.run_loops(&[]);
        assert_eq!(each(&records(&summary, "called"), "role"), json!(vec![DEVELOPER; calls]));
        assert_eq!(project.read("calls"), "x\n".repeat(calls));
        assert_eq!(summary["accepted"], false);
    }
}

#[test]
fn going_on_from_the_best_saves_the_workspace_and_leaves_excluded_files_alone() {
    let project = Project::new(2);
    project.configure("loops = 2", "exclude = ['*.o']");
    project.develops(1, "mkdir kept; echo 1 > kept/run; chmod +x kept/run; ln -s run kept/link");
    let wreck =
        format!("{BREAK}; rm -r kept; ln -s ../outside kept; mkdir new; touch new/a new/a.o");
    project.develops(2, &wreck).tests(2, "true", qa([by_command("later", "test -f new/a")], []));
    assert_has(&project.cli(&["loop"]).exits(1).stdout, &["the best candidate is loop-1-"]);

    project.write("by-hand", "mine\n");
    project.write("SPEC.md", "A newer spec.\n");
    let summary = project.run_loops(&["--resume", "--from-best", "--loops", "3"]);
    assert_eq!(project.read("src/calc.py"), SOURCE);
    assert_eq!(
        project.host("test -x kept/run; cat kept/link SPEC.md; ls new"),
        "1\nA newer spec.\na.o"
    );
    assert_eq!(project.host("ls ../outside; ls by-hand || true"), "canary");
    // What only the abandoned candidate could do has not regressed.
    assert_eq!((&summary["accepted"], &summary["best"]), (&json!(true), &json!(3)));

    let saved = records(&summary, "saved")[0]["candidate"].take();
    project.cli(&["gc", "--all"]);
    project.cli(&["checkout", saved.as_str().unwrap(), "../saved"]).ok();
    assert_eq!(project.read("../saved/by-hand"), "mine\n");
}

#[test]
fn a_repair_round_mends_a_candidate_inside_its_loop() {
    let project = Project::new(1);
    project.configure("loops = 1\nrepair_rounds = 3", HAS_README);
    project
        .develops(1, "if grep -q 'checks failed: has-readme' /tmp/prompt; then touch README; fi");
    let summary = project.run_loops(&[]);
    assert_eq!((&summary["accepted"], &summary["loops"][0]["rounds"]), (&json!(true), &json!(2)));
}

#[test]
fn done_ends_a_run_only_after_an_accepted_candidate_with_no_blocking_issue() {
    let project = Project::new(9);
    project.plans(0, with(plan("finish"), "done", json!(true)));
    project.tests(1, "true", qa([], [bare("zebra")]));
    project.tests(3, "true", qa([by_command("zebra", ADDS)], []));
    let summary = project.run_loops(&[]);
    assert_eq!(each(&summary["loops"], "accepted"), json!([false, false, true]));
    assert_eq!(summary["stop"]["reason"], "done");

    assert_eq!(project.run_loops(&["--resume"])["calls"], summary["calls"]);
    project.plans(4, plan("one more thing"));
    let summary = project.run_loops(&["--resume", "--note", "Add an okapi."]);
    assert_has(&kept(&summary, "loop-4/planner-2/prompt.md"), &["Add an okapi."]);
    assert!(!kept(&summary, "loop-5/planner-1/prompt.md").contains("Add an okapi."));
}

#[test]
fn patience_ends_a_run_that_makes_no_progress() {
    let project = Project::new(9);
    project.configure("loops = 9\npatience = 2", "").develops(0, "echo x >> busy");
    let summary = project.run_loops(&[]);
    assert_eq!(each(&summary["loops"], "index"), json!([1, 2, 3]));
    assert_eq!(summary["stop"]["reason"], "no_progress");
}

#[test]
fn a_spent_budget_stops_the_run_and_a_raised_one_lets_it_go_on() {
    let project = Project::new(2);
    project.configure("loops = 2", "[budget]\ncalls = 5").develops(0, "echo x >> calls");
    let summary = project.run_loops(&[]);
    assert_eq!(summary["stop"], json!({"reason": "budget", "detail": "calls"}));
    assert_eq!(each(&summary["loops"], "accepted"), json!([true, false]));

    let summary = project.configure("loops = 2", "[budget]\ncalls = 6").run_loops(&["--resume"]);
    assert_eq!((&summary["accepted"], project.read("calls")), (&json!(true), "x\nx\n".into()));
    assert_eq!(records(&summary, "resumed")[0]["settings"]["budget"]["calls"], 6);
}

#[test]
fn the_budget_of_time_ends_a_call_and_that_is_no_result() {
    let project = Project::new(1);
    project.configure("", "[budget]\ntime = '1s'").develops(1, "sleep 60");
    let summary = project.run_loops(&[]);
    assert_eq!((&summary["stop"]["detail"], &summary["loops"]), (&json!("time"), &json!([])));
}

#[test]
fn each_candidate_is_committed_to_the_branch_and_nothing_else_of_git_is_touched() {
    let project = Project::new(2);
    project.configure("loops = 2\nbranch = 'loops'", "").develops(0, "echo $COLDROOM_LOOP > n");
    project.host(
        "git init -qb main; git add src; git -c user.name=a -c user.email=a@b commit -qm first",
    );
    let summary = project.run_loops(&[]);

    assert_eq!(
        project.host("git show loops:n loops~:n; git log -1 --format=%s loops~2"),
        "2\n1\nfirst"
    );
    assert_eq!(summary["loops"][1]["commit"], project.host("git rev-parse loops"));
    assert_eq!(project.host("git branch --show-current; git ls-files"), "main\nsrc/calc.py");
    project.configure("branch = 'main'", "").cli(&["loop"]).exits(125).says("checked out");
}

#[test]
fn a_subdirectory_is_not_committed_as_the_whole_of_its_repository() {
    let project = Project::new(1);
    project.host("git init -q");
    let grants = "[roles.developer]\nro = ['.']\nrw = ['.git']";
    project.configure("workspace = 'src'\nbranch = 'loops'", grants);
    project.cli(&["loop", "--trust"]).exits(125).says("not the top of its repository");
}
