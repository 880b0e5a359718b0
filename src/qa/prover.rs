//! Finds which commands notice that a candidate's changed code is disabled.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::variant_runs::{Probe, Seen, VariantRuns};
use crate::Result;
use crate::proof::{CodeList, Control, ControlScope, Reaction};
use crate::source::{Controls, FileKinds, Parser, Style, Switch, Targets};
use crate::store::Candidate;

/// The order in which to try them.
const STYLES: [Style; 2] = [Style::Marked, Style::Plain];

pub(crate) struct Prover {
    parser: Arc<Parser>,
    kinds: FileKinds,
    candidate: Candidate,
    pub(super) targets: Targets,
    pub(crate) runs: VariantRuns,
}

/// The control that decided, and what each command did on it.
pub(crate) struct Proof {
    pub control: Control,
    pub reactions: Vec<Reaction>,
}

impl Prover {
    /// The change is from the first of `bases` that differs in its source.
    pub(crate) fn new(
        parser: Arc<Parser>,
        kinds: FileKinds,
        bases: &[Candidate],
        candidate: &Candidate,
        runs: VariantRuns,
    ) -> Result<Self> {
        let targets = Targets::find(&parser, &kinds, bases, candidate)?;
        Ok(Self { parser, kinds, candidate: candidate.clone(), targets, runs })
    }

    /// For a change that is meant to keep all behaviour: its files are emptied, and not reverted.
    pub(crate) fn expect_same_behaviour(&mut self) {
        self.targets.is_refactoring = true;
    }

    pub(crate) fn candidate(&self) -> &Candidate {
        &self.candidate
    }

    /// The functions and files that changed.
    pub(crate) fn changed_code(&self) -> CodeList {
        let is_changed = self.targets.scope == ControlScope::Changed;
        self.targets
            .all
            .iter()
            .filter(|target| is_changed && target.can_prove())
            .map(|target| &target.code)
            .collect()
    }

    /// Tries one control after another, until a command notices one.
    pub(crate) fn prove(&mut self, probes: &[&Probe]) -> Result<Proof> {
        if self.targets.scope == ControlScope::Project {
            let passes = self.runs.pass_on_empty(&self.candidate, probes)?;
            let reaction = |passes| if passes { Reaction::Unnoticed } else { Reaction::Noticed };
            return Ok(self.proof(&[], passes.into_iter().map(reaction).collect()));
        }
        let mut tried = Vec::new();
        let mut reactions = vec![Reaction::Unusable; probes.len()];
        for group in self.targets.groups() {
            let latest = self.react(&group, probes)?;
            if latest.contains(&Reaction::Noticed) {
                return Ok(self.proof(&group, latest));
            }
            // Of a failure, the first control that was usable tells the most.
            if tried.is_empty() || latest.contains(&Reaction::Unnoticed) && is_unusable(&reactions)
            {
                reactions = latest;
            }
            tried.extend(group);
        }
        let has_function =
            self.targets.all.iter().any(|target| target.is_function() && target.can_prove());
        if is_unusable(&reactions) && !has_function {
            // The reverted files do not build with today's tests.
            let whole =
                Targets::whole(&self.parser, &self.kinds, &self.targets.base, &self.candidate)?;
            if whole.scope == ControlScope::Source {
                self.targets = whole;
                return self.prove(probes);
            }
        }
        Ok(self.proof(&tried, reactions))
    }

    fn proof(&self, disabled: &[usize], reactions: Vec<Reaction>) -> Proof {
        let control = Control {
            scope: self.targets.scope,
            base: self.targets.base.id(),
            disabled: self.list(disabled),
            result: reactions.iter().copied().max().unwrap_or(Reaction::Unnoticed),
        };
        Proof { control, reactions }
    }

    pub(super) fn list(&self, targets: &[usize]) -> CodeList {
        targets.iter().map(|&index| &self.targets.all[index].code).collect()
    }

    /// What each command does with these targets disabled, which are all functions or all files.
    pub(super) fn react(&mut self, chosen: &[usize], probes: &[&Probe]) -> Result<Vec<Reaction>> {
        let mut reactions = vec![Reaction::Unusable; probes.len()];
        for style in STYLES {
            let open: Vec<usize> =
                (0..probes.len()).filter(|&at| reactions[at] == Reaction::Unusable).collect();
            let open_probes: Vec<&Probe> = open.iter().map(|&at| probes[at]).collect();
            for (at, reaction) in
                open.into_iter().zip(self.react_in(style, chosen, &open_probes)?)
            {
                reactions[at] = reaction;
            }
            if reactions.contains(&Reaction::Noticed) {
                break;
            }
        }
        Ok(reactions)
    }

    /// A linter, a checksum or a compiler's error fails on a control too, and shows nothing. So a
    /// failure counts only if a disabled function was called, or else if the placebo passes.
    fn react_in(
        &mut self,
        style: Style,
        chosen: &[usize],
        probes: &[&Probe],
    ) -> Result<Vec<Reaction>> {
        let has_guards = chosen.iter().any(|&index| self.targets.all[index].is_function());
        let seen = self.run(chosen, style, Switch::On, probes)?;
        // A build can fail for the guards' effect too, if it evaluates a function.
        let is_doubtful = |seen: &Option<Seen>| {
            has_guards && seen.as_ref().is_none_or(|seen| !seen.passed && seen.reached.is_empty())
        };
        let doubtful = probes.iter().zip(&seen).filter(|(_, seen)| is_doubtful(seen));
        let doubtful: Vec<&Probe> = doubtful.map(|(probe, _)| *probe).collect();
        let placebo = doubtful.iter().zip(self.run(chosen, style, Switch::Off, &doubtful)?);
        let cleared = placebo.filter(|(_, seen)| seen.as_ref().is_some_and(|seen| seen.passed));
        let cleared: BTreeSet<&String> = cleared.map(|(probe, _)| &probe.key).collect();
        let reactions = probes.iter().zip(&seen).map(|(probe, seen)| match seen {
            Some(seen) if seen.passed => Reaction::Unnoticed,
            Some(_) if !is_doubtful(seen) => Reaction::Noticed,
            _ if cleared.contains(&probe.key) => Reaction::Noticed,
            _ => Reaction::Unusable,
        });
        Ok(reactions.collect())
    }

    pub(super) fn run(
        &mut self,
        chosen: &[usize],
        style: Style,
        switch: Switch,
        probes: &[&Probe],
    ) -> Result<Vec<Option<Seen>>> {
        if probes.is_empty() {
            return Ok(Vec::new());
        }
        let controls =
            Controls { parser: &self.parser, candidate: &self.candidate, targets: &self.targets };
        let variant = controls.make(chosen, style, switch)?;
        let kind = match (style, switch) {
            (Style::Marked, Switch::On) => "control",
            (Style::Marked, Switch::Off) => "placebo",
            (Style::Plain, Switch::On) => "plain control",
            (Style::Plain, Switch::Off) => "plain placebo",
        };
        let name = format!("the {kind} of {}", self.list(chosen).in_words(3));
        self.runs.run(&name, &variant, probes)
    }
}

fn is_unusable(reactions: &[Reaction]) -> bool {
    !reactions.is_empty() && reactions.iter().all(|reaction| *reaction == Reaction::Unusable)
}
