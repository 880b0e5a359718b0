//! Tells a person what a run is doing, and how it stands.

use std::cell::Cell;
use std::fmt::Write;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::audit::journal;
use crate::cli::print;
use crate::harness::AgentRole;
use crate::hoh::ledger::{Cause, IssueChange};
use crate::hoh::live::LiveStatus;
use crate::hoh::record::{
    Answer, CallRecord, CheckResult, Event, Judgement, PlanSource, Planned, Replay, Stop,
};
use crate::hoh::state::State;
use crate::hoh::summary::LoopSummary;
use crate::hoh::{Notice, Run};
use crate::proof::{Reaction, Trials};
use crate::text::printable;

/// How much of an agent's text a line shows. The run's records have all of it.
const WIDTH: usize = 160;

/// One line on stderr for each thing that happens, and on a terminal a live line beneath them.
pub(crate) struct Narrator {
    bar: ProgressBar,
    loops: u32,
    live: Cell<Option<LiveStatus>>,
}

impl Narrator {
    pub(crate) fn new(loops: u32) -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {prefix} {elapsed_precise}  {wide_msg}");
        let bar = ProgressBar::new_spinner().with_style(style.expect("a fixed template"));
        Self { bar, loops, live: Cell::new(None) }
    }

    pub(crate) fn show(&self, notice: Notice) {
        match notice {
            Notice::Live(live) => {
                if self.live.replace(Some(live)).is_none_or(|last| last.since != live.since) {
                    self.bar.reset_elapsed();
                }
                self.bar.set_prefix(format!(
                    "loop {} of {}: {}",
                    live.index, self.loops, live.activity
                ));
                self.bar.set_message(format!("{} tokens in all", HumanCount(live.usage.total())));
                if !self.bar.is_hidden() {
                    self.bar.enable_steady_tick(Duration::from_millis(200));
                }
            }
            Notice::Warning(line) => self.bar.suspend(|| print::warning(line)),
            Notice::Recorded(event, state) => {
                let lines = lines_of(event, state);
                self.bar.suspend(|| lines.0.iter().for_each(print::note));
            }
        }
    }
}

impl Drop for Narrator {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

#[derive(Default)]
struct Lines(Vec<String>);

impl Lines {
    fn say(&mut self, who: impl std::fmt::Display, what: impl AsRef<str>) {
        let first = what.as_ref().lines().next().unwrap_or_default();
        let shown: String = first.chars().take(WIDTH).collect();
        let more = if shown.len() < first.len() { "..." } else { "" };
        self.0.push(format!("  {who:<10} {}{more}", printable(shown)));
    }

    fn call(&mut self, call: &CallRecord) {
        let role = call.role;
        match &call.answer {
            Answer::Plan(_) => {}
            Answer::Summary(summary) => self.say(role, summary),
            Answer::GaveUp { give_up, .. } => self.say("GAVE UP", give_up.to_string()),
            Answer::Assessment(answer) => {
                let verified = answer.verified_records.len();
                let gaps = answer.gap_records.len();
                self.say(role, format!("reports {verified} verified, {}", count(gaps, "gap")));
            }
            Answer::Invalid(errors) => {
                self.say(role, format!("no valid answer: {}", errors.join("; ")))
            }
            Answer::Aborted(cause) => self.say(role, format!("cut short: {cause}")),
        }
        if !call.tampering.is_empty() {
            let paths = call.tampering.join(", ");
            self.say(
                "TAMPERING",
                format!("the Tester tried to change {paths}, and the kernel refused"),
            );
        } else if let Some(first) = call.violations.first() {
            let more =
                if call.violations.len() > 1 { ", and more: see `coldroom audit`" } else { "" };
            self.say("denied", format!("{} {}{more}", first.op, first.target));
        }
    }

    fn plan(&mut self, Planned { plan, source }: &Planned) {
        let prefix = match source {
            PlanSource::Planner => "",
            PlanSource::Fallback => "the scaffold stands: ",
            PlanSource::Reused => "the first plan again: ",
        };
        self.say(AgentRole::Planner, format!("{prefix}{}", plan.objective));
        for retired in &plan.retire {
            self.say("retired", format!("{}: {}", retired.claim_id, retired.reason));
        }
    }

    fn checks(&mut self, checks: &[CheckResult]) {
        let failed: Vec<_> = checks.iter().filter(|check| !check.command.passed()).collect();
        self.say("checks", format!("{} of {} pass", checks.len() - failed.len(), checks.len()));
        failed
            .iter()
            .for_each(|c| self.say("failed", format!("{}: {}", c.id, c.command.describe())));
    }

    fn replay(&mut self, Replay { held, flaky, regressions }: &Replay) {
        let all = held.len() + flaky.len() + regressions.len();
        if all > 0 {
            self.say("replay", format!("earlier claims that hold: {} of {all}", held.len()));
        }
        for (who, failures) in [("flaky", flaky), ("REGRESSION", regressions)] {
            failures
                .iter()
                .for_each(|f| self.say(who, format!("{}: {}", f.claim_id, f.describe())));
        }
        if regressions.iter().any(|failure| !failure.changed_tests.is_empty()) {
            self.say("", "if such a file is no test, name it in `source_files`");
        }
    }

    fn conclusion(&mut self, state: &State) {
        let Some(current) = state.current() else { return };
        let Judgement { verified, gaps, proven_checks, .. } =
            current.round().judgement.clone().unwrap_or_default();
        proven_checks.iter().for_each(|id| self.say("proven", format!("the check {id}")));
        for claim in verified {
            let records = claim.finding.records.iter();
            let cited: Vec<_> =
                records.filter_map(|r| r.run.as_deref().or(r.path.as_deref())).collect();
            let proof = if claim.proven { "proven".into() } else { claim.proof.to_string() };
            self.say(proof, format!("{}: {}", claim.finding.claim_id, cited.join("; ")));
        }
        for gap in gaps {
            let id = gap.finding.claim_id;
            let claim = gap.finding.claim;
            match gap.rejected {
                Some(reason) => self.say("UNPROVEN", format!("{id}: {reason}")),
                None => self.say("gap", format!("{id} ({}): {claim}", gap.severity)),
            }
        }
        if let Some(trials) = &current.round().trials {
            self.trials(trials);
        }
        for issue in &state.ledger.issues {
            let transition =
                issue.history.last().filter(|transition| transition.index == current.index);
            if let Some(transition) =
                transition.filter(|transition| transition.change != IssueChange::Retired)
            {
                self.say(
                    format!("issue {}", issue.number),
                    format!("{}: {}", transition.change, issue.claim_id),
                );
            }
        }
        if let Some(summary) = LoopSummary::of(current, current.round()) {
            self.0.push(format!("  {:<10} {}", "verdict", verdict_line(&summary)));
        }
    }

    fn trials(&mut self, Trials { untested, untried, .. }: &Trials) {
        for (what, list) in [("untested", untested), ("not tried", untried)] {
            if list.count > 0 {
                self.say(what, list.in_words(3));
            }
        }
    }
}

fn lines_of(event: &Event, state: &State) -> Lines {
    let mut lines = Lines::default();
    match event {
        Event::Opened { index, .. } => {
            lines.0.push(format!("\nloop {index} of {}", state.settings.last_loop()))
        }
        Event::Saved { candidate } => {
            lines.say("workspace", format!("saved as {}, and replaced", candidate.short()));
        }
        Event::Called(call) => lines.call(call),
        Event::Planned(planned) => lines.plan(planned),
        Event::Unfrozen { cause } => lines.say("not frozen", cause),
        Event::Frozen(frozen) => {
            let name = state.current().and_then(|current| current.name()).unwrap_or_default();
            lines.say("frozen", format!("{name}, {} changed", count(frozen.changed, "path")));
            frozen.suspect.iter().for_each(|change| lines.say("suspect", change));
        }
        Event::Checked { checks } if !checks.is_empty() => lines.checks(checks),
        Event::Replayed(replay) => lines.replay(replay),
        Event::Judged(judgement) if is_first_answer(state) => {
            let rejected = judgement.gaps.iter().filter(|gap| gap.rejected.is_some()).count();
            if rejected > 0 {
                let claims = count(rejected, "verified claim");
                lines.say("judging", format!("{claims} did not stand"));
            }
            let is_wrong = state.current().is_some_and(|it| it.round().has_failing_test());
            if let Some(control) = &judgement.control
                && !judgement.is_proven()
                && !is_wrong
            {
                let is_usable = control.result != Reaction::Unusable;
                let finding = if is_usable { "nothing fails" } else { "there is no usable one" };
                lines.say("CONTROL", format!("{finding} {}", control.in_words()));
            }
        }
        Event::Concluded(_) => lines.conclusion(state),
        Event::Repairing => lines.say("repair", "the Developer gets another round"),
        Event::Stopped(_) => lines.0.push(String::new()),
        _ => {}
    }
    lines
}

fn is_first_answer(state: &State) -> bool {
    state.current().is_some_and(|current| current.round().tester_calls.len() == 1)
}

fn verdict_line(summary: &LoopSummary) -> String {
    let mut line = match summary.accepted {
        true => "accepted".into(),
        false => format!("not accepted ({})", summary.reasons.join("; ")),
    };
    let retired: Vec<&str> = summary.retired.iter().map(|retired| &*retired.claim_id).collect();
    if !retired.is_empty() {
        line += &format!(", with {} retired", retired.join(", "));
    }
    printable(line)
}

fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number as u64), if number == 1 { "" } else { "s" })
}

fn seconds(time: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(time.as_secs()))
}

/// Such as "loop 3 of 10: developer for 4m 2s, 1,204 tokens in all".
pub(crate) fn progress(live: &LiveStatus, loops: u32) -> String {
    let time = seconds(live.elapsed());
    let tokens = count(live.usage.total() as usize, "token");
    format!("loop {} of {loops}: {} for {time}, {tokens} in all", live.index, live.activity)
}

/// Each loop's verdict, and the run's totals.
pub(crate) fn outcome(run: &Run) -> String {
    let summary = run.summary();
    let state = &run.state;
    let mut text = String::new();
    for each in &summary.loops {
        _ = writeln!(text, "{}  {}", each.name, verdict_line(each));
    }
    for issue in state.ledger.open_issues().filter(|issue| issue.cause == Cause::Developer) {
        _ = writeln!(text, "issue {}: {}: {}", issue.number, issue.claim, printable(&issue.detail));
    }
    let issues = count(state.ledger.open_issues().count(), "open issue");
    let calls = count(state.calls as usize, "call");
    let tokens = count(state.usage.total() as usize, "token");
    _ = write!(text, "{issues}, {calls}, {tokens}, {}", seconds(state.elapsed));
    if let Some(stop) = &state.stop {
        _ = write!(text, "\nrun {} stopped: {stop}", run.name);
        if matches!(stop, Stop::Budget(_)) {
            text += "; raise it, then `coldroom loop --resume`";
        }
    }
    let last = summary.loops.last().map(|last| last.index);
    // A run that was killed has no stop either, and can be resumed.
    let can_resume = state.stop.is_some() || !journal::is_live(&run.dir);
    let earlier_best = run.best().filter(|best| Some(best.index) != last && can_resume);
    if let Some(name) = earlier_best.and_then(|best| best.name()) {
        let loops = state.loops.len() + 1;
        _ = write!(
            text,
            "\nthe best candidate is {name}: `coldroom loop --resume --from-best --loops {loops}` goes on from it"
        );
    }
    text
}
