//! Reaches the files that a machine gave to the caller's subordinate ids, which are not the
//! caller's on the host.

use std::io;
use std::sync::{LazyLock, OnceLock};

use coldroom_jail::{Ownership, Steward, User};

/// It is first used before any steward acts, since inside one it would find other ids.
static OWNERSHIP: LazyLock<Option<Ownership>> = LazyLock::new(|| Ownership::detect().ok());

/// The owner of a host's file, as a machine numbers it. Every id that is no machine's counts as 0.
pub(crate) fn owner_in_machine(on_host: User) -> User {
    OWNERSHIP.map_or(User { uid: 0, gid: 0 }, |ownership| ownership.from_disk(on_host))
}

/// Whether a machine can leave files that the caller cannot change. Root can change any.
pub(crate) fn has_subordinate_ids() -> bool {
    matches!(*OWNERSHIP, Some(Ownership::Subordinate { .. }))
}

/// Who does a piece of work. A steward numbers ids as a machine does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Actor {
    Caller,
    Steward,
}

impl Actor {
    /// The owner on the host, for one that this actor has seen.
    pub(crate) fn to_host(self, seen: User) -> User {
        match self {
            Self::Caller => seen,
            Self::Steward => OWNERSHIP.and_then(|it| it.to_disk(seen)).unwrap_or(seen),
        }
    }

    /// What this actor calls an owner on the host, if it has those ids.
    pub(crate) fn name_for(self, on_host: User) -> Option<User> {
        match self {
            Self::Caller => Some(on_host),
            Self::Steward => {
                Some(owner_in_machine(on_host)).filter(|seen| self.to_host(*seen) == on_host)
            }
        }
    }
}

/// A steward that is made when it is first needed, since that runs two programs. Work that it is
/// given must start no thread, and must not use these rights again.
#[derive(Default)]
pub(crate) struct Rights(OnceLock<Option<Steward>>);

impl Rights {
    /// Does `work` as the caller, and again as a steward if that is denied.
    pub(crate) fn retry<T, E: std::error::Error + 'static>(
        &self,
        mut work: impl FnMut(Actor) -> Result<T, E>,
    ) -> Result<T, E> {
        match work(Actor::Caller) {
            Err(error) if is_denial(&error) => {
                self.as_steward(|| work(Actor::Steward)).unwrap_or(Err(error))
            }
            done => done,
        }
    }

    /// Does `work` as a steward, or as the caller if there is none.
    pub(crate) fn widest<T>(&self, mut work: impl FnMut(Actor) -> T) -> T {
        self.as_steward(|| work(Actor::Steward)).unwrap_or_else(|| work(Actor::Caller))
    }

    /// `None` for a caller without subordinate ids.
    pub(crate) fn as_steward<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let steward = self.0.get_or_init(|| has_subordinate_ids().then(Steward::new)?.ok());
        steward.as_ref()?.act(|_| work()).ok()
    }
}

fn is_denial(error: &(dyn std::error::Error + 'static)) -> bool {
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.kind() == io::ErrorKind::PermissionDenied,
        None => error.source().is_some_and(is_denial),
    }
}
