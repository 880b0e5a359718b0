//! Relays to the user's ssh-agent, and to granted Unix sockets for a caller who is root.
//!
//! Root's command has a uid of no account, which a socket's mode or its server would turn away. So
//! the sandbox is shown a socket of Coldroom's in its place, and the server sees the caller.

use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::runtime::Servers;
use super::ssh_agent;
use crate::Result;
use crate::audit::Violations;
use crate::error::Context;
use crate::http::CONNECT_TIMEOUT;

const NAME: &str = "socket";
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Relay {
    /// The real path of the granted socket.
    pub(crate) granted: PathBuf,
    /// What to mount in its place. This name goes when the relay is served.
    pub(crate) path: PathBuf,
    directory: TempDir,
    listener: UnixListener,
    /// A handle, so that nothing that takes the socket's path later is reached.
    server: OwnedFd,
    passes: Passes,
}

#[derive(Clone, Copy)]
enum Passes {
    Everything,
    ListingAndSigning,
}

impl Relay {
    /// `None` if the socket is to be mounted itself.
    pub(crate) fn new(granted: &Path) -> Result<Option<Self>> {
        if !rustix::process::geteuid().is_root() {
            return Ok(None);
        }
        let server = open(granted)?;
        if !takes_streams(&server) {
            return Ok(None);
        }
        let relay = Self::listen(granted, server, Passes::Everything);
        relay.map(Some).cannot_at("make a relay to", granted)
    }

    /// Fails unless an agent with a key answers there.
    pub(crate) fn to_ssh_agent(granted: &Path) -> Result<Self> {
        let server = open(granted)?;
        ssh_agent::check(&through(&server), granted)?;
        Self::listen(granted, server, Passes::ListingAndSigning)
            .cannot_at("make a relay to", granted)
    }

    fn listen(granted: &Path, server: OwnedFd, passes: Passes) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let directory =
            tempfile::Builder::new().prefix("coldroom-").permissions(private).tempdir()?;
        // By way of the open directory, since a socket's address holds only 107 bytes.
        let opened = File::open(&directory)?;
        let short = through(&opened).join(NAME);
        let listener = UnixListener::bind(&short)?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(&short, Permissions::from_mode(0o666))?;
        let path = directory.path().canonicalize()?.join(NAME);
        Ok(Self { granted: granted.to_owned(), path, directory, listener, server, passes })
    }

    /// Serves the clients that have one of `uids` on the host.
    pub(super) fn add_to(
        self,
        servers: &Servers,
        uids: Range<u32>,
        violations: &Violations,
    ) -> io::Result<()> {
        drop(self.directory);
        let _entered = servers.enter();
        let listener = tokio::net::UnixListener::from_std(self.listener)?;
        let server = Arc::new(self.server);
        let slots = servers.slots();
        let passes = self.passes;
        let turns = Arc::new(Semaphore::new(match passes {
            Passes::Everything => Semaphore::MAX_PERMITS,
            Passes::ListingAndSigning => ssh_agent::MOST_CLIENTS,
        }));
        let violations = violations.clone();
        tokio::spawn(async move {
            loop {
                let Ok((mut client, _)) = listener.accept().await else {
                    // Out of descriptors, most likely, until some connection ends.
                    sleep(PAUSE).await;
                    continue;
                };
                if !client.peer_cred().is_ok_and(|peer| uids.contains(&peer.uid())) {
                    continue;
                }
                let Ok(turn) = Arc::clone(&turns).acquire_owned().await else { return };
                let Some(slot) = slots.take().await else { return };
                let server = Arc::clone(&server);
                let violations = violations.clone();
                tokio::spawn(async move {
                    if let Ok(Ok(mut server)) = timeout(CONNECT_TIMEOUT, connect(&server)).await {
                        match passes {
                            Passes::Everything => {
                                _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
                            }
                            Passes::ListingAndSigning => {
                                _ = ssh_agent::filter(client, server, &violations).await;
                            }
                        }
                    }
                    drop((slot, turn));
                });
            }
        });
        Ok(())
    }
}

fn open(socket: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, socket, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .cannot_at("open", socket)
}

fn through(handle: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

/// Tries the other types, which the kernel refuses before the server hears of it. A started
/// sandbox's socket is of another type, so no relay ever speaks to a supervisor as the caller.
fn takes_streams(server: &OwnedFd) -> bool {
    let connect = |kind| {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, kind, flags, None)?;
        rustix::net::connect(socket, &SocketAddrUnix::new(through(server))?)
    };
    [SocketType::DGRAM, SocketType::SEQPACKET]
        .into_iter()
        .all(|kind| connect(kind) == Err(Errno::PROTOTYPE))
}

async fn connect(server: &OwnedFd) -> io::Result<UnixStream> {
    loop {
        match UnixStream::connect(through(server)).await {
            // The server's queue is full.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => sleep(PAUSE).await,
            connected => return connected,
        }
    }
}
