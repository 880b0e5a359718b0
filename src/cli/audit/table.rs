//! Rows that are printed in columns or as JSON Lines, perhaps a few at a time.

use std::io::{self, Write};

use serde_json::Value;

use crate::Result;
use crate::cli::print;
use crate::error::Context;
use crate::text::printable;

/// One long name does not widen its whole column past this.
const WIDEST: usize = 60;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Columns,
    JsonLines,
}

pub(super) struct Table<const N: usize> {
    format: Format,
    /// Until they are printed, with the first row.
    titles: Option<[&'static str; N]>,
    widths: [usize; N],
    /// Each with the line that follows it, if it has one.
    rows: Vec<([String; N], Option<String>)>,
    lines: Vec<String>,
}

impl<const N: usize> Table<N> {
    pub(super) fn new(format: Format, titles: [&'static str; N]) -> Self {
        let widths = titles.map(str::len);
        Self { format, titles: Some(titles), widths, rows: Vec::new(), lines: Vec::new() }
    }

    pub(super) fn push(&mut self, cells: [String; N], document: Value) {
        let titles = self.titles.take();
        if self.format == Format::JsonLines {
            return self.lines.push(document.to_string());
        }
        let cells = cells.map(printable);
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = cell.chars().count().min(WIDEST).max(*width);
        }
        if let Some(titles) = titles {
            self.rows.push((titles.map(String::from), None));
        }
        self.rows.push((cells, None));
    }

    /// Adds a line for a person beneath the last row.
    pub(super) fn remark(&mut self, text: &str) {
        if let Some((_, remark)) = self.rows.last_mut() {
            *remark = Some(format!("  {}", printable(text)));
        }
    }

    /// Prints the rows so far. Gives whether anyone still reads them.
    pub(super) fn flush(&mut self) -> Result<bool> {
        for (row, remark) in self.rows.drain(..) {
            let cells = row.iter().zip(self.widths).map(|(cell, width)| format!("{cell:width$}  "));
            self.lines.push(cells.collect::<String>().trim_end().into());
            self.lines.extend(remark);
        }
        match self.lines.drain(..).try_for_each(|line| writeln!(io::stdout(), "{line}")) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            written => written.cannot("write to standard output").map(|()| true),
        }
    }

    pub(super) fn finish(mut self, if_empty: &str) -> Result<()> {
        if self.titles.is_some() {
            print::note(if_empty);
        }
        self.flush().map(drop)
    }
}
