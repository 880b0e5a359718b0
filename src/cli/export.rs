//! `coldroom export`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use super::Global;
use crate::audit::receipt;
use crate::exit_code;
use crate::host_path::Destination;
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
    if file == *"-" && io::stdout().is_terminal() {
        return Err(Error::refused("an archive is not for a terminal").with_help("name a file"));
    }
    let destination = Destination::choose(&file, &candidate.writable())?;
    destination.write_with(|out| candidate.export(&receipts, out))?;
    Ok(exit_code::SUCCESS)
}
