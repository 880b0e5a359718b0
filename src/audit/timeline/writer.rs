//! Writes one sandbox's events as they happen, for the observer, the proxy and the gateway.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::callers::{self, Caller, Callers};
use super::room::Room;
use super::tool_calls::OpenCalls;
use super::{Cause, Event, Kind, Line, Program};
use crate::audit::masker::Masker;
use crate::audit::{Log, Time, digest};
use crate::policy::{Role, Trace, Version};

/// Its clones add to one timeline, each with a cause of its own. The default one records nothing.
#[derive(Clone, Default)]
pub(crate) struct Timeline {
    writer: Option<Arc<Mutex<Writer>>>,
    cause: Cause,
}

struct Writer {
    log: Option<Log>,
    masker: Masker,
    role: Role,
    start: Event,
    /// From the first event until the end.
    sandbox_id: Option<String>,
    last_id: u64,
    room: Room,
    calls: OpenCalls,
    callers: Callers,
    /// A digest.
    last_prompt: Option<String>,
}

impl Timeline {
    pub(in crate::audit) fn new(
        trace: Trace,
        role: Role,
        name: Option<String>,
        log: Option<Log>,
        masker: &Masker,
    ) -> Self {
        if trace == Trace::Off {
            return Self::default();
        }
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        let writer = Writer {
            log,
            masker: masker.clone(),
            role,
            start: Event::Start { name, host, programs: trace == Trace::Full },
            sandbox_id: None,
            last_id: 0,
            room: Room::default(),
            calls: OpenCalls::default(),
            callers: Callers::default(),
            last_prompt: None,
        };
        Self { writer: Some(Arc::new(Mutex::new(writer))), cause: Cause::default() }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.writer.is_some()
    }

    fn writer(&self) -> Option<MutexGuard<'_, Writer>> {
        Some(self.writer.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn by(&self, cause: Cause) -> Self {
        let container = cause.container.or(self.cause.container);
        Self { writer: self.writer.clone(), cause: Cause { container, ..cause } }
    }

    /// For a container of the sandbox's engine. It shares the sandbox's rooms.
    pub(crate) fn of_container(&self, id: &str) -> Self {
        self.by(Cause { container: id.to_owned().try_into().ok(), ..Cause::default() })
    }

    pub(crate) fn expect(&self, caller: Caller) {
        if let Some(mut writer) = self.writer() {
            writer.callers.add(caller);
        }
    }

    /// For what the process does that has connected from one address inside to another.
    pub(crate) fn by_client(&self, from: SocketAddr, to: SocketAddr) -> Self {
        let callers = self.writer().map(|writer| writer.callers.of(to)).unwrap_or_default();
        let Some(caller) = callers::choose(&callers, from.port()) else { return self.clone() };
        if let Some(mut writer) = self.writer() {
            writer.callers.remove(caller.socket);
        }
        self.by(caller.cause)
    }

    /// Gives the cause of what follows from the program, and whether it was recorded.
    pub(crate) fn exec(&self, program: Program) -> (Cause, bool) {
        let Some(mut writer) = self.writer() else { return (self.cause, false) };
        let cause = writer.calls.of_program(self.cause, &program.argv);
        let id = writer.add(Kind::Programs, cause, Event::Exec(program));
        (Cause { under: id.or(cause.under), ..cause }, id.is_some())
    }

    /// Records a connection, the use of a secret or a violation. Gives the cause of its ending.
    pub(crate) fn act(&self, kind: Kind, event: Event) -> Option<Cause> {
        let mut writer = self.writer()?;
        let cause = match &event {
            Event::Connect { target, inbound: false }
            | Event::Secret { target, .. }
            | Event::Violation { target, .. } => writer.calls.of_act(self.cause, target),
            _ => self.cause,
        };
        Some(Cause { under: Some(writer.add(kind, cause, event)?), ..cause })
    }

    /// Records a request, and the results of tool calls that its `body` holds. Gives the cause of
    /// its tool calls and its reply.
    pub(crate) fn model_request(&self, mut event: Event, body: &[u8]) -> Option<Cause> {
        let mut writer = self.writer()?;
        for id in writer.calls.close_by(body) {
            writer.write(Cause { under: Some(id), ..Cause::default() }, Event::ToolResult);
        }
        if let Event::ModelRequest { prompt, .. } = &mut event
            && let Some(latest) = prompt.as_ref().map(digest)
            && writer.last_prompt.replace(latest.clone()) == Some(latest)
        {
            *prompt = None;
        }
        // The agent's own requests are the top of the story. One that a tool makes is not.
        let under = self.cause.under.filter(|_| self.cause.tool_call.is_some());
        let id = writer.add(Kind::Model, Cause { under, ..self.cause }, event)?;
        Some(Cause { under: Some(id), ..self.cause })
    }

    /// Must come before the agent hears of the call.
    pub(crate) fn tool_call(&self, name: String, call_id: Option<String>, arguments: String) {
        let Some(mut writer) = self.writer() else { return };
        let event = Event::ToolCall {
            name,
            call_id: call_id.clone(),
            arguments: arguments.clone(),
            cut: false,
        };
        if let Some(id) = writer.add(Kind::Model, self.cause, event) {
            writer.calls.open(id, call_id.as_deref(), &arguments);
        }
    }

    /// Records what takes no room of its own: an ending, or what the user did.
    pub(crate) fn note(&self, event: Event) {
        if let Some(mut writer) = self.writer() {
            writer.write(self.cause, event);
        }
    }

    pub(crate) fn drop_one(&self, kind: Kind) {
        if let Some(mut writer) = self.writer() {
            writer.drop_one(kind);
        }
    }

    /// Also masks these, which may change.
    pub(crate) fn mask(&self, values: impl Fn() -> Vec<String> + Send + 'static) {
        // A container has no secret that its sandbox lacks.
        if let Some(writer) = self.writer().filter(|_| self.cause.container.is_none()) {
            writer.masker.add(values);
        }
    }

    pub(in crate::audit) fn log_to(&self, log: Option<Log>) {
        if let Some(mut writer) = self.writer() {
            writer.log = log;
        }
    }

    /// Whatever comes later is recorded as another sandbox.
    pub(in crate::audit) fn finish(&self) {
        let Some(mut writer) = self.writer().filter(|it| it.sandbox_id.is_some()) else { return };
        for (kind, count) in std::mem::take(&mut writer.room).finish() {
            writer.write(Cause::default(), Event::Dropped { kind, count });
        }
        writer.write(Cause::default(), Event::End);
        writer.sandbox_id = None;
        writer.calls = OpenCalls::default();
    }
}

impl Writer {
    /// Gives the event's id, if there was room for it.
    fn add(&mut self, kind: Kind, cause: Cause, event: Event) -> Option<u64> {
        let line = self.line(cause, event)?;
        if !self.room.take(kind, line.len()) {
            self.drop_one(kind);
            return None;
        }
        self.send(&line);
        Some(self.last_id)
    }

    fn write(&mut self, cause: Cause, event: Event) {
        let is_of_model = matches!(event, Event::ModelReply { .. } | Event::ToolResult);
        // What it would end was in the sandbox's earlier part.
        if event.is_ending() && self.sandbox_id.is_none() {
            return;
        }
        if let Some(line) = self.line(cause, event) {
            if is_of_model {
                self.room.ended_for_model(line.len());
            }
            self.send(&line);
        }
    }

    fn drop_one(&mut self, kind: Kind) {
        if let Some(count) = self.room.drop_one(kind) {
            self.write(Cause::default(), Event::Dropped { kind, count });
        }
    }

    /// The next line, if there is a log for it. The first is preceded by the start.
    fn line(&mut self, cause: Cause, mut event: Event) -> Option<Vec<u8>> {
        self.log.as_ref()?;
        if self.sandbox_id.is_none() {
            self.sandbox_id = Some(format!("{:012x}", fastrand::u64(..1 << 48)));
            self.write(Cause::default(), self.start.clone());
        }
        event.tidy(&self.masker.current());
        let line = Line {
            version: Version,
            time: Time::now(),
            sandbox_id: self.sandbox_id.clone()?,
            id: self.last_id + 1,
            role: self.role,
            event,
            cause,
        };
        let mut bytes = serde_json::to_vec(&line).expect("plain data");
        bytes.push(b'\n');
        Some(bytes)
    }

    fn send(&mut self, line: &[u8]) {
        self.last_id += 1;
        self.log.iter().for_each(|log| log.timeline(line));
    }
}
