//! Runs the commands of earlier claims on the new code, with the tests that they were witnessed with.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::command_runs::{CommandLog, CommandSpec};
use super::context::LoopDriver;
use crate::Result;
use crate::hoh::live::Activity;
use crate::hoh::record::{Event, Replay};
use crate::hoh::rules::judge::{self, Retried};
use crate::source::{self, Pinned};
use crate::store::CandidateId;

/// The commands that run on one tree.
struct Group<'a> {
    pinned: Pinned,
    specs: Vec<CommandSpec<'a>>,
}

impl LoopDriver<'_> {
    pub(super) fn replay(&mut self) -> Result<()> {
        self.begin(Activity::Replay);
        self.need_prepared()?;
        let log = self.command_log("replay")?;
        let mut failures = BTreeMap::<&str, Vec<Retried>>::new();
        for group in self.replay_groups()? {
            for (label, retried) in self.replay_group(&group, &log)? {
                failures.entry(label).or_default().push(retried);
            }
        }
        let mut replay = Replay::default();
        let claims = &self.run.state.ledger.claims;
        for (id, tracked) in claims.iter().filter(|(_, tracked)| !tracked.witnesses.is_empty()) {
            let failures = failures.remove(id.as_str()).unwrap_or_default();
            judge::record_replay(&mut replay, self.current().index, id, tracked, &failures);
        }
        self.record_with(Event::Replayed(replay), &log.written())
    }

    fn replay_groups(&self) -> Result<Vec<Group<'_>>> {
        let candidate = self.prepared().candidate();
        let mut by_witness = BTreeMap::<CandidateId, Vec<CommandSpec>>::new();
        for (label, tracked) in &self.run.state.ledger.claims {
            for witness in &tracked.witnesses {
                let specs =
                    by_witness.entry(witness.candidate.unwrap_or(candidate.id())).or_default();
                specs.extend(self.witnessed_commands(label, witness));
            }
        }
        let kinds = self.config.file_kinds()?;
        let mut groups: Vec<Group> = Vec::new();
        for (witnessed_on, specs) in by_witness {
            let pinned =
                source::pin(&self.parser, &kinds, &self.load(witnessed_on)?, candidate, b"")?;
            match groups.iter_mut().find(|group| group.pinned.tree.id() == pinned.tree.id()) {
                Some(same) => same.specs.extend(specs),
                None => groups.push(Group { pinned, specs }),
            }
        }
        Ok(groups)
    }

    /// The commands that failed, each with its claim's id.
    fn replay_group<'j>(
        &self,
        group: &Group<'j>,
        log: &CommandLog,
    ) -> Result<Vec<(&'j str, Retried)>> {
        let Group { pinned, specs } = group;
        let today = self.prepared();
        let is_pinned = pinned.tree.id() != today.candidate().id();
        let mut prepared = Arc::clone(today);
        let mut failed_build = None;
        if is_pinned {
            log.note(&format!("With these as they were: {}", pinned.changed.join(", ")))?;
            let (built, command) = self.prepare_tree(&pinned.tree, log)?;
            prepared = built;
            failed_build = command.filter(|command| !command.passed());
        }
        let first = match &failed_build {
            Some(command) => vec![command.clone(); specs.len()],
            None => self.run_commands(&prepared, specs, log)?,
        };
        let (failed, first): (Vec<CommandSpec>, Vec<_>) =
            specs.iter().cloned().zip(first).filter(|(_, command)| !command.passed()).unzip();
        let second = match failed_build {
            Some(_) => first.clone(),
            None => self.run_again_alone(&prepared, &failed, log)?,
        };

        let mut failures = Vec::new();
        for ((spec, first), second) in failed.into_iter().zip(first).zip(second) {
            let label = spec.label;
            let mut changed_tests = Vec::new();
            if is_pinned && !second.passed() {
                let with_todays_tests =
                    CommandSpec { label: &format!("{label}, with today's tests"), ..spec };
                if self.run_commands(today, &[with_todays_tests], log)?[0].passed() {
                    changed_tests = pinned.changed.iter().take(20).cloned().collect();
                }
            }
            failures.push((label, Retried { first, second, changed_tests }));
        }
        Ok(failures)
    }
}
