//! Names with one `*`, as the files in `policies/` have them. These need no compiling, unlike globs.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) fn matches(pattern: &str, name: &OsStr) -> bool {
    let Some((start, end)) = pattern.split_once('*') else { return name == pattern };
    let rest = name.as_bytes().strip_prefix(start.as_bytes());
    rest.is_some_and(|rest| rest.ends_with(end.as_bytes()))
}

/// The paths that `patterns` name in a directory. The first name of each exists, and may hold a `*`.
pub(super) fn paths_in(directory: &Path, patterns: &[String]) -> Vec<PathBuf> {
    let listed = fs::read_dir(directory).into_iter().flatten().flatten();
    let listed: BTreeSet<OsString> = listed.map(|entry| entry.file_name()).collect();
    let mut paths = Vec::new();
    for pattern in patterns {
        let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
        let start = first.split_once('*').map_or(first, |(start, _)| start);
        let onwards = listed.range(OsString::from(start)..);
        let near = onwards.take_while(|name| name.as_bytes().starts_with(start.as_bytes()));
        for name in near.filter(|name| matches(first, name)) {
            paths.push(directory.join(name).join(rest).iter().collect());
        }
    }
    paths
}
