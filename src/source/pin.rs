//! Gives a candidate the tests and test settings of an earlier one.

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
}

/// A file that both candidates may have.
struct Versions {
    path: PathBuf,
    old: Vec<u8>,
    new: Vec<u8>,
}

pub(crate) fn pin(
    parser: &Parser,
    kinds: &FileKinds,
    earlier: &Candidate,
    candidate: &Candidate,
) -> Result<Pinned> {
    let kinds = kinds.within(&[earlier, candidate]);
    let changes = diff(earlier, candidate);
    let of_kind = |wanted: &dyn Fn(FileKind) -> bool| -> Vec<&Change> {
        changes.iter().filter(|change| wanted(kinds.of(&change.path))).collect()
    };
    let build_files = read(earlier, candidate, &of_kind(&|kind| kind == FileKind::Build))?;

    let mut edits = Vec::new();
    for change in of_kind(&FileKind::is_pinned) {
        let is_new_test =
            change.kind == ChangeKind::Added && kinds.of(&change.path) == FileKind::Test;
        if !(is_new_test && is_needed_to_build(&change.path, &build_files)) {
            edits.push((change.path.clone(), Edit::AsIn(earlier.clone())));
        }
    }
    for Versions { path, old, new } in &build_files {
        edits.extend(sections::pin(path, old, new).map(|text| (path.clone(), Edit::Write(text))));
    }
    let mut rust = of_kind(&|kind| matches!(kind, FileKind::Source | FileKind::MaybeSource));
    rust.retain(|change| change.path.extension().is_some_and(|extension| extension == "rs"));
    // The tests of a file that is gone may have moved to a new one, and are better run than not.
    if rust.iter().any(|change| change.kind == ChangeKind::Removed) {
        rust.retain(|change| change.kind != ChangeKind::Added);
    }
    edits.extend(pin_inline_tests(parser, read(earlier, candidate, &rust)?)?);

    let is_file = |path: &&PathBuf| {
        [earlier, candidate].iter().flat_map(|tree| tree.kind_at(path)).any(|it| it != Kind::Folder)
    };
    let mut changed: Vec<&PathBuf> = edits.iter().map(|(path, _)| path).filter(is_file).collect();
    changed.sort_by_key(|path| earlier.kind_at(path).is_none());
    let changed: Vec<String> = changed.into_iter().take(LISTED).map(printable).collect();
    let tree = if changed.is_empty() { candidate.clone() } else { candidate.variant(edits) };
    Ok(Pinned { tree, changed })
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
    // A pattern rule makes `test_sum.c` of `sum`.
    let stem = test.file_stem().unwrap_or_default().to_string_lossy();
    let name = stem.trim_start_matches("test").trim_end_matches("test").trim_matches(['_', '-']);
    let stem = if name.len() < 2 { &*stem } else { name }.as_bytes();
    let mentions = |text: &[u8]| memmem::find_iter(text, stem).count();
    let mut unpinned = build_files.iter().filter(|file| !sections::has_test_settings(&file.path));
    unpinned.any(|file| mentions(&file.new) > mentions(&file.old))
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
