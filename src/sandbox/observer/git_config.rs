//! Saves an upstream or a new remote to a repository's config, which the command cannot write.
//!
//! Git writes `config.lock` and renames it over `config`, where the mount refuses it. The observer
//! hears the rename first. If the change is one that [`Edit`] allows, it makes the change itself.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};

use crate::host_path::Folder;
use crate::policy::Blueprint;
use crate::policy::guards::gitconfig::edits::{Edit, Remotes};
use crate::policy::guards::{OwnChange, is_guarded_repository};
use crate::sandbox::guard::ConfigSaves;
use crate::text::printable;

const CONFIG: &str = "config";
const LOCK: &str = "config.lock";
/// In bytes. Some thousand branches fit.
const LARGEST: u64 = 256 << 10;

/// What this run has saved, by git folder.
#[derive(Default)]
pub(super) struct GitConfigs {
    own_remotes: BTreeMap<PathBuf, Remotes>,
    pub(super) saves: ConfigSaves,
}

impl GitConfigs {
    /// Gives nothing if a rename inside is not git's saving of a config, and else whether that is
    /// done, or the rule that forbids it.
    pub(super) fn save(
        &mut self,
        blueprint: &Blueprint,
        from: &Path,
        to: &Path,
    ) -> Option<Result<(), String>> {
        if !to.ends_with(CONFIG) || from != to.with_file_name(LOCK) {
            return None;
        }
        let folder = blueprint.mounts.shown_at(to.parent()?)?;
        let is_editable = blueprint.guards.editable_configs.contains(&folder);
        let saved = is_editable.then(|| self.save_in(blueprint, &folder));
        let config = folder.join(CONFIG);
        if saved != Some(Ok(())) && blueprint.guards.watched.contains_key(&config) {
            self.saves.refused.insert(config);
        }
        saved
    }

    fn save_in(&mut self, blueprint: &Blueprint, folder: &Path) -> Result<(), String> {
        let failed = |error: io::Error| format!("the config could not be saved: {error}");
        let change = OwnChange::begin(folder.join(CONFIG));
        let files = Files::open(folder).map_err(failed)?;
        let own_remotes = self.own_remotes.entry(folder.to_owned()).or_default();
        let edit = Edit {
            old: &files.old,
            new: &files.new,
            own_remotes,
            is_guarded_repository: &|url| is_guarded_repository(blueprint, folder, url.as_ref()),
        };
        let remotes = edit.check().map_err(|refusal| refusal.rule())?;
        files.write().map_err(failed)?;
        *own_remotes = remotes;
        let change = change.done();
        let earlier = self.saves.done.entry(folder.to_owned());
        earlier.and_modify(|earlier| earlier.extend(&change)).or_insert(change);
        files.unlock().map_err(failed)
    }

    /// The user's own git will contact these, with the user's network and logins.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.own_remotes.iter().flat_map(|(folder, remotes)| {
            remotes.iter().map(move |(name, url)| {
                format!(
                    "the run added the remote {} at {} to {}: check it before you fetch or push",
                    printable(name),
                    printable(url),
                    printable(folder)
                )
            })
        })
    }
}

struct Files {
    folder: Folder,
    config: File,
    old: Vec<u8>,
    new: Vec<u8>,
}

impl Files {
    fn open(path: &Path) -> io::Result<Self> {
        let folder = Folder::without_symlinks(path)?;
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::NOCTTY;
        let config = File::from(folder.at(CONFIG.as_ref(), flags, 0)?);
        let old = read(&config)?;
        let new = read(&folder.read(LOCK.as_ref())?)?;
        Ok(Self { folder, config, old, new })
    }

    /// In place, since the kernel would drop the mount from a file that is replaced. The lock keeps
    /// other writers away, and the blank lines leave no end of the old text for a reader to see.
    fn write(&self) -> io::Result<()> {
        let mut padded = self.new.clone();
        padded.resize(self.new.len().max(self.old.len()), b'\n');
        if let Err(error) = self.config.write_all_at(&padded, 0) {
            self.config.write_all_at(&self.old, 0)?;
            self.config.set_len(self.old.len() as u64)?;
            return Err(error);
        }
        self.config.set_len(self.new.len() as u64)
    }

    fn unlock(&self) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.folder, LOCK, AtFlags::empty())?)
    }
}

fn read(file: &File) -> io::Result<Vec<u8>> {
    let status = file.metadata()?;
    if !status.is_file() || status.nlink() > 1 || status.len() > LARGEST {
        return Err(io::Error::other("it is no regular file of at most 256 KiB with one name"));
    }
    let mut bytes = Vec::new();
    file.take(status.len()).read_to_end(&mut bytes)?;
    Ok(bytes)
}
