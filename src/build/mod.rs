//! Builds an image from a Dockerfile. Both that and its context are untrusted.
//!
//! `lines` and `dockerfile` read the file. `plan` replaces its variables, and refuses what is not
//! supported. `execute` then makes one image for each step that changes files: a `RUN` by a snapshot
//! of a machine, and a `COPY` by writing a layer.

mod accounts;
mod archive;
mod cache;
mod changes;
mod context;
mod copy;
mod dockerfile;
mod execute;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod ignore;
mod images;
mod layer;
mod lines;
mod log;
mod machine;
mod mode;
mod pattern;
mod plan;
mod scope;
mod settings;
mod step;
mod tree;
mod words;

use std::path::PathBuf;

use self::context::Context;
use self::dockerfile::Dockerfile;
use self::images::Images;
use self::log::Log;
use self::scope::Arguments;
use self::settings::Settings;
use self::step::Plan;
use crate::image::{self, Image};
use crate::policy::{Policy, unused};
use crate::sandbox::{Cancel, Output, Sandbox};
use crate::store::{Store, layout};
use crate::{Error, Result};

/// A Docker engine, which has a say in the images and the machines of its builds.
pub(crate) trait Engine {
    fn stored(&self, reference: &str) -> Result<Option<Image>>;

    fn pull(&self, reference: &str) -> Result<Image>;

    /// The directory of the build cache.
    fn steps(&self) -> PathBuf;

    /// Hears of each image that a step makes.
    fn note(&self, image: &Image) -> Result<()>;

    /// Makes the machine of a `RUN` one of its containers.
    fn adopt(&self, machine: &mut Sandbox);
}

#[must_use]
pub(crate) struct Build<'a> {
    engine: Option<&'a dyn Engine>,
    store: &'a Store,
    context: PathBuf,
    file: Option<PathBuf>,
    arguments: Arguments,
    target: Option<String>,
    uses_cache: bool,
    policy: Policy,
    log: Log,
    cancel: Cancel,
}

impl<'a> Build<'a> {
    pub(crate) fn new(store: &'a Store, context: impl Into<PathBuf>) -> Self {
        Self {
            engine: None,
            store,
            context: context.into(),
            file: None,
            arguments: Arguments::new(),
            target: None,
            uses_cache: true,
            policy: Policy::new(),
            log: Log::new(Output::Capture),
            cancel: Cancel::new(),
        }
    }

    /// In place of the context's `Dockerfile` or `Containerfile`.
    pub(crate) fn file(self, path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..self }
    }

    pub(crate) fn arg(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.arguments.insert(name.into(), value.into());
        self
    }

    /// In place of the last stage.
    pub(crate) fn target(self, stage: impl Into<String>) -> Self {
        Self { target: Some(stage.into()), ..self }
    }

    pub(crate) fn no_cache(self) -> Self {
        Self { uses_cache: false, ..self }
    }

    /// What each `RUN` is granted.
    pub(crate) fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Where progress and the commands' output go. By default they are discarded.
    pub(crate) fn log(self, output: Output) -> Self {
        Self { log: Log::new(output), ..self }
    }

    /// The engine then decides how long the image stays.
    pub(crate) fn for_engine(self, engine: &'a dyn Engine) -> Self {
        Self { engine: Some(engine), ..self }
    }

    pub(crate) fn cancel_on(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// Refuses what a build would refuse at its start. It runs nothing, and fetches nothing.
    pub(crate) fn check(&self) -> Result<()> {
        self.read().map(drop)
    }

    /// The image stays in the store until it is removed.
    pub(crate) fn run(&self) -> Result<Image> {
        let (context, file) = self.read()?;
        let mut images = self.images();
        let plan = self.plan(&file, &mut |reference| {
            check_not_cancelled(&self.cancel)?;
            Settings::of(&images.open(reference)?.config()).map(Some)
        })?;
        plan.warnings.iter().for_each(|warning| self.log.warn(warning));
        for (key, is_set) in
            [("image", self.policy.image.is_some()), ("workdir", self.policy.workdir.is_some())]
        {
            if is_set {
                self.log.warn(&unused::warning(key, "in a build, the Dockerfile names it"));
            }
        }
        if self.policy.checkpoint == Some(true) {
            self.log.warn(&unused::warning("checkpoint", "a build has no project"));
        }
        let image = execute::run(self, &context, images, &plan)?;
        if self.engine.is_none() {
            image::keep(&image)?;
        }
        Ok(image)
    }

    /// Plans with what the store knows, so that a refusal need not wait for a pull.
    fn read(&self) -> Result<(Context, Dockerfile)> {
        let (context, source) =
            Context::open(&self.context, self.file.as_deref(), self.store, &self.policy)?;
        let file = Dockerfile::parse(&source.name, &source.text)?;
        let images = self.images();
        self.plan(&file, &mut |reference| images.describe_if_stored(reference))?;
        Ok((context, file))
    }

    fn plan(&self, file: &Dockerfile, describe: plan::Describe) -> Result<Plan> {
        plan::make(file, &self.arguments, self.target.as_deref(), describe)
    }

    fn images(&self) -> Images<'_> {
        Images::new(self.store, self.engine, &self.policy, &self.arguments)
    }

    fn steps(&self) -> PathBuf {
        self.engine.map_or_else(|| layout::image_steps(self.store.path()), Engine::steps)
    }

    /// Passes on an image that a step has made.
    fn made(&self, image: Image) -> Result<Image> {
        self.engine.map_or(Ok(()), |engine| engine.note(&image)).map(|()| image)
    }
}

fn check_not_cancelled(cancel: &Cancel) -> Result<()> {
    if cancel.is_cancelled() { Err(Error::failed("the build was cancelled")) } else { Ok(()) }
}
