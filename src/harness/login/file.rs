//! Reads a CLI's login file, and replaces it whole.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::text::printable;

const LARGEST: u64 = 1 << 20;
/// How much longer new tokens may be than the old ones.
const GROWTH: u64 = 16 << 10;

/// An error quotes nothing of the file.
pub(super) fn read(path: &Path) -> io::Result<Value> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.len() > LARGEST {
        return Err(io::Error::other("it is not a file of at most 1 MiB"));
    }
    let mut bytes = Vec::new();
    file.take(LARGEST).read_to_end(&mut bytes)?;
    match serde_json::from_slice(&bytes) {
        Ok(object @ Value::Object(_)) => Ok(object),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not a JSON object")),
    }
}

/// Room on the disk for a file's next content. Once a refresh token is spent it is too late to learn
/// that its successor cannot be kept, so this is made first.
pub(super) struct Replacement<'a> {
    real: &'a Path,
    draft: NamedTempFile,
}

impl<'a> Replacement<'a> {
    pub(super) fn of(real: &'a Path) -> io::Result<Self> {
        let old = real.metadata()?;
        let draft = NamedTempFile::with_prefix_in(".coldroom-", real.parent().unwrap_or(real))?;
        let file = draft.as_file();
        let new = file.metadata()?;
        if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
            // An owner who is not in the file's group cannot keep that.
            let kept = fchown(file, Some(old.uid()), Some(old.gid()));
            kept.or_else(|error| if new.uid() == old.uid() { Ok(()) } else { Err(error) })?;
        }
        file.set_permissions(old.permissions())?;
        file.write_all_at(&vec![b' '; (old.len().min(LARGEST) + GROWTH) as usize], 0)?;
        Ok(Self { real, draft })
    }

    pub(super) fn commit(self, content: &Value) -> io::Result<()> {
        let text = serde_json::to_vec_pretty(content)?;
        let fill = |file: &File| {
            file.write_all_at(&text, 0)?;
            file.set_len(text.len() as u64)?;
            file.sync_all()
        };
        let drafted = fill(self.draft.as_file());
        if drafted.is_ok() && fs::rename(&self.draft, self.real).is_ok() {
            _ = File::open(self.real.parent().unwrap_or(self.real)).and_then(|up| up.sync_all());
            return Ok(());
        }
        // A file that is mounted by itself, as in a container, can only be written in place.
        match File::options().write(true).open(self.real).and_then(|file| fill(&file)) {
            Err(cause) if drafted.is_ok() => {
                let kept = printable(self.draft.keep()?.1);
                Err(io::Error::other(format!("{cause}; put {kept} in its place")))
            }
            written => written,
        }
    }
}
