//! Splits a Dockerfile into instructions, each with its here-documents.
//!
//! `parse_dockerfile` reads each instruction afterwards. It cannot do this part: it finds a
//! here-document only at the start of a `RUN`, and leaves continuations in a shell command.

use std::collections::HashSet;
use std::iter::Peekable;

use super::words;
use crate::text::printable;
use crate::{Error, Result};

const MAX_INSTRUCTIONS: usize = 2_000;

/// An instruction on one line, without its continuations and comments.
#[derive(Debug, Clone)]
pub(super) struct Line {
    /// Where it starts, from 1.
    pub(super) number: usize,
    pub(super) text: String,
    pub(super) documents: Vec<Document>,
}

/// A here-document.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Document {
    /// The word that opens it, such as `<<-"END"`.
    pub(super) marker: String,
    pub(super) name: String,
    /// Whether its name is unquoted, so that variables in it are replaced.
    pub(super) expands: bool,
    pub(super) body: String,
}

pub(super) struct Lines {
    pub(super) escape: char,
    pub(super) instructions: Vec<Line>,
}

/// The place of a line, as an error gives it.
pub(super) fn location(file: &str, number: usize) -> Option<String> {
    Some(format!("{file}:{number}"))
}

pub(super) fn split(file: &str, text: &str) -> Result<Lines> {
    let mut rest = (1..).zip(text.lines()).peekable();
    let escape = read_directives(file, &mut rest)?;
    let possible_ends: HashSet<&str> = text.lines().map(str::trim_start).collect();
    let mut instructions = Vec::new();
    while let Some((number, first)) = rest.find(|(_, line)| !is_comment_or_blank(line)) {
        let at_line = |error: Error| error.at(location(file, number));
        if instructions.len() == MAX_INSTRUCTIONS {
            let message = format!("a Dockerfile may have at most {MAX_INSTRUCTIONS} instructions");
            return Err(at_line(Error::invalid(message)));
        }
        let mut text = String::new();
        let mut part = first;
        while let Some(start) = continued(part, escape) {
            text += start;
            part = rest.find(|(_, line)| !is_comment_or_blank(line)).map_or("", |(_, line)| line);
        }
        text += part;
        let text = text.trim().to_owned();
        let mut documents = opened_by(&text);
        // Older versions of Docker leave `<< END` to the shell, so some files have no end for it.
        documents.retain(|it| !it.marker.contains(' ') || possible_ends.contains(it.name.as_str()));
        for document in &mut documents {
            document.read_body(&mut rest).map_err(at_line)?;
        }
        if !text.is_empty() {
            instructions.push(Line { number, text, documents });
        }
    }
    Ok(Lines { escape, instructions })
}

/// Reads the parser directives, and gives the escape character.
fn read_directives<'a>(
    file: &str,
    lines: &mut Peekable<impl Iterator<Item = (usize, &'a str)>>,
) -> Result<char> {
    let mut escape = '\\';
    while let Some(&(number, line)) = lines.peek() {
        let comment = line.trim().strip_prefix('#');
        let Some((key, value)) = comment.and_then(|comment| comment.split_once('=')) else { break };
        match (key.trim().to_ascii_lowercase().as_str(), value.trim()) {
            ("escape", "\\") => escape = '\\',
            ("escape", "`") => escape = '`',
            ("escape", other) => {
                let message = format!("the escape character is \\ or `, not {}", printable(other));
                return Err(Error::invalid(message).at(location(file, number)));
            }
            ("syntax", frontend) if !is_dockers_own(frontend) => {
                let message = format!("the syntax {} is not supported", printable(frontend));
                return Err(Error::unsupported(message).at(location(file, number)));
            }
            ("syntax" | "check", _) => {}
            _ => break,
        }
        lines.next();
    }
    Ok(escape)
}

/// Whether a frontend is `docker/dockerfile`, from any registry and of any version.
fn is_dockers_own(frontend: &str) -> bool {
    frontend.is_empty() || frontend.contains("docker/dockerfile")
}

fn is_comment_or_blank(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}

/// The line without its last character, if that is an escape which is not itself escaped.
fn continued(line: &str, escape: char) -> Option<&str> {
    let start = line.trim_end_matches([' ', '\t']).strip_suffix(escape)?;
    (!start.ends_with(escape)).then_some(start)
}

/// The here-documents that an instruction opens, still empty.
fn opened_by(text: &str) -> Vec<Document> {
    let words = words::split(text, '\\');
    let Some((keyword, arguments)) = words.split_first() else { return Vec::new() };
    let keyword = keyword.to_ascii_uppercase();
    if !matches!(keyword.as_str(), "RUN" | "COPY" | "ADD" | "ONBUILD") {
        return Vec::new();
    }
    let mut documents = Vec::new();
    let mut open_sums = 0;
    for (index, word) in arguments.iter().enumerate() {
        // In `$(( 1 << 2 ))` it is a shift.
        if open_sums == 0 {
            documents.extend(Document::opened_by(word, arguments.get(index + 1).copied()));
        }
        open_sums += word.matches("$((").count();
        open_sums = open_sums.saturating_sub(word.matches("))").count());
    }
    documents
}

impl Document {
    /// `next` is the name, if a space stands between it and the `<<`.
    fn opened_by(word: &str, next: Option<&str>) -> Option<Self> {
        let after = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<")?;
        let (quoted, marker) = match after.strip_prefix('-').unwrap_or(after) {
            "" => (next?, format!("{word} {}", next?)),
            quoted => (quoted, word.to_owned()),
        };
        let name = quoted.replace(['"', '\'', '\\'], "");
        let is_name = !name.is_empty() && !name.contains('<');
        is_name.then(|| Self { marker, expands: name == quoted, name, body: String::new() })
    }

    fn read_body<'a>(&mut self, lines: impl Iterator<Item = (usize, &'a str)>) -> Result<()> {
        let strips_tabs = self.marker.contains("<<-");
        for (_, line) in lines {
            let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
            if line == self.name {
                return Ok(());
            }
            self.body.extend([line, "\n"]);
        }
        let name = printable(&self.name);
        Err(Error::invalid(format!("the here-document {name} has no end"))
            .with_help(format!("end it with a line that holds only {name}, with no spaces")))
    }
}
