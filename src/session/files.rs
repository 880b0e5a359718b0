//! Moves files into and out of a [`Session`].

use std::path::Path;

use super::reach::Reach;
use super::{Session, transfer};
use crate::Result;
use crate::sandbox::{Input, Output};

/// Each of these runs `/bin/sh` in the sandbox, and so has the sandbox's own view and rights. For a
/// Tester it counts as a command. A relative path inside starts at the workspace. The sandbox's
/// `max_output` does not apply. The source of an error inside is an [`std::io::Error`] with an
/// errno, which is `EINVAL` for a FIFO or a socket.
impl Session {
    /// Reads a file of at most `limit` bytes.
    ///
    /// If the file is missing, unreadable, a folder or too large, the error's source is an
    /// [`std::io::Error`] of that kind.
    pub fn read_file(&self, path: impl AsRef<Path>, limit: u64) -> Result<Vec<u8>> {
        transfer::read_file(&|exec| self.exec(exec), path.as_ref(), limit, Output::Capture)
    }

    /// Writes a file, and makes the folders above it.
    pub fn write_file(&self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> Result<()> {
        transfer::write_file(&|exec| self.exec(exec), path.as_ref(), Input::Bytes(content.into()))
    }

    /// Copies a file or a folder from the host. If `to` is a folder, the copy goes into it. The
    /// sandbox needs `tar`.
    pub fn copy_in(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let writable = Reach::of(&self.blueprint, &self.policy).writable()?;
        transfer::copy_in(&|exec| self.exec(exec), from.as_ref(), to.as_ref(), &writable)
    }

    /// Copies a file or a folder of at most 16 GiB to the host. If `to` is a folder, the copy goes
    /// into it. It never writes through a link that the sandbox made. The sandbox needs `tar`.
    ///
    /// Your umask applies, and you can read and remove all that arrives. FIFOs, sockets and devices
    /// in a folder are left out.
    pub fn copy_out(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let writable = Reach::of(&self.blueprint, &self.policy).writable()?;
        transfer::copy_out(&|exec| self.exec(exec), from.as_ref(), to.as_ref(), &writable)
    }
}
