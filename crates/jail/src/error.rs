//! Why a jail could not be made.

use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::step::Step;

/// A result whose error is the jail's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a jail could not be made. Messages quote paths as they are, so escape them for a terminal.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant is")]
pub enum Error {
    #[error("cannot {step}{}: {errno}", after_a_space(path.as_deref()))]
    Refused {
        step: Step,
        path: Option<PathBuf>,
        #[source]
        errno: Errno,
    },
    #[error("cannot {action}{}: {source}", after_a_space(path.as_deref()))]
    Io { action: &'static str, path: Option<PathBuf>, source: io::Error },
    #[error("the sandbox died while it was being set up")]
    Died,

    #[error("this kernel's Landlock, ABI {0}, is too old")]
    OldLandlock(u32),
    #[error("cannot make Landlock's rules: {0}")]
    Landlock(#[from] landlock::RulesetError),
    #[error("cannot compile the seccomp filter: {0}")]
    Filter(#[from] seccompiler::BackendError),

    #[error("only root may use {}, and the command is never root", .0.display())]
    DeviceOfRoot(PathBuf),
    #[error(
        "cannot make an idmapped mount of {}, which a sandbox started by root needs: {errno}",
        path.display()
    )]
    NoIdmap {
        path: PathBuf,
        #[source]
        errno: Errno,
    },

    #[error("the {0} limit cannot be enforced: no mounted cgroup has the {0} controller")]
    NoController(&'static str),
    #[error("the {} limit cannot be enforced: {source}", controllers.join(" and "))]
    Unenforceable { controllers: Vec<&'static str>, cgroup_version: u8, source: Box<Error> },
    #[error("the cgroup {} is not delegated to this user", .0.display())]
    CgroupNotDelegated(PathBuf),
    #[error("the cgroup {} was not given the {controller} controller", group.display())]
    CgroupLacksController { group: PathBuf, controller: &'static str },
    #[error("the cgroup {} holds other processes", .0.display())]
    CgroupShared(PathBuf),
    #[error("{source}, and a group elsewhere would escape {}", limit.display())]
    WouldEscapeLimit { limit: PathBuf, source: Box<Error> },
    #[error("systemd gave no scope: {0}")]
    NoScope(String),
    #[error("this host swaps, and its kernel does not count swap by cgroup")]
    SwapNotCounted,
}

impl Error {
    pub(crate) fn refused(step: Step, errno: Errno) -> Self {
        Self::Refused { step, path: None, errno }
    }
}

fn after_a_space(path: Option<&Path>) -> String {
    path.map_or(String::new(), |path| format!(" {}", path.display()))
}

/// Says what was being done when an ordinary file or descriptor failed.
pub(crate) trait Context<T> {
    fn cannot(self, action: &'static str) -> Result<T>;

    fn cannot_at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: &'static str) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: None, source: source.into() })
    }

    fn cannot_at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| {
            let path = Some(path.as_ref().to_owned());
            Error::Io { action, path, source: source.into() }
        })
    }
}
