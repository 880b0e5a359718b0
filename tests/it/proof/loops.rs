//! What a loop does with its controls.

use serde_json::{Value, json};

use super::{TWO_MORE, functions, python};
use crate::hoh::script::{
    ADDS, BREAK, Project, adds, assert_has, by_command, each, kept, plan, qa, with,
};
use crate::world::{DEVELOPER, TESTER};

fn doubles() -> Value {
    by_command("doubles", &python("assert double(2) == 4"))
}

/// How many commands a step's log has.
fn runs(summary: &Value, log: &str) -> usize {
    let path = crate::hoh::script::run_dir(summary).join(log);
    std::fs::read_to_string(path)
        .unwrap_or_default()
        .lines()
        .filter(|it| it.starts_with("== "))
        .count()
}

#[test]
fn a_repair_request_names_what_nothing_noticed_and_the_next_loop_hears_what_is_untested() {
    let project = Project::new(2);
    project.develops(1, TWO_MORE).tests(1, "true", qa([adds()], [])).repairs(
        1,
        TESTER,
        qa([doubles()], []),
    );
    let summary = project.run_loops(&[]);
    let first = &summary["loops"][0];
    assert_eq!((&first["accepted"], &first["rule"]), (&json!(true), &json!("proven")));
    assert_eq!(each(&first["verified"], "proven"), json!([false, true]));
    let request = kept(&summary, "loop-1/tester-2/prompt.md");
    assert_has(&request, &["no claim or check fails with double (src/calc.py:3), triple"]);

    assert_eq!(functions(&first["trials"]["untested"]), json!(["triple"]));
    for role in ["planner", "tester"] {
        let prompt = kept(&summary, &format!("loop-2/{role}-1/prompt.md"));
        assert_has(&prompt, &["## Untested code", "- triple (src/calc.py:5)"]);
    }
    let page = project.cli(&["report", "--html", "-"]).ok();
    assert_has(
        &page,
        &["<span class=\"untested\">+def triple", "<span class=\"more\">+def double"],
    );
}

#[test]
fn an_earlier_claim_keeps_a_function_off_the_untested_list() {
    let project = Project::new(2);
    project.develops(2, &format!("sed -i 's/a + b/b + a/' src/calc.py; {TWO_MORE}"));
    project.tests(2, "true", qa([doubles()], []));
    let trials = &project.run_loops(&[])["loops"][1]["trials"];
    assert_eq!(
        (functions(&trials["untested"]), &trials["noticed"]),
        (json!(["triple"]), &json!(2))
    );
}

#[test]
fn a_refused_change_does_not_get_through_by_waiting_a_loop_and_stays_on_the_list() {
    let project = Project::new(3);
    project.develops(1, TWO_MORE).develops(3, "sed -i 's/a + b/b + a/' src/calc.py");
    let loops = &project.run_loops(&[])["loops"];
    assert_eq!(each(loops, "accepted"), json!([false, false, true]));
    assert_eq!(functions(&loops[2]["trials"]["untested"]), json!(["double", "triple"]));
}

#[test]
fn the_old_rule_needs_no_proof_and_the_record_says_which_rule_it_was() {
    let project = Project::new(1);
    project.configure("loops = 1\nrequire_proven = false", "").develops(1, TWO_MORE);
    let only = &project.run_loops(&[])["loops"][0];
    assert_eq!((&only["accepted"], &only["rule"]), (&json!(true), &json!("witnessed")));
    assert_eq!((&only["control"], &only["verified"][0]["proven"]), (&Value::Null, &json!(false)));

    project.configure("loops = 2", "").develops(2, "sed -i 's/2 \\* n/n/' src/calc.py");
    let loops = &project.run_loops(&["--resume"])["loops"];
    assert_eq!(each(loops, "rule"), json!(["witnessed", "proven"]));
    assert_eq!(each(loops, "accepted"), json!([true, false]));
}

#[test]
fn a_command_runs_once_on_the_candidate_and_once_on_the_control_however_often_it_is_cited() {
    let project = Project::new(1);
    project.configure("loops = 3", &format!("[[checks]]\nid = 'adds'\nrun = \"{ADDS}\""));
    for index in 1..=3 {
        let claims: Vec<_> =
            (0..200).map(|at| by_command(&format!("{index}-{at}"), ADDS)).collect();
        project.develops(index, "sed -i 's/a + b/a + b + 0/' src/calc.py");
        project.tests(index, "true", json!({"verified_records": claims}));
    }
    let summary = project.run_loops(&[]);
    assert_eq!(summary["loops"][2]["held"].as_array().unwrap().len(), 400);
    assert_eq!(summary["loops"][2]["proven_checks"], json!(["adds"]));
    let steps = ["checks", "replay", "claims", "trials"];
    assert_eq!(steps.map(|step| runs(&summary, &format!("loop-3/{step}-1.log"))), [1, 0, 1, 0]);
}

#[test]
fn a_claim_that_passes_only_with_todays_tests_has_regressed_until_the_planner_retires_it() {
    let project = Project::new(3);
    project.write("tests/all.py", "from calc import *\nassert add(2, 1) == 3\n");
    let suite = || qa([by_command("suite", "PYTHONPATH=src python3 -S tests/all.py")], []);
    project.tests(0, "true", suite());
    project.develops(2, &format!("{BREAK}; sed -i 's/== 3/== 1/' tests/all.py"));
    let retire = json!([{"claim_id": "suite", "reason": "add now subtracts"}]);
    project.plans(3, with(plan("subtract"), "retire", retire.clone()));
    let done = project.cli(&["loop", "--json"]);
    done.exits(0)
        .says("test edited: tests/all.py")
        .says("passes only with today's tests/all.py")
        .says("accepted, with suite retired");
    let loops = &done.json()["loops"];
    assert_eq!(each(loops, "accepted"), json!([true, false, true]));
    assert_eq!(loops[1]["regressions"][0]["changed_tests"], json!(["tests/all.py"]));
    assert_eq!(loops[2]["retired"], retire);
}

#[test]
fn what_the_user_changes_in_protected_tests_is_not_pinned() {
    let project = Project::new(1);
    project.write("tests/all.py", "from calc import *\nassert add(2, 1) == 3\n");
    project.configure("loops = 1", "protect = ['tests']");
    project.tests(
        0,
        "true",
        qa([by_command("suite", "PYTHONPATH=src python3 -S tests/all.py")], []),
    );
    project.run_loops(&[]);
    project.host("sed -i 's/== 3/== 1/' tests/all.py");
    project.develops(2, BREAK);
    assert_eq!(project.run_loops(&["--resume", "--loops", "2"])["accepted"], true);
}

#[test]
fn a_developer_that_gives_up_opens_an_issue_and_gets_no_repair_round() {
    let project = Project::new(3);
    project.configure("loops = 2\nrepair_rounds = 1", "");
    let give_up = json!({"because": "test_contradicts_spec", "reason": "zebra wants 4"});
    project.step(1, DEVELOPER, "true", json!({"summary": "stopped", "give_up": give_up}));
    project.tests(1, "true", qa([adds(), by_command("gave-up-1", ADDS)], []));
    let said = project.cli(&["loop"]);
    assert_has(&said.exits(1).stdout, &["a test contradicts the spec: zebra wants 4"]);

    let retire = json!([{"claim_id": "gave-up-1", "reason": "the user mended the test"}]);
    project.plans(3, with(plan("go on"), "retire", retire));
    let summary = project.run_loops(&["--resume", "--loops", "3"]);
    assert_eq!(each(&summary["loops"], "accepted"), json!([false, false, true]));
    assert_eq!(
        (&summary["loops"][0]["give_up"], &summary["loops"][0]["rounds"]),
        (&give_up, &json!(1))
    );
    assert_eq!(summary["loops"][1]["reasons"], json!(["open issues: gave-up-1"]));
    assert_has(&kept(&summary, "loop-1/developer-1/prompt.md"), &["better than\nforcing a pass"]);
    assert_has(&kept(&summary, "loop-2/planner-1/prompt.md"), &["zebra wants 4"]);
}
