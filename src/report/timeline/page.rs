//! The timeline on a run's page.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::Tree;
use super::words::clock;
use crate::Result;
use crate::audit::timeline::{Event, Reader};
use crate::audit::{PublicKey, runs, verify};
use crate::report::page::fill;

/// The most violations that are listed, and the most rows beyond those that lead to them.
const MOST_VIOLATIONS: usize = 1000;
const MOST_ROWS: usize = 5000;

/// The page of a run that has neither loops nor checkpoints.
pub(crate) fn render(store: &Path, dir: &Path) -> Result<String> {
    let seal = PublicKey::of(store).and_then(|key| verify::run(dir, &key));
    let unsealed = seal.err().map(|error| error.to_string());
    fill(
        "run.html",
        json!({"run": runs::name(dir), "unsealed": unsealed, "timeline": section(dir)}),
    )
}

/// What `timeline.html` needs. A timeline that cannot be read does not spoil the rest of a page.
pub(in crate::report) fn section(dir: &Path) -> Value {
    let mut tree = Tree::default();
    let mut reader = Reader::new(dir);
    let error = loop {
        match reader.read() {
            Ok(lines) if lines.is_empty() => {
                break reader.take_damage().map(|error| error.to_string());
            }
            Ok(lines) => lines.into_iter().for_each(|line| tree.add(line)),
            Err(error) => break Some(error.to_string()),
        }
    };
    let nodes = &tree.nodes;
    let mut tried = BTreeSet::new();
    let is_new = |index: &usize| match &nodes[*index].line.event {
        Event::Violation { op, target, .. } => tried.insert((op, target, nodes[*index].tool_call)),
        _ => false,
    };
    let violations: Vec<usize> = (0..nodes.len()).filter(is_new).take(MOST_VIOLATIONS).collect();

    let is_notice = |index: &usize| matches!(nodes[*index].line.event, Event::Dropped { .. });
    let ways = violations
        .iter()
        .flat_map(|&index| [Some(index), nodes[index].tool_call, nodes[index].prompt]);
    let mut shown = BTreeSet::from_iter(0..nodes.len().min(MOST_ROWS));
    for index in ways.flatten().chain((0..nodes.len()).filter(is_notice)) {
        let mut next = Some(index);
        while let Some(index) = next.filter(|&index| shown.insert(index)) {
            next = nodes[index].parent;
        }
    }

    let rows = tree.walk().filter(|(index, _)| shown.contains(index)).map(|(index, depth)| {
        let node = &nodes[index];
        let (class, prompt) = match &node.line.event {
            Event::Violation { .. } => ("failed", None),
            Event::Grant { .. } | Event::Dropped { .. } | Event::Secret { .. } => ("note", None),
            Event::ModelRequest { prompt, .. } => ("dim", prompt.as_ref()),
            _ => ("", None),
        };
        json!({"id": index, "depth": depth, "class": class, "time": clock(&node.line),
               "text": node.text(), "prompt": prompt})
    });
    let violations = violations.iter().map(|&index| {
        let node = &nodes[index];
        json!({"id": index, "text": node.text(), "tool_call": node.tool_call,
               "inferred": node.line.cause.inferred, "prompt": node.prompt})
    });
    json!({
        "rows": rows.collect::<Vec<_>>(),
        "violations": violations.collect::<Vec<_>>(),
        "hidden": nodes.len() - shown.len(),
        "error": error,
        "state": verify::state(dir).ok(),
    })
}
