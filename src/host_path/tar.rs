//! Packs and unpacks a tree that a running sandbox may be changing. The `tar` crate's own walks go
//! by path, so a directory that became a symlink meanwhile would lead them out of the tree.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps};
use tar::{Archive, Builder, EntryType, Header};

use super::{DraftFolder, Located};

/// The name of what is unpacked, while it is in its draft.
const TOP: &str = "top";

/// Writes an archive that holds `from` under `name`. Links are stored as links.
pub(crate) fn pack(from: &Located, name: &OsStr, out: impl Write) -> io::Result<()> {
    from.require_parent()?;
    let mut archive = Builder::new(out);
    let mut pending = vec![(PathBuf::from(&from.name), PathBuf::from(name))];
    while let Some((path, name)) = pending.pop() {
        let handle = File::from(from.parent.at(&path, OFlags::PATH | OFlags::NOFOLLOW, 0)?);
        let status = handle.metadata()?;
        let mut header = Header::new_gnu();
        header.set_metadata(&status);
        header.set_mtime(status.mtime().max(0) as u64);
        if status.is_dir() {
            archive.append_data(&mut header, &name, io::empty())?;
            for entry in from.parent.folder(&path)?.names()? {
                pending.push((path.join(&entry), name.join(&entry)));
            }
        } else if status.is_symlink() {
            let target = rustix::fs::readlinkat(&handle, "", Vec::new())?;
            archive.append_link(&mut header, &name, OsStr::from_bytes(target.as_bytes()))?;
        } else if status.file_type().is_fifo() {
            archive.append_data(&mut header, &name, io::empty())?;
        } else if !status.is_file() {
            return Err(io::Error::other(format!("{} is a socket or a device", path.display())));
        } else if status.mtime() < 0 {
            archive.append_data(&mut header, &name, from.parent.read(&path)?.take(status.len()))?;
        } else {
            // This keeps holes, but cannot store a time before 1970.
            archive.append_file(&name, &mut from.parent.read(&path)?)?;
        }
    }
    archive.finish()
}

/// Puts what an archive holds under `name` in the place of `to`, whole or not at all. It drops
/// owners and setuid bits, and leaves out FIFOs and devices. The umask applies, and the owner can
/// read and remove everything.
pub(crate) fn unpack(archive: impl Read, name: &Path, to: &Located) -> io::Result<()> {
    to.require_parent()?;
    let draft = DraftFolder::new(&to.parent)?;
    let root = &draft.folder;
    let mut left_out = HashSet::new();
    for entry in Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = rebase(&entry.path()?, name)?;
        let (parent, own) = root.parent(&path)?;
        let mode = entry.header().mode()? & 0o777;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => {
                rustix::fs::mkdirat(parent, own, Mode::from_raw_mode(mode | 0o700))?;
            }
            EntryType::Fifo | EntryType::Char | EntryType::Block => {
                if path == Path::new(TOP) {
                    return Err(io::Error::other(
                        "the source is not a regular file or a directory",
                    ));
                }
                left_out.insert(path);
            }
            EntryType::Symlink => rustix::fs::symlinkat(target, parent, own)?,
            EntryType::Link => {
                let first = rebase(&target, name)?;
                if left_out.contains(&first) {
                    continue;
                }
                let (first_parent, first) = root.parent(&first)?;
                rustix::fs::linkat(first_parent, first, parent, own, AtFlags::empty())?;
            }
            _ => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let mut file = File::from(root.at(&path, flags, mode | 0o400)?);
                // A sparse entry could claim any size, and `tar -c` makes none unasked.
                if entry.header().entry_type() == EntryType::GNUSparse {
                    return Err(io::Error::other("the archive holds a sparse entry"));
                }
                io::copy(&mut entry, &mut file)?;
                let time =
                    Timespec { tv_sec: entry.header().mtime().unwrap_or(0) as i64, tv_nsec: 0 };
                rustix::fs::futimens(
                    &file,
                    &Timestamps { last_access: time, last_modification: time },
                )?;
            }
        }
    }
    draft.replace(TOP.as_ref(), &to.name)
}

/// Where in the draft an archive's entry goes.
fn rebase(path: &Path, name: &Path) -> io::Result<PathBuf> {
    let plain = |path: &Path| -> PathBuf {
        path.components().filter(|part| *part != Component::CurDir).collect()
    };
    match plain(path).strip_prefix(plain(name)) {
        Ok(rest) if rest.components().all(|part| matches!(part, Component::Normal(_))) => {
            Ok(Path::new(TOP).iter().chain(rest).collect())
        }
        _ => Err(io::Error::other(format!("{} was not asked for", path.display()))),
    }
}
