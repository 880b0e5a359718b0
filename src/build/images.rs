//! The images that a Dockerfile names, and which of them it may name.
//!
//! An image is opened on the host, outside every sandbox. So a Dockerfile alone cannot make the host
//! read a path, or contact a host other than a large public registry.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;

use oci_spec::distribution;
use rustix::fs::FileType;

use super::Engine;
use super::scope::Arguments;
use super::settings::Settings;
use super::tree::{Entry, Kind, Lookup, Owner, Tree};
use crate::image::{self, Image};
use crate::policy::Policy;
use crate::policy::hosts::Destination;
use crate::store::Store;
use crate::text::printable;
use crate::{Error, Result};

const PUBLIC_REGISTRIES: [&str; 9] = [
    "docker.io",
    "gcr.io",
    "ghcr.io",
    "mcr.microsoft.com",
    "nvcr.io",
    "public.ecr.aws",
    "quay.io",
    "registry.access.redhat.com",
    "registry.k8s.io",
];
const MAX_IMAGES: usize = 200;

pub(super) struct Images<'a> {
    store: &'a Store,
    engine: Option<&'a dyn Engine>,
    policy: &'a Policy,
    given: &'a Arguments,
    opened: BTreeMap<String, Rc<Image>>,
}

impl<'a> Images<'a> {
    pub(super) fn new(
        store: &'a Store,
        engine: Option<&'a dyn Engine>,
        policy: &'a Policy,
        given: &'a Arguments,
    ) -> Self {
        Self { store, engine, policy, given, opened: BTreeMap::new() }
    }

    /// The image's configuration if it is in the store. If not, whether it may be fetched.
    pub(super) fn describe_if_stored(&self, reference: &str) -> Result<Option<Settings>> {
        match self.stored(reference)? {
            Some(image) => Settings::of(&image.config()).map(Some),
            None => self.admit(reference).map(|()| None),
        }
    }

    /// A reference stands for one image throughout a build.
    pub(super) fn open(&mut self, reference: &str) -> Result<Rc<Image>> {
        if let Some(image) = self.opened.get(reference) {
            return Ok(Rc::clone(image));
        }
        if self.opened.len() == MAX_IMAGES {
            return Err(Error::invalid(format!(
                "a Dockerfile may name at most {MAX_IMAGES} images"
            )));
        }
        let image = match self.stored(reference)? {
            Some(image) => image,
            None => {
                self.admit(reference)?;
                match self.engine {
                    Some(engine) => engine.pull(reference)?,
                    None => image::open(self.store, reference)?,
                }
            }
        };
        Ok(Rc::clone(self.opened.entry(reference.into()).or_insert(Rc::new(image))))
    }

    /// A layout or archive that the user named is read again, as `--image` would read it.
    fn stored(&self, reference: &str) -> Result<Option<Image>> {
        if let Some(engine) = self.engine {
            return engine.stored(reference);
        }
        if self.is_named_by_user(reference) && image::local_path(reference).is_some() {
            return Ok(None);
        }
        image::stored(self.store, reference)
    }

    fn is_named_by_user(&self, reference: &str) -> bool {
        self.given.values().any(|value| value == reference)
    }

    fn admit(&self, reference: &str) -> Result<()> {
        if self.is_named_by_user(reference) {
            return Ok(());
        }
        let shown = printable(reference);
        if image::local_path(reference).is_some() {
            return Err(Error::refused(format!("a Dockerfile may not read the host's {shown}"))
                .with_help(
                    "fetch it first with `coldroom image pull`, or name it in a `--build-arg`",
                ));
        }
        let Some(registry) = registry_of(reference) else { return Ok(()) };
        if PUBLIC_REGISTRIES.contains(&registry.as_str()) || self.is_granted(&registry) {
            return Ok(());
        }
        let registry = printable(registry);
        Err(Error::refused(format!("{shown} is not in the store, and {registry} is not granted"))
            .with_help(format!(
                "fetch it first with `coldroom image pull`, or pass `--allow-host {registry}`"
            )))
    }

    fn is_granted(&self, registry: &str) -> bool {
        let (host, port) = registry.rsplit_once(':').unwrap_or((registry, "443"));
        let Some(to) = port.parse().ok().and_then(|port| Destination::new(host, port)) else {
            return false;
        };
        let is_loopback = ["localhost", "127.0.0.1"].contains(&host);
        (is_loopback && self.policy.host_ports.contains(&to.port))
            || self.policy.network().rule_for(&to).is_some()
    }
}

/// A digest has none.
fn registry_of(reference: &str) -> Option<String> {
    let lower = reference.trim().to_ascii_lowercase();
    let name = lower.strip_prefix("docker://").unwrap_or(&lower);
    let (first, _) = name.split_once('/')?;
    match name.parse::<distribution::Reference>() {
        Ok(parsed) => Some(parsed.registry().into()),
        Err(_) => Some(first.into()),
    }
}

/// The files of an image, or of `scratch`.
pub(super) struct ImageFiles(Option<image::Tree>);

impl ImageFiles {
    pub(super) fn of(image: Option<&Image>) -> Result<Self> {
        image.map(Image::tree).transpose().map(Self)
    }
}

impl Lookup for ImageFiles {
    fn entry(&self, path: &Path) -> Result<Option<Entry>> {
        if path == Path::new("") {
            return Ok(Some(Entry::new(Kind::Directory, 0o755, Owner::default())));
        }
        let Some(tree) = &self.0 else { return Ok(None) };
        let Some(status) = tree.stat(path)? else { return Ok(None) };
        let kind = match status.kind {
            FileType::Directory => Kind::Directory,
            FileType::RegularFile => Kind::File { size: status.size },
            FileType::Symlink => Kind::Symlink { target: tree.read_link(path)? },
            FileType::Fifo => Kind::Fifo,
            _ => return Ok(None),
        };
        Ok(Some(Entry {
            kind,
            mode: status.mode & 0o7777,
            owner: Owner { uid: status.uid, gid: status.gid },
            mtime: status.mtime.max(0) as u64,
            inode: status.kind.is_file().then_some(status.inode),
        }))
    }
}

impl Tree for ImageFiles {
    fn names(&self, directory: &Path) -> Result<Vec<OsString>> {
        self.0.as_ref().map_or(Ok(Vec::new()), |tree| tree.names(directory))
    }

    fn open(&self, path: &Path) -> Result<File> {
        self.0.as_ref().expect("scratch has no files").open(path)
    }
}
