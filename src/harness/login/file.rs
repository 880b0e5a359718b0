//! Reads a CLI's login file, and writes it in place.
//!
//! A sandbox that is shown the directory could open a draft beside the file, and a rename would
//! drop the mount that hides it. Writing in place also keeps its owner, mode and links.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use serde_json::Value;

const LARGEST: u64 = 1 << 20;
/// How much longer new tokens may be than the old ones.
const GROWTH: u64 = 16 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// An error quotes nothing of the file.
pub(super) fn read(path: &Path) -> io::Result<Value> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.len() > LARGEST {
        return Err(io::Error::other("it is not a file of at most 1 MiB"));
    }
    let mut bytes = Vec::new();
    file.take(LARGEST).read_to_end(&mut bytes)?;
    match serde_json::from_slice(bytes.strip_prefix(BOM).unwrap_or(&bytes)) {
        Ok(object @ Value::Object(_)) => Ok(object),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not a JSON object")),
    }
}

/// Every token and key in a file, whichever provider it is for.
pub(super) fn credentials(content: &Value) -> Vec<String> {
    let is_credential = |name: &str| {
        let name = name.to_ascii_lowercase();
        ["access", "refresh"].contains(&name.as_str())
            || ["token", "key", "secret"].iter().any(|end| name.ends_with(end))
    };
    let mut found = Vec::new();
    for (name, value) in content.as_object().into_iter().flatten() {
        match value {
            Value::String(text) if is_credential(name) => found.push(text.clone()),
            _ => found.extend(credentials(value)),
        }
    }
    found
}

/// Makes room on the disk for new tokens, and changes no byte. Once a refresh token is spent it is
/// too late to learn that its successor cannot be kept.
pub(super) fn reserve(path: &Path) -> io::Result<()> {
    let file = open_to_write(path)?;
    match fallocate(&file, FallocateFlags::KEEP_SIZE, 0, file.metadata()?.len() + GROWTH) {
        Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// One write covers all the old content, so the file is valid JSON wherever the process is killed.
pub(super) fn write(path: &Path, content: &Value) -> io::Result<()> {
    let file = open_to_write(path)?;
    let mut text = serde_json::to_vec_pretty(content)?;
    let length = text.len();
    text.resize(length.max(file.metadata()?.len().min(LARGEST) as usize), b' ');
    file.write_all_at(&text, 0)?;
    file.set_len(length as u64)?;
    file.sync_all()
}

fn open_to_write(path: &Path) -> io::Result<File> {
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path)
}
