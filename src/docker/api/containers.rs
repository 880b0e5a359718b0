//! One container, from its start to its removal.

use std::time::Duration;

use axum::http::StatusCode;
use rustix::process::Signal;
use serde_json::json;

use super::{create, describe};
use crate::docker::container::{Container, State, Status, settings};
use crate::docker::http::{self, Call, Reply, TICK};
use crate::docker::lock;
use crate::docker::refusal::{Answer, Refusal};
use crate::sandbox::process::TerminalSize;

pub(in crate::docker) fn inspect(call: Call) -> Reply {
    http::json(describe::container(&*call.container()?))
}

pub(in crate::docker) fn start(call: Call) -> Reply {
    changed(call.container()?.start(&call.engine)?)
}

pub(in crate::docker) fn stop(call: Call) -> Reply {
    let container = call.container()?;
    let (signal, patience) = way_to_stop(&call, &container)?;
    changed(container.stop(&call.engine, signal, patience))
}

pub(in crate::docker) fn restart(call: Call) -> Reply {
    let container = call.container()?;
    let (signal, patience) = way_to_stop(&call, &container)?;
    container.restart(&call.engine, signal, patience).and_then(|()| http::done())
}

fn way_to_stop(call: &Call, container: &Container) -> Answer<(Signal, Option<Duration>)> {
    let signal =
        call.text("signal").map_or(Ok(container.settings.stop_signal), settings::signal)?;
    Ok((signal, call.number("t")?.map_or(container.settings.stop_timeout, settings::patience)))
}

fn changed(has_changed: bool) -> Reply {
    if has_changed { http::done() } else { http::status(StatusCode::NOT_MODIFIED) }
}

pub(in crate::docker) fn kill(call: Call) -> Reply {
    let signal = call.text("signal").map_or(Ok(Signal::KILL), settings::signal)?;
    call.container()?.kill(&call.engine, signal).and_then(|()| http::done())
}

pub(in crate::docker) fn pause(call: Call) -> Reply {
    call.container()?.pause(&call.engine).and_then(|()| http::done())
}

pub(in crate::docker) fn unpause(call: Call) -> Reply {
    call.container()?.unpause(&call.engine).and_then(|()| http::done())
}

pub(in crate::docker) fn rename(call: Call) -> Reply {
    let container = call.container()?;
    let name = call.required("name")?.trim_start_matches('/');
    let all = lock(&call.engine.containers);
    create::check_free(&all, name)?;
    let old = std::mem::replace(&mut container.state().name, name.into());
    drop(all);
    container.announce_with(&call.engine, "rename", [("oldName".into(), format!("/{old}"))].into());
    http::done()
}

pub(in crate::docker) fn resize(call: Call) -> Reply {
    call.container()?.resize(terminal_size(&call)?).and_then(|()| http::status(StatusCode::OK))
}

pub(super) fn terminal_size(call: &Call) -> Answer<TerminalSize> {
    Ok(TerminalSize {
        rows: call.number("h")?.unwrap_or(0),
        columns: call.number("w")?.unwrap_or(0),
    })
}

/// The head goes out at once, and tells the client that it may start the container.
pub(in crate::docker) fn wait(call: Call) -> Reply {
    let container = call.container()?;
    let state = container.state();
    let exits = match call.text("condition").unwrap_or("not-running") {
        "not-running" if !state.status.is_up() => 0,
        "not-running" | "next-exit" => state.exits + 1,
        "removed" => u64::MAX,
        other => return Err(Refusal::invalid(format!("invalid condition: {other}"))),
    };
    drop(state);
    call.progress(move |line| {
        while !line.is_closed() {
            let is_reached =
                |state: &State| state.exits >= exits || state.status == Status::Removed;
            if let Some(code) = container.wait_for(TICK, is_reached).map(|state| state.exit_code) {
                _ = line.send_json(&json!({"StatusCode": code}));
                return;
            }
        }
    })
}

pub(in crate::docker) fn remove(call: Call) -> Reply {
    if call.flag("link") {
        return Err(Refusal::unsupported("links"));
    }
    call.container()?
        .remove(&call.engine, call.flag("force"), call.flag("v"))
        .and_then(|()| http::done())
}

pub(in crate::docker) fn prune(call: Call) -> Reply {
    let filters = call.filters(&["label", "label!", "until"])?;
    let mut removed = Vec::new();
    for container in call.engine.all_containers() {
        let is_meant =
            filters.labels(&container.settings.labels) && filters.created(container.created);
        // One that is up refuses.
        if is_meant && container.remove(&call.engine, false, false).is_ok() {
            removed.push(container.id.clone());
        }
    }
    http::json(
        json!({"ContainersDeleted": Some(removed).filter(|all| !all.is_empty()), "SpaceReclaimed": 0}),
    )
}
