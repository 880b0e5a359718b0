//! Which digest each reference last stood for: one small file for each.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::files::replace_record;
use crate::Result;
use crate::error::Context;
use crate::store::{Store, VERSION, check_version, layout, names_in, remove_tree};

#[derive(Serialize, Deserialize)]
struct Name {
    version: u32,
    name: String,
    digest: String,
}

/// A name that cannot be read is one to look up again.
fn read(path: &Path) -> Result<Option<Name>> {
    let name = fs::read(path).ok().and_then(|json| serde_json::from_slice::<Name>(&json).ok());
    name.map(|name| check_version(name.version, path).map(|()| name)).transpose()
}

pub(super) fn digest_of(store: &Store, name: &str) -> Result<Option<String>> {
    Ok(read(&layout::image_name(store.path(), name))?.map(|name| name.digest))
}

pub(super) fn by_digest(store: &Store) -> Result<HashMap<String, Vec<String>>> {
    let mut names = HashMap::<_, Vec<_>>::new();
    for Name { name, digest, .. } in all(store)? {
        names.entry(digest).or_default().push(name);
    }
    Ok(names)
}

fn all(store: &Store) -> Result<Vec<Name>> {
    let folder = layout::image_names(store.path());
    names_in(&folder)?.iter().filter_map(|file| read(&folder.join(file)).transpose()).collect()
}

pub(super) fn set(store: &Store, name: &str, digest: &str) -> Result<()> {
    if digest_of(store, name)?.as_deref() == Some(digest) {
        return Ok(());
    }
    let folder = layout::image_names(store.path());
    fs::create_dir_all(&folder).cannot_at("create", &folder)?;
    let record = Name { version: VERSION, name: name.into(), digest: digest.into() };
    replace_record(store, &layout::image_name(store.path(), name), &record)
}

pub(super) fn forget(store: &Store, digest: &str) -> Result<()> {
    let mut own = all(store)?.into_iter().filter(|name| name.digest == digest);
    own.try_for_each(|name| remove_tree(layout::image_name(store.path(), &name.name)))
}

/// The names that the image of `reference` has besides.
pub(crate) fn others_of(store: &Store, reference: &str) -> Result<Vec<String>> {
    let reference = super::Reference::parse(reference)?;
    let Some(digest) = super::digest_of(store, &reference)? else { return Ok(Vec::new()) };
    let names = by_digest(store)?.remove(&digest).unwrap_or_default();
    Ok(names.into_iter().filter(|name| *name != reference.to_string()).collect())
}
