//! Gives pnpm's store the same path on both sides.
//!
//! pnpm records that path in `node_modules`, and refuses a tree that names another. So the host's
//! path becomes a symlink to the store in the private HOME, and pnpm is told to use it.

use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::host::{Host, rebase};
use super::{Access, HOME, Kind};

const RULE: &str = "the path of pnpm's store";
const DEFAULT: &str = ".local/share/pnpm";

pub(super) fn add(draft: &mut Draft) {
    let Some(directory) = directory_on(draft.host) else { return };
    let is_node_project = draft.scope.workspace.join("package.json").symlink_metadata().is_ok();
    if !is_node_project && !directory.is_dir() {
        return;
    }
    let store = directory.join("store");
    let Some(text) = store.to_str().filter(|text| !text.contains('\n')) else { return };
    // Nothing that a sandbox wrote may decide where the symlink is made.
    if draft.scope.writable.iter().any(|top| store.starts_with(top)) {
        return;
    }
    let Ok(inside) = draft.mounts.resolve(&store) else { return };
    let home = Path::new(HOME);
    if draft.is_vacant(&inside.real) && !inside.real.starts_with(home) {
        let private = home.join(DEFAULT).join("store");
        if draft.is_vacant(&private) {
            draft.directory(&private, RULE);
        }
        draft.mount(inside.real, Kind::Link { to: private }, Access::Read, RULE);
    } else if !draft.mounts.deciding(&inside.real).writes_to_host() {
        return;
    }
    let quoted = serde_json::Value::from(text);
    // The first is for pnpm up to 10.
    draft.file(home.join(".config/pnpm/rc"), format!("store-dir={quoted}\n"), RULE);
    draft.file(home.join(".config/pnpm/config.yaml"), format!("storeDir: {quoted}\n"), RULE);
}

/// As pnpm spells it, which follows no symlink in HOME.
fn directory_on(host: &Host) -> Option<PathBuf> {
    let named = host.var("PNPM_HOME").map(PathBuf::from);
    let usual = || {
        let real = host.in_home(DEFAULT.as_ref())?;
        match (&host.home, host.var("HOME"), host.var("XDG_DATA_HOME")) {
            (Some(home), Some(typed), None) => Some(rebase(&real, home, typed.as_ref())),
            _ => Some(real),
        }
    };
    named.or_else(usual).filter(|directory| directory.is_absolute())
}
