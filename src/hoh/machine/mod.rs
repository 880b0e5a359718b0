//! Runs whose candidates are whole machines.
//!
//! The Developer works in an image's writable root, and each call ends with a snapshot. The
//! workspace is then only a copy of the snapshot's workdir, for freezes, diffs and controls.

mod running;
mod workdir;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use self::running::Machine;
pub(crate) use self::workdir::copy_out;
use crate::Result;
use crate::image::{self, Image};
use crate::sandbox::{Invocation, Report};
use crate::store::Store;

/// How many machines of one run wait for the grader. The oldest is stopped first.
const MOST_WAITING: usize = 8;

/// The machines of one run.
pub(crate) struct Machines {
    store: Store,
    /// The digest of the image that the first loop starts from.
    pub(super) first: String,
    pub(super) workdir: PathBuf,
    /// The Developer's, unless that is root.
    user: Option<String>,
    /// `gc` spares the snapshots for as long as this directory exists.
    owner: PathBuf,
    /// By loop: the machine of its last Developer call, if processes run in it, and its snapshot.
    waiting: Mutex<BTreeMap<u32, (String, Machine)>>,
}

/// What a Developer's call has left so far.
#[derive(Clone)]
pub(super) struct Left {
    pub snapshot: String,
    pub has_processes: bool,
}

impl Machines {
    pub(crate) fn new(
        store: &Store,
        first: &Image,
        workdir: PathBuf,
        user: Option<String>,
        owner: PathBuf,
    ) -> Result<Self> {
        image::keep_for(store, first, &owner)?;
        let first = first.details.digest.clone();
        Ok(Self { store: store.clone(), first, workdir, user, owner, waiting: Mutex::default() })
    }

    /// Runs one attempt of the Developer's call in loop `index`, from where the last one ended.
    pub(super) fn develop(
        &self,
        index: u32,
        left: &Mutex<Left>,
        mut invocation: Invocation,
    ) -> Result<Report> {
        let mut left = lock(left);
        lock(&self.waiting).remove(&index);
        invocation.spec.policy.image = Some(left.snapshot.clone());
        let log = invocation.log.clone();
        let (mut machine, exec) = Machine::start(&self.store, invocation)?;
        let report = machine.run_agent(exec, self.user.as_deref(), log)?;

        let has_processes = machine.has_processes()?;
        let snapshot = machine.snapshot()?;
        image::keep_for(&self.store, &snapshot, &self.owner)?;
        *left = Left { snapshot: snapshot.details.digest.clone(), has_processes };
        if has_processes && machine.suspend().is_ok() {
            let mut waiting = lock(&self.waiting);
            waiting.insert(index, (left.snapshot.clone(), machine));
            if waiting.len() > MOST_WAITING {
                waiting.pop_first();
            }
        }
        Ok(report)
    }

    /// The machine of which loop `index` took `snapshot`, if it still runs. Nothing that is done in
    /// it reaches a snapshot.
    pub(crate) fn take_live(&self, index: u32, snapshot: &str) -> Option<Machine> {
        let (taken, machine) = lock(&self.waiting).remove(&index)?;
        (taken == snapshot).then_some(machine)
    }
}

impl fmt::Debug for Machines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Machines").field(&self.first).finish()
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
