//! A run's `violations.jsonl`, which is written as things happen.
//!
//! An attempt gets a line when it is first made, and another, with the count of its repeats, when
//! its sandbox ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::stream::Stream;
use super::{Denied, Violation, files};
use crate::error::Context;
use crate::policy::Version;
use crate::store::layout::run::VIOLATIONS;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Line {
    version: Version,
    /// The sandbox's name, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sandbox: Option<String>,
    /// Whether the timeline has it too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    traced: bool,
    #[serde(flatten)]
    event: Event,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Event {
    Violation(Violation),
    Dropped { dropped: u64 },
}

/// Where the sandboxes of one run write their violations and their timelines.
#[derive(Clone)]
pub(crate) struct Log {
    sink: Arc<Sink>,
    journal: Option<Arc<dyn GrantJournal>>,
    sandbox: Option<String>,
    is_traced: bool,
}

/// The journal of a run whose sandbox can be granted more.
pub(super) trait GrantJournal: Send + Sync {
    fn grant(&self, grant: Value) -> Result<()>;

    /// The run's directory, which is made now if need be.
    fn dir(&self) -> Result<PathBuf>;
}

type Sink = dyn Fn(Stream, &[u8]) + Send + Sync;

impl Log {
    pub(super) fn new(write_line: impl Fn(Stream, &[u8]) + Send + Sync + 'static) -> Self {
        Self { sink: Arc::new(write_line), journal: None, sandbox: None, is_traced: false }
    }

    pub(super) fn with_journal(self, journal: Arc<dyn GrantJournal>) -> Self {
        Self { journal: Some(journal), ..self }
    }

    pub(super) fn for_sandbox(self, name: Option<String>) -> Self {
        Self { sandbox: name, ..self }
    }

    pub(super) fn traced(self, is_traced: bool) -> Self {
        Self { is_traced, ..self }
    }

    /// Puts a late grant into the run's journal.
    pub(crate) fn grant(&self, grant: Value) -> Result<()> {
        self.journal()?.grant(grant)
    }

    /// The run's directory, which is made now if need be.
    pub(crate) fn run(&self) -> Result<PathBuf> {
        self.journal()?.dir()
    }

    fn journal(&self) -> Result<&dyn GrantJournal> {
        let lacking = || Error::refused("this sandbox is one step of a larger run");
        self.journal.as_deref().ok_or_else(lacking)
    }

    pub(super) fn violation(&self, violation: &Violation) {
        self.event(Event::Violation(violation.clone()));
    }

    pub(super) fn dropped(&self, dropped: u64) {
        self.event(Event::Dropped { dropped });
    }

    pub(super) fn timeline(&self, line: &[u8]) {
        (self.sink)(Stream::Timeline, line);
    }

    fn event(&self, event: Event) {
        let line =
            Line { version: Version, sandbox: self.sandbox.clone(), traced: self.is_traced, event };
        let mut line = serde_json::to_vec(&line).expect("plain data");
        line.push(b'\n');
        (self.sink)(Stream::Violations, &line);
    }
}

impl std::fmt::Debug for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Log")
    }
}

/// The whole lines that follow `offset`.
fn lines_after(mut file: &File, offset: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(files::LARGEST_RECORD).read_to_end(&mut bytes)?;
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    Ok(bytes)
}

/// Reads the log of a run, which may still be growing.
pub(crate) struct Reader {
    path: PathBuf,
    offset: u64,
    /// The name that the last line gave its sandbox.
    pub(crate) sandbox: Option<String>,
}

impl Reader {
    pub(crate) fn new(run: &Path) -> Self {
        Self { path: run.join(VIOLATIONS), offset: 0, sandbox: None }
    }

    fn lines(&mut self) -> Result<Vec<Line>> {
        let bytes = files::open(&self.path)
            .and_then(|file| lines_after(&file, self.offset))
            .cannot_at("read", &self.path)?;
        self.offset += bytes.len() as u64;
        let lines = serde_json::Deserializer::from_slice(&bytes).into_iter();
        lines.collect::<Result<_, _>>().cannot_at("read", &self.path)
    }

    /// What sandboxes with no timeline have written since the last call.
    pub(super) fn untraced(&mut self) -> Result<Vec<Event>> {
        Ok(self.lines()?.into_iter().filter(|line| !line.traced).map(|line| line.event).collect())
    }

    /// What was written since the last call, with repeats added up.
    pub(crate) fn read(&mut self) -> Result<Denied> {
        let mut denied = Denied::default();
        let mut indices = BTreeMap::new();
        for line in self.lines()? {
            self.sandbox = line.sandbox;
            match line.event {
                Event::Dropped { dropped } => denied.dropped += dropped,
                Event::Violation(violation) => {
                    let kept = &mut denied.violations;
                    let index = *indices.entry(violation.identity()).or_insert(kept.len());
                    match kept.get_mut(index) {
                        Some(first) => first.count += violation.count,
                        None => kept.push(violation),
                    }
                }
            }
        }
        Ok(denied)
    }
}
