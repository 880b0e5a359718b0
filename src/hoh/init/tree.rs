//! The project's files, read as data: no link is followed, and nothing is run.

use std::collections::{BTreeSet, VecDeque};
use std::io::Read;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, statat};

use crate::host_path::Folder;

const MOST_ENTRIES: usize = 200_000;
const LONGEST_FILE: u64 = 1 << 20;
/// Directories of other people's code, and of tools' own state.
const FOREIGN: [&str; 9] = [
    ".git",
    ".hg",
    ".tox",
    ".nox",
    "__pycache__",
    "node_modules",
    "site-packages",
    "third_party",
    "vendor",
];

/// Paths start at the project, and each list has the shallowest first.
pub(super) struct Tree<'a> {
    root: &'a Folder,
    pub(super) files: Vec<String>,
    pub(super) directories: Vec<String>,
    pub(super) links: Vec<String>,
    /// Directories that hold a `pyvenv.cfg`. They are foreign too.
    pub(super) environments: Vec<String>,
    /// Directories that were not entered.
    foreign: Vec<String>,
    known_files: BTreeSet<String>,
    pub(super) is_complete: bool,
}

impl<'a> Tree<'a> {
    pub(super) fn survey(root: &'a Folder) -> Self {
        let mut tree = Self {
            root,
            files: Vec::new(),
            directories: Vec::new(),
            links: Vec::new(),
            environments: Vec::new(),
            foreign: Vec::new(),
            known_files: BTreeSet::new(),
            is_complete: true,
        };
        let mut pending = VecDeque::from([String::new()]);
        while let Some(directory) = pending.pop_front() {
            if tree.files.len() + tree.directories.len() > MOST_ENTRIES {
                tree.is_complete = false;
                break;
            }
            let Ok(folder) = root.folder(directory.as_ref()) else { continue };
            let names = names_in(&folder);
            let holds = |name: &str| names.iter().any(|other| other == name);
            if !directory.is_empty() && holds("pyvenv.cfg") {
                tree.environments.push(directory.clone());
                tree.foreign.push(directory);
                continue;
            }
            if !directory.is_empty() && (holds("conda-meta") || holds("CACHEDIR.TAG")) {
                tree.foreign.push(directory);
                continue;
            }
            for name in &names {
                let Ok(status) = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
                let path = join(&directory, name);
                match FileType::from_raw_mode(status.st_mode) {
                    FileType::Directory if FOREIGN.contains(&name.as_str()) => {
                        tree.foreign.push(path);
                    }
                    FileType::Directory => pending.push_back(path),
                    FileType::RegularFile => tree.files.push(path),
                    FileType::Symlink => tree.links.push(path),
                    _ => {}
                }
            }
            if !directory.is_empty() {
                tree.directories.push(directory);
            }
        }
        tree.known_files = tree.files.iter().cloned().collect();
        tree
    }

    pub(super) fn has(&self, file: &str) -> bool {
        self.known_files.contains(file)
    }

    pub(super) fn has_directory(&self, path: &str) -> bool {
        self.directories.iter().any(|other| other == path)
    }

    /// The files at any depth beneath a directory.
    pub(super) fn beneath(&self, directory: &str) -> impl Iterator<Item = &String> + use<'_> {
        let start = join(directory, "");
        let onwards = self.known_files.range(start.clone()..);
        onwards.take_while(move |file| file.starts_with(&start))
    }

    /// Empty if there is no such file.
    pub(super) fn text(&self, file: &str) -> String {
        text_in(self.root, file)
    }

    /// Whether a file exists and is no text.
    pub(super) fn is_binary(&self, file: &str) -> bool {
        let head = bytes_in(self.root, file, 1024);
        head.contains(&0) || head.starts_with(b"!<arch>\n")
    }

    /// Whether the top `.gitignore` names this very directory.
    pub(super) fn is_ignored(&self, directory: &str) -> bool {
        let text = self.text(".gitignore");
        let mut lines = text.lines().map(|line| {
            line.trim().trim_start_matches("**/").trim_end_matches("/*").trim_matches('/')
        });
        lines.any(|line| line == directory || line == file_name(directory))
    }

    /// Globs that match `name` in the project's own directories, and in no dependency.
    pub(super) fn own_globs(&self, name: &str) -> Vec<String> {
        let dependencies = self.foreign.iter().filter(|path| file_name(path) != "__pycache__");
        let above = dependencies.flat_map(|path| Path::new(path).ancestors().skip(1));
        let mut mixed: BTreeSet<&str> = above.filter_map(Path::to_str).collect();
        mixed.insert("");
        let mut globs = vec![format!("/{name}")];
        for directory in &self.directories {
            if mixed.contains(directory.as_str()) {
                globs.push(format!("{}/{name}", literal(directory)));
            } else if mixed.contains(parent(directory)) && !file_name(directory).contains('.') {
                globs.push(format!("{}/**/{name}", literal(directory)));
            }
        }
        globs
    }
}

/// Sorted, and without those that a configuration could not spell.
pub(super) fn names_in(folder: &Folder) -> Vec<String> {
    let names = folder.names().unwrap_or_default().into_iter().flat_map(|name| name.into_string());
    let mut names = Vec::from_iter(names.filter(|name| !name.contains(char::is_control)));
    names.sort();
    names
}

/// Without a BOM or carriage returns. Empty if there is no such file.
pub(super) fn text_in(folder: &Folder, file: &str) -> String {
    let bytes = bytes_in(folder, file, LONGEST_FILE);
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace('\r', "")
}

fn bytes_in(folder: &Folder, file: &str, most: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    _ = folder.read(file.as_ref()).and_then(|file| file.take(most).read_to_end(&mut bytes));
    bytes
}

pub(super) fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.into() } else { format!("{directory}/{name}") }
}

/// Where a path that the project wrote leads from `directory`, if that is in the project.
pub(super) fn inside(directory: &str, written: &str) -> Option<String> {
    if written.starts_with('/') || written.contains(char::is_control) {
        return None;
    }
    let mut parts = Vec::new();
    for part in directory.split('/').chain(written.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The file's name up to its first dot.
pub(super) fn stem(path: &str) -> &str {
    let name = file_name(path);
    name.split_once('.').map_or(name, |(stem, _)| stem)
}

pub(super) fn extension(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

/// The glob that matches this path alone.
pub(super) fn literal(path: &str) -> String {
    format!("/{}", globset::escape(path).replace('\\', r"\\"))
}

/// One word to a shell.
pub(super) fn quoted(word: &str) -> String {
    if word.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c)) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
