//! See [`crate::fuzz`].

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;

use axum::http::{Method, Uri};
use bollard_stubs::models::ContainerConfig;

use super::container::settings::{self, Bounds, Request, Settings};
use super::container::{Listener, mounts};
use super::files::{Extent, Files, Owners, Unpacking};
use super::filters::{self, Filters};
use super::screen::Notes;
use super::{catalog, http};
use crate::policy::Policy;

/// The input serves as a path, as each parameter that has a syntax, and as the body of a create.
pub(crate) fn request(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for method in [Method::GET, Method::DELETE] {
        if let Some(routed) =
            text.parse::<Uri>().ok().and_then(|uri| http::normalized(&method, &uri).ok())
        {
            assert!(routed.path().starts_with('/'));
        }
    }
    _ = Filters::parse(&text, &["label", "name", "until"]);
    _ = filters::moment(&text);
    _ = settings::signal(&text);
    _ = Listener::detach_keys(true, Some(&text));
    if let Ok(name) = catalog::parse_name(&text) {
        assert!(crate::image::local_path(&name.to_string()).is_none());
    }
    for is_lenient in [false, true] {
        create(&text, is_lenient);
    }
}

fn create(text: &str, is_lenient: bool) {
    let Ok(body @ serde_json::Value::Object(_)) = text.parse() else { return };
    let mut notes = Notes::new(is_lenient);
    let Ok(request) = Request::read(body, &mut notes) else { return };
    // With a shared cgroup, none is tried.
    let bounds = Bounds { most: Policy::new(), shares_cgroup: true };
    let Ok(settings) =
        Settings::new(request, ContainerConfig::default(), "abc", &bounds, &mut notes)
    else {
        return;
    };
    let host = &settings.host;
    assert!(host.privileged.is_none() && host.cap_add.is_none() && host.pid_mode.is_none());
    assert!(host.devices.is_none() && !settings.command.is_empty());
    assert!(!settings.hostname.contains(char::is_whitespace));
    _ = mounts::requests(host, settings.config.volumes.as_deref().unwrap_or_default(), &mut notes);
    assert!(notes.warnings.iter().all(|warning| !warning.contains('\x1b')));
}

/// No archive reaches past the top of a view, by `..` or by a link.
pub(crate) fn archive(bytes: &[u8]) {
    let outer = tempfile::tempdir().unwrap();
    let top = outer.path().join("top");
    fs::create_dir(&top).unwrap();
    let opened = File::open(&top).unwrap();
    let files = Files(opened.as_fd());
    let how = Unpacking {
        owners: Owners::Caller,
        may_change_kind: true,
        may_fill_memory: true,
        most_bytes: 1 << 20,
        is_wanted: &|| true,
    };
    _ = files.unpack(bytes, Path::new("/"), &how);
    _ = files.pack(Path::new("/"), Path::new("."), Extent::AllMounts, &mut std::io::sink());
    assert_eq!(fs::read_dir(&outer).unwrap().count(), 1);
    crate::store::remove_tree(top).unwrap();
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use tar::EntryType;

    use crate::image::tar_writer::{self, Member};

    const KEYS: [&str; 28] = [
        "HostConfig",
        "hostconfig",
        "Privileged",
        "privileged",
        "CapAdd",
        "PidMode",
        "Binds",
        "Mounts",
        "Type",
        "Target",
        "Tmpfs",
        "PortBindings",
        "80/tcp",
        "HostPort",
        "Memory",
        "NanoCpus",
        "CpuQuota",
        "Devices",
        "PathOnHost",
        "Env",
        "Hostname",
        "Healthcheck",
        "Test",
        "Interval",
        "ExtraHosts",
        "NetworkingConfig",
        "EndpointsConfig",
        "\x1b",
    ];

    fn values() -> impl Strategy<Value = Value> {
        let text = "(/|a|:|ro|=|\\.\\.|bind|CMD|host| |9){0,5}";
        let leaf = prop_oneof![
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            text.prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 12, 3, |inner| {
            let field = (prop::sample::select(&KEYS[..]).prop_map(String::from), inner.clone());
            prop_oneof![
                prop::collection::vec(inner, 0..3).prop_map(Value::from),
                prop::collection::vec(field, 0..3).prop_map(|fields| fields.into_iter().collect()),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::policy::seeded() })]

        #[test]
        fn no_request_gets_past_the_screen(key in prop::sample::select(&KEYS[..]), value in values()) {
            super::request(json!({"Cmd": "a", "HostConfig": {key: value}}).to_string().as_bytes());
            super::request(json!({"Cmd": "a", key: value}).to_string().as_bytes());
        }
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn no_archive_leaves_its_view(members in prop::collection::vec((0..4usize, "(\\.\\./|a/|b/){0,3}[ab]", "(\\.\\./?|a){1,2}"), 1..6)) {
            let mut tar = Vec::new();
            for (kind, path, target) in members {
                let kind = [EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link][kind];
                Member { kind, target: target.into(), mode: 0o755, ..Member::marker(path.into()) }.write(&mut tar).unwrap();
            }
            tar_writer::finish(&mut tar).unwrap();
            super::archive(&tar);
        }
    }
}
