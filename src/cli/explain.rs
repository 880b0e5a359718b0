//! `coldroom explain`.

use super::Global;
use crate::{Error, Result};

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, _: &Global) -> Result<u8> {
    Err(Error::failed("`explain` is not built yet"))
}
