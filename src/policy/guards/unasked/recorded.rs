//! The same files, in a record of the workspace instead of on disk. Paths start at the workspace.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::known::{self, Part};
use super::{LARGEST, READING_BUDGET, SCRIPT_EXTENSIONS, Use, deciding_part, named_paths};

const MOST_LINKS: usize = 40;

pub(crate) trait Record {
    fn children(&self, path: &Path) -> Vec<PathBuf>;
    fn link_target(&self, path: &Path) -> Option<&Path>;
    fn is_executable(&self, path: &Path) -> bool;
    /// `None` if it is no file, or is larger.
    fn read(&self, path: &Path, limit: u64) -> Option<Vec<u8>>;
}

/// Those of the `changed` paths that a tool will run, each with the occasion.
pub(crate) fn runs_unasked(
    workspace: &Path,
    [old, new]: [&impl Record; 2],
    changed: &BTreeSet<&Path>,
) -> BTreeSet<(PathBuf, &'static str)> {
    let starts = starts(new);
    let mut waiting = Vec::new();
    for (directory, name) in starts.iter().filter_map(|it| it.parent().zip(it.file_name())) {
        for (rule, path) in known::starting_with(name) {
            let usage = Use { tool: rule.tool, part: rule.part, directory };
            waiting.push((directory.join(path), usage));
        }
    }
    let mut found = BTreeSet::new();
    let mut seen = BTreeSet::new();
    let mut bytes_read = 0;
    while let Some((path, usage)) = waiting.pop() {
        let mut mark = |path: &Path| {
            if changed.contains(path) {
                found.insert((path.to_owned(), usage.tool.occasion()));
            }
        };
        let Some(real) = follow(workspace, new, &path, &mut mark) else { continue };
        let is_program = matches!(usage.part, Part::Program);
        if !seen.insert((usage.tool, is_program, real.clone())) {
            continue;
        }
        let mut children = new.children(&real);
        children.retain(|child| !holds_packages(child));
        waiting.extend(children.into_iter().map(|child| (child, usage)));

        let is_read = !is_program && bytes_read <= READING_BUDGET;
        let Some(bytes) = is_read.then(|| new.read(&real, LARGEST)).flatten() else {
            mark(&real);
            continue;
        };
        bytes_read += bytes.len() as u64;
        let Some(deciding) = deciding_part(bytes, usage.part) else { continue };
        let before = old.read(&real, LARGEST).and_then(|bytes| deciding_part(bytes, usage.part));
        if before.as_ref() != Some(&deciding)
            || old.is_executable(&real) != new.is_executable(&real)
        {
            mark(&real);
        }
        let is_script = |path: &PathBuf| {
            let extension = path.extension().unwrap_or_default();
            SCRIPT_EXTENSIONS.iter().any(|known| extension == *known)
                || follow(workspace, new, path, &mut |_| {})
                    .is_some_and(|it| new.is_executable(&it))
        };
        let scripts = named_paths(&deciding, usage.directory).into_iter().filter(is_script);
        waiting.extend(scripts.map(|path| (path, Use { part: Part::Program, ..usage })));
    }
    found
}

fn holds_packages(path: &Path) -> bool {
    path.file_name().is_some_and(known::holds_packages)
}

/// The entries that have the first name of a known path.
fn starts(record: &impl Record) -> Vec<PathBuf> {
    let mut starts = Vec::new();
    let mut waiting = record.children("".as_ref());
    while let Some(path) = waiting.pop() {
        if !holds_packages(&path) && !path.ends_with(".git") {
            waiting.extend(record.children(&path));
        }
        if path.file_name().is_some_and(known::is_first_name) {
            starts.push(path);
        }
    }
    starts
}

/// Where a path leads, if that lies beneath the workspace. `on_link` hears of each link on the way.
fn follow(
    workspace: &Path,
    record: &impl Record,
    path: &Path,
    on_link: &mut impl FnMut(&Path),
) -> Option<PathBuf> {
    let mut path = workspace.join(path);
    'links: for _ in 0..MOST_LINKS {
        let mut real = PathBuf::new();
        let mut parts = path.components();
        while let Some(part) = parts.next() {
            match part {
                Component::ParentDir => _ = real.pop(),
                part => real.push(part),
            }
            let Ok(inside) = real.strip_prefix(workspace) else { continue };
            if let Some(target) = record.link_target(inside) {
                on_link(inside);
                path = real.parent()?.join(target).join(parts.as_path());
                continue 'links;
            }
        }
        return real.strip_prefix(workspace).ok().filter(|_| real != workspace).map(Into::into);
    }
    None
}
