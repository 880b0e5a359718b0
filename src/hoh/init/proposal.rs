//! What `init` will write, while each kind of project adds its part.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::tree::{Tree, extension, literal, stem};
use crate::policy::selection::Patterns;

/// The extensions of files that a compiler reads.
pub(super) const COMPILED: [&str; 19] = [
    "c", "cc", "cpp", "cxx", "C", "m", "s", "S", "asm", "f", "f90", "cu", "y", "l", "pyx", "rs",
    "go", "java", "kt",
];

/// Starts a command that writes beside the source, or changes it.
pub(super) const IN_A_COPY: &str = "cp -a . ~/tree && cd ~/tree &&";

#[derive(Default)]
pub(super) struct Proposal {
    pub(super) checks: Vec<Check>,
    /// Commands that must all succeed, in this order.
    pub(super) build: Vec<String>,
    pub(super) exclude: BTreeSet<String>,
    pub(super) include: BTreeSet<String>,
    pub(super) scratch: BTreeSet<String>,
    pub(super) ro: BTreeSet<PathBuf>,
    pub(super) warnings: Vec<String>,
}

pub(super) struct Check {
    pub(super) id: String,
    pub(super) run: String,
}

impl Proposal {
    pub(super) fn check(&mut self, id: &str, run: impl Into<String>) {
        self.checks.push(Check { id: id.into(), run: run.into() });
    }

    pub(super) fn exclude_path(&mut self, path: &str) {
        self.exclude.insert(literal(path));
    }

    /// Leaves out what these globs match, now and later. A match that is there now stays in if no
    /// source could have made it, as with a prebuilt library, or if it is a directory.
    pub(super) fn exclude_compiled(
        &mut self,
        tree: &Tree,
        globs: Vec<String>,
        is_output: impl Fn(&str) -> bool,
    ) {
        let Ok(patterns) = Patterns::new(&globs) else { return };
        let sources = tree.files.iter().filter(|file| COMPILED.contains(&extension(file)));
        let stems: BTreeSet<&str> = sources.map(|file| stem(file)).collect();
        let has_source = |file: &str| {
            // As in `Outer$Inner.class`, `libfoo.so` and automake's `program-foo.o`.
            let name = stem(file).split('$').next().unwrap_or_default();
            let names = [Some(name), name.strip_prefix("lib"), name.rsplit('-').next()];
            names.into_iter().flatten().any(|name| stems.contains(name))
        };
        let files = tree.files.iter().chain(&tree.links).filter(|file| patterns.matches(file));
        let kept = files.filter(|file| is_data(file) || !is_output(file) && !has_source(file));
        self.include.extend(kept.cloned());
        self.include.extend(tree.directories.iter().filter(|path| patterns.matches(path)).cloned());
        self.exclude.extend(globs);
    }
}

/// Whether a file lies where tests keep their input.
pub(super) fn is_data(file: &str) -> bool {
    let names = ["fixtures", "__fixtures__", "testdata", "test-data", "resources"];
    file.split('/').any(|part| names.contains(&part))
}
