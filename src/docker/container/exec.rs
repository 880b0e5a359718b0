//! The further commands of containers.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use bollard_stubs::models::ExecConfig;

use crate::docker::lock;
use crate::docker::refusal::{Answer, Refusal};
use crate::sandbox::process::Process;

pub(in crate::docker) struct Exec {
    pub(in crate::docker) id: String,
    /// Its container's id.
    pub(in crate::docker) container: String,
    state: Mutex<ExecState>,
}

#[derive(Default)]
pub(in crate::docker) struct ExecState {
    pub(in crate::docker) config: ExecConfig,
    pub(in crate::docker) is_started: bool,
    /// While it runs.
    pub(in crate::docker) process: Option<Arc<Process>>,
    pub(in crate::docker) pid: u32,
    pub(in crate::docker) exit_code: Option<u8>,
}

/// The oldest first.
#[derive(Default)]
pub(in crate::docker) struct Execs(Mutex<VecDeque<Arc<Exec>>>);

impl Exec {
    pub(in crate::docker) fn new(id: String, container: String, config: ExecConfig) -> Self {
        Self { id, container, state: Mutex::new(ExecState { config, ..ExecState::default() }) }
    }

    pub(in crate::docker) fn state(&self) -> MutexGuard<'_, ExecState> {
        lock(&self.state)
    }

    pub(in crate::docker) fn finish(&self, exit_code: u8) {
        let mut state = self.state();
        state.exit_code = Some(exit_code);
        state.process = None;
        // A sandbox may have given a megabyte of them.
        state.config.env = None;
    }
}

impl Execs {
    /// At `most`, the oldest that is not running is forgotten.
    pub(in crate::docker) fn add(&self, exec: Exec, most: usize) -> Answer<()> {
        let mut all = lock(&self.0);
        if all.len() >= most {
            let is_idle = |exec: &Arc<Exec>| {
                let state = exec.state();
                !state.is_started || state.exit_code.is_some()
            };
            let oldest = all.iter().position(is_idle);
            all.remove(oldest.ok_or_else(|| {
                Refusal::forbidden(format!("this engine runs at most {most} execs at once"))
            })?);
        }
        all.push_back(Arc::new(exec));
        Ok(())
    }

    pub(in crate::docker) fn get(&self, id: &str) -> Answer<Arc<Exec>> {
        let found = lock(&self.0).iter().rfind(|exec| exec.id == id).cloned();
        found.ok_or_else(|| Refusal::not_found(format!("No such exec instance: {id}")))
    }

    pub(super) fn forget(&self, container: &str) {
        lock(&self.0).retain(|exec| exec.container != container);
    }
}
