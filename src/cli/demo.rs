//! `coldroom demo`.

use std::path::PathBuf;

use super::r#loop::{Narrator, outcome};
use super::options::HostOptions;
use super::{Global, print};
use crate::error::Context;
use crate::hoh::{LoopDriver, demo};
use crate::store::{Store, names_in, remove_tree};
use crate::text::printable;
use crate::{Error, Result, exit_code};

/// Watch a scripted agent build a small project; needs no key and no network
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  coldroom demo\n  coldroom demo --keep try")]
pub(crate) struct Args {
    /// Work in this new folder and in your own store, and leave both to look at
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    host: HostOptions,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    if let Some(dir) = &args.keep {
        if !names_in(dir)?.is_empty() {
            return Err(Error::refused(format!("{} is not empty", printable(dir))));
        }
        return play(&args, dir, &global.store()?);
    }
    let temp =
        tempfile::TempDir::with_prefix("coldroom-demo-").cannot("make a temporary folder")?;
    let status = Store::open(temp.path().join("store")).and_then(|s| play(&args, temp.path(), &s));
    remove_tree(temp.path())?;
    status
}

fn play(args: &Args, dir: &std::path::Path, store: &Store) -> Result<u8> {
    let config = demo::unpack(dir)?.with_policy(&args.host.policy());
    print::note(demo::OPENING.trim_end());
    let narrator = Narrator::new(config.settings.last_loop());
    let run = LoopDriver::start(store, &config, None)?.drive(&|notice| narrator.show(notice))?;
    drop(narrator);
    if args.json {
        print::json(&run.summary())?;
    } else {
        print::line(outcome(&run))?;
    }
    print::note(match args.keep {
        Some(_) => format!("\nSee it as a page: coldroom report {} --html demo.html", run.name),
        None => {
            "\nNothing was kept; `--keep DIR` keeps it. For your own project: coldroom init".into()
        }
    });
    Ok(exit_code::success_if(run.state.accepted()))
}
