//! MCP servers, which a CLI starts inside its role's sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, Result};

/// How long a server may take to start.
pub(super) const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
/// Where in HOME the servers are listed, in the form that most clients read.
pub(super) const CONFIG_FILE: &str = "mcp.json";

/// A server that speaks MCP on its standard streams.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Server {
    /// The program and its arguments.
    pub(super) command: Vec<String>,
    /// Variables to set for it.
    #[serde(default)]
    pub(super) env: BTreeMap<String, String>,
}

impl Server {
    pub(super) fn check(&self, name: &str) -> Result<()> {
        // The name becomes part of each tool's, in which providers allow only these.
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let fault = if name.is_empty() || !is_plain {
            "needs a name of letters, digits, `-` and `_`"
        } else if self.command.is_empty() {
            "needs a `command`"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("the MCP server `{name}` {fault}")))
    }

    pub(super) fn config_entry(&self) -> Value {
        json!({"command": self.command[0], "args": self.command[1..], "env": self.env})
    }
}

/// Each server by name, as `entry` writes it.
pub(super) fn table(servers: &BTreeMap<String, Server>, entry: impl Fn(&Server) -> Value) -> Value {
    servers.iter().map(|(name, server)| (name.clone(), entry(server))).collect()
}

pub(super) fn config_file(servers: &BTreeMap<String, Server>) -> Value {
    json!({"mcpServers": table(servers, Server::config_entry)})
}
