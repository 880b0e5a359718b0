use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::audit::masker::Masker;
use crate::audit::{Journal, Op, PublicKey, Source, Violation, Violations, verify};
use crate::policy::{Role, Trace};

const SECRET: &str = "made-up/secret+value";

fn traced(journal: &Journal<Value>) -> Violations {
    let masker = Masker::default();
    masker.add(|| vec![SECRET.into()]);
    Violations::with(Role::Developer, Trace::Full, masker, Some(journal.log()), None)
}

fn read(dir: &Path) -> Vec<Line> {
    let mut reader = Reader::new(dir);
    std::iter::from_fn(|| Some(reader.read().unwrap()).filter(|it| !it.is_empty()))
        .flatten()
        .collect()
}

/// What one sandbox leaves on a run's timeline.
fn record(act: impl FnOnce(&Violations)) -> Vec<Line> {
    let store = tempfile::tempdir().unwrap();
    let journal = Journal::create(store.path(), "run").unwrap();
    let violations = traced(&journal);
    act(&violations);
    violations.finish();
    read(journal.dir())
}

fn program(argv: &[&str]) -> Program {
    Program { argv: argv.iter().map(|&word| word.into()).collect(), ..Program::default() }
}

fn ask(timeline: &Timeline, body: &str) -> Timeline {
    let (provider, model) = Default::default();
    let request = Event::ModelRequest { provider, model, prompt: None, cut: false };
    timeline.by(timeline.model_request(request, body.as_bytes()).unwrap())
}

fn denied(target: impl ToString) -> Violation {
    Violation::new(Op::Write, target.to_string(), "a rule", Source::Syscall)
}

#[test]
fn floods_are_counted_stay_within_the_bound_and_push_out_no_violation() {
    let long = "\u{1}".repeat(9000);
    let lines = record(|violations| {
        (0..600).for_each(|_| _ = violations.timeline.exec(program(&[&long])));
        (0..500).for_each(|_| violations.record(denied(&long)));
        violations.record(denied("/app/last"));
    });
    let kept = |is: fn(&Event) -> bool| lines.iter().filter(|line| is(&line.event)).count() as u64;
    let dropped = |wanted| -> u64 {
        let counts = lines.iter().map(|line| match line.event {
            Event::Dropped { kind, count } if kind == wanted => count,
            _ => 0,
        });
        counts.sum()
    };
    assert!(dropped(Kind::Programs) > 0 && dropped(Kind::Repeats) > 0);
    assert_eq!(kept(|it| matches!(it, Event::Exec(_))) + dropped(Kind::Programs), 600);
    assert_eq!(kept(|it| matches!(it, Event::Violation { .. })) + dropped(Kind::Repeats), 501);
    assert!(lines.iter().any(|line| line.event == (&denied("/app/last")).into()));
    assert!(serde_json::to_vec(&lines).unwrap().len() < 26 << 20);
}

#[test]
fn a_program_is_tied_by_its_command_then_by_ancestry_then_by_the_time() {
    record(|violations| {
        let timeline = &violations.timeline;
        let run = |starter, argv: &[&str]| timeline.by(starter).exec(program(argv)).0;
        let link = |cause: Cause| (cause.tool_call, cause.inferred);
        let cli = run(Cause::default(), &["cli"]);
        let reply = ask(timeline, "");
        for (id, command) in [("a", "ls"), ("b", "ls 'my files'"), ("c", "ls")] {
            reply.tool_call("sh".into(), Some(id.into()), json!({"command": command}).to_string());
        }
        // The start, the CLI and the request come before them.
        let [a, b, c] = [4, 5, 6].map(Some);
        assert_eq!(link(run(cli, &["sh", "-c", "git ls-files"])), (None, false));
        let shell = run(cli, &["bash", "-c", "-l", r#"eval 'ls '"'"'my files'"'"'' && pwd"#]);
        assert_eq!(link(shell), (b, false));
        assert_eq!(link(run(shell, &["sh", "-c", "ls"])), (b, false));
        assert_eq!([(); 2].map(|()| run(cli, &["sh", "-lc", "ls"]).tool_call), [a, c]);

        ask(timeline, r#"["a", "b", "cd"]"#);
        assert_eq!(link(run(cli, &["rg"])), (c, true));
        ask(timeline, r#"["c"]"#);
        assert_eq!(link(run(cli, &["rg"])), (None, false));
        assert_eq!(link(run(shell, &["late"])), (b, false));
    });
}

#[test]
fn a_changed_timeline_fails_verification_and_a_torn_one_is_mended_on_resuming() {
    let store = tempfile::tempdir().unwrap();
    let mut journal = Journal::create(store.path(), "loop").unwrap();
    let dir = journal.dir().to_owned();
    let path = dir.join("timeline.jsonl");
    traced(&journal).timeline.exec(program(&["first"]));
    journal.append(&json!(1)).unwrap();
    drop(journal);
    let whole = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, whole.clone() + r#"{"version":1,"ti"#).unwrap();
    assert_eq!(read(&dir).len(), 2);

    let (mut journal, _) = Journal::<Value>::open(store.path(), &dir).unwrap();
    traced(&journal).timeline.exec(program(&["second"]));
    journal.append(&json!(2)).unwrap();
    journal.finish().unwrap();
    assert_eq!(read(&dir).len(), 4);

    let check = || verify::run(&dir, &PublicKey::of(store.path()).unwrap());
    check().unwrap();
    let signed = std::fs::read_to_string(&path).unwrap();
    for (text, fault) in [
        (signed.replace("second", "sekond"), "changed after record 2"),
        (whole.clone(), "changed after record 2"),
        (signed + &whole, "added to after the run finished"),
    ] {
        std::fs::write(&path, text).unwrap();
        assert!(check().unwrap_err().to_string().contains(fault));
    }
    std::fs::remove_file(&path).unwrap();
    assert!(check().unwrap_err().to_string().contains("timeline.jsonl is missing"));
}

#[test]
fn a_kind_of_event_from_a_newer_coldroom_is_passed_over() {
    let line = json!({"version": 1, "time": "2026-01-31T09:30:00Z", "sandbox_id": "a", "id": 1,
                      "role": "tester", "event": "novel", "more": [1]});
    assert!(parse(line.to_string().as_bytes()).unwrap().is_none());
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn no_start_of_a_secret_is_left_where_a_text_is_cut(before in 8150..8200_usize, rest: Vec<String>) {
        let word = "x".repeat(before) + SECRET;
        let argv: Vec<&str> = [word.as_str()].into_iter().chain(rest.iter().map(|it| &**it)).collect();
        let mut event = Event::Exec(program(&argv));
        event.tidy(&crate::policy::secrets::Mask::new(vec![SECRET.into()]));
        let Event::Exec(Program { argv: kept, cut, .. }) = event else { unreachable!() };
        prop_assert!(!kept[0].contains('m') && kept.concat().len() <= 8192);
        prop_assert_eq!(cut, kept.len() < argv.len() || kept.concat().len() < argv.concat().len());
    }
}
