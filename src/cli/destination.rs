//! A file that Coldroom writes once a sandbox has ended, perhaps where that sandbox could write.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::error::Context;
use crate::policy::host::{Host, Trace};
use crate::text::printable;
use crate::{Error, Result};

/// It is chosen before the sandbox starts, so no link planted meanwhile can redirect it.
pub(crate) struct Destination {
    path: PathBuf,
    place: Place,
}

enum Place {
    /// The folder that is to hold the file.
    Folder(File),
    /// Such as /dev/stdout, or a shell's `>(...)`.
    Stream(File),
}

impl Destination {
    pub(crate) fn choose(path: &Path) -> Result<Self> {
        Self::choose_for(path, None)
    }

    /// `workspace` is where sandboxes write, if that is not the current folder.
    pub(crate) fn choose_for(path: &Path, workspace: Option<&Path>) -> Result<Self> {
        let path = if path == "-" { "/dev/stdout".as_ref() } else { path };
        let path = std::path::absolute(path).cannot_at("write", path)?;
        refuse_planted_links(&path, workspace)?;
        let is_stream = (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
            || path.starts_with("/proc");
        let place = match path.parent().filter(|_| path.file_name().is_some() && !path.is_dir()) {
            None => {
                return Err(Error::invalid(format!(
                    "{} is a folder, not a file",
                    printable(&path)
                )));
            }
            Some(_) if is_stream => File::options().append(true).open(&path).map(Place::Stream),
            Some(folder) => rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)
                .map_err(Into::into)
                .and_then(|()| File::open(folder).map(Place::Folder)),
        };
        Ok(Self { place: place.cannot_at("write", &path)?, path })
    }

    pub(crate) fn write_json(self, value: &impl serde::Serialize) -> Result<()> {
        let json = serde_json::to_string_pretty(value).cannot_at("write", &self.path)?;
        self.write(format!("{json}\n").as_bytes())
    }

    pub(crate) fn write(self, bytes: &[u8]) -> Result<()> {
        let folder = match self.place {
            Place::Stream(mut stream) => {
                return stream.write_all(bytes).cannot_at("write", &self.path);
            }
            Place::Folder(folder) => folder,
        };
        let identity =
            |found: std::io::Result<std::fs::Metadata>| found.ok().map(|f| (f.dev(), f.ino()));
        if identity(folder.metadata()) != identity(self.path.with_file_name(".").metadata()) {
            let message = format!(
                "the folder of {} was replaced while the command ran",
                printable(&self.path)
            );
            return Err(Error::refused(message)
                .with_help("do not trust that path; write outside the workspace"));
        }
        let name = self.path.file_name().unwrap_or_default();
        let (flags, mode) =
            (OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::from(0o666));
        let draft = format!(
            ".coldroom-{}-{}",
            std::process::id(),
            std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
        );
        let written = rustix::fs::openat(&folder, &draft, flags, mode)
            .map_err(std::io::Error::from)
            .and_then(|file| File::from(file).write_all(bytes))
            // A rename replaces a planted link, and does not follow it.
            .and_then(|()| Ok(rustix::fs::renameat(&folder, &draft, &folder, name)?));
        if written.is_err() {
            _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty());
        }
        written.cannot_at("write", &self.path)
    }
}

/// An earlier sandbox may have left a link in the workspace, to have a host file replaced.
fn refuse_planted_links(path: &Path, workspace: Option<&Path>) -> Result<()> {
    let workspace = Trace::of(workspace.unwrap_or(".".as_ref())).cannot_at("write", path)?.real;
    let folder = Trace::of(path.parent().unwrap_or(path)).cannot_at("write", path)?;
    let planted = folder.links.iter().find(|(link, _)| link.starts_with(&workspace));
    match planted
        .filter(|_| !folder.real.starts_with(&workspace) && !Host::current().home_is_in(&workspace))
    {
        Some((link, _)) => Err(Error::refused(format!(
            "{} is a link that a sandbox could have made",
            printable(link)
        ))
        .with_help(format!(
            "if you mean to write in {}, name that folder",
            printable(&folder.real)
        ))),
        None => Ok(()),
    }
}
