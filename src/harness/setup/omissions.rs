//! The one line that says what did not come along, what cannot work, and what is exposed.

use crate::harness::Harness;
use crate::text::printable;

/// Of each kind. The rest are counted.
const MOST_NAMED: usize = 24;

/// Its entries name settings and files, and never hold a value.
#[derive(Default)]
pub(super) struct Omissions {
    left_out: Vec<String>,
    unmet: Vec<String>,
    writable: Vec<String>,
}

impl Omissions {
    pub(super) fn leave_out(&mut self, what: impl Into<String>) {
        add(&mut self.left_out, what.into());
    }

    /// Notes something that came along, and what it lacks inside.
    pub(super) fn unmet(&mut self, what: impl Into<String>) {
        add(&mut self.unmet, what.into());
    }

    /// Notes a part of the setup whose original the sandbox can write.
    pub(super) fn writable(&mut self, what: impl Into<String>) {
        add(&mut self.writable, what.into());
    }

    pub(super) fn line(&self, harness: Harness) -> Option<String> {
        let parts = [
            ("left out", &self.left_out),
            ("cannot work inside", &self.unmet),
            (
                "THE AGENT CAN CHANGE what your host's CLI loads, unless you --protect it",
                &self.writable,
            ),
        ];
        let parts = parts.into_iter().filter(|(_, entries)| !entries.is_empty());
        let parts = Vec::from_iter(parts.map(|(label, all)| format!("{label}: {}", list(all))));
        (!parts.is_empty())
            .then(|| printable(format!("your {harness} setup: {}", parts.join("; "))))
    }
}

fn add(entries: &mut Vec<String>, entry: String) {
    if !entries.iter().take(MOST_NAMED).any(|earlier| *earlier == entry) {
        entries.push(entry);
    }
}

fn list(entries: &[String]) -> String {
    match entries.split_at_checked(MOST_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => entries.join(", "),
    }
}
