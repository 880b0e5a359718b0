//! Puts each event beneath the one that led to it.

use std::collections::HashMap;

use super::words::{clock, describe};
use crate::audit::timeline::{Event, Line};

/// Deeper events are indented no further.
pub(super) const DEEPEST: usize = 24;

#[derive(Default)]
pub(crate) struct Tree {
    pub(super) nodes: Vec<Node>,
    roots: Vec<usize>,
    sandboxes: HashMap<String, Sandbox>,
}

/// Each `usize` is an index into the tree's nodes.
pub(super) struct Node {
    pub(super) line: Line,
    pub(super) ending: Option<Line>,
    pub(super) parent: Option<usize>,
    pub(super) tool_call: Option<usize>,
    /// The latest request with a prompt before its tool call, or else before itself.
    pub(super) prompt: Option<usize>,
    children: Vec<usize>,
}

#[derive(Default)]
struct Sandbox {
    by_id: HashMap<u64, usize>,
    start: Option<usize>,
    prompt: Option<usize>,
}

impl Tree {
    pub(crate) fn add(&mut self, line: Line) {
        let index = self.nodes.len();
        let sandbox = self.sandboxes.entry(line.sandbox_id.clone()).or_default();
        let find = |id: Option<u64>| sandbox.by_id.get(&id?).copied();
        let under = find(line.cause.under);
        let tool_call = find(line.cause.tool_call);
        let parent = under.or(tool_call).or(sandbox.start);
        match (&line.event, under) {
            (Event::End, _) => return,
            (event, Some(ended)) if event.is_ending() => {
                return self.nodes[ended].ending = Some(line);
            }
            (event, None) if event.is_ending() => return,
            (Event::Start { .. }, _) => sandbox.start = Some(index),
            (Event::ModelRequest { prompt: Some(_), .. }, _) => sandbox.prompt = Some(index),
            _ => {}
        }
        sandbox.by_id.insert(line.id, index);
        let prompt = tool_call.map_or(sandbox.prompt, |call| self.nodes[call].prompt);
        parent.map_or(&mut self.roots, |parent| &mut self.nodes[parent].children).push(index);
        self.nodes.push(Node {
            line,
            ending: None,
            parent,
            tool_call,
            prompt,
            children: Vec::new(),
        });
    }

    /// Each node's index and depth, with each node before its children.
    pub(super) fn walk(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut pending: Vec<_> = self.roots.iter().rev().map(|&root| (root, 0)).collect();
        std::iter::from_fn(move || {
            let (index, depth) = pending.pop()?;
            let children = self.nodes[index].children.iter().rev();
            pending.extend(children.map(|&child| (child, DEEPEST.min(depth + 1))));
            Some((index, depth))
        })
    }

    /// Safe to print.
    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        self.walk().map(|(index, depth)| {
            let node = &self.nodes[index];
            format!("{}  {}{}", clock(&node.line), "  ".repeat(depth), node.text())
        })
    }
}

impl Node {
    pub(super) fn text(&self) -> String {
        describe(&self.line, self.ending.as_ref())
    }
}
