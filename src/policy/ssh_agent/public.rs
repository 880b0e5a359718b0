//! Copies of the user's files for ssh. Each is rebuilt from the parts that are known to be public,
//! so a setting that names a private key, or any other file, brings nothing of it inside.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::policy::Mount;
use crate::policy::draft::Draft;
use crate::text::printable;
use crate::{Error, Result};

const RULE: &str = "your settings for ssh";
const LARGEST: u64 = 8 << 20;
/// How the name of every type of key begins.
const KEY_TYPES: [&str; 4] = ["ssh-", "ecdsa-", "sk-ssh-", "sk-ecdsa-"];

/// Text that was taken from a file of the user's.
pub(in crate::policy) struct Excerpt {
    pub(in crate::policy) real: PathBuf,
    pub(in crate::policy) text: String,
}

impl Excerpt {
    /// All of a file, unless it is missing or a sandbox could have shaped it.
    pub(super) fn whole(draft: &Draft, path: &Path) -> Result<Option<Self>> {
        let Some((real, file)) = open(draft, path) else { return Ok(None) };
        let mut bytes = Vec::new();
        file.take(LARGEST + 1).read_to_end(&mut bytes).cannot_at("read", path)?;
        if bytes.len() as u64 > LARGEST {
            let message = format!("{} is larger than the limit of 8 MiB", printable(path));
            return Err(Error::invalid(message));
        }
        Ok(Some(Self { real, text: String::from_utf8_lossy(&bytes).into() }))
    }

    /// The lines of a `known_hosts` or allowed signers file that hold a key.
    pub(in crate::policy) fn key_list(draft: &Draft, path: &Path) -> Result<Option<Self>> {
        let Some(Self { real, text }) = Self::whole(draft, path)? else { return Ok(None) };
        Ok(Some(Self { real, text: text.lines().filter_map(up_to_key).collect() }))
    }

    /// The public key at `path`, or beside it if that is a private one, which is left unread.
    pub(in crate::policy) fn key(draft: &Draft, path: &Path) -> Result<Option<Self>> {
        let begins_as_public = |path: &PathBuf| {
            let mut start = [0; 9];
            open(draft, path).is_some_and(|(_, mut file)| file.read_exact(&mut start).is_ok())
                && KEY_TYPES.iter().any(|kind| start.starts_with(kind.as_bytes()))
        };
        let places = [path.with_added_extension("pub"), path.to_owned()];
        let Some(public) = places.into_iter().find(begins_as_public) else { return Ok(None) };
        Ok(Self::key_list(draft, &public)?.filter(|key| !key.text.is_empty()))
    }

    /// Leaves alone what a grant has put there.
    pub(in crate::policy) fn place(self, draft: &mut Draft, inside: &Path) {
        if draft.mounts.get(inside).is_none() {
            draft.mounts.insert(Mount::file(inside, self.text, RULE).showing(self.real));
        }
    }
}

fn open(draft: &Draft, path: &Path) -> Option<(PathBuf, File)> {
    let real = draft.scope.safe_to_show(draft.host, path)?.real;
    if !real.is_file() || draft.scope.writable.iter().any(|top| real.starts_with(top)) {
        return None;
    }
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_NOFOLLOW;
    let file = File::options().read(true).custom_flags(flags).open(&real).ok()?;
    Some((real, file))
}

/// A line as far as the end of its public key, which drops its comment.
pub(in crate::policy) fn up_to_key(line: &str) -> Option<String> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_key = |pair: &[&str]| {
        KEY_TYPES.iter().any(|kind| pair[0].starts_with(kind)) && pair[1].starts_with("AAAA")
    };
    let at = words.windows(2).position(is_key).filter(|_| !words[0].starts_with('#'))?;
    Some(words[..at + 2].join(" ") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_with_a_public_key_is_kept() {
        for (line, kept) in [
            ("ssh-ed25519 AAAAC3 me@laptop", Some("ssh-ed25519 AAAAC3\n")),
            ("@revoked\t*.test ssh-rsa AAAAB3", Some("@revoked *.test ssh-rsa AAAAB3\n")),
            ("ssh-box ecdsa-sha2-nistp256 AAAAE2", Some("ssh-box ecdsa-sha2-nistp256 AAAAE2\n")),
            ("# a.test ssh-rsa AAAAB3", None),
            ("AAAAC3NzaC1lZDI1NTE5", None),
            ("password = ssh-made-up", None),
            ("", None),
        ] {
            assert_eq!(up_to_key(line).as_deref(), kept, "{line}");
        }
    }
}
