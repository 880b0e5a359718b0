//! Containers and images, as Docker's API describes them.

use std::time::SystemTime;

use bollard_stubs::models::ContainerConfig;
use oci_spec::image::Arch;
use serde_json::{Map, Value, json};

use crate::docker::catalog::familiar;
use crate::docker::container::mounts::{Mount, Source};
use crate::docker::container::{Container, Port, State, Status};
use crate::docker::networks::{self, NONE};
use crate::docker::refusal::Answer;
use crate::docker::{since_epoch, timestamp};
use crate::error::Context;
use crate::image::Image;
use crate::policy::hosts::{GATEWAY, MEMBERS};

/// How Go writes a time that is not set.
const NEVER: &str = "0001-01-01T00:00:00Z";
const LOOPBACK: &str = "127.0.0.1";

pub(super) fn config_of(image: &Image) -> Answer<ContainerConfig> {
    Ok(serde_json::from_value(json!(image.config())).cannot("read the image's configuration")?)
}

/// Docker sends these even when they are empty, and its clients count on that.
fn with_defaults(mut object: Value, defaults: Value) -> Value {
    if let (Some(object), Value::Object(defaults)) = (object.as_object_mut(), defaults) {
        defaults.into_iter().for_each(|(key, value)| _ = object.entry(key).or_insert(value));
    }
    object
}

fn config(config: &ContainerConfig) -> Value {
    with_defaults(
        json!(config),
        json!({"User": "", "WorkingDir": "", "Env": null, "Cmd": null, "Entrypoint": null, "Labels": null, "Volumes": null}),
    )
}

pub(super) fn container(container: &Container) -> Value {
    let state = container.state();
    let settings = &container.settings;
    let flags = json!({"Domainname": "", "Tty": false, "OpenStdin": false, "StdinOnce": false, "AttachStdin": false, "AttachStdout": false, "AttachStderr": false});
    let usual = json!({
        "Privileged": false,
        "AutoRemove": false,
        "ReadonlyRootfs": false,
        "PublishAllPorts": false,
        "Memory": 0,
        "NanoCpus": 0,
        "Binds": null,
        "PortBindings": {},
        "RestartPolicy": {"Name": "no", "MaximumRetryCount": 0},
    });
    let mut ports = Map::new();
    for exposed in settings.config.exposed_ports.iter().flatten().filter(|_| state.run.is_some()) {
        ports.insert(with_protocol(exposed), Value::Null);
    }
    for Port { inside, outside } in published(&state) {
        let bindings = ports.entry(format!("{inside}/tcp")).or_insert(Value::Null);
        let binding = json!({"HostIp": LOOPBACK, "HostPort": outside.to_string()});
        *bindings = bindings.as_array().into_iter().flatten().cloned().chain([binding]).collect();
    }
    let on_default = state.address.filter(|_| state.endpoints.contains_key(networks::DEFAULT));
    json!({
        "Id": container.id,
        "Name": format!("/{}", state.name),
        "Created": timestamp(container.created),
        "Path": settings.command[0],
        "Args": settings.command[1..],
        "State": self::state(&state),
        "Image": container.image,
        "RestartCount": state.restarts,
        "Driver": "overlay",
        "Platform": "linux",
        "Config": with_defaults(config(&settings.config), flags),
        "HostConfig": with_defaults(json!(settings.host), usual),
        "Mounts": mounts(container),
        "NetworkSettings": {
            "Ports": ports,
            "Networks": endpoints(container, &state),
            "IPAddress": on_default.map(|address| address.to_string()).unwrap_or_default(),
        },
    })
}

pub(super) fn with_protocol(port: &str) -> String {
    if port.contains('/') { port.into() } else { format!("{port}/tcp") }
}

pub(super) fn published(state: &State) -> &[Port] {
    state.run.as_ref().map_or(&[], |run| &run.machine.ports)
}

fn state(state: &State) -> Value {
    let mut described = json!({
        "Status": state.status.word(),
        "Running": state.status.is_up(),
        "Paused": state.status == Status::Paused,
        "Restarting": state.status == Status::Restarting,
        "OOMKilled": state.is_out_of_memory,
        "Dead": false,
        "Pid": state.run.as_ref().and_then(|run| run.process.pid()).unwrap_or(0),
        "ExitCode": state.exit_code,
        "Error": state.error,
        "StartedAt": state.started.map_or(NEVER.into(), timestamp),
        "FinishedAt": state.finished.map_or(NEVER.into(), timestamp),
    });
    if let Some(health) = &state.health {
        let log = health.probes.iter().map(|probe| {
            json!({"Start": timestamp(probe.start), "End": timestamp(probe.end), "ExitCode": probe.exit_code, "Output": probe.output})
        });
        described["Health"] = json!({"Status": health.word(), "FailingStreak": health.failures, "Log": log.collect::<Value>()});
    }
    described
}

fn endpoints(container: &Container, state: &State) -> Value {
    let describe = |(name, endpoint): (&String, &networks::Endpoint)| {
        let address = state.address.filter(|_| name != NONE);
        let names: Vec<&str> = networks::names_on(container, state, endpoint).collect();
        let described = json!({
            "NetworkID": endpoint.network.id,
            "EndpointID": address.map_or("", |_| &container.id),
            "Aliases": Some(&endpoint.aliases).filter(|aliases| !aliases.is_empty()),
            "DNSNames": Some(names).filter(|_| !endpoint.network.is_built_in()),
            "IPAddress": address.map(|address| address.to_string()).unwrap_or_default(),
            "IPPrefixLen": address.map_or(0, |_| MEMBERS.prefix_len()),
            "Gateway": address.map(|_| GATEWAY.to_string()).unwrap_or_default(),
        });
        (name.clone(), described)
    };
    state.endpoints.iter().map(describe).collect::<Map<_, _>>().into()
}

fn mounts(container: &Container) -> Vec<Value> {
    let describe = |mount: &Mount| {
        let mut described = match &mount.source {
            Source::Bind { path } => {
                json!({"Type": "bind", "Source": path.to_string_lossy(), "Propagation": "rprivate"})
            }
            Source::Volume { volume, .. } => {
                json!({"Type": "volume", "Name": volume.name, "Driver": "local", "Source": volume.data().to_string_lossy()})
            }
            Source::Memory { .. } => json!({"Type": "tmpfs", "Source": ""}),
        };
        described["Destination"] = mount.target.to_string_lossy().into();
        described["Mode"] = mount.mode.as_str().into();
        described["RW"] = (!mount.is_read_only).into();
        described
    };
    container.mounts.iter().map(describe).collect()
}

/// A row of the list.
pub(super) fn container_row(container: &Container) -> Value {
    let state = container.state();
    let settings = &container.settings;
    let mut ports: Vec<Value> = published(&state)
        .iter()
        .map(|port| json!({"IP": LOOPBACK, "PrivatePort": port.inside, "PublicPort": port.outside, "Type": "tcp"}))
        .collect();
    for exposed in settings.config.exposed_ports.iter().flatten().filter(|_| state.run.is_some()) {
        let (number, protocol) = exposed.split_once('/').unwrap_or((exposed, "tcp"));
        let is_new = |number: &u16| {
            protocol != "tcp" || published(&state).iter().all(|it| it.inside != *number)
        };
        ports.extend(
            number
                .parse()
                .ok()
                .filter(is_new)
                .map(|number| json!({"PrivatePort": number, "Type": protocol})),
        );
    }
    json!({
        "Id": container.id,
        "Names": [format!("/{}", state.name)],
        "Image": settings.image,
        "ImageID": container.image,
        "Command": settings.command.join(" "),
        "Created": since_epoch(container.created).as_secs(),
        "Ports": ports,
        "Labels": settings.labels,
        "State": state.status.word(),
        "Status": status_line(&state),
        "HostConfig": {"NetworkMode": settings.host.network_mode},
        "NetworkSettings": {"Networks": endpoints(container, &state)},
        "Mounts": mounts(container),
    })
}

fn status_line(state: &State) -> String {
    let since = |time: Option<SystemTime>| {
        indicatif::HumanDuration(time.and_then(|it| it.elapsed().ok()).unwrap_or_default())
    };
    let up = since(state.started);
    match (state.status, state.health.as_ref().map(|health| health.word())) {
        (Status::Created, _) => "Created".into(),
        (Status::Paused, _) => format!("Up {up} (Paused)"),
        (Status::Running, None) => format!("Up {up}"),
        (Status::Running, Some("starting")) => format!("Up {up} (health: starting)"),
        (Status::Running, Some(health)) => format!("Up {up} ({health})"),
        (Status::Restarting, _) => {
            format!("Restarting ({}) {} ago", state.exit_code, since(state.finished))
        }
        (Status::Exited | Status::Removed, _) => {
            format!("Exited ({}) {} ago", state.exit_code, since(state.finished))
        }
    }
}

/// Its names with a tag, and those with a digest.
fn split_names(names: &[String]) -> (Vec<&str>, Vec<&str>) {
    names.iter().map(|name| familiar(name)).partition(|name| !name.contains('@'))
}

pub(super) fn image(image: &Image, names: &[String]) -> Answer<Value> {
    let (tags, digests) = split_names(names);
    Ok(json!({
        "Id": image.details.digest,
        "RepoTags": tags,
        "RepoDigests": digests,
        "Parent": "",
        "Created": timestamp(image.stored_at()),
        "Config": config(&config_of(image)?),
        "Architecture": Arch::default(),
        "Os": "linux",
        "Size": image.details.bytes,
        "RootFS": {"Type": "layers", "Layers": image.diff_ids()},
        "Metadata": {"LastTagTime": NEVER},
    }))
}

pub(super) fn image_row(image: &Image, names: &[String]) -> Value {
    let (tags, digests) = split_names(names);
    json!({
        "Id": image.details.digest,
        "ParentId": "",
        "RepoTags": tags,
        "RepoDigests": digests,
        "Created": since_epoch(image.stored_at()).as_secs(),
        "Size": image.details.bytes,
        "SharedSize": -1,
        "Labels": image.config().labels().clone().unwrap_or_default(),
        "Containers": -1,
    })
}
