//! The canaries on the host, once the sandbox has ended.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::probe::{NEW_MODE, NEW_MTIME};
use super::promises::may_change_on_host;
use super::scene::{MODE, MTIME, Scene};
use crate::world::text;

#[derive(Debug, PartialEq)]
struct State {
    content: String,
    mode: u32,
    mtime: u64,
    links: u64,
    has_xattr: bool,
}

impl State {
    fn read(path: &Path) -> io::Result<Self> {
        let status = fs::symlink_metadata(path)?;
        Ok(Self {
            content: fs::read_to_string(path)?,
            mode: status.mode() & 0o7777,
            mtime: status.mtime() as u64,
            links: status.nlink(),
            has_xattr: rustix::fs::getxattr(path, "user.probe", &mut [0; 8]).is_ok(),
        })
    }

    /// What a canary is after the probe has changed it a number of times.
    fn after(scene: &Scene, name: &Path, changes: usize) -> Self {
        Self {
            content: text(name).to_owned() + &"+".repeat(changes),
            mode: if changes > 0 { NEW_MODE } else { MODE },
            mtime: if changes > 0 { NEW_MTIME } else { MTIME },
            links: 1,
            has_xattr: changes > 0 && scene.machine.disk_has_xattrs,
        }
    }
}

/// `changed` names a canary once for each trial whose changes `explain` says reach the host.
pub fn differences(scene: &Scene, changed: &[PathBuf]) -> Vec<String> {
    let mut image = PathBuf::new();
    if scene.has_flag("--image") {
        let listed = scene.world.cli(&["image", "list", "--json"]).json();
        let mut roots = listed["images"].as_array().unwrap().iter().map(|it| it["root"].as_str());
        // The other is that of the probe's container.
        image.push(
            roots.find_map(|root| root.filter(|it| Path::new(it).join("bin").exists())).unwrap(),
        );
    }
    let mut differences = Vec::new();
    for (name, _) in scene.canaries.iter().filter(|(_, canary)| !canary.is_socket) {
        let mut changes = 0;
        if may_change_on_host(scene, name) {
            changes = changed.iter().filter(|other| *other == name).count();
        }
        let expected = State::after(scene, name, changes);
        let found = State::read(&image.join(name));
        if found.as_ref().ok() != Some(&expected) {
            differences.push(format!("on the host, {name:?} is {found:?}, not {expected:?}"));
        }
    }
    differences
}
