//! Creates a container. Nothing runs yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::describe::config_of;
use crate::docker::container::mounts::{self, Mount, Source};
use crate::docker::container::settings::{Bounds, Request, Settings, text};
use crate::docker::container::{Container, State};
use crate::docker::engine::Engine;
use crate::docker::http::{self, Call, Reply};
use crate::docker::networks::{DEFAULT, Endpoint, HOST, NONE};
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::Notes;
use crate::docker::{SHORT_ID, check_name, lock, new_id};

const MOST_SOURCES_OF_VOLUMES: usize = 16;

pub(in crate::docker) fn create(mut call: Call) -> Reply {
    let body = call.object()?;
    let engine = &call.engine;
    engine.check_room()?;
    super::check_platform(&call)?;
    let id = new_id();
    let name = call.text("name").map(|name| name.strip_prefix('/').unwrap_or(name));
    let name = name.map_or_else(|| format!("container-{}", &id[..SHORT_ID]), str::to_owned);
    check_vacancy(engine, &lock(&engine.containers), &name)?;

    let mut notes = engine.notes();
    let mut request = Request::read(body, &mut notes)?;
    let endpoints = endpoints(engine, &mut request, &mut notes)?;
    let image = engine
        .images
        .get(text(&request.config.image).ok_or_else(|| Refusal::invalid("no image is named"))?)?;
    let bounds =
        Bounds { most: engine.owner.policy(), shares_cgroup: engine.owner.cgroup().has_limits() };
    let settings =
        Settings::new(request, config_of(&image)?, &id[..SHORT_ID], &bounds, &mut notes)?;
    let volumes = settings.config.volumes.as_deref().unwrap_or_default();
    let requests = mounts::requests(&settings.host, volumes, &mut notes)?;
    let mounts = mounts::provide(engine, requests, inherited(engine, &settings)?, &mut notes)?;

    let container = Arc::new(Container::new(
        engine,
        id.clone(),
        settings,
        image,
        mounts,
        State::new(name.clone(), endpoints),
    ));
    let mut all = lock(&engine.containers);
    check_vacancy(engine, &all, &name)?;
    all.insert(id.clone(), Arc::clone(&container));
    drop(all);
    container.announce(engine, "create");
    notes.warnings.iter().for_each(|warning| engine.warn(warning));
    http::created(json!({"Id": id, "Warnings": notes.warnings}))
}

fn check_vacancy(
    engine: &Engine,
    all: &BTreeMap<String, Arc<Container>>,
    name: &str,
) -> Answer<()> {
    let most = engine.client.most().containers;
    if all.len() >= most {
        return Err(Refusal::too_many("containers", most));
    }
    check_free(all, name)
}

pub(super) fn check_free(all: &BTreeMap<String, Arc<Container>>, name: &str) -> Answer<()> {
    check_name("container", name)?;
    match all.values().find(|other| other.state().name == name) {
        Some(other) => Err(Refusal::conflict(format!(
            "Conflict. The container name \"/{name}\" is already in use by container \"{}\"",
            other.id
        ))),
        None => Ok(()),
    }
}

/// By the network's name. It also settles the request's `NetworkMode`.
fn endpoints(
    engine: &Engine,
    request: &mut Request,
    notes: &mut Notes,
) -> Answer<BTreeMap<String, Endpoint>> {
    let mut wanted = std::mem::take(&mut request.networks);
    let mut mode = text(&request.host.network_mode)
        .filter(|mode| *mode != "default")
        .unwrap_or(DEFAULT)
        .to_owned();
    if mode == HOST || mode.starts_with("container:") {
        let why = "every container has a network of its own; Coldroom grants ports of the host with `--host-port`";
        notes.lacks(&format!("`NetworkMode: {mode}`"), why)?;
        wanted.remove(&mode);
        mode = DEFAULT.into();
    }
    if request.config.network_disabled == Some(true) {
        wanted.clear();
        mode = NONE.into();
    }
    if mode != DEFAULT || wanted.is_empty() {
        wanted.entry(mode.clone()).or_default();
    }
    request.host.network_mode = Some(mode);
    let mut endpoints = BTreeMap::<String, Endpoint>::new();
    for (name, aliases) in wanted {
        // After a 404, a client would try to pull the image.
        let network =
            engine.networks.get(&name).map_err(|refusal| Refusal::invalid(refusal.message))?;
        let endpoint = endpoints
            .entry(network.name.clone())
            .or_insert(Endpoint { network, aliases: Vec::new() });
        endpoint.aliases.extend(aliases);
    }
    if endpoints.contains_key(HOST) || endpoints.contains_key(NONE) && endpoints.len() > 1 {
        return Err(Refusal::invalid("`none` and `host` cannot be among several networks"));
    }
    Ok(endpoints)
}

/// The binds and volumes of `VolumesFrom`, each `CONTAINER[:ro]`.
fn inherited(engine: &Engine, settings: &Settings) -> Answer<Vec<Mount>> {
    let sources = settings.host.volumes_from.as_deref().unwrap_or_default();
    if sources.len() > MOST_SOURCES_OF_VOLUMES {
        return Err(Refusal::invalid(format!(
            "`VolumesFrom` may name at most {MOST_SOURCES_OF_VOLUMES} containers"
        )));
    }
    let mut mounts = BTreeMap::new();
    for written in sources {
        let (name, mode) = written.split_once(':').unwrap_or((written, "rw"));
        let other = engine.container(name).map_err(|refusal| Refusal::invalid(refusal.message))?;
        for mount in
            other.mounts.iter().filter(|mount| !matches!(mount.source, Source::Memory { .. }))
        {
            let is_read_only = mount.is_read_only || mode.split(',').any(|option| option == "ro");
            mounts.insert(mount.target.clone(), Mount { is_read_only, ..mount.clone() });
        }
    }
    Ok(mounts.into_values().collect())
}
