//! The operations that a policy allows or denies.

use crate::policy::words;

words! {
    /// What a program tried to do.
    #[non_exhaustive]
    pub enum Op {
        /// Make, change, rename or remove a file or folder.
        Write = "write",
        /// Read what is hidden.
        Read = "read",
        /// Reach a host or a socket.
        Connect = "connect",
        /// Make a blocked system call.
        Syscall = "syscall",
    }
}
