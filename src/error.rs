//! The one error type: a kind for programs, and a cause and a way out for people.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A result whose error is Coldroom's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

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
    /// No candidate, run or sandbox has that name.
    NotFound,
    /// Stored data does not match its hash or signature.
    Corrupt,
    /// The system, or a program that Coldroom called, failed.
    Failed,
}

/// Why Coldroom refused or failed. A command that fails inside a sandbox is not an error.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    location: Option<String>,
    help: Option<String>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), location: None, help: None }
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
        self.help = Some(help.into());
        self
    }

    /// Carries the warnings of a run that ended with no report to hold them.
    pub(crate) fn with_warnings(mut self, warnings: &[String]) -> Self {
        self.message.extend(warnings.iter().map(|warning| format!("\nwarning: {warning}")));
        self
    }

    /// Points at the `file:line:column` where the user wrote the cause, if it was in a file.
    pub(crate) fn at(mut self, location: Option<String>) -> Self {
        self.location = self.location.or(location);
        self
    }

    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause alone, which may hold text that is not yet printable.
    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    /// The way out, where Coldroom knows one.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Messages quote names that a sandbox may have chosen.
        write!(f, "{}", crate::text::printable_lines(&self.message))?;
        if let Some(location) = &self.location {
            write!(f, "\n  --> {}", crate::text::printable(location))?;
        }
        if let Some(help) = &self.help {
            write!(f, "\nhelp: {}", crate::text::printable_lines(help))?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Says what Coldroom was doing when the system or a library failed.
pub(crate) trait Context<T> {
    /// Gives "cannot `action`: cause".
    fn cannot(self, action: &str) -> Result<T>;

    /// Gives "cannot `action` `path`: cause".
    fn cannot_at(self, action: &str, path: impl AsRef<std::path::Path>) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn cannot(self, action: &str) -> Result<T> {
        self.map_err(|cause| Error::failed(format!("cannot {action}: {cause}")))
    }

    fn cannot_at(self, action: &str, path: impl AsRef<std::path::Path>) -> Result<T> {
        self.map_err(|cause| {
            let path = crate::text::printable(path.as_ref());
            Error::failed(format!("cannot {action} {path}: {cause}"))
        })
    }
}
