//! A container's own streams: `attach` and `logs`.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use crate::docker::container::{Container, Cursor, Entry, Listener, Status, relay_input};
use crate::docker::http::{Call, Line, Reply, TICK, in_background};
use crate::docker::refusal::Refusal;
use crate::docker::timestamp;

fn listener(call: &Call, container: &Container, line: Line) -> Listener {
    Listener {
        line: Arc::new(line),
        wants_stdout: call.flag("stdout"),
        wants_stderr: call.flag("stderr"),
        has_terminal: container.settings.has_terminal,
    }
}

pub(in crate::docker) fn attach(mut call: Call) -> Reply {
    let container = call.container()?;
    let (status, exits) = {
        let state = container.state();
        (state.status, state.exits)
    };
    if matches!(status, Status::Paused | Status::Restarting) {
        return Err(Refusal::conflict(format!("container {} is {}", container.id, status.word())));
    }
    let detach_keys =
        Listener::detach_keys(container.settings.has_terminal, call.text("detachKeys"))?;
    let (response, line) = call.streams(container.settings.has_terminal)?;
    let listener = listener(&call, &container, line);
    let has_logs = call.flag("logs");
    let is_live = call.flag("stream");
    let has_input = is_live && call.flag("stdin") && container.settings.has_input;
    let goes_on = move |container: &Container| {
        let state = container.state();
        is_live && state.exits == exits && state.status != Status::Removed
    };
    // Before the answer, after which the client may start the container.
    if !has_logs {
        container.output.join(listener.clone());
        if !goes_on(&container) {
            listener.line.close();
        }
    }
    in_background(move || {
        if has_logs && container.output.replay(&listener, &|| goes_on(&container)).is_err() {
            return;
        }
        match has_input {
            true => type_into(&container, &listener.line, &detach_keys),
            false => while listener.line.receive().is_some() {},
        }
    })?;
    Ok(response)
}

fn type_into(container: &Container, line: &Line, detach_keys: &[u8]) {
    while !line.is_closed() {
        let Some(run) = container
            .wait_for(TICK, |state| state.run.is_some())
            .and_then(|state| state.run.clone())
        else {
            continue;
        };
        if relay_input(line, &run.process, detach_keys)
            && container.settings.config.stdin_once == Some(true)
        {
            run.process.close_input();
        }
        return;
    }
}

/// Which entries of a log a client wants, and in which form.
struct Selection {
    listener: Listener,
    since: Option<SystemTime>,
    until: Option<SystemTime>,
    has_timestamps: bool,
    /// How many lines are left out at the start.
    skipped: u64,
    /// For each stream, whether its current line is one of those.
    is_skipping: [bool; 2],
}

pub(in crate::docker) fn logs(mut call: Call) -> Reply {
    let container = call.container()?;
    if container.output.log.is_none() {
        return Err(Refusal::unsupported("reading the log of a container whose driver is `none`"));
    }
    if !call.flag("stdout") && !call.flag("stderr") {
        return Err(Refusal::invalid("choose at least one of `stdout` and `stderr`"));
    }
    let (since, until) = (call.moment("since")?, call.moment("until")?);
    // Docker takes anything else for `all`.
    let tail = call.text("tail").and_then(|count| count.parse().ok());
    let follows = call.flag("follow");
    let (response, line) = call.streams(container.settings.has_terminal)?;
    let mut selection = Selection {
        listener: listener(&call, &container, line),
        since,
        until,
        has_timestamps: call.flag("timestamps"),
        skipped: 0,
        is_skipping: [tail.is_some(); 2],
    };
    in_background(move || _ = selection.send_all(&container, tail, follows))?;
    Ok(response)
}

impl Selection {
    fn send_all(
        &mut self,
        container: &Container,
        tail: Option<u64>,
        follows: bool,
    ) -> io::Result<()> {
        let Some(log) = &container.output.log else { return Ok(()) };
        let run = container.state().run.clone().filter(|_| follows);
        let mut end = log.end();
        if let Some(tail) = tail {
            let mut lines = 0u64;
            log.read(&mut Cursor::default(), end, &mut |entry| {
                lines += u64::from(entry.starts_line && self.wants(&entry));
                Ok(())
            })?;
            self.skipped = lines.saturating_sub(tail);
        }
        let mut cursor = Cursor::default();
        let mut is_last = run.is_none();
        loop {
            log.read(&mut cursor, end, &mut |entry| self.send(entry))?;
            if is_last || self.listener.line.is_closed() {
                return Ok(());
            }
            self.is_skipping = [false; 2];
            let is_over =
                || run.as_ref().is_none_or(|run| container.has_ended(run, Default::default()));
            if !is_over() {
                log.wait(cursor, TICK);
            }
            is_last = is_over() || self.until.is_some_and(|until| SystemTime::now() > until);
            end = log.end();
        }
    }

    fn wants(&self, entry: &Entry) -> bool {
        self.listener.wants(entry.stream)
            && self.since.is_none_or(|since| entry.time >= since)
            && self.until.is_none_or(|until| entry.time <= until)
    }

    fn send(&mut self, mut entry: Entry) -> io::Result<()> {
        if !self.wants(&entry) {
            return Ok(());
        }
        let is_skipping = &mut self.is_skipping[entry.stream as usize];
        if entry.starts_line {
            *is_skipping = self.skipped > 0;
            self.skipped = self.skipped.saturating_sub(1);
        }
        if *is_skipping {
            return Ok(());
        }
        if entry.starts_line && self.has_timestamps {
            entry.bytes.splice(..0, format!("{} ", timestamp(entry.time)).into_bytes());
        }
        self.listener.send(entry.stream, &entry.bytes)
    }
}
