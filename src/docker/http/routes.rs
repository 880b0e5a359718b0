//! Which handler answers a request. The paths are those of Docker's API description, v1.47.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawPathParams, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};

use super::{Call, Reply};
use crate::docker::api::{
    NO_BUILDKIT, archive, build, containers, create, exec, images, list, networks, output, system,
    transfer, volumes,
};
use crate::docker::engine::Engine;
use crate::docker::refusal::{Answer, Refusal};

pub(in crate::docker) const API_VERSION: &str = "1.47";
pub(in crate::docker) const OLDEST_API_VERSION: &str = "1.24";

type Handler = fn(Call) -> Reply;

const GET: MethodFilter = MethodFilter::GET;
const HEAD: MethodFilter = MethodFilter::HEAD;
const POST: MethodFilter = MethodFilter::POST;
const PUT: MethodFilter = MethodFilter::PUT;
const DELETE: MethodFilter = MethodFilter::DELETE;

const ROUTES: &[(MethodFilter, &str, Handler)] = &[
    (GET, "/_ping", system::ping),
    (GET, "/version", system::version),
    (GET, "/info", system::info),
    (GET, "/events", system::events),
    (GET, "/containers/json", list::containers),
    (POST, "/containers/create", create::create),
    (POST, "/containers/prune", containers::prune),
    (DELETE, "/containers/{id}", containers::remove),
    (GET, "/containers/{id}/json", containers::inspect),
    (POST, "/containers/{id}/start", containers::start),
    (POST, "/containers/{id}/stop", containers::stop),
    (POST, "/containers/{id}/restart", containers::restart),
    (POST, "/containers/{id}/kill", containers::kill),
    (POST, "/containers/{id}/pause", containers::pause),
    (POST, "/containers/{id}/unpause", containers::unpause),
    (POST, "/containers/{id}/rename", containers::rename),
    (POST, "/containers/{id}/resize", containers::resize),
    (POST, "/containers/{id}/wait", containers::wait),
    (POST, "/containers/{id}/attach", output::attach),
    (GET, "/containers/{id}/logs", output::logs),
    (HEAD, "/containers/{id}/archive", archive::stat),
    (GET, "/containers/{id}/archive", archive::get),
    (PUT, "/containers/{id}/archive", archive::put),
    (GET, "/containers/{id}/export", archive::export),
    (POST, "/containers/{id}/exec", exec::create),
    (POST, "/exec/{id}/start", exec::start),
    (POST, "/exec/{id}/resize", exec::resize),
    (GET, "/exec/{id}/json", exec::inspect),
    (GET, "/images/json", list::images),
    (POST, "/images/create", transfer::create),
    (POST, "/images/load", transfer::load),
    (GET, "/images/get", transfer::save),
    (POST, "/images/prune", images::prune),
    (DELETE, "/images/{id}", images::remove),
    (GET, "/images/{id}/json", images::inspect),
    (GET, "/images/{id}/get", transfer::save),
    (POST, "/images/{id}/tag", images::tag),
    (POST, "/commit", build::commit),
    (POST, "/build", build::build),
    (POST, "/build/prune", build::prune),
    (GET, "/networks", networks::list),
    (POST, "/networks/create", networks::create),
    (POST, "/networks/prune", networks::prune),
    (GET, "/networks/{id}", networks::inspect),
    (DELETE, "/networks/{id}", networks::remove),
    (POST, "/networks/{id}/connect", networks::connect),
    (POST, "/networks/{id}/disconnect", networks::disconnect),
    (GET, "/volumes", volumes::list),
    (POST, "/volumes/create", volumes::create),
    (POST, "/volumes/prune", volumes::prune),
    (GET, "/volumes/{id}", volumes::inspect),
    (DELETE, "/volumes/{id}", volumes::remove),
];

/// What can follow an image's name.
const IMAGE_ACTIONS: [&str; 5] = ["json", "get", "tag", "history", "push"];

pub(super) fn router(engine: Arc<Engine>) -> Router {
    let mut router = Router::new();
    for &(method, path, handler) in ROUTES {
        let answer =
            move |State(engine), parameters, request| run(handler, engine, parameters, request);
        router = router.route(path, on(method, answer));
    }
    router.fallback(unsupported).method_not_allowed_fallback(unsupported).with_state(engine)
}

async fn run(
    handler: Handler,
    engine: Arc<Engine>,
    parameters: RawPathParams,
    request: Request,
) -> Response {
    let id = parameters.iter().next().map(|(_, id)| id.to_owned());
    let call = Call::new(engine, id.unwrap_or_default(), request);
    match tokio::task::spawn_blocking(move || handler(call)).await {
        Ok(reply) => reply.into_response(),
        Err(_) => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the request's handler failed")
            .into_response(),
    }
}

async fn unsupported(method: Method, uri: Uri) -> Refusal {
    match uri.path() {
        "/grpc" | "/session" => Refusal::unsupported(NO_BUILDKIT),
        // Clients take this status to mean that there is no swarm to leave.
        path if path.starts_with("/swarm") => {
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "Coldroom is never part of a swarm")
        }
        path => Refusal::unsupported(&format!("{method} {path}")),
    }
}

/// The URI without its version, and with an image's name as one segment.
pub(in crate::docker) fn normalized(method: &Method, uri: &Uri) -> Answer<Uri> {
    let mut segments: Vec<&str> = uri.path().split('/').filter(|part| !part.is_empty()).collect();
    if let Some(asked) = segments.first().and_then(|first| version(first.strip_prefix('v')?)) {
        let range = version(OLDEST_API_VERSION)..=version(API_VERSION);
        if !range.contains(&Some(asked)) {
            return Err(Refusal::invalid(format!(
                "client version {} is not supported: use one from {OLDEST_API_VERSION} to {API_VERSION}",
                &segments[0][1..]
            )));
        }
        segments.remove(0);
    }
    let mut path = match &segments[..] {
        ["images", name @ .., action]
            if !name.is_empty() && method != Method::DELETE && IMAGE_ACTIONS.contains(action) =>
        {
            format!("/images/{}/{action}", name.join("%2F"))
        }
        ["images", name @ ..] => format!("/images/{}", name.join("%2F")),
        _ => format!("/{}", segments.join("/")),
    };
    if method == Method::DELETE
        || method == Method::GET && !path.starts_with("/images/") && path != "/containers/json"
    {
        path = as_name(&path);
    }
    path.extend(uri.query().map(|query| format!("?{query}")));
    path.parse().map_err(|_| Refusal::invalid("the request's path is not valid"))
}

/// Keeps the router from taking an object that is called `create` or `prune` for that action.
fn as_name(path: &str) -> String {
    match path.rsplit_once('/') {
        Some((kind, name @ ("create" | "prune" | "load" | "get" | "json")))
            if kind.rfind('/') == Some(0) =>
        {
            format!("{kind}/%{:02X}{}", name.as_bytes()[0], &name[1..])
        }
        _ => path.into(),
    }
}

fn version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_goes_and_a_name_becomes_one_segment() {
        for (method, asked, routed) in [
            (Method::GET, "/v1.44/containers/json?all=1", "/containers/json?all=1"),
            (Method::GET, "/images/a:5000/b/json/json", "/images/a:5000%2Fb%2Fjson/json"),
            (Method::DELETE, "/v1.47/images/b/json", "/images/b%2Fjson"),
            (Method::DELETE, "/volumes/create", "/volumes/%63reate"),
            (Method::GET, "/images/json", "/images/json"),
        ] {
            assert_eq!(normalized(&method, &asked.parse().unwrap()).unwrap(), routed);
        }
        assert!(normalized(&Method::GET, &"/v1.48/info".parse().unwrap()).is_err());
    }
}
