//! `cargo xtask undo`.

use anyhow::Result;

use crate::seeded::{self, Trial};

/// Undo random sequences of edits, a tenth of them killed: as root, also as an ordinary user
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many sequences each user runs
    #[arg(long, default_value_t = 1000)]
    count: u64,
    #[command(flatten)]
    seeded: seeded::Args,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let trial = Trial {
        title: "Sequences",
        filter: "undo::random::",
        count_variable: "COLDROOM_SEQUENCES",
    };
    trial.run(args.count, &args.seeded)
}
