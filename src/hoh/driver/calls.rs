//! One call of a role's agent, from the prompt to the record.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use super::context::{LoopDriver, POLICY, REPORT};
use crate::audit::{Op, Violation};
use crate::error::Context;
use crate::harness::{self, AgentRole, Assignment, Conversation, FailureKind, Usage};
use crate::hoh::answer::{self, Assessment, Development, Plan, PlanRules};
use crate::hoh::evidence;
use crate::hoh::live::LiveStatus;
use crate::hoh::machine::{self, Left};
use crate::hoh::record::{Answer, BudgetKind, CallRecord, Event, Evidence, Stop};
use crate::hoh::rules::next_step;
use crate::hoh::settings::Mode;
use crate::policy::units::HumanDuration;
use crate::sandbox::{Cancel, Verdict};
use crate::text::printable;
use crate::{Error, Result};

const MESSAGE: &str = "message.txt";
/// How many violations a record holds. The report has all.
const KEPT: usize = 20;

impl LoopDriver<'_> {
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
        let previous_message =
            previous.and_then(|call| fs::read_to_string(self.file_of(call, MESSAGE)).ok());
        let prompt = self.prompts.render(role, state, current, previous_message.as_deref())?;
        let folder = self.fresh(role, "")?;
        let dir = self.run.dir.join(&folder);
        let keep =
            |name, bytes: &[u8]| fs::write(dir.join(name), bytes).cannot_at("write in", &dir);
        fs::create_dir(&dir).cannot_at("create", &dir)?;
        keep("prompt.md", prompt.text.as_bytes())?;

        // A repair goes on from the evidence of the answer that it repairs.
        let evidence_dir = self.store.temp_dir()?;
        if let Some(earlier) = previous.and_then(|call| call.evidence.as_ref()) {
            evidence::collect(&self.run.dir.join(&earlier.folder), evidence_dir.path())?;
        }
        let budget = &state.settings.budget;
        let time_left =
            budget.time.map(|limit| HumanDuration(limit.0.saturating_sub(state.elapsed)));
        let mut policy = self.policy(role);
        if let Some(left) = time_left {
            policy.timeout = Some(policy.timeout.map_or(left, |own| own.min(left)));
        }
        let is_budget_the_limit = time_left.is_some() && policy.timeout == time_left;
        let workspace = self.workspace();
        let conversation = self.run.dir.join("session");
        let developed = self.machine().filter(|_| role == AgentRole::Developer);
        let developed = developed.map(|(machines, snapshot)| {
            (machines, Mutex::new(Left { snapshot: snapshot.clone(), has_processes: false }))
        });
        let index = current.index;
        let runner = (developed.as_ref())
            .map(|(machines, left)| move |invocation| machines.develop(index, left, invocation));
        let reply = harness::call(harness::CallRequest {
            agent: &self.config.role(role).agent,
            runner: runner.as_ref().map(|runner| runner as _),
            store: self.store,
            policy,
            assignment: match role {
                AgentRole::Planner if self.config.blind_planner => {
                    Assignment::BlindPlanner { workspace }
                }
                AgentRole::Planner => Assignment::Planner { workspace },
                AgentRole::Developer => Assignment::Developer { workspace },
                AgentRole::Tester => {
                    Assignment::Tester { prepared: self.prepared(), evidence: evidence_dir.path() }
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
                self.show(LiveStatus { usage, ..live });
            },
        })?;
        let duration = live.elapsed();
        let left = developed.map(|(_, left)| machine::lock(&left).clone());

        reply.report.warnings().iter().for_each(|warning| self.warn(&printable(warning)));
        keep(REPORT, &serde_json::to_vec_pretty(&reply.report).cannot("write the report")?)?;
        keep(POLICY, &serde_json::to_vec(&*reply.report.blueprint).cannot("write the policy")?)?;
        let mut spent = None;
        let mut error = None;
        let answer = match reply.message {
            Ok(message) => {
                keep(MESSAGE, message.as_bytes())?;
                self.read_answer(role, &message).unwrap_or_else(Answer::Invalid)
            }
            Err(failure) => {
                let out_of_time =
                    is_budget_the_limit && time_left.is_some_and(|left| duration >= left.0);
                let cause = failure.to_string();
                match failure.kind {
                    FailureKind::Budget => spent = Some(BudgetKind::Tokens),
                    FailureKind::Timeout if out_of_time => spent = Some(BudgetKind::Time),
                    kind if kind.stops_run() || kind == FailureKind::Cancelled => {
                        error = Some(Error::from(failure));
                    }
                    _ => {}
                }
                let is_roles_own = spent.is_none() && error.is_none();
                if is_roles_own { Answer::Invalid(vec![cause]) } else { Answer::Aborted(cause) }
            }
        };
        let is_tester = role == AgentRole::Tester;
        let violations = reply.report.violations();
        let mut evidence = None;
        if is_tester {
            let collected = evidence::collect(evidence_dir.path(), &dir.join("evidence"))?;
            evidence = Some(Evidence { folder: format!("{folder}/evidence"), ..collected });
        }
        let workdir = self.config.tester.policy.workdir.as_deref().unwrap_or(workspace);
        let call = CallRecord {
            role,
            started: live.since,
            duration_ms: duration.as_millis() as u64,
            usage: reply.usage,
            answer,
            violations: violations.iter().take(KEPT).cloned().collect(),
            tampering: if is_tester { tampering(violations, workdir) } else { Vec::new() },
            void: reply.report.verdict() == Some(Verdict::Void),
            evidence,
            left_processes: left.as_ref().is_some_and(|left| left.has_processes),
            snapshot: left.map(|left| left.snapshot),
            folder: folder.clone(),
        };
        self.record_with(Event::Called(Box::new(call)), &[folder])?;
        if let Some(budget) = spent {
            self.record(Event::Stopped(Stop::Budget(budget)))?;
        }
        error.map_or(Ok(()), Err)
    }

    fn read_answer(&self, role: AgentRole, message: &str) -> Result<Answer, answer::Errors> {
        let state = &self.run.state;
        match role {
            AgentRole::Planner => {
                let rules = PlanRules {
                    may_end: next_step::may_end(state),
                    can_retire: &|id| state.ledger.can_retire(id),
                };
                Plan::read(message, &rules).map(Answer::Plan)
            }
            AgentRole::Developer => Ok(match Development::read(message)? {
                Development { summary, give_up: Some(give_up) } => {
                    Answer::GaveUp { summary, give_up }
                }
                Development { summary, give_up: None } => Answer::Summary(summary),
            }),
            AgentRole::Tester => Assessment::read(message).map(Answer::Assessment),
        }
    }

    /// Records the tokens of a call that a kill cut short, so that the budget counts them.
    pub(super) fn account_for_lost_call(&mut self, live: LiveStatus) -> Result<()> {
        let known = self.run.state.usage;
        let seen = live.usage;
        let role = AgentRole::ALL.into_iter().find(|role| live.activity == (*role).into());
        let Some(role) = role else { return Ok(()) };
        if seen.total() <= known.total() {
            return Ok(());
        }
        self.record(Event::Called(Box::new(CallRecord {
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
            snapshot: None,
            left_processes: false,
        })))
    }
}

/// The paths in the candidate that these violations tried to change.
fn tampering(violations: &[Violation], workdir: &Path) -> Vec<String> {
    let writes = violations.iter().filter(|violation| violation.op == Op::Write);
    let paths = writes.filter_map(|write| Path::new(&write.target).strip_prefix(workdir).ok());
    let names = paths.map(|path| if path == "" { ".".into() } else { path.display().to_string() });
    names.collect::<BTreeSet<_>>().into_iter().take(KEPT).collect()
}
