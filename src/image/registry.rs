//! The pull side of the OCI distribution protocol.

use std::io::Read;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use oci_spec::distribution::Reference;
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder, Response};
use reqwest::header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE};
use reqwest::{StatusCode, Url};
use serde_json::Value;

use super::auth::{self, Challenge};
use super::blob::{Blob, Source, document, parse};
use super::recipe::Recipe;
use crate::audit::digest;
use crate::error::Context;
use crate::http::is_loopback;
use crate::store::corrupt;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// For an answer to start, and for each further piece of it.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn recipe(name: &Reference) -> Result<Recipe> {
    let registry = Registry::connect(name)?;
    let wanted = name.digest().or(name.tag()).unwrap_or("latest");
    let answer = registry.get("manifests", wanted)?;
    let stated = answer.headers().get("docker-content-digest").and_then(|it| it.to_str().ok());
    let expected =
        name.digest().or(stated.filter(|it| it.starts_with("sha256:"))).map(str::to_owned);
    let manifest = document(answer, "the manifest")?;
    let found = digest(&manifest);
    if let Some(expected) = expected.filter(|expected| *expected != found) {
        return Err(corrupt(format!("the manifest {expected} has the wrong digest, {found}")));
    }
    Recipe::resolve(Box::new(registry), manifest)
}

struct Registry {
    client: Client,
    name: Reference,
    /// The `/v2/` of the API.
    base: Url,
    authorization: Mutex<Option<String>>,
}

impl Registry {
    fn connect(name: &Reference) -> Result<Self> {
        let base = Url::parse(&format!("https://{}/v2/", name.resolve_registry()));
        let mut base = base.cannot("use the registry's name")?;
        let builder = ClientBuilder::from(crate::http::client()).timeout(PATIENCE);
        let builder =
            if is_loopback(&base) { builder.no_proxy() } else { builder.https_only(true) };
        let client = builder.build().cannot("set up HTTP")?;
        // As with Docker, a registry on this machine alone may do without TLS.
        if is_loopback(&base) && client.get(base.clone()).send().is_err() {
            let _ = base.set_scheme("http");
        }
        Ok(Self { client, name: name.clone(), base, authorization: Mutex::default() })
    }

    fn get(&self, kind: &str, name: &str) -> Result<Response> {
        let url = format!("{}{}/{kind}/{name}", self.base, self.name.repository());
        let request = || {
            let request = self.client.get(&url).header(ACCEPT, MANIFEST_TYPES);
            let sent = self.authorization.lock().unwrap_or_else(PoisonError::into_inner).clone();
            send(request, sent.as_deref())
        };
        let mut answer = request()?;
        // At any request, since a token may expire during a long pull. A host that the registry
        // redirects to is not the one that the login is for.
        if answer.status() == StatusCode::UNAUTHORIZED
            && answer.url().origin() == self.base.origin()
        {
            let headers = answer.headers().get_all(WWW_AUTHENTICATE).iter();
            if let Some(challenge) = headers.flat_map(|it| it.to_str()).find_map(Challenge::parse) {
                *self.authorization.lock().unwrap_or_else(PoisonError::into_inner) =
                    self.meet(challenge)?;
                answer = request()?;
            }
        }
        self.accept(answer)
    }

    /// The `Authorization` that a challenge asks for.
    fn meet(&self, challenge: Challenge) -> Result<Option<String>> {
        let login = auth::login(self.name.registry())?;
        let Challenge::Bearer { realm, service } = challenge else { return Ok(login) };
        let realm = Url::parse(&realm).cannot("use the registry's token service")?;
        if realm.scheme() != "https" && !(is_loopback(&realm) && is_loopback(&self.base)) {
            return Err(Error::refused(format!(
                "the registry's token service {realm} is not HTTPS"
            )));
        }
        let scope = format!("repository:{}:pull", self.name.repository());
        let request = self.client.get(realm).query(&[("scope", Some(scope)), ("service", service)]);
        let answer = document(self.accept(send(request, login.as_deref())?)?, "the token")?;
        let answer: Value = parse(&answer, "the registry's token")?;
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        Ok(token.map(|token| format!("Bearer {token}")))
    }

    fn accept(&self, answer: Response) -> Result<Response> {
        let status = answer.status();
        let host = self.name.registry();
        if status.is_success() {
            return Ok(answer);
        }
        let body: Value = serde_json::from_reader(answer.take(16 << 10)).unwrap_or_default();
        let reason = body["errors"][0]["message"].as_str().map(|it| format!(": {}", printable(it)));
        let message = format!("{host} answered {status}{}", reason.unwrap_or_default());
        Err(match status {
            StatusCode::NOT_FOUND => Error::new(ErrorKind::NotFound, message),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Error::refused(message).with_help(format!(
                    "check the name, or log in with `skopeo login {host}`, or podman's or docker's"
                ))
            }
            _ => Error::failed(message),
        })
    }
}

impl Source for Registry {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.get("blobs", blob.digest.as_deref().unwrap_or_default())?))
    }

    fn open_manifest(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.get("manifests", blob.digest.as_deref().unwrap_or_default())?))
    }
}

fn send(mut request: RequestBuilder, authorization: Option<&str>) -> Result<Response> {
    if let Some(authorization) = authorization {
        request = request.header(AUTHORIZATION, authorization);
    }
    request.send().map_err(|error| {
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let host = error.url().map_or("the registry", Url::authority);
        Error::failed(format!("cannot reach {host}: {cause}")).caused_by(error)
    })
}
