//! Runs many cases of a seeded test, as each user.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::isolate::User;
use crate::needs::Need;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// [default: a new one, which is printed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run only the case with this number
    #[arg(long, value_name = "N", requires = "seed")]
    case: Option<u64>,
    /// Test this Coldroom; a release build is much quicker
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub(crate) struct Trial {
    pub(crate) title: &'static str,
    /// Selects the test.
    pub(crate) filter: &'static str,
    pub(crate) count_variable: &'static str,
}

impl Trial {
    pub(crate) fn run(&self, count: u64, args: &Args) -> Result<()> {
        let base = Need::provide("base")?;
        ensure!(base.is_met(&User::Caller)?, "this task {}", base.advice());
        let built = cargo::build(&["test", "--no-run", "--test", "it"])?;
        let program = built.tests.first().context("cargo built no test program")?;
        let binary = args.binary.as_ref().unwrap_or(&built.coldroom).canonicalize()?;
        let seed = match args.seed {
            Some(seed) => seed,
            None => SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
        };

        let mut failed = Vec::new();
        for user in User::all()? {
            println!("\n== {} of seed {seed} as {user}", self.title);
            let mut command = user.command(program)?;
            command.args(["--nocapture", self.filter]);
            command.env("COLDROOM_BIN", user.sees(&binary)?);
            command.env("COLDROOM_CHECKOUT", user.sees(cargo::checkout())?);
            command.env(self.count_variable, count.to_string());
            command.env("COLDROOM_SEED", seed.to_string());
            if let Some(case) = args.case {
                command.env("COLDROOM_CASE", case.to_string());
            }
            if !command.status()?.success() {
                failed.push(user.to_string());
            }
        }
        ensure!(failed.is_empty(), "seed {seed} failed as {}", failed.join(" and "));
        Ok(())
    }
}
