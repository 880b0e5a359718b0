//! See [`crate::fuzz`].

use std::path::{Component, Path};

use super::manifest::Manifest;
use super::tree;

/// A record that is accepted names nothing outside its tree, and survives being written again.
pub(crate) fn manifest(bytes: &[u8]) {
    let decode = |bytes| Manifest::decode(bytes, Path::new("record"));
    let Ok(manifest) = decode(bytes) else { return };
    for entry in &manifest.entries {
        assert!(entry.path.components().all(|part| matches!(part, Component::Normal(_))));
    }
    let encoded = manifest.encode();
    let again = decode(&encoded).expect("what was written can be read");
    assert_eq!(tree::id(&again.entries), tree::id(&manifest.entries));
    assert_eq!(again, manifest);
    tree::size(&manifest.entries);
}
