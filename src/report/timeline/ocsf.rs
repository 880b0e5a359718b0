//! Events in the Open Cybersecurity Schema Framework, one for each line of a timeline.

use std::net::IpAddr;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::host_and_port;
use super::words::{command_line, describe};
use crate::audit::Op;
use crate::audit::timeline::{Event, Line, Pairs};

const VERSION: &str = "1.8.0";
/// In any enumeration.
const OTHER: u64 = 99;

/// A class's number and name.
type Class = (u64, &'static str);

const BASE: Class = (0, "Base Event");
const FILE: Class = (1001, "File System Activity");
const KERNEL: Class = (1003, "Kernel Activity");
const PROCESS: Class = (1007, "Process Activity");
const ENTITY: Class = (3004, "Entity Management");
const NETWORK: Class = (4001, "Network Activity");
const LIFECYCLE: Class = (6002, "Application Lifecycle");
const API: Class = (6003, "API Activity");

/// Must be given each line of one run, in order.
pub(crate) struct Converter {
    run: String,
    pairs: Pairs,
    host: Option<String>,
}

impl Converter {
    pub(crate) fn new(run: String) -> Self {
        Self { run, pairs: Pairs::default(), host: None }
    }

    pub(crate) fn convert(&mut self, line: &Line) -> Value {
        if let Event::Start { host, .. } = &line.event {
            self.host = Some(host.clone());
        }
        let begun = self.pairs.ended_by(line).pop().filter(|_| line.event.is_ending());
        let ((class, class_name), (activity, activity_name), own) = classify(line);
        // An ending says again what it ends.
        let mut event = begun.as_ref().map_or_else(|| json!({}), |begun| classify(begun).2);
        merge(&mut event, own);

        let is_denied = matches!(line.event, Event::Violation { .. });
        let mut profiles = vec!["host", "security_control"];
        profiles.extend(event.get("ai_model").map(|_| "ai_operation"));
        let milliseconds = |line: &Line| {
            line.time.0.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
        };
        let uid = |id: u64| format!("{}/{}/{id}", self.run, line.sandbox_id);
        let mut actor = json!({"app_name": "coldroom", "user": {"name": line.role}});
        if let Some(pid) = line.cause.pid.filter(|_| class != PROCESS.0) {
            actor["process"] = json!({"pid": pid});
        }
        let common = json!({
            "class_uid": class, "class_name": class_name, "category_uid": class / 1000,
            "activity_id": activity, "activity_name": activity_name, "type_uid": class * 100 + activity,
            "time": milliseconds(line),
            "duration": begun.as_ref().map(|begun| milliseconds(line).saturating_sub(milliseconds(begun))),
            "message": describe(begun.as_ref().unwrap_or(line), begun.as_ref().map(|_| line)),
            // Medium or Informational; Denied or Allowed; Blocked or Allowed.
            "severity_id": if is_denied { 3 } else { 1 },
            "action_id": if is_denied { 2 } else { 1 },
            "disposition_id": if is_denied { 2 } else { 1 },
            "actor": actor,
            "device": {"type_id": OTHER, "type": "Sandbox", "name": self.run,
                       "uid": Some(&line.sandbox_id).filter(|id| !id.is_empty()),
                       "hostname": self.host.as_deref().filter(|host| is_host_name(host))},
            "metadata": {"version": VERSION, "profiles": profiles, "product": product(),
                         "uid": uid(line.id), "correlation_uid": self.run, "sequence": line.id},
            "unmapped": {"under": line.cause.under.map(uid), "tool_call": line.cause.tool_call.map(uid),
                         "inferred": line.cause.inferred.then_some(true)},
        });
        merge(&mut event, common);
        prune(&mut event);
        event
    }
}

/// The class, the activity, and the attributes that only such events have.
fn classify(line: &Line) -> (Class, (u64, &'static str), Value) {
    let pid = line.cause.pid.unwrap_or(0);
    let api = |operation: &str, mut rest: Value| {
        merge(
            &mut rest,
            json!({"api": {"operation": operation}, "src_endpoint": {"name": "sandbox"}}),
        );
        rest
    };
    let app = json!({"app": product()});
    match &line.event {
        Event::Start { .. } => (LIFECYCLE, (3, "Start"), app),
        Event::End => (LIFECYCLE, (4, "Stop"), app),
        Event::Exec(program) => {
            let parent = program.parent.map(|pid| json!({"pid": pid}));
            let process = json!({
                "pid": pid, "name": last_name(&program.path), "file": file(&program.path),
                "cmd_line": command_line(&program.argv), "working_directory": program.cwd,
                "parent_process": parent,
            });
            // Unknown, or Success.
            let status = if program.unconfirmed { 0 } else { 1 };
            let launch = json!({"process": process, "actor": {"process": parent}, "status_id": status,
                                "metadata": {"is_truncated": program.cut.then_some(true)}});
            (PROCESS, (1, "Launch"), launch)
        }
        Event::Exit { code, signal } => {
            let exit =
                json!({"process": {"pid": pid}, "exit_code": code, "unmapped": {"signal": signal}});
            (PROCESS, (2, "Terminate"), exit)
        }
        Event::Connect { target, inbound } => {
            let direction = json!({"direction_id": if *inbound { 1 } else { 2 }});
            (
                NETWORK,
                (1, "Open"),
                json!({"dst_endpoint": endpoint(target), "connection_info": direction}),
            )
        }
        Event::Close { sent, received } => {
            let traffic = json!({"bytes_out": sent, "bytes_in": received});
            (
                NETWORK,
                (2, "Close"),
                json!({"src_endpoint": {"name": "sandbox"}, "traffic": traffic}),
            )
        }
        Event::ModelRequest { provider, model, .. } => {
            let model = json!({"ai_model": {"name": model, "ai_provider": provider}});
            (API, (OTHER, "Model Request"), api("model_request", model))
        }
        Event::ModelReply { tokens, error } => {
            let status = if error.is_some() { 2 } else { 1 };
            let reply = json!({"status_id": status, "status_detail": error, "unmapped": {"tokens": tokens}});
            (API, (OTHER, "Model Reply"), api("model_reply", reply))
        }
        Event::ToolCall { name, call_id, arguments, cut } => {
            let request =
                json!({"uid": call_id.clone().unwrap_or(line.id.to_string()), "data": arguments});
            let call = json!({"api": {"service": {"name": name}, "request": request},
                              "metadata": {"is_truncated": cut.then_some(true)}});
            (API, (OTHER, "Tool Call"), api("tool_call", call))
        }
        Event::ToolResult => (API, (OTHER, "Tool Result"), api("tool_result", json!({}))),
        Event::Secret { name, target } => {
            let used = json!({"dst_endpoint": endpoint(target), "resources": [{"type": "secret", "name": name}]});
            (API, (OTHER, "Secret Use"), api("secret", used))
        }
        Event::Grant { grants } => (
            ENTITY,
            (3, "Update"),
            json!({"entity": {"name": "policy", "data": {"grants": grants}}}),
        ),
        Event::Violation { op, target, rule, program, call, count, .. } => {
            let (class, activity, mut denied) = match op {
                Op::Read => (FILE, (2, "Read"), json!({"file": file(target)})),
                Op::Write => (FILE, change_by(call.as_deref()), json!({"file": file(target)})),
                Op::Connect => (NETWORK, (5, "Refuse"), json!({"dst_endpoint": endpoint(target)})),
                Op::Syscall => {
                    (KERNEL, (4, "Invoke"), json!({"kernel": {"name": target, "type_id": 2}}))
                }
            };
            // A process needs a pid, or else some other id.
            let process = program.as_ref().map(|path| {
                json!({"name": last_name(path), "file": file(path), "uid": line.cause.pid.is_none().then_some(path)})
            });
            let more = json!({"status_id": 2, "status_detail": rule, "count": count,
                              "actor": {"process": process}, "unmapped": {"call": call}});
            merge(&mut denied, more);
            (class, activity, denied)
        }
        Event::Dropped { kind, count } => {
            (BASE, (OTHER, "Dropped"), json!({"unmapped": {"kind": kind, "dropped": count}}))
        }
        Event::Unknown => (BASE, (0, "Unknown"), json!({})),
    }
}

fn change_by(call: Option<&str>) -> (u64, &'static str) {
    // The first whose name is a part of the call's.
    const ACTIVITIES: [(&[&str], (u64, &str)); 5] = [
        (&["unlink", "rmdir"], (4, "Delete")),
        (&["mkdir", "mknod", "link", "bind"], (1, "Create")),
        (&["rename"], (5, "Rename")),
        (&["chmod", "chown"], (7, "Set Security")),
        (&["time", "xattr"], (6, "Set Attributes")),
    ];
    let is_part = |part: &&str| call.is_some_and(|call| call.contains(part));
    let found = ACTIVITIES.into_iter().find(|(parts, _)| parts.iter().any(is_part));
    found.map_or((3, "Update"), |(_, activity)| activity)
}

fn product() -> Value {
    json!({"name": "Coldroom", "vendor_name": "Coldroom", "version": env!("CARGO_PKG_VERSION")})
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn file(path: &str) -> Value {
    json!({"name": last_name(path), "path": path, "type_id": 0})
}

/// The schema has patterns for addresses and names, which the sandbox's text need not fit.
fn endpoint(target: &str) -> Value {
    let (host, port) = host_and_port(target);
    let ip = host.parse::<IpAddr>().ok();
    let hostname = (ip.is_none() && is_host_name(host)).then_some(host);
    json!({"name": target, "ip": ip, "hostname": hostname, "port": port})
}

fn is_host_name(text: &str) -> bool {
    text.split('.').all(|label| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    })
}

fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(into), Value::Object(more)) => {
            for (key, value) in more {
                merge(into.entry(key).or_insert(Value::Null), value);
            }
        }
        (_, Value::Null) => {}
        (into, more) => *into = more,
    }
}

/// OCSF has no null.
fn prune(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(prune);
        fields.retain(|_, it| !it.is_null() && it.as_object().is_none_or(|it| !it.is_empty()));
    }
}
