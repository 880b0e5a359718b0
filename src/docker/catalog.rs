//! The images that an engine has, and their names.
//!
//! A server's are the store's own. A sandbox's engine reads the user's named images, and keeps its
//! changes to itself: what it adds are intermediate images of the store, which go when it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use oci_spec::distribution::Reference;

use super::lock;
use super::refusal::{Answer, Refusal};
use crate::error::Context;
use crate::host_path::{Rights, disk_usage};
use crate::image::{self, Image, served};
use crate::store::{Store, names_in};
use crate::text::printable;
use crate::{Error, Result};

/// In a sandbox's engine's directory: an empty file for each image that it has made.
const MADE: &str = "made";
const MOST_OWN_IMAGES: usize = 200;
const MOST_OWN_NAMES: usize = 1000;
/// With the steps of builds.
const MOST_MADE: usize = 5000;

pub(super) struct Catalog {
    store: Store,
    private: Option<Mutex<Private>>,
    /// The digests of the images that this engine has brought.
    added: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Private {
    directory: PathBuf,
    /// Over the user's names. `None` is one that was removed.
    names: BTreeMap<String, Option<String>>,
    /// By digest. Each keeps `gc` away.
    images: BTreeMap<String, Image>,
    made: usize,
    /// The layers of the user's images, which cost the engine nothing.
    borrowed_layers: BTreeSet<PathBuf>,
    /// With the bytes of each, once it has been measured.
    own_layers: BTreeMap<PathBuf, Option<u64>>,
    has_ended: bool,
}

/// A name in a registry's form. Unlike `--image`, it never means a path of the host.
pub(super) fn parse_name(text: &str) -> Result<Reference> {
    let invalid = |why: &dyn Display| {
        Error::invalid(format!("invalid reference format: `{}`: {why}", printable(text)))
    };
    let name: Reference = text.parse().map_err(|why| invalid(&why))?;
    match image::local_path(&name.to_string()) {
        Some(_) => Err(invalid(&"its registry has the name of a format")),
        None => Ok(name),
    }
}

/// A name as Docker shows it.
pub(super) fn familiar(name: &str) -> &str {
    let short = name.strip_prefix("docker.io/library/").filter(|rest| !rest.contains('/'));
    short.or(name.strip_prefix("docker.io/")).unwrap_or(name)
}

impl Catalog {
    /// With a `directory`, it is private.
    pub(super) fn new(store: &Store, directory: Option<&Path>) -> Self {
        let private =
            directory.map(|path| Private { directory: path.into(), ..Private::default() });
        Self { store: store.clone(), private: private.map(Mutex::new), added: Mutex::default() }
    }

    /// Each image's digest, with its whole names.
    pub(super) fn list(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut users = served::names(&self.store)?;
        let Some(private) = &self.private else {
            let digests = image::list(&self.store, |image, _| image.details.digest.clone())?;
            let named = |digest| users.remove_entry(&digest).unwrap_or((digest, Vec::new()));
            return Ok(digests.into_iter().map(named).collect());
        };
        let private = lock(private);
        let mut all: BTreeMap<String, Vec<String>> =
            private.images.keys().map(|digest| (digest.clone(), Vec::new())).collect();
        for (digest, names) in users {
            for name in names.into_iter().filter(|name| !private.names.contains_key(name)) {
                all.entry(digest.clone()).or_default().push(name);
            }
        }
        for (name, digest) in &private.names {
            digest
                .iter()
                .for_each(|digest| all.entry(digest.clone()).or_default().push(name.clone()));
        }
        Ok(all)
    }

    pub(super) fn names_of(&self, image: &Image) -> Result<Vec<String>> {
        let mut all = match self.private {
            Some(_) => self.list()?,
            None => served::names(&self.store)?.into_iter().collect(),
        };
        Ok(all.remove(&image.details.digest).unwrap_or_default())
    }

    /// By a name, or else by the start of its digest.
    pub(super) fn find(&self, wanted: &str) -> Result<Option<Image>> {
        let digits = wanted.strip_prefix("sha256:").unwrap_or(wanted);
        let is_id =
            (4..=64).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        let name = match parse_name(wanted) {
            Err(_) if is_id => None,
            name => Some(name?.to_string()),
        };
        let id = is_id.then(|| format!("sha256:{}", digits.to_ascii_lowercase()));
        let Some(private) = &self.private else {
            let mut found = name.iter().chain(&id).map(|it| image::stored(&self.store, it));
            return found.find_map(Result::transpose).transpose();
        };
        let all = self.list()?;
        let named =
            all.iter().find(|(_, names)| name.as_ref().is_some_and(|name| names.contains(name)));
        let mut matching =
            all.iter().filter(|(digest, _)| id.as_ref().is_some_and(|id| digest.starts_with(id)));
        let only = matching.next().filter(|_| matching.next().is_none());
        let Some((digest, _)) = named.or(only) else { return Ok(None) };
        let image = image::stored(&self.store, digest)?;
        if let Some(users) = image.as_ref().filter(|image| image.is_kept()) {
            lock(private).borrowed_layers.extend(users.layers.iter().cloned());
        }
        Ok(image)
    }

    pub(super) fn get(&self, wanted: &str) -> Answer<Image> {
        self.find(wanted)?.ok_or_else(|| Refusal::not_found(format!("No such image: {wanted}")))
    }

    /// Keeps an image until it is removed, and gives it these names.
    pub(super) fn add(&self, image: &Image, names: &[Reference]) -> Result<()> {
        if !image.is_kept() {
            lock(&self.added).insert(image.details.digest.clone());
        }
        let Some(private) = &self.private else {
            image::keep(image)?;
            return names.iter().try_for_each(|name| served::set_name(&self.store, name, image));
        };
        self.note(image)?;
        let digest = &image.details.digest;
        let mut private = lock(private);
        let is_one_too_many =
            private.images.len() == MOST_OWN_IMAGES && !private.images.contains_key(digest);
        if is_one_too_many || private.names.len() + names.len() > MOST_OWN_NAMES {
            return Err(Error::refused(format!(
                "a sandbox's engine has at most {MOST_OWN_IMAGES} images and {MOST_OWN_NAMES} names"
            )));
        }
        private
            .images
            .extend(image::stored(&self.store, digest)?.map(|held| (digest.clone(), held)));
        private.names.extend(names.iter().map(|name| (name.to_string(), Some(digest.clone()))));
        Ok(())
    }

    pub(super) fn was_added(&self, digest: &str) -> bool {
        lock(&self.added).contains(digest)
    }

    /// Hears of an image that the engine has put in the store, with a name or without.
    pub(super) fn note(&self, image: &Image) -> Result<()> {
        let Some(private) = self.private.as_ref().filter(|_| !image.is_kept()) else {
            return Ok(());
        };
        let private = &mut *lock(private);
        if private.has_ended || private.made == MOST_MADE {
            return Err(Error::refused(format!(
                "a sandbox's engine makes at most {MOST_MADE} images"
            )));
        }
        private.made += 1;
        for layer in image.layers.iter().filter(|layer| !private.borrowed_layers.contains(*layer)) {
            private.own_layers.entry(layer.clone()).or_default();
        }
        let made = private.directory.join(MADE);
        let mark = made.join(&image.details.digest);
        fs::create_dir_all(&made).and_then(|()| fs::write(&mark, "")).cannot_at("write", &mark)
    }

    pub(super) fn remove_name(&self, name: &str) -> Result<()> {
        match &self.private {
            Some(private) => _ = lock(private).names.insert(name.into(), None),
            None => served::remove_name(&self.store, name)?,
        }
        Ok(())
    }

    /// Its files stay for as long as a container or another sandbox uses it.
    pub(super) fn remove(&self, digest: &str) -> Result<()> {
        lock(&self.added).remove(digest);
        let Some(private) = &self.private else { return served::release(&self.store, digest) };
        let names = self.list()?.remove(digest).unwrap_or_default();
        names.iter().try_for_each(|name| self.remove_name(name))?;
        let was_own = lock(private).images.remove(digest).is_some();
        if was_own { image::discard(&self.store, digest) } else { Ok(()) }
    }

    /// Removes the steps of a sandbox's builds. A server leaves them to `gc`.
    pub(super) fn remove_steps(&self) {
        if let Some(private) = &self.private {
            let directory = lock(private).directory.clone();
            discard_all(&self.store, &directory);
        }
    }

    /// What a sandbox's engine has added to the store.
    pub(super) fn own_bytes(&self, rights: &Rights) -> u64 {
        let Some(private) = &self.private else { return 0 };
        let mut layers = lock(private).own_layers.clone();
        layers.retain(|layer, _| layer.exists());
        let mut total = 0u64;
        for (layer, bytes) in layers {
            let bytes = bytes.unwrap_or_else(|| rights.widest(|_| disk_usage::of_tree(&layer)));
            lock(private).own_layers.insert(layer, Some(bytes));
            total = total.saturating_add(bytes);
        }
        total
    }

    pub(super) fn end(&self) {
        if let Some(private) = &self.private {
            let mut private = lock(private);
            private.has_ended = true;
            private.images.clear();
        }
        self.remove_steps();
    }
}

/// Removes each image that the engine with this directory has made, unless it is kept or in use.
pub(super) fn discard_all(store: &Store, directory: &Path) {
    let digests = names_in(&directory.join(MADE)).unwrap_or_default();
    if let Err(error) = served::discard_all(store, &digests) {
        tracing::debug!(%error, "left for gc");
    }
}
