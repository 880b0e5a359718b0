use std::collections::BTreeMap;
use std::path::PathBuf;

use super::MatrixSummary;
use super::estimate::Estimate;
use crate::eval::record::{Cell, CellResult, Graded};
use crate::harness::Usage;
use crate::hoh::settings::Mode;
use crate::policy::Version;
use Mode::{Continuation, Hoh, Vanilla};

/// The task's domain is its first letter.
fn result(task: &str, mode: Mode, rewards: &[f64], tokens: u64) -> CellResult {
    let domain = task[..1].to_owned();
    let task = task.to_owned();
    let graded = Graded {
        candidate: format!("sha256:{}", "0".repeat(64)).parse().unwrap(),
        snapshot: None,
        processes: None,
        accepted: None,
        tokens: 0,
        metrics: BTreeMap::new(),
        file: String::new(),
    };
    CellResult {
        version: Version,
        cell: Cell { task, domain, agent: "a".into(), mode, repeat: 1, inputs: String::new() },
        run: String::new(),
        rewards: rewards.into(),
        loops: vec![graded; rewards.len()],
        usage: Usage { input: tokens, ..Usage::default() },
        seconds: 0.0,
        stop: String::new(),
    }
}

fn summary(results: impl IntoIterator<Item = CellResult>) -> MatrixSummary {
    MatrixSummary::new(PathBuf::new(), results.into_iter().collect(), Vec::new(), Vec::new(), 1.0)
}

#[test]
fn the_papers_scores_and_tokens_give_its_gains_per_million_tokens() {
    let summary = summary([
        result("t", Hoh, &[0.5971, 0.6484, 0.7152], 8_410_000),
        result("t", Vanilla, &[0.4958], 2_590_000),
        result("t", Continuation, &[0.4958, 0.5499, 0.5824], 6_330_000),
    ]);
    let gains = summary.pairs.iter().filter(|pair| pair.baseline == "vanilla");
    let gains =
        gains.map(|p| format!("{} {:.2}", p.arm, p.points_per_extra_million_tokens.unwrap()));
    assert_eq!(gains.collect::<Vec<_>>(), ["continuation 2.32", "hoh 3.77"]);
}

#[test]
fn dominance_weighs_domains_alike_and_counts_a_tie_as_half() {
    //       rewards          points of two games each
    // a1   .2  .5  .9        0     .5    1
    // a2   .4  .4  .1        .75   .75   0
    // b1   .3  .6  .6        0     .75   .75
    //            domain a    .375  .625  .5
    //            both        .1875 .6875 .625
    let table = [("a1", [0.2, 0.5, 0.9]), ("a2", [0.4, 0.4, 0.1]), ("b1", [0.3, 0.6, 0.6])];
    let summary = summary(table.into_iter().flat_map(|(task, rewards)| {
        let modes = [Vanilla, Continuation, Hoh].into_iter().zip(rewards);
        modes.map(move |(mode, reward)| result(task, mode, &[reward], 0))
    }));
    let dominance: Vec<_> = summary.arms.iter().map(|arm| arm.dominance.unwrap()).collect();
    assert_eq!(dominance, [0.1875, 0.6875, 0.625]);
    let pair = &summary.pairs[1];
    assert_eq!(
        (&*pair.arm, pair.wins, pair.ties, &pair.worse[..]),
        ("hoh", 2, 0, &["a2".into()][..])
    );
    assert_eq!(pair.points_per_extra_million_tokens, None);
}

#[test]
fn a_task_counts_once_and_a_run_that_stopped_keeps_its_last_reward() {
    let summary = summary([
        result("a", Hoh, &[1.0], 0),
        result("b", Hoh, &[0.0, 1.0], 0),
        result("b", Hoh, &[0.5, 0.0], 0),
    ]);
    let means: Vec<_> = summary.arms[0].rewards.iter().map(|reward| reward.mean).collect();
    assert_eq!(means, [0.625, 0.75]);
    assert_eq!(summary.declines.iter().map(|d| (d.best, d.last)).collect::<Vec<_>>(), [(0.5, 0.0)]);
}

#[test]
fn a_difference_uses_only_the_tasks_that_both_arms_have() {
    let results = [("a", Vanilla, 0.25), ("a", Hoh, 0.5), ("b", Hoh, 1.0)];
    let summary = summary(results.map(|(task, mode, reward)| result(task, mode, &[reward], 0)));
    assert_eq!(summary.pairs[0].difference, Estimate { mean: 0.25, interval: None });
}

#[test]
fn the_interval_of_many_coin_tosses_is_the_textbooks() {
    let tosses: Vec<f64> = (0..400).map(|toss| f64::from(toss % 2)).collect();
    let [low, high] = Estimate::of(&tosses).unwrap().interval.unwrap();
    let margin = 1.96 * 0.5 / 20.0;
    assert!((low - (0.5 - margin)).abs() < 0.005 && (high - (0.5 + margin)).abs() < 0.005);
}

#[test]
fn a_name_stays_text_in_every_form() {
    let name = "=<script>\x1b,\"";
    let summary = summary([result(name, Vanilla, &[1.0], 1), result(name, Hoh, &[1.0, 0.0], 2)]);
    let page = summary.page().unwrap();
    let csv = summary.csv().unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("NaN"));
    assert!(csv.contains(r#""'=<script>\u{1b},""","#), "{csv}");
    assert!(summary.tables().iter().all(|table| !table.to_string().contains('\x1b')));
}
