//! OCI layouts, archives and registries, unpacked into root folders in the store.
//!
//! An image lies in `images/<digest>/`, as `root/` and `image.json`. Its users share a lock on that
//! folder. `images/names/` remembers which digest each reference last gave.

#![allow(dead_code, unused_imports, reason = "builds and snapshots are on their way")]

mod auth;
mod blob;
mod derive;
mod layer;
mod local;
mod names;
mod recipe;
mod reference;
mod registry;
pub(crate) mod save;
pub(crate) mod snapshot;

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::store::layout::image::{DETAILS, ROOT};
use crate::store::{
    FileLock, Folder, Store, VERSION, check_version, layout, lock_if_idle, names_in,
};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};
pub(crate) use derive::derive;
pub(crate) use oci_spec::image::Config;
use recipe::Recipe;
use reference::Reference;

/// An unpacked image, which stays in place while this value lives.
#[derive(Debug)]
pub(crate) struct Image {
    /// The root file system. Every entry belongs to the store's owner.
    pub(crate) root: PathBuf,
    /// The directories to mount as an overlay, top first.
    pub(crate) layers: Vec<PathBuf>,
    pub(crate) details: Details,
    _lock: FileLock,
}

/// What is kept beside an image's root.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Details {
    version: u32,
    /// Of this platform's manifest; for a Docker archive, which has none, of the configuration.
    pub(crate) digest: String,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) working_dir: Option<String>,
    /// Of the files in all layers.
    pub(crate) bytes: u64,
    #[serde(default)]
    config: Config,
}

/// The image that `reference` names, unpacked at its first use. A registry is asked only about a
/// name that the store does not have.
pub(crate) fn open(store: &Store, reference: &str) -> Result<Image> {
    let reference = Reference::parse(reference)?;
    if matches!(reference, Reference::Registry(_))
        && let Some(digest) = names::digest_of(store, &reference.to_string())?
        && let Some(image) = Image::stored(store, &digest)?
    {
        return Ok(image);
    }
    fetch(store, &reference)
}

/// The layout or archive that `reference` names, if it is a local one.
pub(crate) fn local_path(reference: &str) -> Option<PathBuf> {
    match Reference::parse(reference) {
        Ok(Reference::Local { path, .. }) => Some(path),
        _ => None,
    }
}

/// Like [`open`], but asks a registry what the name stands for now.
pub(crate) fn pull(store: &Store, reference: &str) -> Result<Image> {
    fetch(store, &Reference::parse(reference)?)
}

fn fetch(store: &Store, reference: &Reference) -> Result<Image> {
    let recipe = match reference {
        Reference::Stored(_) => return find(store, reference),
        Reference::Registry(name) => registry::recipe(name),
        Reference::Local { format, path, tag } => {
            local::recipe(store, *format, path, tag.as_deref())
        }
    };
    let image = recipe.and_then(|recipe| match Image::stored(store, &recipe.digest)? {
        Some(image) => Ok(image),
        None => unpack(store, &recipe),
    });
    let image = image.map_err(|error| error.at(Some(reference.to_string())))?;
    names::set(store, &reference.to_string(), &image.details.digest)?;
    Ok(image)
}

fn unpack(store: &Store, recipe: &Recipe) -> Result<Image> {
    let temp = store.temp_dir()?;
    let draft = temp.path().join("image");
    fs::create_dir_all(draft.join(ROOT)).cannot_at("create", &draft)?;
    let (config, bytes) = recipe.unpack(store, &draft.join(ROOT))?;
    commit(store, &draft, &recipe.digest, config, bytes)
}

/// Makes `name` stand for `image`.
pub(crate) fn tag(store: &Store, name: &str, image: &Image) -> Result<()> {
    names::set(store, &check_name(name)?, &image.details.digest)
}

/// The full spelling of a name that [`tag`] takes.
pub(crate) fn check_name(name: &str) -> Result<String> {
    match Reference::parse(name)? {
        Reference::Registry(name) if name.digest().is_none() => Ok(name.to_string()),
        _ => Err(Error::invalid(format!("`{}` cannot be an image's name", printable(name)))
            .with_help("write NAME or NAME:TAG, such as my-app:v2")),
    }
}

/// Keeps an image until `image rm`.
pub(crate) fn keep(store: &Store, image: &Image) -> Result<()> {
    let mark = layout::image(store.path(), &image.details.digest).join("kept");
    fs::write(&mark, "").cannot_at("write", &mark)
}

/// Keeps an image from `gc` for as long as `owner`, such as a run's directory, exists.
pub(crate) fn keep_for(store: &Store, image: &Image, _owner: &Path) -> Result<()> {
    keep(store, image)
}

fn commit(store: &Store, draft: &Path, digest: &str, config: Config, bytes: u64) -> Result<Image> {
    let variables = config.env().iter().flatten().filter_map(|pair| pair.split_once('='));
    let details = Details {
        version: VERSION,
        digest: digest.into(),
        env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        working_dir: config.working_dir().clone().filter(|dir| !dir.is_empty()),
        bytes,
        config: config.clone(),
    };
    let json = serde_json::json!(details).to_string();
    fs::write(draft.join(DETAILS), json).cannot_at("write", draft.join(DETAILS))?;
    let folder = layout::image(store.path(), digest);
    let moved =
        fs::create_dir_all(layout::images(store.path())).and_then(|()| fs::rename(draft, &folder));
    // Another process may have finished the same image first, which is as good.
    Image::stored(store, digest)?.ok_or_else(|| {
        let cause =
            moved.err().map_or("it was removed meanwhile".into(), |cause| cause.to_string());
        Error::failed(format!("cannot create {}: {cause}", printable(&folder)))
    })
}

/// Every image in the store, with the references that stand for it.
pub(crate) fn list(store: &Store) -> Result<Vec<(Image, Vec<String>)>> {
    let names = names::all(store)?;
    let mut images = Vec::new();
    for digest in digests(store)? {
        let own = names.iter().filter(|name| name.digest == digest).map(|name| name.name.clone());
        images.extend(Image::stored(store, &digest)?.map(|image| (image, own.collect())));
    }
    Ok(images)
}

/// Removes an image and all its names, and gives its digest.
pub(crate) fn remove(store: &Store, reference: &str) -> Result<String> {
    let digest = digest_of(store, &Reference::parse(reference)?)?;
    let folder = layout::image(store.path(), &digest);
    let temp = store.temp_dir()?;
    let Some(_lock) = lock_if_idle(&folder)? else {
        return Err(Error::refused(format!("the image {digest} is in use"))
            .with_help("stop the sandboxes that run in it"));
    };
    fs::rename(&folder, temp.path().join("image")).cannot_at("remove", &folder)?;
    names::forget(store, &digest).map(|()| digest)
}

fn find(store: &Store, reference: &Reference) -> Result<Image> {
    Image::stored(store, &digest_of(store, reference)?)?.ok_or_else(|| missing(reference))
}

/// The digest of the stored image that `reference` names.
fn digest_of(store: &Store, reference: &Reference) -> Result<String> {
    let start = match reference {
        Reference::Stored(start) => Some(start.clone()),
        named => names::digest_of(store, &named.to_string())?,
    };
    let mut digests = digests(store)?;
    digests.retain(|digest| start.as_ref().is_some_and(|start| digest.starts_with(start)));
    match &digests[..] {
        [digest] => Ok(digest.clone()),
        [] => Err(missing(reference)),
        _ => Err(Error::invalid(format!("{reference} starts the digests of several images"))),
    }
}

fn missing(reference: &Reference) -> Error {
    Error::new(ErrorKind::NotFound, format!("no image {reference} is in the store"))
        .with_help("`coldroom image list` shows those that are")
}

fn digests(store: &Store) -> Result<Vec<String>> {
    let names = names_in(&layout::images(store.path()))?.into_iter();
    Ok(names.filter(|name| name.len() == 64).map(|hex| format!("sha256:{hex}")).collect())
}

impl Image {
    fn stored(store: &Store, digest: &str) -> Result<Option<Self>> {
        let folder = layout::image(store.path(), digest);
        let Ok(file) = File::open(&folder) else { return Ok(None) };
        let lock = FileLock::on(file, File::lock_shared).cannot_at("lock", &folder)?;
        let locked = lock.file().metadata().cannot_at("lock", &folder)?;
        // It may have been removed while the lock was awaited.
        if !fs::metadata(&folder).is_ok_and(|now| now.ino() == locked.ino()) {
            return Ok(None);
        }
        let path = folder.join(DETAILS);
        let json = fs::read(&path).cannot_at("read", &path)?;
        let details: Details = serde_json::from_slice(&json).cannot_at("read", &path)?;
        check_version(details.version, &path)?;
        Ok(Some(Self {
            root: folder.join(ROOT),
            layers: vec![folder.join(ROOT)],
            details,
            _lock: lock,
        }))
    }

    /// The image's settings.
    pub(crate) fn config(&self) -> Config {
        self.details.config.clone()
    }

    /// Whether release 0.1.0 unpacked it, as one directory that all belongs to the store's owner.
    pub(crate) fn is_legacy(&self) -> bool {
        true
    }

    /// A small text file of the image, such as `/etc/passwd`; empty if there is none. Links resolve
    /// inside the image.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> String {
        let read = || {
            let file =
                Folder::open(&self.root).ok()?.as_root(path.as_ref(), OFlags::NONBLOCK).ok()?;
            std::io::read_to_string(File::from(file).take(1 << 20)).ok()
        };
        read().unwrap_or_default()
    }
}
