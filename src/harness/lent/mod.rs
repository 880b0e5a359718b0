//! Lends an image the host's agent CLI, and the programs that it cannot do without.
//!
//! All of it is under /coldroom, which no snapshot holds.

mod linkage;
mod portable;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::portable::{Portable, shown};
use super::drivers::Driver;
use super::install::{Finder, packages_of};
use super::startup::{Obstacle, Startup, interpreter_line};
use super::{Agent, Harness};
use crate::policy::host::libraries::is_native;
use crate::policy::host::rebase;
use crate::policy::{Access, Blueprint, HOME, Kind, Mount, Origin, Policy, Role};
use crate::sandbox::Sandbox;
use crate::store::Store;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// The CLI if it is a binary, or else its interpreter.
const RUNTIME: &str = "/coldroom/cli";
const SCRIPTS: &str = "/coldroom/agent";
/// Links to the lent tools. It goes at the end of PATH.
const TOOLS: &str = "/coldroom/tools";

/// A program that a CLI looks for on PATH.
struct Tool {
    name: &'static str,
    inside: &'static str,
    /// Whether the CLI can run no command without it.
    is_essential: bool,
}

const BASH: Tool = Tool { name: "bash", inside: "/coldroom/sh", is_essential: true };
const RIPGREP: Tool = Tool { name: "rg", inside: "/coldroom/rg", is_essential: false };

#[derive(Default)]
pub(super) struct Lent {
    /// How to start the host's CLI, if the image's is not used.
    pub(super) argv: Option<Vec<OsString>>,
    pub(super) mounts: Vec<Mount>,
    /// The sandbox's PATH, if it has to change.
    pub(super) search_path: Option<OsString>,
    /// The HOME of the image, where it is used in place of the private one.
    pub(super) machine_home: Option<String>,
    programs: Vec<Portable>,
}

struct Lender<'a> {
    store: &'a Store,
    workspace: &'a Path,
    finder: Finder,
    lent: Lent,
}

impl Lent {
    /// What the policy's image lacks, if it has an image.
    pub(super) fn to_image(
        agent: &Agent,
        store: &Store,
        workspace: &Path,
        policy: &Policy,
    ) -> Result<Self> {
        let driver = agent.driver()?;
        if policy.image.is_none() || driver.harness == Harness::Command {
            return Ok(Self::default());
        }
        let image = view_of_image(store, workspace, policy)?;
        let has = |name: &str| Startup::trace(&image, &[name.into()]).obstacle.is_none();
        let finder = Finder::new(workspace, policy);
        let home = image.env.get(OsStr::new("HOME")).and_then(|home| home.to_str());
        let machine_home = home.filter(|home| *home != HOME).map(String::from);
        let lent = Self { machine_home, ..Self::default() };
        let mut lender = Lender { store, workspace, finder, lent };

        let name = driver.harness.to_string();
        match lender.finder.find(&name) {
            Some(program) if agent.prefers_host_cli || !has(&name) => {
                if !has("sh") && !has("bash") {
                    return Err(Error::invalid(format!(
                        "the image has no shell on its PATH, so {name} could run no command"
                    ))
                    .with_help("use an image that has sh"));
                }
                lender.lend_cli(&name, &program)?;
            }
            None if !has(&name) => return Err(missing_cli(driver, &image)),
            _ => {}
        }
        if let Some(tool) = tool_of(driver.harness).filter(|tool| !has(tool.name)) {
            lender.lend_tool(&tool, &name, &image)?;
        }
        Ok(lender.lent)
    }
}

impl Lender<'_> {
    fn lend_cli(&mut self, name: &str, program: &Path) -> Result<()> {
        if is_native(program) {
            self.lent.argv = Some(vec![self.lend(program, name, RUNTIME)?.into()]);
            return Ok(());
        }
        let line = interpreter_line(program).unwrap_or_default();
        let mut words =
            line.split_whitespace().skip_while(|it| it.ends_with("/env") || *it == "-S");
        let mut argv = Vec::new();
        // Any other script is left to the image's own interpreter.
        if let Some(typed) = words.next()
            && let Some(runtime @ ("node" | "nodejs" | "bun")) = typed.rsplit('/').next()
        {
            let found = self.finder.find(typed).or_else(|| self.finder.at(typed.as_ref()));
            let Some(found) = found.filter(|found| is_native(found)) else {
                let message =
                    format!("{name} needs {runtime}, and PATH has no binary of that name");
                return Err(Error::new(ErrorKind::NotFound, message).with_help(format!(
                    "put {runtime}'s own directory on PATH, before any version manager's shims"
                )));
            };
            argv.push(self.lend(&found, runtime, RUNTIME)?.into());
            argv.extend(words.map(OsString::from));
        }
        argv.push(self.lend_script(program)?.into());
        self.lent.argv = Some(argv);
        Ok(())
    }

    /// Shows a script with the packages around it, and gives its path inside.
    fn lend_script(&mut self, script: &Path) -> Result<PathBuf> {
        let top = packages_of(script).unwrap_or(script);
        if let Some(held) =
            [self.workspace, self.store.path()].iter().find(|it| it.starts_with(top))
        {
            let message = format!(
                "cannot show {} in the image: it holds {}",
                printable(top),
                printable(held)
            );
            return Err(Error::refused(message).with_help("install the CLI somewhere else"));
        }
        let inside = Path::new(SCRIPTS).join(top.file_name().unwrap_or_default());
        self.lent.mounts.push(shown(top, &inside)?);
        Ok(rebase(script, top, &inside))
    }

    fn lend_tool(&mut self, tool: &Tool, cli: &str, image: &Blueprint) -> Result<()> {
        let Tool { name, inside, is_essential } = *tool;
        let to = match self.finder.find(name).filter(|found| is_native(found)) {
            Some(found) => self.lend(&found, name, inside)?,
            None if is_essential => {
                let message =
                    format!("{cli} needs {name}, which neither the image nor the host has");
                return Err(Error::new(ErrorKind::NotFound, message));
            }
            None => return Ok(()),
        };
        let link = Path::new(TOOLS).join(name);
        let rule = format!("{cli} needs it, and the image lacks it");
        self.lent.mounts.push(Mount::new(link, Kind::Link { to }, Access::Read, rule));
        let mut search_path = image.env.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        search_path.push(format!(":{TOOLS}"));
        self.lent.search_path = Some(search_path);
        Ok(())
    }

    /// Gives the program's path inside.
    fn lend(&mut self, program: &Path, name: &str, inside: &str) -> Result<PathBuf> {
        let mut portable = Portable::of(self.store, program, name, inside)?;
        let program = portable.program.clone();
        self.lent.mounts.append(&mut portable.mounts);
        self.lent.programs.push(portable);
        Ok(program)
    }
}

/// Codex and pi make do with sh, and Codex and Claude Code bring their own rg.
fn tool_of(harness: Harness) -> Option<Tool> {
    match harness {
        Harness::Claude | Harness::Gemini => Some(BASH),
        Harness::Opencode => Some(RIPGREP),
        Harness::Codex | Harness::Pi | Harness::Command => None,
    }
}

/// The image with the role's PATH, and with no directory that a Developer writes.
fn view_of_image(store: &Store, workspace: &Path, policy: &Policy) -> Result<Arc<Blueprint>> {
    let view = Policy {
        image: policy.image.clone(),
        writable_root: policy.writable_root,
        env: policy.env.clone(),
        ro: policy.ro.iter().filter(|path| path.exists()).cloned().collect(),
        workdir: policy.workdir.clone(),
        force: policy.force,
        ..Policy::new()
    };
    let mut sandbox =
        Sandbox::new(Role::Planner, workspace).store(store).without_project().policy(view);
    // A sandbox with an agent's file may have another user, and so another HOME.
    sandbox.invocation.spec.extra.push(Mount::file(
        Path::new(HOME).join(".agent"),
        "",
        Origin::Agent,
    ));
    sandbox.blueprint()
}

fn missing_cli(driver: &Driver, image: &Blueprint) -> Error {
    let name = driver.harness.to_string();
    let message = match Startup::trace(image, &[name.as_str().into()]).obstacle {
        Some(Obstacle::NotOnPath(lacking)) if lacking != name => {
            format!("the image's {name} needs {}, and the host has no {name}", printable(lacking))
        }
        _ => format!("neither the image nor the host has {name} on its PATH"),
    };
    Error::new(ErrorKind::NotFound, message)
        .with_help(format!("install it with `npm install --global {}`", driver.package))
}
