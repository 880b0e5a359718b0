//! `coldroom image save`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use crate::host_path::{Destination, Writable};
use crate::image::save::save;
use crate::store::Store;
use crate::{Error, Result};

/// Write an image as an OCI archive
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom image save my-app:v2 my-app.tar")]
pub(super) struct Args {
    /// A name or a digest, or anything else that `--image` takes
    #[arg(value_name = "REF")]
    reference: String,
    /// The file to write, or - for stdout
    file: PathBuf,
}

pub(super) fn run(Args { reference, file }: Args, store: &Store) -> Result<()> {
    if file == *"-" && io::stdout().is_terminal() {
        return Err(Error::refused("an archive is not for a terminal").with_help("name a file"));
    }
    Destination::choose(&file, &Writable::here())?.write_with(|out| save(store, &reference, out))
}
