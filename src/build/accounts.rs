//! `USER[:GROUP]`, by an image's own accounts.

use std::io::Read;
use std::path::Path;

use super::tree::{self, Kind, Owner, Tree};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// With no group, a name has its own group, and a number has the group of that number.
pub(super) fn owner(image: &dyn Tree, written: &str) -> Result<Owner> {
    let (user, group) = written.split_once(':').unwrap_or((written, ""));
    let mut owner = match user {
        "" | "root" => Owner::default(),
        _ => match user.parse() {
            Ok(uid) => Owner { uid, gid: uid },
            Err(_) => {
                let [uid, gid] = ids(image, "/etc/passwd", user)?;
                Owner { uid, gid }
            }
        },
    };
    match group {
        "" => {}
        "root" => owner.gid = 0,
        _ => match group.parse() {
            Ok(gid) => owner.gid = gid,
            Err(_) => [owner.gid] = ids(image, "/etc/group", group)?,
        },
    }
    Ok(owner)
}

/// The numbers that follow the name and the password, in the line for `name`.
fn ids<const N: usize>(image: &dyn Tree, file: &str, name: &str) -> Result<[u32; N]> {
    let path = tree::resolve(image, Path::new(""), file.as_ref())?;
    let mut bytes = Vec::new();
    if image.entry(&path)?.is_some_and(|entry| matches!(entry.kind, Kind::File { .. })) {
        image.open(&path)?.take(1 << 20).read_to_end(&mut bytes).cannot_at("read", file)?;
    }
    let found = String::from_utf8_lossy(&bytes).lines().find_map(|line| {
        let fields = line.strip_prefix(name)?.strip_prefix(':')?.split(':').skip(1).take(N);
        fields.map(|id| id.parse().ok()).collect::<Option<Vec<u32>>>()?.try_into().ok()
    });
    found.ok_or_else(|| Error::invalid(format!("{} is not in the image's {file}", printable(name))))
}
