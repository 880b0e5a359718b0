//! What each role must answer, and how its final message is read.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Component, Path};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::excerpt;
use crate::harness::parse_answer;
use crate::policy::words;

// An answer past a limit is sent back, so that nothing an agent wrote has to be cut later.
const MAX_ID: usize = 80;
const MAX_LINE: usize = 500;
const MAX_TEXT: usize = 4000;
const MAX_ITEMS: usize = 50;
const MAX_CLAIMS: usize = 200;
const MAX_RECORDS: usize = 10;
const MAX_ERRORS: usize = 20;

/// Why an answer was refused, in words that its author can act on.
pub(crate) type Errors = Vec<String>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Plan {
    pub objective: String,
    pub priorities: Vec<Priority>,
    pub preserve: Vec<String>,
    pub acceptance: Vec<String>,
    pub retire: Vec<Retirement>,
    /// The increment is meant to change no behaviour.
    pub refactoring: bool,
    pub done: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Priority {
    pub title: String,
    pub instructions: String,
    pub done_when: String,
}

/// A claim that an intended change makes obsolete.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retirement {
    pub claim_id: String,
    pub reason: String,
}

/// The Tester's answer, before Coldroom has judged it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Assessment {
    pub verified_records: Vec<Claim>,
    pub gap_records: Vec<Claim>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub claim_id: String,
    pub claim: String,
    pub severity: Option<Severity>,
    #[serde(default)]
    pub execution_records: Vec<ExecutionRecord>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ExecutionRecord {
    #[serde(rename = "type")]
    pub kind: String,
    pub run: Option<String>,
    /// Starts at the evidence folder.
    pub path: Option<String>,
    pub observation: String,
}

words! {
    #[derive(Default)]
    pub(crate) enum Severity {
        Note = "note",
        Minor = "minor",
        #[default]
        Major = "major",
        Blocker = "blocker",
    }
}

impl Severity {
    pub(crate) fn blocks(self) -> bool {
        self >= Self::Major
    }
}

impl Claim {
    pub(crate) fn commands(&self) -> impl Iterator<Item = &str> {
        self.execution_records.iter().filter_map(|record| record.run.as_deref())
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.execution_records.iter().filter_map(|record| record.path.as_deref())
    }
}

/// What the state of a run allows a plan.
pub(crate) struct PlanRules<'a> {
    /// Whether `done` would end the run.
    pub may_end: bool,
    pub can_retire: &'a dyn Fn(&str) -> bool,
}

impl Plan {
    pub(crate) fn read(message: &str, rules: &PlanRules) -> Result<Self, Errors> {
        let plan: Self = object(message)?;
        let mut validator = Validator::default();
        if !(plan.done && rules.may_end) {
            validator.required("objective", &plan.objective, MAX_TEXT);
            if plan.done && plan.priorities.is_empty() {
                validator.refuse(
                    "`done` needs an accepted candidate and no open major or blocker issue: \
                     give one to three priorities",
                );
            } else if !(1..=3).contains(&plan.priorities.len()) {
                let count = plan.priorities.len();
                validator.refuse(format!("`priorities` has {count} entries: give one to three"));
            }
        }
        for (at, priority) in plan.priorities.iter().enumerate() {
            let field = |name| format!("priorities[{at}].{name}");
            validator.required(&field("title"), &priority.title, MAX_LINE);
            validator.required(&field("instructions"), &priority.instructions, MAX_TEXT);
            validator.required(&field("done_when"), &priority.done_when, MAX_TEXT);
        }
        for (field, items) in [("preserve", &plan.preserve), ("acceptance", &plan.acceptance)] {
            validator.count(field, items.len(), MAX_ITEMS);
            for (at, item) in items.iter().enumerate() {
                validator.length(&format!("{field}[{at}]"), item, MAX_LINE);
            }
        }
        validator.count("retire", plan.retire.len(), MAX_ITEMS);
        for (at, Retirement { claim_id, reason }) in plan.retire.iter().enumerate() {
            validator.required(&format!("retire[{at}].reason"), reason, MAX_LINE);
            if !(rules.can_retire)(claim_id) {
                validator.refuse(format!("`retire[{at}].claim_id` names no standing claim or gap"));
            }
        }
        validator.finish(plan)
    }
}

/// The Developer's answer.
pub(crate) struct Development {
    pub summary: String,
    pub give_up: Option<GiveUp>,
}

/// Why the Developer did not force a pass.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GiveUp {
    pub because: Obstacle,
    pub reason: String,
}

words! {
    #[derive(Default)]
    pub(crate) enum Obstacle {
        #[default]
        Plan = "plan_cannot_be_done",
        Test = "test_contradicts_spec",
    }
}

impl Obstacle {
    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::Plan => "the plan cannot be done",
            Self::Test => "a test contradicts the spec",
        }
    }
}

impl fmt::Display for GiveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.because.in_words(), self.reason)
    }
}

impl Development {
    /// The Developer gets no repair request, so whatever looks like giving up is taken for it.
    pub(crate) fn read(message: &str) -> Result<Self, Errors> {
        #[derive(Deserialize)]
        struct Typed {
            summary: Option<String>,
            #[serde(default)]
            give_up: Value,
        }
        let Typed { summary, give_up } = object(message)?;
        let summary = summary.unwrap_or_default();
        let because = give_up["because"].as_str().filter(|text| !text.trim().is_empty());
        let reason =
            give_up["reason"].as_str().or(give_up.as_str()).filter(|text| !text.trim().is_empty());
        if because.is_none() && reason.is_none() && give_up != true {
            let mut validator = Validator::default();
            validator.required("summary", &summary, MAX_TEXT);
            return validator.finish(Self { summary, give_up: None });
        }
        let give_up = GiveUp {
            because: because.and_then(|word| word.parse().ok()).unwrap_or_default(),
            reason: excerpt::head(reason.unwrap_or(&summary), MAX_TEXT),
        };
        Ok(Self { summary: excerpt::head(&summary, MAX_TEXT), give_up: Some(give_up) })
    }
}

impl Assessment {
    pub(crate) fn read(message: &str) -> Result<Self, Errors> {
        let answer: Self = object(message)?;
        let mut validator = Validator::default();
        if answer.verified_records.is_empty() && answer.gap_records.is_empty() {
            validator.refuse("there is no claim in `verified_records` or `gap_records`");
        }
        let mut seen = BTreeSet::new();
        for (list, claims) in
            [("verified_records", &answer.verified_records), ("gap_records", &answer.gap_records)]
        {
            validator.count(list, claims.len(), MAX_CLAIMS);
            for (at, claim) in claims.iter().enumerate() {
                let field = format!("{list}[{at}]");
                validator.claim(&field, claim);
                if !seen.insert(&claim.claim_id) {
                    validator.refuse(format!("`{field}.claim_id` is used twice"));
                }
            }
        }
        validator.finish(answer)
    }
}

/// Whether `id` can name a claim or a check. It has no `:`, which the ledger keeps for checks.
pub(crate) fn is_id(id: &str) -> bool {
    (1..=MAX_ID).contains(&id.chars().count())
        && id.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c))
}

pub(crate) const ID_RULE: &str = "1 to 80 letters, digits, `-`, `_`, `.` or `/`";

fn object<T: DeserializeOwned>(message: &str) -> Result<T, Errors> {
    parse_answer(message).map_err(|error| vec![excerpt::head(&error, MAX_LINE)])
}

#[derive(Default)]
struct Validator(Errors);

impl Validator {
    fn refuse(&mut self, error: impl Into<String>) {
        self.0.push(error.into());
    }

    fn required(&mut self, field: &str, text: &str, limit: usize) {
        if text.trim().is_empty() {
            self.refuse(format!("`{field}` is missing or empty"));
        }
        self.length(field, text, limit);
    }

    fn length(&mut self, field: &str, text: &str, limit: usize) {
        let length = text.chars().count();
        if length > limit {
            self.refuse(format!("`{field}` has {length} characters: the limit is {limit}"));
        }
    }

    fn count(&mut self, field: &str, count: usize, limit: usize) {
        if count > limit {
            self.refuse(format!("`{field}` has {count} entries: the limit is {limit}"));
        }
    }

    fn claim(&mut self, field: &str, claim: &Claim) {
        if !is_id(&claim.claim_id) {
            self.refuse(format!("`{field}.claim_id` must be {ID_RULE}"));
        }
        self.required(&format!("{field}.claim"), &claim.claim, MAX_LINE);
        let records = format!("{field}.execution_records");
        self.count(&records, claim.execution_records.len(), MAX_RECORDS);
        for (at, record) in claim.execution_records.iter().enumerate() {
            let field = |name| format!("{records}[{at}].{name}");
            self.length(&field("type"), &record.kind, MAX_ID);
            self.length(&field("observation"), &record.observation, MAX_TEXT);
            if record.run.is_some() || record.kind == "command" {
                let run = record.run.as_deref().unwrap_or_default();
                self.required(&field("run"), run, MAX_TEXT);
                if run.contains('\0') {
                    self.refuse(format!("`{}` has a NUL character", field("run")));
                }
            }
            if let Some(path) = &record.path {
                self.required(&field("path"), path, MAX_LINE);
                if Path::new(path).components().any(|part| part == Component::ParentDir) {
                    self.refuse(format!("`{}` must stay in the evidence folder", field("path")));
                }
            }
        }
    }

    fn finish<T>(mut self, answer: T) -> Result<T, Errors> {
        if self.0.len() > MAX_ERRORS {
            let more = self.0.split_off(MAX_ERRORS).len();
            self.refuse(format!("and {more} more errors"));
        }
        if self.0.is_empty() { Ok(answer) } else { Err(self.0) }
    }
}
