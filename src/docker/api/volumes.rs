//! Volumes.

use bollard_stubs::models::VolumeCreateRequest;
use serde_json::{Value, json};

use crate::docker::container::settings::text;
use crate::docker::engine::Engine;
use crate::docker::http::{self, Call, Reply};
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::{Fields, typed};
use crate::docker::volumes::Volume;

const PLAIN: &str = "volumes are plain directories; for a directory of the host, use a bind";
const FIELDS: Fields = Fields {
    honoured: &["Name", "Labels"],
    refused: &[("Driver", PLAIN), ("DriverOpts", PLAIN)],
    usual: &[("Driver", r#""local""#)],
};

pub(in crate::docker) fn create(mut call: Call) -> Reply {
    let mut body = call.object()?;
    let mut notes = call.engine.notes();
    notes.screen(&mut body, &FIELDS)?;
    notes.warnings.iter().for_each(|warning| call.engine.warn(warning));
    let request: VolumeCreateRequest = typed(body)?;
    let labels = request.labels.into_iter().flatten().collect();
    http::created(describe(&call.engine.make_volume(text(&request.name), labels)?))
}

fn describe(volume: &Volume) -> Value {
    json!({
        "Name": volume.name,
        "Driver": "local",
        "Mountpoint": volume.data().to_string_lossy(),
        "CreatedAt": volume.record.created,
        "Labels": volume.record.labels,
        "Scope": "local",
        "Options": {},
    })
}

pub(in crate::docker) fn list(call: Call) -> Reply {
    let filters = call.filters(&["dangling", "driver", "label", "name"])?;
    let mut all = call.engine.volumes.all()?;
    all.retain(|volume| {
        filters.name(&volume.name)
            && filters.labels(&volume.record.labels)
            && filters.is("driver", "local")
            && filters
                .flag("dangling")
                .is_none_or(|wanted| wanted == users_of(&call.engine, volume).is_empty())
    });
    http::json(json!({"Volumes": all.iter().map(describe).collect::<Value>(), "Warnings": []}))
}

pub(in crate::docker) fn inspect(call: Call) -> Reply {
    http::json(describe(&call.engine.volumes.get(&call.id)?))
}

/// The ids of this engine's containers that have it.
fn users_of(engine: &Engine, volume: &Volume) -> Vec<String> {
    let mut all = engine.all_containers();
    all.retain(|container| {
        container.mounts.iter().filter_map(|mount| mount.volume()).any(|it| it.name == volume.name)
    });
    all.iter().map(|container| container.id.clone()).collect()
}

pub(in crate::docker) fn remove(call: Call) -> Reply {
    if call.flag("force") && call.engine.volumes.find(&call.id)?.is_none() {
        return http::done();
    }
    let volume = call.engine.volumes.get(&call.id)?;
    if delete(&call.engine, &volume)? {
        return http::done();
    }
    Err(Refusal::conflict(format!(
        "remove {}: volume is in use - [{}]",
        volume.name,
        users_of(&call.engine, &volume).join(", ")
    )))
}

/// Returns false if it is in use.
fn delete(engine: &Engine, volume: &Volume) -> Answer<bool> {
    let is_removed = engine.volumes.remove(volume)?;
    if is_removed {
        engine.events.add(
            "volume",
            "destroy",
            &volume.name,
            [("driver".into(), "local".into())].into(),
        );
    }
    Ok(is_removed)
}

pub(in crate::docker) fn prune(call: Call) -> Reply {
    let filters = call.filters(&["all", "label", "label!"])?;
    let mut removed = Vec::new();
    for volume in call.engine.volumes.all()? {
        let is_meant = volume.is_anonymous() || filters.flag("all") == Some(true);
        if is_meant && filters.labels(&volume.record.labels) && delete(&call.engine, &volume)? {
            removed.push(volume.name);
        }
    }
    http::json(json!({"VolumesDeleted": removed, "SpaceReclaimed": 0}))
}
