//! Sends a run's timeline to an OpenTelemetry collector.
//!
//! A process of its own does it, and the timeline's file is its queue. So a run never waits for a
//! collector, and what a killed run had recorded is still sent.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use nix::sys::signal::SigSet;

use super::collector::{Collector, Failure};
use crate::audit::timeline::Reader;
use crate::audit::{journal, runs};
use crate::cli::print;
use crate::error::Context;
use crate::report::timeline::otlp::Converter;
use crate::store::layout::run::EXPORT_LOG;
use crate::{Error, Result};

/// The name under which Coldroom's program is the exporter.
pub(crate) const PROGRAM: &str = "coldroom-export";

const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
/// A collector that asks for a longer wait gets this one.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// How often a request is tried once its run has ended. Until then it is tried without end.
const ATTEMPTS: u32 = 3;

/// Starts the exporter for a run, if the user has named a collector.
pub(crate) fn begin(dir: &Path) {
    let start = || {
        if Collector::from_env()?.is_none() {
            return Ok(());
        }
        let mut command = Command::new("/proc/self/exe");
        command.arg0(PROGRAM).arg(dir).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn().cannot("start the exporter")?;
        std::thread::Builder::new().spawn(move || child.wait()).cannot("start a thread").map(drop)
    };
    if let Err::<(), Error>(error) = start() {
        print::warning(format!("this run is not exported: {error}"));
    }
}

pub(crate) fn serve() -> ExitCode {
    _ = SigSet::empty().thread_set_mask();
    // Whoever started the run may be waiting for the end of a pipe that it passed on.
    let names = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let inherited: Vec<i32> =
        names.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    inherited.into_iter().filter(|&fd| fd > 2).for_each(|fd| _ = nix::unistd::close(fd));

    let Some(dir) = std::env::args_os().nth(1) else { return ExitCode::FAILURE };
    let dir = Path::new(&dir);
    let Err(error) = export(dir, true) else { return ExitCode::SUCCESS };
    let again = format!("`coldroom audit {} --export` tries again", runs::name(dir));
    _ = fs::write(dir.join(EXPORT_LOG), format!("{error}\n{again}\n"));
    ExitCode::FAILURE
}

/// With `follows`, goes on until the run ends. A request that is refused stops no later one.
pub(super) fn export(dir: &Path, follows: bool) -> Result<()> {
    let collector = Collector::from_env()?.ok_or_else(|| {
        Error::invalid("no collector is named, or exporting is turned off")
            .with_help("set OTEL_EXPORTER_OTLP_ENDPOINT, such as to http://localhost:4318")
    })?;
    let client = collector.client()?;
    let mut reader = Reader::new(dir);
    let mut spans = Converter::new(runs::name(dir), collector.resource.clone());
    let is_live = || follows && journal::is_live(dir);
    let mut first_refusal = None;
    loop {
        let was_live = is_live();
        let lines = reader.read()?;
        lines.iter().for_each(|line| spans.add(line));
        let is_done = lines.is_empty() && !was_live;
        if is_done {
            spans.finish();
        }
        while let Some(request) = spans.take() {
            match persist(|| collector.send(&client, &request), is_live) {
                Ok(()) => {}
                Err(Failure::Final(error)) => _ = first_refusal.get_or_insert(error),
                Err(Failure::Passing(error, _)) => return Err(error),
            }
        }
        match lines.is_empty() {
            true if is_done => break,
            true => std::thread::sleep(PAUSE),
            false => {}
        }
    }
    if let Some(error) = first_refusal.or_else(|| reader.take_damage()) {
        return Err(error);
    }
    // There may be none, and the run may be a copy that cannot be written.
    _ = fs::remove_file(dir.join(EXPORT_LOG));
    Ok(())
}

fn persist(
    send: impl Fn() -> Result<(), Failure>,
    is_live: impl Fn() -> bool,
) -> Result<(), Failure> {
    let mut pause = PAUSE;
    let mut attempts = 0;
    loop {
        attempts += u32::from(!is_live());
        match send() {
            Err(Failure::Passing(_, asked)) if attempts < ATTEMPTS => {
                std::thread::sleep(pause.max(asked.min(LONGEST_RETRY_AFTER)));
            }
            outcome => return outcome,
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
