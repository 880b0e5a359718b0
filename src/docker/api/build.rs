//! New images: `docker build`, by the protocol from before BuildKit, and `docker commit`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use bollard_stubs::models::ContainerConfig;
use serde::de::DeserializeOwned;
use serde_json::json;
use tempfile::TempDir;

use super::images::{self, join_name, new_name};
use crate::Result;
use crate::build::{self, Build};
use crate::docker::catalog::{familiar, parse_name};
use crate::docker::container::Machine;
use crate::docker::container::settings::merge;
use crate::docker::engine::Engine;
use crate::docker::files::{Files, Owners, Unpacking};
use crate::docker::http::{self, Call, Line, Reply, TICK};
use crate::docker::pull::pull;
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::{Notes, typed};
use crate::docker::{SHORT_ID, filters};
use crate::error::Context as _;
use crate::image::{self, Config, Image, limits, tar_reader};
use crate::policy::Policy;
use crate::policy::container::Container as Blueprint;
use crate::sandbox::{Cancel, Output, Sandbox};
use crate::store::{layout, remove_tree, tarball};

/// The other parameters get a warning, unless they are empty.
const HONOURED: [&str; 14] = [
    "buildargs",
    "dockerfile",
    "forcerm",
    "labels",
    "networkmode",
    "nocache",
    "platform",
    "pull",
    "q",
    "remote",
    "rm",
    "t",
    "target",
    "version",
];
/// What `changes` of a commit may hold.
const SETTINGS: [&str; 11] = [
    "CMD",
    "ENTRYPOINT",
    "ENV",
    "EXPOSE",
    "HEALTHCHECK",
    "LABEL",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
];

/// An engine's say in one build.
struct Host<'a> {
    engine: &'a Engine,
    /// Whether to ask the registry even for an image that is here.
    always_pulls: bool,
    /// An image that `FROM` can name by its digest, though the engine does not list it.
    base: Option<&'a str>,
}

/// A directory with what a client sent.
struct Context(TempDir);

pub(in crate::docker) fn build(mut call: Call) -> Reply {
    let engine = Arc::clone(&call.engine);
    if call.text("remote").is_some() || call.text("version") == Some("2") {
        return Err(Refusal::unsupported(
            "BuildKit or a remote context: set DOCKER_BUILDKIT=0, and send a directory",
        ));
    }
    super::check_platform(&call)?;
    let names = call.all("t").map(new_name).collect::<Answer<Vec<_>>>()?;
    let arguments: BTreeMap<String, Option<String>> = json_parameter(&call, "buildargs")?;
    let labels: BTreeMap<String, String> = json_parameter(&call, "labels")?;
    let mut notes = engine.notes();
    let mut policy = policy_of(&call, &mut notes)?;
    let context = Context::unpack(&engine, call.upload()?.as_file())?;
    let file = call.text("dockerfile").map(|name| context.0.path().join(tar_reader::clean(name)));
    let target = call.text("target").map(str::to_owned);
    let (is_quiet, has_cache, always_pulls) =
        (call.flag("q"), !call.flag("nocache"), call.flag("pull"));
    let place = engine.take_place(&mut policy)?;
    call.progress(move |line| {
        let line = Arc::new(line);
        let mut log =
            Progress { line: Arc::clone(&line), is_quiet, context: context.0.path().into() };
        notes.warnings.iter().for_each(|warning| _ = log.say(&format!("warning: {warning}\n")));
        let host = Host { engine: &engine, always_pulls, base: None };
        let mut build = Build::new(&engine.store, context.0.path())
            .for_engine(&host)
            .policy(policy)
            .log(Output::to(log.clone()));
        for (name, value) in arguments {
            build = value.into_iter().fold(build, |build, value| build.arg(&name, value));
        }
        if let Some(file) = file {
            build = build.file(file);
        }
        if let Some(target) = target {
            build = build.target(target);
        }
        if !has_cache {
            build = build.no_cache();
        }
        let built = while_wanted(&engine, &line, |cancel| build.cancel_on(cancel).run())
            .map_err(Refusal::from);
        let built = built.and_then(|image| with_labels(&engine, image, labels));
        let built = built.and_then(|image| images::add(&engine, &image, &names).map(|()| image));
        drop((context, place));
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        _ = log.conclude(built, &names);
    })
}

fn json_parameter<T: DeserializeOwned + Default>(call: &Call, key: &str) -> Answer<T> {
    let parsed = serde_json::from_str::<Option<T>>(call.text(key).unwrap_or("null"));
    parsed
        .map(Option::unwrap_or_default)
        .map_err(|why| Refusal::invalid(format!("invalid `{key}`: {why}")))
}

fn policy_of(call: &Call, notes: &mut Notes) -> Answer<Policy> {
    for (key, value) in &call.query {
        let is_empty = !filters::is_true(value) || ["null", "[]", "{}"].contains(&value.as_str());
        if !is_empty && !HONOURED.contains(&key.as_str()) {
            notes.warn(format!("`{key}` has no effect in Coldroom"));
        }
    }
    let mut policy = call.engine.most();
    policy.device.clear();
    policy.gpu = None;
    policy.docker_lenient = None;
    match call.text("networkmode").unwrap_or("default") {
        "default" | "bridge" => {}
        "none" => policy.clear_network(),
        other => notes
            .lacks(&format!("the network {other}"), "a build has the engine's grants, or `none`")?,
    }
    Ok(policy)
}

/// Cancels `work` if its client leaves, or the engine may not go on.
fn while_wanted<T>(
    engine: &Engine,
    line: &Line,
    work: impl FnOnce(&Cancel) -> Result<T>,
) -> Result<T> {
    let cancel = &Cancel::new();
    thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        let watch = move || {
            while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                if line.is_closed() || engine.check_room().is_err() {
                    cancel.cancel();
                }
            }
        };
        thread::Builder::new().spawn_scoped(scope, watch).cannot("start a thread")?;
        let result = work(cancel);
        engine.check_room()?;
        result
    })
}

fn with_labels(engine: &Engine, image: Image, labels: BTreeMap<String, String>) -> Answer<Image> {
    if labels.is_empty() {
        return Ok(image);
    }
    let mut config = image.config();
    config.labels_mut().get_or_insert_default().extend(labels);
    Ok(image::derive(&engine.store, Some(&image), None, config)?)
}

#[derive(Clone)]
struct Progress {
    line: Arc<Line>,
    is_quiet: bool,
    /// It means nothing to the client.
    context: PathBuf,
}

impl Progress {
    fn plain(&self, text: &str) -> String {
        let context = self.context.to_string_lossy();
        text.replace(&format!("{context}/"), "").replace(&*context, "the context")
    }

    fn say(&mut self, text: &str) -> io::Result<()> {
        if self.is_quiet {
            Ok(())
        } else {
            self.line.send_json(&json!({"stream": self.plain(text)}))
        }
    }

    /// Clients look for these words.
    fn conclude(&mut self, built: Answer<Image>, names: &[String]) -> io::Result<()> {
        let digest = match built {
            Ok(image) => image.details.digest,
            Err(refusal) => {
                let message = self.plain(&refusal.message);
                return self
                    .line
                    .send_json(&json!({"errorDetail": {"message": message}, "error": message}));
            }
        };
        if self.is_quiet {
            return self.line.send_json(&json!({"stream": format!("{digest}\n")}));
        }
        self.line.send_json(&json!({"aux": {"ID": digest}}))?;
        self.say(&format!("Successfully built {}\n", &digest["sha256:".len()..][..SHORT_ID]))?;
        names
            .iter()
            .try_for_each(|name| self.say(&format!("Successfully tagged {}\n", familiar(name))))
    }
}

impl Write for Progress {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.say(&String::from_utf8_lossy(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Context {
    fn new(engine: &Engine) -> Answer<Self> {
        Ok(Self(TempDir::new_in(&engine.directory).cannot("make a directory")?))
    }

    fn unpack(engine: &Engine, upload: &File) -> Answer<Self> {
        let context = Self::new(engine)?;
        let top = File::open(context.0.path()).cannot("open the context")?;
        let how = Unpacking {
            owners: Owners::Caller,
            may_change_kind: true,
            may_fill_memory: true,
            most_bytes: limits::grown(upload.metadata().cannot("read the context")?.len()),
            is_wanted: &|| engine.check_room().is_ok(),
        };
        let unpacked =
            Files(top.as_fd()).unpack(tarball::decompressed(upload)?, Path::new("/"), &how);
        unpacked
            .map_err(|error| Refusal::invalid(format!("cannot unpack the context: {error}")))?;
        Ok(context)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // Whatever its modes are.
        _ = remove_tree(self.0.path());
    }
}

impl build::Engine for Host<'_> {
    fn stored(&self, reference: &str) -> Result<Option<Image>> {
        match self.base {
            Some(base) if base == reference => image::stored(&self.engine.store, base),
            _ if self.always_pulls && !reference.starts_with("sha256:") => Ok(None),
            _ => self.engine.images.find(reference),
        }
    }

    fn pull(&self, reference: &str) -> Result<Image> {
        pull(self.engine, &parse_name(reference)?, &[])
    }

    fn steps(&self) -> PathBuf {
        // What a sandbox has built must never stand for a step of the user's.
        match self.engine.client.is_sandbox() {
            true => self.engine.directory.join("steps"),
            false => layout::image_steps(self.engine.store.path()),
        }
    }

    fn note(&self, image: &Image) -> Result<()> {
        self.engine.images.note(image)
    }

    fn adopt(&self, machine: &mut Sandbox) {
        self.engine.adopt(machine, Blueprint { is_build: true, ..self.engine.owner.container() });
    }
}

pub(in crate::docker) fn prune(call: Call) -> Reply {
    call.engine.images.remove_steps();
    http::json(json!({"CachesDeleted": [], "SpaceReclaimed": 0}))
}

pub(in crate::docker) fn commit(mut call: Call) -> Reply {
    let given: ContainerConfig = typed(call.object()?)?;
    let engine = &call.engine;
    engine.check_room()?;
    let container = engine.container(call.required("container")?)?;
    let name =
        call.text("repo").map(|name| new_name(&join_name(name, call.text("tag")))).transpose()?;
    let changes: Vec<&str> = call.all("changes").flat_map(str::lines).collect();
    let is_setting = |line: &&str| {
        line.split_whitespace()
            .next()
            .is_none_or(|it| SETTINGS.contains(&&*it.to_ascii_uppercase()))
    };
    if let Some(line) = changes.iter().find(|line| !is_setting(line)) {
        return Err(Refusal::invalid(format!(
            "`{line}` is not a valid change: use {}",
            SETTINGS.join(", ")
        )));
    }
    if call.text("author").or(call.text("comment")).is_some() {
        engine.warn("an image keeps no author and no comment");
    }
    let take = |machine: &Machine| machine.with(|session| session.snapshot_image());
    let taken = container.with_machine(engine, |machine| match take(machine) {
        // Its command has ended meanwhile.
        Err(_) if machine.is_killed() => Ok(None),
        taken => taken.map(Some),
    });
    let snapshot = taken?.map_or_else(|| container.with_machine(engine, take), Ok)?;
    engine.images.note(&snapshot)?;
    let config = image_config(merge(given, container.settings.config.clone()))?;
    let mut image = image::derive(&engine.store, Some(&snapshot), None, config)?;
    engine.images.note(&image)?;
    if !changes.is_empty() {
        image = with_changes(engine, &image, &changes)?;
    }
    images::add(engine, &image, name.as_slice())?;
    // Its layers stay with the new image.
    let step = snapshot.details.digest.clone();
    drop(snapshot);
    image::discard(&engine.store, &step)?;
    container.announce(engine, "commit");
    http::created(json!({"Id": image.details.digest}))
}

/// Without what is about one container.
fn image_config(config: ContainerConfig) -> Answer<Config> {
    let ContainerConfig {
        user,
        exposed_ports,
        mut env,
        cmd,
        healthcheck,
        volumes,
        working_dir,
        entrypoint,
        labels,
        stop_signal,
        shell,
        ..
    } = config;
    env.iter_mut().for_each(|env| env.retain(|entry| entry.contains('=')));
    typed(json!(ContainerConfig {
        user,
        exposed_ports,
        env,
        cmd,
        healthcheck,
        volumes,
        working_dir,
        entrypoint,
        labels,
        stop_signal,
        shell,
        ..Default::default()
    }))
}

fn with_changes(engine: &Engine, image: &Image, changes: &[&str]) -> Answer<Image> {
    let context = Context::new(engine)?;
    let digest = &image.details.digest;
    let file = context.0.path().join("Dockerfile");
    fs::write(&file, format!("FROM {digest}\n{}\n", changes.join("\n")))
        .cannot_at("write", &file)?;
    let host = Host { engine, always_pulls: false, base: Some(digest) };
    Ok(Build::new(&engine.store, context.0.path()).for_engine(&host).run()?)
}
