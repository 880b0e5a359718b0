//! Every field of a request to create a container: honoured, refused, or else warned of.

use std::collections::BTreeMap;

use bollard_stubs::models::{ContainerConfig, EndpointSettings, HostConfig};
use serde_json::{Value, json};

use crate::docker::networks::MOST_ALIASES;
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::{Fields, Notes, typed};

const BODY: Fields = Fields {
    honoured: &[
        "AttachStderr",
        "AttachStdin",
        "AttachStdout",
        "Cmd",
        "Entrypoint",
        "Env",
        "ExposedPorts",
        "Healthcheck",
        "HostConfig",
        "Hostname",
        "Image",
        "Labels",
        "NetworkDisabled",
        "NetworkingConfig",
        "OpenStdin",
        "Shell",
        "StdinOnce",
        "StopSignal",
        "StopTimeout",
        "Tty",
        "User",
        "Volumes",
        "WorkingDir",
    ],
    refused: &[],
    // It is for Windows.
    usual: &[("ArgsEscaped", "true")],
};

const OWN_NAMESPACES: &str = "every container has namespaces of its own";
const SAME_CAPABILITIES: &str = "every container has the same capabilities";
const SAME_FILTERS: &str = "every container has Coldroom's own filters and no others";

const HOST: Fields = Fields {
    honoured: &[
        "AutoRemove",
        "Binds",
        "ConsoleSize",
        "ContainerIDFile",
        "CpuPeriod",
        "CpuQuota",
        "DeviceRequests",
        "Devices",
        "ExtraHosts",
        "GroupAdd",
        "Init",
        "LogConfig",
        "Memory",
        "MemorySwap",
        "Mounts",
        "NanoCpus",
        "NetworkMode",
        "PidsLimit",
        "PortBindings",
        "PublishAllPorts",
        "ReadonlyRootfs",
        "RestartPolicy",
        "ShmSize",
        "Tmpfs",
        "VolumesFrom",
    ],
    refused: &[
        ("Privileged", "no container is privileged"),
        ("CapAdd", SAME_CAPABILITIES),
        ("CapDrop", SAME_CAPABILITIES),
        ("PidMode", OWN_NAMESPACES),
        ("IpcMode", OWN_NAMESPACES),
        ("UTSMode", OWN_NAMESPACES),
        ("UsernsMode", OWN_NAMESPACES),
        ("CgroupnsMode", OWN_NAMESPACES),
        ("Cgroup", OWN_NAMESPACES),
        ("CgroupParent", "Coldroom chooses a container's cgroup"),
        ("SecurityOpt", SAME_FILTERS),
        ("MaskedPaths", SAME_FILTERS),
        ("ReadonlyPaths", SAME_FILTERS),
        ("DeviceCgroupRules", "a container has only the devices that Coldroom was granted"),
        ("Sysctls", "no container changes the kernel's settings"),
        ("Runtime", "every container is a Coldroom sandbox"),
        ("VolumeDriver", ONE_DRIVER),
        ("Links", "use a network, on which containers have names"),
    ],
    usual: &[
        ("IpcMode", r#""private""#),
        ("IpcMode", r#""shareable""#),
        ("CgroupnsMode", r#""private""#),
        ("Runtime", r#""runc""#),
        ("Isolation", r#""default""#),
        ("VolumeDriver", r#""local""#),
        ("MemorySwappiness", "-1"),
    ],
};

/// Those that a machine's root user has.
const CAPABILITIES: [&str; 10] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETGID",
    "SETUID",
    "SYS_CHROOT",
];
const ONE_DRIVER: &str = "volumes are plain directories";

const MOUNT: Fields = Fields {
    honoured: &[
        "Type",
        "Source",
        "Target",
        "ReadOnly",
        "Consistency",
        "BindOptions",
        "VolumeOptions",
        "TmpfsOptions",
    ],
    refused: &[],
    usual: &[],
};
const BIND_OPTIONS: Fields = Fields {
    honoured: &["CreateMountpoint", "ReadOnlyForceRecursive"],
    refused: &[],
    usual: &[("Propagation", r#""rprivate""#), ("Propagation", r#""private""#)],
};
const VOLUME_OPTIONS: Fields = Fields {
    honoured: &["NoCopy", "Labels"],
    refused: &[("DriverConfig", ONE_DRIVER), ("Subpath", "a volume is mounted whole")],
    usual: &[("DriverConfig", r#"{"Name": "local"}"#)],
};
const TMPFS_OPTIONS: Fields =
    Fields { honoured: &["SizeBytes"], refused: &[], usual: &[("Mode", "1023")] };
const NETWORKING: Fields = Fields { honoured: &["EndpointsConfig"], refused: &[], usual: &[] };
const ENDPOINT: Fields = Fields {
    honoured: &["Aliases", "NetworkID"],
    refused: &[
        ("IPAMConfig", "Coldroom chooses a container's address"),
        ("IPAddress", "Coldroom chooses a container's address"),
        ("Links", "give the other container an alias"),
    ],
    usual: &[],
};

pub(in crate::docker) struct Request {
    pub(in crate::docker) config: ContainerConfig,
    pub(in crate::docker) host: HostConfig,
    /// For each network that is named, the container's aliases there.
    pub(in crate::docker) networks: BTreeMap<String, Vec<String>>,
}

impl Request {
    pub(in crate::docker) fn read(mut body: Value, notes: &mut Notes) -> Answer<Self> {
        notes.screen(&mut body, &BODY)?;
        for key in ["Cmd", "Entrypoint"] {
            if let Some(word @ Value::String(_)) = body.get_mut(key) {
                *word = json!([word]);
            }
        }
        let mut take =
            |key| body.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or(json!({}));
        let mut host = take("HostConfig");
        let mut networking = take("NetworkingConfig");
        if let Some(Value::Array(added)) = host.get_mut("CapAdd") {
            added.retain(|name| !is_usual_capability(name));
        }
        if let Some(Value::Array(dropped)) = host.get_mut("CapDrop") {
            let is_all =
                |name: &Value| name.as_str().is_some_and(|it| it.eq_ignore_ascii_case("ALL"));
            dropped.retain(|name| is_usual_capability(name) || is_all(name));
        }
        notes.screen(&mut host, &HOST)?;
        for mount in host.get_mut("Mounts").and_then(Value::as_array_mut).into_iter().flatten() {
            notes.screen(mount, &MOUNT)?;
            notes.screen_in(mount, "BindOptions", &BIND_OPTIONS)?;
            notes.screen_in(mount, "VolumeOptions", &VOLUME_OPTIONS)?;
            notes.screen_in(mount, "TmpfsOptions", &TMPFS_OPTIONS)?;
        }
        let host: HostConfig = typed(host)?;
        // docker-py's `containers.create` leaves out the level of `EndpointsConfig`.
        if let Some(fields) = networking.as_object_mut() {
            fields.retain(|key, _| Some(key) != host.network_mode.as_ref());
        }
        notes.screen(&mut networking, &NETWORKING)?;
        let mut networks = BTreeMap::new();
        let endpoints = networking.get_mut("EndpointsConfig").map(Value::take).unwrap_or(json!({}));
        for (name, endpoint) in typed::<BTreeMap<String, Value>>(endpoints)? {
            networks.insert(name, read_endpoint(endpoint, notes)?);
        }
        Ok(Self { config: typed(body)?, host, networks })
    }
}

/// Gives the aliases.
pub(in crate::docker) fn read_endpoint(
    mut endpoint: Value,
    notes: &mut Notes,
) -> Answer<Vec<String>> {
    notes.screen(&mut endpoint, &ENDPOINT)?;
    let aliases =
        typed::<Option<EndpointSettings>>(endpoint)?.and_then(|it| it.aliases).unwrap_or_default();
    if aliases.len() > MOST_ALIASES || aliases.iter().any(|alias| alias.len() > 255) {
        return Err(Refusal::invalid(format!(
            "a container may have {MOST_ALIASES} aliases of 255 bytes on a network"
        )));
    }
    Ok(aliases)
}

fn is_usual_capability(name: &Value) -> bool {
    let name = name.as_str().unwrap_or_default().to_ascii_uppercase();
    CAPABILITIES.contains(&name.trim_start_matches("CAP_"))
}
