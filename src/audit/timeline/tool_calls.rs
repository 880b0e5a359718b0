//! Ties what happens to the tool calls whose results the model is waiting for.

use std::collections::VecDeque;

use memchr::memmem;
use serde_json::Value;

use super::Cause;

/// The most calls that are open at once. Beyond it, the oldest is forgotten.
const MOST: usize = 64;
/// The most bytes of a command, or of other arguments, that are compared.
const COMPARED: usize = 4 << 10;

#[derive(Default)]
pub(super) struct OpenCalls(VecDeque<OpenCall>);

struct OpenCall {
    /// That of its event.
    id: u64,
    /// The server's id, as a JSON string.
    quoted_id: Option<String>,
    arguments: String,
    /// What it asks a shell to run, as [`plain`] gives it.
    command: Option<String>,
    is_started: bool,
}

impl OpenCalls {
    pub(super) fn open(&mut self, id: u64, call_id: Option<&str>, arguments: &str) {
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        let start = |text: &str| text[..text.floor_char_boundary(COMPARED)].to_owned();
        let command = command_in(arguments).map(|command| plain(&command));
        self.0.push_back(OpenCall {
            id,
            quoted_id: call_id.map(|id| Value::from(start(id)).to_string()),
            arguments: start(arguments),
            command: command.as_deref().map(start).filter(|command| !command.is_empty()),
            is_started: false,
        });
    }

    /// Closes the calls that a request to the model names, and those that have no id to be named by.
    pub(super) fn close_by(&mut self, request: &[u8]) -> Vec<u64> {
        let mut closed = Vec::new();
        self.0.retain(|call| {
            let is_named = |id: &String| memmem::rfind(request, id.as_bytes()).is_some();
            let is_answered = call.quoted_id.as_ref().is_none_or(is_named);
            closed.extend(is_answered.then_some(call.id));
            !is_answered
        });
        closed
    }

    /// The cause of a program that `starter` runs.
    pub(super) fn of_program(&mut self, starter: Cause, argv: &[String]) -> Cause {
        if self.0.is_empty() || starter.tool_call.is_some() && !starter.inferred {
            return starter;
        }
        let whole = plain(&argv.join(" "));
        let has_script = argv.iter().skip(1).any(|word| is_script_flag(word));
        let runs = |command: &String| *command == whole || has_script && holds(&whole, command);
        let matching =
            self.0.iter_mut().rev().filter(|call| call.command.as_ref().is_some_and(runs));
        // One command may be part of another, and two may be the same.
        let rank =
            |call: &&mut OpenCall| (call.command.as_ref().map(String::len), !call.is_started);
        let Some(call) = matching.max_by_key(rank) else { return self.of_act(starter, "") };
        call.is_started = true;
        Cause { under: Some(call.id), tool_call: Some(call.id), inferred: false, ..starter }
    }

    /// The cause of what `actor` does to `target`. If its ancestry gives no call, the time does: it is
    /// the only open call, or the only one that mentions the target.
    pub(super) fn of_act(&self, actor: Cause, target: &str) -> Cause {
        let is_open = |id| self.0.iter().any(|call| call.id == id);
        if actor
            .tool_call
            .is_some_and(|id| !actor.inferred || actor.container.is_some() || is_open(id))
        {
            return actor;
        }
        let name = target.rsplit('/').next().and_then(|name| name.split(':').next());
        let name = name.filter(|name| !name.is_empty());
        let mut fitting = self.0.iter().filter(|call| {
            self.0.len() == 1 || name.is_some_and(|name| call.arguments.contains(name))
        });
        match (fitting.next(), fitting.next()) {
            (Some(call), None) => {
                Cause { under: Some(call.id), tool_call: Some(call.id), inferred: true, ..actor }
            }
            _ => actor,
        }
    }
}

/// Shell tools take a script, or a list of words that may end in one.
fn command_in(arguments: &str) -> Option<String> {
    let arguments: Value = serde_json::from_str(arguments).ok()?;
    match ["command", "cmd"].into_iter().find_map(|key| arguments.get(key))? {
        Value::String(script) => Some(script.clone()),
        Value::Array(words) => {
            match &words.iter().filter_map(Value::as_str).collect::<Vec<_>>()[..] {
                [_, flag, script] if is_script_flag(flag) => Some((*script).to_owned()),
                words => Some(words.join(" ")),
            }
        }
        _ => None,
    }
}

/// A shell's `-c`, alone or among other letters.
fn is_script_flag(word: &str) -> bool {
    word.strip_prefix('-').is_some_and(|letters| {
        letters.len() < 5 && letters.contains('c') && letters.chars().all(char::is_lowercase)
    })
}

/// Without what a CLI adds when it wraps a command in a script of its own: quotes and spaces.
fn plain(text: &str) -> String {
    let unquoted = text.replace(['\'', '"', '\\'], "");
    unquoted.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether `script` holds `command`, other than as a part of longer words.
fn holds(script: &str, command: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    let is_cut = command.len() + 4 > COMPARED;
    script.match_indices(command).any(|(start, _)| {
        !script[..start].ends_with(is_in_word)
            && (is_cut || !script[start + command.len()..].starts_with(is_in_word))
    })
}
