//! Volumes: each is a directory with a record, and `data`, which containers mount.
//!
//! A server's named volumes are in the store, and outlast it. All others end with their engine. A
//! container shares a lock on each of its volumes, so that no engine removes one that is in use.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use coldroom_jail::{Ownership, User};
use serde::{Deserialize, Serialize};

use super::events::Labels;
use super::refusal::{Answer, Refusal};
use super::{check_name, lock, new_id};
use crate::Result;
use crate::audit::Time;
use crate::error::Context;
use crate::host_path::draft_name;
use crate::store::{FileLock, VERSION, check_version, names_in, remove_tree};

const RECORD: &str = "volume.json";
const DATA: &str = "data";
/// The label that Docker gives a volume whose name it chose.
const ANONYMOUS: &str = "com.docker.volume.anonymous";

pub(super) struct Volumes {
    passing: PathBuf,
    lasting: Option<PathBuf>,
    ownership: Ownership,
    /// Taken to make one, so that they can be counted.
    turn: Mutex<()>,
}

#[derive(Clone)]
pub(super) struct Volume {
    pub(super) name: String,
    pub(super) record: Record,
    directory: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    pub(super) created: Time,
    pub(super) labels: Labels,
}

impl Volumes {
    pub(super) fn new(passing: PathBuf, lasting: Option<PathBuf>, ownership: Ownership) -> Self {
        Self { passing, lasting, ownership, turn: Mutex::default() }
    }

    fn places(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.passing].into_iter().chain(&self.lasting)
    }

    fn names(&self) -> Result<Vec<String>> {
        let mut names =
            self.places().map(|place| names_in(place)).collect::<Result<Vec<_>>>()?.concat();
        names.retain(|name| check_name("volume", name).is_ok());
        Ok(names)
    }

    pub(super) fn all(&self) -> Result<Vec<Volume>> {
        self.names()?.iter().filter_map(|name| self.find(name).transpose()).collect()
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<Volume>> {
        if check_name("volume", name).is_err() {
            return Ok(None);
        }
        self.places()
            .find_map(|place| Volume::read(&place.join(name), name).transpose())
            .transpose()
    }

    pub(super) fn get(&self, name: &str) -> Answer<Volume> {
        self.find(name)?.ok_or_else(|| Refusal::not_found(format!("get {name}: no such volume")))
    }

    /// Gives the one that has the name, if there is one, and whether it is new.
    pub(super) fn create(
        &self,
        name: Option<&str>,
        mut labels: Labels,
        most: usize,
    ) -> Answer<(Volume, bool)> {
        let place = self.lasting.as_ref().filter(|_| name.is_some()).unwrap_or(&self.passing);
        labels.extend(name.is_none().then(|| (ANONYMOUS.into(), String::new())));
        let name = name.map_or_else(new_id, str::to_owned);
        check_name("volume", &name)?;
        let _turn = lock(&self.turn);
        if let Some(volume) = self.find(&name)? {
            return Ok((volume, false));
        }
        if self.names()?.len() >= most {
            return Err(Refusal::too_many("volumes", most));
        }
        // In the engine's directory, where a kill leaves nothing for good.
        let draft = self.passing.with_file_name(draft_name());
        let record = Record { version: VERSION, created: Time::now(), labels };
        self.write(&draft, &record)
            .and_then(|()| fs::create_dir_all(place))
            .cannot("create a volume")?;
        if let Err(error) = fs::rename(&draft, place.join(&name)) {
            remove_tree(&draft)?;
            // Another server may have been first.
            return Ok((self.find(&name)?.ok_or(error).cannot("create a volume")?, false));
        }
        Ok((self.get(&name)?, true))
    }

    fn write(&self, directory: &Path, record: &Record) -> io::Result<()> {
        let data = directory.join(DATA);
        fs::create_dir_all(&data)?;
        fs::set_permissions(&data, Permissions::from_mode(0o755))?;
        if let Some(root) = self.ownership.to_disk(User { uid: 0, gid: 0 }) {
            std::os::unix::fs::chown(&data, Some(root.uid), Some(root.gid))?;
        }
        fs::write(directory.join(RECORD), serde_json::to_vec(record)?)
    }

    /// Returns false if it is in use.
    pub(super) fn remove(&self, volume: &Volume) -> Result<bool> {
        let file = File::open(&volume.directory).cannot_at("open", &volume.directory)?;
        let Ok(_alone) = FileLock::on(file, File::try_lock) else { return Ok(false) };
        let aside = self.passing.with_file_name(draft_name());
        fs::rename(&volume.directory, &aside).cannot_at("remove", &volume.directory)?;
        remove_tree(aside).map(|()| true)
    }
}

impl Volume {
    fn read(directory: &Path, name: &str) -> Result<Option<Self>> {
        let path = directory.join(RECORD);
        let json = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            json => json.cannot_at("read", &path)?,
        };
        let record: Record = serde_json::from_slice(&json).cannot_at("read", &path)?;
        check_version(record.version, &path)?;
        Ok(Some(Self { name: name.into(), record, directory: directory.into() }))
    }

    pub(super) fn data(&self) -> PathBuf {
        self.directory.join(DATA)
    }

    pub(super) fn is_anonymous(&self) -> bool {
        self.record.labels.contains_key(ANONYMOUS)
    }

    /// Keeps it from being removed.
    pub(super) fn hold(&self) -> Result<FileLock> {
        let file = File::open(&self.directory);
        file.and_then(|file| FileLock::on(file, File::lock_shared))
            .cannot_at("lock", &self.directory)
    }
}
