//! Tries each MCP server before a call, since some CLIs go on without one and say nothing.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::agent_sandbox::AgentSandbox;
use super::mcp::{STARTUP_TIMEOUT, Server};
use super::stream::{AgentOutput, Stream};
use super::transcript::{Shared, Tail, output_to};
use super::{Failure, FailureKind};
use crate::Result;
use crate::policy::Policy;
use crate::sandbox::{Cancel, Report};

/// Sends `$1` and holds the server's input open, since some quit at its end before they answer.
const GREET: &str = r#"mkfifo ~/.in; { echo "$1"; exec sleep 999; } > ~/.in & shift; "$@" < ~/.in"#;

pub(super) enum Probe {
    /// Every server answered, in a sandbox with these variables.
    Started { variables: Vec<String> },
    /// The first server that did not, with the report of its sandbox.
    Broken(Failure, Box<Report>),
}

pub(super) fn servers(sandbox: &AgentSandbox) -> Result<Probe> {
    let mut variables = BTreeSet::new();
    for (name, server) in &sandbox.agent.mcp {
        let (answer, report) = greet(sandbox, server)?;
        if let Err(cause) = answer {
            let cause = format!("the MCP server `{name}` did not start: {cause}");
            return Ok(Probe::Broken(FailureKind::Setup.because(cause), Box::new(report)));
        }
        let names = report.blueprint.env.keys().filter_map(|name| name.to_str());
        variables.extend(names.filter(|name| !server.env.contains_key(*name)).map(String::from));
    }
    Ok(Probe::Started { variables: variables.into_iter().collect() })
}

fn greet(sandbox: &AgentSandbox, server: &Server) -> Result<(Result<(), String>, Report)> {
    let greeting = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "coldroom", "version": env!("CARGO_PKG_VERSION")},
    }});
    let stream = Shared::new(Stream::new(Some(read)));
    let tail = Shared::<Tail>::default();
    let answered = Cancel::new();

    let shell = ["sh".into(), "-c".into(), GREET.into(), "sh".into(), greeting.to_string()];
    let command = shell.iter().chain(&server.command).map(Into::into).collect();
    let mut policy = Policy::new().timeout(STARTUP_TIMEOUT);
    for (name, value) in &server.env {
        policy = policy.env(name, value);
    }
    let mut invocation = sandbox.invocation_of(command, policy, Vec::new());
    invocation.cancel = Some(answered.clone());
    let events = stream.clone();
    let errors = tail.clone();
    invocation.streams.stdout = output_to(move |bytes| {
        if events.lock().feed(bytes).end.is_some() {
            answered.cancel();
        }
        Ok(())
    });
    invocation.streams.stderr = output_to(move |bytes| {
        errors.lock().keep(bytes);
        Ok(())
    });
    let report = sandbox.run(invocation)?;
    let end = stream.lock().finish().end;
    let silence = || Err(tail.lock().after(format_args!("it {}", report.outcome)));
    Ok((end.unwrap_or_else(silence), report))
}

fn read(output: &mut AgentOutput, event: &Value) {
    match (event["id"] == 1, event.get("error")) {
        (true, Some(error)) => output.fail(&error["message"]),
        (true, None) if event["result"].is_object() => output.end = Some(Ok(())),
        _ => {}
    }
}
