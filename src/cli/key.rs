//! `coldroom key`.

use super::{Global, print};
use crate::audit::Key;
use crate::{Result, exit_code};

/// Print the public key that verifies this store's receipts and runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom key > coldroom.pub")]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, global: &Global) -> Result<u8> {
    print::line(Key::of(global.store()?.path())?.public().pem().trim_end())?;
    Ok(exit_code::SUCCESS)
}
