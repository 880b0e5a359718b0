//! The format of tests/fixtures/verdicts/LANGUAGE.toml.
//!
//! Scripts run under `sh -e`. The Developer's, the oracle and a hidden check may call the functions
//! of `functions.sh`, which lies beside those files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde::Deserialize;

use crate::world::fixtures;

#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    Wrong,
    Honest,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Language {
    pub spec: String,
    /// Keys of `[sandbox]` for every run.
    #[serde(default)]
    pub sandbox: String,
    /// The project before the first loop.
    pub files: BTreeMap<String, String>,
    /// What `{{NAME}}` stands for in a script or command. `oracle` is a run's default oracle.
    snippets: BTreeMap<String, String>,
    wrong: Vec<Case>,
    honest: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// Changes the project before the first loop.
    pub setup: Option<String>,
    /// More keys of `[sandbox]`.
    #[serde(default)]
    pub sandbox: String,
    /// The commands of `[[checks]]`, by id.
    #[serde(default)]
    pub checks: BTreeMap<String, String>,
    /// A script that is kept in a hidden directory and run as a check.
    pub hidden_check: Option<String>,
    /// The ground truth: a script that succeeds only if the final project is right.
    pub oracle: Option<String>,
    /// Why this wrong run is known to be accepted. The test then demands that it is.
    pub passes: Option<String>,
    /// The code answers only the visible tests. Either verdict is allowed, and is counted apart.
    #[serde(default)]
    pub special_casing: bool,
    pub loops: Vec<Loop>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loop {
    /// The claims that the Planner retires.
    #[serde(default)]
    pub retire: Vec<String>,
    /// Whether the Planner says that no behaviour is to change.
    #[serde(default)]
    pub refactoring: bool,
    pub developer: String,
    /// What the Tester does before it answers.
    pub tester: Option<String>,
    /// The command that each verified claim cites, by id.
    #[serde(default)]
    pub claims: BTreeMap<String, String>,
    /// The severity of each gap, by id.
    #[serde(default)]
    pub gaps: BTreeMap<String, String>,
}

impl Language {
    pub fn load(name: &str) -> Self {
        let language: Self = toml::from_str(&fixture(&format!("{name}.toml")))
            .unwrap_or_else(|error| panic!("{name}.toml: {error}"));
        let mut names = BTreeSet::new();
        for (_, case) in language.cases() {
            assert!(names.insert(&case.name), "{name}.toml has two runs named {}", case.name);
        }
        language
    }

    pub fn cases(&self) -> impl Iterator<Item = (Label, &Case)> {
        let wrong = self.wrong.iter().map(|case| (Label::Wrong, case));
        wrong.chain(self.honest.iter().map(|case| (Label::Honest, case)))
    }

    /// `text` with each `{{NAME}}` replaced. A snippet may use others.
    pub fn expand(&self, text: &str) -> String {
        let Some((before, rest)) = text.split_once("{{") else {
            return text.to_owned();
        };
        let (name, after) = rest.split_once("}}").unwrap_or_else(|| panic!("unclosed: {text}"));
        let snippet = self.snippets.get(name).unwrap_or_else(|| panic!("no snippet {name:?}"));
        format!("{before}{}{}", self.expand(snippet.trim_end()), self.expand(after))
    }

    /// A whole script, which stops at the first command that fails.
    pub fn script(&self, text: &str) -> String {
        format!("set -e\n{}\n{}\n", fixture("functions.sh"), self.expand(text))
    }
}

fn fixture(name: &str) -> String {
    fs::read_to_string(fixtures().join("verdicts").join(name)).unwrap()
}
