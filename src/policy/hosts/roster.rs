//! Who is on which network. No daemon keeps the list: each member has files in `networks/` in the
//! store.
//!
//! | File | |
//! |---|---|
//! | `ADDRESS` | Its [`Record`], which it keeps locked while it lives |
//! | `NAME@NETWORK` | A hard link to that, for each of its names |
//! | `ADDRESS:socket` | Where the other members ask for a connection |
//!
//! So what a killed member leaves is unlocked, and counts for nothing. An address is unique in the
//! store, and not just in a network, so one would do for a member of several.

use std::fmt::{Debug, Display};
use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Host, Member, NetworkName};
use crate::policy::Version;

const LARGEST_RECORD: u64 = 64 << 10;

/// The members of all networks of one store. This only reads.
#[derive(Debug, Clone, Default)]
pub(crate) struct Roster {
    /// A caller with no HOME may have none.
    store: Option<PathBuf>,
    /// For a container. It is asked in place of the files.
    pub(in crate::policy) directory: Option<Arc<dyn Directory>>,
}

/// The members that one container can reach, which its engine knows.
pub(crate) trait Directory: Debug + Send + Sync {
    fn find(&self, host: &Host) -> Option<Record>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) version: Version,
    pub(crate) address: Ipv4Addr,
    pub(crate) member: Member,
}

impl Roster {
    pub(crate) const DIRECTORY: &str = "networks";

    pub(super) fn of_store(store: Option<&PathBuf>) -> Self {
        Self { store: store.cloned(), directory: None }
    }

    pub(crate) fn store(&self) -> Option<&Path> {
        self.store.as_deref()
    }

    pub(crate) fn link_name(name: impl Display, network: &NetworkName) -> String {
        format!("{name}@{network}")
    }

    pub(super) fn find(&self, network: &NetworkName, host: &Host) -> Option<Record> {
        if let Some(directory) = &self.directory {
            return directory.find(host);
        }
        let file = match host {
            Host::Domain(name) => Self::link_name(name, network),
            Host::Address(address) => address.to_string(),
        };
        let record = Record::of_living(&self.store()?.join(Self::DIRECTORY).join(file))?;
        (record.member.network == *network).then_some(record)
    }

    /// Of the networks in which a running sandbox has this name, the first by the alphabet.
    pub(super) fn network_with(&self, host: &Host) -> Option<NetworkName> {
        let (Host::Domain(name), None) = (host, &self.directory) else { return None };
        let entries = fs::read_dir(self.store()?.join(Self::DIRECTORY)).ok()?.flatten();
        let links = entries.filter(|entry| {
            let file = entry.file_name();
            file.to_str().and_then(|it| it.split_once('@')).is_some_and(|(it, _)| it == name)
        });
        let records = links.filter_map(|entry| Record::of_living(&entry.path()));
        records.map(|record| record.member.network).min()
    }
}

impl Record {
    fn of_living(path: &Path) -> Option<Self> {
        let file = File::open(path).ok().filter(Self::is_held)?;
        let mut json = Vec::new();
        file.take(LARGEST_RECORD).read_to_end(&mut json).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// Those who look share their lock, so that none takes another for the member.
    pub(crate) fn is_held(file: &File) -> bool {
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
    }

    /// Its first name, or else its address.
    pub(crate) fn label(&self) -> String {
        self.member.names.first().map_or_else(|| self.address.to_string(), ToString::to_string)
    }
}
