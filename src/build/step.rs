//! What a build does, as plain data with every variable replaced.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::settings::Settings;

/// The stages that the target needs, each after those that it uses. The last is the target.
pub(super) struct Plan {
    pub(super) stages: Vec<Stage>,
    pub(super) warnings: Vec<String>,
}

pub(super) struct Stage {
    /// Its place in the Dockerfile.
    pub(super) index: usize,
    pub(super) base: Origin,
    /// The first is its `FROM`.
    pub(super) steps: Vec<Step>,
    pub(super) settings: Settings,
}

/// A root file system to start from, or to copy from.
#[derive(Debug, Clone)]
pub(super) enum Origin {
    Scratch,
    /// By its place in the Dockerfile.
    Stage(usize),
    Image(String),
}

pub(super) struct Step {
    pub(super) location: Option<String>,
    pub(super) text: String,
    /// What it does to the files, and the configuration that it has then.
    pub(super) change: Option<(Change, Settings)>,
}

pub(super) enum Change {
    Run(Run),
    Copy(Copy),
    MakeWorkdir,
}

#[derive(Serialize)]
pub(super) struct Run {
    pub(super) command: Vec<String>,
    /// A here-document that starts with `#!`, which the command runs as a file.
    pub(super) script: Option<String>,
    /// The stage's `ARG`s.
    pub(super) variables: BTreeMap<String, String>,
    /// The predefined proxy arguments, which are no part of the cache's key.
    #[serde(skip)]
    pub(super) proxies: BTreeMap<String, String>,
    pub(super) has_network: bool,
    /// Directories that are empty at the start, and are left out of the image.
    pub(super) temporary: Vec<PathBuf>,
}

pub(super) struct Copy {
    /// With none, the context.
    pub(super) from: Option<Origin>,
    pub(super) sources: Vec<Source>,
    /// From the image's root.
    pub(super) destination: PathBuf,
    /// Whether the destination was written as a directory.
    pub(super) is_into_directory: bool,
    pub(super) owner: Option<String>,
    pub(super) mode: Option<super::mode::Mode>,
    pub(super) unpacks: bool,
}

pub(super) enum Source {
    Pattern(String),
    Text { name: String, content: String },
}
