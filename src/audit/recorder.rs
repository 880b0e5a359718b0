//! Keeps the run of a single command: every `qa`, and a `run` that has checkpoints, is traced
//! or was denied something.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::files::{self, Digests};
use super::journal::Durability;
use super::log::GrantJournal;
use super::{Journal, Log, Time, receipt};
use crate::Result;
use crate::error::Context;
use crate::policy::{Blueprint, Version};
use crate::store::layout::run::{TIMELINE, VIOLATIONS};
use crate::store::{Store, remove_tree};

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Record {
    Started { command: Vec<String> },
    Granted { grant: Value },
    Ended { report: Value },
}

/// What a `qa` receipt binds.
pub(crate) struct Tested<'a, R> {
    pub(crate) candidate: String,
    pub(crate) blueprint: &'a Blueprint,
    pub(crate) report: &'a R,
    /// `sha256:HEX` of all that the command wrote to each stream.
    pub(crate) stdout: Option<String>,
    pub(crate) stderr: Option<String>,
    pub(crate) evidence: Option<&'a Path>,
}

/// The predicate of a `qa` receipt.
#[derive(Serialize, JsonSchema)]
pub(crate) struct QaPredicate<'a, R> {
    version: Version,
    /// The version of Coldroom that ran the command.
    coldroom: &'a str,
    run: &'a str,
    time: Time,
    command: &'a [String],
    /// The resolved policy, as `coldroom explain --json` prints it.
    #[schemars(with = "serde_json::Map<String, Value>")]
    policy: &'a Blueprint,
    report: &'a R,
    digests: QaDigests,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Bound")] // The published schemas have this name.
struct QaDigests {
    /// Null where the stream did not pass through Coldroom.
    stdout: Option<String>,
    stderr: Option<String>,
    /// Each file of the evidence folder.
    evidence: Digests,
    /// The run's `violations.jsonl`.
    violations: String,
    /// Its `timeline.jsonl`, if it was traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    timeline: Option<String>,
}

/// Touches the disk only once there is something to keep, or at [`Self::begin`].
pub(crate) struct Recorder(Arc<LazyJournal>);

struct LazyJournal {
    store: PathBuf,
    kind: &'static str,
    command: Vec<String>,
    journal: Mutex<Option<Result<Journal<Record>>>>,
    /// Whether the record stays even if the recorder is dropped unfinished.
    is_kept: AtomicBool,
}

impl Recorder {
    /// `kind`, such as `run` or `qa`, becomes part of the run's name.
    pub(crate) fn new(store: &Path, kind: &'static str, command: &[impl AsRef<OsStr>]) -> Self {
        let command = command.iter().map(|word| word.as_ref().to_string_lossy().into()).collect();
        Self(Arc::new(LazyJournal {
            store: store.to_owned(),
            kind,
            command,
            journal: Mutex::new(None),
            is_kept: AtomicBool::new(false),
        }))
    }

    /// Starts the record now, so that a kill leaves it as interrupted. A failure is kept for the end.
    pub(crate) fn begin(&self) {
        let mut journal = self.0.journal.lock().unwrap_or_else(PoisonError::into_inner);
        journal.get_or_insert_with(|| self.0.start());
    }

    /// Starts the record now, and gives the run's name.
    pub(crate) fn name(&self) -> Result<String> {
        let mut slot = self.0.journal.lock().unwrap_or_else(PoisonError::into_inner);
        let journal = slot.take().unwrap_or_else(|| self.0.start())?;
        let name = journal.name().into();
        *slot = Some(Ok(journal));
        Ok(name)
    }

    /// From now on a drop, too, leaves the record as interrupted.
    pub(crate) fn keep(&self) {
        self.0.is_kept.store(true, Ordering::Relaxed);
    }

    pub(crate) fn log(&self) -> Log {
        let lazy = Arc::clone(&self.0);
        Log::new(move |stream, line| {
            let mut journal = lazy.journal.lock().unwrap_or_else(PoisonError::into_inner);
            lazy.is_kept.store(true, Ordering::Relaxed);
            // A failure to start is kept for `finish`.
            if let Ok(journal) = journal.get_or_insert_with(|| lazy.start()) {
                journal.write_log(stream, line);
            }
        })
        .with_journal(self.0.clone())
    }

    /// Ends a plain run. Gives its folder, if it has one.
    pub(crate) fn finish(self, report: &impl Serialize) -> Result<Option<PathBuf>> {
        self.take().map(|journal| end(journal?, report, None)).transpose()
    }

    /// Ends a `qa` with a signed receipt. Gives the run's folder and the receipt's file.
    pub(crate) fn finish_qa(self, qa: Tested<impl Serialize>) -> Result<(PathBuf, PathBuf)> {
        let journal = self.take().unwrap_or_else(|| self.0.start())?;
        let evidence = qa.evidence.map(|dir| files::digests(&dir.join("."), "".as_ref()));
        let log = journal.dir().join(VIOLATIONS);
        let predicate = QaPredicate {
            version: Version,
            coldroom: env!("CARGO_PKG_VERSION"),
            run: journal.name(),
            time: Time::now(),
            command: &self.0.command,
            policy: qa.blueprint,
            report: qa.report,
            digests: QaDigests {
                stdout: qa.stdout,
                stderr: qa.stderr,
                evidence: evidence.transpose()?.unwrap_or_default(),
                violations: files::digest(std::fs::read(&log).cannot_at("read", &log)?),
                timeline: files::digests(journal.dir(), TIMELINE.as_ref())?.into_values().next(),
            },
        };
        let receipt = journal.receipt(receipt::Kind::Qa, qa.candidate, &predicate)?;
        Ok((end(journal, qa.report, Some(&receipt))?, receipt))
    }

    fn take(&self) -> Option<Result<Journal<Record>>> {
        self.0.journal.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl Drop for Recorder {
    /// A run that was refused with an error was not interrupted.
    fn drop(&mut self) {
        if !self.0.is_kept.load(Ordering::Relaxed)
            && let Some(Ok(journal)) = self.take()
        {
            _ = remove_tree(journal.dir());
        }
    }
}

impl LazyJournal {
    fn with_kept<T>(&self, work: impl FnOnce(&mut Journal<Record>) -> Result<T>) -> Result<T> {
        let mut journal = self.journal.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_kept.store(true, Ordering::Relaxed);
        work(journal.get_or_insert_with(|| self.start()).as_mut().map_err(|error| error.clone())?)
    }

    fn start(&self) -> Result<Journal<Record>> {
        // Nothing resumes such a run, so it does not wait for the disk.
        let store = Store::open(&self.store)?;
        let mut journal = Journal::start(store.path(), self.kind, Durability::Unsynced)?;
        journal.append(&Record::Started { command: self.command.clone() })?;
        Ok(journal)
    }
}

impl GrantJournal for LazyJournal {
    fn grant(&self, grant: Value) -> Result<()> {
        self.with_kept(|journal| journal.append(&Record::Granted { grant }))
    }

    fn dir(&self) -> Result<PathBuf> {
        self.with_kept(|journal| Ok(journal.dir().to_owned()))
    }
}

fn end(
    mut journal: Journal<Record>,
    report: &impl Serialize,
    receipt: Option<&Path>,
) -> Result<PathBuf> {
    let report = serde_json::to_value(report).cannot("write the report")?;
    journal.append_with(&Record::Ended { report }, receipt)?;
    let dir = journal.dir().to_owned();
    journal.finish().map(|()| dir)
}
