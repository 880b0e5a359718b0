//! A listing on disk, as an amendment to an earlier one.
//!
//! After the header come records: `D`, a path, its node, a count and that many names with their
//! nodes; or `R` and the path of a directory that is gone. `E` ends the file.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::listing::{Content, Directory, Listing, Node};
use crate::Result;
use crate::store::manifest::{string, take};
use crate::store::stamps::Stamp;
use crate::store::{corrupt, header, versioned};
use crate::text::printable;

const FORMAT: &str = "coldroom-checkpoint";

pub(super) fn encode(earlier: &Listing, listing: &Listing) -> Vec<u8> {
    let mut out = header(FORMAT).into_bytes();
    for (path, directory) in listing.apart_from(earlier) {
        out.push(b'D');
        put_string(&mut out, path.as_os_str());
        put_node(&mut out, &directory.node);
        out.extend((directory.entries.len() as u32).to_le_bytes());
        for (name, node) in &directory.entries {
            put_string(&mut out, name);
            put_node(&mut out, node);
        }
    }
    for path in earlier.directories.keys().filter(|path| !listing.directories.contains_key(*path)) {
        out.push(b'R');
        put_string(&mut out, path.as_os_str());
    }
    out.push(b'E');
    out
}

fn put_string(out: &mut Vec<u8>, text: &OsStr) {
    out.extend_from_slice(text.as_encoded_bytes());
    out.push(0);
}

fn put_node(out: &mut Vec<u8>, node: &Node) {
    match &node.content {
        Content::File(digest) => {
            out.push(b'f');
            out.extend_from_slice(digest);
        }
        Content::Link(target) => {
            out.push(b'l');
            put_string(out, target.as_os_str());
        }
        Content::Folder => out.push(b'd'),
        Content::Special => out.push(b'p'),
        Content::Unread => out.push(b'u'),
        Content::Scratch => out.push(b's'),
        Content::Hidden => out.push(b'h'),
        Content::Nothing => out.push(b'n'),
    }
    out.extend_from_slice([node.mode, node.uid, node.gid].map(u32::to_le_bytes).as_flattened());
    out.extend_from_slice(&node.size.to_le_bytes());
    out.extend_from_slice(node.stamp.0.map(i64::to_le_bytes).as_flattened());
    out.push(node.is_settled.into());
}

/// Applies the amendment that was read from `path`.
pub(super) fn amend(listing: &mut Listing, encoded: &[u8], path: &Path) -> Result<()> {
    parse(listing, versioned(encoded, FORMAT, path)?)
        .ok_or_else(|| corrupt(format!("the checkpoint {} is damaged", printable(path))))
}

fn parse(listing: &mut Listing, mut rest: &[u8]) -> Option<()> {
    let rest = &mut rest;
    loop {
        match &take(rest)? {
            b"D" => {
                let path = PathBuf::from(string(rest)?);
                listing.directories.insert(path, Arc::new(directory(rest)?));
            }
            b"R" => drop(listing.directories.remove(Path::new(string(rest)?))),
            b"E" if rest.is_empty() => return Some(()),
            _ => return None,
        }
    }
}

fn directory(rest: &mut &[u8]) -> Option<Directory> {
    let own = node(rest)?;
    let count = u32::from_le_bytes(take(rest)?) as usize;
    let mut entries = Vec::with_capacity(count.min(rest.len()));
    for _ in 0..count {
        entries.push((string(rest)?.into(), node(rest)?));
    }
    Some(Directory { node: own, entries })
}

fn node(rest: &mut &[u8]) -> Option<Node> {
    let content = match &take(rest)? {
        b"f" => Content::File(take(rest)?),
        b"l" => Content::Link(Path::new(string(rest)?).into()),
        b"d" => Content::Folder,
        b"p" => Content::Special,
        b"u" => Content::Unread,
        b"s" => Content::Scratch,
        b"h" => Content::Hidden,
        b"n" => Content::Nothing,
        _ => return None,
    };
    let [mode, uid, gid] = [take(rest)?, take(rest)?, take(rest)?].map(u32::from_le_bytes);
    let size = u64::from_le_bytes(take(rest)?);
    let stamp = Stamp([take(rest)?, take(rest)?, take(rest)?, take(rest)?].map(i64::from_le_bytes));
    Some(Node { content, mode, uid, gid, size, stamp, is_settled: take(rest)? == [1] })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn listings() -> impl Strategy<Value = Listing> {
        let content = prop_oneof![
            any::<[u8; 32]>().prop_map(Content::File),
            "[a-z/.]{1,9}".prop_map(|target| Content::Link(Path::new(&target).into())),
            Just(Content::Folder),
            Just(Content::Unread),
            Just(Content::Scratch),
        ];
        let node = (content, any::<u32>(), any::<[i64; 4]>(), any::<bool>()).prop_map(
            |(content, mode, stamp, is_settled)| Node {
                mode,
                stamp: Stamp(stamp),
                is_settled,
                ..Node::bare(content)
            },
        );
        let edits = prop::collection::btree_map(
            "[ab]{0,1}|[ab]/[ab\n]".prop_map(PathBuf::from),
            node.prop_map(Some),
            0..8,
        );
        let root = [(PathBuf::new(), Some(Node::bare(Content::Folder)))].into();
        edits.prop_map(move |edits| Listing::default().with(&root).with(&edits))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_amendment_gives_the_new_listing_unless_it_is_cut_short(
            old in listings(),
            new in listings(),
            cut: prop::sample::Index,
        ) {
            let encoded = encode(&old, &new);
            let mut amended = old.clone();
            amend(&mut amended, &encoded, "1".as_ref())?;
            prop_assert_eq!(amended.directories, new.directories);
            let short = &encoded[..cut.index(encoded.len())];
            prop_assert!(amend(&mut old.clone(), short, "1".as_ref()).is_err());
        }
    }
}
