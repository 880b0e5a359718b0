//! Finds started sandboxes by name, and talks to their supervisors.
//!
//! Each has a folder `sandboxes/NAME` in the store, which its supervisor keeps locked.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use super::protocol::Stopped;
use super::protocol::{self, Answer, Request};
use super::{Exec, Finished};
use crate::audit::Time;
use crate::error::Context;
use crate::policy::{Policy, Role, Version};
use crate::sandbox::{Channel, Door};
use crate::store::{CandidateId, lock_if_idle, names_in, remove_tree};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

pub(super) const SANDBOXES: &str = "sandboxes";
pub(super) const ABOUT: &str = "about.json";

/// What `ps` shows of a sandbox.
#[derive(Serialize, Deserialize)]
pub(crate) struct About {
    pub(crate) version: Version,
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) workspace: String,
    pub(crate) candidate: Option<CandidateId>,
    /// Of the supervisor.
    pub(crate) pid: u32,
    pub(crate) started: Time,
}

pub(super) fn folder_of(store: &Path, name: &str) -> Result<PathBuf> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_plain)
    {
        return Ok(store.join(SANDBOXES).join(name));
    }
    Err(Error::invalid(format!("`{}` cannot name a sandbox", printable(name)))
        .with_help("use up to 64 letters, digits, `-`, `_` and `.`, with a letter or digit first"))
}

/// The running sandboxes, by name. It also removes the folders of supervisors that were killed.
pub(crate) fn list(store: &Path) -> Result<Vec<About>> {
    let (all, mut running) = (store.join(SANDBOXES), Vec::new());
    let Ok(turn) = File::open(&all) else { return Ok(running) };
    // A new folder is locked only a moment after it is made.
    turn.lock().cannot_at("lock", &all)?;
    for name in names_in(&all)? {
        let folder = all.join(name);
        if let Some(_lock) = lock_if_idle(&folder)? {
            remove_tree(&folder)?;
        } else if let Ok(json) = fs::read(folder.join(ABOUT)) {
            running.extend(serde_json::from_slice::<About>(&json));
        }
    }
    Ok(running)
}

/// A sandbox that some supervisor keeps up.
pub(crate) struct Named {
    name: String,
    folder: PathBuf,
}

/// While this lives, every process in the sandbox is stopped.
pub(crate) struct Paused {
    pub(crate) workspace: PathBuf,
    pub(crate) policy: Policy,
    _connection: Channel,
}

impl Named {
    pub(crate) fn new(store: &Path, name: &str) -> Result<Self> {
        Ok(Self { name: name.to_owned(), folder: folder_of(store, name)? })
    }

    pub(crate) fn exec(&self, exec: Exec) -> Result<Finished> {
        let exec = exec.find_user(&|lookup| self.exec(lookup))?;
        let (ours, theirs) = Channel::pair().cannot("make a socket pair")?;
        let request = Request::Exec { command: exec.words() };
        let (door, connection): (Door, _) = self.ask(&request, Some(theirs.as_fd()))?;
        drop(theirs);
        let finished = exec.run(&door, &ours)?;
        // If the sandbox was stopped meanwhile, it has counted the command as killed.
        _ = protocol::send(&connection, &Request::Done { outcome: finished.outcome() }, None);
        Ok(finished)
    }

    pub(crate) fn pause(&self) -> Result<Paused> {
        let ((workspace, policy), _connection) =
            self.ask::<(std::ffi::OsString, _)>(&Request::Pause, None)?;
        Ok(Paused { workspace: workspace.into(), policy, _connection })
    }

    /// Returns once nothing of the sandbox is left.
    pub(crate) fn stop(&self) -> Result<Stopped> {
        let (stopped, connection) = self.ask(&Request::Stop, None)?;
        _ = connection.receive(&mut []);
        Ok(stopped)
    }

    fn ask<T: DeserializeOwned>(
        &self,
        request: &Request,
        fd: Option<BorrowedFd>,
    ) -> Result<(T, Channel)> {
        let connection = File::open(&self.folder).and_then(|folder| {
            let socket = protocol::socket()?;
            rustix::net::connect(&socket, &protocol::address(&folder)?)?;
            Ok(Channel(socket))
        });
        let connection = connection.map_err(|cause| {
            let cause = match cause.kind() {
                std::io::ErrorKind::NotFound => String::new(),
                _ => format!(": {cause}"),
            };
            Error::new(
                ErrorKind::NotFound,
                format!("no sandbox named {} is running{cause}", self.name),
            )
            .with_help("`coldroom ps` lists those that are; an idle one stops by itself")
        })?;
        let answer = protocol::send(&connection, request, fd)
            .and_then(|()| protocol::receive::<Answer<T>>(&connection));
        let (answer, _) = answer.cannot(&format!("reach the sandbox {}", self.name))?;
        Ok((answer.map_err(Error::failed)?, connection))
    }
}
