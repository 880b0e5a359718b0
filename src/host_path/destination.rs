//! A file that Coldroom writes, perhaps where a sandbox can write too.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, FileType, OFlags};

use super::locate::is_kernel_path;
use super::{DraftFile, LastLink, Located, Writable, write_stream};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// It is chosen before the sandbox starts, so no link planted meanwhile can redirect it.
pub(crate) struct Destination {
    path: PathBuf,
    target: Target,
}

enum Target {
    Stdout,
    /// Such as a device, or a shell's `>(...)`.
    Stream(File),
    File(Located),
}

impl Destination {
    /// `-` is standard output.
    pub(crate) fn choose(path: &Path, writable: &Writable) -> Result<Self> {
        if path == "-" {
            return Ok(Self { path: "standard output".into(), target: Target::Stdout });
        }
        let located = writable.locate("write", path, LastLink::Keep)?;
        if path.is_dir() {
            return Err(Error::invalid(format!("{} is a folder, not a file", printable(path))));
        }
        let kind = located.require_parent().and_then(|()| located.kind());
        let is_stream = match kind.cannot_at("write", path)? {
            _ if is_kernel_path(&located.real) => true,
            None | Some(FileType::RegularFile | FileType::Symlink) => false,
            Some(_) => writable.holder(&located.real).is_none(),
        };
        let target = if is_stream {
            let stream = writable.locate("write", path, LastLink::Follow)?;
            Target::Stream(stream.open(OFlags::WRONLY | OFlags::APPEND).cannot_at("write", path)?)
        } else {
            rustix::fs::accessat(&located.parent, ".", Access::WRITE_OK, AtFlags::empty())
                .cannot_at("write", path)?;
            Target::File(located)
        };
        Ok(Self { path: path.to_owned(), target })
    }

    pub(crate) fn write_json(self, value: &impl serde::Serialize) -> Result<()> {
        let json = serde_json::to_string_pretty(value).cannot_at("write", &self.path)?;
        self.write(format!("{json}\n").as_bytes())
    }

    pub(crate) fn write(self, bytes: &[u8]) -> Result<()> {
        let path = self.path.clone();
        self.write_with(|out| out.write_all(bytes).cannot_at("write", path))
    }

    /// If `fill` fails, an earlier file of that name stays as it was.
    pub(crate) fn write_with(self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let shown = printable(&self.path);
        let located = match self.target {
            Target::Stdout => return write_stream(io::stdout().lock(), &shown, fill),
            Target::Stream(stream) => return write_stream(stream, &shown, fill),
            Target::File(located) => located,
        };
        // The write itself is safe, but whoever reads the path next would be misled.
        let chosen = rustix::fs::fstat(&located.parent).cannot_at("write", &self.path)?;
        let now = self.path.with_file_name(".").metadata();
        if !now.is_ok_and(|now| now.dev() == chosen.st_dev && now.ino() == chosen.st_ino) {
            let message = format!("the folder of {shown} was replaced while the command ran");
            return Err(Error::refused(message)
                .with_help("do not trust that path; write outside the workspace"));
        }
        let mut draft = DraftFile::new(&located.parent, 0o666).cannot_at("write", &self.path)?;
        fill(&mut draft.file)?;
        draft.replace(&located.name).cannot_at("write", &self.path)
    }
}
