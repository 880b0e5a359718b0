//! Stopping a run at any point, looking at it, and going on.

use rustix::process::Signal;
use serde_json::json;

use super::script::*;
use crate::world::{Running, binary, is_running, soon, text};

/// A run whose second Tester is waiting.
fn stuck(project: &Project, nap: &str) -> Running {
    project.develops(0, "echo $COLDROOM_LOOP >> calls");
    let script = &format!(r#"echo "{ADDS}" > "$COLDROOM_EVIDENCE/t.sh""#);
    project.tests(1, script, qa([by_command("scripted", r#"sh "$COLDROOM_EVIDENCE/t.sh""#)], []));
    project.tests(2, &format!("sleep {nap}"), qa([adds()], []));
    // A shell's background job would pass on an ignored SIGINT.
    let mut coldroom = project.command("env");
    coldroom.arg("--default-signal").arg(binary()).args(["loop", "--loops", "2"]);
    let running = project.spawn(&mut coldroom);
    assert!((0..6).any(|_| soon(|| is_running(nap))), "the second Tester never started");
    running
}

#[test]
fn a_resume_repeats_no_finished_call_and_keeps_the_evidence() {
    for (at, signal) in [Signal::KILL, Signal::INT].into_iter().enumerate() {
        let project = Project::new(7);
        let nap = format!("10{at}.{}", std::process::id());
        let running = stuck(&project, &nap);
        running.signal(signal);
        running.finish("").exits(-signal.as_raw());
        assert!(soon(|| !is_running(&nap)));
        assert_eq!(project.cli(&["status", "--json"]).json()["state"], "interrupted");
        assert!(project.cli(&["status"]).ok().contains("--from-best"));

        let summary = project.tests(2, "true", qa([adds()], [])).run_loops(&["--resume"]);
        assert_eq!((&summary["calls"], project.read("calls")), (&json!(6), "1\n2\n".into()));
        assert_eq!(summary["loops"][1]["held"], json!(["scripted"]));
        project.cli(&["verify", text(run_dir(&summary))]).ok();
    }
}

#[test]
fn a_live_run_shows_in_status_and_keeps_other_loops_off_its_workspace() {
    let project = Project::new(2);
    let _running = stuck(&project, &format!("109.{}", std::process::id()));
    assert_has(&project.cli(&["status"]).ok(), &["running", "loop 2 of 2: tester for", "loop-1-"]);
    assert!(!project.cli(&["status"]).ok().contains("--from-best"));
    project.cli(&["loop", "--store", "../other"]).exits(125).says("another loop is running");
}

#[test]
fn a_resume_refuses_what_it_cannot_go_on_with() {
    let project = Project::new(1);
    project.cli(&["loop", "--resume"]).exits(125).says("no run to resume");
    project.tests(1, r#"echo true > "$COLDROOM_EVIDENCE/t.sh""#, qa([adds()], []));
    let summary = project.run_loops(&[]);
    project
        .configure("mode = 'vanilla'", "")
        .cli(&["loop", "--resume"])
        .exits(125)
        .says("mode hoh");
    project.write(run_dir(&summary).join("loop-1/tester-1/evidence/t.sh"), "swapped");
    project.configure("", "").cli(&["loop", "--resume"]).exits(125).says("evidence/t.sh");
}

#[test]
fn an_agent_that_cannot_start_stops_the_run_and_is_no_verdict() {
    let project = Project::new(1);
    // Only the call shows that a module is missing.
    project.configure("loops = 1", "[roles.tester]\ncommand = ['python3', '-m', 'missing']");
    project.cli(&["loop"]).exits(125).says("missing");
    assert_eq!(project.cli(&["status", "--json"]).json()["calls"], 2);
    project.configure("loops = 1", "").cli(&["loop"]).exits(0).says("this is a new run");
}
