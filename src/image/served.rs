//! What a Docker engine needs beyond the `image` commands. Nothing here keeps or names an image.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use oci_spec::distribution::Reference;

pub(crate) use super::collect::discard_all;
use super::recipe::Recipe;
use super::registry::{self, Visit};
use super::stored::Form;
use super::{Image, collect, local, names, unpack};
use crate::Result;
use crate::store::layout::image::{DETAILS, KEPT};
use crate::store::{Store, layout, remove_tree};

/// Asks a registry what a name stands for now.
pub(crate) fn pull(store: &Store, name: &Reference, visit: Visit) -> Result<Image> {
    let image = registry::recipe(name, visit).and_then(|recipe| obtain(store, &recipe));
    image.map_err(|error| error.at(Some(name.to_string())))
}

/// Gives `hear` each image of an OCI or Docker archive, with the names that it has there.
pub(crate) fn load(
    store: &Store,
    archive: &Path,
    hear: &mut dyn FnMut(Image, Vec<String>) -> Result<()>,
) -> Result<()> {
    local::each_recipe(store, archive, &mut |recipe, names| hear(obtain(store, &recipe)?, names))
}

fn obtain(store: &Store, recipe: &Recipe) -> Result<Image> {
    match Image::stored(store, &recipe.digest)? {
        Some(image @ Image { form: Form::Usable(_), .. }) => Ok(image),
        _ => unpack::unpack(store, recipe),
    }
}

/// The names in a registry's form that stand for each digest.
pub(crate) fn names(store: &Store) -> Result<HashMap<String, Vec<String>>> {
    let mut all = names::by_digest(store)?;
    all.values_mut().for_each(|names| names.retain(|name| super::local_path(name).is_none()));
    Ok(all)
}

pub(crate) fn set_name(store: &Store, name: &Reference, image: &Image) -> Result<()> {
    names::set(store, &name.to_string(), &image.details.digest)
}

pub(crate) fn remove_name(store: &Store, name: &str) -> Result<()> {
    remove_tree(layout::image_name(store.path(), name))
}

/// Makes an image an intermediate one with no name, and removes it unless it is in use.
pub(crate) fn release(store: &Store, digest: &str) -> Result<()> {
    names::forget(store, digest)?;
    remove_tree(layout::image(store.path(), digest).join(KEPT))?;
    collect::remove_legacy(store, digest)?;
    collect::discard(store, digest)
}

impl Image {
    /// When it came into this store.
    pub(crate) fn stored_at(&self) -> SystemTime {
        let record = fs::metadata(self.folder.join(DETAILS));
        record.and_then(|status| status.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// The digests of its uncompressed layers, bottom first. Release 0.1.0 kept none.
    pub(crate) fn diff_ids(&self) -> Vec<String> {
        self.tars().unwrap_or_default().into_iter().map(|tar| tar.digest).collect()
    }
}
