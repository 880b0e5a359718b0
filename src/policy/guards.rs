//! `hide` and `protect`.

use std::path::PathBuf;

use super::draft::Draft;
use super::host::Trace;
use super::{Access, Kind, Project};
use crate::Result;
use crate::error::Context;

/// What the sandbox must keep an eye on while the command runs.
#[derive(Debug, Clone, Default)]
pub(crate) struct Guards {}

/// `always` is what the role protects wherever it exists.
pub(super) fn add(draft: &mut Draft, _: &Project, always: &[PathBuf]) -> Result<Guards> {
    let policy = draft.policy;
    let protected = policy.protect.iter().chain(&policy.protected_files).chain(always);
    let protected = protected.map(|path| (path, Kind::Protected, "protect"));
    for (path, kind, rule) in protected.chain(policy.hide.iter().map(|p| (p, Kind::Hidden, "hide")))
    {
        let trace = Trace::of(&draft.workspace.join(path)).cannot_at(rule, path)?;
        let mount = draft.mount_of(&trace.real);
        if trace.exists && mount.source().is_some() {
            draft.mount(&trace.real, kind, Access::Read, rule);
            draft.pin_above(&trace.real);
        }
    }
    Ok(Guards {})
}
