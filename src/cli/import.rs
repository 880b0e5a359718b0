//! `coldroom import`.

use std::io::{self, Read};
use std::path::PathBuf;

use super::{Global, print};
use crate::Result;
use crate::audit::receipt;
use crate::host_path::Writable;

/// Read an exported candidate and its receipts, check its id, and print it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  coldroom qa --candidate \"$(coldroom import candidate.tar)\" -- make test"
)]
pub(crate) struct Args {
    /// A file from `coldroom export`, plain, gzip or zstd; or - for stdin
    file: PathBuf,
}

pub(crate) fn run(Args { file }: Args, global: &Global) -> Result<u8> {
    let source: Box<dyn Read> = match file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(Writable::here().open(&file)?),
    };
    let store = global.store()?;
    let adopt = |id, bytes: &[u8]| receipt::import(store.path(), id, bytes).map(drop);
    print::line(store.import(source, adopt)?.id()).map(|()| 0)
}
