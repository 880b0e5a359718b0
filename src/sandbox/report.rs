//! How a command ended, and what was really in force while it ran.

mod enforced;
mod qa;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::enforced::Enforced;
pub use self::qa::{BuildReport, QaReport};
use super::late::LateGrant;
pub use super::port::PublishedPort;
use super::streams::Stream;
use crate::audit::{Denied, Violation};
use crate::exit_code;
use crate::policy::{Blueprint, Role, Version, words};
use crate::store::CandidateId;

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It exited. A program that is not found counts as 127, and one that cannot run as 126.
    Exited {
        /// Its exit status.
        code: i32,
    },
    /// A signal ended it.
    Signaled {
        /// The signal's number.
        signal: i32,
    },
    /// Coldroom killed it when its time was up.
    Timeout,
    /// The kernel killed it at the memory limit.
    OutOfMemory,
}

impl Outcome {
    /// Whether it exited with 0.
    pub fn success(self) -> bool {
        self == Self::Exited { code: 0 }
    }

    /// The status that a shell would show, and 124 for a timeout.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Exited { code } => code as u8,
            Self::Signaled { signal } => exit_code::of_signal(signal),
            Self::Timeout => exit_code::TIMEOUT,
            Self::OutOfMemory => exit_code::of_signal(libc::SIGKILL),
        }
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited { code } => write!(f, "exited with {code}"),
            Self::Signaled { signal } => write!(f, "was killed by signal {signal}"),
            Self::Timeout => f.write_str("timed out"),
            Self::OutOfMemory => f.write_str("ran out of memory"),
        }
    }
}

words! {
    /// A limit that a command can reach.
    #[non_exhaustive]
    pub enum Limit {
        /// Its time was up.
        Timeout = "timeout",
        /// It printed nothing for too long.
        Idle = "idle",
        /// A process was killed for want of memory.
        Memory = "memory",
        /// A new process or thread was refused.
        Pids = "pids",
        /// It was made to wait for the processor.
        Cpus = "cpus",
        /// A private or scratch folder was full at the end.
        Space = "space",
        /// Some output was dropped.
        Output = "output",
        /// A machine's root, or one file, reached its size.
        RootSize = "root_size",
    }
}

words! {
    /// What a Tester's command says of a candidate.
    #[non_exhaustive]
    pub enum Verdict {
        /// It exited with 0, and the candidate stayed as it was.
        Pass = "pass",
        /// It, or the build, ended in any other way.
        Fail = "fail",
        /// The candidate changed, so the outcome means nothing.
        Void = "void",
    }
}

/// What a sandbox consumed.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Usage {
    pub(crate) cpu_ms: u64,
    /// In bytes: of the whole sandbox under a memory limit, and otherwise of its largest process.
    pub(crate) peak_memory: u64,
}

impl Usage {
    /// Processor time, of all its processes together.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_millis(self.cpu_ms)
    }

    /// In bytes: of the whole sandbox under a memory limit, and otherwise of its largest process.
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory
    }
}

/// One command of a Tester's sandbox that stayed up.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[schemars(rename = "Entered")]
#[non_exhaustive]
pub struct CommandReport {
    pub(crate) command: Vec<String>,
    pub(crate) outcome: Outcome,
}

impl CommandReport {
    /// The program and its arguments.
    pub fn command(&self) -> &[String] {
        &self.command
    }

    /// How it ended. One that was still running at the stop counts as killed.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }
}

/// How much a command wrote to one of its output streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamSize {
    bytes: u64,
    cut: bool,
}

impl StreamSize {
    pub(crate) fn of(stream: &Stream) -> Self {
        Self { bytes: stream.bytes, cut: stream.cut }
    }

    /// How many bytes it wrote, kept or not.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether some were dropped: past the limit, or unread at a timeout, signal or cancellation.
    pub fn was_cut(&self) -> bool {
        self.cut
    }
}

/// The account of one command. Serialised, it is the document that `--report` writes.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Report {
    pub(crate) version: Version,
    pub(crate) role: Role,
    pub(crate) command: Vec<String>,
    /// In place of `command`, for a Tester's sandbox that stayed up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) commands: Vec<CommandReport>,
    pub(crate) workspace: String,
    pub(crate) outcome: Outcome,
    /// Whether the caller cancelled the command. Coldroom 0.1.0 did not write this.
    #[schemars(skip_serializing_if = "std::ops::Not::not", default)]
    pub(crate) cancelled: bool,
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    #[schemars(with = "u64")]
    pub(crate) duration: Duration,
    pub(crate) usage: Usage,
    pub(crate) limits_hit: Vec<Limit>,
    pub(crate) enforced: Enforced,
    /// For a Tester: the hash of what the Developer added to each package cache.
    #[schemars(with = "BTreeMap<String, String>")]
    pub(crate) caches: BTreeMap<String, CandidateId>,
    /// The ports that were offered on the host's loopback.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) published: Vec<PublishedPort>,
    /// What the sandbox was granted while it ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) granted: Vec<LateGrant>,
    #[serde(flatten)]
    pub(crate) denied: Denied,
    pub(crate) warnings: Vec<String>,
    pub(crate) stdout: Stream,
    pub(crate) stderr: Stream,
    #[serde(flatten)]
    pub(crate) qa: Option<QaReport>,
    /// Why the program could not be executed.
    #[serde(skip)]
    pub(crate) not_executed: Option<String>,
    /// What the sandbox was made from.
    #[serde(skip)]
    pub(crate) blueprint: Arc<Blueprint>,
    /// The folder in the store that records this run, if one does.
    #[serde(skip)]
    pub(crate) run: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) receipt: Option<PathBuf>,
}

impl Report {
    /// The role that the command had.
    pub fn role(&self) -> Role {
        self.role
    }

    /// The program and its arguments. It is empty for a [`Session`](crate::Session).
    pub fn command(&self) -> &[String] {
        &self.command
    }

    /// Every command of a Tester's session.
    pub fn commands(&self) -> &[CommandReport] {
        &self.commands
    }

    /// What the sandbox was [granted while it ran](crate::Session::allow), in order.
    pub fn granted(&self) -> &[LateGrant] {
        &self.granted
    }

    /// The project's real path on the host.
    pub fn workspace(&self) -> &Path {
        &self.blueprint.workspace
    }

    /// How the command ended.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Whether a [`Cancel`](crate::Cancel) ended it. The outcome is then that of a SIGKILL.
    pub fn was_cancelled(&self) -> bool {
        self.cancelled
    }

    /// The candidate that a Tester tested.
    pub fn candidate(&self) -> Option<CandidateId> {
        self.qa.as_ref().map(|qa| qa.candidate)
    }

    /// A Tester's hashes, changed paths and build.
    pub fn qa(&self) -> Option<&QaReport> {
        self.qa.as_ref()
    }

    /// A Tester's verdict.
    pub fn verdict(&self) -> Option<Verdict> {
        self.qa.as_ref().map(|qa| qa.verdict)
    }

    /// For a Tester with a [base](crate::Qa::base): whether its command passed, and failed with the
    /// changed code disabled.
    pub fn proven(&self) -> Option<bool> {
        self.qa.as_ref()?.proven
    }

    /// Whether the command exited with 0, and for a Tester, on an unchanged candidate. With a base,
    /// it must be proven too.
    pub fn success(&self) -> bool {
        self.exit_status() == 0
    }

    /// The status that `coldroom run` or `qa` would end with.
    pub fn exit_status(&self) -> u8 {
        match self.verdict() {
            Some(Verdict::Void) => exit_code::VOID,
            Some(Verdict::Pass) if self.proven() == Some(false) => exit_code::NOT_PROVEN,
            _ => self.outcome.exit_status(),
        }
    }

    /// How long the command ran.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// Its standard output, if that was captured.
    pub fn stdout(&self) -> &[u8] {
        &self.stdout.captured
    }

    /// Its standard error, if that was captured.
    pub fn stderr(&self) -> &[u8] {
        &self.stderr.captured
    }

    /// How much it wrote to standard output.
    pub fn stdout_size(&self) -> StreamSize {
        StreamSize::of(&self.stdout)
    }

    /// How much it wrote to standard error.
    pub fn stderr_size(&self) -> StreamSize {
        StreamSize::of(&self.stderr)
    }

    /// The processor time and memory that it took.
    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    /// The protections that were in force.
    pub fn enforced(&self) -> &Enforced {
        &self.enforced
    }

    /// For a Tester: the hash of what the Developer added to each package cache, by the cache's name.
    pub fn caches(&self) -> &BTreeMap<String, CandidateId> {
        &self.caches
    }

    /// The ports that were offered on the host's loopback.
    pub fn published(&self) -> &[PublishedPort] {
        &self.published
    }

    /// The limits that it reached.
    pub fn limits_hit(&self) -> &[Limit] {
        &self.limits_hit
    }

    /// What it tried and was denied.
    pub fn violations(&self) -> &[Violation] {
        &self.denied.violations
    }

    /// How many more attempts were denied after the list of violations was full.
    pub fn violations_dropped(&self) -> u64 {
        self.denied.dropped
    }

    /// What the user should know, such as a new git repository in the workspace.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The file in the store that holds a Tester's signed receipt.
    pub fn receipt(&self) -> Option<&Path> {
        self.receipt.as_deref()
    }
}

fn milliseconds<S: serde::Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u64(time.as_millis() as u64)
}
