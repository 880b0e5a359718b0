//! Fetches and unpacks the layers of a recipe that the store lacks, several at once.

use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};

use coldroom_jail::Steward;

use super::blob::{Blob, Hashed};
use super::layer::{Aliases, Budget, Layer, Stack, Staged, Tar};
use super::recipe::Recipe;
use super::stored::{Details, Form};
use super::{Image, derive};
use crate::error::Context;
use crate::store::{FileLock, Progress, Store, corrupt, layout};
use crate::text::printable;
use crate::{Result, parallel};

/// They mostly wait for a registry, and registries limit how many connections they serve.
const AT_ONCE: usize = 6;

/// One layer of the recipe.
struct Job<'a> {
    position: usize,
    blob: &'a Blob,
    diff_id: &'a str,
    aliases: Aliases,
    /// It is taken when the layer's turn comes.
    stored: Mutex<Option<Layer>>,
}

/// The image so far. Layers are read in any order, and join it in theirs.
struct Assembly<'a> {
    stack: Stack<'a>,
    tars: Vec<Tar>,
    bytes: u64,
}

/// What the jobs share.
struct Pull<'a> {
    store: &'a Store,
    recipe: &'a Recipe,
    budget: Budget,
    progress: Progress,
    /// Set with the [`Assembly`] locked. It ends the other downloads.
    has_failed: AtomicBool,
}

enum Fetched {
    Stored(Layer),
    Staged(Staged),
}

pub(super) fn unpack(store: &Store, recipe: &Recipe) -> Result<Image> {
    // Many sandboxes may start from a new image at once, and one of them should fetch it.
    let path = layout::pull_lock(store.path(), &recipe.digest);
    let _turn = File::create(&path)
        .and_then(|file| FileLock::on(file, File::lock))
        .cannot_at("lock", &path)?;
    let image = match Image::stored(store, &recipe.digest) {
        Ok(Some(image @ Image { form: Form::Usable(_), .. })) => Ok(image),
        Ok(_) => assemble(store, recipe),
        Err(error) => Err(error),
    };
    _ = fs::remove_file(&path);
    image
}

fn assemble(store: &Store, recipe: &Recipe) -> Result<Image> {
    let (config, diff_ids) = recipe.configuration()?;
    let steward = Steward::new().cannot("store an image")?;
    let mut jobs = Vec::new();
    let mut missing_bytes = 0;
    for (position, (blob, diff_id)) in recipe.layers.iter().zip(&diff_ids).enumerate() {
        let aliases = Aliases::of(steward.ownership(), &diff_ids[..=position]);
        let stored = aliases.find(store)?;
        if stored.is_none() {
            missing_bytes += blob.size;
        }
        jobs.push(Job { position, blob, diff_id, aliases, stored: Mutex::new(stored) });
    }
    let pull = Pull {
        store,
        recipe,
        budget: Budget::for_pull(),
        progress: store.progress("unpacking", missing_bytes),
        has_failed: AtomicBool::new(false),
    };
    let stack = Stack::new(store, &steward, Vec::new());
    let assembly = Mutex::new(Assembly { stack, tars: Vec::new(), bytes: 0 });
    let advanced = Condvar::new();
    // Jobs start in order, so the one that another waits for is always running or done.
    parallel::map_with_threads(AT_ONCE, &jobs, |job| {
        let fetched = pull.fetch(job);
        let has_failed = || pull.has_failed.load(Relaxed);
        let must_wait =
            |it: &mut Assembly| fetched.is_ok() && !has_failed() && it.tars.len() < job.position;
        let assembly = assembly.lock().unwrap_or_else(PoisonError::into_inner);
        let mut assembly =
            advanced.wait_while(assembly, must_wait).unwrap_or_else(PoisonError::into_inner);
        // The job that failed first gives the error.
        if has_failed() {
            return Ok(());
        }
        let added = fetched.and_then(|fetched| assembly.add(fetched, job));
        pull.has_failed.store(added.is_err(), Relaxed);
        advanced.notify_all();
        added
    })?;
    let mut whole = assembly.into_inner().unwrap_or_else(PoisonError::into_inner);
    let details = Details::new(recipe.digest.clone(), config, whole.bytes);
    Image::commit(store, &details, whole.tars, &mut whole.stack)
}

impl Assembly<'_> {
    fn add(&mut self, fetched: Fetched, job: &Job) -> Result<()> {
        let layer = match fetched {
            Fetched::Stored(layer) => layer,
            Fetched::Staged(staged) => self.stack.unpack(&staged, Some(&job.aliases))?,
        };
        if layer.record.tar.as_ref().is_none_or(|tar| tar.digest != job.diff_id) {
            return Err(corrupt(format!(
                "the store has another layer in place of {}",
                job.diff_id
            )));
        }
        derive::add(layer, &mut self.stack, &mut self.tars, &mut self.bytes);
        Ok(())
    }
}

impl Pull<'_> {
    fn fetch(&self, job: &Job) -> Result<Fetched> {
        if let Some(layer) = job.stored.lock().unwrap_or_else(PoisonError::into_inner).take() {
            return Ok(Fetched::Stored(layer));
        }
        let source = self.recipe.source.open(job.blob)?.take(job.blob.size + 1);
        let mut stream = Hashed::new(Download { source, pull: self });
        let staged = Staged::from_blob(self.store, &mut stream, job.blob.size, &self.budget);
        // First, because a wrong blob is the true cause of whatever else went wrong.
        job.blob.check(stream)?;
        let staged = staged?;
        if staged.tar.digest != job.diff_id {
            return Err(corrupt(format!(
                "the layer {} unpacks to the wrong digest, {}",
                printable(job.diff_id),
                staged.tar.digest
            )));
        }
        Ok(Fetched::Staged(staged))
    }
}

struct Download<'a, R> {
    source: R,
    pull: &'a Pull<'a>,
}

impl<R: Read> Read for Download<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.pull.has_failed.load(Relaxed) {
            return Err(io::Error::other("another layer has failed"));
        }
        self.source.read(buffer).inspect(|&count| self.pull.progress.advance(count))
    }
}
