//! Hidden checks: directories that one check sees, and no role.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Config;
use crate::error::Context;
use crate::policy::host::overlap;
use crate::policy::{Access, Mount, Policy, RunSpec, Selection};
use crate::store::{CandidateId, Store, View};
use crate::text::printable;
use crate::{Error, Result};

const INSIDE: &str = "/coldroom/hidden";

/// A frozen copy of a check's directory.
pub(super) struct HiddenFiles {
    pub id: CandidateId,
    view: View,
}

impl HiddenFiles {
    /// By the check's id.
    pub(super) fn of(store: &Store, config: &Config) -> Result<BTreeMap<String, Self>> {
        let mut all = BTreeMap::new();
        for (id, folder) in folders(config)? {
            let tree = store.freeze_selected(folder, &Selection::everything())?.candidate;
            all.insert(id, Self { id: tree.id(), view: tree.checked_view()?.0 });
        }
        Ok(all)
    }

    /// The candidate's code runs beside these files, so it gets no way to pass them on.
    pub(super) fn show_in(&self, spec: &mut RunSpec) {
        let policy = &mut spec.policy;
        let writable = std::mem::take(&mut policy.rw);
        policy.ro.extend(writable);
        policy.clear_network();
        *policy = std::mem::take(policy).merge(Policy::new().env("COLDROOM_HIDDEN", INSIDE));
        spec.extra.push(Mount::own(self.view.path(), INSIDE.into(), Access::Read));
    }
}

/// The real path of each hidden check's directory, with the check's id.
pub(super) fn folders(config: &Config) -> Result<Vec<(String, PathBuf)>> {
    let workspace = config.real_workspace()?;
    let mut folders = Vec::new();
    for check in &config.settings.checks {
        let Some(typed) = &check.hidden else { continue };
        let folder = typed.canonicalize().cannot_at("find the hidden directory", typed)?;
        let fault = if !folder.is_dir() {
            "is not a directory"
        } else if overlap(&folder, &workspace) {
            "overlaps the workspace, which every role sees"
        } else {
            folders.push((check.id.clone(), folder));
            continue;
        };
        let message =
            format!("`hidden` of the check `{}`, {}, {fault}", check.id, printable(folder));
        return Err(Error::refused(message).with_help(
            "keep a directory of hidden tests outside the project and its git history",
        ));
    }
    Ok(folders)
}
