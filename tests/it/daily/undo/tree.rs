//! Every byte and mode of a directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub mode: u32,
    pub content: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Tree(pub BTreeMap<PathBuf, Entry>);

impl Tree {
    pub fn of(top: &Path) -> Self {
        let mut tree = Self::default();
        tree.add(top, PathBuf::new());
        tree
    }

    fn add(&mut self, path: &Path, name: PathBuf) {
        let status = path.symlink_metadata().unwrap();
        let mode = status.mode();
        let needed = if status.is_dir() { 0o500 } else { 0o400 };
        let set_mode = |new| {
            if mode & needed != needed {
                fs::set_permissions(path, Permissions::from_mode(new)).unwrap();
            }
        };
        set_mode(mode | needed);
        let mut content = Vec::new();
        if status.is_dir() {
            for entry in path.read_dir().unwrap().map(Result::unwrap) {
                self.add(&entry.path(), name.join(entry.file_name()));
            }
        } else if status.is_symlink() {
            content = path.read_link().unwrap().into_os_string().into_encoded_bytes();
        } else if status.is_file() {
            content = fs::read(path).unwrap();
        }
        set_mode(mode);
        self.0.insert(name, Entry { mode, content });
    }

    pub fn differences(&self, other: &Self) -> BTreeSet<PathBuf> {
        let paths = self.0.keys().chain(other.0.keys());
        paths.filter(|path| self.0.get(*path) != other.0.get(*path)).cloned().collect()
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Self) {
        let mode = |tree: &Self, path| tree.0.get(path).map(|entry| format!("{:o}", entry.mode));
        let differences = self.differences(expected);
        let lines = differences.iter().take(20).map(|path| {
            format!(
                "{path:?} differs: mode {:?}, expected {:?}",
                mode(self, path),
                mode(expected, path)
            )
        });
        assert!(differences.is_empty(), "{}", lines.collect::<Vec<_>>().join("\n"));
    }
}
