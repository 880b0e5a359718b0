//! Where everything is in a store. docs/store.md has the same as a table.
//!
//! These take a path and not a [`Store`](super::Store), since looking must not create one.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::CandidateId;

/// The names in a run's directory. A loop adds files of its own, which its records name.
pub(crate) mod run {
    pub(crate) const JOURNAL: &str = "journal.jsonl";
    pub(crate) const HEAD: &str = "head.json";
    pub(crate) const VIOLATIONS: &str = "violations.jsonl";
    pub(crate) const TIMELINE: &str = "timeline.jsonl";
    /// Why the timeline was not sent to a collector.
    pub(crate) const EXPORT_LOG: &str = "export.log";
}

/// The names in the directory of a run's checkpoints. Each checkpoint is named by its number.
pub(super) mod series {
    pub(crate) const SCOPE: &str = "scope";
    /// The listing that checkpoint 0 amends. Runs of one workspace share it by a hard link.
    pub(crate) const BASE: &str = "base";
    /// Locked while the run lasts. Its mtime is the last moment at which the run was seen alive.
    pub(crate) const ALIVE: &str = "alive";
    pub(crate) const FINISHED: &str = "finished";
    /// Marks a run that was killed, once what it left has been dealt with.
    pub(crate) const KILLED: &str = "killed";
}

/// The names in a view's directory.
pub(super) mod view {
    pub(crate) const TREE: &str = "tree";
    /// Keeps new users away. Those who have the view keep it.
    pub(crate) const DAMAGED: &str = "damaged";
}

/// The names in an image's directory.
pub(crate) mod image {
    pub(crate) const DETAILS: &str = "image.json";
    pub(crate) const TARS: &str = "tars.json";
    /// Starts the name of a list of layers. The rest says how their owners are stored.
    pub(crate) const STACK: &str = "layers.";
    /// Marks an image that stays until `image rm`.
    pub(crate) const KEPT: &str = "kept";
    /// Starts the name of a symlink to a directory that the image stays for.
    pub(crate) const PIN: &str = "pin.";
    /// Its whole tree: as release 0.1.0 unpacked it, or as `image list --json` made it.
    pub(crate) const ROOT: &str = "root";
}

/// The names in a layer's directory.
pub(crate) mod layer {
    pub(crate) const ROOT: &str = "root";
    pub(crate) const RECORD: &str = "layer.json";
    /// Copies of its files, which the whole trees of its images link to.
    pub(crate) const COPIES: &str = "copies";
}

/// The names in a started sandbox's directory.
pub(crate) mod sandbox {
    pub(crate) const ABOUT: &str = "about.json";
    pub(crate) const REACH: &str = "reach.json";
}

/// In each directory of [`caches`], a symlink to its workspace. `gc` removes the directory once
/// that leads nowhere.
pub(super) const WORKSPACE_LINK: &str = "workspace";

/// The directories that a new store starts with. The others are made at their first use.
pub(super) fn initial_directories(store: &Path) -> [PathBuf; 6] {
    [candidates, packs, pins, stamps, tmp, views].map(|directory| directory(store))
}

/// What may be there before the store is first opened: what a command that needs no candidate
/// writes, and what a new file system has.
pub(super) fn early_directories(store: &Path) -> [PathBuf; 4] {
    [approvals(store), keys(store), runs(store), store.join("lost+found")]
}

/// The file that makes a directory a store, and holds its format's version.
pub(super) fn marker(store: &Path) -> PathBuf {
    store.join("coldroom-store")
}

pub(super) fn candidates(store: &Path) -> PathBuf {
    store.join("candidates")
}

pub(super) fn candidate(store: &Path, id: CandidateId) -> PathBuf {
    candidates(store).join(id.hex())
}

pub(super) fn packs(store: &Path) -> PathBuf {
    store.join("packs")
}

/// Apart from the candidates' packs, so that the `gc` of a release without checkpoints spares them.
pub(super) fn checkpoint_packs(store: &Path) -> PathBuf {
    store.join("checkpoints/packs")
}

pub(super) fn histories(store: &Path) -> PathBuf {
    store.join("checkpoints/workspaces")
}

/// Holds a directory for each run of a workspace that has checkpoints.
pub(super) fn history_of(store: &Path, workspace: &Path) -> PathBuf {
    histories(store).join(hash(workspace))
}

pub(super) fn pins(store: &Path) -> PathBuf {
    store.join("pins")
}

pub(super) fn stamps(store: &Path) -> PathBuf {
    store.join("stamps")
}

pub(super) fn stamps_of(store: &Path, workspace: &Path) -> PathBuf {
    stamps(store).join(hash(workspace))
}

pub(crate) fn tmp(store: &Path) -> PathBuf {
    store.join("tmp")
}

pub(super) fn views(store: &Path) -> PathBuf {
    store.join("views")
}

pub(crate) fn runs(store: &Path) -> PathBuf {
    store.join("runs")
}

/// The runs' names in the order in which they were made, since the clock that named them can step.
/// The number is the version of the format.
pub(crate) fn run_order(store: &Path) -> PathBuf {
    runs(store).join(".order-1")
}

/// The receipts about one candidate. A run holds those that it signed, and the store those imported.
pub(crate) fn receipts(run_or_store: &Path, candidate_hex: &str) -> PathBuf {
    run_or_store.join("receipts").join(candidate_hex)
}

fn keys(store: &Path) -> PathBuf {
    store.join("keys")
}

pub(crate) fn signing_key(store: &Path) -> PathBuf {
    keys(store).join("signing.pem")
}

/// Where release 0.1.0 unpacked images. It takes each name of 64 digits there for one.
pub(crate) fn legacy_images(store: &Path) -> PathBuf {
    store.join("images")
}

pub(crate) fn legacy_image(store: &Path, digest: &str) -> PathBuf {
    legacy_images(store).join(digest.trim_start_matches("sha256:"))
}

pub(crate) fn images(store: &Path) -> PathBuf {
    store.join("images/layered")
}

pub(crate) fn image(store: &Path, digest: &str) -> PathBuf {
    images(store).join(digest.trim_start_matches("sha256:"))
}

/// The build cache: for each step, a file with the digest that it gave.
pub(crate) fn image_steps(store: &Path) -> PathBuf {
    store.join("images/steps")
}

pub(crate) fn layers(store: &Path) -> PathBuf {
    store.join("layers")
}

pub(crate) fn layer(store: &Path, key: &str) -> PathBuf {
    layers(store).join(key)
}

/// Symlinks to layers, under names that an image's configuration gives.
pub(crate) fn layer_aliases(store: &Path) -> PathBuf {
    layers(store).join("aliases")
}

/// Locked by the one process that unpacks an image.
pub(crate) fn pull_lock(store: &Path, digest: &str) -> PathBuf {
    tmp(store).join(format!("pull-{}", digest.trim_start_matches("sha256:")))
}

/// A new name for something that is being removed.
pub(crate) fn discarded(store: &Path) -> PathBuf {
    tmp(store).join(format!("discarded-{:016x}", fastrand::u64(..)))
}

pub(crate) fn image_names(store: &Path) -> PathBuf {
    store.join("images/names")
}

/// The file that says which digest a reference last gave.
pub(crate) fn image_name(store: &Path, reference: &str) -> PathBuf {
    image_names(store).join(hash(reference.as_ref()))
}

pub(crate) fn caches(store: &Path) -> PathBuf {
    store.join("caches")
}

/// A workspace's own package caches. It exists once the workspace has had a network grant.
pub(crate) fn caches_of(store: &Path, workspace: &Path) -> PathBuf {
    caches(store).join(hash(workspace))
}

/// The build results that a workspace's Developer keeps from run to run, and the layers that keep
/// the user's own from other roles.
pub(crate) fn outputs_of(store: &Path, workspace: &Path) -> PathBuf {
    caches_of(store, workspace).with_extension("outputs")
}

pub(crate) fn first_run_directory(store: &Path, workspace: &Path) -> PathBuf {
    caches_of(store, workspace).with_extension("first-run")
}

/// The record of a workspace's first run.
pub(crate) fn first_run(store: &Path, workspace: &Path) -> PathBuf {
    first_run_directory(store, workspace).join("first-run.json")
}

/// The record of the git repositories that a workspace's runs made.
pub(crate) fn unadopted(store: &Path, workspace: &Path) -> PathBuf {
    caches_of(store, workspace).with_extension("git").join("unadopted.json")
}

/// Holds a directory for each named volume of `serve --docker`.
pub(crate) fn volumes(store: &Path) -> PathBuf {
    store.join("volumes")
}

/// Holds a directory for each started sandbox.
pub(crate) fn sandboxes(store: &Path) -> PathBuf {
    store.join("sandboxes")
}

/// Holds a directory for each harness, with its conversations about a workspace.
pub(crate) fn conversations(store: &Path, workspace: &Path) -> PathBuf {
    store.join("sessions").join(&hash(workspace)[..16])
}

pub(crate) fn approvals(store: &Path) -> PathBuf {
    store.join("approvals")
}

fn hash(path: &Path) -> String {
    hex::encode(Sha256::digest(path.as_os_str().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workspaces_files_stay_where_earlier_releases_put_them() {
        let store = Path::new("store");
        let workspace = Path::new("/app");
        let hash = "f53b52ad6d21cceb72dfa78fb67614fe14f110c58e68412b01508d6a485501c3";
        for (found, expected) in [
            (stamps_of(store, workspace), format!("stamps/{hash}")),
            (caches_of(store, workspace), format!("caches/{hash}")),
            (first_run(store, workspace), format!("caches/{hash}.first-run/first-run.json")),
            (conversations(store, workspace), format!("sessions/{}", &hash[..16])),
        ] {
            assert_eq!(found, store.join(expected));
        }
    }
}
