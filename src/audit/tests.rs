use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use tempfile::TempDir;

use super::journal::{self, Durability, State};
use super::*;
use crate::ErrorKind;
use crate::Result;
use crate::policy::Role;
use crate::store::layout::run::{JOURNAL, VIOLATIONS};

const CANDIDATE: &str = "sha256:00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

struct Run {
    store: TempDir,
    dir: PathBuf,
    receipt: PathBuf,
}

/// Four records, with an evidence folder, a logged violation and a receipt.
fn unfinished() -> (Run, Journal<String>) {
    let store = TempDir::new().unwrap();
    let mut journal = Journal::start(store.path(), "loop", Durability::Unsynced).unwrap();
    let dir = journal.dir().to_owned();
    journal.append(&"one".into()).unwrap();
    fs::create_dir_all(dir.join("evidence/shots")).unwrap();
    fs::write(dir.join("evidence/shots/a.png"), "a").unwrap();
    fs::write(dir.join("evidence/b.log"), "b").unwrap();
    std::os::unix::fs::symlink("b.log", dir.join("evidence/link")).unwrap();
    journal.append_with(&"two".into(), ["evidence"]).unwrap();
    let violations = Violations::new(Role::Tester, Some(journal.log()));
    (0..3).for_each(|_| violations.record(Violation::new(Op::Write, "/a", "no", Source::Syscall)));
    violations.finish();
    journal.append(&"three".into()).unwrap();
    let receipt = journal.receipt(receipt::Kind::Loop, CANDIDATE, &"accepted").unwrap();
    journal.append_with(&"four".into(), [&receipt]).unwrap();
    (Run { store, dir, receipt }, journal)
}

fn finished() -> Run {
    let (run, journal) = unfinished();
    journal.finish().unwrap();
    run
}

impl Run {
    fn key(&self) -> PublicKey {
        PublicKey::of(self.store.path()).unwrap()
    }

    fn verify(&self) -> Result<State> {
        verify::run(&self.dir, &self.key()).map(|intact| intact.state)
    }

    #[track_caller]
    fn fails_with(&self, words: &str) {
        let error = self.verify().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
        assert!(error.to_string().contains(words), "no {words:?} in: {error}");
    }

    fn edit_lines(&self, edit: impl FnOnce(&mut Vec<String>)) {
        let path = self.dir.join(JOURNAL);
        let text = fs::read_to_string(&path).unwrap();
        let mut lines = text.split_inclusive('\n').map(String::from).collect();
        edit(&mut lines);
        fs::write(path, lines.concat()).unwrap();
    }
}

#[test]
fn a_run_is_live_then_interrupted_then_finished() {
    let (run, journal) = unfinished();
    assert_eq!(run.verify().unwrap(), State::Running);
    drop(journal);
    assert_eq!(run.verify().unwrap(), State::Interrupted);
    Journal::<String>::open(run.store.path(), &run.dir).unwrap().0.finish().unwrap();
    assert_eq!(run.verify().unwrap(), State::Finished);
    assert_eq!(log::Reader::new(&run.dir).read().unwrap().violations[0].count, 3);
}

#[test]
fn a_changed_journal_is_named_by_record() {
    type Edit = fn(&mut Vec<String>);
    let edits: [(Edit, &str); 9] = [
        (
            |lines| lines[1] = lines[1].replace("two", "2"),
            "record 2 of 4 in journal.jsonl was edited",
        ),
        (
            |lines| lines[3] = lines[3].replace("four", "4"),
            "record 4 of 4 in journal.jsonl was edited",
        ),
        (|lines| drop(lines.remove(0)), "record 1 of 4 in journal.jsonl is missing"),
        (|lines| drop(lines.remove(2)), "record 3 of 4 in journal.jsonl is missing"),
        (|lines| drop(lines.pop()), "record 4 of 4 in journal.jsonl is missing"),
        (|lines| lines.swap(1, 2), "record 2 of 4 in journal.jsonl is out of order"),
        (|lines| lines[3].truncate(40), "record 4 of 4 in journal.jsonl is cut off"),
        (|lines| lines.push(lines[3].clone()), "line 5 of journal.jsonl was added"),
        (|lines| lines.insert(1, "{}\n".into()), "line 2 of journal.jsonl was added"),
    ];
    for (edit, words) in edits {
        let run = finished();
        run.edit_lines(edit);
        run.fails_with(words);
    }
}

#[test]
fn a_changed_file_is_named() {
    for (script, words) in [
        ("cp evidence/b.log evidence/shots/a.png", "evidence/shots/a.png was changed"),
        ("rm evidence/b.log", "evidence/b.log is missing"),
        ("touch evidence/shots/new", "evidence/shots/new was added"),
        ("ln -sf shots/a.png evidence/link", "evidence/link was changed"),
        ("mv evidence/b.log b; ln -s ../b evidence/b.log", "evidence/b.log was changed"),
        ("rm evidence/b.log; mkfifo evidence/b.log", "evidence/b.log was changed"),
        (": > violations.jsonl", "violations.jsonl was changed"),
        ("echo >> violations.jsonl", "violations.jsonl was added to"),
        ("rm head.json", "head.json is missing"),
    ] {
        let run = finished();
        let mut shell = std::process::Command::new("sh");
        assert!(shell.args(["-ec", script]).current_dir(&run.dir).status().unwrap().success());
        run.fails_with(words);
    }
}

#[test]
fn reopening_discards_the_line_that_the_head_never_counted() {
    for tail in ["{\"version\":1,\"se", "{\"record\":\"never signed\"}\n"] {
        let (run, journal) = unfinished();
        drop(journal);
        run.edit_lines(|lines| lines.push(tail.into()));
        let log = run.dir.join(VIOLATIONS);
        fs::write(&log, fs::read_to_string(&log).unwrap() + "{\"ver").unwrap();
        assert_eq!(run.verify().unwrap(), State::Interrupted);

        let (mut journal, _) = Journal::<String>::open(run.store.path(), &run.dir).unwrap();
        journal.log().dropped(7);
        journal.append(&"five".into()).unwrap();
        journal.finish().unwrap();
        let (entries, _) = journal::read::<String>(&run.dir).unwrap();
        let records: Vec<_> = entries.iter().map(|entry| entry.record.as_str()).collect();
        assert_eq!(records, ["one", "two", "three", "four", "five"]);
        assert_eq!(run.verify().unwrap(), State::Finished);
        assert_eq!(log::Reader::new(&run.dir).read().unwrap().dropped, 7);
    }
}

#[test]
fn a_run_that_is_live_changed_or_foreign_is_not_reopened() {
    let (run, journal) = unfinished();
    let reopen = |store: &Path| Journal::<String>::open(store, &run.dir).err().map(|e| e.kind());
    assert_eq!(reopen(run.store.path()), Some(ErrorKind::Refused));
    drop(journal);
    assert_eq!(reopen(TempDir::new().unwrap().path()), Some(ErrorKind::Corrupt));
    fs::write(run.dir.join("evidence/b.log"), "c").unwrap();
    assert_eq!(reopen(run.store.path()), Some(ErrorKind::Corrupt));
}

#[test]
fn a_receipt_is_found_by_its_candidate_and_imported_only_for_it() {
    let run = finished();
    let other = TempDir::new().unwrap();
    assert_eq!(receipt::of(run.store.path(), CANDIDATE).unwrap(), [run.receipt.as_path()]);
    let bytes = fs::read(&run.receipt).unwrap();
    assert!(receipt::import(other.path(), CANDIDATE.replace('0', "1"), &bytes).is_err());
    let kept = receipt::import(other.path(), CANDIDATE, &bytes).unwrap();
    assert_eq!(receipt::verify(&kept, &run.key()).unwrap().candidate(), CANDIDATE);
    assert_eq!(receipt::of(other.path(), CANDIDATE).unwrap(), [kept]);
}

#[test]
fn one_changed_byte_anywhere_in_a_finished_run_fails() {
    let run = finished();
    let bound = files::digests(&run.dir, "".as_ref()).unwrap();
    let paths = bound.iter().filter(|(_, kind)| kind.starts_with("sha256:"));
    let paths: Vec<PathBuf> = paths.map(|(name, _)| run.dir.join(name)).collect();
    assert_eq!(paths.len(), 6, "the journal, its head, the log, two of evidence and a receipt");
    let key = run.key();
    let statement = || receipt::verify(&run.receipt, &key).map(|it| serde_json::json!(it));
    let signed = statement().unwrap();
    let config = ProptestConfig { cases: 600, ..crate::policy::seeded() };
    proptest!(config, |(path in prop::sample::select(paths), at: prop::sample::Index, flip in 1u8..)| {
        let original = fs::read(&path).unwrap();
        let mut changed = original.clone();
        changed[at.index(original.len())] ^= flip;
        fs::write(&path, changed).unwrap();
        let mut results = vec![verify::run(&run.dir, &key).map(drop)];
        // DSSE does not sign `keyid`, so a receipt by itself may still give what was signed.
        let alone = (path == run.receipt).then(statement);
        let differing = alone.filter(|alone| alone.as_ref().ok() != Some(&signed));
        results.extend(differing.map(|alone| alone.map(drop)));
        fs::write(&path, original).unwrap();
        for result in results {
            prop_assert_eq!(result.map_err(|error| error.kind()), Err(ErrorKind::Corrupt));
        }
    });
    assert_eq!(run.verify().unwrap(), State::Finished);
}
