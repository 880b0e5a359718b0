//! An OpenTelemetry collector, as the standard variables name it.

use std::io::Read;
use std::time::Duration;

use reqwest::blocking::{Client, ClientBuilder};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::error::Context;
use crate::report::timeline::answer;
use crate::{Error, Result, http};

const TIMEOUT_MS: u64 = 10_000;
/// The statuses after which OTLP has a client try again.
const PASSING: [u16; 4] = [429, 502, 503, 504];

pub(super) struct Collector {
    url: Url,
    headers: HeaderMap,
    timeout: Duration,
    pub(super) resource: Vec<(String, String)>,
}

pub(super) enum Failure {
    /// With the wait that the collector asked for, which may be zero.
    Passing(Error, Duration),
    Final(Error),
}

impl Collector {
    /// No error quotes a value, since these may hold keys.
    pub(super) fn from_env() -> Result<Option<Self>> {
        let has = |name, word: &str| {
            variable(name)
                .map(|list| list.split(',').any(|it| it.trim().eq_ignore_ascii_case(word)))
        };
        if has("OTEL_SDK_DISABLED", "true") == Some(true)
            || has("OTEL_TRACES_EXPORTER", "otlp") == Some(false)
        {
            return Ok(None);
        }
        let own = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
        let is_whole = own.is_some();
        let Some(url) = own.or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT")) else {
            return Ok(None);
        };
        let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.ok_or_else(|| {
            Error::invalid("the OTLP endpoint is not an http:// or https:// URL")
                .with_help("set OTEL_EXPORTER_OTLP_ENDPOINT like http://localhost:4318")
        })?;
        if !is_whole {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        if setting("PROTOCOL").is_some_and(|protocol| protocol.eq_ignore_ascii_case("grpc")) {
            return Err(Error::unsupported("traces are sent over HTTP, and not over gRPC")
                .with_help("set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, and name the collector's HTTP port"));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in pairs(setting("HEADERS")) {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let wrong = || Error::invalid("the OTLP headers are not like `NAME=VALUE,NAME=VALUE`");
            headers.extend([header.ok_or_else(wrong)?]);
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        let timeout = setting("TIMEOUT").and_then(|it| it.parse().ok()).filter(|&it| it > 0);
        let timeout = Duration::from_millis(timeout.unwrap_or(TIMEOUT_MS).min(600_000));
        let mut resource = pairs(variable("OTEL_RESOURCE_ATTRIBUTES"));
        resource.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name)));
        Ok(Some(Self { url, headers, timeout, resource }))
    }

    pub(super) fn client(&self) -> Result<Client> {
        let client = ClientBuilder::from(http::client_for_secret(&self.url)).timeout(self.timeout);
        client.build().map_err(|error| http::setup_failure(&error)).cannot("start the exporter")
    }

    pub(super) fn send(&self, client: &Client, request: &[u8]) -> Result<(), Failure> {
        let origin = self.url.origin().ascii_serialization();
        let failed = |why| Error::failed(format!("cannot send traces to {origin}: {why}"));
        let post =
            client.post(self.url.clone()).headers(self.headers.clone()).body(request.to_vec());
        let response = post.send().map_err(|error| {
            Failure::Passing(failed(http::causes(&error.without_url())), Duration::ZERO)
        })?;
        let status = response.status();
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
        let wait = http::retry_after(response.headers()).unwrap_or_default();
        let error = failed(format!("it answered {status}"));
        match status.as_u16() {
            200..300 => {
                let mut body = Vec::new();
                // The spans may have arrived, and must not be sent twice.
                response.take(answer::LARGEST).read_to_end(&mut body).map_err(|error| {
                    Failure::Final(failed(format!("its answer broke off: {error}")))
                })?;
                answer::refusal(&content_type, &body)
                    .map_or(Ok(()), |why| Err(Failure::Final(failed(why))))
            }
            code if PASSING.contains(&code) => Err(Failure::Passing(error, wait)),
            _ => Err(Failure::Final(error)),
        }
    }
}

/// An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// That for traces, or else that for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// A list like `a=1,b=two%20words`. Unlike in a form, `+` and `&` stand for themselves.
fn pairs(list: Option<String>) -> Vec<(String, String)> {
    let form = list.unwrap_or_default().replace('+', "%2B").replace('&', "%26").replace(',', "&");
    let pairs = url::form_urlencoded::parse(form.as_bytes());
    pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}
