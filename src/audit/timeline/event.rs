//! The lines of a timeline. All of their text may have been chosen by the sandbox.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::audit::{Op, Source, Time, Violation};
use crate::policy::secrets::Mask;
use crate::policy::{Role, Version, words};

/// The most bytes of a program's arguments, of a tool call's, and of a prompt.
const LONG: usize = 8 << 10;
/// The most bytes of any other text.
const SHORT: usize = 1 << 10;

/// One event of a run's timeline.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Line {
    pub(super) version: Version,
    pub(crate) time: Time,
    /// Tells the sandboxes of a run apart. It is empty for a violation in one that was not traced.
    pub(crate) sandbox_id: String,
    /// Unique within the sandbox.
    pub(crate) id: u64,
    pub(crate) role: Role,
    #[serde(flatten)]
    pub(crate) event: Event,
    #[serde(flatten)]
    pub(crate) cause: Cause,
}

/// What led to an event.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Cause {
    /// The `id` of the event that this one ends, or follows from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) under: Option<u64>,
    /// The process, as the sandbox numbers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pid: Option<u32>,
    /// The `id` of the tool call that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tool_call: Option<u64>,
    /// Whether only the time ties it to that call.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) inferred: bool,
    /// The container of the sandbox's engine in which it happened. Each has pids of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub(crate) container: Option<ContainerId>,
}

/// The twelve digits of its id that `docker ps` shows.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct ContainerId(u64);

impl From<ContainerId> for String {
    fn from(id: ContainerId) -> Self {
        format!("{:012x}", id.0)
    }
}

impl TryFrom<String> for ContainerId {
    type Error = std::num::ParseIntError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&digits, 16).map(Self)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    /// The sandbox's first event.
    Start {
        /// What `coldroom ps` called it.
        name: Option<String>,
        /// The name of the machine.
        host: String,
        /// Whether its programs are recorded.
        programs: bool,
    },
    /// The sandbox's last event.
    End,
    Exec(Program),
    /// The end of an `exec`. Both fields are null where the kernel did not tell.
    Exit {
        code: Option<i32>,
        signal: Option<i32>,
    },
    Connect {
        /// `HOST:PORT`, or the path of a socket.
        target: String,
        /// Whether it came in through a published port.
        #[serde(default, skip_serializing_if = "Not::not")]
        inbound: bool,
    },
    /// The end of a `connect`, with the bytes that left the sandbox and those that came in.
    Close {
        sent: u64,
        received: u64,
    },
    ModelRequest {
        /// The provider, or else the one whose protocol is spoken, as OpenTelemetry names them.
        provider: String,
        model: String,
        /// The user's latest message, unless the request before had the same.
        prompt: Option<String>,
        #[serde(default, skip_serializing_if = "Not::not")]
        cut: bool,
    },
    /// The end of a `model_request`.
    ModelReply {
        tokens: Tokens,
        error: Option<String>,
    },
    ToolCall {
        name: String,
        /// What the model's server called it.
        call_id: Option<String>,
        /// As the model wrote them, which is usually JSON.
        arguments: String,
        #[serde(default, skip_serializing_if = "Not::not")]
        cut: bool,
    },
    /// The end of a `tool_call`: the agent has sent its result to the model.
    ToolResult,
    /// A request for which the proxy put in a secret's value.
    Secret {
        name: String,
        target: String,
    },
    /// What the user allowed while the sandbox ran, as flags.
    Grant {
        grants: Vec<String>,
    },
    Violation {
        op: Op,
        target: String,
        rule: String,
        source: Source,
        program: Option<String>,
        call: Option<String>,
        count: u64,
    },
    /// So many more events were left out.
    Dropped {
        kind: Kind,
        count: u64,
    },
    /// A kind that a newer Coldroom wrote.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// A program that was started.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Program {
    /// The nearest process above it that ran a program.
    pub(crate) parent: Option<u32>,
    /// The file, inside the sandbox.
    pub(crate) path: String,
    pub(crate) argv: Vec<String>,
    pub(crate) cwd: String,
    /// Whether the end of `argv` is missing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) cut: bool,
    /// Whether it ended before it was seen to run, so that the kernel may have refused it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) unconfirmed: bool,
}

/// The input includes the cached, and the output the reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Tokens {
    pub(crate) input: u64,
    pub(crate) cached: u64,
    pub(crate) output: u64,
    pub(crate) reasoning: u64,
}

words! {
    /// Each kind of event has room of its own, so that a flood of one pushes out no other.
    pub(crate) enum Kind {
        Programs = "programs",
        /// Those of programs beyond the most that can be waited for at once.
        Exits = "exits",
        Connections = "connections",
        Secrets = "secrets",
        Model = "model",
        /// Those that the report lists, when each is first tried.
        Violations = "violations",
        /// All other violations.
        Repeats = "repeats",
    }
}

impl From<&Violation> for Event {
    fn from(violation: &Violation) -> Self {
        let Violation { op, target, rule, source, program, call, count, .. } = violation.clone();
        Self::Violation { op, target, rule, source, program, call, count }
    }
}

impl Event {
    /// Whether this goes on until another event ends it.
    pub(crate) fn has_ending(&self) -> bool {
        matches!(
            self,
            Self::Start { .. }
                | Self::Exec(_)
                | Self::Connect { .. }
                | Self::ModelRequest { .. }
                | Self::ToolCall { .. }
        )
    }

    /// Whether this ends the event that it is under.
    pub(crate) fn is_ending(&self) -> bool {
        matches!(
            self,
            Self::Exit { .. } | Self::Close { .. } | Self::ModelReply { .. } | Self::ToolResult
        )
    }

    /// Masks each text, and only then cuts it, so that no start of a secret is left.
    pub(super) fn tidy(&mut self, mask: &Mask) {
        let fit = |text: &mut String, most: usize| {
            *text = mask.in_text(text);
            let is_cut = text.len() > most;
            text.truncate(text.floor_char_boundary(most));
            is_cut
        };
        let mut short: Vec<&mut String> = Vec::new();
        match self {
            Self::Exec(Program { path, argv, cwd, cut, .. }) => {
                short.extend([path, cwd]);
                let mut room = LONG;
                argv.retain_mut(|word| {
                    let has_room = room > 0;
                    *cut |= !has_room || fit(word, room);
                    room = room.saturating_sub(word.len() + 1);
                    has_room
                });
            }
            Self::ModelRequest { model, prompt, cut, .. } => {
                short.push(model);
                *cut = prompt.as_mut().is_some_and(|prompt| fit(prompt, LONG));
            }
            Self::ToolCall { name, call_id, arguments, cut } => {
                short.extend(call_id.iter_mut().chain([name]));
                *cut |= fit(arguments, LONG);
            }
            Self::Connect { target, .. } | Self::Secret { target, .. } => short.push(target),
            Self::ModelReply { error, .. } => short.extend(error),
            Self::Grant { grants } => short.extend(grants),
            Self::Violation { target, rule, program, .. } => {
                short.extend(program.iter_mut().chain([target, rule]));
            }
            Self::Start { .. }
            | Self::End
            | Self::Exit { .. }
            | Self::Close { .. }
            | Self::ToolResult
            | Self::Dropped { .. }
            | Self::Unknown => {}
        }
        for text in short {
            if fit(text, SHORT) {
                text.push('…');
            }
        }
    }
}
