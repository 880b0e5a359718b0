//! Trades a refresh token for new tokens, as in section 6 of RFC 6749.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::gemini;
use super::service::{Body, Client, Service};
use crate::http;

const TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST: u64 = 1 << 20;

/// Each part is read by itself, so that a fault in one does not lose a rotated token.
pub(super) struct Issued {
    pub(super) access: Option<String>,
    pub(super) life: Option<Duration>,
    pub(super) refresh: Option<String>,
    pub(super) refresh_life: Option<Duration>,
    pub(super) id: Option<String>,
}

/// An error quotes nothing of the answer, which could hold a token.
pub(super) fn ask(service: &Service, client: Option<&str>, token: &str) -> Result<Issued, String> {
    let mut fields: BTreeMap<&str, String> = BTreeMap::new();
    fields.insert("grant_type", "refresh_token".into());
    fields.insert("refresh_token", token.into());
    fields.extend(service.resource.map(|resource| ("resource", resource.into())));
    let client = match (&service.client, client) {
        (Client::InGemini, _) => {
            let installed = gemini::client()?;
            fields.insert("client_secret", installed.secret);
            installed.id
        }
        (_, Some(id)) => id.into(),
        (Client::Public(id), None) => (*id).into(),
        (Client::InFile, None) => return Err("the file names no `clientId`".into()),
    };
    fields.insert("client_id", client);
    let (kind, body) = match service.body {
        Body::Json => ("application/json", json!(fields).to_string()),
        Body::Form => (
            "application/x-www-form-urlencoded",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish(),
        ),
    };

    let url = Url::parse(service.token_url).expect("the tests use every service");
    let client = reqwest::blocking::ClientBuilder::from(http::client_for_secret(&url));
    let client = client.timeout(TIMEOUT).build().map_err(|error| http::setup_failure(&error))?;
    let request = client.post(url).header(CONTENT_TYPE, kind).header(ACCEPT, "application/json");
    let answer = request.body(body).send().map_err(|error| http::causes(&error))?;
    if !answer.status().is_success() {
        return Err(format!("{} answered {}", service.token_url, answer.status()));
    }
    let answer: Value = serde_json::from_reader(answer.take(LARGEST)).unwrap_or_default();
    let text = |name: &str| answer[name].as_str().filter(|it| !it.is_empty()).map(Into::into);
    let life = |name: &str| answer[name].as_f64().map(|it| Duration::from_secs((it as u32).into()));
    Ok(Issued {
        access: text("access_token"),
        life: life("expires_in"),
        refresh: text("refresh_token"),
        refresh_life: life("refresh_token_expires_in"),
        id: text("id_token"),
    })
}
