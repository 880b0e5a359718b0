//! Finds a CLI on the host's PATH, and what a sandbox must see to run it.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::Agent;
use crate::policy::Policy;
use crate::policy::host::ResolvedPath;
use crate::{Error, ErrorKind, Result};

#[derive(Debug, Default)]
pub(super) struct Install {
    /// How to start it.
    pub(super) argv: Vec<OsString>,
    /// Host paths to show, read-only.
    pub(super) grants: Vec<PathBuf>,
}

impl Install {
    pub(super) fn of(agent: &Agent, workspace: &Path, policy: &Policy) -> Result<Self> {
        let driver = agent.driver()?;
        let name = driver.harness.to_string();
        let mut install = Self::default();
        let finder = Finder::new(workspace, policy);
        if let Some(command) = &agent.command {
            install.argv.extend(command.iter().map(Into::into));
        } else if policy.image.is_some() {
            // The image's own. `Lent` replaces it where the image has none.
            install.argv.push(name.into());
        } else {
            let program = finder.find(&name).ok_or_else(|| {
                let message =
                    format!("{name} is not on PATH, outside the folders that roles write");
                Error::new(ErrorKind::NotFound, message)
                    .with_help(format!("install it with `npm install --global {}`", driver.package))
            })?;
            // `env` would search the sandbox's PATH, which may lead into the project.
            if starts_node(&program) {
                let node = finder.find("node").ok_or_else(|| {
                    Error::new(
                        ErrorKind::NotFound,
                        format!("{name} needs node, which is not on PATH"),
                    )
                })?;
                install.grant(&node);
                install.argv.push(node.into());
            }
            install.grant(packages_of(&program).unwrap_or(&program));
            install.argv.push(program.into());
        }
        // Other kinds of install are among the toolchains that every role sees.
        let servers = agent.mcp.values().filter_map(|server| server.command.first());
        install.grants.extend(servers.filter_map(|name| packages_with(name, workspace, policy)));
        Ok(install)
    }

    fn grant(&mut self, path: &Path) {
        if !path.starts_with("/usr") {
            self.grants.push(path.to_owned());
        }
    }
}

/// What to show for a program on PATH that npm installed.
pub(super) fn packages_with(name: &str, workspace: &Path, policy: &Policy) -> Option<PathBuf> {
    let program = Finder::new(workspace, policy).find(name).filter(|_| policy.image.is_none())?;
    packages_of(&program).filter(|packages| !packages.starts_with("/usr")).map(Into::into)
}

pub(super) fn is_on_path(name: &str) -> bool {
    Finder { writable: Vec::new() }.find(name).is_some()
}

/// Searches PATH, but not where a Developer could have put a program for the other roles to run.
pub(super) struct Finder {
    writable: Vec<PathBuf>,
}

impl Finder {
    pub(super) fn new(workspace: &Path, policy: &Policy) -> Self {
        // With HOME forced as the workspace, nearly every install lies inside it.
        if policy.force {
            return Self { writable: Vec::new() };
        }
        let writable = policy.rw.iter().map(PathBuf::as_path).chain([workspace]);
        Self { writable: writable.flat_map(Path::canonicalize).collect() }
    }

    /// The real path of the program with this bare name.
    pub(super) fn find(&self, name: &str) -> Option<PathBuf> {
        let path = std::env::var_os("PATH").filter(|_| !name.contains('/'))?;
        std::env::split_paths(&path).find_map(|folder| self.at(&folder.join(name)))
    }

    /// The real path of the program at an absolute one.
    pub(super) fn at(&self, path: &Path) -> Option<PathBuf> {
        let resolved = ResolvedPath::existing(path).ok().filter(|_| path.is_absolute())?;
        let mut passed = resolved.links.iter().map(|(link, _)| link).chain([&resolved.real]);
        let is_usable = resolved.real.is_file()
            && rustix::fs::access(&resolved.real, Access::EXEC_OK).is_ok()
            && !passed.any(|path| self.writable.iter().any(|folder| path.starts_with(folder)));
        is_usable.then(|| resolved.real.clone())
    }
}

/// An npm package's binaries and dependencies lie in its siblings.
pub(super) fn packages_of(program: &Path) -> Option<&Path> {
    program.ancestors().filter(|folder| folder.ends_with("node_modules")).last()
}

fn starts_node(program: &Path) -> bool {
    let mut head = Vec::new();
    _ = File::open(program).and_then(|file| file.take(128).read_to_end(&mut head));
    head.starts_with(b"#!/usr/bin/env node")
}
