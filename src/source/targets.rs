//! Finds the code under test: what a change touched, or all the source if it touched none.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::files::{FileKinds, LARGEST_SOURCE, SourceFile};
use super::language::Language;
use super::parser::{BATCH, Parser};
use super::protocol::{Fingerprint, Function, Job, Outline, Task, Text};
use crate::Result;
use crate::proof::{Code, ControlScope};
use crate::store::{Candidate, ChangeKind, diff};
use crate::text::printable;

const LONGEST_NAME: usize = 200;

/// A function that a control can disable, or a file that it can revert.
pub(crate) struct Target {
    pub code: Code,
    pub(super) path: PathBuf,
    pub(super) language: Option<Language>,
    /// Its place in the file's outline.
    pub(super) function: Option<usize>,
    is_last_resort: bool,
    /// It is tried for the list of untested code, and proves nothing.
    is_only_listed: bool,
}

impl Target {
    pub(crate) fn is_function(&self) -> bool {
        self.function.is_some()
    }

    pub(crate) fn can_prove(&self) -> bool {
        !self.is_only_listed
    }

    fn of_function(file: &SourceFile, index: usize, function: &Function) -> Self {
        let mut target = Self::of_file(file);
        target.code.function = Some(printable(&function.name).chars().take(LONGEST_NAME).collect());
        target.code.line = Some(function.line);
        target.code.last_line = Some(function.last_line);
        Self { function: Some(index), is_last_resort: function.is_last_resort, ..target }
    }

    fn of_file(file: &SourceFile) -> Self {
        Self {
            code: Code { path: printable(&file.path), function: None, line: None, last_line: None },
            path: file.path.clone(),
            language: file.language,
            function: None,
            is_last_resort: false,
            is_only_listed: false,
        }
    }
}

pub(crate) struct Targets {
    pub scope: ControlScope,
    pub base: Candidate,
    pub all: Vec<Target>,
    /// Whether the change is meant to keep all behaviour, so that to revert a file would show nothing.
    pub is_refactoring: bool,
}

/// A source file, with no outline if it has no grammar or is past the parser's limits.
struct Parsed {
    file: SourceFile,
    outline: Option<Outline>,
}

impl Targets {
    /// The change is from the first of `bases` that differs in its source.
    pub(crate) fn find(
        parser: &Parser,
        kinds: &FileKinds,
        bases: &[Candidate],
        candidate: &Candidate,
    ) -> Result<Self> {
        let since = |base| changed(parser, &kinds.within(&[base, candidate]), base, candidate);
        for (at, base) in bases.iter().enumerate() {
            let mut all = since(base)?;
            if all.is_empty() {
                continue;
            }
            // What a refused candidate brought stays on the list.
            for older in &bases[at + 1..] {
                let known: HashSet<_> =
                    all.iter().map(|it| (it.path.clone(), it.function)).collect();
                let mut earlier = since(older)?;
                earlier.retain(|it| {
                    it.is_function() && !known.contains(&(it.path.clone(), it.function))
                });
                all.extend(earlier.into_iter().map(|it| Target { is_only_listed: true, ..it }));
            }
            let base = base.clone();
            return Ok(Self { scope: ControlScope::Changed, base, all, is_refactoring: false });
        }
        Self::whole(parser, kinds, &bases[0], candidate)
    }

    /// All the source, whatever changed.
    pub(crate) fn whole(
        parser: &Parser,
        kinds: &FileKinds,
        base: &Candidate,
        candidate: &Candidate,
    ) -> Result<Self> {
        let mut all =
            changed(parser, &kinds.within(&[candidate]), &candidate.emptied(), candidate)?;
        let mut scope = ControlScope::Source;
        if !all.iter().any(Target::is_function) {
            all.clear();
            scope = ControlScope::Project;
        }
        Ok(Self { scope, base: base.clone(), all, is_refactoring: false })
    }

    /// What each control disables, by index, in the order in which to try them. Files come apart
    /// from functions, since a script that runs the tests would pass when it is emptied.
    pub(crate) fn groups(&self) -> Vec<Vec<usize>> {
        let select = |wanted: &dyn Fn(&Target) -> bool| -> Vec<usize> {
            let is_chosen = |target: &Target| !target.is_only_listed && wanted(target);
            (0..self.all.len()).filter(|&index| is_chosen(&self.all[index])).collect()
        };
        let mut functions = select(&|target| target.is_function() && !target.is_last_resort);
        if functions.is_empty() {
            functions = select(&Target::is_function);
        }
        let files = select(&|target| !target.is_function());
        [functions, files].into_iter().filter(|group| !group.is_empty()).collect()
    }
}

fn changed(
    parser: &Parser,
    kinds: &FileKinds,
    base: &Candidate,
    candidate: &Candidate,
) -> Result<Vec<Target>> {
    let mut changes = diff(base, candidate);
    changes.retain(|change| change.kind != ChangeKind::Mode);
    let paths = || changes.iter().map(|change| &*change.path);
    let new = parse(parser, candidate, kinds.source_files(candidate, paths())?)?;
    if new.is_empty() {
        return Ok(Vec::new());
    }
    let old = parse(parser, base, kinds.source_files(base, paths())?)?;
    Ok(compare(&old, &new))
}

fn compare(old: &[Parsed], new: &[Parsed]) -> Vec<Target> {
    // Code that only moved to another file has not changed.
    let mut known: HashSet<Fingerprint> = HashSet::new();
    let mut old_silencers: HashMap<&Path, usize> = HashMap::new();
    for Parsed { file, outline } in old {
        let Some(outline) = outline else { continue };
        known.extend(outline.functions.iter().map(|function| function.fingerprint));
        known.extend(&outline.statements);
        old_silencers.insert(&file.path, outline.silencers);
    }

    let mut targets = Vec::new();
    let mut files = Vec::new();
    let mut is_silenced = false;
    for Parsed { file, outline } in new {
        let Some(outline) = outline else {
            files.push(file);
            continue;
        };
        let count = targets.len();
        for (index, function) in outline.functions.iter().enumerate() {
            if known.contains(&function.fingerprint) {
                continue;
            }
            if function.is_silencer {
                is_silenced = true;
            } else {
                targets.push(Target::of_function(file, index, function));
            }
        }
        let has_new_statement =
            outline.statements.iter().any(|statement| !known.contains(statement));
        if has_new_statement && targets.len() == count {
            files.push(file);
        }
        is_silenced |= outline.silencers > old_silencers.get(&*file.path).copied().unwrap_or(0);
    }
    // To revert an exit would let the tests run again, and their failure would look like a proof.
    if is_silenced {
        return targets;
    }
    // Without a file, the functions beside it may not even load, and that any command notices.
    let family = |language: Option<Language>| language.map(Language::family);
    let families: HashSet<_> = targets.iter().map(|target| family(target.language)).collect();
    targets.extend(files.into_iter().map(|file| Target {
        is_only_listed: families.contains(&family(file.language)),
        ..Target::of_file(file)
    }));
    targets
}

fn parse(parser: &Parser, tree: &Candidate, files: Vec<SourceFile>) -> Result<Vec<Parsed>> {
    let mut parsed: Vec<Parsed> =
        files.into_iter().map(|file| Parsed { file, outline: None }).collect();
    for batch in parsed.chunks_mut(BATCH) {
        let paths: Vec<PathBuf> = batch.iter().map(|each| each.file.path.clone()).collect();
        let mut jobs = Vec::new();
        let mut places = Vec::new();
        for (each, text) in batch.iter_mut().zip(tree.read_each(&paths, LARGEST_SOURCE)?) {
            if let Some((language, text)) = each.file.language.zip(text) {
                jobs.push(Job { language, text: Text(text), task: Task::Outline });
                places.push(&mut each.outline);
            }
        }
        for (place, outline) in places.into_iter().zip(parser.run(&jobs)?) {
            *place = outline;
        }
    }
    Ok(parsed)
}
