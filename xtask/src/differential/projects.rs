//! The data of `projects.toml`, which describes each key.

use std::collections::BTreeMap;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::counts::Runner;
use crate::cargo;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Catalog {
    sources: BTreeMap<String, String>,
    setups: BTreeMap<String, String>,
    runners: BTreeMap<String, Runner>,
    pub(super) projects: Vec<Project>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Project {
    pub(super) name: String,
    pub(super) language: String,
    pub(super) tools: String,
    source: String,
    package: Option<String>,
    pub(super) version: String,
    setup: Option<String>,
    #[serde(default)]
    install: String,
    pub(super) build: Option<String>,
    pub(super) test: String,
    runner: String,
    #[serde(default)]
    pub(super) flags: BTreeMap<Mode, Vec<String>>,
    #[serde(default)]
    pub(super) differs: BTreeMap<Mode, Difference>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    #[serde(skip)]
    Outside,
    Run,
    Qa,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Outside => "outside",
            Self::Run => "run",
            Self::Qa => "qa",
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Difference {
    pub(super) result: Option<String>,
    #[serde(default)]
    pub(super) denied: Vec<String>,
    pub(super) reason: String,
}

impl Catalog {
    pub(super) fn read() -> Result<Self> {
        let path = cargo::checkout().join("xtask/src/differential/projects.toml");
        let reading = || format!("cannot read {}", path.display());
        let text = fs::read_to_string(&path).with_context(reading)?;
        toml::from_str(&text).with_context(reading)
    }

    /// The projects with these names or languages, or all.
    pub(super) fn choose(&self, names: &[String]) -> Result<Vec<&Project>> {
        for name in names {
            let is_known = self.projects.iter().any(|project| project.answers_to(name));
            ensure!(is_known, "no project or language in projects.toml is called {name}");
        }
        let is_chosen = |project: &&Project| {
            names.is_empty() || names.iter().any(|name| project.answers_to(name))
        };
        Ok(self.projects.iter().filter(is_chosen).collect())
    }

    pub(super) fn runner(&self, project: &Project) -> Result<&Runner> {
        let name = &project.runner;
        self.runners.get(name).with_context(|| format!("there is no runner {name}"))
    }

    /// The script that fills an empty HOME with a project's repository and all that it needs.
    pub(super) fn installer(&self, project: &Project) -> Result<String> {
        let Project { name, source, version, install, .. } = project;
        let package = project.package.as_ref().unwrap_or(name);
        let fetch =
            self.sources.get(source).with_context(|| format!("there is no source {source}"))?;
        let setup = match &project.setup {
            Some(name) => {
                self.setups.get(name).with_context(|| format!("there is no setup {name}"))?
            }
            None => "",
        };
        Ok(format!(
            "PACKAGE={package} VERSION={version} PROJECT=~/src/{name}\n\
             mkdir -p $PROJECT; cd /tmp\n{fetch}\n\
             git config --global user.name User; git config --global user.email user@example.com\n\
             cd $PROJECT; git init -q -b main; git add -A; git commit -qm Import\n\
             {setup}\n{install}"
        ))
    }
}

impl Project {
    fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.language.eq_ignore_ascii_case(name)
    }
}
