//! Results to stdout, everything else to stderr. A closed pipe is quiet.

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::error::Context;
use crate::host_path::write_stream;
use crate::{Error, Result};

/// Prints one line of the result.
pub(crate) fn line(text: impl Display) -> Result<()> {
    write_stream(io::stdout().lock(), "standard output", |out| {
        writeln!(out, "{text}").cannot("write to standard output")
    })
}

/// Prints the result as one JSON document.
pub(crate) fn json(value: &impl serde::Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value).cannot("write JSON")?)
}

/// Tells the user something that is not the result.
pub(crate) fn note(text: impl Display) {
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{text}");
}

pub(crate) fn warning(text: impl Display) {
    labelled("warning", AnsiColor::Yellow, text);
}

pub(crate) fn error(error: &Error) {
    labelled("error", AnsiColor::Red, error);
}

fn labelled(label: &str, colour: AnsiColor, text: impl Display) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {text}");
}
