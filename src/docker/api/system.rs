//! The engine itself, and its events.

use std::time::SystemTime;

use axum::response::IntoResponse;
use oci_spec::image::Arch;
use serde_json::json;

use crate::docker::container::Status;
use crate::docker::events::Event;
use crate::docker::filters::Filters;
use crate::docker::http::{self, API_VERSION, Call, OLDEST_API_VERSION, Reply, TICK};
use crate::docker::timestamp;

/// The release of Docker that has [`API_VERSION`]. Clients compare it with the oldest that they take.
const DOCKER_VERSION: &str = "27.5.1";
const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");

pub(in crate::docker) fn ping(_: Call) -> Reply {
    // The first builder is the one without BuildKit.
    Ok(([("builder-version", "1"), ("docker-experimental", "false"), ("swarm", "inactive")], "OK")
        .into_response())
}

pub(in crate::docker) fn version(_: Call) -> Reply {
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let details = json!({
        "ApiVersion": API_VERSION,
        "MinAPIVersion": OLDEST_API_VERSION,
        "Os": "linux",
        "Arch": Arch::default(),
        "KernelVersion": kernel,
    });
    let mut version = details.clone();
    version["Platform"] = json!({"Name": format!("Coldroom {OWN_VERSION}")});
    version["Version"] = DOCKER_VERSION.into();
    version["GoVersion"] = "".into();
    version["Components"] = json!([
        {"Name": "Engine", "Version": DOCKER_VERSION, "Details": details},
        {"Name": "Coldroom", "Version": OWN_VERSION},
    ]);
    http::json(version)
}

pub(in crate::docker) fn info(call: Call) -> Reply {
    let engine = &call.engine;
    let statuses: Vec<Status> =
        engine.all_containers().iter().map(|it| it.state().status).collect();
    let count =
        |is_counted: &dyn Fn(Status) -> bool| statuses.iter().filter(|it| is_counted(**it)).count();
    let system = rustix::system::uname();
    let memory = rustix::system::sysinfo();
    let most = engine.owner.policy();
    http::json(json!({
        "ID": engine.networks.get("bridge")?.id,
        "Name": coldroom_jail::HOSTNAME,
        "ServerVersion": DOCKER_VERSION,
        "OperatingSystem": format!("Coldroom {OWN_VERSION}"),
        "OSType": "linux",
        "Architecture": system.machine().to_string_lossy(),
        "KernelVersion": system.release().to_string_lossy(),
        "ExperimentalBuild": false,
        "NCPU": std::thread::available_parallelism().map_or(1, usize::from),
        "MemTotal": most.memory.map_or(memory.totalram * u64::from(memory.mem_unit), u64::from),
        "Containers": statuses.len(),
        "ContainersRunning": count(&|status| status == Status::Running),
        "ContainersPaused": count(&|status| status == Status::Paused),
        "ContainersStopped": count(&|status| !status.is_up()),
        "Images": engine.images.list()?.len(),
        "Driver": "overlay",
        "LoggingDriver": "json-file",
        "Plugins": {"Volume": ["local"], "Network": ["bridge", "null"], "Log": ["json-file"]},
        "SecurityOptions": ["name=seccomp,profile=coldroom", "name=rootless", "name=cgroupns"],
        "IndexServerAddress": "https://index.docker.io/v1/",
        "Swarm": {"LocalNodeState": "inactive"},
        "Labels": [],
        "Debug": false,
        "SystemTime": timestamp(SystemTime::now()),
    }))
}

pub(in crate::docker) fn events(call: Call) -> Reply {
    let filters = call.filters(&[
        "container",
        "event",
        "image",
        "label",
        "network",
        "scope",
        "type",
        "volume",
    ])?;
    let since = call.moment("since")?;
    let until = call.moment("until")?;
    let engine = call.engine.clone();
    let mut seen = if since.is_some() || until.is_some() { 0 } else { engine.events.count() };
    call.progress(move |line| {
        while !line.is_closed() {
            let is_last = until.is_some_and(|until| SystemTime::now() >= until);
            for event in
                engine.events.after(&mut seen, if is_last { Default::default() } else { TICK })
            {
                let is_in_time = since.is_none_or(|it| event.time >= it)
                    && until.is_none_or(|it| event.time <= it);
                if is_in_time && passes(&event, &filters) {
                    _ = line.send_json(&event.describe());
                }
            }
            if is_last {
                return;
            }
        }
    })
}

fn passes(event: &Event, filters: &Filters) -> bool {
    let attribute = |key| event.attributes.get(key).map_or("", String::as_str);
    let is_about = |kind: &str| {
        filters.any(kind, |wanted| {
            let is_itself =
                event.kind == kind && (event.id.starts_with(wanted) || attribute("name") == wanted);
            let image = attribute("image");
            is_itself
                || kind == "image"
                    && (image == wanted
                        || image.rsplit_once(':').is_some_and(|(name, _)| name == wanted))
        })
    };
    // Some actions go on after a colon, such as `health_status: healthy`.
    filters.any("event", |wanted| {
        wanted == event.action || event.action.split(':').next() == Some(wanted)
    }) && filters.is("type", event.kind)
        && filters.is("scope", "local")
        && filters.labels(&event.attributes)
        && ["container", "image", "network", "volume"].into_iter().all(is_about)
}
