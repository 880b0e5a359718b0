//! `coldroom audit`, and what `run` and `qa` say of violations.

mod collector;
mod events;
pub(super) mod export;
mod summary;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

pub(crate) use self::summary::{Conclusion, Flags, summarise};
use self::table::{Format, Table};
use super::{Global, print};
use crate::audit::{Op, Time, Violation, journal, log, runs};
use crate::exit_code;
use crate::policy::explain::Grant;
use crate::policy::units::HumanDuration;
use crate::policy::{Role, words};
use crate::session::named::{self, Named};
use crate::text::printable;
use crate::{Error, Result};

const PAUSE: Duration = Duration::from_millis(100);

words! {
    /// A format that other tools read.
    enum Standard {
        Ocsf = "ocsf",
        Otlp = "otlp",
    }
}

/// What to do with the lines that a run has gained.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// They are from before `--follow` began.
    Skip,
    Show,
    /// Show them. No more will be read.
    Last,
}

/// List past runs, or show what they did and were denied
#[derive(clap::Args)]
#[command(after_help = "With no RUN and no filter, this lists the runs.\n\n\
    Examples:\n  coldroom audit last\n  coldroom audit my-box --follow\n  coldroom audit last --timeline\n  coldroom audit --follow --format ocsf\n  coldroom audit --role tester --op write --since 2h --json")]
pub(crate) struct Args {
    /// A run's name or a part of it, its folder, `last`, or a name that `coldroom ps` lists
    run: Option<String>,
    /// Only what this role tried: planner, developer, tester or grader
    #[arg(long, value_parser = Role::parse_recorded)]
    role: Option<Role>,
    /// Only this operation: write, read, connect or syscall
    #[arg(long)]
    op: Option<Op>,
    /// Only from this time: an age such as 2h, or UTC such as 2026-01-31 or 2026-01-31T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<SystemTime>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<SystemTime>,
    /// Print events as they happen: until RUN ends, or without one, of every live run
    #[arg(short, long)]
    follow: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Also show programs, connections, model requests and tool calls, as a tree
    #[arg(long)]
    timeline: bool,
    /// Print the timeline for another tool: ocsf (JSON Lines) or otlp (OpenTelemetry's protobuf)
    #[arg(long, value_name = "FORMAT", conflicts_with = "json")]
    format: Option<Standard>,
    /// Send the timeline to the collector at OTEL_EXPORTER_OTLP_ENDPOINT
    #[arg(long, requires = "run",
          conflicts_with_all = ["role", "op", "since", "until", "json", "timeline", "format"])]
    export: bool,
}

fn moment(text: &str) -> Result<SystemTime> {
    let date = text.trim().to_uppercase();
    let at = |rest| humantime::parse_rfc3339_weak(&format!("{date}{rest}")).ok();
    let ago = || SystemTime::now().checked_sub(text.parse::<HumanDuration>().ok()?.0);
    ["", ":00", "T00:00:00"].into_iter().find_map(at).or_else(ago).ok_or_else(|| {
        Error::invalid(
            "it is neither an age such as 2h nor a UTC time such as 2026-01-31T09:30:00Z",
        )
    })
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store_dir()?;
    let named = args.run.as_ref().map(|run| find(&store, run)).transpose()?;
    if let Some(dir) = named.as_ref().filter(|_| args.export) {
        export::export(dir, args.follow)?;
    } else if args.timeline || args.format.is_some() {
        events::show(&args, &store, named)?;
    } else if named.is_some() || args.has_filter() || args.follow {
        args.show(&store, named)?;
    } else {
        list(&store, args.table_format())?;
    }
    Ok(exit_code::SUCCESS)
}

/// The name of a running sandbox stands for its run.
pub(super) fn find(store: &Path, run: &str) -> Result<PathBuf> {
    run_of_sandbox(store, run)?.map_or_else(|| runs::find(store, run), Ok)
}

/// `None` if no running sandbox has that name.
pub(super) fn run_of_sandbox(store: &Path, name: &str) -> Result<Option<PathBuf>> {
    let is_running = named::list(store)?.iter().any(|sandbox| sandbox.name == name);
    is_running.then(|| Named::new(store, name)?.run()).transpose()
}

fn list(store: &Path, format: Format) -> Result<()> {
    let mut table = Table::new(format, ["RUN", "STATE", "DENIED", "COMMAND"]);
    for dir in runs::list(store)? {
        let read =
            || Ok::<_, Error>((journal::read::<Value>(&dir)?, log::Reader::new(&dir).read()?));
        let run = runs::name(&dir);
        // One damaged run must not hide the others.
        let (state, denied, command) = match read() {
            Ok(((entries, state), denied)) => {
                let command = entries.first().map(|entry| entry.record["command"].clone());
                (state.to_string(), Some(denied.attempts()), command.unwrap_or_default())
            }
            Err(_) => ("damaged".into(), None, Value::Null),
        };
        let words = command.as_array().into_iter().flatten().filter_map(Value::as_str);
        let shown = words.collect::<Vec<_>>().join(" ").chars().take(60).collect();
        let document = json!({"version": 1, "run": run, "kind": runs::kind(&dir), "dir": printable(&dir),
            "state": state, "denied": denied, "command": command});
        table.push([run, state, denied.map_or("-".into(), |n| n.to_string()), shown], document);
    }
    table.finish("no run is on record")
}

impl Args {
    fn table_format(&self) -> Format {
        if self.json { Format::JsonLines } else { Format::Columns }
    }

    fn has_filter(&self) -> bool {
        self.role.is_some() || self.op.is_some() || self.since.is_some() || self.until.is_some()
    }

    fn show(&self, store: &Path, named: Option<PathBuf>) -> Result<()> {
        let titles = ["RUN", "TIME", "ROLE", "PROGRAM", "OP", "COUNT", "TARGET", "RULE"];
        let mut table = Table::new(self.table_format(), titles);
        self.read_runs(store, named, log::Reader::new, |dir, reader, step| {
            let denied = reader.read()?;
            if step == Step::Skip {
                return Ok(Ok(true));
            }
            let run = runs::name(dir);
            // A later sandbox may have the same name.
            let sandbox = reader.sandbox.as_deref();
            let sandbox = sandbox.filter(|_| denied.attempts() > 0 && journal::is_live(dir));
            for violation in &denied.violations {
                if self.wants(violation.time, violation.role, Some(violation.op)) {
                    add_row(&mut table, &run, sandbox, violation);
                }
            }
            if denied.dropped > 0 {
                let dropped = denied.dropped;
                print::warning(format!("{run}: {dropped} more were denied, too many to list"));
            }
            Ok(if step == Step::Last { Ok(true) } else { table.flush() })
        })?;
        table.finish("no violation is on record")
    }

    /// Has `read` go through the named run or all of them: once, or again and again with `--follow`.
    ///
    /// Its outer error is a run's, and the other runs go on. The inner result is that of printing,
    /// and says whether anyone still reads.
    fn read_runs<R>(
        &self,
        store: &Path,
        named: Option<PathBuf>,
        open: impl Fn(&Path) -> R,
        mut read: impl FnMut(&Path, &mut R, Step) -> Result<Result<bool>>,
    ) -> Result<()> {
        // A run that has ended keeps its reader, in case it is resumed.
        let mut readers = BTreeMap::new();
        let mut skips_past = self.follow && named.is_none() && self.since.is_none();
        loop {
            let is_last = !self.follow || named.as_ref().is_some_and(|dir| !journal::is_live(dir));
            let dirs = match &named {
                Some(dir) => vec![dir.clone()],
                None => runs::list(store)?,
            };
            for dir in dirs {
                let step = match skips_past && !journal::is_live(&dir) {
                    true => Step::Skip,
                    false if is_last => Step::Last,
                    false => Step::Show,
                };
                let slot = readers.entry(dir.clone()).or_insert_with(|| Some(open(&dir)));
                let Some(reader) = slot else { continue };
                let is_wanted = match read(&dir, reader, step) {
                    Err(error) if named.is_none() => {
                        print::warning(error);
                        *slot = None;
                        continue;
                    }
                    printed => printed??,
                };
                if !is_wanted {
                    return Ok(());
                }
            }
            if is_last {
                return Ok(());
            }
            skips_past = false;
            std::thread::sleep(PAUSE);
        }
    }

    /// Only a violation has an `op`.
    fn wants(&self, Time(time): Time, role: Role, op: Option<Op>) -> bool {
        self.role.is_none_or(|wanted| wanted == role)
            && (self.op.is_none() || self.op == op)
            && self.since.is_none_or(|since| since <= time)
            && self.until.is_none_or(|until| time < until)
    }
}

/// `sandbox` is the name of the one that was denied, while that is running.
fn add_row(table: &mut Table<8>, run: &str, sandbox: Option<&str>, violation: &Violation) {
    let mut document = json!(violation);
    document["version"] = 1.into();
    document["run"] = run.into();
    let grant = violation.allow.as_ref().zip(sandbox);
    let command = grant.and_then(|(grant, sandbox)| grant.as_command(sandbox));
    if let Some(sandbox) = sandbox {
        document["sandbox"] = sandbox.into();
        document["allow_command"] = command.clone().into();
    }
    let Violation { time, role, op, count, target, rule, .. } = violation;
    let program = violation.program_name().unwrap_or("-");
    let cells: [&dyn ToString; 8] = [&run, time, role, &program, op, count, target, rule];
    table.push(cells.map(ToString::to_string), document);
    match (command, grant) {
        (Some(command), _) => table.remark(&format!("to allow it: {command}")),
        (
            None,
            Some((
                grant @ (Grant::Network(_) | Grant::Rw(_) | Grant::Scratch(_) | Grant::Device(_)),
                _,
            )),
        ) => {
            table.remark(&format!("to allow it, start again with {grant}"));
        }
        (None, _) => {}
    }
}
