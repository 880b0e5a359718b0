//! See [`crate::fuzz`].

use super::chain::Chain;
use super::digest;
use super::entry::{Head, State};
use crate::policy::Version;

/// Checks the lines under a head that vouches for the last, as a forger's unchecked head would.
pub(crate) fn chain(bytes: &[u8]) {
    let lines: Vec<&[u8]> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
    let digest = digest(lines.last().copied().unwrap_or_default());
    let records = lines.len() + 1;
    let head = Head { version: Version, run: String::new(), records, digest, finished: true };
    let check = |head| Chain::of("run".as_ref(), head, State::Finished, bytes.into()).is_ok();
    check(Head { records: lines.len(), ..head.clone() });
    assert!(!check(head), "a journal that lacks a record was accepted");
}
