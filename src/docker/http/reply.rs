//! The answers that are whole at once.

use std::fs::File;
use std::io::{self, Read, Seek};

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::docker::refusal::{Answer, Refusal};
use crate::error::Context;

pub(in crate::docker) type Reply = Answer<Response>;

pub(super) const JSON: &str = "application/json";

pub(in crate::docker) fn json(document: impl Into<Value>) -> Reply {
    Ok(with_status(StatusCode::OK, &document.into()))
}

pub(in crate::docker) fn created(document: Value) -> Reply {
    Ok(with_status(StatusCode::CREATED, &document))
}

pub(in crate::docker) fn status(code: StatusCode) -> Reply {
    Ok(code.into_response())
}

pub(in crate::docker) fn done() -> Reply {
    status(StatusCode::NO_CONTENT)
}

/// A tar, which is removed once it has been sent.
pub(in crate::docker) fn file(mut tar: NamedTempFile) -> Reply {
    tar.rewind().cannot("read the archive")?;
    let pieces = futures_util::stream::try_unfold(tar, |tar| async move {
        let read = tokio::task::spawn_blocking(move || {
            next_piece(tar.as_file()).map(|piece| (piece, tar))
        });
        io::Result::Ok(Some(read.await??).filter(|(piece, _)| !piece.is_empty()))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], Body::from_stream(pieces)).into_response())
}

fn next_piece(file: &File) -> io::Result<Bytes> {
    let mut piece = Vec::new();
    file.take(256 << 10).read_to_end(&mut piece).map(|_| piece.into())
}

fn with_status(code: StatusCode, document: &Value) -> Response {
    (code, [(header::CONTENT_TYPE, JSON)], format!("{document}\n")).into_response()
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        with_status(self.status, &serde_json::json!({"message": self.message}))
    }
}
