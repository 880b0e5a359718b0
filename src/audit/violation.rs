//! One denied attempt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::policy::explain::{Grant, Op};
use crate::policy::{Role, words};

words! {
    /// What saw an attempt.
    #[non_exhaustive]
    pub enum Source {
        /// The observer of system calls.
        Syscall = "syscall",
        /// The network proxy.
        Proxy = "proxy",
        /// The model gateway.
        Gateway = "gateway",
    }
}

/// An attempt that the policy denied, with its repeats.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Violation {
    /// When it was first tried.
    pub(crate) time: Time,
    /// The role that tried.
    pub role: Role,
    /// The executable that tried, where that is known.
    pub program: Option<String>,
    /// What it tried to do.
    pub op: Op,
    /// The system call that it used, where one was seen.
    pub call: Option<String>,
    /// An absolute path, `HOST:PORT`, or the name of a system call. The sandbox chose this text.
    pub target: String,
    /// The rule that denied it, in words for a person.
    pub rule: String,
    /// What saw it.
    pub source: Source,
    /// How often it was tried.
    pub count: u64,
    /// What would allow it, if the role may be given that.
    pub(crate) allow: Option<Grant>,
}

impl Violation {
    /// One attempt, made now. [`Violations::record`](super::Violations::record) fills in the role.
    pub(crate) fn new(
        op: Op,
        target: impl Into<String>,
        rule: impl Into<String>,
        source: Source,
    ) -> Self {
        Self {
            time: Time::now(),
            role: Role::Developer,
            program: None,
            op,
            call: None,
            target: target.into(),
            rule: rule.into(),
            source,
            count: 1,
            allow: None,
        }
    }

    pub(crate) fn allowed_by(self, grant: Grant) -> Self {
        Self { allow: Some(grant), ..self }
    }

    /// The last part of the program's path.
    pub(crate) fn program_name(&self) -> Option<&str> {
        self.program.as_ref()?.rsplit('/').next()
    }

    /// What repeats of one attempt have in common.
    pub(crate) fn identity(&self) -> Identity {
        let Self { role, op, target, program, call, .. } = self;
        (*role, *op, target.clone(), program.clone(), call.clone())
    }
}

pub(crate) type Identity = (Role, Op, String, Option<String>, Option<String>);
