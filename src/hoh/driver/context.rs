//! What every step works with: the run so far, its journal and its watcher.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crate::Result;
use crate::audit::Journal;
use crate::error::Context;
use crate::hoh::command_run::CommandRun;
use crate::hoh::hidden::HiddenFiles;
use crate::hoh::live::{Activity, LiveStatus};
use crate::hoh::prompt::Prompts;
use crate::hoh::record::{CallRecord, Event};
use crate::hoh::state::{Loop, State};
use crate::hoh::workspace::Lock;
use crate::hoh::{Config, Run};
use crate::qa::{PreparedCandidate, Prover};
use crate::source::Parser;
use crate::store::{Candidate, CandidateId, Store};

pub(super) const REPORT: &str = "report.json";
pub(super) const POLICY: &str = "policy.json";

/// What a run tells whoever watches it.
pub(crate) enum Notice<'a> {
    /// A step began, or the call under way used tokens.
    Live(LiveStatus),
    /// The state already includes the event.
    Recorded(&'a Event, &'a State),
    /// One printable line.
    Warning(&'a str),
}

pub(crate) struct LoopDriver<'a> {
    pub(super) store: &'a Store,
    pub(super) config: &'a Config,
    pub(super) prompts: Prompts,
    pub(super) journal: Journal<Event>,
    pub(super) run: Run,
    /// The latest candidate, built once for its checks, its replays and its Tester.
    pub(super) prepared: Option<Arc<PreparedCandidate>>,
    /// What each command did in this round, by the tree and the command's key.
    pub(super) results: Mutex<BTreeMap<(CandidateId, String), CommandRun>>,
    /// The controls of this round, between its steps.
    pub(super) prover: Option<Prover>,
    pub(super) parser: Arc<Parser>,
    /// By the check's id.
    pub(super) hidden: BTreeMap<String, HiddenFiles>,
    /// The snapshot whose workdir the workspace is a copy of.
    pub(super) mirrored: Option<String>,
    pub(super) watch: &'a dyn Fn(Notice),
    pub(super) _lock: Lock,
}

/// What is made ready before a run exists.
pub(super) struct Setup {
    pub prompts: Prompts,
    pub hidden: BTreeMap<String, HiddenFiles>,
    pub lock: Lock,
}

impl<'a> LoopDriver<'a> {
    pub(super) fn new(
        store: &'a Store,
        config: &'a Config,
        Setup { prompts, hidden, lock }: Setup,
        journal: Journal<Event>,
        run: Run,
    ) -> Self {
        Self {
            store,
            config,
            prompts,
            journal,
            run,
            prepared: None,
            results: Mutex::default(),
            prover: None,
            parser: Arc::new(Parser::new(store, &config.tester.policy)),
            hidden,
            mirrored: None,
            watch: &|_| (),
            _lock: lock,
        }
    }

    pub(super) fn record(&mut self, event: Event) -> Result<()> {
        self.record_with(event, &[])
    }

    /// `paths`, in the run's folder, are bound to the record.
    pub(super) fn record_with(&mut self, event: Event, paths: &[String]) -> Result<()> {
        let before = self.journal.elapsed();
        self.journal.append_with(&event, paths)?;
        LiveStatus::clear(&self.run.dir);
        self.run.state.apply_after(
            event.clone(),
            SystemTime::now(),
            self.journal.elapsed() - before,
        );
        (self.watch)(Notice::Recorded(&event, &self.run.state));
        Ok(())
    }

    pub(super) fn begin(&self, activity: Activity) -> LiveStatus {
        let index = self.current().index;
        let usage = self.run.state.usage;
        let live = LiveStatus::begin(index, activity, usage);
        self.show(live);
        live
    }

    pub(super) fn show(&self, live: LiveStatus) {
        live.write(&self.run.dir);
        (self.watch)(Notice::Live(live));
    }

    pub(super) fn warn(&self, line: &str) {
        (self.watch)(Notice::Warning(line));
    }

    pub(super) fn current(&self) -> &Loop {
        self.run.state.current().expect("the rules open a loop before its steps")
    }

    pub(super) fn workspace(&self) -> &Path {
        &self.run.state.start.workspace
    }

    /// A new path such as `loop-3/tester-2`. What a killed step left is never written over.
    pub(super) fn fresh(&self, name: impl std::fmt::Display, extension: &str) -> Result<String> {
        let folder = format!("loop-{}", self.current().index);
        fs::create_dir_all(self.run.dir.join(&folder)).cannot_at("write in", &self.run.dir)?;
        let mut paths = (1..).map(|number| format!("{folder}/{name}-{number}{extension}"));
        Ok(paths.find(|path| !self.run.dir.join(path).exists()).expect("numbers do not run out"))
    }

    pub(super) fn file_of(&self, call: &CallRecord, name: &str) -> PathBuf {
        self.run.dir.join(&call.folder).join(name)
    }

    pub(super) fn load(&self, id: CandidateId) -> Result<Candidate> {
        self.store.candidate(id.to_string())
    }

    pub(super) fn candidate(&self) -> CandidateId {
        self.current().round().candidate().expect("the freeze comes first")
    }
}
