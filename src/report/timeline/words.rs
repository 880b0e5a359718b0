//! Each event as one line of plain text.

use indicatif::HumanBytes;

use crate::audit::timeline::{Event, Line, Tokens};
use crate::text::printable;

/// The most characters of an event's own text. JSON has all that was recorded.
const WIDEST: usize = 500;
/// A program from anywhere else is shown with its file.
const SYSTEM_FOLDERS: [&str; 4] = ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];

/// For a list in which nothing shows what an event is under.
pub(crate) fn flat(line: &Line) -> String {
    let pid = line.cause.pid.filter(|_| !matches!(line.event, Event::Exec(_)));
    let pid = pid.map(|pid| format!("[{pid}] ")).unwrap_or_default();
    format!("{}  {pid}{}", clock(line), describe(line, None))
}

/// The time of day, in UTC.
pub(super) fn clock(line: &Line) -> String {
    line.time.to_string()[11..23].into()
}

/// `argv` as a shell would take it.
pub(super) fn command_line(argv: &[String]) -> String {
    let is_bare = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    let quoted = argv.iter().map(|word| match !word.is_empty() && word.chars().all(is_bare) {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// Safe to print.
pub(super) fn describe(line: &Line, ending: Option<&Line>) -> String {
    let mut text = printable(what(line));
    let is_cut = match &line.event {
        Event::Exec(program) => program.cut,
        Event::ModelRequest { cut, .. } | Event::ToolCall { cut, .. } => *cut,
        _ => false,
    };
    let end = text.char_indices().nth(WIDEST).map(|(end, _)| end);
    if is_cut || end.is_some() {
        text.truncate(end.unwrap_or(text.len()));
        text.push('…');
    }
    if let Some(ending) = ending {
        let seconds = ending.time.0.duration_since(line.time.0).unwrap_or_default().as_secs_f64();
        text += &format!("  ({}, {seconds:.3} s)", printable(what(ending)));
    }
    text
}

fn what(line: &Line) -> String {
    let pid = line.cause.pid.map_or("?".into(), |pid| pid.to_string());
    // At the front, where no text of the sandbox's can pose as it or push it out of sight.
    let is_link = line.cause.inferred && line.cause.under == line.cause.tool_call;
    let mark = if is_link { "~ " } else { "" };
    match &line.event {
        Event::Start { name, programs, .. } => {
            let name = name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
            let lack = if *programs { "" } else { ", whose programs are not recorded" };
            format!("the {}'s sandbox{name}{lack}", line.role)
        }
        Event::End => format!("the {}'s sandbox ended", line.role),
        Event::Exec(program) => {
            let doubt = if program.unconfirmed { "tried " } else { "" };
            let place =
                line.cause.container.map(|id| format!(" in container {}", String::from(id)));
            let place = place.unwrap_or_default();
            // A program may give itself any name.
            let name = |path: &str| path.rsplit('/').next().map(String::from);
            let is_usual = SYSTEM_FOLDERS.iter().any(|folder| program.path.starts_with(folder));
            let is_as_named = program.argv.first().is_some_and(|first| {
                *first == program.path || (is_usual && name(first) == name(&program.path))
            });
            let file = if is_as_named { String::new() } else { format!("{}: ", program.path) };
            format!("{mark}[{pid}{place}] {doubt}{file}{}", command_line(&program.argv))
        }
        Event::Exit { code: Some(code), .. } => format!("exit {code}"),
        Event::Exit { signal: Some(signal), .. } => format!("signal {signal}"),
        Event::Exit { .. } => "ended".into(),
        Event::Connect { target, inbound: true } => format!("connection from the host to {target}"),
        Event::Connect { target, .. } => format!("{mark}connect {target}"),
        Event::Close { sent, received } => {
            format!("sent {}, received {}", HumanBytes(*sent), HumanBytes(*received))
        }
        Event::ModelRequest { model, prompt: Some(prompt), .. } => format!("ask {model}: {prompt}"),
        Event::ModelRequest { model, .. } => format!("ask {model}"),
        Event::ModelReply { error: Some(error), .. } => format!("failed: {error}"),
        Event::ModelReply { tokens: Tokens { input, output, .. }, .. } => {
            format!("{input} tokens in, {output} out")
        }
        Event::ToolCall { name, arguments, .. } => format!("tool {name} {arguments}"),
        Event::ToolResult => "answered".into(),
        Event::Secret { name, target } => format!("{mark}secret {name} for {target}"),
        Event::Grant { grants } => format!("granted {}", grants.join(" ")),
        Event::Violation { op, target, rule, count, .. } => {
            let times = if *count > 1 { format!(", {count} times") } else { String::new() };
            format!("{mark}DENIED {op} {target}{times}: {rule}")
        }
        Event::Dropped { kind, count } => format!("left out for lack of room: {count} {kind}"),
        Event::Unknown => String::new(),
    }
}
