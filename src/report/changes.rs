//! What a loop changed, as diffs of a bounded size.

use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use crate::Result;
use crate::store::{Candidate, CandidateId, ChangeKind, Kind, Store, diff};
use crate::text::printable;

const FILES: usize = 100;
const LARGEST_FILE: u64 = 256 << 10;
const LINES_OF_A_FILE: usize = 400;
const LONGEST_LINE: usize = 400;
/// For the whole page.
pub(super) const LINES: usize = 30_000;

#[derive(Default, Serialize)]
pub(super) struct Changes {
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
    lines: Vec<String>,
    /// Whether the diff is left out, in whole or in part.
    cut: bool,
}

/// `room` is how many lines the page still takes.
pub(super) fn between(
    store: &Store,
    old: CandidateId,
    new: CandidateId,
    room: &mut usize,
) -> Changes {
    // A run that was copied here has no candidates, and the rest of its page is still of use.
    read(store, old, new, room)
        .unwrap_or_else(|error| Changes { problem: Some(error.to_string()), ..Changes::default() })
}

fn read(store: &Store, old: CandidateId, new: CandidateId, room: &mut usize) -> Result<Changes> {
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
        let mut lines = Vec::new();
        let mut cut = true;
        if *room > 0
            && let Some((before, after)) = text(&old)?.zip(text(&new)?)
        {
            let patch = (TextDiff::configure().timeout(Duration::from_millis(100)))
                .diff_lines(&before, &after)
                .unified_diff()
                .to_string();
            let shown = patch.lines().take(LINES_OF_A_FILE.min(*room));
            lines.extend(shown.map(|line| crate::hoh::excerpt::head(line, LONGEST_LINE)));
            cut = lines.len() < patch.lines().count();
            *room -= lines.len();
        }
        files.push(File { path: printable(&change.path), kind: change.kind, lines, cut });
    }
    Ok(Changes { files, more, problem: None })
}
