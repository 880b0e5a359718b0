//! The stash, which all worktrees share, entry by entry.
//!
//! Its entries are the lines of its reflog, oldest first: `OLD NEW WHO WHEN\tWIP on BRANCH: ...`.

use std::collections::HashSet;

use super::repository::ref_name;
use super::{Ownership, Repository};
use crate::Result;

pub(crate) const STASH: &str = "refs/stash";
pub(crate) const STASH_LOG: &str = "logs/refs/stash";

pub(crate) struct Stash {
    pub(crate) log: Vec<u8>,
    /// What the ref holds. `None` if there is no entry.
    pub(crate) top: Option<Vec<u8>>,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    id: &'a [u8],
    rest: &'a [u8],
}

impl Stash {
    /// Today's stash, with the entries that went between `target` and `end`, and without those that
    /// the workspace added. `None` if it is so already.
    pub(crate) fn undone(ownership: &Ownership, states: [Repository; 3]) -> Result<Option<Self>> {
        let [target, end, now] = states.map(|state| state.read(STASH_LOG));
        let logs = [target?, end?, now?];
        let [target, end, now] = logs.each_ref().map(|log| entries(log));
        let [in_target, in_end, in_now] = [&target, &end, &now]
            .map(|entries| entries.iter().map(|entry| entry.id).collect::<HashSet<_>>());

        let mut kept = now.clone();
        kept.retain(|entry| {
            let is_added = in_end.contains(entry.id) && !in_target.contains(entry.id);
            !(is_added && entry.is_from_workspace(ownership))
        });
        let mut is_changed = kept.len() < now.len();
        let mut place = 0;
        for entry in target {
            if let Some(offset) = kept[place..].iter().position(|other| other.id == entry.id) {
                place += offset + 1;
            } else if !in_end.contains(entry.id) && !in_now.contains(entry.id) {
                kept.insert(place, entry);
                place += 1;
                is_changed = true;
            }
        }
        Ok(is_changed.then(|| Self::of(&kept)))
    }

    fn of(entries: &[Entry]) -> Self {
        let mut stash = Self { log: Vec::new(), top: None };
        for Entry { id, rest } in entries {
            let old = stash.top.replace(id.to_vec()).unwrap_or_else(|| vec![b'0'; id.len()]);
            stash.log.extend([&old[..], b" ", id, b" ", rest, b"\n"].concat());
        }
        stash
    }
}

fn entries(log: &[u8]) -> Vec<Entry<'_>> {
    let lines = log.split(|&byte| byte == b'\n');
    let fields = lines.map(|line| line.splitn(3, |&byte| byte == b' ').skip(1));
    fields.filter_map(|mut it| Some(Entry { id: it.next()?, rest: it.next()? })).collect()
}

impl Entry<'_> {
    fn is_from_workspace(self, ownership: &Ownership) -> bool {
        let branch = || {
            let message = &self.rest[memchr::memchr(b'\t', self.rest)? + 1..];
            let rest = message.strip_prefix(b"WIP on ").or_else(|| message.strip_prefix(b"On "))?;
            let name = &rest[..memchr::memchr(b':', rest)?];
            ref_name(&[b"refs/heads/", name].concat()).filter(|_| name != b"(no branch)")
        };
        branch().is_some_and(|branch| ownership.owns(&branch))
    }
}
