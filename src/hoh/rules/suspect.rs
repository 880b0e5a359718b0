//! Changes that can make tests pass without making the project better.

use std::path::Path;

use crate::source::{FileKind, FileKinds};
use crate::text::printable;

const LISTED: usize = 40;

/// A file that differs. It has no size on the side where it does not exist.
#[derive(Default)]
pub(crate) struct Edit {
    pub old_size: Option<u64>,
    pub new_size: Option<u64>,
    /// Whether one of its lines was changed or removed.
    pub lost_a_line: bool,
}

/// A line for each suspect edit.
pub(crate) fn describe<'a>(
    kinds: &FileKinds,
    edits: impl IntoIterator<Item = (&'a Path, Edit)>,
) -> Vec<String> {
    let mut found: Vec<_> = edits
        .into_iter()
        .filter_map(|(path, edit)| {
            let is_setting = |kind| matches!(kind, FileKind::TestSettings | FileKind::Build);
            let what = match (kinds.of(path), edit.old_size, edit.new_size) {
                (FileKind::Test, _, None) => "test deleted",
                (FileKind::Test, Some(before), Some(after)) if after < before => "test shortened",
                (FileKind::Test, ..) if edit.lost_a_line => "test edited",
                (kind, None, _) if is_setting(kind) => "test configuration added",
                (kind, _, None) if is_setting(kind) => "test configuration deleted",
                (kind, ..) if is_setting(kind) => "test configuration changed",
                _ => return None,
            };
            Some(format!("{what}: {}", printable(path)))
        })
        .collect();
    if found.len() > LISTED {
        let more = found.split_off(LISTED).len();
        found.push(format!("and {more} more such changes"));
    }
    found
}
