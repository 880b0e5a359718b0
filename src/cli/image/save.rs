//! `coldroom image save`.

use crate::cli::Global;
use crate::{Error, Result};

/// Write an image as an OCI archive
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args, _: &Global) -> Result<()> {
    Err(Error::unsupported("`image save` is not built yet"))
}
