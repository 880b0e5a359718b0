//! One mount of a sandbox, and why it is there.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) use coldroom_jail::{Access, Kind, Upper};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::units::Size;

#[derive(Debug, Clone)]
pub(crate) struct Mount {
    pub(crate) target: PathBuf,
    pub(crate) kind: Kind,
    pub(crate) access: Access,
    pub(crate) origin: Origin,
    /// The path of the user's that this shows, live or as a copy. A guard on it holds here too.
    pub(crate) shows: Option<PathBuf>,
    /// Directories beneath the target that cannot be renamed or removed.
    pub(crate) pins: BTreeSet<PathBuf>,
}

/// What asked for a mount. Printed, it is the `rule` of `explain` and of a violation.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Origin {
    Image,
    Scratch,
    Toolchain(String),
    Cache(String),
    /// A file that Coldroom writes for an agent CLI.
    Agent,
    /// A copy of part of the user's setup for an agent CLI.
    Setup,
    /// It came along beneath a mount that a container borrowed, so the jail does not make it.
    Carried(String),
    /// One that no decision depends on, in words for a person.
    Other(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image => f.write_str("the image"),
            Self::Scratch => f.write_str("a scratch folder"),
            Self::Toolchain(name) => write!(f, "the {name} toolchain"),
            Self::Cache(name) => write!(f, "the {name} cache"),
            Self::Agent => f.write_str("the agent's own file"),
            Self::Setup => f.write_str("a copy of your setup"),
            Self::Carried(words) | Self::Other(words) => f.write_str(words),
        }
    }
}

impl From<&str> for Origin {
    fn from(words: &str) -> Self {
        Self::Other(words.into())
    }
}

impl From<String> for Origin {
    fn from(words: String) -> Self {
        Self::Other(words)
    }
}

impl Mount {
    pub(crate) fn new(
        target: impl Into<PathBuf>,
        kind: Kind,
        access: Access,
        origin: impl Into<Origin>,
    ) -> Self {
        let target = target.into();
        let shows = matches!(kind, Kind::System | Kind::Device).then(|| target.clone());
        Self { target, kind, access, origin: origin.into(), shows, pins: BTreeSet::new() }
    }

    /// One of Coldroom's own directories or files, at another path inside.
    pub(crate) fn own(host: &Path, inside: PathBuf, access: Access) -> Self {
        // A path that cannot be resolved fails when it is mounted, with the cause.
        let source = host.canonicalize().unwrap_or_else(|_| host.to_owned());
        Self::new(inside, Kind::Bind { source }, access, "Coldroom's own folder")
    }

    /// A generated file. It is as writable as the directory that holds it.
    pub(crate) fn file(
        target: impl Into<PathBuf>,
        content: impl Into<Vec<u8>>,
        origin: impl Into<Origin>,
    ) -> Self {
        Self::new(target, Kind::File { content: content.into() }, Access::Write, origin)
    }

    pub(crate) fn showing(self, host: impl Into<PathBuf>) -> Self {
        Self { shows: Some(host.into()), ..self }
    }

    /// Whether this is the user's own path, and not a copy: a change on one side shows on the other.
    pub(crate) fn is_live(&self) -> bool {
        match &self.kind {
            Kind::System | Kind::Device => true,
            Kind::Bind { source } => self.shows.as_ref() == Some(source),
            _ => false,
        }
    }

    /// Whether a command can change the user's files through this mount.
    pub(crate) fn writes_to_host(&self) -> bool {
        self.is_live() && self.access == Access::Write && self.kind != Kind::Device
    }

    /// The host directories that hold what this mount shows, the topmost first.
    pub(crate) fn layers(&self) -> Vec<PathBuf> {
        match &self.kind {
            Kind::System | Kind::Device => vec![self.target.clone()],
            Kind::Bind { source } => vec![source.clone()],
            Kind::Overlay { layers, upper: Some(Upper::Disk(upper)) } => {
                [upper.join(Upper::CHANGES)].into_iter().chain(layers.clone()).collect()
            }
            Kind::Overlay { layers, .. } => layers.clone(),
            _ => Vec::new(),
        }
    }

    /// The host path that a reader of `explain` should know is behind this mount.
    pub(crate) fn source(&self) -> Option<&Path> {
        match (&self.kind, &self.origin) {
            (Kind::Bind { source }, _) => Some(source),
            (Kind::Overlay { .. }, Origin::Cache(_)) => self.shows.as_deref(),
            _ => None,
        }
    }
}

/// JSON has no bytes, so a path that is not UTF-8 is written with replacement characters.
impl Serialize for Mount {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let kind = match self.kind {
            Kind::System => "system",
            Kind::Bind { .. } | Kind::Volume { .. } | Kind::Borrowed { .. } => "bind",
            Kind::Device => "device",
            Kind::Tmpfs { .. } => "tmpfs",
            Kind::Overlay { .. } => "overlay",
            Kind::Proc => "proc",
            Kind::Terminals => "terminals",
            Kind::File { .. } => "file",
            Kind::Link { .. } => "link",
            Kind::Protected => "protected",
            Kind::Hidden => "hidden",
        };
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("target", &self.target.to_string_lossy())?;
        map.serialize_entry("kind", kind)?;
        if let Some(source) = self.source() {
            map.serialize_entry("source", &source.to_string_lossy())?;
        }
        match &self.kind {
            Kind::Tmpfs { size } => map.serialize_entry("size", &size.map(Size))?,
            Kind::Link { to } => map.serialize_entry("to", &to.to_string_lossy())?,
            _ => {}
        }
        map.serialize_entry("access", &self.access)?;
        map.serialize_entry("rule", &self.origin.to_string())?;
        map.end()
    }
}
