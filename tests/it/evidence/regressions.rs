//! Witnessed claims are replayed on every later candidate.

use std::io::Write;
use std::net::TcpListener;

use serde_json::json;

use crate::hoh::script::*;

#[test]
fn a_regression_reopens_its_issue_and_only_its_own_command_clears_it() {
    let project = Project::new(6);
    project.configure("loops = 6\nrequire_proven = false", "");
    let weaker = qa([by_command("adds", "test -d src")], []);
    project.develops(1, BREAK).tests(1, "true", qa([], [bare("adds")])).develops(2, MEND);
    project.tests(3, "true", weaker.clone());
    project.develops(4, BREAK).tests(0, "true", qa([by_command("other", "test -d src")], []));
    project.tests(2, "true", qa([adds()], [])).tests(5, "true", weaker).develops(6, MEND);
    let summary = project.run_loops(&[]);

    assert_eq!(each(&summary["loops"], "accepted"), json!([false, true, true, false, false, true]));
    assert_eq!(each(&summary["loops"][4]["regressions"], "since"), json!([4]));
    assert_has(&kept(&summary, "loop-4/tester-1/prompt.md"), &["1 regressed", ADDS]);
    assert_has(&kept(&summary, "loop-4/replay-1.log"), &[ADDS, "exit 1"]);
    let history = &summary["issues"][0]["history"];
    assert_eq!(each(history, "change"), json!(["opened", "closed", "reopened", "closed"]));
    assert_eq!(each(history, "loop"), json!([1, 2, 4, 6]));
}

#[test]
fn a_replay_has_the_evidence_folder_as_it_was() {
    let project = Project::new(2);
    let claim = || qa([by_command("adds", r#"sh "$COLDROOM_EVIDENCE/t.sh""#)], []);
    project.tests(1, &format!(r#"echo "{ADDS}" > "$COLDROOM_EVIDENCE/t.sh""#), claim());
    project.develops(2, BREAK).tests(
        2,
        r#"echo "test -d src" > "$COLDROOM_EVIDENCE/t.sh""#,
        claim(),
    );
    assert_eq!(
        each(&project.run_loops(&[])["loops"][1]["regressions"], "claim_id"),
        json!(["adds"])
    );
}

#[test]
fn only_the_planner_retires_a_claim_and_its_reason_is_on_record() {
    let project = Project::new(3);
    let retire = json!([{"claim_id": "adds", "reason": "the spec now asks for subtraction"}]);
    let other = qa([by_command("other", &ADDS.replace("== 3", "== -1"))], []);
    project.develops(2, BREAK).tests(2, "true", with(other.clone(), "retire", retire.clone()));
    let summary =
        project.plans(3, with(plan("x"), "retire", retire)).tests(3, "true", other).run_loops(&[]);

    assert_eq!(each(&summary["loops"], "accepted"), json!([true, false, true]));
    let issue = &summary["issues"][0];
    assert_eq!(issue["status"], "retired");
    assert_eq!(issue["detail"], "the spec now asks for subtraction");
}

#[test]
fn a_failure_that_does_not_repeat_is_flaky_and_no_regression() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for reply in ["pass", "fail", "pass"] {
            _ = server.accept().unwrap().0.write_all(reply.as_bytes());
        }
    });
    let project = Project::new(2);
    project.configure("loops = 2", &format!("host_ports = [{port}]"));
    let ask = format!("{ADDS} && bash -c 'grep -q pass < /dev/tcp/127.0.0.1/{port}'");
    let summary =
        project.tests(1, "true", qa([by_command("moody", &ask)], [])).run_loops(&["--trust"]);
    assert_eq!(each(&summary["loops"][1]["flaky"], "claim_id"), json!(["moody"]));
    assert_eq!((&summary["accepted"], &summary["issues"]), (&json!(true), &json!([])));
}
