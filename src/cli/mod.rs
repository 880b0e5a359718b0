//! The command line: arguments and printing only, one file per command.

mod agent;
mod allow;
mod audit;
mod base;
mod changes;
mod checkout;
mod common;
mod completions;
mod cp;
mod demo;
mod diff;
mod doctor;
mod error_file;
mod eval;
mod exec;
mod explain;
mod export;
mod freeze;
mod gc;
mod global;
mod help;
mod image;
mod import;
mod init;
mod issues;
mod key;
mod list;
mod r#loop;
mod options;
mod print;
mod profile;
mod proof;
mod ps;
mod qa;
#[cfg(test)]
mod reference;
mod report;
mod resume;
mod run;
mod serve;
mod snapshot;
mod start;
mod status;
mod stop;
mod undo;
mod verify;
mod worktree;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use self::global::Global;
use crate::hoh::template;
use crate::{Result, exit_code, source};

/// Run untrusted coding agents in roles that the kernel enforces.
#[derive(Parser)]
#[command(name = "coldroom", version)]
#[command(after_help = "Examples:\n  coldroom demo\n  coldroom help agent")]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

// Each command's help comes from the doc comment on its `Args`.
#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    Demo(demo::Args),
    Doctor(doctor::Args),
    Run(run::Args),
    Qa(qa::Args),
    Agent(agent::Args),
    Changes(changes::Args),
    Undo(undo::Args),
    Init(init::Args),
    Loop(r#loop::Args),
    Status(status::Args),
    Issues(issues::Args),
    Report(report::Args),
    Eval(eval::Args),
    Explain(explain::Args),
    Audit(audit::Args),
    Verify(verify::Args),
    Key(key::Args),
    Freeze(freeze::Args),
    List(list::Args),
    Diff(diff::Args),
    Checkout(checkout::Args),
    Export(export::Args),
    Import(import::Args),
    Gc(gc::Args),
    Start(start::Args),
    Exec(exec::Args),
    Allow(allow::Args),
    Cp(cp::Args),
    Snapshot(snapshot::Args),
    Ps(ps::Args),
    Stop(stop::Args),
    Image(image::Args),
    Serve(serve::Args),
    Completions(completions::Args),
}

impl Command {
    fn run(self, global: &Global) -> Result<u8> {
        match self {
            Self::Demo(args) => demo::run(args, global),
            Self::Doctor(args) => doctor::run(args, global),
            Self::Run(args) => run::run(args, global),
            Self::Qa(args) => qa::run(args, global),
            Self::Agent(args) => agent::run(args, global),
            Self::Changes(args) => changes::run(args, global),
            Self::Undo(args) => undo::run(args, global),
            Self::Init(args) => init::run(args, global),
            Self::Loop(args) => r#loop::run(args, global),
            Self::Status(args) => status::run(args, global),
            Self::Issues(args) => issues::run(args, global),
            Self::Report(args) => report::run(args, global),
            Self::Eval(args) => eval::run(args, global),
            Self::Explain(args) => explain::run(args, global),
            Self::Audit(args) => audit::run(args, global),
            Self::Verify(args) => verify::run(args, global),
            Self::Key(args) => key::run(args, global),
            Self::Freeze(args) => freeze::run(args, global),
            Self::List(args) => list::run(args, global),
            Self::Diff(args) => diff::run(args, global),
            Self::Checkout(args) => checkout::run(args, global),
            Self::Export(args) => export::run(args, global),
            Self::Import(args) => import::run(args, global),
            Self::Gc(args) => gc::run(args, global),
            Self::Start(args) => start::run(args, global),
            Self::Exec(args) => exec::run(args, global),
            Self::Allow(args) => allow::run(args, global),
            Self::Cp(args) => cp::run(args, global),
            Self::Snapshot(args) => snapshot::run(args, global),
            Self::Ps(args) => ps::run(args, global),
            Self::Stop(args) => stop::run(args, global),
            Self::Completions(args) => completions::run(args, Cli::command()),
            Self::Serve(args) => serve::run(args, global),
            Self::Image(args) => image::run(args, global),
        }
    }
}

/// Runs the `coldroom` command on this process's arguments.
pub fn main() -> ExitCode {
    match std::env::args_os().next() {
        Some(name) if name == template::PROGRAM => return template::serve(),
        Some(name) if name == source::PROGRAM => return source::grammar::serve(),
        Some(name) if name == audit::export::PROGRAM => return audit::export::serve(),
        _ => source::use_own_program(),
    }
    _ = crate::audit::timeline::ON_BEGIN.set(audit::export::begin);
    let Cli { global, command } = parse();
    if global.verbose {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_writer(std::io::stderr)
            .init();
    }
    ExitCode::from(error_file::record(|| command.run(&global)).unwrap_or_else(|error| {
        print::error(&error);
        exit_code::FAILURE
    }))
}

/// Describing every command's flags takes a tenth of a whole `run`, so only help pays for that.
fn parse() -> Cli {
    let mut description = Cli::command();
    if std::env::args_os().nth(1).is_none_or(|word| description.find_subcommand(word).is_none()) {
        description = help::grouped(description);
    }
    Cli::from_arg_matches_mut(&mut description.get_matches()).unwrap_or_else(|error| error.exit())
}
