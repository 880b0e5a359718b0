//! The prompts. The spec and the plan arrive whole. What grows with a run is limited, the prompt
//! says so, and the rest is in a file in the sandbox.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::config::Config;
use super::record::{Answer, CallRecord, CheckResult};
use super::rules::{judge, next_step};
use super::settings::Check;
use super::state::{Loop, State};
use super::{evidence, scaffold, template};
use crate::Result;
use crate::harness::AgentRole;
use crate::proof::CodeList;

const CONTEXT: &str = "/coldroom/context";
/// How many entries of a growing list a prompt shows.
const LISTED: usize = 40;
/// Stands for the command of a hidden check.
const HIDDEN: &str = "(hidden)";

pub(super) struct Prompts {
    custom: template::Custom,
    pub spec: String,
    blind_planner: bool,
}

pub(crate) struct Prompt {
    pub text: String,
    /// Read-only files in the sandbox that the text refers to.
    pub files: Vec<(PathBuf, Vec<u8>)>,
}

impl Prompts {
    pub(super) fn load(config: &Config) -> Result<Self> {
        let mut custom = template::Custom::new();
        for role in AgentRole::ALL {
            if let Some(path) = &config.role(role).prompt {
                custom.insert(role.to_string(), config.read_text(path)?);
            }
        }
        Ok(Self { custom, spec: config.spec_text()?, blind_planner: config.blind_planner })
    }

    /// `previous` is the message that a repair request is about.
    pub(super) fn render(
        &self,
        role: AgentRole,
        state: &State,
        current: &Loop,
        previous: Option<&str>,
    ) -> Result<Prompt> {
        let mode = state.settings.mode;
        let mut context = self.context(role, state, current, previous);
        let name = if mode.has_roles() { role.to_string() } else { "alone".into() };
        let text = template::render(&self.custom, &name, &context)?;

        let file = |name, text: String| (Path::new(CONTEXT).join(name), text.into_bytes());
        context["listed"] = u32::MAX.into();
        let ledger = template::render(&template::Custom::new(), "ledger", &context)?;
        let mut files = vec![file("ledger.md", ledger)];
        files.extend(previous.map(|message| file("previous.txt", message.into())));
        Ok(Prompt { text, files })
    }

    fn context(
        &self,
        role: AgentRole,
        state: &State,
        current: &Loop,
        previous: Option<&str>,
    ) -> serde_json::Value {
        let settings = &state.settings;
        let round = current.round();
        let informed = role == AgentRole::Tester || settings.mode.shares_evidence();
        let replay = round.replay.clone().unwrap_or_default();
        let fails_now = |id: &String| replay.regressions.iter().any(|it| it.claim_id == *id);
        let mut claims: Vec<_> = (state.ledger.claims.iter())
            .filter(|(id, claim)| informed && claim.regressed.is_none() && !fails_now(id))
            .collect();
        claims.sort_by_key(|(_, tracked)| Reverse(tracked.since));
        let claims = claims.into_iter().map(|(id, tracked)| {
            let commands = tracked.witnesses.first().map(|witness| &witness.commands);
            json!({"claim_id": id, "claim": tracked.claim, "proof": tracked.proof,
                   "commands": commands.unwrap_or(&Vec::new())})
        });
        let mut concluded =
            state.results().filter(|(_, round)| informed && round.decision.is_some());
        let last = concluded.next_back().map(|(each, round)| {
            json!({"loop": each.index, "verdict": round.decision, "tampering": round.tampering(),
                   "summary": summary(round.developer_call.as_ref()),
                   "untested": round.trials.as_ref().map(|it| listed(&it.untested)).unwrap_or_default(),
                   "flaky": round.replay.as_ref().map(|replay| &replay.flaky)})
        });
        let errors = match (role, current.planner_calls.last().map(|call| &call.answer)) {
            (AgentRole::Planner, Some(Answer::Invalid(errors))) => errors.clone(),
            (AgentRole::Tester, _) => judge::objections(round),
            _ => Vec::new(),
        };
        let scaffold = scaffold::plan(state);
        let baseline = current.baseline.as_ref().map(|baseline| &baseline.checks);
        let results = round.checks.as_ref().or(baseline).into_iter().flatten();
        json!({
            "spec": self.spec.trim_end(),
            "index": current.index,
            "loops": settings.last_loop(),
            "round": current.rounds.len(),
            "context": CONTEXT,
            "listed": LISTED,
            "blind": self.blind_planner,
            "may_end": informed && next_step::may_end(state),
            "require_witnessed": settings.require_witnessed,
            "require_proven": settings.require_proven,
            "changed": round.frozen.as_ref().map(|it| listed(&it.changed_code)).unwrap_or_default(),
            "evidence_limits": evidence::LIMITS,
            "origin": current.origin,
            "notes": if current.planned.is_some() { &current.notes } else { &state.notes },
            "issues": if informed { scaffold::agenda(state) } else { Vec::new() },
            "claims": claims.collect::<Vec<_>>(),
            "last": last,
            "plan": current.planned.as_ref().map_or(&scaffold, |planned| &planned.plan),
            "checks": Vec::from_iter(settings.checks.iter().map(check_for_roles)),
            "results": Vec::from_iter(results.map(result_for_roles)),
            "summary": summary(round.developer_call.as_ref()),
            "suspect": round.frozen.as_ref().map_or(&Vec::new(), |frozen| &frozen.suspect),
            "replay": replay,
            "unfrozen": round.unfrozen.as_ref().map(|unfrozen| &unfrozen.cause),
            "errors": errors,
            "previous": previous,
        })
    }
}

fn check_for_roles(check: &Check) -> serde_json::Value {
    let run = if check.hidden.is_some() { HIDDEN } else { &check.run };
    json!({"id": check.id, "run": run, "timeout": check.timeout, "hidden": check.hidden.is_some()})
}

/// Of a hidden check, even the exit status and the time could carry what the candidate saw.
fn result_for_roles(result: &CheckResult) -> serde_json::Value {
    let mut shown = json!(result);
    if result.hidden.is_some() {
        let exit = u8::from(!result.command.passed());
        shown = json!({"id": result.id, "run": HIDDEN, "exit": exit, "duration_ms": 0, "output": "",
                       "outcome": {"kind": "exited", "code": exit}});
    }
    shown["hidden"] = result.hidden.is_some().into();
    shown
}

fn listed(list: &CodeList) -> Vec<String> {
    let mut lines: Vec<String> = list.code.iter().take(LISTED).map(ToString::to_string).collect();
    if list.count > LISTED {
        lines.push(format!("and {} more", list.count - LISTED));
    }
    lines
}

fn summary(call: Option<&CallRecord>) -> Option<String> {
    Some(match &call?.answer {
        Answer::Summary(summary) => summary.clone(),
        Answer::GaveUp { summary, give_up } => format!("{summary}\n\n{give_up}").trim().into(),
        Answer::Invalid(errors) => format!("(None: {})", errors.join("; ")),
        _ => return None,
    })
}
