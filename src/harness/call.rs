//! One role's call: a prompt in, a final message out, through whatever the model server does.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::agent_sandbox::{AgentSandbox, Assignment, Conversation, Interface, LaunchMode};
use super::probe::{self, Probe};
use super::retry::{Retries, RetryAction};
use super::stream::Stream;
use super::transcript::{Shared, Tail, Transcript, output_to};
use super::{Agent, Failure, FailureKind, Harness, Usage, final_message, login, startup};
use crate::Result;
use crate::audit::Log;
use crate::checkpoint::Tracker;
use crate::egress::gateway::Gateway;
use crate::policy::Policy;
use crate::policy::units::HumanDuration;
use crate::sandbox::{Cancel, Input, Invocation, LateGrant, Report, Verdict};
use crate::store::Store;

/// A CLI can ask for ever, at no cost in tokens.
const MAX_REQUESTS: u64 = 2000;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const STDOUT_LIMIT: usize = 64 << 20;
const STDERR_LIMIT: usize = 1 << 20;
/// How soon the caller's cancellation is noticed.
const TICK: Duration = Duration::from_millis(20);

pub(crate) struct CallRequest<'a> {
    pub(crate) agent: &'a Agent,
    pub(crate) store: &'a Store,
    /// Its `timeout` covers all attempts together.
    pub(crate) policy: Policy,
    pub(crate) assignment: Assignment<'a>,
    /// Runs each attempt's sandbox, in place of the usual way.
    pub(crate) runner: Option<&'a (dyn Fn(Invocation) -> Result<Report> + Sync)>,
    pub(crate) prompt: &'a str,
    /// Files to write inside.
    pub(crate) files: &'a [(PathBuf, Vec<u8>)],
    pub(crate) loop_index: u32,
    /// Gets the CLI's raw output. Its errors go beside it, with the extension `stderr`.
    pub(crate) transcript: &'a Path,
    pub(crate) tokens_left: Option<u64>,
    pub(crate) conversation: Option<Conversation<'a>>,
    pub(crate) cancel: &'a Cancel,
    pub(crate) log: Option<Log>,
    /// Hears of each retry, in a printable line.
    pub(crate) notice: &'a dyn Fn(&str),
    /// Hears the call's usage so far, after each model request.
    pub(crate) progress: &'a dyn Fn(Usage),
}

pub(crate) struct Reply {
    pub(crate) message: Result<String, Failure>,
    /// Of all attempts.
    pub(crate) usage: Usage,
    pub(crate) requests: u64,
    /// Of the last attempt, with the violations of all.
    pub(crate) report: Report,
}

/// An error means that Coldroom could not run the agent. What the agent did is in the reply.
pub(crate) fn call(call: CallRequest) -> Result<Reply> {
    call_tracked(call, None)
}

/// Has the gateway take a checkpoint between the model's turns.
pub(super) fn track_turns(sandbox: &mut AgentSandbox, tracker: Option<Arc<Tracker>>) {
    if let Some(tracker) = tracker {
        let gateway = sandbox.gateway.take();
        sandbox.gateway =
            gateway.map(|gateway| gateway.between_turns(move || tracker.after_turn()));
    }
}

pub(super) fn call_tracked(call: CallRequest, tracker: Option<Arc<Tracker>>) -> Result<Reply> {
    let workspace = match call.assignment {
        Assignment::Planner { workspace }
        | Assignment::BlindPlanner { workspace }
        | Assignment::Developer { workspace } => workspace,
        Assignment::Tester { prepared, .. } => prepared.workspace(),
    };
    let agent = call.agent.clone().running_in(call.store, workspace, &call.policy);
    let mut sandbox = AgentSandbox::new(&agent, call.store, call.assignment, call.policy.clone())?
        .for_loop(call.loop_index, call.files)
        .with_log(call.log.clone());
    track_turns(&mut sandbox, tracker);
    let mut caller = Caller {
        stdout: Transcript::create(call.transcript, STDOUT_LIMIT)?,
        stderr: Transcript::create(&call.transcript.with_extension("stderr"), STDERR_LIMIT)?,
        retries: Shared::new(Retries::new(call.agent.retries)),
        deadline: call.policy.timeout.and_then(|limit| Instant::now().checked_add(limit.0)),
        own_count: Usage::default(),
        granted: Vec::new(),
        call: &call,
        sandbox,
    };
    let (message, report) = match probe::servers(&caller.sandbox)? {
        Probe::Broken(failure, report) => (Err(failure), *report),
        Probe::Started { variables } => caller.attempt_with_retries(LaunchMode {
            interface: Interface::Headless,
            conversation: call.conversation,
            server_variables: &variables,
        })?,
    };
    let meter = caller.sandbox.gateway.as_ref().map(Gateway::meter);
    let usage = meter.as_ref().map_or(caller.own_count, |meter| meter.usage());
    let requests = meter.map_or(0, |meter| meter.requests());
    Ok(Reply { message, usage, requests, report })
}

type Attempt = (Result<String, Failure>, Report);

struct Caller<'a> {
    call: &'a CallRequest<'a>,
    sandbox: AgentSandbox<'a>,
    stdout: Shared<Transcript>,
    stderr: Shared<Transcript>,
    retries: Shared<Retries>,
    deadline: Option<Instant>,
    /// The usage that the CLI reported.
    own_count: Usage,
    /// What the user granted to earlier attempts.
    granted: Vec<LateGrant>,
}

impl Caller<'_> {
    /// The gateway repeats single requests. This repeats a call whose CLI gave up over one.
    fn attempt_with_retries(&mut self, mode: LaunchMode) -> Result<Attempt> {
        let (mut message, mut report) = self.attempt(mode)?;
        // A fresh attempt must not wash out a Tester's change to the candidate.
        while report.verdict() != Some(Verdict::Void)
            && !(self.call.policy.attended && report.cancelled)
            && let Err(failure) = &message
        {
            let step = self.retries.lock().after_call(failure);
            match step {
                RetryAction::Wait(wait, why) => {
                    if let Some(why) = why {
                        (self.call.notice)(&why);
                    }
                    if !self.pause(wait) {
                        break;
                    }
                }
                RetryAction::Stop(failure) => return Ok((Err(failure), report)),
                RetryAction::Pass => break,
            }
            let earlier = report.denied;
            self.granted = report.granted;
            (message, report) = self.attempt(mode)?;
            report.granted.splice(..0, self.granted.drain(..));
            report.denied.violations.splice(..0, earlier.violations);
            report.denied.dropped += earlier.dropped;
        }
        if self.call.cancel.is_cancelled() && message.is_err() {
            message = Err(FailureKind::Cancelled.because("the call was cancelled"));
        }
        Ok((message, report))
    }

    /// Waits, and says whether the call may go on.
    fn pause(&self, wait: Duration) -> bool {
        let end = Instant::now() + wait;
        if self.deadline.is_some_and(|deadline| deadline <= end) {
            return false;
        }
        while Instant::now() < end && !self.call.cancel.is_cancelled() {
            thread::sleep(TICK);
        }
        !self.call.cancel.is_cancelled()
    }

    fn attempt(&mut self, mode: LaunchMode) -> Result<Attempt> {
        let call = self.call;
        let sandbox = &self.sandbox;
        let stop = Cancel::new();
        let (sender, receiver) = mpsc::channel();
        let gateway = sandbox.gateway.clone().map(|gateway| self.watch(gateway, &stop, &sender));
        let mut invocation = sandbox.invocation(mode, gateway)?;
        for grant in &self.granted {
            invocation.spec.policy = grant.add_to(invocation.spec.policy)?;
        }
        let left = self.deadline.map(|end| end.saturating_duration_since(Instant::now()));
        invocation.spec.policy.timeout = left.map(|left| HumanDuration(left.max(TICK)));
        // A plain program need print nothing before its answer.
        let usual_idle = (sandbox.driver.harness != Harness::Command).then_some(IDLE_TIMEOUT);
        invocation.idle_timeout = call.agent.idle_timeout.map(|limit| limit.0).or(usual_idle);
        invocation.cancel = Some(stop.clone());

        let stream = Shared::new(Stream::new(sandbox.driver.read));
        let tail = Shared::<Tail>::default();
        let file = self.stdout.clone();
        let events = stream.clone();
        invocation.streams.stdin = Input::Bytes(call.prompt.into());
        invocation.streams.stdout = output_to(move |bytes| {
            events.lock().feed(bytes);
            file.lock().keep(bytes)
        });
        let file = self.stderr.clone();
        let errors = tail.clone();
        invocation.streams.stderr = output_to(move |bytes| {
            errors.lock().keep(bytes);
            file.lock().keep(bytes)
        });

        let runner = call.runner;
        let report = thread::scope(|scope| {
            let running = scope.spawn(move || {
                // The channel closes when the sandbox has ended, which wakes the loop below.
                let _open = sender;
                let Some(runner) = runner else { return sandbox.run(invocation) };
                let _login = login::InUse::begin(&invocation.spec.policy)?;
                runner(invocation)
            });
            loop {
                match receiver.recv_timeout(TICK) {
                    Ok(notice) => {
                        if let Some(line) = notice {
                            (call.notice)(&line);
                        }
                        if let Some(gateway) = &sandbox.gateway {
                            (call.progress)(gateway.meter().usage());
                        }
                    }
                    Err(RecvTimeoutError::Timeout) if !running.is_finished() => {}
                    Err(_) => break running.join(),
                }
                if call.cancel.is_cancelled() {
                    stop.cancel();
                }
            }
        });
        let report = report.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let output = stream.lock().finish();
        self.own_count += output.usage;
        let mut message = final_message::of(sandbox, &report, &output, &tail.lock());
        if let (Err(failure), Some(Err(_)), Some(kind)) =
            (&mut message, &output.end, output.server_fault)
            && call.agent.logs_in()
            && ![FailureKind::Timeout, FailureKind::Quota].contains(&failure.kind)
        {
            failure.kind = kind;
        }
        if call.policy.attended && report.cancelled && message.is_err() {
            message = Err(FailureKind::Cancelled.because("the agent was stopped"));
        } else if let Err(failure) = &mut message
            && output.message.is_empty()
            && output.end.as_ref().is_none_or(Result::is_ok)
            && let Some(cause) = startup::diagnose(sandbox, &report, &tail.lock().text())?
        {
            *failure = FailureKind::Setup.because(format_args!("{cause} ({})", failure.cause));
        }
        Ok((self.retries.lock().overrule(message), report))
    }

    /// Sets the gateway's limits, and has it report each reply with what the user should hear.
    fn watch(
        &self,
        gateway: Gateway,
        stop: &Cancel,
        sender: &mpsc::Sender<Option<String>>,
    ) -> Gateway {
        let retries = self.retries.clone();
        let stop = stop.clone();
        let sender = sender.clone();
        gateway
            .max_requests(self.call.agent.max_requests.map_or(MAX_REQUESTS, Into::into))
            .max_tokens(self.call.tokens_left.unwrap_or(u64::MAX))
            .on_reply(move |reply| {
                let (wait, notice) = match retries.lock().after_reply(reply) {
                    RetryAction::Wait(wait, notice) => (Some(wait), notice),
                    RetryAction::Pass => (None, None),
                    // The wait keeps the CLI from sending more before it is gone.
                    RetryAction::Stop(_) => {
                        stop.cancel();
                        (Some(Duration::MAX), None)
                    }
                };
                _ = sender.send(notice);
                wait
            })
    }
}
