//! Gives a candidate the tests and test settings of an earlier one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::files::{FileKind, FileKinds, LARGEST_SOURCE};
use super::language::Language;
use super::parser::Parser;
use super::protocol::{Job, Task, Text};
use super::sections;
use crate::Result;
use crate::store::{Candidate, Change, ChangeKind, Edit, Kind, diff};
use crate::text::printable;

const LISTED: usize = 500;

pub(crate) struct Pinned {
    /// It has the id of the candidate if no test differs.
    pub tree: Candidate,
    /// The files whose tests or test settings differ. Those that were only added come last.
    pub changed: Vec<String>,
    /// Whether a new test stays because the command names it.
    pub keeps_named_test: bool,
}

/// A file that both candidates may have.
struct Versions {
    path: PathBuf,
    old: Vec<u8>,
    new: Vec<u8>,
}

/// A new test that `command` names stays, since the command would fail for want of it.
pub(crate) fn pin(
    parser: &Parser,
    kinds: &FileKinds,
    earlier: &Candidate,
    candidate: &Candidate,
    command: &[u8],
) -> Result<Pinned> {
    let kinds = kinds.within(&[earlier, candidate]);
    let changes = diff(earlier, candidate);
    let of_kind = |wanted: &dyn Fn(FileKind) -> bool| -> Vec<&Change> {
        changes.iter().filter(|change| wanted(kinds.of(&change.path))).collect()
    };
    let build_files = read(earlier, candidate, &of_kind(&|kind| kind == FileKind::Build))?;

    // A build file that has dropped one of the earlier tests decides which run, as a setting does.
    let (narrowed, build_files): (Vec<_>, Vec<_>) =
        build_files.into_iter().partition(|file| has_dropped_a_test(file, &kinds, earlier));
    let mut edits =
        Vec::from_iter(narrowed.into_iter().map(|file| (file.path, Edit::AsIn(earlier.clone()))));
    let mut keeps_named_test = false;
    for change in of_kind(&FileKind::is_pinned) {
        let is_new_test =
            change.kind == ChangeKind::Added && kinds.of(&change.path) == FileKind::Test;
        let is_named = memmem::find(command, change.path.as_os_str().as_encoded_bytes()).is_some();
        keeps_named_test |= is_new_test && is_named;
        if !(is_new_test && (is_named || is_needed_to_build(&change.path, &build_files))) {
            edits.push((change.path.clone(), Edit::AsIn(earlier.clone())));
        }
    }
    for Versions { path, old, new } in &build_files {
        edits.extend(sections::pin(path, old, new).map(|text| (path.clone(), Edit::Write(text))));
    }
    let mut rust = of_kind(&|kind| matches!(kind, FileKind::Source | FileKind::MaybeSource));
    rust.retain(|change| change.path.extension().is_some_and(|extension| extension == "rs"));
    let mut rust_files = read(earlier, candidate, &rust)?;
    let lost = follow_moves(earlier, &rust, &mut rust_files)?;
    edits.extend(pin_inline_tests(parser, rust_files)?);

    let is_file = |path: &&PathBuf| {
        [earlier, candidate].iter().flat_map(|tree| tree.kind_at(path)).any(|it| it != Kind::Folder)
    };
    let mut changed: Vec<&PathBuf> = edits.iter().map(|(path, _)| path).filter(is_file).collect();
    changed.extend(&lost);
    changed.sort_by_key(|path| earlier.kind_at(path).is_none());
    let changed: Vec<String> = changed.into_iter().take(LISTED).map(printable).collect();
    let tree = if edits.is_empty() || changed.is_empty() {
        candidate.clone()
    } else {
        candidate.variant(edits)
    };
    Ok(Pinned { tree, changed, keeps_named_test })
}

/// Those of the changed files that the candidate has. One that is new was empty before.
fn read(earlier: &Candidate, candidate: &Candidate, changes: &[&Change]) -> Result<Vec<Versions>> {
    let paths: Vec<&Path> = changes.iter().map(|change| &*change.path).collect();
    let old = earlier.read_each(&paths, LARGEST_SOURCE)?;
    let new = candidate.read_each(&paths, LARGEST_SOURCE)?;
    let versions = paths.into_iter().zip(old).zip(new).filter_map(|((path, old), new)| {
        Some(Versions { path: path.to_owned(), old: old.unwrap_or_default(), new: new? })
    });
    Ok(versions.collect())
}

/// Whether a build file that is not pinned has come to name this test.
fn is_needed_to_build(test: &Path, build_files: &[Versions]) -> bool {
    let mut unpinned = build_files.iter().filter(|file| !sections::has_test_settings(&file.path));
    unpinned.any(|file| mentions(&file.new, test) > mentions(&file.old, test))
}

fn has_dropped_a_test(build_file: &Versions, kinds: &FileKinds, earlier: &Candidate) -> bool {
    let Versions { path, old, new } = build_file;
    let files = earlier.walk().filter(|entry| entry.kind.is_file());
    let mut tests = files.filter(|entry| kinds.of(&entry.path) == FileKind::Test);
    !sections::has_test_settings(path)
        && tests.any(|test| mentions(old, &test.path) > 0 && mentions(new, &test.path) == 0)
}

/// How often a build file names a test. A pattern rule makes `test_sum.c` of `sum`.
fn mentions(text: &[u8], test: &Path) -> usize {
    let stem = test.file_stem().unwrap_or_default().to_string_lossy();
    let name = stem.trim_start_matches("test").trim_end_matches("test").trim_matches(['_', '-']);
    let name = if name.len() < 2 { &stem[..] } else { name };
    memmem::find_iter(text, name).count()
}

/// Gives the tests of each removed file to the new file that has most of its lines. Those that no
/// file takes cannot run without their code, and are returned.
fn follow_moves(
    earlier: &Candidate,
    changes: &[&Change],
    files: &mut [Versions],
) -> Result<Vec<PathBuf>> {
    fn lines(text: &[u8]) -> HashSet<&[u8]> {
        text.split(|&byte| byte == b'\n')
            .map(<[u8]>::trim_ascii)
            .filter(|line| line.len() > 1)
            .collect()
    }
    let removed = changes.iter().filter(|change| change.kind == ChangeKind::Removed);
    let removed: Vec<&Path> = removed.map(|change| &*change.path).collect();
    let mut lost = Vec::new();
    for (path, text) in removed.iter().zip(earlier.read_each(&removed, LARGEST_SOURCE)?) {
        let Some(text) = text.filter(|text| memmem::find(text, b"test]").is_some()) else {
            continue;
        };
        let old_lines = lines(&text);
        let as_directory = path.with_extension("").join("mod.rs");
        let likeness = |file: &Versions| {
            let is_same_module =
                file.path == as_directory || file.path.with_extension("").join("mod.rs") == *path;
            (is_same_module, lines(&file.new).intersection(&old_lines).count())
        };
        let new_files = files.iter_mut().filter(|file| file.old.is_empty());
        let best =
            new_files.map(|file| (likeness(file), file)).max_by_key(|(likeness, _)| *likeness);
        match best.filter(|((is_same_module, shared), _)| {
            *is_same_module || shared * 4 >= old_lines.len()
        }) {
            Some((_, file)) => file.old = text,
            None => lost.push(path.to_path_buf()),
        }
    }
    Ok(lost)
}

/// Rust keeps tests in the files of the code that they test.
fn pin_inline_tests(parser: &Parser, files: Vec<Versions>) -> Result<Vec<(PathBuf, Edit)>> {
    let job = |file: &Versions| Job {
        language: Language::Rust,
        text: Text(file.new.clone()),
        task: Task::TakeTests(Text(file.old.clone())),
    };
    let answers = parser.run(&files.iter().map(job).collect::<Vec<_>>())?;
    let edits = files.into_iter().zip(answers).filter_map(|(file, answer)| {
        let Text(text) = answer?;
        (text != file.new).then_some((file.path, Edit::Write(text)))
    });
    Ok(edits.collect())
}
