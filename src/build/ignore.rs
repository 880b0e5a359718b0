//! `.dockerignore`.

use std::path::Path;

use regex::{RegexSet, RegexSetBuilder};

use super::lines::location;
use super::pattern;
use super::tree::clean;
use crate::{Error, Result};

const MAX_PATTERNS: usize = 5_000;

#[derive(Default)]
pub(super) struct Ignore {
    /// Each matches a path, and all that is beneath it.
    patterns: RegexSet,
    /// For each pattern that starts with `!`, its text up to the first wildcard.
    exceptions: Vec<Option<String>>,
}

impl Ignore {
    pub(super) fn parse(file: &str, text: &str) -> Result<Self> {
        let mut expressions = Vec::new();
        let mut exceptions = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            if line.starts_with('#') || line.trim().is_empty() {
                continue;
            }
            let at_line = |error: Error| error.at(location(file, number));
            if expressions.len() == MAX_PATTERNS {
                let message = format!("an ignore file may have at most {MAX_PATTERNS} patterns");
                return Err(at_line(Error::invalid(message)));
            }
            let exception = line.trim().strip_prefix('!');
            let written = exception.unwrap_or(line).trim();
            if written.is_empty() {
                return Err(at_line(Error::invalid("a `!` needs a pattern after it")));
            }
            let path = clean(written).to_string_lossy().into_owned();
            // It names the context itself, or something outside.
            if path.is_empty() || written.starts_with("../") {
                continue;
            }
            expressions.push(format!("^{}(?:/|$)", pattern::of_path(&path).map_err(at_line)?));
            let start = path.split(['*', '?', '[', '\\']).next().unwrap_or_default();
            exceptions.push(exception.map(|_| start.to_owned()));
        }
        let patterns = RegexSetBuilder::new(expressions).dot_matches_new_line(true).build();
        let too_large = |_| Error::invalid("the patterns are too large").at(Some(file.into()));
        Ok(Self { patterns: patterns.map_err(too_large)?, exceptions })
    }

    /// The last pattern that matches decides.
    pub(super) fn excludes(&self, path: &Path) -> bool {
        if self.patterns.is_empty() {
            return false;
        }
        let last = self.patterns.matches(&path.to_string_lossy()).into_iter().next_back();
        last.is_some_and(|index| self.exceptions[index].is_none())
    }

    /// Whether something in an excluded directory could be an exception.
    pub(super) fn may_include_beneath(&self, directory: &Path) -> bool {
        let directory = format!("{}/", directory.to_string_lossy());
        let mut starts = self.exceptions.iter().flatten();
        starts.any(|start| start.starts_with(&directory) || directory.starts_with(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_start_at_the_context_and_the_last_match_decides() {
        let text = "# a\n/build/\n*/temp?\n **/*.[oa] \n*.md\n!README*.md\nREADME-x.md\n{a,b}\n.\n";
        let ignore = Ignore::parse("f", text).unwrap();
        for path in ["build/x/y", "a/temp1", "x.o", "a/b/x.a", "x.md", "README-x.md", "{a,b}"] {
            assert!(ignore.excludes(path.as_ref()), "{path}");
        }
        for path in ["# a", "a/build", "builder", "temp1", "a/b/temp1", "a/x.md", "README.md", "a"]
        {
            assert!(!ignore.excludes(path.as_ref()), "{path}");
        }
    }
}
