//! From a Dockerfile and the build's arguments to a plan. This runs nothing.

use std::collections::{BTreeMap, BTreeSet};

use oci_spec::image::Arch;

use super::changes;
use super::dockerfile::{self, Body, Dockerfile, Instruction};
use super::lines::location;
use super::scope::{Arguments, Scope};
use super::settings::Settings;
use super::step::{Change, Origin, Plan, Stage, Step};
use super::words::Budget;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// Gives the configuration of the image that a reference names, if that is known.
pub(super) type Describe<'a> = &'a mut dyn FnMut(&str) -> Result<Option<Settings>>;

struct Planner<'a, 'b> {
    file: &'a Dockerfile,
    given: &'a Arguments,
    budget: &'a Budget,
    describe: Describe<'b>,
    globals: Scope<'a>,
    /// The stages that have been reached. One that is finished has its last scope.
    reached: BTreeMap<usize, Option<Scope<'a>>>,
    stages: Vec<Stage>,
    declared: BTreeSet<String>,
}

pub(super) fn make(
    file: &Dockerfile,
    given: &Arguments,
    target: Option<&str>,
    describe: Describe,
) -> Result<Plan> {
    let budget = Budget::new();
    let mut globals = Scope::new(file.escape, &budget, Settings::default());
    globals.arguments = platform_arguments();
    let mut declared = BTreeSet::new();
    for instruction in &file.globals {
        if let Body::Arg(text) = &instruction.body {
            let names = globals.declare(text, given, &Arguments::new());
            declared.extend(names.map_err(|error| error.at(place(file, instruction)))?);
        }
    }
    let target = match target {
        Some(name) => file.stage_named(name).ok_or_else(|| no_target(file, name))?,
        None => file.stages.len() - 1,
    };
    let reached = BTreeMap::new();
    let stages = Vec::new();
    let mut planner =
        Planner { file, given, budget: &budget, describe, globals, reached, stages, declared };
    planner.plan_stage(target)?;

    let is_unused = |name: &&String| !planner.declared.contains(*name) && !changes::is_proxy(name);
    let warn = |name| format!("no ARG takes the build argument {}", printable(name));
    let warnings = given.keys().filter(is_unused).map(warn).collect();
    Ok(Plan { stages: planner.stages, warnings })
}

impl<'a> Planner<'a, '_> {
    fn plan_stage(&mut self, index: usize) -> Result<()> {
        match self.reached.get(&index) {
            Some(Some(_)) => return Ok(()),
            Some(None) => return Err(Error::invalid("this stage needs itself")),
            None => self.reached.insert(index, None),
        };
        let file = self.file;
        let stage = &file.stages[index];
        let started = self.start(index, stage);
        let (base, mut scope) = started.map_err(|error| error.at(place(file, &stage.from)))?;
        let mut steps = vec![step(file, &stage.from, None)];
        for instruction in &stage.instructions {
            match self.apply(instruction, &mut scope) {
                Ok(change) => steps.push(step(file, instruction, change)),
                // With the base image's variables it may be right.
                Err(error) if scope.has_guessed.get() && error.kind() == ErrorKind::Invalid => {}
                Err(error) => return Err(error.at(place(file, instruction))),
            }
        }
        let settings = self.copy_of(&scope)?;
        self.stages.push(Stage { index, base, steps, settings });
        self.reached.insert(index, Some(scope));
        Ok(())
    }

    /// Reads a `FROM`.
    fn start(&mut self, index: usize, stage: &dockerfile::Stage) -> Result<(Origin, Scope<'a>)> {
        for flag in &stage.from.flags {
            let value = self.globals.word(flag.value.as_deref().unwrap_or_default())?;
            if flag.name != "platform" {
                return Err(stage.from.unsupported(flag));
            }
            if !is_this_platform(&value) {
                let message = format!("FROM --platform={} is not supported", printable(value));
                return Err(Error::unsupported(message)
                    .with_help(format!("this machine builds for linux/{}", Arch::default())));
            }
        }
        let base = self.globals.word(&stage.base)?;
        if let Some(earlier) = self.file.stage_named(&base).filter(|&earlier| earlier < index) {
            self.plan_stage(earlier)?;
            let mut scope = self.reached[&earlier].clone().expect("it has been planned");
            scope.has_cmd = false;
            return Ok((Origin::Stage(earlier), scope));
        }
        let (origin, settings) = match base.as_str() {
            "" => return Err(no_base(&stage.base)),
            "scratch" => (Origin::Scratch, Some(Settings::default())),
            reference => (Origin::Image(reference.into()), (self.describe)(reference)?),
        };
        if settings.as_ref().is_some_and(|settings| !settings.on_build.is_empty()) {
            let message =
                format!("{} has ONBUILD triggers, which are not supported", printable(base));
            return Err(Error::unsupported(message));
        }
        let knows_base = settings.is_some();
        let settings = settings.unwrap_or_default().with_default_path();
        let mut scope = Scope::new(self.file.escape, self.budget, settings);
        scope.knows_base = knows_base;
        Ok((origin, scope))
    }

    fn apply(
        &mut self,
        instruction: &Instruction,
        scope: &mut Scope,
    ) -> Result<Option<(Change, Settings)>> {
        scope.configure(instruction)?;
        let change = match &instruction.body {
            Body::Arg(text) => {
                self.declared.extend(scope.declare(text, self.given, &self.globals.arguments)?);
                return Ok(None);
            }
            Body::OnBuild => return Err(Error::unsupported("ONBUILD is not supported")),
            Body::Workdir(_) => Change::MakeWorkdir,
            Body::Run(command) => {
                Change::Run(changes::run(scope, instruction, command, self.given)?)
            }
            Body::Copy(transfer) | Body::Add(transfer) => {
                Change::Copy(changes::copy(scope, instruction, transfer, |name| self.find(name))?)
            }
            _ => return Ok(None),
        };
        Ok(Some((change, self.copy_of(scope)?)))
    }

    /// What a `--from` names.
    fn find(&mut self, name: &str) -> Result<Origin> {
        let number = name.parse::<usize>().ok().filter(|_| name.len() < 12);
        if let Some(index) = number.or_else(|| self.file.stage_named(name)) {
            if index >= self.file.stages.len() {
                return Err(Error::invalid(format!("there is no stage {index}")));
            }
            return self.plan_stage(index).map(|()| Origin::Stage(index));
        }
        if name == "scratch" {
            return Ok(Origin::Scratch);
        }
        (self.describe)(name).map(|_| Origin::Image(name.into()))
    }

    /// Each step holds its own copy, so each counts.
    fn copy_of(&self, scope: &Scope) -> Result<Settings> {
        let size = serde_json::json!([&scope.settings, &scope.arguments]).to_string().len();
        self.budget.spend(size).map(|()| scope.settings.clone())
    }
}

fn step(file: &Dockerfile, instruction: &Instruction, change: Option<(Change, Settings)>) -> Step {
    Step { location: place(file, instruction), text: instruction.line.text.clone(), change }
}

fn place(file: &Dockerfile, instruction: &Instruction) -> Option<String> {
    location(&file.name, instruction.line.number)
}

fn platform_arguments() -> Arguments {
    let architecture = Arch::default().to_string();
    let platform = format!("linux/{architecture}");
    let mut arguments = Arguments::new();
    for side in ["BUILD", "TARGET"] {
        for (key, value) in
            [("PLATFORM", &*platform), ("OS", "linux"), ("ARCH", &architecture), ("VARIANT", "")]
        {
            arguments.insert(format!("{side}{key}"), value.into());
        }
    }
    arguments
}

fn is_this_platform(platform: &str) -> bool {
    let platform = platform.to_ascii_lowercase();
    let rest = platform.strip_prefix("linux").unwrap_or(&platform).trim_start_matches('/');
    let architecture = rest.split('/').next().unwrap_or_default();
    ["", &Arch::default().to_string(), std::env::consts::ARCH].contains(&architecture)
}

fn no_base(written: &str) -> Error {
    Error::invalid(format!("{} names no image", printable(written)))
        .with_help("declare its ARG before the first FROM, and give it a value with `--build-arg`")
}

fn no_target(file: &Dockerfile, name: &str) -> Error {
    let error = Error::invalid(format!("{} has no stage {}", file.name, printable(name)));
    let names: Vec<&str> = file.stages.iter().filter_map(|stage| stage.name.as_deref()).collect();
    if names.is_empty() { error } else { error.with_help(format!("it has {}", names.join(", "))) }
}
