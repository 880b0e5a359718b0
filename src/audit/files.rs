//! Digests of a run's files. A sandbox may have written them, so no link is followed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path};

use sha2::{Digest, Sha256};

use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// The most bytes of a journal, a log or a receipt.
pub(super) const LARGEST_RECORD: u64 = 1 << 30;
/// The most files, and bytes, that one path may bind.
const MOST_FILES: usize = 100_000;
const MOST_BYTES: u64 = 16 << 30;

/// For each path: `sha256:HEX` of a file, `link:sha256:HEX` of a link's target, `folder`, or
/// `special`. In a path, a backslash and each byte outside printable ASCII are escaped.
pub(crate) type Digests = BTreeMap<String, String>;

/// `sha256:HEX`.
pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    finish(Sha256::new_with_prefix(bytes))
}

/// `sha256:HEX` of what a hasher was given.
pub(crate) fn finish(hasher: Sha256) -> String {
    format!("sha256:{}", hex::encode(hasher.finalize()))
}

/// The digests of `dir`/`path` and of all beneath it, named from `dir`. What is absent has none.
pub(crate) fn digests(dir: &Path, path: &Path) -> Result<Digests> {
    let is_link = |above: &Path| above != Path::new("") && dir.join(above).is_symlink();
    if !path.components().all(|part| matches!(part, Component::Normal(_)))
        || path.ancestors().skip(1).any(is_link)
    {
        return Err(super::corrupt(format!("{} leads out of its run", printable(path))));
    }
    let mut found = Digests::new();
    let mut bytes = 0;
    let mut pending = vec![path.components().collect::<std::path::PathBuf>()];
    while let Some(name) = pending.pop() {
        let full = dir.join(&name);
        let metadata = match full.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            metadata => metadata.cannot_at("read", &full)?,
        };
        bytes += metadata.len();
        if bytes > MOST_BYTES || found.len() + pending.len() >= MOST_FILES {
            let path = printable(dir.join(path));
            let most = MOST_BYTES >> 30;
            let limit = format!("{MOST_FILES} files or {most} GiB");
            return Err(Error::invalid(format!("{path} holds more than {limit}")));
        }
        let mut describe = || -> io::Result<String> {
            Ok(if metadata.is_dir() {
                for entry in fs::read_dir(&full)?.take(MOST_FILES) {
                    pending.push(name.join(entry?.file_name()));
                }
                "folder".into()
            } else if metadata.is_symlink() {
                format!("link:{}", digest(full.read_link()?.as_os_str().as_bytes()))
            } else if metadata.is_file() {
                digest_of(open(&full)?.take(metadata.len()))?
            } else {
                "special".into()
            })
        };
        let description = describe().cannot_at("read", &full)?;
        found.insert(name.as_os_str().as_bytes().escape_ascii().to_string(), description);
    }
    found.remove("");
    Ok(found)
}

pub(super) fn digest_of(mut from: impl Read) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(finish(hasher)),
            count => hasher.update(&buffer[..count]),
        }
    }
}

/// Opens a regular file: not a link, and not a FIFO, which would block.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a file")) }
}

/// Reads all of a file of at most `most` bytes.
pub(super) fn read(file: io::Result<File>, most: u64) -> io::Result<Vec<u8>> {
    let file = file?;
    let mut bytes = Vec::new();
    if file.metadata()?.len() > most || file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(io::Error::other(format!("it is larger than {most} bytes")));
    }
    Ok(bytes)
}

/// A temporary file beside `path`, private to the user, to be renamed to it.
pub(super) fn draft(path: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().expect("a file of the store");
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    Ok(file)
}
