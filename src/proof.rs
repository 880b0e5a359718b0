//! What controls showed about a change, as reports and records hold it. docs/proof.md explains it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::words;
use crate::store::CandidateId;

/// A function of a candidate, or a whole file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Code {
    pub(crate) path: String,
    /// Null for a whole file.
    pub(crate) function: Option<String>,
    /// The function's first line, from 1.
    pub(crate) line: Option<u32>,
    pub(crate) last_line: Option<u32>,
}

impl Code {
    /// The file, from the top of the project.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The function's name, with that of its class or module. `None` for a whole file.
    pub fn function(&self) -> Option<&str> {
        self.function.as_deref()
    }

    /// The function's first line, from 1.
    pub fn line(&self) -> Option<u32> {
        self.line
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.function.as_ref().zip(self.line) {
            Some((function, line)) => write!(f, "{function} ({}:{line})", self.path),
            None => f.write_str(&self.path),
        }
    }
}

/// The first entries of a list that has no bound.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CodeList {
    /// How many there are. `code` has the first 500.
    pub(crate) count: usize,
    pub(crate) code: Vec<Code>,
}

impl CodeList {
    const KEPT: usize = 500;

    /// Such as "add (calc.py:1), sub (calc.py:4) and 3 more".
    pub(crate) fn in_words(&self, most: usize) -> String {
        let named: Vec<String> = self.code.iter().take(most).map(Code::to_string).collect();
        match self.count.saturating_sub(named.len()) {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    }
}

impl<'a> FromIterator<&'a Code> for CodeList {
    fn from_iter<I: IntoIterator<Item = &'a Code>>(all: I) -> Self {
        let mut all = all.into_iter();
        let code: Vec<Code> = all.by_ref().take(Self::KEPT).cloned().collect();
        Self { count: code.len() + all.count(), code }
    }
}

words! {
    /// What a control disables.
    pub(crate) enum ControlScope {
        /// The source that changed.
        Changed = "changed",
        /// All the source, since none changed.
        Source = "source",
        /// The whole project, since no source changed and there is no function.
        Project = "project",
    }
}

words! {
    /// What commands that pass on a candidate did on a control.
    pub(crate) enum Reaction {
        /// The control does not build, or they fail on it whether or not the code is disabled.
        Unusable = "unusable",
        /// They pass there too.
        Unnoticed = "unnoticed",
        /// One fails there.
        Noticed = "noticed",
    }
}

/// The candidate with the code under test disabled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Control {
    pub(crate) scope: ControlScope,
    /// What the candidate was compared with.
    #[schemars(with = "String")]
    pub(crate) base: CandidateId,
    pub(crate) disabled: CodeList,
    pub(crate) result: Reaction,
}

impl Control {
    /// How many functions a sentence names.
    const NAMED: usize = 10;

    /// Such as "with add (calc.py:1) disabled".
    pub(crate) fn in_words(&self) -> String {
        match self.scope {
            ControlScope::Changed => {
                format!("with {} disabled", self.disabled.in_words(Self::NAMED))
            }
            ControlScope::Source => "with all the source disabled, since none changed".into(),
            ControlScope::Project => "on an empty project, since no source changed".into(),
        }
    }
}

/// What came of disabling the changed code one function at a time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Trials {
    /// How many functions and files some command noticed.
    pub(crate) noticed: usize,
    /// Those that no command noticed.
    pub(crate) untested: CodeList,
    /// Those that were past the budget, or had no usable control.
    pub(crate) untried: CodeList,
}

words! {
    /// What a command does on a candidate that has the tests and test settings of its base.
    #[non_exhaustive]
    pub enum BaseTests {
        /// The change touches no test, so the command has run them already.
        Unchanged = "unchanged",
        /// It passes.
        Pass = "pass",
        /// It fails, and the change is the cause.
        Fail = "fail",
        /// It fails, and does so on the base too, which may lack a test that it names.
        Unknown = "unknown",
    }
}

/// What a base adds to the report of a Tester whose command passed.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ProofReport {
    pub(crate) control: Control,
    pub(crate) trials: Trials,
    pub(crate) base_tests: BaseTests,
    /// The first 500 files whose tests or test settings differ from those of the base.
    pub(crate) changed_tests: Vec<String>,
}

impl ProofReport {
    /// What the candidate was compared with.
    pub fn base(&self) -> CandidateId {
        self.control.base
    }

    /// The first 500 changed functions and files whose disabling the command did not notice.
    pub fn untested(&self) -> &[Code] {
        &self.trials.untested.code
    }

    /// The first 500 of which that is not known, for want of time or of a control that builds.
    pub fn untried(&self) -> &[Code] {
        &self.trials.untried.code
    }

    /// Whether the tests of the base still pass.
    pub fn base_tests(&self) -> BaseTests {
        self.base_tests
    }

    /// The first 500 files whose tests or test settings differ from those of the base.
    pub fn changed_tests(&self) -> &[String] {
        &self.changed_tests
    }
}
