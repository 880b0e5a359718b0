//! `coldroom export`.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::Global;
use crate::audit::receipt;
use crate::error::Context;
use crate::{Error, Result};

/// Write a candidate and its receipts to a reproducible tar file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom export c3d32741 candidate.tar")]
pub(crate) struct Args {
    /// The candidate's id, or the start of it
    id: String,
    /// The file to write, or - for stdout
    file: PathBuf,
}

pub(crate) fn run(Args { id, file }: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    let candidate = store.candidate(id)?;
    let receipts = receipt::of(store.path(), candidate.id())?;
    // A link may have been planted by a sandbox, so it is replaced and not followed.
    let is_stream = fs::symlink_metadata(&file).is_ok_and(|it| !it.is_file() && !it.is_symlink());
    if file == *"-" {
        if io::stdout().is_terminal() {
            return Err(Error::refused("an archive is not for a terminal").with_help("name a file"));
        }
        let exported = candidate.export(&receipts, io::stdout().lock());
        exported.or_else(|error| if has_reader() { Err(error) } else { Ok(()) })?;
    } else if is_stream || file.starts_with("/dev") {
        candidate.export(&receipts, File::create(&file).cannot_at("write", &file)?)?;
    } else {
        // By way of a draft, so that a failure leaves an earlier archive whole.
        let draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(file.parent().unwrap_or(&file));
        let draft = draft.cannot_at("write", &file)?;
        candidate.export(&receipts, &draft)?;
        draft.persist(&file).cannot_at("write", &file)?;
    }
    Ok(0)
}

/// Whether standard output is anything but a closed pipe.
fn has_reader() -> bool {
    let mut output = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::OUT)];
    _ = rustix::event::poll(&mut output, Some(&Timespec::default()));
    !output[0].revents().contains(PollFlags::ERR)
}
