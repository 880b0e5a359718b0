//! The roles, and the built-in policy of each.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, Result};

/// The part that a command plays, which decides what it may do to the project.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Reads the project.
    Planner,
    /// Writes the project, except for its protected paths.
    Developer,
    /// Reads a frozen candidate.
    Tester,
    /// Scores a throw-away copy of a candidate. Records name it, and only Coldroom starts it.
    #[doc(hidden)]
    #[schemars(skip)]
    Grader,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ProjectAccess {
    ReadOnly,
    ReadWrite,
    Frozen,
    Copy,
}

/// One of the role files in `policies/`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RoleRules {
    pub(super) project: ProjectAccess,
    #[serde(default)]
    pub(super) protect: Vec<PathBuf>,
    #[serde(default)]
    pub(super) env: BTreeMap<String, String>,
}

impl Role {
    /// The roles that a flag or a policy file can name.
    const SELECTABLE: [Self; 3] = [Self::Planner, Self::Developer, Self::Tester];
    const ALL: [Self; 4] = [Self::Planner, Self::Developer, Self::Tester, Self::Grader];

    /// Reads the name of any role that a record may hold.
    pub(crate) fn parse_recorded(text: &str) -> Result<Self> {
        Self::parse_among(&Self::ALL, text)
    }

    fn parse_among(roles: &[Self], text: &str) -> Result<Self> {
        let found = roles.iter().find(|role| role.name().eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = roles.iter().map(|role| role.name()).collect();
            Error::invalid(format!("`{text}` is not one of: {}", names.join(", ")))
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Planner => "planner",
            Self::Developer => "developer",
            Self::Tester => "tester",
            Self::Grader => "grader",
        }
    }

    pub(crate) fn writes_project(self) -> bool {
        self == Self::Developer
    }

    pub(super) fn rules(self) -> RoleRules {
        super::built_in(match self {
            Self::Planner => include_str!("../../policies/planner.toml"),
            Self::Developer => include_str!("../../policies/developer.toml"),
            Self::Tester => include_str!("../../policies/tester.toml"),
            Self::Grader => include_str!("../../policies/grader.toml"),
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse_among(&Self::SELECTABLE, text)
    }
}

impl<'de> Deserialize<'de> for Role {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse_recorded(&String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

/// Reads the `role` of a policy file.
pub(super) fn selectable<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Role>, D::Error> {
    let name = Option::<String>::deserialize(from)?;
    name.map(|name| name.parse().map_err(serde::de::Error::custom)).transpose()
}
