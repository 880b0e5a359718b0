//! Results that appear whole or not at all. A draft is removed when dropped.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::folder::{Folder, draft_name};

pub(crate) struct DraftFile<'a> {
    parent: &'a Folder,
    name: OsString,
    pub(crate) file: File,
}

impl<'a> DraftFile<'a> {
    /// The umask applies to `mode`.
    pub(crate) fn new(parent: &'a Folder, mode: u32) -> io::Result<Self> {
        let name = draft_name();
        let file =
            parent.at(name.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)?;
        Ok(Self { parent, name, file: file.into() })
    }

    /// A rename replaces a link or a FIFO, and does not write through it.
    pub(crate) fn replace(self, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::renameat(self.parent, &self.name, self.parent, name)?)
    }

    /// Fails if `name` is taken.
    pub(crate) fn add(self, name: &OsStr) -> io::Result<()> {
        rename_new(self.parent, &self.name, self.parent, name)
    }
}

impl Drop for DraftFile<'_> {
    fn drop(&mut self) {
        _ = rustix::fs::unlinkat(self.parent, &self.name, AtFlags::empty());
    }
}

/// A private directory, whose entries are moved to its parent once they are complete.
pub(crate) struct DraftFolder<'a> {
    parent: &'a Folder,
    name: OsString,
    pub(crate) folder: Folder,
}

impl<'a> DraftFolder<'a> {
    pub(crate) fn new(parent: &'a Folder) -> io::Result<Self> {
        let name = draft_name();
        rustix::fs::mkdirat(parent, &name, Mode::RWXU)?;
        let folder = parent.folder(name.as_ref())?;
        Ok(Self { parent, name, folder })
    }

    /// Makes `path` and the directories above it.
    pub(crate) fn create_folder(&self, path: &Path) -> io::Result<Folder> {
        let mut folder = self.folder.folder(Path::new(""))?;
        for name in path {
            rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
            folder = folder.folder(name.as_ref())?;
        }
        Ok(folder)
    }

    /// Moves the entry `own` to the parent, in place of what is called `name` there.
    pub(crate) fn replace(self, own: &OsStr, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.folder, own, self.parent, name)?)
    }

    /// Moves every entry to the parent, or none if one's name is taken.
    pub(crate) fn add_all(self) -> io::Result<()> {
        let names = self.folder.names()?;
        for (count, name) in names.iter().enumerate() {
            if let Err(error) = rename_new(&self.folder, name, self.parent, name) {
                for moved in &names[..count] {
                    _ = Folder::remove_in(self.parent, moved);
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

impl Drop for DraftFolder<'_> {
    fn drop(&mut self) {
        _ = Folder::remove_in(self.parent, &self.name);
    }
}

fn rename_new(from: &Folder, old: &OsStr, to: &Folder, new: &OsStr) -> io::Result<()> {
    match rustix::fs::renameat_with(from, old, to, new, RenameFlags::NOREPLACE) {
        // NFS, among others, lacks the flag.
        Err(Errno::INVAL) => match rustix::fs::statat(to, new, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(_) => Err(Errno::EXIST.into()),
            Err(_) => Ok(rustix::fs::renameat(from, old, to, new)?),
        },
        renamed => Ok(renamed?),
    }
}
