//! What a started sandbox can write on the host, kept for the commands that come later.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::named::{self, ABOUT, About};
use crate::Result;
use crate::error::Context;
use crate::host_path::Writable;
use crate::policy::{Access, Blueprint, Kind, Policy, Version};

const FILE: &str = crate::store::layout::sandbox::REACH;

/// The paths are `OsString`s, since serde refuses a `PathBuf` that is not UTF-8.
#[derive(Serialize, Deserialize)]
pub(super) struct Reach {
    version: Version,
    workspace: OsString,
    workdir: Option<OsString>,
    writable: Vec<OsString>,
    guarded: Vec<OsString>,
}

impl Reach {
    pub(super) fn of(blueprint: &Blueprint, policy: &Policy) -> Self {
        let mut writable = Vec::new();
        for mount in blueprint.mounts.iter() {
            if let Kind::Bind { source } = &mount.kind
                && mount.access == Access::Write
            {
                writable.push(source.into());
            }
        }
        let guarded = policy.hide.iter().chain(&policy.protect).chain(&policy.protected_files);
        Self {
            version: Version,
            workspace: blueprint.workspace.clone().into(),
            workdir: policy.workdir.clone().map(Into::into),
            writable,
            guarded: guarded.map(Into::into).collect(),
        }
    }

    pub(super) fn writable(self) -> Result<Writable> {
        let mut policy = Policy::new();
        policy.rw = self.writable.into_iter().map(PathBuf::from).collect();
        policy.protect = self.guarded.into_iter().map(PathBuf::from).collect();
        policy.workdir = self.workdir.map(PathBuf::from);
        policy.writable(self.workspace.as_ref())
    }
}

pub(super) fn record(reach: &Reach, folder: &Path) -> io::Result<()> {
    fs::write(folder.join(FILE), serde_json::to_vec(reach)?)
}

/// Where the sandbox with this name writes.
pub(crate) fn writable(store: &Path, name: &str) -> Result<Writable> {
    let folder = named::folder_of(store, name)?;
    let path = folder.join(FILE);
    let reach: Reach = match fs::read(&path) {
        // The sandbox is gone, which the caller is about to learn, or 0.1.0 started it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let about = fs::read(folder.join(ABOUT)).unwrap_or_default();
            return Ok(match serde_json::from_slice::<About>(&about) {
                Ok(about) => Writable::here().and(about.workspace.as_ref()),
                Err(_) => Writable::here(),
            });
        }
        json => serde_json::from_slice(&json.cannot_at("read", &path)?).cannot_at("read", &path)?,
    };
    reach.writable()
}
