//! Wildcards, as regular expressions, so that no pattern takes long to match.

use std::iter::Peekable;
use std::str::Chars;

use regex::{Regex, RegexBuilder, escape};

use crate::text::printable;
use crate::{Error, Result};

const MAX_LENGTH: usize = 4096;

/// The expression for a path with `*`, `?`, `[a-z]`, `[^a]`, `**` and `\`. It has no anchors.
pub(super) fn of_path(pattern: &str) -> Result<String> {
    if pattern.len() > MAX_LENGTH {
        return Err(Error::invalid(format!("a pattern may have {MAX_LENGTH} bytes at most")));
    }
    let mut rest = pattern.chars().peekable();
    let mut expression = String::new();
    while let Some(c) = rest.next() {
        match c {
            '*' if rest.next_if_eq(&'*').is_some() => {
                let is_directories = rest.next_if_eq(&'/').is_some();
                expression += if is_directories { "(?:.*/)?" } else { ".*" };
            }
            '*' => expression += "[^/]*",
            '?' => expression += "[^/]",
            '[' => expression += &class(&mut rest).ok_or_else(|| malformed(pattern))?,
            '\\' => expression += &literal(rest.next().unwrap_or(c)),
            _ => expression += &literal(c),
        }
    }
    Ok(expression)
}

pub(super) fn has_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// Matches a whole name.
pub(super) fn of_name(pattern: &str) -> Result<Regex> {
    compile(&format!("^{}$", of_path(pattern)?))
}

/// What follows a `[`.
fn class(rest: &mut Peekable<Chars>) -> Option<String> {
    let member = |rest: &mut Peekable<Chars>| match rest.next()? {
        '\\' => rest.next(),
        ']' => None,
        c => Some(c),
    };
    let mut class = String::from(if rest.next_if_eq(&'^').is_some() { "[^/" } else { "[" });
    loop {
        let first = member(rest)?;
        let last = if rest.next_if_eq(&'-').is_some() { member(rest)? } else { first };
        if first > last {
            return None;
        }
        class += &format!(r"\x{{{:x}}}-\x{{{:x}}}", first as u32, last as u32);
        if rest.next_if_eq(&']').is_some() {
            return Some(class + "]");
        }
    }
}

fn literal(c: char) -> String {
    escape(c.encode_utf8(&mut [0; 4]))
}

fn malformed(pattern: &str) -> Error {
    Error::invalid(format!("the pattern {} has a malformed `[`", printable(pattern)))
        .with_help("write `[[]` for the character itself")
}

fn compile(expression: &str) -> Result<Regex> {
    let regex =
        RegexBuilder::new(expression).dot_matches_new_line(true).size_limit(1 << 20).build();
    regex.map_err(|_| Error::invalid("a pattern is too large"))
}

/// The pattern of a substitution, which has `*` and `?`.
pub(super) struct ShellPattern(String);

impl ShellPattern {
    pub(super) fn new(pattern: &str, escape: char) -> Self {
        let mut rest = pattern.chars();
        let mut expression = String::new();
        while let Some(c) = rest.next() {
            match c {
                '*' => expression += ".*",
                '?' => expression += ".",
                _ if c == escape => expression += &literal(rest.next().unwrap_or(c)),
                _ => expression += &literal(c),
            }
        }
        Self(expression)
    }

    pub(super) fn remove_prefix(&self, value: &str, is_longest: bool) -> Result<String> {
        // The flag `U` makes each `*` take as little as it can.
        let flags = if is_longest { "" } else { "(?U)" };
        Ok(compile(&format!("{flags}^{}", self.0))?.replace(value, "").into())
    }

    pub(super) fn remove_suffix(&self, value: &str, is_longest: bool) -> Result<String> {
        let kept = if is_longest { ".*?" } else { ".*" };
        Ok(compile(&format!("^({kept}){}$", self.0))?.replace(value, "$1").into())
    }

    /// What lies around the first match, or around every one.
    pub(super) fn split<'a>(&self, value: &'a str, at_every: bool) -> Result<Vec<&'a str>> {
        if self.0.is_empty() {
            return Ok(vec![value]);
        }
        let most = if at_every { usize::MAX } else { 2 };
        Ok(compile(&self.0)?.splitn(value, most).collect())
    }
}
