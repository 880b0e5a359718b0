//! Reads an overlay's upper layer for changes to what lies beneath it.
//!
//! The kernel copies a file up before it can be changed, and leaves a mark where one was removed.
//! Either stays though the bytes are put back, which equal hashes would not show.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::OFlags;

use crate::Result;
use crate::error::Context;
use crate::store::{Folder, Kind};

/// The mode of every folder in a view.
const FOLDER_MODE: u32 = 0o755;

/// `kind_at` tells what the lower layers hold. Only their folders are entered, so nothing that the
/// command added is followed, however deep it goes.
pub(super) fn find(upper: &Path, kind_at: &dyn Fn(&Path) -> Option<Kind>) -> Result<Vec<PathBuf>> {
    let mut changed = Vec::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(path) = folders.pop() {
        let folder: PathBuf = upper.join(&path).components().collect();
        let found = folder.symlink_metadata().cannot_at("inspect", &folder)?;
        if !found.is_dir()
            || found.permissions().mode() & 0o7777 != FOLDER_MODE
            || is_opaque(&folder)
        {
            changed.push(if path.as_os_str().is_empty() { ".".into() } else { path });
            continue;
        }
        for entry in fs::read_dir(&folder).cannot_at("inspect", &folder)? {
            let path = path.join(entry.cannot_at("inspect", &folder)?.file_name());
            match kind_at(&path) {
                Some(Kind::Folder) => folders.push(path),
                Some(_) => changed.push(path),
                None => {}
            }
        }
    }
    Ok(changed)
}

/// Whether the command made `path`, or a symlink on the way to it, or shut a folder on the way.
pub(super) fn may_have(upper: &Path, path: &Path) -> bool {
    let flags = OFlags::PATH | OFlags::NOFOLLOW;
    let is_missing = |error: io::Error| {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
    };
    !Folder::open(upper).is_ok_and(|upper| upper.at(path, flags, 0).is_err_and(is_missing))
}

/// Whether a folder was removed and made again, and so hides the one beneath.
fn is_opaque(folder: &Path) -> bool {
    let mark = rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut [0; 1][..]);
    !matches!(mark, Err(rustix::io::Errno::NODATA | rustix::io::Errno::OPNOTSUPP))
}
