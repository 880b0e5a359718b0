//! The folders in which the search before a run found nothing. One whose stamp is the same after the
//! run has the same names, and need not be listed again.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::store::stamps::{self, Stamp};

const ZFS_SUPER_MAGIC: u32 = 0x2fc1_2fc1;

/// The file systems that move a folder's ctime whenever its names change. A network's or FUSE's may not.
const KEEP_TIMES: [u32; 7] = [
    libc::EXT4_SUPER_MAGIC as u32,
    libc::XFS_SUPER_MAGIC as u32,
    libc::BTRFS_SUPER_MAGIC as u32,
    libc::F2FS_SUPER_MAGIC as u32,
    ZFS_SUPER_MAGIC,
    libc::TMPFS_MAGIC as u32,
    libc::OVERLAYFS_SUPER_MAGIC as u32,
];

#[derive(Debug, Clone)]
pub(super) struct QuietFolder {
    pub(super) stamp: Stamp,
    pub(super) folders: Vec<OsString>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct QuietFolders(pub(super) HashMap<OsString, QuietFolder>);

impl QuietFolders {
    /// The names of the folders in `path`, if it was quiet and has not changed.
    pub(super) fn folders_in(&self, path: &Path) -> Option<&[OsString]> {
        let known = self.0.get(path.as_os_str())?;
        (stamp_of(path)? == known.stamp).then_some(&known.folders)
    }
}

/// Gives the stamps that any later change is sure to move.
pub(super) struct Stamper {
    start: i64,
    devices: Vec<i64>,
}

impl Stamper {
    pub(super) fn new(roots: &[PathBuf]) -> Self {
        let keeps_times = |root: &&PathBuf| {
            rustix::fs::statfs(*root).is_ok_and(|it| KEEP_TIMES.contains(&(it.f_type as u32)))
        };
        let stamps = roots.iter().filter(keeps_times).filter_map(|root| stamp_of(root));
        Self { start: stamps::now(), devices: stamps.map(|stamp| stamp.identity()[0]).collect() }
    }

    /// Call this before the folder is listed.
    pub(super) fn stamp(&self, folder: &Path) -> Option<Stamp> {
        let stamp = stamp_of(folder)?;
        let is_settled = stamp.if_settled(self.start) == stamp;
        (is_settled && self.devices.contains(&stamp.identity()[0])).then_some(stamp)
    }
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    rustix::fs::lstat(path).ok().map(|status| Stamp::of(&status))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;
    use crate::policy::guards::walk::Walk;

    const NAMES: [&str; 8] = ["a", "b", "c", ".git", "HEAD", "objects", "refs", ".envrc"];

    fn edit(top: &Path, random: &mut fastrand::Rng) {
        let mut path = || {
            let mut path = top.to_owned();
            path.extend((0..random.usize(..3)).map(|_| NAMES[random.usize(..3)]));
            path.join(NAMES[random.usize(..NAMES.len())])
        };
        let (one, other) = (path(), path());
        // Many of these fail, as when a file is in the way.
        _ = match random.usize(..8) {
            0..4 => fs::create_dir_all(one),
            4 => fs::write(one, "ref: refs/heads/main\n"),
            5 => fs::write(one, "no head"),
            6 => fs::rename(one, other),
            _ => std::os::unix::fs::symlink(other, one),
        };
    }

    fn found_after(roots: &[PathBuf], quiet: &QuietFolders) -> [Vec<PathBuf>; 4] {
        let found = Walk::after(roots, 0, quiet).run().unwrap();
        [found.entries, found.git_folders, found.unknown, found.unasked].map(|mut paths| {
            paths.sort();
            paths
        })
    }

    #[test]
    fn a_search_that_skips_quiet_folders_finds_what_a_whole_one_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let trees: Vec<_> = (0..200).map(|_| tempfile::tempdir().unwrap()).collect();
        for tree in &trees {
            (0..25).for_each(|_| edit(tree.path(), &mut random));
        }
        std::thread::sleep(Duration::from_millis(50));
        let mut skipped = 0;
        for tree in &trees {
            let roots = [tree.path().to_owned()];
            let quiet = Walk::before(&roots, [].iter()).run().unwrap().quiet;
            (0..6).for_each(|_| edit(tree.path(), &mut random));
            assert_eq!(found_after(&roots, &quiet), found_after(&roots, &QuietFolders::default()));
            skipped += quiet.0.keys().filter_map(|path| quiet.folders_in(path.as_ref())).count();
        }
        assert!(skipped > 200, "{skipped}");
    }
}
