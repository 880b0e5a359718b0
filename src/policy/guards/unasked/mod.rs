//! Finds changes to the files that the user's tools will run on the host, unasked.

pub(super) mod known;
pub(super) mod recorded;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use self::known::{Part, Tool};
use super::scan::{Stamp, stamp_of};
use crate::host_path::Folder;
use crate::text::printable;

/// A larger file is compared by its stamp alone. So is every file once the budget is spent.
const LARGEST: u64 = 1 << 20;
const READING_BUDGET: u64 = 16 << 20;
const MOST_NAMED: usize = 8;
const SCRIPT_EXTENSIONS: [&str; 9] = ["sh", "bash", "js", "cjs", "mjs", "ts", "py", "rb", "php"];

/// The state of those files in a workspace, at one moment.
#[derive(Debug, Clone, Default)]
pub(super) struct UnaskedFiles {
    workspace: PathBuf,
    files: BTreeMap<(Tool, PathBuf), State>,
    bytes_read: u64,
}

#[derive(Debug, Clone, PartialEq)]
enum State {
    Content { digest: [u8; 32], is_executable: bool },
    Link(PathBuf),
    Unread(Option<Stamp>),
}

/// Why a path matters.
#[derive(Clone, Copy)]
struct Use<'a> {
    tool: Tool,
    part: Part,
    /// Where the tool runs commands.
    directory: &'a Path,
}

impl UnaskedFiles {
    /// `starts` are the entries of the workspace that have the first name of a known path.
    pub(super) fn read(workspace: &Path, starts: &[PathBuf]) -> Self {
        let mut state = Self { workspace: workspace.to_owned(), ..Self::default() };
        for start in starts.iter().collect::<BTreeSet<_>>() {
            let Some((directory, name)) = start.parent().zip(start.file_name()) else { continue };
            for (rule, path) in known::starting_with(name) {
                let usage = Use { tool: rule.tool, part: rule.part, directory };
                // A link in place of `.vscode` changes all that is in it.
                if start.is_symlink() {
                    state.add_link(start, usage);
                }
                state.add_all(directory.join(path), usage);
            }
        }
        state
    }

    /// One warning for each tool that will run something new.
    pub(super) fn warnings_since(&self, before: &Self) -> Vec<String> {
        let mut changed: BTreeMap<Tool, Vec<String>> = BTreeMap::new();
        for (key @ (tool, path), state) in &self.files {
            if before.files.get(key) != Some(state) {
                let relative = path.strip_prefix(&self.workspace).unwrap_or(path);
                changed.entry(*tool).or_default().push(printable(relative));
            }
        }
        let warning = |(tool, paths): (Tool, Vec<String>)| {
            let mut list = paths[..paths.len().min(MOST_NAMED)].join(", ");
            if paths.len() > MOST_NAMED {
                list += &format!(" and {} more", paths.len() - MOST_NAMED);
            }
            format!("{list} changed, and can run on the host {}: read it first", tool.occasion())
        };
        changed.into_iter().map(warning).collect()
    }

    fn add_all(&mut self, path: PathBuf, usage: Use) {
        let mut waiting = vec![(path, usage)];
        let mut seen = BTreeSet::new();
        while let Some((path, usage)) = waiting.pop() {
            if path.is_symlink() {
                self.add_link(&path, usage);
            }
            let Some(real) = self.real(&path).filter(|real| seen.insert(real.clone())) else {
                continue;
            };
            if real.is_dir() {
                let names = Folder::without_symlinks(&real).and_then(|folder| folder.names());
                let names = names.into_iter().flatten().filter(|name| !known::holds_packages(name));
                waiting.extend(names.map(|name| (real.join(name), usage)));
            } else {
                let scripts = self.add_file(real, usage).into_iter();
                waiting.extend(scripts.map(|path| (path, Use { part: Part::Program, ..usage })));
            }
        }
    }

    /// Where a path leads, if that lies beneath the workspace. Nothing else is read.
    fn real(&self, path: &Path) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        (real.starts_with(&self.workspace) && real != self.workspace).then_some(real)
    }

    fn add_link(&mut self, link: &Path, usage: Use) {
        let target = link.read_link().unwrap_or_default();
        self.files.insert((usage.tool, link.to_owned()), State::Link(target));
    }

    /// Returns the scripts that the file names.
    fn add_file(&mut self, path: PathBuf, usage: Use) -> Vec<PathBuf> {
        let Some(bytes) = self.content(&path) else {
            self.files.insert((usage.tool, path.clone()), State::Unread(stamp_of(&path)));
            return Vec::new();
        };
        let Some(deciding) = deciding_part(bytes, usage.part) else { return Vec::new() };
        let digest = Sha256::digest(&deciding).into();
        let state = State::Content { digest, is_executable: is_executable(&path) };
        self.files.insert((usage.tool, path), state);
        match usage.part {
            Part::Program => Vec::new(),
            Part::Commands | Part::Keys(_) => named_scripts(&deciding, usage.directory),
        }
    }

    fn content(&mut self, path: &Path) -> Option<Vec<u8>> {
        let found = path.symlink_metadata().ok()?;
        if !found.is_file() || found.len() > LARGEST || self.bytes_read > READING_BUDGET {
            return None;
        }
        let folder = Folder::without_symlinks(path.parent()?).ok()?;
        let mut bytes = Vec::new();
        folder.read(path.file_name()?.as_ref()).ok()?.take(LARGEST).read_to_end(&mut bytes).ok()?;
        self.bytes_read += found.len();
        Some(bytes)
    }
}

/// `None` if the file has none of the keys. All of a file that is not plain JSON counts.
fn deciding_part(bytes: Vec<u8>, part: Part) -> Option<Vec<u8>> {
    let Part::Keys(pointers) = part else { return Some(bytes) };
    let Ok(json) = serde_json::from_slice::<Value>(&bytes) else { return Some(bytes) };
    let present = pointers.iter().filter_map(|key| Some(format!("{key} {}\n", json.pointer(key)?)));
    Some(present.collect::<String>().into_bytes()).filter(|text| !text.is_empty())
}

/// The words that are paths of scripts, such as `./lint.sh` or `"$ROOT"/tools/setup.js`.
fn named_scripts(text: &[u8], directory: &Path) -> Vec<PathBuf> {
    let is_script = |path: &PathBuf| {
        let extension = path.extension().unwrap_or_default();
        path.is_file()
            && (SCRIPT_EXTENSIONS.iter().any(|known| extension == *known) || is_executable(path))
    };
    named_paths(text, directory).into_iter().filter(is_script).collect()
}

fn named_paths(text: &[u8], directory: &Path) -> Vec<PathBuf> {
    let text = String::from_utf8_lossy(text);
    let words = text.split(|c: char| !c.is_alphanumeric() && !"._-/@+$".contains(c));
    let words: BTreeSet<&str> = words.filter(|word| word.contains(['.', '/'])).collect();
    let relative = words.into_iter().map(|word| match word.split_once('/') {
        Some((start, rest)) if start.is_empty() || start.starts_with('$') => rest,
        _ => word,
    });
    relative.map(|word| directory.join(word.trim_start_matches('/'))).collect()
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.permissions().mode() & 0o100 != 0)
}
