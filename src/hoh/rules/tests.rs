//! The rules and the folds, on records made by hand.

use std::path::Path;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use serde_json::json;

use super::next_step::{self, Step};
use super::{decision, suspect};
use crate::harness::AgentRole;
use crate::hoh::answer::{Assessment, Development, Plan, PlanRules, Severity};
use crate::hoh::command_run::{CommandRun, CommandStatus};
use crate::hoh::ledger::{IssueChange, IssueStatus, Ledger, RoundResults};
use crate::hoh::prompt::Prompts;
use crate::hoh::record::*;
use crate::hoh::state::{Loop, Round, State};
use crate::hoh::{Config, config};
use crate::policy::{Source, Version};

fn configuration(text: &str) -> Config {
    let config = Config::parse(&Source::new("coldroom.toml", text).unwrap()).unwrap();
    Config { spec: config::Spec::Text("A spec.".into()), ..config }
}

fn state(config: &Config) -> State {
    let start = Start {
        version: Version,
        workspace: "/app".into(),
        agents: Default::default(),
        spec: String::new(),
        initial: format!("sha256:{}", "0".repeat(64)).parse().unwrap(),
        settings: config.settings.clone(),
        snapshot: None,
        note: None,
    };
    State::new(start, SystemTime::UNIX_EPOCH)
}

fn finding(id: &str, run: &str) -> Finding {
    let records = serde_json::from_value(json!([{"run": run, "observation": "seen"}])).unwrap();
    Finding { claim_id: id.into(), claim: id.into(), records, files: vec![], evidence: "e".into() }
}

fn verified(id: &str, run: &str, proof: Proof) -> Judgement {
    let verified = vec![Verified { finding: finding(id, run), proof, proven: true }];
    Judgement { verified, ..Judgement::default() }
}

fn gap(id: &str, severity: Severity) -> Judgement {
    let gap = Gap { finding: finding(id, "x"), severity, rejected: None };
    Judgement { gaps: vec![gap], ..Judgement::default() }
}

fn held(id: &str) -> Replay {
    Replay { held: vec![id.into()], ..Replay::default() }
}

fn regressed(id: &str) -> Replay {
    let status = CommandStatus::ExitCode(1);
    let command = CommandRun { run: "x".into(), status, duration_ms: 0, output: String::new() };
    let failure = ReplayFailure {
        claim_id: id.into(),
        claim: id.into(),
        since: 2,
        command,
        changed_tests: vec![],
    };
    Replay { regressions: vec![failure], ..Replay::default() }
}

fn enter(ledger: &mut Ledger, index: u32, replay: &Replay, judgement: &Judgement) {
    ledger.enter(index, &results(replay, judgement));
}

fn results<'a>(replay: &'a Replay, judgement: &'a Judgement) -> RoundResults<'a> {
    let rule = Rule::Proven;
    RoundResults {
        rule,
        candidate: None,
        give_up: None,
        checks: &[],
        replay,
        judgement,
        evidence: &[],
    }
}

/// The ledger after `a` was witnessed, and then these loops.
fn ledger(loops: &[(Replay, Judgement)]) -> Ledger {
    let mut ledger = Ledger::default();
    enter(&mut ledger, 1, &Replay::default(), &verified("a", "first", Proof::Witnessed));
    for (index, (replay, judgement)) in (2..).zip(loops) {
        enter(&mut ledger, index, replay, judgement);
    }
    ledger
}

#[test]
fn a_replay_closes_no_gap_that_was_seen_while_it_passed() {
    let silent = Judgement::default;
    let seen = || gap("a", Severity::Major);
    let status = |loops: &[_]| ledger(loops).issues[0].status;
    assert_eq!(status(&[(regressed("a"), seen()), (held("a"), silent())]), IssueStatus::Closed);
    assert_eq!(status(&[(held("a"), seen()), (held("a"), silent())]), IssueStatus::Open);
    let both = [(held("a"), seen()), (regressed("a"), silent()), (held("a"), silent())];
    assert_eq!(status(&both), IssueStatus::Open);
}

#[test]
fn a_tester_cannot_play_a_regression_down() {
    let ledger = ledger(&[(regressed("a"), gap("a", Severity::Note))]);
    assert_eq!(ledger.issues[0].severity, Severity::Major);
}

#[test]
fn a_claim_keeps_its_first_witness_and_its_latest() {
    let again = |run| (held("a"), verified("a", run, Proof::Witnessed));
    let by_file = (held("a"), verified("a", "file", Proof::Attested));
    let ledger = ledger(&[again("second"), again("third"), again("first"), by_file]);
    let witnesses = ledger.claims["a"].witnesses.iter();
    assert_eq!(Vec::from_iter(witnesses.map(|w| &*w.commands[0])), ["first", "third"]);
    assert_eq!(ledger.claims["a"].proof, Proof::Witnessed);
}

#[test]
fn the_same_command_is_a_new_witness_only_with_other_evidence() {
    let mut ledger = Ledger::default();
    let judgement = &verified("a", "make check", Proof::Witnessed);
    for (index, script, expected) in [(1, "old", &[1][..]), (2, "old", &[1]), (3, "new", &[1, 3])] {
        let files = vec![EvidenceFile { path: "t.sh".into(), sha256: script.into(), size: 3 }];
        let evidence = &[&Evidence { folder: "e".into(), files, skipped: vec![] }];
        ledger.enter(index, &RoundResults { evidence, ..results(&held("a"), judgement) });
        let witnesses = ledger.claims["a"].witnesses.iter();
        assert_eq!(Vec::from_iter(witnesses.map(|witness| witness.index)), expected);
    }
}

#[test]
fn a_rollback_reopens_what_only_an_abandoned_candidate_mended() {
    let mended = verified("b", "x", Proof::Witnessed);
    let mut ledger = ledger(&[(held("a"), gap("b", Severity::Minor)), (held("a"), mended)]);
    ledger.roll_back(4, 2);
    assert_eq!(Vec::from_iter(ledger.claims.keys()), ["a"]);
    assert_eq!(ledger.issues[0].history.last().unwrap().change, IssueChange::Reopened);
}

#[test]
fn only_major_and_blocker_gaps_block() {
    use Severity::*;
    for (severity, accepted) in [(Note, true), (Minor, true), (Major, false), (Blocker, false)] {
        let gaps = gap("b", severity).gaps;
        let judgement = Some(Judgement { gaps, ..verified("a", "x", Proof::Witnessed) });
        let round = Round { judgement, ..Round::default() };
        let current = Loop { index: 2, rounds: vec![round], ..Loop::default() };
        let mut state = state(&configuration(""));
        assert_eq!(decision::decide(&state, &current).accepted, accepted, "{severity}");

        // The same, where only an earlier Tester spoke of it.
        enter(&mut state.ledger, 1, &Replay::default(), &gap("c", severity));
        let judgement = Some(verified("a", "x", Proof::Witnessed));
        let current = Loop { rounds: vec![Round { judgement, ..Round::default() }], ..current };
        assert_eq!(decision::decide(&state, &current).accepted, accepted, "{severity}");
    }
}

#[test]
fn the_same_command_on_another_candidate_is_a_new_witness_but_not_in_a_run_of_0_1_0() {
    for (rule, expected) in [(Rule::Proven, &[1, 3][..]), (Rule::Release010, &[1])] {
        let mut ledger = Ledger::default();
        let judgement = verified("a", "make check", Proof::Witnessed);
        for index in 1..=3 {
            let candidate = format!("sha256:{index:064}").parse().ok();
            ledger
                .enter(index, &RoundResults { rule, candidate, ..results(&held("a"), &judgement) });
        }
        let witnesses = ledger.claims["a"].witnesses.iter();
        assert_eq!(Vec::from_iter(witnesses.map(|witness| witness.index)), expected);
    }
}

#[test]
fn budgets_count_input_and_output_and_no_time_between_a_kill_and_a_resume() {
    let config = configuration("[budget]\ntokens = 100\ntime = '1h'");
    let mut state = state(&config);
    let hour = Duration::from_secs(3600);
    let resumed = Event::Resumed { settings: config.settings, spec: String::new(), note: None };
    state.apply(resumed, SystemTime::UNIX_EPOCH + 9 * hour);
    state.usage.input = 90;
    state.usage.cached = 90;
    state.usage.output = 9;
    assert!(matches!(next_step::next(&state), Step::Open { index: 1, .. }));
    state.usage.output += 1;
    assert_eq!(next_step::next(&state), Step::Stop(Stop::Budget(BudgetKind::Tokens)));
}

#[test]
fn a_resume_keeps_the_flags_loops_until_the_file_changes() {
    let mut first = configuration("loops = 3").settings;
    first.override_loops(Some(50), None);
    for (file, flag, expected) in [(3, None, 50), (3, Some(60), 60), (70, None, 70)] {
        let mut settings = configuration(&format!("loops = {file}")).settings;
        settings.override_loops(flag, Some(&first));
        assert_eq!(settings.loops, expected);
    }
}

#[test]
fn prompts_stay_bounded_and_say_where_the_rest_is() {
    let config = configuration("");
    let prompt = |issues: u32, role| {
        let mut state = state(&config);
        for n in 1000..1000 + issues {
            let open = format!("open-{n}");
            let mended = format!("mended-{n}");
            enter(&mut state.ledger, 1, &Replay::default(), &gap(&open, Severity::Major));
            enter(
                &mut state.ledger,
                1,
                &Replay::default(),
                &verified(&mended, "x", Proof::Witnessed),
            );
        }
        state.apply(Event::Opened { index: 2, origin: None }, SystemTime::UNIX_EPOCH);
        let prompts = Prompts::load(&config).unwrap();
        prompts.render(role, &state, state.current().unwrap(), None).unwrap()
    };
    for role in [AgentRole::Planner, AgentRole::Developer, AgentRole::Tester] {
        let small = prompt(140, role);
        let large = prompt(900, role);
        assert_eq!(small.text.len(), large.text.len());
        assert_eq!(large.text.matches("860 more are left out").count(), 2);
        let whole = String::from_utf8_lossy(&large.files[0].1);
        assert!(whole.contains("open-1899") && whole.contains("mended-1899"));
    }
}

#[test]
fn an_invalid_answer_is_told_what_is_wrong() {
    let claim =
        |id: &str, record| json!({"claim_id": id, "claim": "c", "execution_records": [record]});
    for (claims, words) in [
        (json!([]), "there is no claim"),
        (json!([claim("check:a", json!({}))]), "claim_id` must be"),
        (json!([claim("a", json!({})), claim("a", json!({}))]), "used twice"),
        (json!([claim("a", json!({"type": "command"}))]), "execution_records[0].run` is missing"),
        (json!([claim("a", json!({"run": "a\0"}))]), "NUL"),
        (json!([claim("a", json!({"path": "../x"}))]), "must stay in"),
        (json!([claim("a", json!({"run": "x".repeat(4001)}))]), "the limit is 4000"),
        (json!([{"claim_id": "a", "claim": "c", "severity": "high"}]), "note, minor, major"),
    ] {
        let errors = Assessment::read(&json!({"gap_records": claims}).to_string()).unwrap_err();
        assert!(errors[0].contains(words), "{errors:?}");
    }
    let may_end = PlanRules { may_end: true, can_retire: &|_| false };
    let must_go_on = PlanRules { may_end: false, ..may_end };
    let retire = r#"{"done": true, "retire": [{"claim_id": "check:a", "reason": " "}]}"#;
    assert_eq!(Plan::read(retire, &may_end).unwrap_err().len(), 2);
    assert!(Plan::read(r#"{"done": true}"#, &may_end).is_ok());
    assert!(Plan::read(r#"{"done": true}"#, &must_go_on).is_err());
}

#[test]
fn growing_a_test_or_changing_a_dependency_is_not_suspect() {
    let edits = [
        ("tests/a.py", Some(1), Some(2)),
        ("tests/b.py", Some(2), Some(1)),
        ("node_modules/x/package.json", None, Some(1)),
        ("src/a.py", Some(1), None),
        ("web/vitest.config.ts", Some(1), Some(1)),
    ];
    let edits = edits.map(|(path, old_size, new_size)| {
        (Path::new(path), suspect::Edit { old_size, new_size, lost_a_line: false })
    });
    let found = suspect::describe(&Default::default(), edits);
    assert_eq!(
        found,
        ["test shortened: tests/b.py", "test configuration changed: web/vitest.config.ts"]
    );
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn an_issue_keeps_its_number_and_its_history_alternates(
        loops in prop::collection::vec((0..3u8, 0..4u8), 1..40),
    ) {
        let loops: Vec<_> = (loops.into_iter())
            .map(|(id, what)| match (&*id.to_string(), what) {
                (id, 0) => (Replay::default(), gap(id, Severity::Major)),
                (id, 1) => (Replay::default(), verified(id, "x", Proof::Witnessed)),
                (id, 2) => (regressed(id), Judgement::default()),
                (id, _) => (held(id), Judgement::default()),
            })
            .collect();
        let early = ledger(&loops[..loops.len() / 2]);
        let late = ledger(&loops);
        for (then, now) in early.issues.iter().zip(&late.issues) {
            prop_assert_eq!((then.number, &then.claim_id), (now.number, &now.claim_id));
        }
        for issue in &late.issues {
            for (at, transition) in issue.history.iter().enumerate().skip(1) {
                let expected = [IssueChange::Reopened, IssueChange::Closed][at % 2];
                prop_assert_eq!(transition.change, expected);
            }
            prop_assert_eq!(issue.is_open(), issue.history.len() % 2 == 1);
            prop_assert_eq!(issue.reopened as usize, (issue.history.len() - 1) / 2);
        }
    }
}

#[test]
fn whatever_looks_like_giving_up_is_taken_for_it() {
    let reason = |give_up: serde_json::Value| {
        let message = json!({"summary": "the summary", "give_up": give_up}).to_string();
        Development::read(&message).unwrap().give_up.map(|give_up| give_up.reason)
    };
    assert_eq!(reason(json!({"because": "too_hard", "reason": "why"})).unwrap(), "why");
    assert_eq!(reason(json!("why")).unwrap(), "why");
    assert_eq!(reason(json!({"because": "test_contradicts_spec"})).unwrap(), "the summary");
    assert_eq!(reason(json!(true)).unwrap(), "the summary");
    for nothing in [json!(null), json!(false), json!({}), json!({"because": "", "reason": ""})] {
        assert_eq!(reason(nothing), None);
    }
}
