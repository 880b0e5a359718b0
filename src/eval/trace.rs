//! What a solution or a grader did, for a person who wants to know why it failed.

use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::Result;
use crate::audit::{Journal, Op};
use crate::error::Context;
use crate::sandbox::Report;
use crate::text::{printable, printable_lines};

const OUTPUT: &str = "output.log";
/// How much of the end of an output is shown.
const LINES: usize = 15;
const BYTES: u64 = 3000;
const HOSTS: usize = 10;

/// The records of a script's run.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Record<'a> {
    Started { command: &'a [&'a str] },
    Ended { report: Box<Report> },
}

#[derive(Serialize)]
pub(crate) struct Trace {
    /// Such as "exited with 1".
    outcome: String,
    /// Its last lines.
    output: String,
    denied_hosts: Vec<String>,
    /// The sandbox's, such as that it has only one uid.
    warnings: Vec<String>,
    /// All of the output.
    pub(super) log: PathBuf,
}

impl Trace {
    /// Writes the output into the run's directory.
    pub(super) fn keep(journal: &Journal<Record>, report: &Report) -> Result<Self> {
        let log = journal.dir().join(OUTPUT);
        fs::write(&log, [report.stdout(), report.stderr()].concat()).cannot_at("write", &log)?;
        let connections = report.violations().iter().filter(|it| it.op == Op::Connect);
        let mut denied_hosts: Vec<_> = connections.map(|it| it.target.clone()).collect();
        denied_hosts.sort();
        denied_hosts.dedup();
        denied_hosts.truncate(HOSTS);
        let outcome = report.outcome().to_string();
        let warnings = report.warnings().to_vec();
        Ok(Self { outcome, output: end_of_file(&log), denied_hosts, warnings, log })
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; its output is in {}", self.outcome, printable(&self.log))?;
        self.output.lines().try_for_each(|line| write!(f, "\n    | {line}"))?;
        if !self.denied_hosts.is_empty() {
            write!(f, "\n    it was denied: {}", printable(self.denied_hosts.join(", ")))?;
        }
        self.warnings.iter().try_for_each(|it| write!(f, "\n    warning: {}", printable(it)))
    }
}

/// Printable. It is empty if the file cannot be read.
pub(super) fn end_of_file(path: &Path) -> String {
    let mut bytes = Vec::new();
    _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(BYTES)))?;
        file.take(BYTES).read_to_end(&mut bytes)
    });
    let text = String::from_utf8_lossy(&bytes);
    // Of a line that was drawn over, a terminal shows the last version.
    let lines = text.trim_end().lines().filter_map(|line| line.trim_end().rsplit('\r').next());
    let lines: Vec<&str> = lines.collect();
    printable_lines(&lines[lines.len().saturating_sub(LINES)..].join("\n"))
}
