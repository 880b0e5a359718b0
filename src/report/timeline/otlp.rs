//! A timeline as OpenTelemetry spans, with one trace for each sandbox.
//!
//! The numbers of fields are those of `trace.proto` and `common.proto` in opentelemetry-proto.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::host_and_port;
use super::protobuf::Message;
use crate::audit::Time;
use crate::audit::timeline::{Event, Line, Pairs};

/// The release of the semantic conventions that the names are from, those for GenAI included.
const SCHEMA: &str = "https://opentelemetry.io/schemas/1.41.0";

const INTERNAL: u64 = 1;
const CLIENT: u64 = 3;
const FAILED: u64 = 2;

/// Must be given each line of one run, in order.
pub(crate) struct Converter {
    run: String,
    resource: Vec<(String, String)>,
    pairs: Pairs,
    /// Of each sandbox that has asked a model.
    providers: BTreeMap<String, String>,
    latest: Option<Time>,
    spans: Vec<Message>,
}

impl Converter {
    /// `resource` has attributes of the user's own.
    pub(crate) fn new(run: String, resource: Vec<(String, String)>) -> Self {
        let (pairs, providers, latest, spans) = Default::default();
        Self { run, resource, pairs, providers, latest, spans }
    }

    pub(crate) fn add(&mut self, line: &Line) {
        self.latest = Some(line.time);
        if let Event::ModelRequest { provider, .. } = &line.event {
            self.providers.insert(line.sandbox_id.clone(), provider.clone());
        }
        let ending = Some(&line.event).filter(|event| event.is_ending());
        for begun in self.pairs.ended_by(line) {
            self.spans.push(self.span(&begun, ending, line.time));
        }
        if !line.event.has_ending() && ending.is_none() && line.event != Event::End {
            self.spans.push(self.span(line, None, line.time));
        }
    }

    /// Ends what nothing has ended, at the time of the last event.
    pub(crate) fn finish(&mut self) {
        for begun in std::mem::take(&mut self.pairs).rest() {
            self.spans.push(self.span(&begun, None, self.latest.unwrap_or(begun.time)));
        }
    }

    /// An `ExportTraceServiceRequest` with some of the spans that have ended, if any are left.
    pub(crate) fn take(&mut self) -> Option<Vec<u8>> {
        // Collectors take 4 MiB and more.
        let mut size = 0;
        let fits = |span: &&Message| {
            let has_room = size < 1 << 20;
            size += span.0.len();
            has_room
        };
        let count = self.spans.iter().take_while(fits).count();
        if count == 0 {
            return None;
        }
        let version = env!("CARGO_PKG_VERSION");
        let mut resource = json!({"service.name": "coldroom", "service.version": version, "coldroom.run": self.run});
        for (key, value) in &self.resource {
            resource[key] = value.as_str().into();
        }
        let scope = Message::default().bytes(1, "coldroom").bytes(2, version);
        let spans = Message::default().messages(1, [scope]).messages(2, self.spans.drain(..count));
        let resource = Message::default().messages(1, key_values(resource));
        let all = Message::default().messages(1, [resource]).messages(2, [spans.bytes(3, SCHEMA)]);
        Some(Message::default().messages(1, [all]).0)
    }

    fn span(&self, line: &Line, ending: Option<&Event>, end: Time) -> Message {
        // The same at each export, so that a collector can tell a repeat.
        let hash = |part: &str| Sha256::digest(format!("{}/{}/{part}", self.run, line.sandbox_id));
        let is_root = matches!(line.event, Event::Start { .. });
        let own = if is_root { "root".into() } else { line.id.to_string() };
        let parent = match line.event {
            // The conventions put it beside the request that asked for it.
            Event::ToolCall { .. } => None,
            _ => line.cause.under.map(|id| id.to_string()),
        };
        let has_root = !is_root && !line.sandbox_id.is_empty();
        let parent = parent.or(has_root.then(|| "root".into()));

        let (name, kind, mut attributes) = self.describe(line);
        attributes["coldroom.role"] = json!(line.role);
        attributes["process.pid"] = json!(line.cause.pid);
        attributes["coldroom.inferred"] = json!(line.cause.inferred.then_some(true));
        let error = outcome(ending.unwrap_or(&line.event), &mut attributes);
        let status = error.map(|error| Message::default().bytes(2, error).integer(3, FAILED));
        let nanoseconds =
            |time: Time| time.0.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        Message::default()
            .bytes(1, &hash("trace")[..16])
            .bytes(2, &hash(&own)[..8])
            .bytes(4, parent.map(|parent| hash(&parent)[..8].to_vec()).unwrap_or_default())
            .bytes(5, name)
            .integer(6, kind)
            .fixed64(7, nanoseconds(line.time))
            .fixed64(8, nanoseconds(end.max(line.time)))
            .messages(9, key_values(attributes))
            .messages(15, status)
    }

    /// Prompts and the arguments of tools are left out, as the conventions ask by default.
    fn describe(&self, line: &Line) -> (String, u64, Value) {
        let server = |target: &str| {
            let (host, port) = host_and_port(target);
            json!({"server.address": host, "server.port": port})
        };
        let (name, attributes) = match &line.event {
            Event::Start { host, .. } => match self.providers.get(&line.sandbox_id) {
                Some(provider) => (
                    format!("invoke_agent {}", line.role),
                    json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": line.role,
                           "gen_ai.provider.name": provider, "host.name": host}),
                ),
                None => (format!("sandbox {}", line.role), json!({"host.name": host})),
            },
            Event::Exec(program) => (
                format!("exec {}", program.path.rsplit('/').next().unwrap_or_default()),
                json!({"process.executable.path": program.path, "process.command_args": program.argv,
                       "process.parent_pid": program.parent, "process.working_directory": program.cwd}),
            ),
            Event::Connect { target, inbound: true } => ("accept".into(), server(target)),
            Event::Connect { target, .. } => return ("connect".into(), CLIENT, server(target)),
            Event::ModelRequest { provider, model, .. } => {
                let operation = if provider == "gcp.gemini" { "generate_content" } else { "chat" };
                let attributes = json!({"gen_ai.operation.name": operation,
                    "gen_ai.provider.name": provider, "gen_ai.request.model": model});
                return (format!("{operation} {model}"), CLIENT, attributes);
            }
            Event::ToolCall { name, call_id, .. } => (
                format!("execute_tool {name}"),
                json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name,
                       "gen_ai.tool.call.id": call_id}),
            ),
            Event::Secret { name, target } => {
                ("secret".into(), json!({"coldroom.secret": name, "coldroom.target": target}))
            }
            Event::Grant { grants } => ("grant".into(), json!({"coldroom.grants": grants})),
            Event::Violation { op, target, program, count, .. } => (
                format!("denied {op}"),
                json!({"coldroom.target": target, "coldroom.count": count, "process.executable.path": program}),
            ),
            Event::Dropped { kind, count } => {
                (format!("dropped {kind}"), json!({"coldroom.count": count}))
            }
            _ => (String::new(), json!({})),
        };
        (name, INTERNAL, attributes)
    }
}

/// Adds what the last event of a span tells. Gives its error.
fn outcome(last: &Event, attributes: &mut Value) -> Option<String> {
    let (kind, error) = match last {
        Event::Exit { code, signal } => {
            attributes["process.exit.code"] = json!(code);
            attributes["coldroom.signal"] = json!(signal);
            return None;
        }
        Event::Close { sent, received } => {
            attributes["coldroom.bytes_sent"] = json!(sent);
            attributes["coldroom.bytes_received"] = json!(received);
            return None;
        }
        Event::ModelReply { tokens, error } => {
            attributes["gen_ai.usage.input_tokens"] = json!(tokens.input);
            attributes["gen_ai.usage.cache_read.input_tokens"] = json!(tokens.cached);
            attributes["gen_ai.usage.output_tokens"] = json!(tokens.output);
            attributes["gen_ai.usage.reasoning.output_tokens"] = json!(tokens.reasoning);
            ("_OTHER", error.as_ref()?)
        }
        Event::Violation { rule, .. } => ("denied", rule),
        _ => return None,
    };
    attributes["error.type"] = kind.into();
    Some(error.clone())
}

fn key_values(attributes: Value) -> Vec<Message> {
    let fields = attributes.as_object().into_iter().flatten();
    let pair =
        |(key, value)| Some(Message::default().bytes(1, key).messages(2, [any_value(value)?]));
    fields.filter_map(pair).collect()
}

fn any_value(value: &Value) -> Option<Message> {
    let any = Message::default();
    Some(match value {
        Value::String(text) => any.bytes(1, text),
        Value::Bool(value) => any.integer(2, (*value).into()),
        Value::Number(number) => any.integer(3, number.as_i64()? as u64),
        Value::Array(items) => {
            any.messages(5, [Message::default().messages(1, items.iter().filter_map(any_value))])
        }
        Value::Null | Value::Object(_) => return None,
    })
}
