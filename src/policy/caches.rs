//! Which package caches a sandbox has, and where, by `policies/caches.toml`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::draft::{Draft, Scope};
use super::host::{Host, ResolvedPath, overlap, rebase};
use super::{Access, HOME, Kind, Mount, Origin, Policy, Selection, wildcard};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cache {
    variable: Option<String>,
    default: PathBuf,
    #[serde(default)]
    part: PathBuf,
    #[serde(default)]
    pub(crate) markers: Vec<PathBuf>,
    /// Whether every sandbox sees the user's, as part of a toolchain.
    #[serde(default)]
    pub(crate) in_toolchain: bool,
    #[serde(default)]
    pub(crate) needs_write: bool,
    #[serde(default)]
    downloads: Vec<String>,
    #[serde(default)]
    builds: Vec<String>,
    #[serde(default)]
    pub(crate) is_output: bool,
}

/// A cache that is ready to be mounted.
pub(crate) struct OpenCache {
    pub(crate) name: String,
    pub(crate) cache: Cache,
    /// The user's own cache, if that is one of its layers.
    pub(crate) seed: Option<PathBuf>,
    pub(crate) kind: Kind,
    pub(crate) access: Access,
}

pub(crate) fn all() -> BTreeMap<String, Cache> {
    super::built_in(include_str!("../../policies/caches.toml"))
}

pub(super) fn add(draft: &mut Draft, caches: &[OpenCache]) {
    for open in caches {
        if let Some(target) = open.cache.target(draft) {
            let origin = Origin::Cache(open.name.clone());
            let mount = Mount::new(target, open.kind.clone(), open.access, origin);
            draft.mounts.insert(Mount { shows: open.seed.clone(), ..mount });
        }
    }
}

impl Cache {
    /// The directories of the user's cache that hold builds of local source, relative to it.
    pub(crate) fn builds_in(&self, seed: &Path) -> Vec<PathBuf> {
        if self.builds.is_empty() {
            return Vec::new();
        }
        let found = wildcard::paths_in(seed, &self.builds).into_iter().filter(|path| path.exists());
        found.map(|path| rebase(&path, seed, "".as_ref())).collect()
    }

    /// What other roles get of the Developer's additions.
    pub(crate) fn shared(&self) -> Selection {
        Selection::everything_in(&self.downloads)
    }

    /// Where the tool looks inside, unless the policy has put something else there.
    fn target(&self, draft: &Draft) -> Option<PathBuf> {
        let named = self.variable.as_ref().and_then(|name| draft.env.get(OsStr::new(name)));
        let directory = named.map_or_else(|| Path::new(HOME).join(&self.default), PathBuf::from);
        if directory.is_relative() {
            return None;
        }
        let target = draft.mounts.resolve(&directory.join(&self.part)).ok()?.real;
        let mount = draft.mounts.deciding(&target);
        let is_free = match (&mount.kind, &mount.origin) {
            (Kind::Tmpfs { .. }, _) => mount.access == Access::Write,
            (Kind::Bind { .. }, Origin::Toolchain(_)) => mount.target == target,
            _ => false,
        };
        is_free.then_some(target)
    }

    /// The user's own cache, if it may be shown. What is hidden inside it is left to the guards.
    pub(crate) fn seed(&self, host: &Host, scope: &Scope, policy: &Policy) -> Option<PathBuf> {
        let named = self.variable.as_ref().and_then(|name| host.var(name)).map(PathBuf::from);
        let directory = named.or_else(|| host.in_home(&self.default))?;
        let seed = scope.safe_to_show(host, &directory.join(&self.part))?.real;
        if policy.image.is_some() || !seed.is_dir() || overlap(&seed, &scope.workspace) {
            return None;
        }
        let mut hidden =
            policy.hide.iter().flat_map(|path| ResolvedPath::of(&scope.workspace.join(path)));
        (!hidden.any(|hidden| seed.starts_with(hidden.real))).then_some(seed)
    }
}
