//! The command line: arguments and printing only, one file per command.

mod checkout;
mod demo;
mod diff;
mod freeze;
mod gc;
mod list;
mod r#loop;
mod print;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::Result;

/// Coldroom itself refused or failed.
const FAILURE: u8 = 125;

/// Run untrusted coding agents in roles that the kernel enforces.
#[derive(Parser)]
#[command(name = "coldroom", version, after_help = "Example:\n  coldroom demo")]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

/// Options of every command.
#[derive(clap::Args)]
pub(crate) struct Global {
    /// The store [default: $COLDROOM_STORE, else $XDG_STATE_HOME/coldroom]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    store: Option<PathBuf>,
    /// Log each step on stderr
    #[arg(short, long, global = true, display_order = 101)]
    verbose: bool,
}

// Each command's help comes from the doc comment on its `Args`.
#[derive(clap::Subcommand)]
enum Command {
    Demo(demo::Args),
    Loop(r#loop::Args),
    Freeze(freeze::Args),
    List(list::Args),
    Verify(verify::Args),
    Diff(diff::Args),
    Checkout(checkout::Args),
    Gc(gc::Args),
}

impl Command {
    fn run(self, global: &Global) -> Result<u8> {
        match self {
            Self::Demo(args) => demo::run(args, global),
            Self::Loop(args) => r#loop::run(args, global),
            Self::Freeze(args) => freeze::run(args, global),
            Self::List(args) => list::run(args, global),
            Self::Verify(args) => verify::run(args, global),
            Self::Diff(args) => diff::run(args, global),
            Self::Checkout(args) => checkout::run(args, global),
            Self::Gc(args) => gc::run(args, global),
        }
    }
}

/// Runs the `coldroom` command on this process's arguments.
pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    if global.verbose {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_writer(std::io::stderr)
            .init();
    }
    ExitCode::from(command.run(&global).unwrap_or_else(|error| {
        print::error(&error);
        FAILURE
    }))
}
