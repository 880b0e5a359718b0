//! What a loop or a run changed, as diffs of a bounded size.

use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use super::patch::text_of;
use crate::Result;
use crate::checkpoint::{Lasting, RunsOnHost};
use crate::proof::Code;
use crate::store::history::{Blobs, Node};
use crate::store::{Candidate, CandidateId, Change, ChangeKind, Kind, Store, diff};
use crate::text::printable;

const FILES: usize = 100;
const LARGEST_FILE: u64 = 256 << 10;
const LINES_OF_A_FILE: usize = 400;
const LONGEST_LINE: usize = 400;
/// For the whole page.
pub(super) const LINES: usize = 30_000;

#[derive(Default, Serialize)]
pub(super) struct Changes {
    /// A line for each repository whose data changed.
    repositories: Vec<String>,
    /// A line for each file that can run on the host, and each change that no undo reverts.
    warnings: Vec<String>,
    files: Vec<File>,
    /// Files past the limit.
    more: usize,
    /// Why there are none.
    problem: Option<String>,
}

#[derive(Serialize)]
struct File {
    path: String,
    kind: ChangeKind,
    lines: Vec<Line>,
    /// Whether it has code that no claim or check noticed.
    untested: bool,
    /// Whether the diff is left out, in whole or in part.
    cut: bool,
}

#[derive(Serialize)]
struct Line {
    text: String,
    untested: bool,
}

/// `room` is how many lines the page still takes.
pub(super) fn between(
    store: &Store,
    old: CandidateId,
    new: CandidateId,
    untested: &[Code],
    room: &mut usize,
) -> Changes {
    // A run that was copied here has no candidates, and the rest of its page is still of use.
    read(store, old, new, untested, room)
        .unwrap_or_else(|error| Changes { problem: Some(error.to_string()), ..Changes::default() })
}

fn read(
    store: &Store,
    old: CandidateId,
    new: CandidateId,
    untested: &[Code],
    room: &mut usize,
) -> Result<Changes> {
    let old = store.candidate(old.to_string())?;
    let new = store.candidate(new.to_string())?;
    let mut changes = diff(&old, &new);
    changes.retain(|change| {
        [&old, &new].iter().flat_map(|tree| tree.kind_at(&change.path)).any(|it| it != Kind::Folder)
    });
    let more = changes.split_off(changes.len().min(FILES)).len();
    let mut files = Vec::new();
    for change in changes {
        let text = |tree: &Candidate| -> Result<Option<String>> {
            if tree.kind_at(&change.path).is_none() {
                return Ok(Some(String::new()));
            }
            let bytes = tree.read(&change.path, LARGEST_FILE)?.filter(|bytes| !bytes.contains(&0));
            Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()))
        };
        files.push(file(&change, untested, room, || Ok(text(&old)?.zip(text(&new)?)))?);
    }
    Ok(Changes { files, more, ..Changes::default() })
}

pub(super) fn of_run(
    changes: &crate::checkpoint::Changes,
    on_host: &RunsOnHost,
    blobs: &Blobs,
    room: &mut usize,
) -> Result<Changes> {
    let is_file = |node: &&Node| !node.is_folder();
    let mut pairs = changes.paths.iter().filter(|pair| {
        pair.has_same_content() || pair.old.iter().chain(&pair.new).any(|node| is_file(&node))
    });
    let mut files = Vec::new();
    for pair in pairs.by_ref().take(FILES) {
        let text =
            |node: Option<&Node>| text_of(node.filter(is_file), &pair.path, blobs, LARGEST_FILE);
        files.push(file(&pair.change(), &[], room, || {
            Ok(text(pair.old.as_ref())?.zip(text(pair.new.as_ref())?))
        })?);
    }
    let repositories = changes.repositories.iter().map(ToString::to_string).collect();
    let mut warnings = on_host.warnings();
    warnings.extend(changes.lasting.iter().take(FILES).map(Lasting::in_full));
    Ok(Changes { repositories, warnings, files, more: pairs.count(), problem: None })
}

/// `texts` gives the old and the new one, if both are text.
fn file(
    change: &Change,
    untested: &[Code],
    room: &mut usize,
    texts: impl FnOnce() -> Result<Option<(String, String)>>,
) -> Result<File> {
    let path = printable(&change.path);
    let untested: Vec<&Code> = untested.iter().filter(|code| code.path == path).collect();
    let mut lines = Vec::new();
    let mut cut = true;
    if *room > 0
        && let Some((before, after)) = texts()?
    {
        lines = patch(&before, &after, &untested);
        let shown = LINES_OF_A_FILE.min(*room);
        cut = lines.len() > shown;
        lines.truncate(shown);
        *room -= lines.len();
    }
    Ok(File { path, kind: change.kind, lines, untested: !untested.is_empty(), cut })
}

fn patch(before: &str, after: &str, untested: &[&Code]) -> Vec<Line> {
    let is_untested = |index: usize| {
        let number = index as u32 + 1;
        let holds = |code: &&Code| {
            (code.line.unwrap_or(1)..=code.last_line.unwrap_or(u32::MAX)).contains(&number)
        };
        untested.iter().any(holds)
    };
    let diff = TextDiff::configure().timeout(Duration::from_millis(100)).diff_lines(before, after);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(Line { text: hunk.header().to_string(), untested: false });
        for change in hunk.iter_changes() {
            let text = format!("{}{}", change.tag(), change.value().trim_end_matches(['\r', '\n']));
            let text = crate::hoh::excerpt::head(&text, LONGEST_LINE);
            lines.push(Line { text, untested: change.new_index().is_some_and(is_untested) });
            if change.missing_newline() {
                lines.push(Line { text: "\\ No newline at end of file".into(), untested: false });
            }
        }
    }
    lines
}
