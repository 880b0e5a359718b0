//! Lists a file's functions and its other code, each with a fingerprint.

use sha2::{Digest, Sha256};
use tree_sitter::Node;

use super::dialect::{Dialect, Part};
use super::syntax::{File, children, is_comment, items};
use crate::source::protocol::{Fingerprint, Function, Outline};

const MAX_DEPTH: usize = 500;
const EXITS: [&str; 8] =
    ["exit", "_exit", "Exit", "_Exit", "quit", "SystemExit", "reallyExit", "exitCode"];
/// A function with more tokens than this does more than exit.
const SHORT: usize = 32;
const SKIPS: [&str; 2] = ["SkipTest", "allow_module_level"];
/// A statement with one of these is a program's own way to end.
const SIGNS_OF_A_PROGRAM: [&str; 8] =
    ["print", "log", "write", "echo", "printf", "cat", "main", "__main__"];

pub(super) struct Outlined<'t> {
    pub outline: Outline,
    /// The node of each function.
    pub nodes: Vec<Node<'t>>,
}

/// `None` if the code is nested too deeply.
pub(super) fn of<'t>(dialect: &dyn Dialect, file: &'t File) -> Option<Outlined<'t>> {
    let mut walk = Walk {
        dialect,
        file,
        found: Outlined { outline: Outline::default(), nodes: Vec::new() },
        last_was_silencer: false,
    };
    let top = Place { scope: "", in_function: false, depth: 0 };
    let statements = items(file.root());
    let (statements, main) = statements.split_at(statements.len() - dialect.main_statements(file));
    for &statement in statements {
        walk.item(statement, top)?;
    }
    if !main.is_empty() {
        walk.function(main, "(top level)".into(), false, top)?;
    }
    let outline = &mut walk.found.outline;
    // A script may well end with `exit 0`.
    if walk.last_was_silencer && outline.functions.is_empty() && outline.statements.len() > 1 {
        outline.silencers -= 1;
    }
    Some(walk.found)
}

struct Walk<'a, 't> {
    dialect: &'a dyn Dialect,
    file: &'t File<'t>,
    found: Outlined<'t>,
    last_was_silencer: bool,
}

#[derive(Clone, Copy)]
struct Place<'a> {
    /// The names around it, each followed by a dot.
    scope: &'a str,
    in_function: bool,
    depth: usize,
}

impl Place<'_> {
    fn deeper(self) -> Option<Self> {
        (self.depth < MAX_DEPTH).then_some(Self { depth: self.depth + 1, ..self })
    }
}

/// One function or statement, without the functions inside it.
struct Unit {
    hash: Sha256,
    tokens: Vec<String>,
}

impl Unit {
    fn new(name: &str) -> Self {
        Self { hash: Sha256::new_with_prefix(name), tokens: Vec::new() }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.hash.update([0]);
    }

    fn fingerprint(self) -> Fingerprint {
        self.hash.finalize().iter().take(8).fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }

    /// Whether it would end a test run that loads it, with success.
    fn is_silencer(&self) -> bool {
        let tokens: Vec<&str> = self.tokens.iter().map(String::as_str).collect();
        let exits_well = |at: usize| {
            let status = tokens[at + 1..].iter().find(|token| !["(", "="].contains(token));
            EXITS.contains(&tokens[at]) && status.is_none_or(|status| ["0", ")"].contains(status))
        };
        ((0..tokens.len()).any(exits_well) || tokens.iter().any(|token| SKIPS.contains(token)))
            && !tokens.iter().any(|token| SIGNS_OF_A_PROGRAM.contains(token))
    }
}

impl<'t> Walk<'_, 't> {
    /// A statement or a definition, outside every function.
    fn item(&mut self, node: Node<'t>, place: Place) -> Option<()> {
        let mut unit = Unit::new(place.scope);
        self.node(node, &mut unit, place)?;
        if !unit.tokens.is_empty() {
            self.last_was_silencer = unit.is_silencer();
            self.found.outline.silencers += usize::from(self.last_was_silencer);
            self.found.outline.statements.push(unit.fingerprint());
        }
        Some(())
    }

    fn node(&mut self, node: Node<'t>, unit: &mut Unit, place: Place) -> Option<()> {
        let place = place.deeper()?;
        if is_comment(node) {
            return Some(());
        }
        let part = if node.is_named() { self.dialect.part(self.file, node) } else { Part::Code };
        match part {
            Part::Ignored => Some(()),
            Part::Function(name) => self.function(&[node], name, false, place),
            Part::Constructor(name) => self.function(&[node], name, true, place),
            _ if place.in_function => self.tokens(node, unit, place),
            Part::Closure(name) => self.function(&[node], name, false, place),
            Part::Declaration => Some(()),
            Part::Scope(name) => {
                let scope = &format!("{}{name}.", place.scope);
                let body = node.child_by_field_name("body").map(items).unwrap_or_default();
                body.into_iter().try_for_each(|item| self.item(item, Place { scope, ..place }))
            }
            Part::Group => items(node).into_iter().try_for_each(|item| self.item(item, place)),
            Part::Code => self.tokens(node, unit, place),
        }
    }

    fn function(
        &mut self,
        nodes: &[Node<'t>],
        name: String,
        is_constructor: bool,
        place: Place,
    ) -> Option<()> {
        let is_last_resort = is_constructor || is_named_like_a_test(&name);
        let name = format!("{}{name}", place.scope);
        let mut unit = Unit::new(&name);
        let scope = &format!("{name}.");
        // The functions inside it come after it.
        let index = self.found.nodes.len();
        self.found.nodes.push(nodes[0]);
        self.found.outline.functions.push(Function {
            name,
            line: nodes[0].start_position().row as u32 + 1,
            last_line: nodes.last()?.end_position().row as u32 + 1,
            fingerprint: 0,
            is_last_resort,
            is_silencer: false,
        });
        for &node in nodes {
            self.tokens(node, &mut unit, Place { scope, in_function: true, ..place })?;
        }
        let function = &mut self.found.outline.functions[index];
        function.is_silencer = unit.tokens.len() <= SHORT && unit.is_silencer();
        function.fingerprint = unit.fingerprint();
        Some(())
    }

    /// Adds what a formatter would not change.
    fn tokens(&mut self, node: Node<'t>, unit: &mut Unit, place: Place) -> Option<()> {
        let children = children(node);
        if children.is_empty() {
            let text = self.file.text(node).replace('\r', "");
            if ![",", ";", "'", "\""].contains(&&*text) && !text.trim().is_empty() || is_text(node)
            {
                unit.add(text.as_bytes());
                unit.tokens.push(text);
            }
            return Some(());
        }
        let mut done = node.start_byte();
        for child in children {
            self.between(node, done, child.start_byte(), unit);
            self.node(child, unit, place)?;
            done = child.end_byte();
        }
        self.between(node, done, node.end_byte(), unit);
        // Where a block ends, in a language that has no token for it.
        unit.add(b"");
        Some(())
    }

    /// Text that belongs to no child, as that around an escape in a string may.
    fn between(&self, node: Node, start: usize, end: usize, unit: &mut Unit) {
        let text = self.file.text_in(start..end).replace('\r', "");
        let text = if is_text(node) { &text } else { text.trim() };
        if !text.is_empty() {
            unit.add(text.as_bytes());
        }
    }
}

/// Whether it is part of a literal, in which spaces and punctuation count.
fn is_text(node: Node) -> bool {
    ["content", "fragment", "heredoc_body", "char_literal", "character"]
        .iter()
        .any(|end| node.kind().ends_with(end))
}

fn is_named_like_a_test(name: &str) -> bool {
    let name = name.trim_start_matches('_');
    let starts = ["test_", "selftest", "self_test", "run_tests", "runTests"];
    let is_camel_case =
        name.strip_prefix("test").is_some_and(|it| it.starts_with(char::is_uppercase));
    is_camel_case || starts.iter().any(|start| name.starts_with(start))
}
