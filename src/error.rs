//! The one error type: a kind for programs, and a cause and a way out for people.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::{printable, printable_lines};

/// A result whose error is Coldroom's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

type AnyError = dyn std::error::Error + Send + Sync;

/// What sort of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, name or value is malformed, or past a stated limit.
    Invalid,
    /// A well-formed request breaks a rule, such as a policy that lets the Tester write.
    Refused,
    /// This host cannot apply a protection or a limit.
    Unsupported,
    /// No candidate, run, sandbox, receipt or key has that name.
    NotFound,
    /// Stored data does not match its hash or signature.
    Corrupt,
    /// The system, or a program that Coldroom called, failed.
    Failed,
}

/// The argument of a call that an error is about, where its kind cannot tell a program that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Argument {
    /// The user that a command was to run as.
    User,
    /// A path inside the sandbox.
    Path,
}

/// Why Coldroom refused or failed. A command that fails inside a sandbox is not an error.
///
/// Its message is complete, and includes that of its [`source`](std::error::Error::source). Where a
/// system call failed, the source is a [`std::io::Error`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    location: Option<String>,
    help: Option<String>,
    argument: Option<Argument>,
    cause: Option<Cause>,
}

// The cause is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        let details =
            Details { kind, message, location: None, help: None, argument: None, cause: None };
        Self(Box::new(details))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Names the way out.
    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Keeps `cause` as the source. The message stays as it is.
    pub(crate) fn caused_by(mut self, cause: impl Into<Box<AnyError>>) -> Self {
        self.0.cause = Some(Cause::new(cause.into()));
        self
    }

    pub(crate) fn about(mut self, argument: Argument) -> Self {
        self.0.argument = Some(argument);
        self
    }

    /// Gives "`context`: `cause`". One of Coldroom's own errors keeps its kind and its help.
    fn wrapping(context: &str, cause: Box<AnyError>) -> Self {
        let error = match cause.downcast_ref::<Self>() {
            Some(own) => {
                let message = format!("{context}: {}", own.message());
                Self(Box::new(Details { message, ..*own.0.clone() }))
            }
            None => Self::failed(format!("{context}: {cause}")),
        };
        error.caused_by(cause)
    }

    /// Carries the warnings of a run that ended with no report to hold them.
    pub(crate) fn with_warnings(mut self, warnings: &[String]) -> Self {
        self.0.message.extend(warnings.iter().map(|warning| format!("\nwarning: {warning}")));
        self
    }

    /// Points at the `file:line:column` where the user wrote the cause, if it was in a file.
    pub(crate) fn at(mut self, location: Option<String>) -> Self {
        self.0.location = self.0.location.or(location);
        self
    }

    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message alone, which may hold text that is not yet printable.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// The way out, where Coldroom knows one.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Messages quote names that a sandbox may have chosen.
        write!(f, "{}", printable_lines(&self.0.message))?;
        if let Some(location) = &self.0.location {
            write!(f, "\n  --> {}", printable(location))?;
        }
        if let Some(help) = &self.0.help {
            write!(f, "\nhelp: {}", printable_lines(help))?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0.cause.as_ref()?.0)
    }
}

/// An error's source. Serialised, it keeps its words and its errno, and so do its own sources.
#[derive(Debug, Clone)]
struct Cause(Arc<AnyError>);

impl Cause {
    /// An errno becomes an `io::Error`, so that a caller needs no crate to read it.
    fn new(error: Box<AnyError>) -> Self {
        let from_rustix = error.downcast_ref::<rustix::io::Errno>().map(|e| e.raw_os_error());
        let from_nix = error.downcast_ref::<nix::errno::Errno>().map(|&errno| errno as i32);
        match from_rustix.or(from_nix) {
            Some(errno) => Self(Arc::new(io::Error::from_raw_os_error(errno))),
            None => Self(error.into()),
        }
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        StoredCause::of(&*self.0).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Cause {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        StoredCause::deserialize(from).map(StoredCause::into_cause)
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct StoredCause {
    message: String,
    errno: Option<i32>,
    cause: Option<Cause>,
}

impl StoredCause {
    fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        Self {
            message: error.to_string(),
            errno: error.downcast_ref().and_then(io::Error::raw_os_error),
            cause: error.source().map(|source| Self::of(source).into_cause()),
        }
    }

    fn into_cause(self) -> Cause {
        match self.errno {
            Some(errno) => Cause(Arc::new(io::Error::from_raw_os_error(errno))),
            None => Cause(Arc::new(self)),
        }
    }
}

impl fmt::Display for StoredCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StoredCause {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.cause.as_ref()?.0)
    }
}

/// Says what Coldroom was doing when the system or a library failed.
pub(crate) trait Context<T> {
    /// Gives "cannot `action`: cause".
    fn cannot(self, action: &str) -> Result<T>;

    /// Gives "cannot `action` `path`: cause".
    fn cannot_at(self, action: &str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<Box<AnyError>>> Context<T> for Result<T, E> {
    fn cannot(self, action: &str) -> Result<T> {
        self.map_err(|cause| Error::wrapping(&format!("cannot {action}"), cause.into()))
    }

    fn cannot_at(self, action: &str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| {
            let context = format!("cannot {action} {}", printable(path.as_ref()));
            Error::wrapping(&context, cause.into())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    fn errno_of(error: &dyn std::error::Error) -> Option<i32> {
        error.source()?.downcast_ref::<io::Error>()?.raw_os_error()
    }

    #[test]
    fn an_errno_from_any_crate_is_an_io_error() {
        let errors = [
            Err::<(), _>(io::Error::from_raw_os_error(libc::EACCES)).cannot("open"),
            Err(rustix::io::Errno::ACCESS).cannot("open"),
            Err(nix::errno::Errno::EACCES).cannot("open"),
        ];
        for error in errors.map(Result::unwrap_err) {
            assert_eq!(errno_of(&error), Some(libc::EACCES), "{error}");
        }
    }

    #[test]
    fn context_keeps_the_kind_and_the_help_and_serde_keeps_every_source() {
        let cause = io::Error::from_raw_os_error(libc::EROFS);
        let inner = Error::refused("no").with_help("ask").caused_by(cause);
        let sent = Err::<(), _>(inner).cannot_at("write", "a").unwrap_err();
        let received: Error = serde_json::from_value(serde_json::json!(sent)).unwrap();
        let forwarded: Error = serde_json::from_value(serde_json::json!(received)).unwrap();
        for error in [sent, received, forwarded] {
            assert_eq!(error.to_string(), "cannot write a: no\nhelp: ask");
            assert_eq!(error.kind(), ErrorKind::Refused);
            assert_eq!(error.help(), Some("ask"));
            assert_eq!(errno_of(error.source().unwrap()), Some(libc::EROFS));
        }
    }

    #[test]
    fn an_error_that_was_stored_without_a_cause_is_read() {
        let stored = r#"{"kind": "corrupt", "message": "torn", "location": null, "help": null}"#;
        let error: Error = serde_json::from_str(stored).unwrap();
        assert!(error.kind() == ErrorKind::Corrupt && error.source().is_none());
    }
}
