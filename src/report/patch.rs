//! A changed path in the format of `git diff`.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use crate::Result;
use crate::checkpoint::Pair;
use crate::store::history::{Blobs, Content, Node};

const LARGEST_FILE: u64 = 16 << 20;

/// The text of a file or a symlink, which is empty for none. `None` if it is no text, or too large.
pub(super) fn text_of(
    node: Option<&Node>,
    path: &Path,
    blobs: &Blobs,
    limit: u64,
) -> Result<Option<String>> {
    let Some(node) = node else { return Ok(Some(String::new())) };
    if let Content::Link(target) = &node.content {
        return Ok(target.to_str().map(Into::into));
    }
    let bytes = blobs.read(node, path, limit)?.filter(|bytes| !bytes.contains(&0));
    Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()))
}

/// Empty for what git does not track, such as a directory or a read bit. `None` for what is no text.
pub(crate) fn of(pair: &Pair, blobs: &Blobs) -> Result<Option<String>> {
    let [old, new] =
        [&pair.old, &pair.new].map(|node| node.as_ref().filter(|it| git_mode(it).is_some()));
    let is_link = |node: &Node| matches!(node.content, Content::Link(_));
    match (old, new) {
        (None, None) => Ok(Some(String::new())),
        (Some(a), Some(b)) if is_link(a) != is_link(b) => {
            let removal = section(&pair.path, old, None, blobs)?;
            let both = removal.zip(section(&pair.path, None, new, blobs)?);
            Ok(both.map(|(removal, addition)| removal + &addition))
        }
        _ => section(&pair.path, old, new, blobs),
    }
}

fn git_mode(node: &Node) -> Option<&'static str> {
    match node.mode & libc::S_IFMT {
        libc::S_IFLNK => Some("120000"),
        libc::S_IFREG if node.mode & 0o100 == 0 => Some("100644"),
        libc::S_IFREG => Some("100755"),
        _ => None,
    }
}

fn section(
    path: &Path,
    old: Option<&Node>,
    new: Option<&Node>,
    blobs: &Blobs,
) -> Result<Option<String>> {
    let [a, b] = ["a/", "b/"].map(|side| quoted(side, path));
    let is_same_content = old.zip(new).is_some_and(|(old, new)| old.content == new.content);
    let modes = match (old.and_then(git_mode), new.and_then(git_mode)) {
        (None, Some(new)) => format!("new file mode {new}\n"),
        (Some(old), None) => format!("deleted file mode {old}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
        _ if is_same_content => return Ok(Some(String::new())),
        _ => String::new(),
    };
    let mut text = format!("diff --git {a} {b}\n{modes}");
    if is_same_content {
        return Ok(Some(text));
    }
    let a = old.map_or("/dev/null", |_| &a);
    let b = new.map_or("/dev/null", |_| &b);
    let read = |node| text_of(node, path, blobs, LARGEST_FILE);
    match read(old)?.zip(read(new)?) {
        None => return Ok(None),
        Some((before, after)) if before == after => {}
        Some((before, after)) => text += &format!("--- {a}\n+++ {b}\n{}", hunks(&before, &after)),
    }
    Ok(Some(text))
}

/// As for git, only a line feed ends a line.
fn hunks(before: &str, after: &str) -> String {
    let [before, after] = [before, after].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_slices(&before, &after);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        _ = writeln!(text, "{}", hunk.header());
        for change in hunk.iter_changes() {
            _ = write!(text, "{}{}", change.tag(), change.value());
            if !text.ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}

fn quoted(side: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let escape = |byte: &u8| match is_plain(byte) || *byte == b' ' {
        true => char::from(*byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    let name: String = bytes.iter().map(escape).collect();
    if bytes.iter().all(is_plain) { format!("{side}{name}") } else { format!("\"{side}{name}\"") }
}
