//! Images: pulled from OCI layouts, archives and registries, or derived from other images.
//!
//! An [image](stored) is a list of [layers](layer), which images share. [`names`] remembers which
//! digest each reference last gave, and [`collect`] removes what nothing needs.

mod attributes;
mod auth;
mod blob;
mod collect;
mod config;
mod convert;
mod derive;
mod files;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod layer;
pub(crate) mod limits;
mod local;
mod names;
mod recipe;
mod reference;
mod registry;
pub(crate) mod save;
#[cfg(feature = "cli")]
pub(crate) mod served;
pub(crate) mod snapshot;
mod sparse;
mod stored;
pub(crate) mod tar_reader;
pub(crate) mod tar_writer;
#[cfg(test)]
mod tests;
mod tree;
mod unpack;
mod whole;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub(crate) use collect::{collect, discard};
pub(crate) use config::Config;
pub(crate) use derive::derive;
pub(crate) use layer::{Step, walk};
pub(crate) use names::others_of;
pub(crate) use registry::Visit;
pub(crate) use stored::{Image, keep, keep_for};
pub(crate) use tree::Tree;

use crate::store::{Store, layout, names_in};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};
use reference::Reference;
use stored::Form;

/// The image that `reference` names, unpacked at its first use. A registry is asked only about a
/// name that the store does not have.
pub(crate) fn open(store: &Store, reference: &str) -> Result<Image> {
    let reference = Reference::parse(reference)?;
    if matches!(reference, Reference::Registry(_))
        && let Some(image) = find(store, &reference)?
    {
        return Ok(image);
    }
    fetch(store, &reference, |form| matches!(form, Form::Usable(_) | Form::Legacy))
}

/// Like [`open`], but asks a registry what the name stands for now, and unpacks again what release
/// 0.1.0 stored without its owners.
pub(crate) fn pull(store: &Store, reference: &str) -> Result<Image> {
    let image =
        fetch(store, &Reference::parse(reference)?, |form| matches!(form, Form::Usable(_)))?;
    if !image.is_legacy() {
        collect::remove_legacy(store, &image.details.digest)?;
    }
    Ok(image)
}

/// Like [`open`], but only from the store: it asks no registry, and reads no layout or archive.
pub(crate) fn stored(store: &Store, reference: &str) -> Result<Option<Image>> {
    find(store, &Reference::parse(reference)?)
}

/// The layout or archive that `reference` names, if it is a local one.
pub(crate) fn local_path(reference: &str) -> Option<PathBuf> {
    match Reference::parse(reference) {
        Ok(Reference::Local { path, .. }) => Some(path),
        _ => None,
    }
}

/// Makes `name` stand for `image`, and keeps the image until `image rm`.
pub(crate) fn tag(store: &Store, name: &str, image: &Image) -> Result<()> {
    let name = check_name(name)?;
    keep(image)?;
    names::set(store, &name, &image.details.digest)
}

/// The full spelling of a name that [`tag`] takes.
pub(crate) fn check_name(name: &str) -> Result<String> {
    match Reference::parse(name) {
        Ok(Reference::Registry(name)) if name.digest().is_none() => Ok(name.to_string()),
        _ => Err(Error::invalid(format!("`{}` cannot be an image's name", printable(name)))
            .with_help("write NAME or NAME:TAG, with NAME in lower case, such as my-app:v2")),
    }
}

/// Describes each image that stays until `image rm`, given the references that stand for it. They are
/// opened one at a time, since each takes a descriptor and there may be thousands.
pub(crate) fn list<T>(store: &Store, describe: impl Fn(&Image, &[String]) -> T) -> Result<Vec<T>> {
    let names = names::by_digest(store)?;
    let mut rows = Vec::new();
    for digest in digests(store)? {
        if let Some(image) = Image::stored(store, &digest)?.filter(Image::is_kept) {
            rows.push(describe(&image, names.get(&digest).map_or(&[], Vec::as_slice)));
        }
    }
    Ok(rows)
}

/// The references that stand for an image.
pub(crate) fn names_of(store: &Store, image: &Image) -> Result<Vec<String>> {
    Ok(names::by_digest(store)?.remove(&image.details.digest).unwrap_or_default())
}

/// Removes an image and all its names, and gives its digest.
pub(crate) fn remove(store: &Store, reference: &str) -> Result<String> {
    let reference = Reference::parse(reference)?;
    let is_stored = |digest: &String| digests(store).is_ok_and(|all| all.contains(digest));
    let digest = digest_of(store, &reference)?.filter(is_stored);
    let digest = digest.ok_or_else(|| missing(&reference))?;
    collect::remove(store, &digest).map(|()| digest)
}

/// `will_do` says whether a stored image of the same digest spares the unpacking.
fn fetch(store: &Store, reference: &Reference, will_do: fn(&Form) -> bool) -> Result<Image> {
    let recipe = match reference {
        Reference::Stored(_) => return find(store, reference)?.ok_or_else(|| missing(reference)),
        Reference::Registry(name) => registry::recipe(name, Visit::default()),
        Reference::Local { format, path, tag } => {
            local::recipe(store, *format, path, tag.as_deref())
        }
    };
    let image = recipe.and_then(|recipe| {
        match Image::stored(store, &recipe.digest)?.filter(|it| will_do(&it.form)) {
            Some(image) => Ok(image),
            None => unpack::unpack(store, &recipe),
        }
    });
    let image = image.map_err(|error| error.at(Some(reference.to_string())))?;
    keep(&image)?;
    names::set(store, &reference.to_string(), &image.details.digest)?;
    Ok(image)
}

fn find(store: &Store, reference: &Reference) -> Result<Option<Image>> {
    let Some(digest) = digest_of(store, reference)? else { return Ok(None) };
    let Some(image) = Image::stored(store, &digest)? else { return Ok(None) };
    if !image.is_kept() {
        image.mark_used();
    }
    convert::mountable(store, image).map(Some)
}

/// The digest that `reference` stands for here. Its image may be gone.
fn digest_of(store: &Store, reference: &Reference) -> Result<Option<String>> {
    let Reference::Stored(start) = reference else {
        return names::digest_of(store, &reference.to_string());
    };
    if start.len() == "sha256:".len() + 64 {
        return Ok(Some(start.clone()));
    }
    let mut matching = digests(store)?.into_iter().filter(|digest| digest.starts_with(start));
    match (matching.next(), matching.next()) {
        (digest, None) => Ok(digest),
        _ => Err(Error::invalid(format!("{reference} starts the digests of several images"))),
    }
}

fn missing(reference: &Reference) -> Error {
    Error::new(ErrorKind::NotFound, format!("no image {reference} is in the store"))
        .with_help("`coldroom image list` shows those that are")
}

fn digests(store: &Store) -> Result<BTreeSet<String>> {
    let legacy = digests_in(&layout::legacy_images(store.path()))?;
    Ok(digests_in(&layout::images(store.path()))?.into_iter().chain(legacy).collect())
}

/// Sorted.
fn digests_in(folder: &Path) -> Result<Vec<String>> {
    let names = names_in(folder)?.into_iter();
    Ok(names.filter(|name| name.len() == 64).map(|hex| format!("sha256:{hex}")).collect())
}
