//! Who owns an image's files on the host's disk.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;

use rustix::process::Pid;

use crate::blueprint::User;
use crate::error::{Context, Result};

/// Where newuidmap and newgidmap are. Not PATH, which may lead to what a command wrote.
const MAPPERS: &str = "/usr/bin";

/// How the ids of an image are stored, which depends on the ids that the caller has to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// The caller is root. Id N is stored as [`Ownership::SHIFT`] + N, so no set-id file of a real
    /// account is ever on disk.
    Shifted,
    /// The caller has a range in subuid(5) and subgid(5).
    Subordinate {
        /// What id 0 is stored as.
        caller: User,
        /// What id 1 is stored as. The others follow it.
        first: User,
    },
    /// Every file is the caller's. Another owner is noted in [`Ownership::NOTE`].
    Single {
        /// What id 0 is stored as.
        caller: User,
    },
}

impl Ownership {
    /// How many ids a machine has.
    pub const IDS: u32 = 0x1_0000;
    /// The block above those that root's sandboxes run as. No account is given it.
    pub const SHIFT: u32 = 0x7FFE_0000;
    /// The extended attribute that holds `UID:GID`, in decimal, for an owner that the file cannot
    /// be given.
    pub const NOTE: &str = "user.coldroom.owner";

    /// The caller's kind. For an ordinary user this looks up the user's name.
    pub fn detect() -> Result<Self> {
        let uid = rustix::process::geteuid().as_raw();
        let caller = User { uid, gid: rustix::process::getegid().as_raw() };
        if is_host_root()? {
            return Ok(Self::Shifted);
        }
        Ok(match subuid_range(uid) {
            Some(first) => Self::Subordinate { caller, first },
            None => Self::Single { caller },
        })
    }

    /// The owner on disk for an image's `owner`, or `None` if the caller has no such ids to give.
    pub fn to_disk(self, owner: User) -> Option<User> {
        let uid = self.id_to_disk(owner.uid, |user| user.uid)?;
        let gid = self.id_to_disk(owner.gid, |user| user.gid)?;
        Some(User { uid, gid })
    }

    /// The image's owner for an owner on disk. An id that stands for none counts as 0, since
    /// Coldroom itself made such a file.
    pub fn from_disk(self, stored: User) -> User {
        let uid = self.id_from_disk(stored.uid, |user| user.uid);
        let gid = self.id_from_disk(stored.gid, |user| user.gid);
        User { uid, gid }
    }

    /// The value of [`Self::NOTE`] for `owner`.
    pub fn note(owner: User) -> String {
        format!("{}:{}", owner.uid, owner.gid)
    }

    /// The owner in a value of [`Self::NOTE`], which a sandbox may have written.
    pub fn noted(value: &[u8]) -> Option<User> {
        let (uid, gid) = str::from_utf8(value).ok()?.split_once(':')?;
        Some(User { uid: uid.parse().ok()?, gid: gid.parse().ok()? })
    }

    fn id_to_disk(self, id: u32, half: fn(User) -> u32) -> Option<u32> {
        match self {
            _ if id >= Self::IDS => None,
            Self::Shifted => Some(Self::SHIFT + id),
            Self::Subordinate { caller, .. } | Self::Single { caller } if id == 0 => {
                Some(half(caller))
            }
            Self::Subordinate { first, .. } => half(first).checked_add(id - 1),
            Self::Single { .. } => None,
        }
    }

    fn id_from_disk(self, stored: u32, half: fn(User) -> u32) -> u32 {
        let id = match self {
            Self::Shifted => stored.checked_sub(Self::SHIFT),
            Self::Subordinate { first, .. } => {
                stored.checked_sub(half(first)).map(|offset| offset.saturating_add(1))
            }
            Self::Single { .. } => None,
        };
        id.filter(|id| *id < Self::IDS).unwrap_or(0)
    }
}

/// Uid 0 of a rootless container is an ordinary user of the host.
pub(crate) fn is_host_root() -> Result<bool> {
    if !rustix::process::geteuid().is_root() {
        return Ok(false);
    }
    let map = fs::read_to_string("/proc/self/uid_map").cannot("read /proc/self/uid_map")?;
    Ok(map.lines().any(|line| line.split_whitespace().take(2).eq(["0", "0"])))
}

/// What subuid(5) and subgid(5) give a user, if the programs that map it are installed.
pub(crate) fn subuid_range(uid: u32) -> Option<User> {
    let name = nix::unistd::User::from_uid(uid.into()).ok()??.name;
    let first = |file| {
        fs::read_to_string(file).ok()?.lines().find_map(|line| {
            let [owner, first, count] = line.split(':').collect::<Vec<_>>().try_into().ok()?;
            let is_enough = count.parse::<u32>().ok()? >= Ownership::IDS - 1;
            first.parse().ok().filter(|_| is_enough && (owner == name || owner.parse() == Ok(uid)))
        })
    };
    let block = User { uid: first("/etc/subuid")?, gid: first("/etc/subgid")? };
    Path::new(MAPPERS).join("newuidmap").exists().then_some(block)
}

/// In the user namespace of `process`, makes id 0 the caller's and the others those from `first`.
pub(crate) fn map_ranges(process: Pid, caller: User, first: User) -> Result<()> {
    map_range("newuidmap", process, caller.uid, first.uid)?;
    map_range("newgidmap", process, caller.gid, first.gid)
}

fn map_range(program: &str, process: Pid, own: u32, first: u32) -> Result<()> {
    let numbers = [process.as_raw_pid() as u32, 0, own, 1, 1, first, Ownership::IDS - 1];
    let done = Command::new(Path::new(MAPPERS).join(program))
        .args(numbers.map(|number| number.to_string()))
        .output()
        .cannot_at("run", program)?;
    if done.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&done.stderr);
    Err(io::Error::other(said.trim())).cannot_at("run", program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_owner_that_can_be_stored_is_read_back() {
        let caller = User { uid: 1000, gid: 100 };
        let first = User { uid: 100_000, gid: 200_000 };
        for kind in [Ownership::Shifted, Ownership::Subordinate { caller, first }] {
            for uid in 0..Ownership::IDS {
                let owner = User { uid, gid: Ownership::IDS - 1 - uid };
                assert_eq!(kind.from_disk(kind.to_disk(owner).unwrap()), owner);
            }
            assert_eq!(kind.to_disk(User { uid: Ownership::IDS, gid: 0 }), None);
        }
        let single = Ownership::Single { caller };
        assert_eq!(single.to_disk(User { uid: 0, gid: 0 }), Some(caller));
        assert_eq!(single.to_disk(User { uid: 0, gid: 1 }), None);
    }
}
