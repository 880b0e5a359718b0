//! A sandbox's name and socket, by which the user's other commands reach it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SocketFlags;

use super::named::{self, ABOUT, About};
use super::protocol::{self, SOCKET, answer};
use super::reach::{self, Reach};
use crate::error::Context;
use crate::policy::Policy;
use crate::sandbox::{Channel, Grantor};
use crate::store::{layout, remove_tree};
use crate::{Error, Result};

/// A name that is taken for as long as this lives.
pub(crate) struct NameLock {
    path: PathBuf,
    folder: File,
}

impl NameLock {
    pub(crate) fn new(store: &Path, name: &str) -> Result<Self> {
        let path = named::folder_of(store, name)?;
        let all = layout::sandboxes(store);
        fs::create_dir_all(&all).cannot_at("make", &all)?;
        if path.exists() {
            named::list(store)?;
        }
        let claimed = File::open(&all).and_then(|turn| {
            turn.lock_shared()?;
            fs::create_dir(&path)?;
            let folder = File::open(&path)?;
            folder.lock().map(|()| folder)
        });
        match claimed {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(Error::refused(format!("a sandbox named {name} is running"))
                    .with_help(format!("choose another name, or run `coldroom stop {name}`")))
            }
            claimed => Ok(Self { folder: claimed.cannot_at("make", &path)?, path }),
        }
    }
}

impl Drop for NameLock {
    fn drop(&mut self) {
        // What is left here is swept up by the next `ps` or `gc`.
        _ = remove_tree(&self.path);
    }
}

/// While this lives, `ps` lists the sandbox and its name leads here.
pub(super) struct Door {
    listener: OwnedFd,
    about: Mutex<About>,
    name_lock: NameLock,
}

impl Door {
    pub(super) fn open(name_lock: NameLock, about: About, reach: &Reach) -> Result<Self> {
        let listener = protocol::socket().and_then(|socket| {
            reach::record(reach, &name_lock.path)?;
            rustix::net::bind(&socket, &protocol::address(&name_lock.folder, SOCKET)?)?;
            rustix::net::listen(&socket, 1024)?;
            // Last, so that a sandbox that is listed can be reached.
            publish(&about, &name_lock.path)?;
            Ok(socket)
        });
        let listener = listener.cannot_at("listen in", &name_lock.path)?;
        Ok(Self { listener, about: Mutex::new(about), name_lock })
    }

    pub(super) fn about(&self) -> About {
        super::lock(&self.about).clone()
    }

    /// Readable when a client waits.
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// The client that waits, unless it is turned away.
    pub(super) fn accept(&self) -> Option<Channel> {
        let socket = rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC).ok()?;
        is_own(&socket).then_some(Channel(socket))
    }

    /// Whoever calls from now on is refused, and does not wait. The name stays taken.
    pub(super) fn close(self) -> NameLock {
        self.name_lock
    }

    /// Serves a [`Request::Allow`](protocol::Request::Allow).
    pub(super) fn allow(
        &self,
        grantor: &Grantor,
        client: &Channel,
        ro: Vec<OsString>,
        network: Policy,
    ) -> io::Result<()> {
        // It gave up while this process was suspended, and told the user that nothing was granted.
        if has_left(client) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let policy = ro.into_iter().fold(network, Policy::ro);
        let granted = protocol::with_heartbeats(client, || grantor.allow(policy));
        if let Ok(granted) = &granted {
            let mut about = super::lock(&self.about);
            about.published.retain(|port| !granted.published.contains(port));
            about.published.extend(&granted.published);
            // The answer has the ports too.
            _ = publish(&about, &self.name_lock.path);
        }
        answer(client, granted)
    }
}

/// In one step, since `ps` may be reading it.
fn publish(about: &About, folder: &Path) -> io::Result<()> {
    let draft = folder.join(ABOUT).with_extension("new");
    fs::write(&draft, serde_json::to_vec(about)?)?;
    fs::rename(draft, folder.join(ABOUT))
}

fn has_left(client: &Channel) -> bool {
    let mut fds = [PollFd::new(client, PollFlags::empty())];
    rustix::event::poll(&mut fds, Some(&Timespec::default())) == Ok(1)
}

/// The store is private, and no sandbox of this store can see it. This also turns away a sandbox of
/// another store that was granted the folder: it has the caller's uid, but not its user namespace.
fn is_own(socket: &OwnedFd) -> bool {
    let namespace =
        |process: &dyn std::fmt::Display| fs::read_link(format!("/proc/{process}/ns/user")).ok();
    rustix::net::sockopt::socket_peercred(socket).is_ok_and(|peer| {
        peer.uid == rustix::process::geteuid()
            && namespace(&peer.pid).is_some_and(|ns| Some(ns) == namespace(&"self"))
    })
}
