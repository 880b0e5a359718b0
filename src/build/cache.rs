//! The image that each step gave: one small file for each, named by the step's key.

use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Build;
use crate::Result;
use crate::error::Context;
use crate::image::{self, Image};
use crate::store::{FileLock, Store};

/// Of a record, and of what goes into a key. Raise it when a step would give other files.
const VERSION: u32 = 1;
const PATIENCE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    digest: String,
    /// The hash of the network grants, if the step could have done more with others.
    grants: Option<String>,
}

/// One step's place in the cache. Another build that wants the same step waits while this lives.
pub(super) struct Slot<'a> {
    store: &'a Store,
    path: PathBuf,
    lock: FileLock,
}

pub(super) fn hash(inputs: &Value) -> String {
    hex::encode(Sha256::digest(json!([VERSION, inputs]).to_string()))
}

impl<'a> Slot<'a> {
    pub(super) fn take(build: &Build<'a>, inputs: &Value) -> Result<Self> {
        let Build { store, cancel, .. } = build;
        let directory = build.steps();
        fs::create_dir_all(&directory).cannot_at("create", &directory)?;
        let path = directory.join(hash(inputs));
        loop {
            let file =
                File::options().read(true).write(true).create(true).truncate(false).open(&path);
            match FileLock::on(file.cannot_at("open", &path)?, File::try_lock) {
                Err(TryLockError::WouldBlock) => std::thread::sleep(PATIENCE),
                lock => return Ok(Self { store, lock: lock.cannot_at("lock", &path)?, path }),
            }
            super::check_not_cancelled(cancel)?;
        }
    }

    /// A record that is torn or of another version is a miss, and so is one whose image is gone.
    pub(super) fn get(&self, grants: Option<&str>) -> Result<Option<Image>> {
        let record = serde_json::from_reader::<_, Record>(self.lock.file().take(4096)).ok();
        let holds = |record: &Record| {
            record.version == VERSION
                && (record.grants.is_none() || record.grants.as_deref() == grants)
        };
        let Some(record) = record.filter(holds) else { return Ok(None) };
        // For `gc`, which goes by the time of the last use.
        _ = self.lock.file().set_modified(SystemTime::now());
        image::stored(self.store, &record.digest)
    }

    pub(super) fn put(self, image: &Image, grants: Option<String>) -> Result<()> {
        let record =
            json!(Record { version: VERSION, digest: image.details.digest.clone(), grants });
        let file = self.lock.file();
        let written =
            file.set_len(0).and_then(|()| file.write_all_at(record.to_string().as_bytes(), 0));
        written.cannot_at("write", &self.path)
    }
}
