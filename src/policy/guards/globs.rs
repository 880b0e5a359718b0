//! The globs of `hide` and `protect`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use super::Cover;
use super::cover::{is_writable, layers};
use crate::error::Context;
use crate::policy::draft::{Draft, overlap};
use crate::policy::host::Trace;
use crate::policy::selection::Patterns;
use crate::text::printable;
use crate::{Error, Result};

/// Each match is a mount, and the kernel allows a namespace 100,000 of those.
const MOST_MATCHES: usize = 20_000;

pub(super) struct Glob {
    /// For messages: `hide *.pem`.
    pub(super) name: String,
    /// The folder that is written before the first wildcard.
    pub(super) start: Trace,
    /// Where that folder's entries are on the host.
    pub(super) places: Vec<PathBuf>,
    /// How far beneath the folder a match can lie.
    pub(super) depth: usize,
    patterns: Patterns,
    matches: Mutex<Vec<PathBuf>>,
}

impl Glob {
    /// `None` for a plain path.
    pub(super) fn new(draft: &Draft, cover: Cover, written: &Path) -> Result<Option<Self>> {
        let parts: Vec<Component> = written.components().collect();
        let Some(wild) = parts.iter().position(|part| is_glob(part.as_ref())) else {
            return Ok(None);
        };
        let rest = parts[wild..].iter().collect::<PathBuf>().to_string_lossy().into_owned();
        let rest = if parts.len() == 1 { format!("/**/{rest}") } else { format!("/{rest}") };
        let depth = if rest.contains("**") { usize::MAX } else { rest.matches('/').count() };
        let patterns = match Patterns::new(&[rest]) {
            Err(_) if draft.workspace.join(written).symlink_metadata().is_ok() => return Ok(None),
            patterns => patterns?,
        };
        let start = draft.workspace.join(parts[..wild].iter().collect::<PathBuf>());
        let start = Trace::of(&start).cannot_at(cover.verb(), written)?;

        let mut places = Vec::new();
        for mount in draft.mounts.values().filter(|mount| overlap(&mount.target, &start.real)) {
            if is_writable(mount) || cover == Cover::Hide && mount.source().is_some() {
                places.push(start.real.clone());
            }
        }
        if cover == Cover::Hide {
            places.extend(layers(draft, &start.real));
        }
        places.retain(|place| place.symlink_metadata().is_ok_and(|found| found.is_dir()));
        places.dedup();
        let name = format!("{} {}", cover.verb(), printable(written));
        Ok(Some(Self { name, start, places, depth, patterns, matches: Mutex::default() }))
    }

    /// Keeps `path`, which starts at one of the places, if it matches.
    pub(super) fn offer(&self, path: &Path) -> Result<bool> {
        if !self.patterns.matches(path) {
            return Ok(false);
        }
        let mut matches = self.matches.lock().expect("nothing panics with the lock");
        matches.push(self.start.real.join(path));
        if matches.len() > MOST_MATCHES {
            let message = format!("cannot {}: it has more than {MOST_MATCHES} matches", self.name);
            return Err(Error::refused(message).with_help("name the folders that hold them"));
        }
        Ok(true)
    }

    pub(super) fn matches(&self) -> Vec<PathBuf> {
        let mut matches = self.matches.lock().expect("nothing panics with the lock").clone();
        matches.sort();
        matches
    }
}

fn is_glob(path: &Path) -> bool {
    path.as_os_str().as_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

/// What `hide` names from the workspace down, as globs for `exclude`.
pub(crate) fn hidden_globs(hide: &[PathBuf]) -> Vec<String> {
    let mut globs = Vec::new();
    for path in hide {
        let plain: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        let descends = plain.components().all(|part| matches!(part, Component::Normal(_)));
        let Some(text) = plain.to_str().filter(|text| descends && !text.is_empty()) else {
            continue;
        };
        globs.push(format!("/{}", globset::escape(text).replace('\\', r"\\")));
        let glob = if plain == *path { text.to_owned() } else { format!("/{text}") };
        if is_glob(path) && Patterns::new(std::slice::from_ref(&glob)).is_ok() {
            globs.push(glob);
        }
    }
    globs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freeze_leaves_out_just_what_is_hidden() {
        let hide = [".env", "*.pem", "./*.key", "app/[id].tsx", "a[", "../x", "/etc/hosts"];
        let patterns = Patterns::new(&hidden_globs(&hide.map(PathBuf::from))).unwrap();
        for hidden in [".env", "a/b.pem", "a.key", "app/[id].tsx", "a["] {
            assert!(patterns.matches(hidden), "{hidden}");
        }
        for shown in ["a/.env", "a/b.key", "x", "etc/hosts"] {
            assert!(!patterns.matches(shown), "{shown}");
        }
    }
}
