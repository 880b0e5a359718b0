//! One request, as a handler that may block sees it.

use std::io::{self, Read, Seek};
use std::str::FromStr;
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;

use super::Slot;
use crate::docker::container::Container;
use crate::docker::engine::Engine;
use crate::docker::filters::{self, Filters};
use crate::docker::refusal::{Answer, Refusal};
use crate::error::Context;
use crate::image::limits::MAX_GIB;

/// As much as the kernel takes for the words and variables of a command.
const LARGEST_JSON: u64 = 2 << 20;
/// How much of a body that nobody wants is still read, so that its sender gets to the answer.
const MOST_DISCARDED: usize = 64 << 20;

pub(in crate::docker) struct Call {
    pub(in crate::docker) engine: Arc<Engine>,
    /// The object that the path names.
    pub(in crate::docker) id: String,
    pub(in crate::docker) query: Vec<(String, String)>,
    headers: HeaderMap,
    body: BodyReader,
    /// If the client asks to have the connection itself.
    pub(super) upgrade: Option<OnUpgrade>,
    pub(super) slot: Slot,
}

impl Call {
    pub(super) fn new(engine: Arc<Engine>, id: String, request: Request) -> Self {
        let (mut parts, body) = request.into_parts();
        let query = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let is_upgrade = parts.headers.get(header::UPGRADE).is_some_and(|to| to == "tcp");
        let (sender, pieces) = mpsc::channel(4);
        tokio::spawn(carry(body, sender));
        Self {
            engine,
            id,
            query: query.into_owned().collect(),
            body: BodyReader { pieces, piece: Bytes::new(), has_ended: false },
            upgrade: parts.extensions.remove::<OnUpgrade>().filter(|_| is_upgrade),
            slot: parts.extensions.remove().expect("each connection gives its requests a slot"),
            headers: parts.headers,
        }
    }

    pub(in crate::docker) fn container(&self) -> Answer<Arc<Container>> {
        self.engine.container(&self.id)
    }

    /// The values of a parameter that are not empty.
    pub(in crate::docker) fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let given = self.query.iter().filter(move |(name, value)| name == key && !value.is_empty());
        given.map(|(_, value)| value.as_str())
    }

    pub(in crate::docker) fn text<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.all(key).next()
    }

    pub(in crate::docker) fn required<'a>(&'a self, key: &'a str) -> Answer<&'a str> {
        self.text(key).ok_or_else(|| Refusal::invalid(format!("the parameter `{key}` is missing")))
    }

    pub(in crate::docker) fn flag(&self, key: &str) -> bool {
        self.text(key).is_some_and(filters::is_true)
    }

    pub(in crate::docker) fn number<T: FromStr>(&self, key: &str) -> Answer<Option<T>> {
        let invalid =
            |text| Refusal::invalid(format!("`{text}` is not a valid number for `{key}`"));
        self.text(key).map(|text| text.parse().map_err(|_| invalid(text))).transpose()
    }

    pub(in crate::docker) fn moment(&self, key: &str) -> Answer<Option<SystemTime>> {
        self.text(key).filter(|text| *text != "0").map(filters::moment).transpose()
    }

    pub(in crate::docker) fn filters(&self, known: &[&str]) -> Answer<Filters> {
        Filters::parse(self.text("filters").unwrap_or_default(), known)
    }

    pub(in crate::docker) fn header(&self, name: &str) -> &[u8] {
        self.headers.get(name).map_or(&[], |value| value.as_bytes())
    }

    /// The body, which is a JSON object or nothing.
    pub(in crate::docker) fn object(&mut self) -> Answer<Value> {
        let mut bytes = Vec::new();
        (&mut self.body)
            .take(LARGEST_JSON + 1)
            .read_to_end(&mut bytes)
            .cannot("read the request")?;
        if bytes.len() as u64 > LARGEST_JSON {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "a request's JSON may have at most 2 MiB",
            ));
        }
        if bytes.trim_ascii().is_empty() {
            bytes = b"null".into();
        }
        let object: Option<serde_json::Map<String, Value>> = serde_json::from_slice(&bytes)
            .map_err(|why| Refusal::invalid(format!("invalid JSON: {why}")))?;
        Ok(object.unwrap_or_default().into())
    }

    /// The body, in a file that counts towards what the engine has on disk.
    pub(in crate::docker) fn upload(&mut self) -> Answer<NamedTempFile> {
        const STEP: u64 = 16 << 20;
        let mut file = NamedTempFile::new_in(&self.engine.directory).cannot("store the request")?;
        for _ in 0..=(MAX_GIB << 30) / STEP {
            self.engine.check_room()?;
            if io::copy(&mut (&mut self.body).take(STEP), &mut file).cannot("store the request")?
                < STEP
            {
                file.rewind().cannot("store the request")?;
                return Ok(file);
            }
        }
        Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("an archive may have at most {MAX_GIB} GiB"),
        ))
    }
}

/// An empty piece is the end, so that a body that broke off is not taken for a whole one.
async fn carry(mut body: Body, pieces: mpsc::Sender<Bytes>) {
    let mut discarded = 0;
    while discarded < MOST_DISCARDED {
        let piece = match body.frame().await {
            None => {
                _ = pieces.send(Bytes::new()).await;
                return;
            }
            Some(Err(_)) => return,
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
        };
        if !piece.is_empty()
            && let Err(unwanted) = pieces.send(piece).await
        {
            discarded += unwanted.0.len();
        }
    }
}

struct BodyReader {
    pieces: mpsc::Receiver<Bytes>,
    piece: Bytes,
    has_ended: bool,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() && !self.has_ended {
            self.piece = self.pieces.blocking_recv().ok_or(io::ErrorKind::UnexpectedEof)?;
            self.has_ended = self.piece.is_empty();
        }
        let count = buffer.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
