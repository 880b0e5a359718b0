//! Finds the files that may change later and keep their stamps.
//!
//! A write within the same tick of the clock does that. So does a write through a shared mapping to
//! a page that is dirty already, and on tmpfs to any page.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::archive::Source;
use super::scan::{Directory, Entry, Kind};
use crate::Result;
use crate::image::tar_writer::Time;

/// Two ticks of the slowest kernel clock.
const LONGEST_WAIT_MS: u32 = 20;

/// The files that a paused machine has in shared mappings, and perhaps some more.
#[derive(Default)]
pub(crate) struct Mapped {
    /// A file that was copied up shows its first inode's number, so the name counts too.
    names: HashSet<OsString>,
    inodes: HashSet<u64>,
    is_unknown: bool,
}

impl Mapped {
    /// `maps` are the files of proc_pid_maps(5) for each process.
    pub(crate) fn read(maps: &[PathBuf]) -> Self {
        let mut mapped = Self::default();
        mapped.is_unknown = maps.iter().any(|path| mapped.add_all(path).is_err());
        mapped
    }

    fn add_all(&mut self, maps: &Path) -> io::Result<()> {
        for line in BufReader::new(File::open(maps)?).split(b'\n') {
            let line = line?;
            let fields: Vec<&[u8]> = line.splitn(6, |byte| *byte == b' ').collect();
            if let [_, [.., b's'], _, _, inode, path] = fields[..] {
                let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
                self.names.extend(Path::new(OsStr::from_bytes(path)).file_name().map(Into::into));
                self.inodes.extend(String::from_utf8_lossy(inode).parse::<u64>());
            }
        }
        Ok(())
    }

    fn may_have(&self, file: &Entry) -> bool {
        self.is_unknown
            || self.inodes.contains(&file.stamp.inode)
            || self.names.contains(&file.name)
            // The kernel writes a newline as `\012`.
            || (!self.names.is_empty() && file.name.as_bytes().contains(&b'\n'))
    }
}

/// Gives a fingerprint to each entry in doubt. The machine must stay paused until this returns.
pub(super) fn fingerprint(
    listing: &mut Directory,
    source: &mut Source,
    mapped: &Mapped,
) -> Result<()> {
    let is_in_memory = rustix::fs::fstatfs(&source.top)
        .is_ok_and(|found| found.f_type == libc::TMPFS_MAGIC as rustix::fs::FsWord);
    let doubts = Doubts { mapped, is_in_memory, now: time_after(listing.last_change()) };
    doubts.visit(Path::new(""), listing, source)
}

struct Doubts<'a> {
    mapped: &'a Mapped,
    is_in_memory: bool,
    /// No later change gets an earlier time.
    now: Time,
}

impl Doubts<'_> {
    fn visit(&self, path: &Path, directory: &mut Directory, source: &mut Source) -> Result<()> {
        for entry in &mut directory.entries {
            if self.covers(entry) {
                entry.fingerprint = Some(source.fingerprint(&path.join(&entry.name), entry)?);
            }
            if let Kind::Directory(inside) = &mut entry.kind {
                self.visit(&path.join(&entry.name), inside, source)?;
            }
        }
        Ok(())
    }

    fn covers(&self, entry: &Entry) -> bool {
        let changed = entry.stamp.changed;
        // Some file systems keep only seconds.
        let is_recent =
            changed >= self.now || changed == Time { seconds: self.now.seconds, nanoseconds: 0 };
        let is_file = matches!(entry.kind, Kind::File);
        is_recent || (is_file && (self.is_in_memory || self.mapped.may_have(entry)))
    }
}

/// The clock that stamps files, once it has passed `last`. If it was set back, it has not.
fn time_after(last: Time) -> Time {
    let now = || {
        let time = clock_gettime(ClockId::RealtimeCoarse);
        Time { seconds: time.tv_sec, nanoseconds: time.tv_nsec as u32 }
    };
    for _ in 0..LONGEST_WAIT_MS {
        if now() > last {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    now()
}
