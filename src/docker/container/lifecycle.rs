//! From a container's start to its removal.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bollard_stubs::models::RestartPolicyNameEnum as Restart;
use rustix::process::Signal;

use super::machine::{Command, Machine, Purpose};
use super::{Container, Health, Intent, Run, State, Status, health};
use crate::docker::engine::Engine;
use crate::docker::http::in_background;
use crate::docker::lock;
use crate::docker::refusal::{Answer, Refusal};
use crate::sandbox::process::TerminalSize;
use crate::sandbox::{Limit, Outcome};
use crate::store::remove_tree;

/// How long attached clients have to take a killed container's last output.
const LAST_OUTPUT: Duration = Duration::from_secs(2);
const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// After a run this long, the next restart is quick again.
const STEADY: Duration = Duration::from_secs(10);
/// Docker's exit code for a container that could not be set up.
const NOT_STARTED: u8 = 128;

impl Container {
    /// Returns false if it was up already.
    pub(in crate::docker) fn start(self: &Arc<Self>, engine: &Arc<Engine>) -> Answer<bool> {
        let turn = lock(&self.turn);
        let mut state = self.state();
        match state.status {
            _ if state.intent == Intent::Remove => return Err(self.is_being_removed()),
            Status::Paused => {
                return Err(Refusal::conflict("cannot start a paused container: unpause it"));
            }
            Status::Running | Status::Restarting => return Ok(false),
            _ => state.intent = Intent::Run,
        }
        state.restarts = 0;
        drop(state);
        let started = self.launch(engine).and_then(|run| {
            let (container, engine, own) = (Arc::clone(self), Arc::clone(engine), Arc::clone(&run));
            in_background(move || container.keep_up(&engine, own)).inspect_err(|refusal| {
                run.machine.end();
                self.record_failure(NOT_STARTED, refusal);
            })
        });
        drop(turn);
        if started.is_err() && self.settings.removes_itself {
            self.remove_stopped(engine, true)?;
        }
        started.map(|()| true)
    }

    /// The caller has the turn.
    fn launch(self: &Arc<Self>, engine: &Arc<Engine>) -> Answer<Arc<Run>> {
        let failed = |code: u8, refusal: Refusal| {
            self.record_failure(code, &refusal);
            refusal
        };
        let machine =
            Machine::start(engine, self, Purpose::Command).map_err(|it| failed(NOT_STARTED, it))?;
        self.state().address = machine.address;
        let settings = &self.settings;
        let command = Command {
            words: &settings.command,
            terminal: settings.has_terminal.then_some(settings.terminal_size),
            has_input: settings.has_input,
            ..Command::default()
        };
        let process = match machine.spawn(engine, self, &command) {
            Ok(process) => process,
            Err(failure) => {
                machine.end();
                return Err(failed(failure.exit_code, failure.refusal));
            }
        };
        let run = Arc::new(Run { machine, process });
        let mut state = self.state();
        state.status = Status::Running;
        state.run = Some(Arc::clone(&run));
        state.started = Some(SystemTime::now());
        state.exit_code = 0;
        state.is_out_of_memory = false;
        state.error.clear();
        state.health = settings.health.as_ref().map(|_| Health::default());
        drop(state);
        self.changed.notify_all();
        engine.note_run(&self.image);
        self.announce(engine, "start");
        health::watch(engine, self, &run);
        Ok(run)
    }

    fn record_failure(&self, exit_code: u8, refusal: &Refusal) {
        let mut state = self.state();
        if state.status != Status::Created {
            state.status = Status::Exited;
        }
        state.run = None;
        state.address = None;
        state.exit_code = exit_code;
        state.error.clone_from(&refusal.message);
        drop(state);
        self.changed.notify_all();
        self.output.close();
    }

    /// Sees each run through, for as long as the restart policy starts another.
    fn keep_up(self: &Arc<Self>, engine: &Arc<Engine>, mut run: Arc<Run>) {
        let mut delay = FIRST_DELAY;
        loop {
            let started = Instant::now();
            let Some(exits) = self.see_through(engine, &run) else { return };
            if started.elapsed() > STEADY {
                delay = FIRST_DELAY;
            }
            let is_waiting =
                |state: &State| state.status == Status::Restarting && state.exits == exits;
            drop(self.wait_for(delay, |state| !is_waiting(state)));
            delay = LONGEST_DELAY.min(delay * 2);
            let _turn = lock(&self.turn);
            let mut state = self.state();
            if !is_waiting(&state) {
                return;
            }
            state.restarts += 1;
            drop(state);
            match self.launch(engine) {
                Ok(next) => run = next,
                Err(_) => return,
            }
        }
    }

    /// If it is to be started again, gives how often it has exited.
    fn see_through(&self, engine: &Engine, run: &Run) -> Option<u64> {
        let ended = run.process.wait(None, &mut |stream, bytes| self.output.add(stream, bytes));
        // What the command left behind ends with it, even while a copy has the turn.
        run.machine.kill();
        let turn = lock(&self.turn);
        let trouble = run.machine.end();
        let limit = ended.hit.iter().find_map(|limit| match limit {
            Limit::Timeout => Some("it was killed when its time was up (--timeout)"),
            Limit::RootSize => Some("its root reached its size (--root-size)"),
            Limit::Output => Some("its output was cut (--max-output)"),
            _ => None,
        });
        let exit_code = ended.outcome.exit_status();
        let is_out_of_memory = ended.outcome == Outcome::OutOfMemory;
        if is_out_of_memory {
            self.announce(engine, "oom");
        }
        self.announce_with(engine, "die", [("exitCode".into(), exit_code.to_string())].into());

        let mut state = self.state();
        let restarts =
            state.intent == Intent::Run && self.should_restart(exit_code, state.restarts);
        let removes = self.settings.removes_itself && state.intent != Intent::Restart;
        state.status = if restarts { Status::Restarting } else { Status::Exited };
        state.run = None;
        state.address = None;
        state.finished = Some(SystemTime::now());
        state.exits += 1;
        state.exit_code = exit_code;
        state.is_out_of_memory = is_out_of_memory;
        state.error = trouble.or(limit.map(Into::into)).unwrap_or_default();
        let exits = state.exits;
        if !state.error.is_empty() {
            engine.warn(&format!("the container {}: {}", state.name, state.error));
        }
        drop(state);
        self.changed.notify_all();
        self.output.close();
        drop(turn);
        if removes && let Err(refusal) = self.remove_stopped(engine, true) {
            engine.warn(&refusal.message);
        }
        restarts.then_some(exits)
    }

    fn should_restart(&self, exit_code: u8, so_far: u64) -> bool {
        let policy = &self.settings.restart;
        let most = policy.maximum_retry_count.filter(|count| *count > 0);
        match policy.name {
            Some(Restart::ALWAYS | Restart::UNLESS_STOPPED) => true,
            Some(Restart::ON_FAILURE) => {
                exit_code != 0 && most.is_none_or(|most| so_far < most as u64)
            }
            _ => false,
        }
    }

    /// Notes what the client wants, and gives the run that has to end for that.
    fn intend(&self, intent: Intent) -> Option<Arc<Run>> {
        let mut state = self.state();
        if intent > state.intent {
            state.intent = intent;
        }
        if state.status == Status::Restarting {
            state.status = Status::Exited;
            self.changed.notify_all();
        }
        state.run.clone()
    }

    /// Returns false if it was not up. With no `patience`, it is never killed.
    pub(in crate::docker) fn stop(
        &self,
        engine: &Engine,
        signal: Signal,
        patience: Option<Duration>,
    ) -> bool {
        self.stop_for(Intent::Stop, engine, signal, patience)
    }

    fn stop_for(
        &self,
        intent: Intent,
        engine: &Engine,
        signal: Signal,
        patience: Option<Duration>,
    ) -> bool {
        // A start that is under way comes first.
        let turn = self.state().run.is_none().then(|| lock(&self.turn));
        let was_up = self.state().status.is_up();
        let run = self.intend(intent);
        drop(turn);
        if let Some(run) = run {
            self.announce_signal(engine, signal);
            run.process.signal(signal);
            _ = self.unpause(engine);
            if signal == Signal::KILL || !self.has_ended(&run, patience.unwrap_or(Duration::MAX)) {
                self.finish_off(&run);
            }
            self.announce(engine, "stop");
        }
        was_up
    }

    pub(in crate::docker) fn restart(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        signal: Signal,
        patience: Option<Duration>,
    ) -> Answer<()> {
        self.stop_for(Intent::Restart, engine, signal, patience);
        self.start(engine)?;
        self.announce(engine, "restart");
        Ok(())
    }

    pub(in crate::docker) fn kill(&self, engine: &Engine, signal: Signal) -> Answer<()> {
        if !self.state().status.is_up() {
            return Err(self.is_not_running());
        }
        let is_final = [Signal::KILL, self.settings.stop_signal].contains(&signal);
        let run = if is_final { self.intend(Intent::Stop) } else { self.state().run.clone() };
        self.announce_signal(engine, signal);
        match run {
            Some(run) if signal == Signal::KILL => self.finish_off(&run),
            Some(run) => run.process.signal(signal),
            None => {}
        }
        Ok(())
    }

    fn announce_signal(&self, engine: &Engine, signal: Signal) {
        self.announce_with(engine, "kill", [("signal".into(), signal.as_raw().to_string())].into());
    }

    /// Kills it, and does not wait.
    pub(in crate::docker) fn abort(&self) {
        if let Some(run) = self.intend(Intent::Stop) {
            run.machine.kill();
            self.output.close();
        }
    }

    fn finish_off(&self, run: &Arc<Run>) {
        run.machine.kill();
        while !self.has_ended(run, LAST_OUTPUT) {
            self.output.close();
            run.machine.end();
        }
    }

    pub(in crate::docker) fn has_ended(&self, run: &Arc<Run>, patience: Duration) -> bool {
        self.wait_for(patience, |state| {
            !state.run.as_ref().is_some_and(|own| Arc::ptr_eq(own, run))
        })
        .is_some()
    }

    /// The run, unless it is paused.
    pub(in crate::docker) fn running(&self) -> Answer<Arc<Run>> {
        let state = self.state();
        if state.status == Status::Paused {
            return Err(Refusal::conflict(format!(
                "container {} is paused: unpause it first",
                self.id
            )));
        }
        state.run.clone().ok_or_else(|| self.is_not_running())
    }

    pub(in crate::docker) fn resize(&self, size: TerminalSize) -> Answer<()> {
        self.running().map(|run| run.process.resize(size))
    }

    pub(in crate::docker) fn pause(&self, engine: &Engine) -> Answer<()> {
        let _turn = lock(&self.turn);
        self.running()?.machine.with(|session| session.suspend())?;
        self.state().status = Status::Paused;
        self.announce(engine, "pause");
        Ok(())
    }

    pub(in crate::docker) fn unpause(&self, engine: &Engine) -> Answer<()> {
        let mut state = self.state();
        let run = state.run.clone().filter(|_| state.status == Status::Paused);
        let run =
            run.ok_or_else(|| Refusal::conflict(format!("container {} is not paused", self.id)))?;
        state.status = Status::Running;
        drop(state);
        run.machine.with(|session| {
            session.resume();
            Ok(())
        })?;
        self.announce(engine, "unpause");
        Ok(())
    }

    /// Does `work` on its machine. If it is stopped, one is started for that.
    pub(in crate::docker) fn with_machine<T>(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        work: impl FnOnce(&Machine) -> Answer<T>,
    ) -> Answer<T> {
        loop {
            let turn = lock(&self.turn);
            let (run, status) = {
                let state = self.state();
                (state.run.clone(), state.status)
            };
            match run {
                _ if status == Status::Removed => return Err(self.is_being_removed()),
                Some(run) if run.machine.is_killed() => {
                    drop(turn);
                    self.finish_off(&run);
                }
                Some(run) => return work(&run.machine),
                None => {
                    let machine = Machine::start(engine, self, Purpose::Files)?;
                    let done = work(&machine);
                    machine.end();
                    return done;
                }
            }
        }
    }

    pub(in crate::docker) fn remove(
        &self,
        engine: &Engine,
        is_forced: bool,
        with_volumes: bool,
    ) -> Answer<()> {
        let turn = self.state().run.is_none().then(|| lock(&self.turn));
        if self.state().status.is_up() && !is_forced {
            return Err(Refusal::conflict(format!(
                "cannot remove container {}: container is running: stop the container before removing or force remove",
                self.id
            )));
        }
        let run = self.intend(Intent::Remove);
        drop(turn);
        if let Some(run) = run {
            self.announce_signal(engine, Signal::KILL);
            self.finish_off(&run);
        }
        self.remove_stopped(engine, with_volumes || self.settings.removes_itself)
    }

    fn remove_stopped(&self, engine: &Engine, with_volumes: bool) -> Answer<()> {
        let _turn = lock(&self.turn);
        let status = self.state().status;
        // It may have been removed, or started again, while the turn was awaited.
        if status == Status::Removed || status.is_up() {
            return Ok(());
        }
        self.state().intent = Intent::Remove;
        lock(&self.held).take();
        let mut removed = remove_tree(&self.directory);
        let anonymous =
            self.mounts.iter().filter_map(|mount| mount.volume()).filter(|it| it.is_anonymous());
        for volume in anonymous.filter(|_| with_volumes) {
            removed = removed.and(engine.volumes.remove(volume).map(drop));
        }
        lock(&engine.containers).remove(&self.id);
        engine.execs.forget(&self.id);
        self.announce(engine, "destroy");
        self.release();
        Ok(removed?)
    }

    fn is_not_running(&self) -> Refusal {
        Refusal::conflict(format!("container {} is not running", self.id))
    }

    fn is_being_removed(&self) -> Refusal {
        Refusal::conflict(format!("container {} is being removed", self.id))
    }
}
