//! A run as one HTML page, with no script and nothing to fetch.

use indicatif::HumanCount;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::{Value, json};

use super::{changes, grid, pictures, timeline};
use crate::Result;
use crate::audit::Time;
use crate::error::Context;
use crate::hoh::Run;
use crate::hoh::ledger::IssueChange;
use crate::hoh::record::{Answer, Finding};
use crate::hoh::state::{Loop, Round};
use crate::hoh::summary::LoopSummary;
use crate::store::Store;
use crate::text::printable_lines;

/// `seal` says what verifying the run's records showed.
pub(crate) fn render(store: &Store, run: &Run, seal: &Result<()>) -> Result<String> {
    let state = &run.state;
    let mut room = Room { lines: changes::LINES, bytes: pictures::BYTES };
    // The latest loops matter most, so they come first, and get the room.
    let loops =
        state.results().rev().map(|(each, round)| detail(store, run, each, round, &mut room));
    let context = json!({
        "loops": loops.collect::<Vec<_>>(),
        "run": run.summary(),
        "timeline": timeline::page::section(&run.dir),
        "grid": grid::rows(state),
        "agents": state.start.agents,
        "started": Time(state.started_at),
        "stop": state.stop.as_ref().map(ToString::to_string),
        "unsealed": seal.as_ref().err().map(ToString::to_string),
        "has_checks": !state.settings.checks.is_empty(),
        "most_tokens": state.loops.iter().map(|each| each.usage.total()).max().unwrap_or(0),
    });
    fill("page.html", context)
}

pub(super) fn fill(template: &str, mut context: Value) -> Result<String> {
    make_plain(&mut context);
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.add_filter("number", |number: u64| HumanCount(number).to_string());
    templates.add_filter("time", |seconds: f64| {
        humantime::format_duration(std::time::Duration::from_secs(seconds as u64)).to_string()
    });
    // The extension `html` turns escaping on.
    for (name, text) in [
        ("page.html", include_str!("page.html")),
        ("loop.html", include_str!("loop.html")),
        ("checkpoints.html", include_str!("checkpoints.html")),
        ("changes.html", include_str!("changes.html")),
        ("head.html", include_str!("head.html")),
        ("run.html", include_str!("run.html")),
        ("timeline.html", include_str!("timeline.html")),
        ("page.css", include_str!("page.css")),
    ] {
        templates.add_template(name, text).cannot("read the page's template")?;
    }
    (templates.get_template(template))
        .and_then(|page| page.render(minijinja::Value::from(Serde(&context))))
        .cannot("write the page")
}

struct Room {
    lines: usize,
    bytes: u64,
}

fn detail(store: &Store, run: &Run, each: &Loop, round: &Round, room: &mut Room) -> Value {
    let mut claim = |finding: &Finding, mark: &str, note: Option<&String>| {
        let pictures = pictures::of(&run.dir, finding, &mut room.bytes);
        json!({"finding": finding, "mark": mark, "note": note, "pictures": pictures})
    };
    let mut claims = Vec::new();
    if let Some(judgement) = &round.judgement {
        for gap in &judgement.gaps {
            let mark = if gap.rejected.is_some() { "unproven" } else { &gap.severity.to_string() };
            claims.push(claim(&gap.finding, mark, gap.rejected.as_ref()));
        }
        for verified in &judgement.verified {
            let mark = if verified.proven { "proven" } else { &verified.proof.to_string() };
            claims.push(claim(&verified.finding, mark, None));
        }
    }
    let calls = each.calls().map(|call| {
        let (said, failed) = match &call.answer {
            Answer::Summary(summary) => (summary.clone(), false),
            Answer::GaveUp { summary, give_up } => (format!("{summary}\n\n{give_up}"), false),
            Answer::Invalid(errors) => (errors.join("\n"), true),
            _ => Default::default(),
        };
        json!({"role": call.role, "seconds": call.duration_ms as f64 / 1000.0, "said": said,
               "failed": failed, "tokens": call.usage.total(), "violations": call.violations})
    });
    let transitions = |wanted: IssueChange| {
        let history = run.state.ledger.issues.iter().flat_map(|issue| &issue.history);
        history
            .filter(|transition| transition.index == each.index && transition.change == wanted)
            .count()
    };
    let ids = each.baseline.as_ref().map(|baseline| baseline.candidate).zip(round.candidate());
    let untested = round.trials.as_ref().map_or(&[][..], |trials| &trials.untested.code);
    json!({
        "summary": LoopSummary::of(each, round),
        "plan": each.planned.as_ref().map(|planned| &planned.plan),
        "notes": each.notes,
        "origin": each.origin,
        "suspect": round.frozen.iter().flat_map(|frozen| &frozen.suspect).collect::<Vec<_>>(),
        "claims": claims,
        "calls": calls.collect::<Vec<_>>(),
        "tokens": each.usage.total(),
        "opened": transitions(IssueChange::Opened),
        "closed": transitions(IssueChange::Closed),
        "reopened": transitions(IssueChange::Reopened),
        "changes": ids.map(|(old, new)| changes::between(store, old, new, untested, &mut room.lines)),
    })
}

/// Escaping keeps markup out. This keeps out the characters that reorder or hide text.
fn make_plain(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable_lines(&text.replace('\t', "    ")),
        Value::Array(items) => items.iter_mut().for_each(make_plain),
        Value::Object(fields) => fields.values_mut().for_each(make_plain),
        _ => {}
    }
}
