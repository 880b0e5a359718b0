//! `coldroom report`.

use std::path::PathBuf;

use super::r#loop::outcome;
use super::{Global, print};
use crate::audit::{PublicKey, verify};
use crate::hoh::Run;
use crate::host_path::{Destination, Writable};
use crate::report::page;
use crate::{Result, exit_code};

/// Show a run of loops, or write it as one self-contained page
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom report --html run.html")]
pub(crate) struct Args {
    /// The run's name, part of it, or its folder [default: this workspace's latest, else the latest]
    run: Option<String>,
    /// Write claims, issues, tokens, diffs, screenshots and violations to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    let run = Run::find(store.path(), args.run.as_deref())?;
    let seal = PublicKey::of(store.path()).and_then(|key| verify::run(&run.dir, &key)).map(drop);
    if let Err(error) = &seal {
        print::warning(format!("the run's records could not be verified: {error}"));
    }
    match args.html {
        Some(path) => {
            let page = page::render(&store, &run, &seal)?;
            let writable = Writable::here().and(&run.state.start.workspace);
            Destination::choose(&path, &writable)?.write(page.as_bytes())?;
        }
        None => print::line(outcome(&run))?,
    }
    Ok(exit_code::SUCCESS)
}
