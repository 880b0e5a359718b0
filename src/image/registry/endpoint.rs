//! One registry or mirror: single requests, and the authorization that they need.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use reqwest::blocking::{Client, ClientBuilder, RequestBuilder, Response};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RANGE, WWW_AUTHENTICATE};
use reqwest::{StatusCode, Url};
use serde_json::Value;

use super::mirrors::Place;
use super::retry::Fault;
use super::visit::Visit;
use crate::error::Context;
use crate::http::{self, is_loopback};
use crate::image::auth::{Challenge, Login};
use crate::image::blob::{self, parse};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// For an answer to start, and for each further piece of it.
const PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_VARIABLE: &str = "COLDROOM_REGISTRY_TIMEOUT";

pub(super) struct Endpoint {
    pub(super) place: Place,
    visit: Arc<Visit>,
    patience: Duration,
    /// Made at the first request, since most fallbacks get none.
    connection: OnceLock<Connection>,
    access: Mutex<Access>,
    has_answered: AtomicBool,
}

struct Connection {
    client: Client,
    /// The `/v2/` of the API.
    base: Url,
}

#[derive(Default)]
struct Access {
    authorization: Option<String>,
    /// Why a login that the user has was not used. It matters only if the registry refuses.
    trouble: Option<String>,
}

impl Endpoint {
    pub(super) fn new(place: Place, visit: Arc<Visit>) -> Result<Self> {
        Ok(Self {
            place,
            visit,
            patience: patience()?,
            connection: OnceLock::new(),
            access: Mutex::default(),
            has_answered: AtomicBool::new(false),
        })
    }

    pub(super) fn has_answered(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    /// A successful answer for a manifest or a blob, of which the bytes from `start` on are wanted.
    pub(super) fn get(&self, kind: &str, name: &str, start: u64) -> Result<Response, Fault> {
        let connection = self.connection()?;
        let url = format!("{}{}/{kind}/{name}", connection.base, self.place.name.repository());
        let mut has_renewed = false;
        loop {
            let mut request = connection.client.get(&url).header(ACCEPT, MANIFEST_TYPES);
            if start > 0 {
                request = request.header(RANGE, format!("bytes={start}-"));
            }
            let sent = self.access().authorization.clone();
            let answer = self.send(request, sent.as_deref())?;
            // At any request, since a token may expire during a long pull.
            let mut access = self.access();
            match challenge_in(&answer, &connection.base) {
                // Another download has renewed it meanwhile.
                Some(_) if access.authorization != sent => {}
                Some(challenge) if !has_renewed => {
                    self.meet(challenge, connection, &mut access)?;
                    has_renewed = true;
                }
                _ if answer.status().is_success() => return Ok(answer),
                _ => return Err(self.refusal(answer, &access)),
            }
        }
    }

    /// The whole body of an answer.
    pub(super) fn document(&self, answer: Response, what: &str) -> Result<Vec<u8>, Fault> {
        blob::document(answer, what).map_err(|error| match error.kind() {
            ErrorKind::Invalid => Fault::Final(error),
            _ => Fault::passing(error),
        })
    }

    /// The fault for a body that did not arrive whole.
    pub(super) fn broke(&self, cause: &io::Error) -> Fault {
        let host = self.place.name.registry();
        Fault::passing(Error::failed(format!("the answer of {host} broke off: {}", root_of(cause))))
    }

    fn access(&self) -> MutexGuard<'_, Access> {
        self.access.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn connection(&self) -> Result<&Connection> {
        if let Some(connection) = self.connection.get() {
            return Ok(connection);
        }
        let mut base = self.place.base.clone();
        // As with Docker, a registry on this machine may do without TLS unasked.
        let may_be_plain = self.place.is_insecure || is_loopback(&base);
        self.visit.check(&base)?;
        let client = self.visit.resolving(http::client()).redirect(self.visit.redirects());
        let mut builder = ClientBuilder::from(client).https_only(!may_be_plain);
        if is_loopback(&base) {
            builder = builder.no_proxy();
        }
        let client = builder.timeout(self.patience).build().cannot("set up HTTP")?;
        if may_be_plain && base.scheme() == "https" && client.get(base.clone()).send().is_err() {
            _ = base.set_scheme("http");
        }
        Ok(self.connection.get_or_init(|| Connection { client, base }))
    }

    /// Gets the `Authorization` that a challenge asks for.
    fn meet(
        &self,
        challenge: Challenge,
        connection: &Connection,
        access: &mut Access,
    ) -> Result<(), Fault> {
        let mut login = self.visit.login(&self.place.name)?;
        if connection.base.scheme() != "https" && !is_loopback(&connection.base) {
            let trouble = Some("no login is sent over plain HTTP".into());
            login = Login { trouble, ..Login::default() };
        }
        access.trouble = login.trouble.take();
        let Challenge::Bearer { realm, service } = challenge else {
            access.authorization = login.basic;
            return Ok(());
        };
        let realm = Url::parse(&realm).cannot("use the registry's token service")?;
        let has_secret = login.basic.is_some() || login.identity_token.is_some();
        let may_be_plain = (is_loopback(&realm) && is_loopback(&connection.base))
            || (self.place.is_insecure && !has_secret);
        if realm.scheme() != "https" && !may_be_plain {
            let message = format!("the registry's token service {realm} is not HTTPS");
            return Err(Error::refused(message).into());
        }
        let mut fields =
            vec![("scope", format!("repository:{}:pull", self.place.name.repository()))];
        fields.extend(service.map(|service| ("service", service)));
        let answer = match login.identity_token {
            Some(token) => self.exchange(realm, fields, token)?,
            None => {
                self.send(connection.client.get(realm).query(&fields), login.basic.as_deref())?
            }
        };
        if !answer.status().is_success() {
            return Err(self.refusal(answer, access));
        }
        let answer: Value = parse(&self.document(answer, "the token")?, "the registry's token")?;
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        access.authorization = token.map(|token| format!("Bearer {token}"));
        Ok(())
    }

    /// OAuth 2's refresh grant. A redirect would take the body along, so none is followed.
    fn exchange(
        &self,
        realm: Url,
        fields: Vec<(&str, String)>,
        identity_token: String,
    ) -> Result<Response, Fault> {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .append_pair("grant_type", "refresh_token")
            .append_pair("client_id", "coldroom")
            .append_pair("refresh_token", &identity_token)
            .finish();
        let client = self.visit.resolving(http::client_for_secret(&realm));
        let client = ClientBuilder::from(client).timeout(self.patience);
        let request = client.build().cannot("set up HTTP")?.post(realm).body(form);
        self.send(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded"), None)
    }

    fn send(
        &self,
        mut request: RequestBuilder,
        authorization: Option<&str>,
    ) -> Result<Response, Fault> {
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let (client, request) = request.build_split();
        if let Ok(request) = &request {
            self.visit.check(request.url())?;
        }
        let sent = request.and_then(|request| client.execute(request));
        if !sent.as_ref().is_err_and(|error| error.is_connect() || error.is_timeout()) {
            self.has_answered.store(true, Ordering::Relaxed);
        }
        sent.map_err(|error| {
            let is_final = error.is_builder() || error.is_redirect();
            let host = error.url().map_or("the registry", Url::authority);
            let message = format!("cannot reach {host}: {}", root_of(&error));
            let error = Error::failed(message).caused_by(error);
            if is_final { Fault::Final(error) } else { Fault::passing(error) }
        })
    }

    fn refusal(&self, answer: Response, access: &Access) -> Fault {
        let status = answer.status();
        let retry_after = http::retry_after(answer.headers());
        let host = self.place.name.registry();
        let body: Value = serde_json::from_reader(answer.take(16 << 10)).unwrap_or_default();
        let reason = body["errors"][0]["message"].as_str().map(|it| format!(": {}", printable(it)));
        let message = format!("{host} answered {status}{}", reason.unwrap_or_default());
        match status.as_u16() {
            404 => Error::new(ErrorKind::NotFound, message).into(),
            401 | 403 => {
                let usual = format!(
                    "check the name, or log in with `skopeo login {host}`, or podman's or docker's"
                );
                Error::refused(message).with_help(access.trouble.clone().unwrap_or(usual)).into()
            }
            408 | 429 | 500 | 502..=599 => {
                Fault::Passing { error: Error::failed(message), retry_after }
            }
            _ => Error::failed(message).into(),
        }
    }
}

/// A host that the registry redirects to is not the one that the login is for.
fn challenge_in(answer: &Response, registry: &Url) -> Option<Challenge> {
    if answer.status() != StatusCode::UNAUTHORIZED || answer.url().origin() != registry.origin() {
        return None;
    }
    let headers = answer.headers().get_all(WWW_AUTHENTICATE).iter();
    headers.flat_map(|header| header.to_str()).find_map(Challenge::parse)
}

fn patience() -> Result<Duration> {
    let Some(text) = std::env::var_os(PATIENCE_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(PATIENCE);
    };
    let time = text.to_str().and_then(|text| humantime::parse_duration(text.trim()).ok());
    time.filter(|time| !time.is_zero() && time.as_secs() <= 24 * 60 * 60).ok_or_else(|| {
        Error::invalid(format!("{PATIENCE_VARIABLE} is `{}`", printable(&text)))
            .with_help("write a time of up to a day, such as 30s or 5m")
    })
}

/// The innermost cause. The others say only that a request failed.
fn root_of(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |cause| cause.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
