//! Takes the step that the rules name, records it, and asks again.

mod branch;
mod calls;
mod command_runs;
mod context;
mod judging;
mod machine;
mod replay;
mod steps;

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use self::context::Setup;
pub(crate) use self::context::{LoopDriver, Notice};
use super::config::Config;
use super::hidden::HiddenFiles;
use super::live::LiveStatus;
use super::prompt::Prompts;
use super::record::{Event, Start, Stop};
use super::rules::decision::decide;
use super::rules::next_step::{self, Step};
use super::run::{self, Run};
use super::settings::{ContinueFrom, Mode};
use super::state::State;
use super::workspace::{Lock, make_freezable};
use crate::audit::{Journal, digest, journal, runs, verify};
use crate::error::Context;
use crate::store::Store;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

impl<'a> LoopDriver<'a> {
    /// Makes a new run. The caller has seen to [`Config::require_trust`].
    pub(crate) fn start(
        store: &'a Store,
        config: &'a Config,
        note: Option<String>,
    ) -> Result<Self> {
        let setup = prepare(store, config)?;
        let initial = config.freeze(store)?.candidate;
        let mut journal = Journal::create(store.path(), run::KIND)?;
        let name = journal.name().to_owned();
        let dir = journal.dir().to_owned();
        store.pin(&dir, initial.id())?;
        let start = Start::new(config, initial.id(), keep_spec(&dir, &setup.prompts.spec)?, note)?;
        journal.append_with(&Event::Started(start.clone()), [&start.spec])?;
        let run = Run { name, dir, state: State::new(start, SystemTime::now()) };
        Ok(Self::new(store, config, setup, journal, run))
    }

    /// Takes up the run with this name, or the workspace's latest, under the settings of `config`.
    pub(crate) fn resume(
        store: &'a Store,
        config: &'a Config,
        name: Option<&str>,
        note: Option<String>,
    ) -> Result<Self> {
        let goes_back = config.settings.mode == Mode::NoWarmStart
            || config.settings.continue_from == ContinueFrom::Best;
        if goes_back && Self::resumable(store.path(), config, name).is_ok() {
            make_freezable(&config.real_workspace()?, &config.tester.policy.selection()?);
        }
        let setup = prepare(store, config)?;
        let dir = Self::resumable(store.path(), config, name)?.dir;
        let (journal, entries) = Journal::open(store.path(), &dir)?;
        let run = Run::fold(&dir, entries)?;
        let lost = LiveStatus::read(&dir);
        let spec = keep_spec(&dir, &setup.prompts.spec)?;
        let mut driver = Self::new(store, config, setup, journal, run);
        let settings = config.settings.clone();
        driver.record_with(Event::Resumed { settings, spec: spec.clone(), note }, &[spec])?;
        if let Some(live) = lost {
            driver.account_for_lost_call(live)?;
        }
        Ok(driver)
    }

    /// The run that `resume` would take up.
    pub(crate) fn resumable(store: &Path, config: &Config, name: Option<&str>) -> Result<Run> {
        let workspace = config.real_workspace()?;
        let dir = match name {
            Some(name) => runs::find(store, name)?,
            None => run::latest(store, |other| other == workspace)?.ok_or_else(|| {
                let message = format!("{} has no run to resume", printable(&workspace));
                Error::new(ErrorKind::NotFound, message)
                    .with_help("leave out `--resume` to start one")
            })?,
        };
        let run = Run::load(&dir)?;
        let name = &run.name;
        let start = &run.state.start;
        let differs = if start.workspace != workspace {
            format!("workspace {}", printable(&start.workspace))
        } else if start.settings.mode != config.settings.mode {
            format!("mode {}", start.settings.mode)
        } else if start.snapshot.is_some() != config.machines.is_some() {
            format!("candidates of {}", if start.snapshot.is_some() { "machines" } else { "trees" })
        } else {
            return Ok(run);
        };
        Err(Error::refused(format!("the run {name} has the {differs}, which cannot change"))
            .with_help("set it back, or leave out `--resume` to start a new run"))
    }

    /// The name of the workspace's latest run, if that was interrupted.
    pub(crate) fn unfinished(store: &Path, config: &Config) -> Option<String> {
        let workspace = config.real_workspace().ok()?;
        let dir = run::latest(store, |other| other == workspace).ok()??;
        (verify::state(&dir).ok()? == journal::State::Interrupted).then(|| runs::name(&dir))
    }

    /// The run as it stands.
    pub(crate) fn run(&self) -> &Run {
        &self.run
    }

    /// Goes on until a rule stops the run. After an error, the run can be resumed.
    pub(crate) fn drive(mut self, watch: &'a dyn Fn(Notice)) -> Result<Run> {
        self.watch = watch;
        while self.run.state.stop.is_none() {
            if let Err(error) = self.take(next_step::next(&self.run.state)) {
                // If the journal fails too, the first error is still the one to report.
                _ = self.record(Event::Stopped(Stop::Failed(error.to_string())));
                return Err(error);
            }
        }
        self.journal.finish()?;
        Ok(self.run)
    }

    fn take(&mut self, step: Step) -> Result<()> {
        tracing::debug!(?step);
        self.mirror()?;
        match step {
            Step::Open { index, origin } => self.record(Event::Opened { index, origin }),
            Step::Restore(origin) => self.restore(origin),
            Step::Call(role) => self.call(role),
            Step::Adopt(planned) => self.record(Event::Planned(planned)),
            Step::Baseline => self.baseline(),
            Step::Freeze => self.freeze(),
            Step::Check => self.check(),
            Step::Replay => self.replay(),
            Step::Judge => self.judge(),
            Step::TryFunctions => self.try_functions(),
            Step::Conclude => {
                self.record(Event::Concluded(decide(&self.run.state, self.current())))
            }
            Step::Repair => self.record(Event::Repairing),
            Step::Close => self.close(),
            Step::Stop(stop) => self.record(Event::Stopped(stop)),
        }
    }
}

/// Finds what is wrong with a configuration before a run exists, and before a token is spent.
fn prepare(store: &Store, config: &Config) -> Result<Setup> {
    let workspace = config.real_workspace()?;
    if workspace.to_str().is_none() {
        return Err(Error::invalid(format!("the path {} is not UTF-8", printable(&workspace)))
            .with_help("prompts and records name the workspace, so rename it"));
    }
    for role in config.roles() {
        config.role(*role).agent.check(&workspace, &config.policy(*role))?;
    }
    let lock = Lock::take(&workspace)?;
    let preview = super::preview::dry_run(store, config, None, None)?;
    if let Some(problem) = preview.roles.into_iter().find_map(|role| role.problem) {
        return Err(Error::failed(problem));
    }
    if let Some(branch) = &config.branch {
        branch::check(store, config, branch)?;
    }
    Ok(Setup { prompts: Prompts::load(config)?, hidden: HiddenFiles::of(store, config)?, lock })
}

fn keep_spec(run: &Path, spec: &str) -> Result<String> {
    let name = format!("spec-{}.md", &digest(spec)["sha256:".len()..][..12]);
    let path = run.join(&name);
    if fs::read(&path).map_or(true, |kept| kept != spec.as_bytes()) {
        fs::write(&path, spec).cannot_at("write", &path)?;
    }
    Ok(name)
}
