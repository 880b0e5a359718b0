//! Google refreshes a token only for the client that it was issued to. That client's id and secret
//! are in the user's own install of Gemini CLI, which is read as text and never run.

use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;

/// Several times its largest file.
const LARGEST: u64 = 128 << 20;

pub(super) struct InstalledClient {
    pub(super) id: String,
    pub(super) secret: String,
}

pub(super) fn client() -> Result<InstalledClient, String> {
    let found = bundle().and_then(|bundle| {
        fs::read_dir(bundle).ok()?.flatten().find_map(|entry| in_file(&entry.path()))
    });
    found.ok_or_else(|| {
        "a refresh needs Gemini CLI's own client, and no `gemini` from npm is on PATH".into()
    })
}

fn bundle() -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let mut folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    let program = folders.find_map(|folder| folder.join("gemini").canonicalize().ok())?;
    Some(program.parent()?.to_owned())
}

fn in_file(path: &Path) -> Option<InstalledClient> {
    let found = path.symlink_metadata().ok()?;
    if path.extension()? != "js" || !found.is_file() || found.len() > LARGEST {
        return None;
    }
    let source = fs::read(path).ok()?;
    let secret = constant(&source, "OAUTH_CLIENT_SECRET")?;
    Some(InstalledClient { id: constant(&source, "OAUTH_CLIENT_ID")?, secret })
}

fn constant(source: &[u8], name: &str) -> Option<String> {
    let start = format!(" {name} = \"");
    let rest = &source[memmem::find(source, start.as_bytes())? + start.len()..];
    String::from_utf8(rest[..memchr::memchr(b'"', rest)?].into()).ok()
}
