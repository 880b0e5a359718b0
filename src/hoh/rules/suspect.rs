//! Changes that can make tests pass without making the project better.

use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::policy::selection::Patterns;
use crate::text::printable;

const LISTED: usize = 40;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table<T> {
    dependencies: T,
    runners: T,
    tests: T,
}

static TABLE: LazyLock<Table<Patterns>> = LazyLock::new(|| {
    let table: Table<Vec<String>> = crate::policy::built_in(include_str!("suspect.toml"));
    let compile = |globs: &[String]| Patterns::new(globs).expect("a test compiles the table");
    Table {
        dependencies: compile(&table.dependencies),
        runners: compile(&table.runners),
        tests: compile(&table.tests),
    }
});

/// A file that differs. It has no size on the side where it does not exist.
#[derive(Default)]
pub(crate) struct Edit {
    pub old_size: Option<u64>,
    pub new_size: Option<u64>,
}

/// A line for each suspect edit.
pub(crate) fn describe<'a>(edits: impl IntoIterator<Item = (&'a Path, Edit)>) -> Vec<String> {
    let mut found: Vec<_> = edits
        .into_iter()
        .filter_map(|(path, edit)| {
            let within = |patterns: &Patterns| path.ancestors().any(|up| patterns.matches(up));
            let what = match (edit.old_size, edit.new_size) {
                _ if within(&TABLE.dependencies) => return None,
                (_, None) if within(&TABLE.tests) => "test deleted",
                (None, _) if within(&TABLE.runners) => "test configuration added",
                (_, None) if within(&TABLE.runners) => "test configuration deleted",
                _ if within(&TABLE.runners) => "test configuration changed",
                (Some(before), Some(after)) if after < before && within(&TABLE.tests) => {
                    "test shortened"
                }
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
