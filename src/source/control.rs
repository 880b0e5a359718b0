//! Makes the variants of a candidate in which some of its code is disabled.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::files::LARGEST_SOURCE;
use super::language::Language;
use super::parser::Parser;
use super::protocol::{Guard, Job, Style, Switch, Task, Text};
use super::targets::{Target, Targets};
use crate::Result;
use crate::proof::ControlScope;
use crate::store::{Candidate, Edit};

/// Inside a sandbox, where a guarded function creates an entry with its target's index as the name.
pub(crate) const MARKS: &str = "/coldroom/reached";

pub(crate) struct Controls<'a> {
    pub parser: &'a Parser,
    pub candidate: &'a Candidate,
    pub targets: &'a Targets,
}

impl Controls<'_> {
    /// The candidate with the `chosen` targets disabled.
    pub(crate) fn make(&self, chosen: &[usize], style: Style, switch: Switch) -> Result<Candidate> {
        let mut guards: BTreeMap<&Path, (Language, Vec<Guard>)> = BTreeMap::new();
        let mut edits = Vec::new();
        for &index in chosen {
            let target = &self.targets.all[index];
            match target.language.zip(target.function) {
                Some((language, function)) => {
                    let guard = Guard { function, mark: format!("{MARKS}/{index}") };
                    guards.entry(&target.path).or_insert((language, Vec::new())).1.push(guard);
                }
                None => edits.push((target.path.clone(), self.reverted(target)?)),
            }
        }

        let paths: Vec<PathBuf> = guards.keys().map(|path| path.to_path_buf()).collect();
        let texts = self.candidate.read_each(&paths, LARGEST_SOURCE)?;
        let mut jobs = Vec::new();
        for ((language, functions), text) in guards.into_values().zip(texts) {
            let task = Task::Disable { functions, style, switch };
            jobs.push(Job { language, text: Text(text.unwrap_or_default()), task });
        }
        // A file that the parser gives up on stays whole, and so proves nothing.
        for (path, text) in paths.into_iter().zip(self.parser.run(&jobs)?) {
            edits.extend(text.map(|Text(text)| (path, Edit::Write(text))));
        }
        Ok(self.candidate.variant(edits))
    }

    /// A file as it was before, or empty. Tests that are written in it stay.
    fn reverted(&self, target: &Target) -> Result<Edit> {
        let base = &self.targets.base;
        let was_there = self.targets.scope == ControlScope::Changed
            && !self.targets.is_refactoring
            && base.kind_at(&target.path).is_some_and(|kind| kind.is_file());
        let old =
            if was_there { base.read(&target.path, LARGEST_SOURCE)? } else { Some(Vec::new()) };
        let Some(old) = old else { return Ok(Edit::AsIn(base.clone())) };
        if target.language == Some(Language::Rust)
            && let Some(new) = self.candidate.read(&target.path, LARGEST_SOURCE)?
        {
            let task = Task::TakeTests(Text(new));
            let job = Job { language: Language::Rust, text: Text(old.clone()), task };
            if let Some(Text(text)) = self.parser.run(&[job])?.remove(0) {
                return Ok(Edit::Write(text));
            }
        }
        Ok(Edit::Write(old))
    }
}
