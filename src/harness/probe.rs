//! Tries each MCP server before a call, since some CLIs go on without one and say nothing.

use serde_json::{Value, json};

use super::agent_sandbox::AgentSandbox;
use super::mcp::{PATIENCE, Server};
use super::stream::{Reading, Stream};
use super::transcript::{Shared, Tail, output};
use super::{Failure, FailureKind};
use crate::Result;
use crate::policy::Policy;
use crate::sandbox::{Cancel, Report};

/// Sends `$1` and holds the server's input open, since some quit at its end before they answer.
const GREET: &str = r#"mkfifo ~/.in; { echo "$1"; exec sleep 999; } > ~/.in & shift; "$@" < ~/.in"#;

/// The first server that does not start, with the report of its sandbox.
pub(super) fn first_broken(sandbox: &AgentSandbox) -> Result<Option<(Failure, Report)>> {
    for (name, server) in &sandbox.agent.mcp {
        if let (Some(cause), report) = greet(sandbox, server)? {
            let cause = format!("the MCP server `{name}` did not start: {cause}");
            return Ok(Some((FailureKind::Setup.because(cause), report)));
        }
    }
    Ok(None)
}

fn greet(sandbox: &AgentSandbox, server: &Server) -> Result<(Option<String>, Report)> {
    let greeting = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "coldroom", "version": env!("CARGO_PKG_VERSION")},
    }});
    let stream = Shared::new(Stream::new(Some(read)));
    let tail = Shared::<Tail>::default();
    let answered = Cancel::new();

    let mut invocation = sandbox.bare_invocation();
    let shell = ["sh".into(), "-c".into(), GREET.into(), "sh".into(), greeting.to_string()];
    invocation.command = shell.iter().chain(&server.command).map(Into::into).collect();
    let policy = server.env.iter().fold(Policy::new(), |policy, (name, to)| policy.env(name, to));
    invocation.spec.policy = invocation.spec.policy.merge(policy).timeout(PATIENCE);
    invocation.cancel = Some(answered.clone());
    let hears = stream.clone();
    let keeps = tail.clone();
    invocation.streams.stdout = output(move |bytes| {
        if hears.lock().feed(bytes).end.is_some() {
            answered.cancel();
        }
        Ok(())
    });
    invocation.streams.stderr = output(move |bytes| {
        keeps.lock().keep(bytes);
        Ok(())
    });
    let report = sandbox.run(invocation)?;
    let end = stream.lock().finish().end;
    let silence = || Err(tail.lock().after(format_args!("it {}", report.outcome)));
    Ok((end.unwrap_or_else(silence).err(), report))
}

fn read(reading: &mut Reading, event: &Value) {
    match (event["id"] == 1, event.get("error")) {
        (true, Some(error)) => reading.fail(&error["message"]),
        (true, None) if event["result"].is_object() => reading.end = Some(Ok(())),
        _ => {}
    }
}
