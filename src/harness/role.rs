//! The roles that an agent can play.

use crate::policy::{Role, words};

words! {
    pub(crate) enum AgentRole {
        Planner = "planner",
        Developer = "developer",
        Tester = "tester",
    }
}

impl AgentRole {
    pub(crate) const ALL: [Self; 3] = [Self::Planner, Self::Developer, Self::Tester];
}

impl From<AgentRole> for Role {
    fn from(role: AgentRole) -> Self {
        match role {
            AgentRole::Planner => Self::Planner,
            AgentRole::Developer => Self::Developer,
            AgentRole::Tester => Self::Tester,
        }
    }
}
