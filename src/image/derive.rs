//! Makes an image from another one, a layer and a configuration.

use std::io::Read;

use coldroom_jail::Steward;
use oci_spec::image::{Arch, MediaType};
use serde_json::{Value, json};

use super::layer::{Layer, Stack, Staged, Tar};
use super::stored::{Details, Form};
use super::{Config, Image, convert};
use crate::Result;
use crate::audit::digest;
use crate::error::Context;
use crate::store::Store;

/// `layer` is an uncompressed OCI tar. The result is an intermediate image, which `gc` removes
/// unless it is in use, tagged or [kept](super::keep).
///
/// Its digest is that of an OCI manifest over the uncompressed layers, and depends on nothing else
/// than what is given here.
pub(crate) fn derive(
    store: &Store,
    parent: Option<&Image>,
    layer: Option<&mut dyn Read>,
    config: Config,
) -> Result<Image> {
    let staged = layer.map(|tar| Staged::from_tar(store, tar)).transpose()?;
    let steward = Steward::new().cannot("store an image")?;
    let mut stack = Stack::new(store, &steward, Vec::new());
    let mut tars = Vec::new();
    let mut bytes = 0;
    match parent.map(|parent| (parent, &parent.form)) {
        None => {}
        Some((parent, Form::Usable(mounted))) => {
            stack = Stack::new(store, &steward, mounted.clone());
            tars = parent.tars()?;
            bytes = parent.details.bytes;
        }
        Some((parent, _)) => {
            let whole = convert::as_one_layer(store, parent, &stack)?;
            add(whole, &mut stack, &mut tars, &mut bytes);
        }
    }
    if let Some(staged) = &staged {
        add(stack.unpack(staged, None)?, &mut stack, &mut tars, &mut bytes);
    }
    let details = Details::new(digest(manifest(&config, &tars)), config, bytes);
    let image = Image::commit(store, &details, tars, &mut stack)?;
    image.mark_used();
    Ok(image)
}

/// Puts a layer on a stack, and counts it.
pub(super) fn add(layer: Layer, stack: &mut Stack, tars: &mut Vec<Tar>, bytes: &mut u64) {
    tars.extend(layer.record.tar.clone());
    *bytes = bytes.saturating_add(layer.record.bytes);
    stack.push(layer);
}

fn manifest(config: &Config, tars: &[Tar]) -> String {
    let diff_ids: Vec<&str> = tars.iter().map(|tar| &tar.digest[..]).collect();
    let configuration = canonical(json!({
        "architecture": Arch::default(),
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
    }));
    let descriptor = |kind: MediaType, digest: &str, size: u64| json!({"mediaType": kind, "digest": digest, "size": size});
    let layers = tars.iter().map(|tar| descriptor(MediaType::ImageLayer, &tar.digest, tar.size));
    let size = configuration.len() as u64;
    canonical(json!({
        "schemaVersion": 2,
        "mediaType": MediaType::ImageManifest,
        "config": descriptor(MediaType::ImageConfig, &digest(&configuration), size),
        "layers": layers.collect::<Vec<_>>(),
    }))
}

/// With sorted keys, even in a program that has serde_json keep their order.
fn canonical(mut document: Value) -> String {
    document.sort_all_objects();
    document.to_string()
}
