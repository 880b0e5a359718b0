//! A further command in a container that runs.

use std::sync::Arc;

use axum::http::StatusCode;
use bollard_stubs::models::{ExecConfig, ExecStartConfig};
use serde_json::json;

use super::containers::terminal_size;
use crate::docker::container::settings::{self, text};
use crate::docker::container::{Command, Container, Exec, Listener, relay_input};
use crate::docker::engine::Engine;
use crate::docker::http::{self, Call, Reply, in_background};
use crate::docker::new_id;
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::{Fields, typed};
use crate::sandbox::process::{Process, Stream};

const FIELDS: Fields = Fields {
    // Some clients also send the last two, which the path and the start settle.
    honoured: &[
        "AttachStdin",
        "AttachStdout",
        "AttachStderr",
        "Cmd",
        "ConsoleSize",
        "DetachKeys",
        "Env",
        "Tty",
        "User",
        "WorkingDir",
        "Container",
        "Detach",
    ],
    refused: &[("Privileged", "no container is privileged")],
    usual: &[],
};
/// How much of a command an event has.
const LONGEST_SHOWN: usize = 500;

pub(in crate::docker) fn create(mut call: Call) -> Reply {
    let mut body = call.object()?;
    let engine = &call.engine;
    let container = call.container()?;
    container.running()?;
    let mut notes = engine.notes();
    notes.screen(&mut body, &FIELDS)?;
    notes.warnings.iter().for_each(|warning| engine.warn(warning));
    let config: ExecConfig = typed(body)?;
    if config.cmd.as_ref().is_none_or(Vec::is_empty) {
        return Err(Refusal::invalid("no exec command specified"));
    }
    settings::check_env(config.env.as_deref().unwrap_or_default())?;
    text(&config.working_dir).map(settings::directory).transpose()?;
    Listener::detach_keys(true, text(&config.detach_keys))?;
    let id = new_id();
    announce(engine, &container, &id, "exec_create", &config);
    engine
        .execs
        .add(Exec::new(id.clone(), container.id.clone(), config), engine.client.most().execs)?;
    http::created(json!({"Id": id}))
}

fn announce(engine: &Engine, container: &Container, id: &str, action: &str, config: &ExecConfig) {
    let command = config.cmd.as_deref().unwrap_or_default().join(" ");
    let action = format!("{action}: {}", &command[..command.floor_char_boundary(LONGEST_SHOWN)]);
    container.announce_with(engine, &action, [("execID".into(), id.into())].into());
}

pub(in crate::docker) fn start(mut call: Call) -> Reply {
    let how: ExecStartConfig = typed(call.object()?)?;
    let engine = Arc::clone(&call.engine);
    let exec = engine.execs.get(&call.id)?;
    let container = engine.container(&exec.container)?;
    let run = container.running()?;
    let config = exec.state().config.clone();
    let has_terminal = config.tty == Some(true);
    let (response, listener) = if how.detach == Some(true) {
        (http::status(StatusCode::OK)?, None)
    } else {
        // As in Docker, the start alone decides whether the streams are told apart.
        let is_raw = how.tty == Some(true);
        let (response, line) = call.streams(is_raw)?;
        let [wants_stdout, wants_stderr] =
            [config.attach_stdout, config.attach_stderr].map(|it| it == Some(true));
        (
            response,
            Some(Listener {
                line: Arc::new(line),
                wants_stdout,
                wants_stderr,
                has_terminal: is_raw,
            }),
        )
    };
    if std::mem::replace(&mut exec.state().is_started, true) {
        return Err(Refusal::conflict(format!("exec {} has already been started", exec.id)));
    }
    announce(&engine, &container, &exec.id, "exec_start", &config);
    let command = Command {
        words: config.cmd.as_deref().unwrap_or_default(),
        env: config.env.as_deref().unwrap_or_default(),
        user: text(&config.user),
        directory: text(&config.working_dir),
        terminal: has_terminal
            .then(|| settings::terminal_size(&how.console_size.or(config.console_size.clone()))),
        has_input: config.attach_stdin == Some(true) && listener.is_some(),
    };
    let process = match run.machine.spawn(&engine, &container, &command) {
        Ok(process) => Arc::new(process),
        Err(failure) => {
            exec.state().exit_code = Some(failure.exit_code);
            // Clients look for the cause in the output, and for the exit code afterwards.
            let Some(listener) = listener else { return Err(failure.refusal) };
            let listener = Listener { wants_stdout: true, ..listener };
            // Inspect tells a failure to start from the command's own output by these words.
            let cause = failure.refusal.message;
            let is_of_user = cause.starts_with("unable to find ");
            let start = if is_of_user { "" } else { "OCI runtime exec failed: exec failed: " };
            _ = listener.send(Stream::Stdout, format!("{start}{cause}\r\n").as_bytes());
            return Ok(response);
        }
    };
    let mut state = exec.state();
    state.pid = process.pid().unwrap_or(0);
    state.process = Some(Arc::clone(&process));
    drop(state);
    let detach_keys = Listener::detach_keys(has_terminal, text(&config.detach_keys))?;
    let started =
        begin(engine, container, Arc::clone(&exec), Arc::clone(&process), listener, detach_keys);
    started.inspect_err(|_| {
        process.signal(rustix::process::Signal::KILL);
        exec.finish(crate::exit_code::NOT_EXECUTABLE);
    })?;
    Ok(response)
}

/// Starts the threads that see it through. It goes on if its client leaves.
fn begin(
    engine: Arc<Engine>,
    container: Arc<Container>,
    exec: Arc<Exec>,
    process: Arc<Process>,
    listener: Option<Listener>,
    detach_keys: Vec<u8>,
) -> Answer<()> {
    if let Some(line) = listener.as_ref().map(|listener| Arc::clone(&listener.line)) {
        let process = Arc::clone(&process);
        in_background(move || {
            relay_input(&line, &process, &detach_keys);
            process.close_input();
        })?;
    }
    in_background(move || {
        let ended = process.wait(None, &mut |stream, bytes| {
            _ = listener.iter().try_for_each(|it| it.send(stream, bytes))
        });
        let exit_code = ended.outcome.exit_status();
        exec.finish(exit_code);
        let details =
            [("execID".into(), exec.id.clone()), ("exitCode".into(), exit_code.to_string())];
        container.announce_with(&engine, "exec_die", details.into());
        // Only now, since the client asks for the exit code next.
        listener.iter().for_each(|listener| listener.line.close());
    })
}

pub(in crate::docker) fn resize(call: Call) -> Reply {
    let process = call.engine.execs.get(&call.id)?.state().process.clone();
    process
        .ok_or_else(|| Refusal::conflict(format!("exec {} is not running", call.id)))?
        .resize(terminal_size(&call)?);
    http::status(StatusCode::OK)
}

pub(in crate::docker) fn inspect(call: Call) -> Reply {
    let exec = call.engine.execs.get(&call.id)?;
    let state = exec.state();
    let config = &state.config;
    let words = config.cmd.as_deref().unwrap_or_default();
    http::json(json!({
        "ID": exec.id,
        "ContainerID": exec.container,
        "Running": state.is_started && state.exit_code.is_none(),
        "ExitCode": state.exit_code,
        "Pid": state.pid,
        "OpenStdin": config.attach_stdin == Some(true),
        "OpenStdout": config.attach_stdout == Some(true),
        "OpenStderr": config.attach_stderr == Some(true),
        "ProcessConfig": {
            "entrypoint": words[0],
            "arguments": words[1..],
            "tty": config.tty == Some(true),
            "user": text(&config.user).unwrap_or_default(),
            "privileged": false,
        },
    }))
}
