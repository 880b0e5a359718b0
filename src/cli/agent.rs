//! `coldroom agent`.

use super::Global;
use crate::{Error, Result};

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, _: &Global) -> Result<u8> {
    Err(Error::failed("`agent` is not built yet"))
}
