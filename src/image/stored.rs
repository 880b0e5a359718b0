//! An image in the store: a directory of records that name its layers. Its users share a lock on it.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use coldroom_jail::Ownership;
use serde::{Deserialize, Serialize};

use super::files::{install, read_record, replace_record, share, write_record};
use super::layer::{Mounted, SINGLE_OWNER, Stack, Tar, owners_name};
use super::{Config, Tree, collect};
use crate::Result;
use crate::audit::digest;
use crate::error::Context;
use crate::store::layout::image::{DETAILS, KEPT, PIN, ROOT, STACK, TARS};
use crate::store::{FileLock, Store, VERSION, layout, names_in};

/// An image, whose layers stay in place while this value lives.
#[derive(Debug)]
pub(crate) struct Image {
    /// The directories to mount as an overlay, top first. There is at least one.
    pub(crate) layers: Vec<PathBuf>,
    pub(crate) details: Details,
    pub(super) form: Form,
    /// The caller's.
    pub(super) ownership: Ownership,
    pub(super) folder: PathBuf,
    lock: FileLock,
}

/// How an image's files are stored, from this caller's side.
#[derive(Debug)]
pub(super) enum Form {
    /// With the caller's ids. The layers are bottom first.
    Usable(Vec<Mounted>),
    /// As release 0.1.0 unpacked it.
    Legacy,
    /// By a caller who had one id and now has more.
    SingleOwner,
    /// With ids that the caller no longer has.
    Foreign,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Details {
    version: u32,
    /// Of this platform's manifest; for a Docker archive, which has none, of the configuration.
    pub(crate) digest: String,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) working_dir: Option<String>,
    /// Of the files in all layers.
    pub(crate) bytes: u64,
    /// Release 0.1.0 kept none.
    config: Option<Config>,
}

/// The layers to mount, bottom first. An image has one for each way that its owners were stored.
#[derive(Serialize, Deserialize)]
pub(super) struct StackRecord {
    version: u32,
    pub(super) layers: Vec<Mounted>,
}

/// Every layer that went into an image, bottom first. Only [`derive`](super::derive) reads it.
#[derive(Serialize, Deserialize)]
struct TarsRecord {
    version: u32,
    tars: Vec<Tar>,
}

impl Details {
    pub(super) fn new(digest: String, config: Config, bytes: u64) -> Self {
        let env = config.variables();
        let working_dir = config.working_dir().clone().filter(|dir| !dir.is_empty());
        Self { version: VERSION, digest, env, working_dir, bytes, config: Some(config) }
    }
}

impl Image {
    pub(super) fn stored(store: &Store, digest: &str) -> Result<Option<Self>> {
        let ownership = Ownership::detect().cannot("find which ids you have")?;
        let layered = layout::image(store.path(), digest);
        let legacy = layout::legacy_image(store.path(), digest);
        let (folder, lock, form, layers) = if let Some(lock) = share(&layered)? {
            let (form, mounted) = best_stack(&layered, ownership)?;
            let layers = mounted.iter().rev().map(|layer| layer.directory(store)).collect();
            (layered, lock, form, layers)
        } else if let Some(lock) = share(&legacy)? {
            let layers = vec![legacy.join(ROOT)];
            (legacy, lock, Form::Legacy, layers)
        } else {
            return Ok(None);
        };
        let details = read_record(&folder.join(DETAILS))?;
        Ok(Some(Self { layers, details, form, ownership, folder, lock }))
    }

    /// Records an image, or adds this caller's layers to the one with that digest.
    pub(super) fn commit(
        store: &Store,
        details: &Details,
        tars: Vec<Tar>,
        stack: &mut Stack,
    ) -> Result<Self> {
        let ownership = stack.ownership();
        let stack_name = format!("{STACK}{}", owners_name(ownership));
        let layers = StackRecord { version: VERSION, layers: stack.finish()? };
        let temp = store.temp_dir()?;
        let draft = temp.path().join("image");
        fs::create_dir(&draft).cannot_at("create", &draft)?;
        write_record(&draft.join(DETAILS), details)?;
        write_record(&draft.join(TARS), &TarsRecord { version: VERSION, tars })?;
        write_record(&draft.join(&stack_name), &layers)?;

        let folder = layout::image(store.path(), &details.digest);
        let _no_sweep = collect::lock_layers(store, File::lock_shared)?;
        install(&draft, &folder, || {
            let Some(_in_use) = share(&folder)? else { return Ok(None) };
            if !folder.join(&stack_name).exists() {
                replace_record(store, &folder.join(&stack_name), &layers)?;
            }
            Self::stored(store, &details.digest)
        })
    }

    pub(super) fn tars(&self) -> Result<Vec<Tar>> {
        Ok(read_record::<TarsRecord>(&self.folder.join(TARS))?.tars)
    }

    /// The image's settings.
    pub(crate) fn config(&self) -> Config {
        self.details.config.clone().unwrap_or_else(|| {
            let env = self.details.env.iter().map(|(name, value)| format!("{name}={value}"));
            let mut config = Config::default();
            config.set_env(Some(env.collect())).set_working_dir(self.details.working_dir.clone());
            config
        })
    }

    /// Whether release 0.1.0 unpacked it, as one directory that all belongs to the store's owner.
    pub(crate) fn is_legacy(&self) -> bool {
        matches!(self.form, Form::Legacy)
    }

    /// The image's files. Keep the image for as long as the tree.
    pub(crate) fn tree(&self) -> Result<Tree> {
        Tree::new(&self.layers, self.ownership)
    }

    /// A small text file of the image, such as `/etc/passwd`; empty if there is none. Links resolve
    /// inside the image.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> String {
        let read = || {
            let tree = self.tree().ok()?;
            let file = tree.open(&tree.resolve(path.as_ref()).ok()??).ok()?;
            std::io::read_to_string(file.take(1 << 20)).ok()
        };
        read().unwrap_or_default()
    }

    /// Whether it stays until `image rm`.
    pub(crate) fn is_kept(&self) -> bool {
        self.is_legacy() || self.folder.join(KEPT).exists()
    }

    /// `gc --older-than` goes by this time.
    pub(super) fn mark_used(&self) {
        _ = self.lock.file().set_modified(SystemTime::now());
    }
}

/// Keeps an image until `image rm`.
pub(crate) fn keep(image: &Image) -> Result<()> {
    let mark = image.folder.join(KEPT);
    if image.is_kept() { Ok(()) } else { fs::write(&mark, "").cannot_at("write", &mark) }
}

/// Keeps an image from `gc` for as long as `owner`, such as a run's directory, exists.
pub(crate) fn keep_for(store: &Store, image: &Image, owner: &Path) -> Result<()> {
    let owner = owner.canonicalize().cannot_at("keep an image for", owner)?;
    // Relative within the store, so that the store can be moved.
    let owner = owner.strip_prefix(store.path()).unwrap_or(&owner);
    let hash = digest(owner.as_os_str().as_bytes());
    let pin = image.folder.join(format!("{PIN}{}", &hash[hash.len() - 24..]));
    match std::os::unix::fs::symlink(owner, &pin) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        made => made.cannot_at("create", &pin),
    }
}

/// The files of an image's directory that hold a [`StackRecord`].
pub(super) fn stack_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let names = names_in(folder)?.into_iter().filter(|name| name.starts_with(STACK));
    Ok(names.map(|name| folder.join(name)).collect())
}

fn best_stack(folder: &Path, ownership: Ownership) -> Result<(Form, Vec<Mounted>)> {
    let file = |owners: &str| folder.join(format!("{STACK}{owners}"));
    let read = |path: &Path| read_record::<StackRecord>(path).map(|stack| stack.layers);
    let own = file(&owners_name(ownership));
    if own.exists() {
        return read(&own).map(|layers| (Form::Usable(layers.clone()), layers));
    }
    if file(SINGLE_OWNER).exists() {
        return Ok((Form::SingleOwner, read(&file(SINGLE_OWNER))?));
    }
    Ok((Form::Foreign, read(stack_files(folder)?.first().unwrap_or(&own))?))
}
