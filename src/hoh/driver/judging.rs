//! Runs what the Tester cites: on the candidate, on a control, and on one for each changed function.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::command_runs::{CommandLog, CommandSpec};
use super::context::LoopDriver;
use crate::Result;
use crate::hoh::command_run::CommandRun;
use crate::hoh::live::Activity;
use crate::hoh::record::{Answer, BUILD, CheckResult, Event};
use crate::hoh::rules::judge::{CitedCommand, ClaimJudge};
use crate::proof::{Reaction, Trials};
use crate::qa::{Probe, Prover, TrialSearch, VariantRuns};
use crate::store::Candidate;

impl LoopDriver<'_> {
    pub(super) fn judge(&mut self) -> Result<()> {
        self.begin(Activity::Judging);
        self.need_prepared()?;
        let log = self.command_log("claims")?;
        let candidate = self.prepared().candidate().clone();
        let mut prover = self.take_prover(&candidate)?;
        let round = self.current().round();
        let call = round.tester_calls.last().expect("a judgement follows a call");
        let (Answer::Assessment(answer), Some(evidence), Some(replay)) =
            (&call.answer, &call.evidence, &round.replay)
        else {
            unreachable!("only a Tester's valid answer is judged, and replay comes before it");
        };

        let digest = evidence.digest();
        let mut specs = Vec::new();
        for claim in &answer.verified_records {
            let cite = |run| self.cited_command(&claim.claim_id, run, &evidence.folder, &digest);
            specs.extend(claim.commands().map(cite));
        }
        let runs = self.run_commands(self.prepared(), &specs, &log)?;
        let cited = self.probes(specs.iter().zip(&runs));
        let checks = self.check_probes(|_| true);

        let mut noticed = BTreeSet::new();
        let mut control = None;
        if let Some(prover) = &mut prover {
            prover.runs.watch = log.watch();
            let probes: Vec<&Probe> = cited.iter().chain(&checks).collect();
            let proof = prover.prove(&probes)?;
            let reactions = probes.into_iter().zip(proof.reactions);
            noticed.extend(
                reactions.filter(|(_, it)| *it == Reaction::Noticed).map(|(it, _)| &it.key),
            );
            control = Some(proof.control);
        }

        // What fails on a control can fail, whatever it does on an empty project.
        let doubted: Vec<&Probe> =
            cited.iter().filter(|probe| !noticed.contains(&probe.key)).collect();
        let mut own_runs = self.variant_runs();
        own_runs.watch = log.watch();
        let variant_runs = prover.as_mut().map_or(&mut own_runs, |prover| &mut prover.runs);
        let on_empty = doubted.iter().zip(variant_runs.pass_on_empty(&candidate, &doubted)?);
        let cannot_fail: BTreeSet<_> =
            on_empty.filter(|(_, passes)| *passes).map(|(it, _)| &it.key).collect();

        let mut seen = BTreeMap::new();
        for (spec, command) in specs.iter().zip(runs) {
            let key = spec.key();
            let passes_on_empty = cannot_fail.contains(&key);
            let fails_on_control = noticed.contains(&key);
            seen.insert(spec.run, CitedCommand { command, passes_on_empty, fails_on_control });
        }
        let require_witnessed = self.config.settings.require_witnessed;
        let judge = ClaimJudge { evidence, seen: &seen, replay, require_witnessed };
        let mut judgement = judge.judge(answer, round.judgement.as_ref());
        let proven_checks = checks.iter().filter(|check| noticed.contains(&check.key));
        judgement.proven_checks = proven_checks.map(|check| check.label.clone()).collect();
        judgement.set_control(control);
        self.prover = prover;
        self.record_with(Event::Judged(judgement), &log.written())
    }

    pub(super) fn try_functions(&mut self) -> Result<()> {
        self.begin(Activity::Trials);
        self.need_prepared()?;
        let log = self.command_log("trials")?;
        let candidate = self.prepared().candidate().clone();
        let trials = match self.take_prover(&candidate)? {
            Some(mut prover) => self.trials(&mut prover, &log)?,
            None => Trials::default(),
        };
        self.record_with(Event::Tried(trials), &log.written())
    }

    fn trials(&self, prover: &mut Prover, log: &CommandLog) -> Result<Trials> {
        prover.runs.watch = log.watch();
        let mut search = TrialSearch::new(prover, &self.config.tester.policy);
        if search.is_over() {
            return Ok(search.finish());
        }
        let round = self.current().round();
        let mut specs = Vec::new();
        for verified in round.judgement.iter().flat_map(|judgement| &judgement.verified) {
            let finding = &verified.finding;
            let mut folders = round.tester_calls.iter().flat_map(|call| &call.evidence);
            let digest = folders.find(|it| it.folder == finding.evidence).map(|it| it.digest());
            let digest = digest.unwrap_or_default();
            let runs = finding.records.iter().filter_map(|record| record.run.as_deref());
            specs.extend(
                runs.map(|run| {
                    self.cited_command(&finding.claim_id, run, &finding.evidence, &digest)
                }),
            );
        }
        // What a hidden check notices would tell the roles something of it.
        let mut probes = self.check_probes(|check| check.hidden.is_none());
        probes.extend(self.probes(specs.iter().zip(&self.run_commands(
            self.prepared(),
            &specs,
            log,
        )?)));
        search.try_with(&Vec::from_iter(&probes))?;

        // Earlier claims get what is left of the budget.
        let mut known: BTreeSet<String> = probes.into_iter().map(|probe| probe.key).collect();
        let mut earlier = Vec::new();
        for (label, tracked) in &self.run.state.ledger.claims {
            earlier
                .extend(tracked.witnesses.iter().flat_map(|it| self.witnessed_commands(label, it)));
        }
        earlier.retain(|spec| known.insert(spec.key()));
        for specs in earlier.chunks(self.config.jobs * 8) {
            if search.is_over() {
                break;
            }
            let runs = self.run_commands(self.prepared(), specs, log)?;
            search.try_with(&Vec::from_iter(&self.probes(specs.iter().zip(&runs))))?;
        }
        Ok(search.finish())
    }

    /// `None` if the run asks for no proof.
    pub(super) fn take_prover(&mut self, candidate: &Candidate) -> Result<Option<Prover>> {
        if !self.config.settings.asks_for_proof() {
            return Ok(None);
        }
        if let Some(kept) = self.prover.take().filter(|it| it.candidate().id() == candidate.id()) {
            return Ok(Some(kept));
        }
        let bases = self.run.state.bases().into_iter().map(|id| self.load(id));
        let bases: Vec<Candidate> = bases.collect::<Result<_>>()?;
        let parser = Arc::clone(&self.parser);
        let kinds = self.config.file_kinds()?;
        let mut prover = Prover::new(parser, kinds, &bases, candidate, self.variant_runs())?;
        if self.current().planned.as_ref().is_some_and(|planned| planned.plan.refactoring) {
            prover.expect_same_behaviour();
        }
        Ok(Some(prover))
    }

    fn variant_runs(&self) -> VariantRuns {
        let mut runs = VariantRuns::new(&self.builder(), self.config.jobs);
        runs.empty_image = self.run.state.start.snapshot.clone();
        runs
    }

    /// Those of the commands that passed.
    fn probes<'j>(
        &self,
        runs: impl Iterator<Item = (&'j CommandSpec<'j>, &'j CommandRun)>,
    ) -> Vec<Probe> {
        let passed = runs.filter(|(_, command)| command.passed());
        passed.map(|(spec, command)| self.probe(spec).limited(command.duration())).collect()
    }

    fn check_probes(&self, wanted: impl Fn(&CheckResult) -> bool) -> Vec<Probe> {
        let results = self.current().round().checks.iter().flatten();
        let specs = self.check_specs();
        // The user may have changed the checks at a resume.
        let runs =
            results.filter(|result| result.id != BUILD && wanted(result)).filter_map(|result| {
                let spec = specs
                    .iter()
                    .find(|it| it.label == result.id && it.run == result.command.run)?;
                Some((spec, &result.command))
            });
        self.probes(runs)
    }
}
