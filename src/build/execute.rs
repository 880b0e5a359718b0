//! Carries out a plan, step by step, from the cache where it can.

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::path::Path;
use std::rc::Rc;

use serde_json::json;

use super::cache::{self, Slot};
use super::context::Context;
use super::images::{ImageFiles, Images};
use super::layer::Layer;
use super::machine::Machine;
use super::settings::Settings;
use super::step::{Change, Copy, Origin, Plan, Run};
use super::tree::{self, Lookup, Owner, Tree};
use super::{Build, accounts, copy};
use crate::Result;
use crate::error::Context as _;
use crate::host_path::Folder;
use crate::image::{self, Image};
use crate::text::printable;

const LONGEST_TEXT: usize = 200;

/// A stage's files so far. `scratch` has none.
type Files = Option<Rc<Image>>;

struct Executor<'a> {
    build: &'a Build<'a>,
    context: &'a Context,
    images: Images<'a>,
    finished: BTreeMap<usize, Files>,
}

pub(super) fn run<'a>(
    build: &'a Build,
    context: &'a Context,
    images: Images<'a>,
    plan: &Plan,
) -> Result<Image> {
    let mut executor = Executor { build, context, images, finished: BTreeMap::new() };
    let total: usize = plan.stages.iter().map(|stage| stage.steps.len()).sum();
    let mut number = 0;
    let mut files = None;
    for stage in &plan.stages {
        files = executor.files_of(&stage.base)?;
        for step in &stage.steps {
            number += 1;
            build.log.line(format_args!("[{number}/{total}] {}", brief(&step.text)));
            if let Some((change, settings)) = &step.change {
                let changed = executor.apply(files, change, settings);
                files = changed.map_err(|error| error.at(step.location.clone()))?;
            }
        }
        executor.finished.insert(stage.index, files.clone());
    }
    super::check_not_cancelled(&build.cancel)?;
    let target = plan.stages.last().expect("a plan has its target");
    build.made(image::derive(build.store, files.as_deref(), None, target.settings.to_config()?)?)
}

impl Executor<'_> {
    fn files_of(&mut self, origin: &Origin) -> Result<Files> {
        match origin {
            Origin::Scratch => Ok(None),
            Origin::Stage(index) => Ok(self.finished[index].clone()),
            Origin::Image(reference) => self.images.open(reference).map(Some),
        }
    }

    fn apply(&mut self, files: Files, change: &Change, settings: &Settings) -> Result<Files> {
        super::check_not_cancelled(&self.build.cancel)?;
        match change {
            Change::Run(run) => {
                // A base image may name a directory that it lacks.
                let files = self.make_workdir(files, settings)?;
                self.run(files, run, settings).map(|image| Some(Rc::new(image)))
            }
            Change::Copy(copy) => self.copy(files, copy, settings),
            Change::MakeWorkdir => self.make_workdir(files, settings),
        }
    }

    fn run(&self, files: Files, run: &Run, settings: &Settings) -> Result<Image> {
        let Build { store, policy, .. } = self.build;
        let machine = Machine::new(store, policy, run, settings);
        let inputs = json!(["run", digest_of(&files), settings, machine.inputs()?]);
        let grants = cache::hash(&machine.network_grants());
        let slot = Slot::take(self.build, &inputs)?;
        if let Some(image) = self.cached(&slot, Some(&grants))? {
            return Ok(image);
        }
        let base = image::derive(store, files.as_deref(), None, settings.to_config()?)?;
        let ran = machine.run(&self.build.made(base)?, self.build)?;
        slot.put(&ran.image, ran.was_held_back.then_some(grants))?;
        self.build.made(ran.image)
    }

    fn copy(&mut self, files: Files, copy: &Copy, settings: &Settings) -> Result<Files> {
        let source = copy.from.as_ref().map(|origin| self.files_of(origin)).transpose()?;
        let other = source.as_ref().map(|files| ImageFiles::of(files.as_deref())).transpose()?;
        let from: &dyn Tree = match &other {
            Some(other) => other,
            None => self.context,
        };
        let base = ImageFiles::of(files.as_deref())?;
        let owner = copy.owner.as_deref().map(|owner| accounts::owner(&base, owner)).transpose()?;
        let fill = |layer: &mut Layer| copy::write(copy, from, owner, layer);
        self.add_layer(&files, &base, owner.unwrap_or_default(), settings, &fill)
    }

    fn make_workdir(&self, files: Files, settings: &Settings) -> Result<Files> {
        let root = Path::new("");
        let base = ImageFiles::of(files.as_deref())?;
        let path = tree::resolve(&base, root, settings.working_dir.as_ref())?;
        if base.entry(&path)?.is_some_and(|entry| entry.is_directory()) {
            return Ok(files);
        }
        let owner = accounts::owner(&base, &settings.user)?;
        self.add_layer(&files, &base, owner, settings, &|layer| {
            layer.directory(root, &path, &layer.new_directory()).map(drop)
        })
    }

    /// `fill` is called once to find the key, and again if the cache lacks it.
    fn add_layer(
        &self,
        files: &Files,
        base: &ImageFiles,
        owner: Owner,
        settings: &Settings,
        fill: &dyn Fn(&mut Layer) -> Result<()>,
    ) -> Result<Files> {
        let Build { store, cancel, .. } = self.build;
        let write = |out: &mut dyn Write| {
            let mut layer = Layer::new(base, owner, out, cancel);
            fill(&mut layer)?;
            layer.finish()
        };
        let Some(content) = write(&mut io::sink())? else { return Ok(files.clone()) };
        let slot = Slot::take(self.build, &json!(["layer", digest_of(files), settings, content]))?;
        if let Some(image) = self.cached(&slot, None)? {
            return Ok(Some(Rc::new(image)));
        }
        let temp = store.temp_dir()?;
        let file = Folder::open(temp.path())?.unnamed_file().cannot_at("write in", temp.path())?;
        let mut out = BufWriter::with_capacity(128 << 10, &file);
        let written = write(&mut out)?;
        out.rewind().cannot("write the layer")?;
        let mut tar = BufReader::new(&file);
        let image = image::derive(store, files.as_deref(), Some(&mut tar), settings.to_config()?)?;
        // Otherwise a file was edited between the two readings, and the key is not this image's.
        if written == Some(content) {
            slot.put(&image, None)?;
        }
        Ok(Some(Rc::new(self.build.made(image)?)))
    }

    fn cached(&self, slot: &Slot, grants: Option<&str>) -> Result<Option<Image>> {
        let image = if self.build.uses_cache { slot.get(grants)? } else { None };
        Ok(image.inspect(|_| self.build.log.line("  cached")))
    }
}

fn digest_of(files: &Files) -> Option<&str> {
    files.as_ref().map(|image| image.details.digest.as_str())
}

fn brief(text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match text.char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}
