//! Keeps the user's own builds of local source from the roles that judge the source.
//!
//! Such a build may be stale, and its files lie among the downloads, which the Developer can replace.
//! A mount would cover them too, but the tool could then rename nothing into that directory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::{CacheUser, Purpose};
use crate::Result;
use crate::error::Context;
use crate::policy::caches::Cache;
use crate::store::{Store, layout};

/// Overlay layers that make each such directory empty. The second has a file in its place, at which
/// the kernel stops merging, and the first has an empty directory again.
pub(super) fn layers(user: &CacheUser, store: &Path, cache: &Cache) -> Result<Vec<PathBuf>> {
    let seed = user.seed(cache).filter(|_| !user.role.writes_project());
    let builds = seed.map(|seed| cache.builds_in(&seed)).unwrap_or_default();
    if builds.is_empty() {
        return Ok(Vec::new());
    }
    let workspace = &user.scope.workspace;
    let outputs = layout::outputs_of(store, workspace);
    let directories = outputs.join("cover-directories");
    let files = outputs.join("cover-files");
    if user.purpose == Purpose::Run {
        Store::open(store)?.create_for_workspace(&outputs, workspace)?;
        for build in builds {
            let directory = directories.join(&build);
            fs::create_dir_all(&directory).cannot_at("create", &directory)?;
            let file = files.join(&build);
            let parent = file.parent().unwrap_or(&files);
            fs::create_dir_all(parent).cannot_at("create", parent)?;
            File::options().create(true).append(true).open(&file).cannot_at("create", &file)?;
        }
    }
    Ok(vec![directories, files])
}
