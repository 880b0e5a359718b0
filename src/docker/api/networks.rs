//! Networks, and which containers are on them.

use std::sync::Arc;

use axum::http::StatusCode;
use bollard_stubs::models::NetworkCreateRequest;
use serde_json::{Map, Value, json};

use crate::docker::container::{Container, State, settings};
use crate::docker::engine::Engine;
use crate::docker::http::{self, Call, Reply};
use crate::docker::networks::{Endpoint, HOST, NONE, Network};
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::{Fields, typed};
use crate::docker::timestamp;
use crate::policy::hosts::{GATEWAY, MEMBERS};

const FIELDS: Fields = Fields {
    honoured: &["Name", "Internal", "Attachable", "Labels", "CheckDuplicate"],
    refused: &[("Driver", "only `bridge` is supported"), ("Scope", "every network is local")],
    usual: &[
        ("Driver", r#""bridge""#),
        ("Scope", r#""local""#),
        ("EnableIPv4", "true"),
        ("IPAM", r#"{"Driver": "default", "Options": {}, "Config": []}"#),
        ("IPAM", r#"{"Driver": "default", "Config": []}"#),
    ],
};

pub(in crate::docker) fn create(mut call: Call) -> Reply {
    let mut body = call.object()?;
    let engine = &call.engine;
    let mut notes = engine.notes();
    notes.screen(&mut body, &FIELDS)?;
    let request: NetworkCreateRequest = typed(body)?;
    let network = Network {
        is_internal: request.internal == Some(true),
        is_attachable: request.attachable == Some(true),
        labels: request.labels.into_iter().flatten().collect(),
        ..Network::new(&request.name)
    };
    let network = engine.networks.add(network, engine.client.most().networks)?;
    announce(engine, &network, "create", None);
    notes.warnings.iter().for_each(|warning| engine.warn(warning));
    http::created(json!({"Id": network.id, "Warning": notes.warnings.join("; ")}))
}

fn announce(engine: &Engine, network: &Network, action: &str, container: Option<&Container>) {
    let about = [("name", network.name.as_str()), ("type", network.driver())];
    let attributes = about.into_iter().chain(container.map(|it| ("container", it.id.as_str())));
    engine.events.add(
        "network",
        action,
        &network.id,
        attributes.map(|(key, value)| (key.into(), value.into())).collect(),
    );
}

pub(in crate::docker) fn list(call: Call) -> Reply {
    let filters = call.filters(&["dangling", "driver", "id", "label", "name", "scope", "type"])?;
    let mut all = call.engine.networks.all();
    all.retain(|network| {
        let is_dangling = || !network.is_built_in() && members(&call.engine, network).is_empty();
        filters.name(&network.name)
            && filters.labels(&network.labels)
            && filters.any("id", |start| network.id.starts_with(start))
            && filters.is("driver", network.driver())
            && filters.is("scope", "local")
            && filters.is("type", if network.is_built_in() { "builtin" } else { "custom" })
            && filters.flag("dangling").is_none_or(|wanted| wanted == is_dangling())
    });
    http::json(all.iter().map(|network| describe(network, Map::new())).collect::<Value>())
}

pub(in crate::docker) fn inspect(call: Call) -> Reply {
    let network = call.engine.networks.get(&call.id)?;
    http::json(describe(&network, members(&call.engine, &network)))
}

/// The containers that run on it, by id.
fn members(engine: &Engine, network: &Network) -> Map<String, Value> {
    let describe = |container: &Arc<Container>| {
        let state = container.state();
        let address = state.address.filter(|_| state.endpoints.contains_key(&network.name))?;
        let address = format!("{address}/{}", MEMBERS.prefix_len());
        Some((
            container.id.clone(),
            json!({"Name": state.name, "EndpointID": container.id, "IPv4Address": address}),
        ))
    };
    engine.all_containers().iter().filter_map(describe).collect()
}

fn describe(network: &Network, members: Map<String, Value>) -> Value {
    json!({
        "Id": network.id,
        "Name": network.name,
        "Created": timestamp(network.created),
        "Scope": "local",
        "Driver": network.driver(),
        "EnableIPv6": false,
        "IPAM": {"Driver": "default", "Config": [{"Subnet": MEMBERS.to_string(), "Gateway": GATEWAY.to_string()}]},
        "Internal": network.is_internal,
        "Attachable": network.is_attachable,
        "Ingress": false,
        "Containers": members,
        "Options": {},
        "Labels": network.labels,
    })
}

pub(in crate::docker) fn remove(call: Call) -> Reply {
    delete(&call.engine, &*call.engine.networks.get(&call.id)?).and_then(|()| http::done())
}

fn delete(engine: &Engine, network: &Network) -> Answer<()> {
    if network.is_built_in() {
        return Err(Refusal::forbidden(format!(
            "{} is a pre-defined network and cannot be removed",
            network.name
        )));
    }
    if !members(engine, network).is_empty() {
        return Err(Refusal::forbidden(format!("network {} has active endpoints", network.name)));
    }
    engine.networks.remove(network);
    // Or they would be on the next network of that name.
    engine
        .all_containers()
        .iter()
        .for_each(|container| _ = container.state().endpoints.remove(&network.name));
    announce(engine, network, "destroy", None);
    Ok(())
}

pub(in crate::docker) fn prune(call: Call) -> Reply {
    let filters = call.filters(&["label", "label!", "until"])?;
    let mut all = call.engine.networks.all();
    all.retain(|it| {
        filters.labels(&it.labels)
            && filters.created(it.created)
            && delete(&call.engine, it).is_ok()
    });
    let names: Vec<&str> = all.iter().map(|network| network.name.as_str()).collect();
    http::json(json!({"NetworksDeleted": Some(names).filter(|all| !all.is_empty())}))
}

pub(in crate::docker) fn connect(mut call: Call) -> Reply {
    let mut body = call.object()?;
    let engine = &call.engine;
    let network = engine.networks.get(&call.id)?;
    let container = engine.container(body["Container"].as_str().unwrap_or_default())?;
    let mut notes = engine.notes();
    let aliases = settings::read_endpoint(body["EndpointConfig"].take(), &mut notes)?;
    let mut state = container.state();
    let is_isolated =
        state.endpoints.contains_key(NONE) || state.run.is_some() && state.address.is_none();
    if is_isolated || [NONE, HOST].contains(&network.name.as_str()) {
        return Err(Refusal::invalid(
            "a container cannot be connected to or from `none` or `host`",
        ));
    }
    if state.run.is_some() && state.endpoints.contains_key(&network.name) {
        return Err(Refusal::forbidden(format!(
            "endpoint with name {} already exists in network {}",
            state.name, network.name
        )));
    }
    if state.run.is_some() && !state.leads_out() && network.leads_out() {
        notes.warn(
            "a container that started on internal networks reaches no host until it restarts",
        );
    }
    state
        .endpoints
        .insert(network.name.clone(), Endpoint { network: Arc::clone(&network), aliases });
    drop(state);
    notes.warnings.iter().for_each(|warning| engine.warn(warning));
    announce(engine, &network, "connect", Some(&container));
    http::status(StatusCode::OK)
}

pub(in crate::docker) fn disconnect(mut call: Call) -> Reply {
    let body = call.object()?;
    let engine = &call.engine;
    let network = engine.networks.get(&call.id)?;
    let container = engine.container(body["Container"].as_str().unwrap_or_default())?;
    let mut state = container.state();
    if !state.endpoints.contains_key(&network.name) {
        return Err(Refusal::forbidden(format!(
            "container {} is not connected to network {}",
            container.id, network.name
        )));
    }
    if would_keep_grants(&state, &network) {
        return Err(Refusal::forbidden(
            "a container that runs cannot give up the hosts that it reaches: stop it first, or connect it to another network",
        ));
    }
    state.endpoints.remove(&network.name);
    drop(state);
    announce(engine, &network, "disconnect", Some(&container));
    http::status(StatusCode::OK)
}

/// Whether it would seem to be cut off without this network, and not be.
fn would_keep_grants(state: &State, leaving: &Network) -> bool {
    let mut others = state.endpoints.values().filter(|endpoint| endpoint.network.id != leaving.id);
    state.run.as_ref().is_some_and(|run| run.machine.leads_out)
        && !others.any(|it| it.network.leads_out())
}
