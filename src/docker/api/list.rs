//! The lists of containers and of images.

use globset::GlobBuilder;
use serde_json::Value;

use super::describe;
use crate::docker::catalog::familiar;
use crate::docker::container::{Container, Status};
use crate::docker::events::Labels;
use crate::docker::filters::Filters;
use crate::docker::http::{self, Call, Reply};
use crate::docker::refusal::Answer;
use crate::image::Image;

const CONTAINER_FILTERS: [&str; 13] = [
    "ancestor", "before", "exited", "expose", "health", "id", "is-task", "label", "name",
    "network", "since", "status", "volume",
];

pub(in crate::docker) fn containers(call: Call) -> Reply {
    let engine = &call.engine;
    let filters = call.filters(&CONTAINER_FILTERS)?;
    let limit = call.number::<i64>("limit")?.filter(|limit| *limit > 0);
    let created = |key| {
        let named = filters.values(key).first().map(String::as_str).or(call.text(key));
        named.map(|other| engine.container(other).map(|it| it.created)).transpose()
    };
    let (before, since) = (created("before")?, created("since")?);
    let ancestors: Vec<Image> = filters
        .values("ancestor")
        .iter()
        .filter_map(|name| engine.images.find(name).ok()?)
        .collect();
    let has_all = call.flag("all") || limit.is_some() || !filters.values("status").is_empty();
    let mut all = engine.all_containers();
    all.retain(|container| {
        (has_all || container.state().status.is_up())
            && before.is_none_or(|time| container.created < time)
            && since.is_none_or(|time| container.created > time)
            && filters.any("ancestor", |_| {
                ancestors.iter().any(|image| image.details.digest == container.image)
            })
            && passes(container, &filters)
    });
    all.truncate(limit.map_or(usize::MAX, |limit| limit as usize));
    http::json(all.iter().map(|container| describe::container_row(container)).collect::<Value>())
}

fn passes(container: &Container, filters: &Filters) -> bool {
    let state = container.state();
    let exposed = container.settings.config.exposed_ports.as_deref().unwrap_or_default();
    let has_mount = |wanted: &str| {
        container.mounts.iter().any(|mount| {
            mount.target.as_os_str() == wanted || mount.volume().is_some_and(|it| it.name == wanted)
        })
    };
    let is_on = |wanted: &str| {
        state.endpoints.iter().any(|(name, it)| name == wanted || it.network.id.starts_with(wanted))
    };
    filters.labels(&container.settings.labels)
        && (filters.name(&state.name) || filters.name(&format!("/{}", state.name)))
        && filters.any("id", |start| container.id.starts_with(start))
        && filters.is("status", state.status.word())
        && filters.any("exited", |code| {
            state.status == Status::Exited && code == state.exit_code.to_string()
        })
        && filters.is("health", state.health.as_ref().map_or("none", |health| health.word()))
        && filters.any("expose", |port| exposed.contains(&describe::with_protocol(port)))
        && filters.any("network", is_on)
        && filters.any("volume", has_mount)
        && filters.flag("is-task") != Some(true)
}

pub(in crate::docker) fn images(call: Call) -> Reply {
    let catalog = &call.engine.images;
    let filters = call.filters(&["before", "dangling", "label", "reference", "since", "until"])?;
    let stored = |key| {
        filters
            .values(key)
            .first()
            .map(|other| Answer::Ok(catalog.get(other)?.stored_at()))
            .transpose()
    };
    let (before, since) = (stored("before")?, stored("since")?);
    let mut rows = Vec::new();
    for (digest, mut names) in catalog.list()? {
        let Ok(Some(image)) = crate::image::stored(&call.engine.store, &digest) else { continue };
        let is_dangling = names.is_empty();
        names.retain(|name| filters.any("reference", |pattern| is_named(name, pattern)));
        let time = image.stored_at();
        if (filters.values("reference").is_empty() || !names.is_empty())
            && filters.flag("dangling").is_none_or(|wanted| wanted == is_dangling)
            && filters.labels(&labels_of(&image))
            && filters.created(time)
            && before.is_none_or(|other| time < other)
            && since.is_none_or(|other| time > other)
        {
            rows.push((time, describe::image_row(&image, &names)));
        }
    }
    rows.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    http::json(rows.into_iter().map(|(_, row)| row).collect::<Value>())
}

pub(super) fn labels_of(image: &Image) -> Labels {
    image.config().labels().clone().into_iter().flatten().collect()
}

/// A pattern may leave out the tag, and the default registry.
fn is_named(name: &str, pattern: &str) -> bool {
    const LONGEST: usize = 1000;
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    let is_plain = pattern.len() <= LONGEST && !pattern.contains('{');
    let Some(glob) = glob.ok().filter(|_| is_plain).map(|glob| glob.compile_matcher()) else {
        return false;
    };
    [name, familiar(name)]
        .into_iter()
        .any(|name| glob.is_match(name) || glob.is_match(repository_of(name)))
}

/// A name without its tag or digest.
pub(super) fn repository_of(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name);
    name.rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(name, |(repository, _)| repository)
}
