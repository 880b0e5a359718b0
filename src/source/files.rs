//! Tells a project's source from its tests, its build files and other people's code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::language::Language;
use crate::Result;
use crate::policy::Policy;
use crate::policy::guarded::GuardedPaths;
use crate::policy::selection::Patterns;
use crate::store::Candidate;

/// A longer file is not parsed, and counts as source only by its name.
pub(super) const LARGEST_SOURCE: u64 = 2 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table<T> {
    dependencies: T,
    settings: T,
    tests: T,
    build: T,
    other: T,
    extensions: BTreeSet<String>,
}

static TABLE: LazyLock<Table<Patterns>> = LazyLock::new(|| {
    let table: Table<Vec<String>> =
        crate::policy::built_in(include_str!("../../policies/source.toml"));
    let compile = |globs: &[String]| Patterns::new(globs).expect("a test compiles the table");
    Table {
        dependencies: compile(&table.dependencies),
        settings: compile(&table.settings),
        tests: compile(&table.tests),
        build: compile(&table.build),
        other: compile(&table.other),
        extensions: table.extensions,
    }
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum FileKind {
    /// Not the author's to change: a dependency, or what the user protects.
    Foreign,
    TestSettings,
    Test,
    Build,
    /// The user says that it is source.
    Source,
    /// It is source if it is in a programming language.
    MaybeSource,
    Other,
}

impl FileKind {
    pub(super) fn is_pinned(self) -> bool {
        matches!(self, Self::TestSettings | Self::Test)
    }
}

#[derive(Clone, Default)]
pub(crate) struct FileKinds {
    tests: Patterns,
    source: Patterns,
    protected: GuardedPaths,
    /// With all that lies beneath them.
    foreign: BTreeSet<PathBuf>,
}

/// A source file, as a candidate has it.
pub(super) struct SourceFile {
    pub path: PathBuf,
    /// `None` if there is no grammar for it.
    pub language: Option<Language>,
}

impl FileKinds {
    pub(crate) fn new(policy: &Policy) -> Result<Self> {
        Ok(Self {
            tests: Patterns::new(&policy.test_files)?,
            source: Patterns::new(&policy.source_files)?,
            ..Self::default()
        })
    }

    /// Only the user changes these paths.
    pub(crate) fn with_protected(self, protected: GuardedPaths) -> Self {
        Self { protected, ..self }
    }

    pub(crate) fn with_foreign(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        self.foreign.extend(paths);
        self
    }

    /// Counts the virtual environments of these trees among the dependencies.
    pub(crate) fn within(&self, trees: &[&Candidate]) -> Self {
        let entries = trees.iter().flat_map(|tree| tree.walk());
        let markers = entries.filter(|entry| entry.path.ends_with("pyvenv.cfg"));
        let folders = markers.filter_map(|entry| entry.path.parent());
        self.clone().with_foreign(folders.filter(|folder| *folder != "").map(Path::to_owned))
    }

    pub(crate) fn of(&self, path: &Path) -> FileKind {
        let outwards = || path.ancestors().filter(|up| *up != Path::new(""));
        let within = |patterns: &Patterns| outwards().any(|up| patterns.matches(up));
        if self.protected.covers(path) {
            FileKind::Foreign
        } else if within(&self.tests) {
            FileKind::Test
        } else if within(&self.source) {
            FileKind::Source
        } else if outwards().any(|up| self.foreign.contains(up)) || within(&TABLE.dependencies) {
            FileKind::Foreign
        } else if within(&TABLE.settings) {
            FileKind::TestSettings
        } else if within(&TABLE.tests) {
            FileKind::Test
        } else if within(&TABLE.build) {
            FileKind::Build
        } else if within(&TABLE.other) {
            FileKind::Other
        } else {
            FileKind::MaybeSource
        }
    }

    /// The source files of `tree` among `paths`.
    pub(super) fn source_files<'a>(
        &self,
        tree: &Candidate,
        paths: impl Iterator<Item = &'a Path>,
    ) -> Result<Vec<SourceFile>> {
        let mut files = Vec::new();
        let mut without_extension = Vec::new();
        for path in paths.filter(|path| tree.kind_at(path).is_some_and(|kind| kind.is_file())) {
            let kind = self.of(path);
            if !matches!(kind, FileKind::Source | FileKind::MaybeSource) {
                continue;
            }
            let Some(extension) = path.extension() else {
                without_extension.push(path);
                continue;
            };
            let extension = extension.to_string_lossy().to_lowercase();
            let is_compiled = extension == "js"
                && ["ts", "tsx"]
                    .iter()
                    .any(|other| tree.kind_at(path.with_extension(other)).is_some());
            if is_compiled && kind != FileKind::Source {
                continue;
            }
            let language = Language::of_extension(&extension);
            if language.is_some()
                || kind == FileKind::Source
                || TABLE.extensions.contains(&extension)
            {
                files.push(SourceFile { path: path.to_owned(), language });
            }
        }
        for paths in without_extension.chunks(64) {
            for (path, text) in paths.iter().zip(tree.read_each(paths, LARGEST_SOURCE)?) {
                let interpreter = text.as_deref().and_then(interpreter);
                if interpreter.is_some() || self.of(path) == FileKind::Source {
                    let language = interpreter.and_then(|line| Language::of_interpreter(&line));
                    files.push(SourceFile { path: path.to_path_buf(), language });
                }
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }
}

fn interpreter(text: &[u8]) -> Option<String> {
    let line = text.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(String::from_utf8_lossy(line).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_told_apart_by_their_names_and_the_user_has_the_last_word() {
        use FileKind::*;
        let policy = Policy::new().test_files("verify.py").source_files("lib/test");
        let kinds = FileKinds::new(&policy).unwrap();
        for (kind, paths) in [
            (Foreign, "node_modules/a/test/a.js a/vendor/b.go"),
            (TestSettings, "conftest.py tests/conftest.py pytest.py vitest.config.ts .mocharc.yml"),
            (
                Test,
                "tests/a.py a_test.go src/tests.rs a.spec.ts ATest.java t/a.t spec/spec_helper.rb run_tests.sh verify.py",
            ),
            (Build, "setup.py build.rs crates/a/build.rs Makefile vite.config.js"),
            (Source, "lib/test/client.py"),
            (
                MaybeSource,
                "contest.py src/run_spec.rs latest.c Testimony.java pkg/pytest.py a/t/b.c spec/api.json",
            ),
            (Other, ".github/a.sh docs/conf.py index.d.ts"),
        ] {
            for path in paths.split(' ') {
                assert_eq!(kinds.of(path.as_ref()), kind, "{path}");
            }
        }
    }
}
