//! A long scripted run with planted regressions, left alone and killed again and again.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::script::*;

/// Each of the first `issues` loops finds one missing feature, which the next adds. Each loop in
/// `planted` removes one feature, which the next puts back, and no Tester says a word of it.
fn project(loops: u32, issues: u32, planted: &[u32]) -> Project {
    let mut project = Project::new(loops);
    // The features are files, so the whole project is the control.
    project.host("rm -r src");
    project.0.patience = Duration::from_secs(12 * u64::from(loops) + 120);
    for index in 1..=loops {
        let features = (1..index.min(issues + 1)).map(|n| format!("f{n} ")).collect::<String>();
        let lost = if planted.contains(&index) { victim(index) } else { String::new() };
        project.develops(index, &format!("touch f0 {features}; rm -f {lost}"));
        let newest = format!("f{}", (index - 1).min(issues));
        let verified = [by_command(&newest, &format!("test -f {newest}"))];
        let gap = with(bare(&format!("f{index}")), "severity", json!("minor"));
        project.tests(
            index,
            "true",
            if index <= issues { qa(verified, [gap]) } else { qa(verified, []) },
        );
    }
    project
}

fn victim(index: u32) -> String {
    format!("f{}", index / 2)
}

/// `COLDROOM_LONG_RUN=1` makes it 100 loops, 80 issues, 17 regressions and 20 kills.
#[test]
fn every_planted_regression_is_found_in_its_loop_and_kills_change_nothing() {
    let full = std::env::var_os("COLDROOM_LONG_RUN").is_some();
    let (loops, issues, regressions, kills) = if full { (100, 80, 17, 20) } else { (10, 7, 2, 8) };
    let planted: Vec<u32> = (0..regressions).map(|n| 4 + 5 * n).collect();

    let calm = project(loops, issues, &planted);
    let started = Instant::now();
    let summary = calm.run_loops(&[]);
    let stretch = started.elapsed() / (kills + 2);
    let found: Value = (1..=loops as usize)
        .map(|index| each(&summary["loops"][index - 1]["regressions"], "claim_id"))
        .collect();
    let expected =
        (1..=loops).map(|index| Vec::from_iter(planted.contains(&index).then(|| victim(index))));
    assert_eq!(found, json!(expected.collect::<Vec<_>>()));
    assert_eq!(each(&summary["issues"], "status"), json!(vec!["closed"; issues as usize]));
    let reopened = each(&summary["issues"], "reopened");
    assert_eq!(reopened.as_array().unwrap().iter().filter(|n| **n == 1).count(), planted.len());

    let rough = project(loops, issues, &planted);
    let flags = || if rough.cli(&["status"]).code == 0 { &["--resume"][..] } else { &[] };
    let mut landed = 0;
    for kill in 0..kills {
        let running = rough.spawn(&mut rough.coldroom(&[&["loop"], flags()].concat()));
        std::thread::sleep(stretch.mul_f64(0.3 + (f64::from(kill) * 0.618).fract()));
        running.signal(Signal::KILL);
        let done = running.finish("");
        assert!(done.code == -9 || done.code == 0, "{done:?}");
        let status = rough.cli(&["status", "--json"]);
        if done.code == -9 && status.code == 0 && status.json()["state"] == "interrupted" {
            landed += 1;
        }
    }
    assert!(landed > 0, "no kill came while the run was under way");
    let resumed = rough.run_loops(flags());
    assert_eq!((&resumed["issues"], &resumed["calls"]), (&summary["issues"], &summary["calls"]));
    rough.cli(&["verify", resumed["dir"].as_str().unwrap()]).ok();
}
