//! `coldroom image build`.

use crate::cli::Global;
use crate::{Error, Result};

/// Build an image from a Dockerfile, and print its digest
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args, _: &Global) -> Result<()> {
    Err(Error::unsupported("`image build` is not built yet"))
}
