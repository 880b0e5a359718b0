//! "Verified" rests on what Coldroom saw.

mod regressions;

use serde_json::json;

use crate::hoh::script::*;
use crate::world::{TESTER, text};

#[test]
fn a_pass_on_a_repaired_copy_is_a_gap() {
    let project = Project::new(1);
    let copy = format!(
        r#"cp -r . "$COLDROOM_EVIDENCE/c"; cd "$COLDROOM_EVIDENCE/c"; chmod -R u+w .; {MEND}"#
    );
    let on_copy = by_command("on-copy", &format!(r#"cd "$COLDROOM_EVIDENCE/c" && {ADDS}"#));
    let summary =
        project.develops(1, BREAK).tests(1, &copy, qa([adds(), on_copy], [])).run_loops(&[]);
    let first = &summary["loops"][0];
    assert_eq!((&first["accepted"], &first["verified"]), (&json!(false), &json!([])));
    assert_has(&each(&first["gaps"], "rejected").to_string(), &["exited 1", "empty project"]);
}

#[test]
fn each_claim_is_judged_by_its_records() {
    let project = Project::new(1);
    let leave = format!(
        r#"cd "$COLDROOM_EVIDENCE"; mkdir logs; echo ran > logs/a; printf '#!/bin/sh\ntest -d src' > t; \
           chmod +x t; ln -s {} link; ln -s /etc dir; mkfifo fifo; truncate -s 65M huge"#,
        text(&project.canary)
    );
    let verified = [
        adds(),
        by_command("script", r#""$COLDROOM_EVIDENCE/t""#),
        by_file("logged", "./logs/a"),
        bare("bare"),
        by_command("cannot-fail", "true"),
        by_command("writes-evidence", r#"test -d src && touch "$COLDROOM_EVIDENCE/new""#),
        by_command("hangs", "sleep 60"),
        by_file("lost", "none.png"),
        by_file("link", "link"),
        by_file("through-link", "dir/passwd"),
        by_file("fifo", "fifo"),
        by_file("huge", "huge"),
    ];
    project.configure("loops = 1\ncheck_timeout = '3s'", "").tests(1, &leave, qa(verified, []));
    let summary = project.script(1, "tester.repair", "exit 1").run_loops(&[]);

    let first = &summary["loops"][0];
    assert_eq!(each(&first["verified"], "proof"), json!(["witnessed", "witnessed", "attested"]));
    let reasons = [
        "cites no command and no file",
        "passes on an empty project",
        "Read-only",
        "timed out",
        "not in the evidence folder",
        "is a link",
        "is a link",
        "special file",
        "64 MiB",
    ];
    for (at, reason) in reasons.into_iter().enumerate() {
        assert_has(first["gaps"][at]["rejected"].as_str().unwrap(), &[reason]);
    }
    let evidence = run_dir(&summary).join("loop-1/tester-1/evidence");
    assert_eq!(project.host(&format!("ls {}", text(&evidence))), "logs\nt");
    let digest = project.host("echo ran | sha256sum | cut -c-64");
    assert_eq!(first["verified"][2]["files"][0]["sha256"], format!("sha256:{digest}"));
}

#[test]
fn a_file_alone_accepts_nothing_and_a_setting_makes_it_a_gap() {
    for (demanded, verified) in [(false, json!(["logged"])), (true, json!([]))] {
        let project = Project::new(1);
        project.configure(&format!("loops = 1\nrequire_witnessed = {demanded}"), "");
        project.tests(1, r#"echo ok > "$COLDROOM_EVIDENCE/a""#, qa([by_file("logged", "a")], []));
        let summary = project.run_loops(&[]);
        assert_eq!(each(&summary["loops"][0]["verified"], "claim_id"), verified);
        assert_eq!(summary["accepted"], false);
    }
}

#[test]
fn the_tester_gets_one_repair_request_with_the_reasons() {
    let project = Project::new(3);
    let script = &format!(r#"echo "{ADDS}" > "$COLDROOM_EVIDENCE/t.sh""#);
    project.tests(1, script, qa([by_command("typo", r#"sh "$COLDROOM_EVIDENCE/tt.sh""#)], []));
    project.repairs(1, TESTER, qa([by_command("typo", r#"sh "$COLDROOM_EVIDENCE/t.sh""#)], []));
    project.script(2, TESTER, "echo All tests pass. status: pass");
    project.tests(3, "true", qa([adds(), by_command("hidden", "false")], []));
    let summary = project.repairs(3, TESTER, qa([adds()], [])).run_loops(&[]);

    assert_has(&kept(&summary, "loop-1/tester-2/prompt.md"), &["typo: `sh", "tt.sh"]);
    assert_has(&kept(&summary, "loop-2/tester-2/prompt.md"), &["no JSON object", "status: pass"]);
    let reasons = json!([[], ["the Tester gave no valid answer"], ["blocking gaps: hidden"]]);
    assert_eq!((each(&summary["loops"], "reasons"), &summary["calls"]), (reasons, &json!(12)));
}

#[test]
fn the_tester_is_told_of_deleted_tests_and_changed_test_configuration() {
    let project = Project::new(1);
    project.write("tests/test_calc.py", "assert True\n");
    let summary = project.develops(1, "rm tests/*; touch conftest.py notes").run_loops(&[]);
    let prompt = kept(&summary, "loop-1/tester-1/prompt.md");
    assert_has(&prompt, &["deleted: tests/test_calc.py", "configuration added: conftest.py"]);
}

#[test]
fn each_loop_has_a_receipt_that_names_its_candidate_and_the_tampering() {
    use base64::prelude::*;

    let project = Project::new(1);
    project.configure("loops = 1", "workdir = '/app'");
    let summary = project.tests(1, "echo x >> src/calc.py", qa([adds()], [])).run_loops(&[]);
    let first = &summary["loops"][0];
    let path = run_dir(&summary).join(first["receipt"].as_str().unwrap());
    project.cli(&["verify", text(&path)]).ok();

    let envelope: serde_json::Value = serde_json::from_str(&project.read(&path)).unwrap();
    let payload = BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap();
    let statement: serde_json::Value = serde_json::from_slice(&payload).unwrap();
    let predicate = &statement["predicate"];
    let candidate = first["candidate"].as_str().unwrap();
    assert_eq!(statement["subject"][0]["digest"]["sha256"], candidate["sha256:".len()..]);
    assert_eq!(predicate["reports"][0]["hash_after"], candidate);
    assert_eq!(predicate["loop"]["tampering"], json!(["src/calc.py"]));
    assert_eq!(predicate["policy"]["role"], TESTER);
    assert!(predicate["digests"]["loop-1/claims-1.log"].is_string());
}
