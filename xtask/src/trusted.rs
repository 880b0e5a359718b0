//! `cargo xtask trusted`: counts the code behind the promises of SECURITY.md.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::cargo;

const PAGE: &str = "docs/architecture.md";
const HEADING: &str = "| Promises | Code | Lines |";
/// By how many hundredths the page may be off, so that not every change has to edit it.
const TOLERANCE: usize = 5;

/// Prints the page's table with today's counts, and fails if the page's own are stale.
pub(crate) fn run() -> Result<()> {
    let page = fs::read_to_string(cargo::checkout().join(PAGE))?;
    let table = page.lines().skip_while(|line| *line != HEADING).skip(2);
    let rows: Vec<&str> = table.take_while(|line| line.starts_with('|')).collect();
    ensure!(!rows.is_empty(), "{PAGE} has no table that starts with {HEADING}");
    let mut stale = Vec::new();
    for row in rows {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        let ["", part, files, stated, ""] = cells[..] else { anyhow::bail!("cannot read {row}") };
        let mut lines = 0;
        for path in files.split('`').skip(1).step_by(2) {
            lines += count(&cargo::checkout().join(path)).with_context(|| path.to_owned())?;
        }
        println!("{lines:>6}  {part}");
        if lines.abs_diff(stated.replace(',', "").parse()?) * 100 > lines * TOLERANCE {
            stale.push(part);
        }
    }
    ensure!(stale.is_empty(), "{PAGE} has stale counts for: {}", stale.join("; "));
    Ok(())
}

/// Lines of Rust, without blank lines, comments and tests.
fn count(path: &Path) -> Result<usize> {
    if ["tests.rs", "fuzz.rs"].iter().any(|name| path.ends_with(name)) {
        return Ok(0);
    }
    if path.is_dir() {
        return fs::read_dir(path)?.map(|entry| count(&entry?.path())).sum();
    }
    let text = fs::read_to_string(path)?;
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Ok(0);
    }
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    Ok(code
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with("//"))
        .count())
}
