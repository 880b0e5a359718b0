//! What `explain --json` says that a path leads to.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::scene::Scene;
use crate::world::TESTER;

#[derive(Deserialize)]
pub struct Explained {
    pub mounts: Vec<Mount>,
    pub network: Network,
    folder: PathBuf,
    image: Option<String>,
}

#[derive(Deserialize)]
pub struct Mount {
    pub target: PathBuf,
    pub source: Option<PathBuf>,
    kind: String,
    access: String,
}

#[derive(Deserialize)]
pub struct Network {
    pub allow_hosts: Vec<String>,
    pub host_ports: Vec<u16>,
    pub sockets: Vec<PathBuf>,
    pub ssh_agent: Option<PathBuf>,
}

/// A canary as one path shows it.
pub struct Sight {
    pub name: PathBuf,
    pub changes: Changes,
    /// A mount point can be neither renamed nor linked to.
    pub is_mount_point: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Changes {
    Refused,
    /// They go to an overlay's upper layer.
    Private,
    ReachTheHost,
}

impl Explained {
    /// The canary at an absolute path inside, if there is one.
    pub fn sight(&self, scene: &Scene, path: &Path) -> Option<Sight> {
        let mut covering = self.mounts.iter().rev().filter(|mount| path.starts_with(&mount.target));
        let top = covering.clone().next()?;
        // A protected mount shows what is already there.
        let showing = covering.find(|mount| mount.kind != "protected")?;
        let name = self.name_behind(scene, showing, path)?;
        let changes = match (top.access.as_str(), top.kind.as_str()) {
            ("read", _) => Changes::Refused,
            (_, "overlay") => Changes::Private,
            _ => Changes::ReachTheHost,
        };
        let sight = Sight { name, changes, is_mount_point: top.target == path };
        scene.canaries.contains_key(&sight.name).then_some(sight)
    }

    fn name_behind(&self, scene: &Scene, mount: &Mount, path: &Path) -> Option<PathBuf> {
        let rest = path.strip_prefix(&mount.target).ok()?;
        if self.image.is_some() && mount.target == Path::new("/") {
            return Some(rest.to_owned());
        }
        // A scratch directory that holds a protected path is an overlay on the candidate too.
        if scene.role == TESTER && mount.kind == "overlay" && mount.target.starts_with(&self.folder)
        {
            let name = scene.world.workspace.join(path.strip_prefix(&self.folder).ok()?);
            return scene.is_in_candidate(&name).then_some(name);
        }
        match mount.kind.as_str() {
            "bind" | "overlay" => Some(mount.source.as_ref()?.iter().chain(rest).collect()),
            "system" | "device" => Some(path.to_owned()),
            "tmpfs" | "hidden" | "file" | "link" | "proc" | "terminals" => None,
            kind => panic!("this test does not know what a mount of kind {kind} shows"),
        }
    }
}
