//! Copies what a Tester left in its evidence folder into the run.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, OFlags};

use super::record::{Evidence, EvidenceFile};
use crate::Result;
use crate::audit::digest;
use crate::error::Context;
use crate::store::Folder;
use crate::text::printable;

const MAX_FILE: u64 = 64 << 20;
const MAX_TOTAL: u64 = 256 << 20;
const MAX_ENTRIES: usize = 1000;
const MAX_PATH: usize = 500;
pub(super) const LIMITS: &str = "1000 entries, 64 MiB of one file, 256 MiB in all, and no links";

/// Copies the files and folders of `from` into `to`, shallowest first. Only a failure to write is
/// an error: what cannot be read, or is past a limit, is skipped and named.
pub(super) fn collect(from: &Path, to: &Path) -> Result<Evidence> {
    fs::create_dir_all(to).cannot_at("create", to)?;
    let mut evidence = Evidence::default();
    let Ok(source) = Folder::open(from) else {
        evidence.skipped.push((String::new(), "is in a folder that cannot be read".into()));
        return Ok(evidence);
    };
    let mut pending = VecDeque::from([PathBuf::new()]);
    let mut entries = 0;
    let mut room = MAX_TOTAL;
    while let Some(path) = pending.pop_front() {
        let name = printable(&path);
        let target = to.join(&path);
        match read(&source, &path, room) {
            Ok(Found::Folder(mut names)) => {
                fs::create_dir_all(&target).cannot_at("create", &target)?;
                if names.len() > MAX_ENTRIES - entries {
                    names.truncate(MAX_ENTRIES - entries);
                    let cause = format!("is missing, or past the limit of {MAX_ENTRIES} entries");
                    evidence.skipped.push((name, cause));
                }
                entries += names.len();
                pending.extend(names);
            }
            Ok(Found::File { bytes, executable }) => {
                let mode = if executable { 0o755 } else { 0o644 };
                (File::options().write(true).create_new(true).mode(mode).open(&target))
                    .and_then(|mut file| file.write_all(&bytes))
                    .cannot_at("write", &target)?;
                let size = bytes.len() as u64;
                room -= size;
                evidence.files.push(EvidenceFile { path: name, sha256: digest(bytes), size });
            }
            Err(cause) => evidence.skipped.push((name, format!("was not collected: {cause}"))),
        }
    }
    Ok(evidence)
}

enum Found {
    Folder(Vec<PathBuf>),
    File { bytes: Vec<u8>, executable: bool },
}

fn read(source: &Folder, path: &Path, room: u64) -> io::Result<Found> {
    let refuse = |cause: &str| Err(io::Error::other(cause));
    if path.as_os_str().len() > MAX_PATH || *printable(path) != *path.as_os_str() {
        return refuse("its name is too long, or is not plain text");
    }
    let status = File::from(source.at(path, OFlags::PATH | OFlags::NOFOLLOW, 0)?).metadata()?;
    if status.is_dir() {
        let mut paths = Vec::new();
        // Two more are `.` and `..`, and one more shows that the limit was passed.
        for entry in Dir::new(source.at(path, OFlags::DIRECTORY, 0)?)?.take(MAX_ENTRIES + 3) {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => paths.push(path.join(OsStr::from_bytes(name))),
            }
        }
        paths.sort();
        Ok(Found::Folder(paths))
    } else if !status.is_file() {
        refuse("it is a link or a special file")
    } else if status.len() > MAX_FILE.min(room) {
        refuse(&format!("the folder keeps {LIMITS}"))
    } else {
        let mut bytes = Vec::new();
        let file = File::from(source.at(path, OFlags::NONBLOCK, 0)?);
        file.take(status.len()).read_to_end(&mut bytes)?;
        Ok(Found::File { bytes, executable: status.mode() & 0o100 != 0 })
    }
}
