//! One call of a role's agent, from the prompt to the record.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::Driver;
use crate::audit::{Op, Violation};
use crate::error::Context;
use crate::harness::{self, AgentRole, Conversation, Failure, FailureKind, Stage, Usage};
use crate::hoh::answer::{self, Assessment, Plan};
use crate::hoh::evidence;
use crate::hoh::live::Live;
use crate::hoh::record::{Answer, Call, Event, Evidence, Stop};
use crate::hoh::rules::order;
use crate::hoh::settings::Mode;
use crate::policy::units::HumanDuration;
use crate::sandbox::{Cancel, Verdict};
use crate::text::printable;
use crate::{Error, Result};

const MESSAGE: &str = "message.txt";
pub(super) const REPORT: &str = "report.json";
pub(super) const POLICY: &str = "policy.json";
/// How many violations a record holds. The report has all.
const KEPT: usize = 20;

impl Driver<'_> {
    pub(super) fn call(&mut self, role: AgentRole) -> Result<()> {
        let live = self.begin(role.into());
        if role == AgentRole::Tester {
            self.need_prepared()?;
        }
        let state = &self.run.state;
        let current = self.current();
        let previous = match role {
            AgentRole::Planner => current.planner_calls.last(),
            AgentRole::Developer => None,
            AgentRole::Tester => current.round().tester_calls.last(),
        };
        let said = previous.and_then(|call| fs::read_to_string(self.file_of(call, MESSAGE)).ok());
        let prompt = self.prompts.render(role, state, current, said.as_deref())?;
        let folder = self.fresh(role, "")?;
        let dir = self.run.dir.join(&folder);
        let keep =
            |name, bytes: &[u8]| fs::write(dir.join(name), bytes).cannot_at("write in", &dir);
        fs::create_dir(&dir).cannot_at("create", &dir)?;
        keep("prompt.md", prompt.text.as_bytes())?;

        // A repair goes on from the evidence of the answer that it repairs.
        let outbox = self.store.temp_dir()?;
        if let Some(earlier) = previous.and_then(|call| call.evidence.as_ref()) {
            evidence::collect(&self.run.dir.join(&earlier.folder), outbox.path())?;
        }
        let budget = &state.settings.budget;
        let time_left =
            budget.time.map(|limit| HumanDuration(limit.0.saturating_sub(state.elapsed)));
        let mut policy = self.config.policy(role);
        policy.timeout = policy.timeout.into_iter().chain(time_left).min();
        let on_last_time = time_left.is_some() && policy.timeout == time_left;
        let workspace = self.workspace();
        let conversation = self.run.dir.join("session");
        let reply = harness::call(harness::Call {
            agent: &self.config.cast(role).agent,
            store: self.store,
            policy,
            stage: match role {
                AgentRole::Planner if self.config.blind_planner => {
                    Stage::BlindPlanner { workspace }
                }
                AgentRole::Planner => Stage::Planner { workspace },
                AgentRole::Developer => Stage::Developer { workspace },
                AgentRole::Tester => {
                    Stage::Tester { prepared: self.prepared(), evidence: outbox.path() }
                }
            },
            prompt: &prompt.text,
            files: &prompt.files,
            loop_index: current.index,
            transcript: &dir.join("transcript.stdout"),
            tokens_left: budget.tokens.map(|limit| limit.saturating_sub(state.usage.total())),
            conversation: (state.settings.mode == Mode::Continuation)
                .then(|| Conversation::kept_in(&conversation)),
            cancel: &Cancel::new(),
            log: Some(self.journal.log()),
            notice: &|line| self.warn(line),
            progress: &|so_far| {
                let mut usage = live.usage;
                usage += so_far;
                self.show(Live { usage, ..live });
            },
        })?;
        let duration = live.elapsed();

        reply.report.warnings().iter().for_each(|warning| self.warn(&printable(warning)));
        keep(REPORT, &serde_json::to_vec_pretty(&reply.report).cannot("write the report")?)?;
        keep(POLICY, &serde_json::to_vec(&*reply.report.blueprint).cannot("write the policy")?)?;
        let mut stop: Option<Result<Stop>> = None;
        let answer = match reply.message {
            Ok(message) => {
                keep(MESSAGE, message.as_bytes())?;
                self.read_answer(role, &message).unwrap_or_else(Answer::Invalid)
            }
            Err(failure) => {
                let out_of_time = on_last_time && time_left.is_some_and(|left| duration >= left.0);
                stop = stop_for(&failure, out_of_time);
                let cause = failure.to_string();
                if stop.is_some() { Answer::Aborted(cause) } else { Answer::Invalid(vec![cause]) }
            }
        };
        let is_tester = role == AgentRole::Tester;
        let violations = reply.report.violations();
        let evidence = is_tester.then(|| evidence::collect(outbox.path(), &dir.join("evidence")));
        let project = self.config.tester.policy.workdir.as_deref().unwrap_or(workspace);
        let call = Call {
            role,
            started: live.since,
            duration_ms: duration.as_millis() as u64,
            usage: reply.usage,
            answer,
            violations: violations.iter().take(KEPT).cloned().collect(),
            tampering: if is_tester { tampering(violations, project) } else { Vec::new() },
            void: reply.report.verdict() == Some(Verdict::Void),
            evidence: (evidence.transpose()?)
                .map(|evidence| Evidence { folder: format!("{folder}/evidence"), ..evidence }),
            folder: folder.clone(),
        };
        self.record_with(Event::Called(Box::new(call)), &[folder])?;
        stop.map_or(Ok(()), |stop| self.record(Event::Stopped(stop?)))
    }

    fn read_answer(&self, role: AgentRole, message: &str) -> Result<Answer, answer::Errors> {
        let state = &self.run.state;
        match role {
            AgentRole::Planner => {
                Plan::read(message, order::may_end(state), |id| state.ledger.can_retire(id))
                    .map(Answer::Plan)
            }
            AgentRole::Developer => answer::summary(message).map(Answer::Summary),
            AgentRole::Tester => Assessment::read(message).map(Answer::Assessment),
        }
    }

    pub(super) fn file_of(&self, call: &Call, name: &str) -> std::path::PathBuf {
        self.run.dir.join(&call.folder).join(name)
    }

    /// Records the tokens of a call that a kill cut short, so that the budget counts them.
    pub(super) fn account_for_lost_call(&mut self, live: Live) -> Result<()> {
        let known = self.run.state.usage;
        let seen = live.usage;
        let role = AgentRole::ALL.into_iter().find(|role| live.activity == (*role).into());
        let Some(role) = role.filter(|_| seen.total() > known.total()) else { return Ok(()) };
        self.record(Event::Called(Box::new(Call {
            role,
            started: live.since,
            duration_ms: 0,
            usage: Usage {
                input: seen.input.saturating_sub(known.input),
                cached: seen.cached.saturating_sub(known.cached),
                output: seen.output.saturating_sub(known.output),
                reasoning: seen.reasoning.saturating_sub(known.reasoning),
            },
            answer: Answer::Aborted("Coldroom was stopped".into()),
            folder: String::new(),
            violations: Vec::new(),
            tampering: Vec::new(),
            void: false,
            evidence: None,
        })))
    }
}

/// How the run ends, if the failure is not the role's own.
fn stop_for(failure: &Failure, out_of_time: bool) -> Option<Result<Stop>> {
    match failure.kind {
        FailureKind::Budget => Some(Ok(Stop::Budget("tokens".into()))),
        FailureKind::Timeout if out_of_time => Some(Ok(Stop::Budget("time".into()))),
        kind if kind.stops_run() || kind == FailureKind::Cancelled => {
            Some(Err(Error::from(failure.clone())))
        }
        _ => None,
    }
}

/// The paths in the candidate that these violations tried to change.
fn tampering(violations: &[Violation], project: &Path) -> Vec<String> {
    let writes = violations.iter().filter(|violation| violation.op == Op::Write);
    let paths = writes.filter_map(|write| Path::new(&write.target).strip_prefix(project).ok());
    let names = paths.map(|path| if path == "" { ".".into() } else { path.display().to_string() });
    names.collect::<BTreeSet<_>>().into_iter().take(KEPT).collect()
}
