//! Enters a sandbox in the store's [`Roster`], and takes it out again.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use sha2::{Digest, Sha256};

use crate::error::Context;
use crate::policy::Version;
use crate::policy::hosts::{MEMBERS, Member, Record, Roster};
use crate::store::{Store, names_in};
use crate::{Error, Result};

const SOCKET: &str = ":socket";

/// A turn takes milliseconds, but a thousand sandboxes may be waiting for theirs.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// An address and names that are taken for as long as this lives.
pub(crate) struct Seat {
    pub(super) record: Record,
    pub(super) listener: OwnedFd,
    directory: File,
    _files: Files,
}

/// Removed while the record is still locked, so that none can be a successor's.
struct Files {
    paths: Vec<PathBuf>,
    record: File,
}

impl Seat {
    pub(crate) fn take(member: &Member, roster: &Roster) -> Result<Self> {
        let store = roster.store().map(Path::to_owned).map_or_else(Store::default_dir, Ok)?;
        let path = Store::open(store)?.path().join(Roster::DIRECTORY);
        fs::create_dir_all(&path).cannot_at("make", &path)?;
        let _turn = wait_for_turn(&path).cannot_at("lock", &path)?;
        sweep(&path)?;

        let is_free = |address: &Ipv4Addr| !path.join(address.to_string()).exists();
        let Some(address) = addresses_for(member).find(is_free) else {
            return Err(Error::refused("every address for the sandboxes of networks is taken"));
        };
        let record = Record { version: Version, address, member: member.clone() };
        let own = path.join(address.to_string());
        let file = File::create_new(&own).cannot_at("create", &own)?;
        let mut files = Files { paths: vec![own.clone()], record: file };
        let json = serde_json::to_vec(&record).cannot_at("write", &own)?;
        files.record.write_all(&json).cannot_at("write", &own)?;

        let directory = File::open(&path).cannot_at("open", &path)?;
        files.paths.push(path.join(format!("{address}{SOCKET}")));
        let listener = listen(&directory, address).cannot_at("listen in", &path)?;
        // Only now, so that a member that is found is whole.
        files.record.lock().cannot_at("lock", &own)?;
        for name in &member.names {
            let network = &member.network;
            let link = path.join(Roster::link_name(name, network));
            match fs::hard_link(&own, &link) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    let message =
                        format!("a running sandbox of the network {network} is called {name}");
                    return Err(
                        Error::refused(message).with_help("stop it, or choose another name")
                    );
                }
                linked => linked.cannot_at("create", &link)?,
            }
            files.paths.push(link);
        }
        Ok(Self { record, listener, directory, _files: files })
    }

    /// Where the member with this address listens.
    pub(super) fn socket_of(&self, member: Ipv4Addr) -> io::Result<SocketAddrUnix> {
        socket_in(&self.directory, member)
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        // What is left here is swept up by the next sandbox that joins.
        self.paths.iter().rev().for_each(|path| _ = fs::remove_file(path));
    }
}

/// One sandbox at a time sweeps and joins.
fn wait_for_turn(directory: &Path) -> io::Result<File> {
    let turn = File::open(directory)?;
    let started = Instant::now();
    while started.elapsed() < LONGEST_WAIT {
        match turn.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            Err(TryLockError::Error(error)) => return Err(error),
            Ok(()) => return Ok(turn),
        }
    }
    Err(io::Error::other("another Coldroom, which may be suspended, has held it for a minute"))
}

/// Removes what killed members left.
fn sweep(directory: &Path) -> Result<()> {
    for name in names_in(directory)? {
        let record = directory.join(name.strip_suffix(SOCKET).unwrap_or(&name));
        match File::open(&record) {
            Ok(file) if Record::is_held(&file) => continue,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(error).cannot_at("open", &record);
            }
            _ => {}
        }
        let path = directory.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.cannot_at("remove", &path)?,
        }
    }
    Ok(())
}

/// All of them, from one that depends on the name. So a member that starts again gets the address
/// that the others remember.
fn addresses_for(member: &Member) -> impl Iterator<Item = Ipv4Addr> {
    let start = match member.names.last() {
        Some(name) => {
            let digest = Sha256::digest(Roster::link_name(name, &member.network));
            u16::from_be_bytes([digest[0], digest[1]])
        }
        None => RandomState::new().hash_one(()) as u16,
    };
    let start = usize::from(start) % MEMBERS.hosts().count();
    MEMBERS.hosts().skip(start).chain(MEMBERS.hosts().take(start))
}

fn listen(directory: &File, address: Ipv4Addr) -> io::Result<OwnedFd> {
    let socket = packet_socket()?;
    rustix::net::bind(&socket, &socket_in(directory, address)?)?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket)
}

/// Not a stream, so that the relay of a `--socket` never speaks to one as the caller.
pub(super) fn packet_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

/// By way of the open directory, since a socket's address holds only 107 bytes.
fn socket_in(directory: &File, member: Ipv4Addr) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new(format!("/proc/self/fd/{}/{member}{SOCKET}", directory.as_raw_fd()))?)
}
