//! Notices an ACL that the kernel will refuse, because it names an id that the sandbox lacks.
//!
//! The program gets only EINVAL. No grant would help, so this is a warning and not a violation.

use std::ops::{Range, RangeInclusive};
use std::path::Path;

use coldroom_jail::Call;

use super::task::Task;
use crate::text::printable;

const NAMES: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];
/// In bytes: more than an ACL that restates a mode, which `cp -a` sets on every file, and no more
/// than any extended attribute.
const SIZES: RangeInclusive<usize> = 29..=64 << 10;

// By linux/posix_acl_xattr.h: a version, then entries of a tag, permissions and an id, little-endian.
const VERSION: [u8; 4] = [2, 0, 0, 0];
const NAMED_USER: u8 = 2;
const NAMED_GROUP: u8 = 8;

/// How the kernel shows an id that the sandbox lacks. Nobody can set an ACL that names it.
pub(super) const NO_ID: u32 = u32::MAX;

/// The highest such id in the ACL that `call` sets.
pub(super) fn stranger(task: &Task, call: &Call) -> Option<u32> {
    let acl = being_set(task, call)?;
    let highest = |(tag, map)| {
        let ids = Some(named(&acl, tag)).filter(|ids| !ids.is_empty())?;
        let map = std::fs::read_to_string(task.entry(map)).ok()?;
        let known: Vec<_> = map.lines().filter_map(ids_inside).collect();
        ids.into_iter().filter(|&id| !known.iter().any(|range| range.contains(&id.into()))).max()
    };
    [(NAMED_USER, "uid_map"), (NAMED_GROUP, "gid_map")].into_iter().filter_map(highest).max()
}

pub(super) fn warning(file: &Path) -> String {
    format!(
        "{}: an ACL was not set, because it names a user or group that does not exist in the \
         sandbox. Check that file's mode. Copy without ACLs, as `cp -r --preserve=timestamps` \
         does, or set them outside",
        printable(file)
    )
}

fn being_set(task: &Task, call: &Call) -> Option<Vec<u8>> {
    if ![libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr].contains(&call.number) {
        return None;
    }
    let [_, name, value, size, ..] = call.args;
    let size = usize::try_from(size).ok().filter(|size| SIZES.contains(size))?;
    let name = task.path(name)?;
    NAMES.contains(&name.to_str()?).then(|| task.bytes(value, size))?
}

/// The ids in the entries that have this tag.
fn named(acl: &[u8], tag: u8) -> Vec<u32> {
    let (entries, _) = acl.strip_prefix(&VERSION).unwrap_or_default().as_chunks::<8>();
    let tagged = entries.iter().filter(|entry| entry.starts_with(&[tag, 0]));
    tagged.map(|&[_, _, _, _, id @ ..]| u32::from_le_bytes(id)).collect()
}

/// A line of a `uid_map` or `gid_map` has the first id inside, the first outside, and a count.
fn ids_inside(line: &str) -> Option<Range<u64>> {
    let mut numbers = line.split_whitespace().map(str::parse::<u64>);
    let first = numbers.next()?.ok()?;
    let count = numbers.nth(1)?.ok()?;
    Some(first..first + count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ids_of_whole_entries_are_read_wherever_an_acl_is_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let entries: Vec<(u8, u32)> =
                (0..rng.usize(..8)).map(|_| (1 << rng.u8(..6), rng.u32(..))).collect();
            let mut acl = VERSION.to_vec();
            for (tag, id) in &entries {
                acl.extend([*tag, 0, rng.u8(..8), 0]);
                acl.extend(id.to_le_bytes());
            }
            acl.truncate(rng.usize(..=acl.len()));
            let whole = &entries[..acl.len().saturating_sub(4) / 8];
            let users = whole.iter().filter(|(tag, _)| *tag == NAMED_USER).map(|(_, id)| *id);
            assert_eq!(named(&acl, NAMED_USER), users.collect::<Vec<_>>());
        }
    }
}
