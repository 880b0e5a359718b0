//! Reads a makefile's rules, as far as that needs no command: make itself would run `$(shell)`.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::hoh::init::tree::{Tree, inside, join, literal};
use crate::policy::selection::Patterns;

/// Stands for text that only make could work out.
pub(super) const UNKNOWN: char = '\0';
/// Variables can refer to themselves, and double at each step.
const DEEPEST: usize = 12;
const MOST_STEPS: usize = 200_000;
const LONGEST_VALUE: usize = 1 << 16;
const BUILT_IN: [(&str, &str); 10] = [
    ("MAKE", "make"),
    ("CC", "cc"),
    ("CXX", "c++"),
    ("AR", "ar"),
    ("LD", "ld"),
    ("FC", "gfortran"),
    ("LINK.c", "cc"),
    ("LINK.o", "cc"),
    ("LINK.cc", "c++"),
    ("@", "$@"),
];

#[derive(Default)]
pub(super) struct Rule {
    pub(super) targets: Vec<String>,
    pub(super) prerequisites: Vec<String>,
    /// The words of all its commands.
    pub(super) recipe: Vec<String>,
}

struct Reader<'a> {
    tree: &'a Tree<'a>,
    directory: &'a str,
    variables: BTreeMap<String, String>,
    steps: Cell<usize>,
}

/// Both branches of a conditional count.
pub(super) fn rules(tree: &Tree, directory: &str, name: &str) -> Vec<Rule> {
    let mut reader = Reader { tree, directory, variables: BTreeMap::new(), steps: Cell::new(0) };
    let mut text = tree.text(&join(directory, name));
    let included =
        text.lines().filter_map(|line| line.trim_start_matches('-').strip_prefix("include "));
    let included = included.filter_map(|file| inside(directory, file.trim())).take(DEEPEST);
    let included: String = included.map(|file| tree.text(&file) + "\n").collect();
    text = (text + "\n" + &included).replace("\\\n", " ");

    let mut written: Vec<(&str, &str, String)> = Vec::new();
    for line in text.lines() {
        if line.starts_with('\t') {
            if let Some((_, _, recipe)) = written.last_mut() {
                recipe.push_str(line);
            }
            continue;
        }
        let line = line.split('#').next().unwrap_or_default();
        let Some(at) = separator(line) else { continue };
        let (left, right) = line.split_at(at);
        if let Some(value) = right.trim_start_matches(':').strip_prefix('=') {
            reader.assign(left, value.trim());
        } else {
            let right = right.trim_start_matches(':');
            let (prerequisites, recipe) = right.split_once(';').unwrap_or((right, ""));
            let sets_variable =
                separator(prerequisites).is_some_and(|at| prerequisites[at..].contains('='));
            if !sets_variable {
                written.push((left, prerequisites, recipe.into()));
            }
        }
    }
    let words = |text: &str| reader.expand(text, 0).split_whitespace().map(String::from).collect();
    let rules = written.iter().map(|(targets, prerequisites, recipe)| Rule {
        targets: words(targets),
        prerequisites: words(prerequisites),
        recipe: words(recipe),
    });
    rules.collect()
}

/// The first `:` or `=` outside any reference.
fn separator(line: &str) -> Option<usize> {
    outside_references(line, &[':', '='])
}

fn outside_references(text: &str, wanted: &[char]) -> Option<usize> {
    let mut depth = 0usize;
    for (at, c) in text.char_indices() {
        match c {
            _ if depth == 0 && wanted.contains(&c) => return Some(at),
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

impl Reader<'_> {
    /// `left` is all before the `=`.
    fn assign(&mut self, left: &str, value: &str) {
        let name = left.trim_end_matches(['+', '?', '!']).split_whitespace().next_back();
        let old = self.variables.entry(name.unwrap_or_default().into()).or_default();
        match left.chars().next_back() {
            Some('+') => *old += &format!(" {value}"),
            Some('?') if !old.is_empty() => {}
            Some('!') => *old = UNKNOWN.into(),
            _ => *old = value.into(),
        }
    }

    fn expand(&self, text: &str, depth: usize) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            self.steps.set(self.steps.get() + 1);
            if depth > DEEPEST || self.steps.get() > MOST_STEPS || expanded.len() > LONGEST_VALUE {
                return UNKNOWN.into();
            }
            expanded += before;
            let reference;
            if let Some(inner) = after.strip_prefix(['(', '{']) {
                let Some(end) = outside_references(inner, &[')', '}']) else { break };
                reference = &inner[..end];
                rest = &inner[end + 1..];
            } else {
                (reference, rest) = after.split_at(after.ceil_char_boundary(1));
            }
            expanded += &self.value(reference, depth + 1);
        }
        expanded + rest
    }

    fn value(&self, reference: &str, depth: usize) -> String {
        let expand = |text: &str| self.expand(text, depth);
        if let Some((function, arguments)) = reference.split_once(' ') {
            return match (function, &Vec::from_iter(arguments.splitn(3, ','))[..]) {
                ("wildcard", _) => self.wildcard(&expand(arguments)),
                ("patsubst", [from, to, words]) => {
                    substitute(&expand(from), &expand(to), &expand(words))
                }
                ("addprefix", [prefix, words]) => {
                    substitute("%", &format!("{}%", expand(prefix)), &expand(words))
                }
                _ => UNKNOWN.into(),
            };
        }
        if let Some((name, change)) = reference.split_once(':')
            && let Some((from, to)) = change.split_once('=')
        {
            let any = if from.contains('%') { "" } else { "%" };
            let words = self.value(name, depth + 1);
            return substitute(&format!("{any}{from}"), &format!("{any}{}", expand(to)), &words);
        }
        let built_in = BUILT_IN.iter().find(|(name, _)| *name == reference).map(|(_, it)| *it);
        match (built_in, self.variables.get(reference)) {
            // Whichever compiler the project chose, it is one.
            (Some(value), _) => value.into(),
            (None, Some(value)) => expand(value),
            (None, None) if reference.len() == 1 => UNKNOWN.into(),
            (None, None) => String::new(),
        }
    }

    fn wildcard(&self, globs: &str) -> String {
        // A search costs far more than other steps.
        self.steps.set(self.steps.get() + 1000);
        let start = if self.directory.is_empty() { String::new() } else { literal(self.directory) };
        let globs = globs.split_whitespace().filter_map(|glob| inside("", glob));
        let globs = Vec::from_iter(globs.map(|glob| format!("{start}/{glob}")));
        let patterns = Patterns::new(&globs).unwrap_or_default();
        let skipped = join(self.directory, "").len();
        let found = self.tree.beneath(self.directory).filter(|file| patterns.matches(file));
        Vec::from_iter(found.map(|file| &file[skipped..])).join(" ")
    }
}

/// make's `patsubst`.
fn substitute(from: &str, to: &str, words: &str) -> String {
    let (prefix, suffix) = from.trim().split_once('%').unwrap_or((from, ""));
    if to.len().saturating_mul(words.len()) > LONGEST_VALUE * 256 {
        return UNKNOWN.into();
    }
    let changed = words.split_whitespace().map(|word| {
        let stem = word.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
        stem.map_or(word.into(), |stem| to.trim().replacen('%', stem, 1))
    });
    Vec::from_iter(changed).join(" ")
}
