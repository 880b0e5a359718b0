//! Only what exists can be mounted over, so a git folder gets harmless files while a command runs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Result;
use crate::error::Context;
use crate::policy::guards::placeholder;

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Runs share the files, and a lock on their folder. The last to end removes them, together with
/// those that a killed run left.
pub(super) struct Placeholders {
    folder: File,
    names: BTreeSet<&'static str>,
}

impl Placeholders {
    pub(super) fn make(path: &Path, names: &BTreeSet<&'static str>) -> Result<Self> {
        let folder = open(CWD, path, OFlags::DIRECTORY).cannot_at("protect", path)?;
        share(&folder).cannot_at("lock", path)?;
        let made = Self { folder, names: names.clone() };
        for name in names {
            made.add(name.as_ref(), placeholder(name)).cannot_at("protect", path.join(name))?;
        }
        Ok(made)
    }

    /// Makes a file, or with no content a folder, unless something has its name.
    fn add(&self, name: &Path, content: Option<&[u8]>) -> io::Result<()> {
        match open(&self.folder, name, OFlags::PATH) {
            Err(Errno::NOENT) => {}
            found => return Ok(found.map(drop)?),
        }
        let above = Path::new(".").join(name.parent().unwrap_or(name));
        self.add(&above, None)?;
        let folder = open(&self.folder, &above, OFlags::DIRECTORY)?;
        let like = folder.metadata()?;
        let name = Path::new(name.file_name().unwrap_or_default());
        let mode =
            Mode::from_raw_mode(like.mode() & if content.is_some() { 0o664 } else { 0o2775 });
        let adopt = |made: &File| {
            // Only root can give a file away, and only root needs to.
            _ = fchown(made, Some(like.uid()), Some(like.gid()));
            _ = rustix::fs::fchmod(made, mode);
        };
        let made = match content {
            None => rustix::fs::mkdirat(&folder, name, mode)
                .and_then(|()| open(&folder, name, OFlags::DIRECTORY))
                .map(|made| adopt(&made)),
            Some(content) => {
                // Git stops at an empty `commondir`, so the file gets its name once it is whole.
                let draft = format!("coldroom-{}.tmp", rustix::thread::gettid().as_raw_pid());
                let remove = || _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty());
                remove();
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(rustix::fs::openat(&folder, &draft, flags, mode)?);
                adopt(&file);
                file.write_all(content).inspect_err(|_| remove())?;
                let named = match rustix::fs::renameat_with(
                    &folder,
                    &draft,
                    &folder,
                    name,
                    RenameFlags::NOREPLACE,
                ) {
                    // NFS has no such rename, and FAT has no links.
                    Err(Errno::INVAL) => {
                        rustix::fs::linkat(&folder, &draft, &folder, name, AtFlags::empty())
                    }
                    named => named,
                };
                remove();
                named
            }
        };
        match made {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made?),
        }
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let Some(content) = placeholder(name) else { return Ok(()) };
        let (above, name) = name.rsplit_once('/').unwrap_or((".", name));
        let folder = open(&self.folder, above.as_ref(), OFlags::DIRECTORY)?;
        let mut held = Vec::new();
        open(&folder, name.as_ref(), OFlags::NONBLOCK)?.take(8).read_to_end(&mut held)?;
        if held == content {
            rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
        }
        Ok(())
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        if self.folder.try_lock().is_ok() {
            self.names.iter().for_each(|name| _ = self.remove(name));
        }
        // A child that another thread has just forked may still hold the descriptor.
        _ = self.folder.unlock();
    }
}

/// Waits out a run that is removing the files, but not a command that holds the lock for ever.
fn share(folder: &File) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match folder.try_lock_shared().map_err(io::Error::from) {
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock && start.elapsed() < LONGEST_WAIT =>
            {
                thread::sleep(Duration::from_millis(1));
            }
            locked => return locked,
        }
    }
}

fn open(from: impl AsFd, path: &Path, flags: OFlags) -> Result<File, Errno> {
    let flags = flags | OFlags::CLOEXEC;
    rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(File::from)
}
