//! How an engine reaches into a sandbox that stays up: its files, and its address.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::time::Duration;

use coldroom_jail::{Channel, Namespaces, Query};

use super::advice::explained;
use super::late::{self, Extent};
use super::{Owner, PersistentSandbox};
use crate::error::Context;
use crate::{Error, ErrorKind, Result};

const PATIENCE: Duration = Duration::from_secs(20);

/// A sandbox's view. It keeps all of that mounted.
pub(crate) struct Inside {
    root: OwnedFd,
    namespaces: Namespaces,
}

impl Inside {
    fn of(init: &Channel, namespaces: &Namespaces) -> Result<Self> {
        let root = init.ask(Query::Root, Some(PATIENCE)).cannot("reach the sandbox")?;
        Ok(Self { root, namespaces: namespaces.try_clone().map_err(explained)? })
    }

    /// Gives `work` the root. It runs as [`Namespaces::impersonate`] says, so the mounts hold.
    pub(crate) fn act<T>(&self, work: impl FnOnce(&OwnedFd) -> T) -> Result<T> {
        self.namespaces.impersonate(|| work(&self.root)).map_err(explained)
    }
}

impl Owner {
    pub(crate) fn inside(&self) -> Result<Inside> {
        Inside::of(&self.init, &self.sibling.namespaces)
    }
}

impl PersistentSandbox {
    pub(crate) fn inside(&self) -> Result<Inside> {
        Inside::of(&self.grantor.init, &self.namespaces()?)
    }

    pub(crate) fn seal_root(&self) -> Result<()> {
        self.namespaces()?.seal_root().map_err(explained)
    }

    pub(crate) fn address(&self) -> Result<Option<Ipv4Addr>> {
        self.with_extent(|extent| Ok(extent.network.address()))
    }

    /// Leads a listener to a port of that address, until the sandbox ends.
    pub(crate) fn forward(&self, listener: TcpListener, port: u16) -> Result<()> {
        self.with_extent(|extent| extent.network.forward(listener, port))
    }

    fn namespaces(&self) -> Result<Namespaces> {
        self.with_extent(|extent| {
            extent.namespaces.as_ref().ok_or_else(ended)?.try_clone().map_err(explained)
        })
    }

    fn with_extent<T>(&self, work: impl FnOnce(&mut Extent) -> Result<T>) -> Result<T> {
        let extent = self.grantor.extent.upgrade().ok_or_else(ended)?;
        work(late::lock(&extent).as_mut().ok_or_else(ended)?)
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::NotFound, "the sandbox has ended")
}
