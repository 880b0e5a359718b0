//! One image: its settings, its names and its removal.

use axum::http::StatusCode;
use oci_spec::distribution::Reference;
use serde_json::{Value, json};

use super::describe;
use super::list::{labels_of, repository_of};
use crate::docker::catalog::{familiar, parse_name};
use crate::docker::engine::Engine;
use crate::docker::http::{self, Call, Reply};
use crate::docker::refusal::{Answer, Refusal};
use crate::image::Image;

pub(in crate::docker) fn inspect(call: Call) -> Reply {
    let image = call.engine.images.get(&call.id)?;
    http::json(describe::image(&image, &call.engine.images.names_of(&image)?)?)
}

pub(in crate::docker) fn tag(call: Call) -> Reply {
    let image = call.engine.images.get(&call.id)?;
    let name = new_name(&join_name(call.required("repo")?, call.text("tag")))?;
    add(&call.engine, &image, &[name])?;
    http::status(StatusCode::CREATED)
}

/// `tag` may be a digest, and replaces one that `name` has.
pub(super) fn join_name(name: &str, tag: Option<&str>) -> String {
    match tag {
        Some(digest) if digest.contains(':') => format!("{}@{digest}", repository_of(name)),
        Some(tag) => format!("{}:{tag}", repository_of(name)),
        None => name.into(),
    }
}

/// A name that a client may give. One with a digest would claim that a registry vouches for it.
pub(super) fn new_name(written: &str) -> Answer<Reference> {
    let name = parse_name(written)?;
    if name.digest().is_some() || name.repository() == "library/sha256" {
        return Err(Refusal::invalid(format!("{written} cannot be a tag: it is a digest")));
    }
    Ok(name)
}

pub(super) fn add(engine: &Engine, image: &Image, names: &[Reference]) -> Answer<()> {
    engine.images.add(image, names)?;
    for name in names {
        engine.events.add_named("image", "tag", &image.details.digest, familiar(&name.to_string()));
    }
    Ok(())
}

pub(in crate::docker) fn remove(call: Call) -> Reply {
    let engine = &call.engine;
    let image = engine.images.get(&call.id)?;
    let mut names = engine.images.names_of(&image)?;
    let digest = image.details.digest.clone();
    drop(image);
    let named =
        parse_name(&call.id).ok().map(|name| name.to_string()).filter(|name| names.contains(name));
    if let Some(name) = named.as_ref().filter(|_| names.len() > 1) {
        engine.images.remove_name(name)?;
        engine.events.add_named("image", "untag", &digest, familiar(name));
        return http::json(json!([{"Untagged": familiar(name)}]));
    }
    names.sort();
    let conflict = |why: &str| {
        Refusal::conflict(format!(
            "conflict: unable to delete {} (must be forced) - {why}",
            call.id
        ))
    };
    if !call.flag("force") {
        if let Some(container) = user_of(engine, &digest) {
            return Err(conflict(&format!("container {container} is using it")));
        }
        if names.iter().any(|name| repository_of(name) != repository_of(&names[0])) {
            return Err(conflict("it has names in several repositories"));
        }
    }
    http::json(delete(engine, &digest, &names)?)
}

fn user_of(engine: &Engine, digest: &str) -> Option<String> {
    engine
        .all_containers()
        .iter()
        .find(|container| container.image == digest)
        .map(|it| it.id.clone())
}

/// Gives what Docker lists of a removal.
fn delete(engine: &Engine, digest: &str, names: &[String]) -> Answer<Vec<Value>> {
    engine.images.remove(digest)?;
    engine.events.add_named("image", "delete", digest, digest);
    let untagged = names.iter().map(|name| json!({"Untagged": familiar(name)}));
    Ok(untagged.chain([json!({"Deleted": digest})]).collect())
}

pub(in crate::docker) fn prune(call: Call) -> Reply {
    let engine = &call.engine;
    let filters = call.filters(&["dangling", "label", "label!", "until"])?;
    let mut removed = Vec::new();
    for (digest, names) in engine.images.list()? {
        let Ok(Some(image)) = engine.images.find(&digest) else { continue };
        let is_meant = filters.labels(&labels_of(&image)) && filters.created(image.stored_at());
        drop(image);
        let is_unwanted = match names.is_empty() {
            // The user's snapshots have no name either.
            true => engine.images.was_added(&digest),
            false => filters.flag("dangling") == Some(false),
        };
        if is_meant && is_unwanted && user_of(engine, &digest).is_none() {
            removed.extend(delete(engine, &digest, &names)?);
        }
    }
    http::json(json!({"ImagesDeleted": removed, "SpaceReclaimed": 0}))
}
