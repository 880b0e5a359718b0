//! Whether a jail that this thread starts could have a listener.

use std::thread;

use rustix::io::Errno;
use rustix::thread::SecureComputingMode;

use super::filter::allow_all;
use crate::sys;

/// Whether a filter above this thread has a listener. The kernel allows only one above a process.
pub fn is_listener_taken() -> bool {
    if rustix::thread::secure_computing_mode() == Ok(SecureComputingMode::Disabled) {
        return false;
    }
    // Only an attempt tells. What it changes belongs to its thread, and ends with it.
    let attempt = thread::Builder::new().spawn(|| {
        rustix::thread::set_no_new_privs(true)?;
        sys::install_filter_with_listener(&allow_all()).map(drop)
    });
    // After any other failure, init's own attempt names the cause.
    attempt.is_ok_and(|thread| matches!(thread.join(), Ok(Err(Errno::BUSY))))
}
