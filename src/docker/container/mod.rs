//! A container: its settings, its root, and the machine that runs while its command does.

mod exec;
mod health;
mod lifecycle;
mod log;
mod machine;
pub(super) mod mounts;
mod output;
pub(super) mod settings;
mod user;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

pub(super) use self::exec::{Exec, Execs};
pub(super) use self::health::Health;
pub(super) use self::log::{Cursor, Entry};
pub(super) use self::machine::{Command, Machine, Port};
use self::mounts::Mount;
use self::output::Output;
pub(super) use self::output::{Listener, relay_input};
use self::settings::Settings;
use super::engine::Engine;
use super::events::Labels;
use super::lock;
use super::networks::Endpoint;
use crate::image::Image;
use crate::sandbox::process::Process;
use crate::store::FileLock;

pub(super) struct Container {
    pub(super) id: String,
    pub(super) created: SystemTime,
    pub(super) settings: Settings,
    /// Its image's digest.
    pub(super) image: String,
    pub(super) mounts: Vec<Mount>,
    pub(super) output: Output,
    directory: PathBuf,
    /// Until it is removed: what keeps its image and its volumes from being removed.
    held: Mutex<Option<(Image, Vec<FileLock>)>>,
    /// Whoever starts or ends one of its machines, or works on its root, has this.
    turn: Mutex<()>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Status {
    #[default]
    Created,
    Running,
    Paused,
    /// It has exited, and waits for its policy to start it again.
    Restarting,
    Exited,
    Removed,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) name: String,
    /// The name from which its address came. It may have been renamed since.
    started_as: String,
    pub(super) status: Status,
    /// While it is running or paused.
    pub(super) run: Option<Arc<Run>>,
    /// From just before its command starts.
    pub(super) address: Option<Ipv4Addr>,
    /// By the network's name.
    pub(super) endpoints: BTreeMap<String, Endpoint>,
    pub(super) started: Option<SystemTime>,
    pub(super) finished: Option<SystemTime>,
    /// How often its command has ended.
    pub(super) exits: u64,
    pub(super) exit_code: u8,
    pub(super) is_out_of_memory: bool,
    pub(super) error: String,
    pub(super) restarts: u64,
    pub(super) health: Option<Health>,
    intent: Intent,
}

/// What a client has asked for since the start, which decides what follows the command's end.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Intent {
    #[default]
    Run,
    Stop,
    Restart,
    Remove,
}

/// From one start to the end of that command.
pub(super) struct Run {
    pub(super) machine: Machine,
    pub(super) process: Process,
}

impl Status {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Restarting => "restarting",
            Self::Exited => "exited",
            Self::Removed => "removing",
        }
    }

    /// What Docker calls `Running`.
    pub(super) fn is_up(self) -> bool {
        matches!(self, Self::Running | Self::Paused | Self::Restarting)
    }
}

impl State {
    pub(super) fn new(name: String, endpoints: BTreeMap<String, Endpoint>) -> Self {
        Self { name, endpoints, ..Self::default() }
    }

    pub(super) fn leads_out(&self) -> bool {
        self.endpoints.values().any(|endpoint| endpoint.network.leads_out())
    }
}

impl Container {
    pub(super) fn new(
        engine: &Engine,
        id: String,
        settings: Settings,
        image: Image,
        (mounts, volumes): (Vec<Mount>, Vec<FileLock>),
        state: State,
    ) -> Self {
        let directory = engine.directory_of(&id);
        Self {
            id,
            created: SystemTime::now(),
            image: image.details.digest.clone(),
            mounts,
            output: Output::new(&directory, settings.keeps_log),
            settings,
            directory,
            held: Mutex::new(Some((image, volumes))),
            turn: Mutex::default(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Gives the state once `is_reached` holds, or `None` after `patience`.
    pub(super) fn wait_for(
        &self,
        patience: Duration,
        is_reached: impl Fn(&State) -> bool,
    ) -> Option<MutexGuard<'_, State>> {
        let waited =
            self.changed.wait_timeout_while(self.state(), patience, |state| !is_reached(state));
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        is_reached(&state).then_some(state)
    }

    pub(super) fn announce(&self, engine: &Engine, action: &str) {
        self.announce_with(engine, action, Labels::new());
    }

    pub(super) fn announce_with(&self, engine: &Engine, action: &str, details: Labels) {
        let mut attributes = self.settings.labels.clone();
        attributes.insert("image".into(), self.settings.image.clone());
        attributes.insert("name".into(), self.state().name.clone());
        attributes.extend(details);
        engine.events.add("container", action, &self.id, attributes);
    }

    /// Lets go of its image and its volumes.
    pub(super) fn release(&self) {
        lock(&self.held).take();
        self.state().status = Status::Removed;
        self.changed.notify_all();
        self.output.close();
    }
}
