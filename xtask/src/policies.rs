//! `cargo xtask policies`.

use anyhow::Result;

use crate::seeded::{self, Trial};

/// Test random policies against `explain` and the docs: as root, also as an ordinary user
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many policies each user runs
    #[arg(long, default_value_t = 5000)]
    count: u64,
    #[command(flatten)]
    seeded: seeded::Args,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let trial =
        Trial { title: "Policies", filter: "generated::", count_variable: "COLDROOM_POLICIES" };
    trial.run(args.count, &args.seeded)
}
