//! The three roles, and the built-in policy of each.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::words::words;

words! {
    /// The part that a command plays, which decides what it may do to the project.
    #[non_exhaustive]
    pub enum Role {
        /// Reads the project.
        Planner = "planner",
        /// Writes the project, except for its protected paths.
        Developer = "developer",
        /// Reads a frozen candidate.
        Tester = "tester",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ProjectAccess {
    ReadOnly,
    ReadWrite,
    Frozen,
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
    pub(crate) fn writes_project(self) -> bool {
        self == Self::Developer
    }

    pub(super) fn rules(self) -> RoleRules {
        super::built_in(match self {
            Self::Planner => include_str!("../../policies/planner.toml"),
            Self::Developer => include_str!("../../policies/developer.toml"),
            Self::Tester => include_str!("../../policies/tester.toml"),
        })
    }
}
