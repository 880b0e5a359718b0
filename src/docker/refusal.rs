//! An error in Docker's format.

use axum::http::StatusCode;

use crate::text::printable_lines;
use crate::{Error, ErrorKind};

/// A message quotes its request, which may be a megabyte long.
const LONGEST: usize = 2000;

pub(super) type Answer<T> = Result<T, Refusal>;

#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    /// It is safe to print.
    pub(super) message: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl AsRef<str>) -> Self {
        Self { status, message: shown(message.as_ref()) }
    }

    pub(super) fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn forbidden(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub(super) fn not_found(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(super) fn conflict(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub(super) fn unsupported(what: &str) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, format!("Coldroom does not support {what}"))
    }

    pub(super) fn too_many(kind: &str, most: usize) -> Self {
        Self::forbidden(format!("this engine has its most of {most} {kind}: remove some first"))
    }
}

/// Text that a client had a part in, for a terminal.
pub(super) fn shown(text: &str) -> String {
    printable_lines(&text[..text.floor_char_boundary(LONGEST)])
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Corrupt => {
                StatusCode::BAD_REQUEST
            }
            ErrorKind::Refused => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::failed(refusal.message)
    }
}
