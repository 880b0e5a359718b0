//! Docker's Engine API, served on machines. Its client may be hostile.
//!
//! Every engine has an *owner*: a running sandbox, beside which its containers run and from whose
//! view their binds are taken. For `--docker` that is the sandbox itself, and for `serve` one that
//! only holds the server's grants. Nothing here can give a container a mount that the owner lacks.
//!
//! `http` carries requests to the handlers in `api`, each of which runs on a thread and may block.

mod api;
mod catalog;
mod container;
mod engine;
mod events;
mod files;
mod filters;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod http;
mod networks;
mod own;
mod pull;
mod quota;
mod refusal;
mod screen;
mod serve;
mod volumes;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

pub(crate) use own::OwnEngine;
pub(crate) use serve::Server;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// 64 hexadecimal digits. The first is a letter, so that the start of it can be a host name.
fn new_id() -> String {
    format!(
        "{:x}{:015x}{:016x}{:032x}",
        fastrand::u8(10..16),
        fastrand::u64(..1 << 60),
        fastrand::u64(..),
        fastrand::u128(..)
    )
}

/// How many digits of an id are shown.
const SHORT_ID: usize = 12;

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_nanos(crate::audit::Time(time).clamped().0).to_string()
}

fn since_epoch(time: SystemTime) -> std::time::Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// Refuses what cannot name a container, a network or a volume.
fn check_name(kind: &str, name: &str) -> refusal::Answer<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= 255 && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(refusal::Refusal::invalid(format!(
        "invalid {kind} name `{name}`: use up to 255 letters, digits, `_`, `.` and `-`, with a \
         letter or digit first"
    )))
}
