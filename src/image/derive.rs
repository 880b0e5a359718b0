//! Makes an image from another one, a layer and a configuration.

use std::fs;
use std::io::Read;

use super::blob::Hashed;
use super::layer::Unpacker;
use super::{Config, Image, ROOT, commit};
use crate::Result;
use crate::audit::digest;
use crate::error::Context;
use crate::store::{Store, tarball};

/// `layer` is an uncompressed OCI tar. The result is an intermediate image, which `gc` removes
/// unless it is in use, tagged or [kept](super::keep).
pub(crate) fn derive(
    store: &Store,
    parent: Option<&Image>,
    layer: Option<&mut dyn Read>,
    config: Config,
) -> Result<Image> {
    let temp = store.temp_dir()?;
    let draft = temp.path().join("image");
    let root = draft.join(ROOT);
    fs::create_dir_all(&root).cannot_at("create", &root)?;
    let mut unpacker = Unpacker::new(&root)?;
    let mut identity = serde_json::json!(config).to_string();
    if let Some(parent) = parent {
        let mut copy = std::process::Command::new("cp");
        copy.arg("-alT").arg(&parent.root).arg(&root).status().cannot("copy the image")?;
        identity.push_str(&parent.details.digest);
    }
    if let Some(layer) = layer {
        let mut content = Hashed::new(layer);
        tarball::each(&mut content, |path, member| unpacker.add(&path, member))?;
        identity.push_str(&content.finish().cannot("read the layer")?.0);
    }
    commit(store, &draft, &digest(identity), config, unpacker.bytes())
}
