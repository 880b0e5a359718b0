//! Health checks, with the defaults of Docker's `HEALTHCHECK`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bollard_stubs::models::HealthConfig;

use super::{Command, Container, Run, Status};
use crate::docker::engine::Engine;
use crate::docker::http::in_background;
use crate::docker::refusal::{Answer, Refusal};
use crate::sandbox::Limit;

const MOST_PROBES_KEPT: usize = 5;
const LONGEST_OUTPUT: usize = 4096;
const SHORTEST_TIME: Duration = Duration::from_millis(1);

pub(in crate::docker) struct Check {
    words: Vec<String>,
    interval: Duration,
    timeout: Duration,
    retries: u64,
    /// Until the first success, failures within this time do not count.
    start_period: Duration,
    start_interval: Duration,
}

#[derive(Default)]
pub(in crate::docker) struct Health {
    /// `None` while it is starting.
    is_healthy: Option<bool>,
    pub(in crate::docker) failures: u64,
    pub(in crate::docker) probes: VecDeque<Probe>,
}

pub(in crate::docker) struct Probe {
    pub(in crate::docker) start: SystemTime,
    pub(in crate::docker) end: SystemTime,
    /// It is -1 if the check could not run, or ran too long.
    pub(in crate::docker) exit_code: i32,
    pub(in crate::docker) output: String,
}

impl Check {
    /// `None` if it says that there is none.
    pub(super) fn of(config: &HealthConfig, shell: &[String]) -> Answer<Option<Self>> {
        let words = match config.test.as_deref().unwrap_or_default() {
            [] => return Ok(None),
            [kind, ..] if kind == "NONE" => return Ok(None),
            [kind, words @ ..] if kind == "CMD" && !words.is_empty() => words.to_vec(),
            [kind, script @ ..] if kind == "CMD-SHELL" => [shell, script].concat(),
            _ => {
                return Err(Refusal::invalid(
                    "a health check is NONE, or starts with CMD or CMD-SHELL",
                ));
            }
        };
        let time = |nanoseconds: Option<i64>, usual: u64| match nanoseconds.unwrap_or(0) {
            0 => Ok(Duration::from_secs(usual)),
            given => u64::try_from(given)
                .ok()
                .map(Duration::from_nanos)
                .filter(|time| *time >= SHORTEST_TIME)
                .ok_or_else(|| {
                    Refusal::invalid("the times of a health check cannot be less than 1 ms")
                }),
        };
        Ok(Some(Self {
            words,
            interval: time(config.interval, 30)?,
            timeout: time(config.timeout, 30)?,
            retries: config.retries.filter(|count| *count > 0).unwrap_or(3) as u64,
            start_period: time(config.start_period, 0)?,
            start_interval: time(config.start_interval, 5)?,
        }))
    }
}

impl Health {
    pub(in crate::docker) fn word(&self) -> &'static str {
        match self.is_healthy {
            None => "starting",
            Some(true) => "healthy",
            Some(false) => "unhealthy",
        }
    }

    fn record(&mut self, probe: Probe, retries: u64, is_starting: bool) {
        if probe.exit_code == 0 {
            self.failures = 0;
            self.is_healthy = Some(true);
        } else if !is_starting {
            self.failures += 1;
            if self.failures >= retries {
                self.is_healthy = Some(false);
            }
        }
        if self.probes.len() == MOST_PROBES_KEPT {
            self.probes.pop_front();
        }
        self.probes.push_back(probe);
    }
}

/// Checks the container until this run ends, if it has a check.
pub(super) fn watch(engine: &Arc<Engine>, container: &Arc<Container>, run: &Arc<Run>) {
    if container.settings.health.is_none() {
        return;
    }
    let (own_engine, container, run) = (Arc::clone(engine), Arc::clone(container), Arc::clone(run));
    if let Err(refusal) = in_background(move || keep_checking(&own_engine, &container, &run)) {
        engine.warn(&format!("a health check does not run: {}", refusal.message));
    }
}

fn keep_checking(engine: &Engine, container: &Container, run: &Arc<Run>) {
    let Some(check) = &container.settings.health else { return };
    let started = Instant::now();
    let mut has_verdict = false;
    loop {
        let is_starting = !has_verdict && started.elapsed() < check.start_period;
        if container.has_ended(run, if is_starting { check.start_interval } else { check.interval })
        {
            return;
        }
        if container.state().status == Status::Paused {
            continue;
        }
        let is_starting = !has_verdict && started.elapsed() < check.start_period;
        let probe = probe(engine, container, run, check);
        let mut state = container.state();
        let Some(health) = state.health.as_mut().filter(|_| !run.machine.is_killed()) else {
            return;
        };
        let before = health.word();
        health.record(probe, check.retries, is_starting);
        has_verdict = health.is_healthy.is_some();
        let after = health.word();
        drop(state);
        if after != before {
            container.announce(engine, &format!("health_status: {after}"));
        }
    }
}

fn probe(engine: &Engine, container: &Container, run: &Run, check: &Check) -> Probe {
    let start = SystemTime::now();
    let command = Command { words: &check.words, ..Command::default() };
    let (exit_code, output) = match run.machine.spawn(engine, container, &command) {
        Err(failure) => (-1, failure.refusal.message),
        Ok(process) => {
            let mut output = Vec::new();
            let ended = process.wait(Some(check.timeout), &mut |_, bytes| {
                output.extend(bytes.iter().take(LONGEST_OUTPUT - output.len()));
            });
            match ended.hit.contains(&Limit::Timeout) {
                true => {
                    (-1, format!("the health check ran past its timeout of {:?}", check.timeout))
                }
                false => {
                    (ended.outcome.exit_status().into(), String::from_utf8_lossy(&output).into())
                }
            }
        }
    };
    Probe { start, end: SystemTime::now(), exit_code, output }
}
