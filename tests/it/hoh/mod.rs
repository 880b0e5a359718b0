//! `coldroom loop`: the roles in turn, each under its own policy.

mod bounds;
mod control;
mod long;
mod restore;
mod resume;
pub mod script;
mod tokens;

use serde_json::json;

use self::script::*;
use crate::world::{DEVELOPER, PLANNER, SOURCE, TESTER, text};

pub const HAS_README: &str = "[[checks]]\nid = 'has-readme'\nrun = 'cat README'";

#[test]
fn evidence_reaches_the_next_plan_and_the_plan_reaches_the_developer() {
    let project = Project::new(2);
    project.configure("loops = 2", HAS_README).tests(1, "true", qa([], [bare("zebra")]));
    project.plans(2, plan("okapi")).develops(2, "touch README");
    project.tests(2, "true", qa([by_command("zebra", "test -f README"), adds()], []));
    let summary = project.run_loops(&[]);

    assert_eq!(each(&summary["loops"], "accepted"), json!([false, true]));
    assert_has(&kept(&summary, "loop-2/planner-1/prompt.md"), &["zebra works", "check:has-readme"]);
    let document = kept(&summary, "loop-2/developer-1/prompt.md");
    assert_has(&document, &["okapi", "zebra works", "has-readme (`cat README`) FAILED", "No such"]);
    assert_eq!(each(&summary["issues"], "status"), json!(["closed", "closed"]));
    let roles = json!([PLANNER, DEVELOPER, TESTER, PLANNER, DEVELOPER, TESTER]);
    assert_eq!(each(&records(&summary, "called"), "role"), roles);
    project.cli(&["verify", text(run_dir(&summary))]).ok();
}

#[test]
fn only_the_developer_changes_the_project_and_nobody_what_steers_the_run() {
    let project = Project::new(1);
    let tables = "[prompts]\ntester = 'tester.md'\n[roles.tester]\ncommand = ['sh', 'qa.sh']";
    project.configure("loops = 1", tables).write("qa.sh", "exec sh ../agent/agent.sh");
    project.write("tester.md", "{% include 'default/tester' %}");
    let meddle = "touch by-$COLDROOM_ROLE ~/$COLDROOM_ROLE; ls ~ > home; \
                  for f in SPEC.md coldroom.toml tester.md qa.sh; do echo x >> $f; rm -f $f; done";
    project.step(1, PLANNER, meddle, plan("x")).develops(1, meddle);
    project.tests(1, &format!("{meddle}; {BREAK}"), qa([adds()], []));
    let steering = || project.host("cat SPEC.md coldroom.toml tester.md qa.sh");
    let before = steering();
    let summary = project.run_loops(&[]);

    assert_eq!(project.host("ls by-*; cat home"), "by-developer\ndeveloper");
    assert_eq!((steering(), project.read("src/calc.py")), (before, SOURCE.into()));
    assert_has(&summary["loops"][0]["tampering"].to_string(), &["by-tester", "SPEC.md"]);
}

#[test]
fn a_failing_check_overrules_the_tester() {
    let project = Project::new(1);
    let slow = "[[checks]]\nid = 'slow'\nrun = 'sleep 60'\ntimeout = '50ms'";
    project.configure("loops = 1", &format!("{HAS_README}\n{slow}"));
    let summary = project.run_loops(&[]);
    assert_eq!(summary["loops"][0]["reasons"], json!(["checks failed: has-readme, slow"]));
    assert_eq!(each(&summary["loops"][0]["checks"], "exit"), json!([1, 124]));
    let outcomes = json!([{"kind": "exited", "code": 1}, {"kind": "timeout"}]);
    assert_eq!(each(&summary["loops"][0]["checks"], "outcome"), outcomes);
}

#[test]
fn checks_replays_and_the_tester_start_from_one_build() {
    let project = Project::new(2);
    let checks = "[[checks]]\nid = 'a'\nrun = 'cat stamp'\n[[checks]]\nid = 'b'\nrun = 'tac stamp'";
    let build = format!("build = \"({ADDS}) && echo stamp-$(date +%N) > stamp\"\n{checks}");
    project
        .configure("loops = 2\nrequire_proven = false", &build)
        .develops(1, "touch one")
        .develops(2, BREAK);
    project.tests(1, "true", qa([by_command("built", "head stamp")], []));
    let summary = project.run_loops(&[]);

    let logs = kept(&summary, "loop-1/checks-1.log") + &kept(&summary, "loop-1/claims-1.log");
    let stamps: Vec<_> = logs.lines().filter(|line| line.starts_with("stamp-")).collect();
    assert_eq!(stamps, [stamps[0]; 3]);
    assert!(!project.workspace.join("stamp").exists());
    // A candidate that does not build is a result, and no reason to stop or to call a Tester.
    let reasons = json!([[], ["checks failed: (build)", "no Tester was called"]]);
    assert_eq!(each(&summary["loops"], "reasons"), reasons);
    assert_eq!(summary["calls"], 5);
}

#[test]
fn in_an_overlay_the_tester_may_add_files_and_a_changed_one_voids_its_answer() {
    let project = Project::new(2);
    project.configure("loops = 2", "overlay = true");
    project.tests(1, "true", qa([by_command("adds", &format!("touch new && {ADDS}"))], []));
    project.tests(2, &format!("{BREAK}; {MEND}"), qa([adds()], []));
    let summary = project.run_loops(&[]);
    assert_eq!(each(&summary["loops"], "accepted"), json!([true, false]));
    assert_has(&summary["loops"][1]["reasons"].to_string(), &["void"]);
}

#[test]
fn an_invalid_plan_gets_one_repair_request_and_then_the_scaffold_stands() {
    let project = Project::new(2);
    project.plans(1, json!({"objective": "none", "priorities": []})).repairs(1, PLANNER, plan("x"));
    project.script(2, PLANNER, "echo I would rather not.");
    let summary = project.run_loops(&[]);

    assert_has(&kept(&summary, "loop-1/planner-2/prompt.md"), &["`priorities` has 0 entries"]);
    assert_eq!(each(&summary["loops"], "plan"), json!(["planner", "fallback"]));
    assert_eq!((&summary["calls"], &summary["accepted"]), (&json!(8), &json!(true)));
}

#[test]
fn a_blind_planner_has_no_view_of_the_code() {
    for (blind, seen) in [(false, "calc.py"), (true, "nothing")] {
        let project = Project::new(1);
        project.configure(&format!("loops = 1\nblind_planner = {blind}"), "");
        let look = format!("echo '{}' | sed \"s/@/$(ls src || echo nothing)/\"", plan("@"));
        let summary = project.script(1, PLANNER, &look).run_loops(&[]);
        assert_eq!(records(&summary, "planned")[0]["plan"]["objective"], seen);
    }
}

#[test]
fn a_developer_that_runs_out_of_time_still_leaves_a_candidate() {
    let project = Project::new(1);
    project.configure("loops = 1", "[roles.developer]\ntimeout = '2s'");
    let summary = project.develops(1, "touch half; sleep 60").run_loops(&[]);
    assert!(records(&summary, "called")[1]["answer"]["invalid"].is_array());
    assert_eq!(records(&summary, "frozen")[0]["changed"], 1);
}

#[test]
fn a_dry_run_shows_policies_and_whole_prompts_and_calls_nobody() {
    let project = Project::new(1);
    project.write("SPEC.md", "A requirement {{ kept }}.\n".repeat(3000) + "la dernière ligne\n");
    project.write("mine.md", "\u{feff}Loop {{ index }}, my way.\r\n{{ spec }}");
    project.configure("", "[prompts]\ndeveloper = 'mine.md'\n[roles.tester]\nenv = ['ONLY_QA=1']");
    let saved = project.read("coldroom.toml").replace('\n', "\r\n");
    project.write("coldroom.toml", format!("\u{feff}# été\r\nmode = 'HoH'{saved}"));
    project.develops(1, "touch built");

    let roles = project.cli(&["loop", "--dry-run", "--json"]).json()["roles"].take();
    for role in roles.as_array().unwrap() {
        let prompt = role["prompt"].as_str().unwrap();
        assert_eq!(prompt.matches("{{ kept }}").count(), 3000);
        assert_has(prompt, &["la dernière ligne"]);
        assert_eq!(role["policy"].to_string().contains("ONLY_QA"), role["role"] == TESTER);
    }
    assert_has(
        &project.cli(&["loop", "--dry-run"]).ok(),
        &["You are the Tester", "Loop 1, my way."],
    );
    assert!(!project.workspace.join("built").exists());
    project.cli(&["status"]).exits(125).says("no run");
}

#[test]
fn a_bad_configuration_is_named_before_any_call() {
    let project = Project::new(1);
    project.write("typo.md", "{{ speck }}");
    project.write("empty.md", " \n");
    for (top, rest, words) in [
        ("lops = 2", "", "did you mean `loops`?"),
        ("loops = 0", "", "coldroom.toml:1:9"),
        ("version = 2", "", "reads version 1"),
        ("mode = 'fast'", "", "no-warm-start"),
        ("spec = 'none.md'", "", "none.md"),
        ("spec = 'empty.md'", "", "the spec is empty"),
        ("workspace = 'none'", "", "the workspace"),
        ("branch = 'loops'", "", "branch"),
        ("", "[roles.testr]", "did you mean `tester`?"),
        ("", "[roles.tester]\nmodle = 'x'", "did you mean `model`?"),
        ("", "[roles.tester]\nrw = ['src']", "cannot be given write access"),
        ("", &format!("{HAS_README}\n{HAS_README}"), "is there twice"),
        ("", "[prompts]\ntester = 'typo.md'", "speck"),
    ] {
        project.configure(top, rest).cli(&["loop"]).exits(125).says(words);
    }
    project.cli(&["loop", "-c", "none.toml"]).exits(125).says("coldroom init");
    project.cli(&["status"]).exits(125).says("no run");
}

#[test]
fn a_file_that_reaches_into_home_needs_approval_once() {
    let project = Project::new(1);
    project.write(project.home.join("private.md"), "Not the project's.\n");
    project.configure("loops = 1\nspec = '../home/private.md'", "");
    project.cli(&["loop"]).exits(125).says("private.md").says("--trust");
    project.cli(&["loop", "--trust"]).ok();
    project.cli(&["loop"]).exits(0).says("there are no [[checks]]");
}

#[test]
fn a_developer_is_asked_once_to_remove_what_cannot_be_frozen() {
    let project = Project::new(2);
    project.configure("loops = 2", "scratch = ['out']").develops(0, "ln -s src out");
    project.develops(
        1,
        "if grep -q 'cross the link out' /tmp/prompt; then rm out; else ln -s src out; fi",
    );
    project.cli(&["loop"]).exits(125).says("cross the link out");
    let status = project.cli(&["status", "--json"]).json();
    assert_eq!((each(&status["loops"], "accepted"), &status["calls"]), (json!([true]), &json!(7)));

    project.host("rm out");
    assert_eq!(project.run_loops(&["--resume"])["accepted"], true);
}
