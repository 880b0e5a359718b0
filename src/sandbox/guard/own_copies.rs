//! Replaces each file that also has a name outside the workspace with a copy of itself, so that no
//! write or `chmod` inside reaches that name. Names in the workspace that shared a file still do.

use std::fs::{File, FileTimes, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, XattrFlags};
use rustix::io::Errno;

use crate::error::Context;
use crate::host_path::{DraftFile, Folder, draft_name};
use crate::policy::guards::SharedFile;
use crate::text::printable;
use crate::{Error, Result, parallel};

const MIB: u64 = 1 << 20;
/// An environment with GPU libraries fits. A data set is better protected than copied.
const MOST_BYTES: u64 = 16 << 30;
/// Up to this much is copied without a word, if it is all a tool's.
const QUIET_BYTES: u64 = 256 * MIB;
/// Tools link files in these only to save space.
const TOOL_DIRECTORIES: [&str; 4] = ["node_modules", "site-packages", ".git", "objects"];
const HELP: &str = "`--protect` that file or its directory, or replace it with a copy yourself";

/// Returns what the user should hear of it.
pub(super) fn make(files: &[SharedFile]) -> Result<Option<String>> {
    // A blueprint may be started more than once.
    let files: Vec<&SharedFile> = files.iter().filter(|file| is_still_shared(file)).collect();
    let Some(largest) = files.iter().max_by_key(|file| file.size) else { return Ok(None) };
    let bytes = files.iter().map(|file| file.size).fold(0, u64::saturating_add);
    refuse_too_much(bytes, &largest.names[0])?;

    let copy_one = |_: &mut (), file: &&SharedFile| match copy(file) {
        // Another run may be doing the same.
        Err(_) if !is_still_shared(file) => Ok(()),
        copied => copied
            .cannot_at("make the workspace's own copy of the hard link", &file.names[0])
            .map_err(|error| error.with_help(HELP)),
    };
    parallel::map(&files, || (), copy_one)?;

    let is_tools =
        |path: &PathBuf| TOOL_DIRECTORIES.iter().any(|name| path.iter().any(|part| part == *name));
    let users = files.iter().map(|file| &file.names[0]).find(|path| !is_tools(path));
    let example = users.or((bytes > QUIET_BYTES).then(|| &largest.names[0]));
    Ok(example.map(|example| {
        let example = printable(example);
        let which = match files.len() {
            1 => format!("{example} was"),
            count if bytes < MIB => format!("{count} files, such as {example}, were"),
            count => format!("{count} files of {} MiB, such as {example}, were", bytes / MIB),
        };
        format!("{which} hard-linked outside the workspace, which now has its own copy")
    }))
}

fn is_still_shared(file: &SharedFile) -> bool {
    let is_same = |status: Metadata| (status.dev(), status.ino()) == file.inode;
    file.names.iter().any(|name| name.symlink_metadata().is_ok_and(is_same))
}

fn refuse_too_much(bytes: u64, largest: &Path) -> Result<()> {
    let disk = rustix::fs::statvfs(largest).cannot_at("examine", largest)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let obstacle = match bytes {
        _ if bytes > MOST_BYTES => "over the limit of 16 GiB",
        _ if bytes > free => "more than the disk has free",
        _ => return Ok(()),
    };
    let message = format!(
        "cannot copy the {} MiB that are hard-linked outside the workspace, which is {obstacle}: the largest file is {}",
        bytes / MIB,
        printable(largest)
    );
    Err(Error::refused(message).with_help(HELP))
}

fn copy(file: &SharedFile) -> io::Result<()> {
    let (first, others) = file.names.split_first().ok_or(Errno::NOENT)?;
    let (folder, name) = locate(first)?;
    let mut original = folder.read(name)?;
    let status = original.metadata()?;
    if (status.dev(), status.ino()) != file.inode {
        return Err(Errno::STALE.into());
    }
    let mut draft = DraftFile::new(&folder, 0o600)?;
    // The kernel shares the blocks where the file system can.
    io::copy(&mut original, &mut draft.file)?;
    copy_attributes(&original, &status, &draft.file)?;
    if !still_has(&folder, name, file)? {
        return Err(Errno::STALE.into());
    }
    draft.replace(name.as_os_str())?;

    for other in others {
        let (other_folder, other_name) = locate(other)?;
        if still_has(&other_folder, other_name, file)? {
            let link = draft_name();
            rustix::fs::linkat(&folder, name, &other_folder, &link, AtFlags::empty())?;
            let replaced = rustix::fs::renameat(&other_folder, &link, &other_folder, other_name);
            _ = rustix::fs::unlinkat(&other_folder, &link, AtFlags::empty());
            replaced?;
        }
    }
    Ok(())
}

fn locate(path: &Path) -> io::Result<(Folder, &Path)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((Folder::without_symlinks(parent)?, name.as_ref()))
}

fn still_has(folder: &Folder, name: &Path, file: &SharedFile) -> io::Result<bool> {
    let status = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok((status.st_dev, status.st_ino) == file.inode)
}

/// All but what gives privileges, since another run could write to the copy meanwhile.
fn copy_attributes(original: &File, status: &Metadata, copy: &File) -> io::Result<()> {
    // Only root can give a file away, and anyone can keep a group of their own.
    _ = fchown(copy, Some(status.uid()), Some(status.gid()))
        .or_else(|_| fchown(copy, None, Some(status.gid())));
    let mut names = vec![0; rustix::fs::flistxattr(original, &mut [0; 0][..]).unwrap_or(0)];
    let length = rustix::fs::flistxattr(original, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0) {
        if name.starts_with(b"user.") || name == b"system.posix_acl_access" {
            let mut value = vec![0; 1 << 16];
            let length = rustix::fs::fgetxattr(original, name, &mut value[..])?;
            rustix::fs::fsetxattr(copy, name, &value[..length], XattrFlags::empty())?;
        }
    }
    rustix::fs::fchmod(copy, Mode::from_raw_mode(status.mode() & 0o777))?;
    copy.set_times(
        FileTimes::new().set_accessed(status.accessed()?).set_modified(status.modified()?),
    )
}
