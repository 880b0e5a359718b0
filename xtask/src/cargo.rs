//! Where the checkout is, and what cargo builds from it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

pub(crate) fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the checkout")
}

/// The target folder, wherever cargo's settings put it: this program is `TARGET/debug/xtask`.
pub(crate) fn target_dir() -> Result<PathBuf> {
    let exe = env::current_exe()?;
    Ok(exe.ancestors().nth(2).context("xtask is not in a target folder")?.to_owned())
}

pub(crate) fn program() -> PathBuf {
    env::var_os("CARGO").map_or("cargo".into(), PathBuf::from)
}

pub(crate) fn command(args: &[&str]) -> Command {
    let mut command = Command::new(program());
    command.current_dir(checkout()).args(args);
    forget_own_package(&mut command);
    command
}

/// `cargo run` describes xtask's package in variables. Build scripts that watch those would
/// run again each time that a plain `cargo build` alternates with a task.
pub(crate) fn forget_own_package(command: &mut Command) {
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&*name);
        }
    }
}

/// The programs that one cargo command built.
#[derive(Default)]
pub(crate) struct Built {
    pub(crate) coldroom: PathBuf,
    pub(crate) tests: Vec<PathBuf>,
}

pub(crate) fn build(args: &[&str]) -> Result<Built> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
        profile: Profile,
    }
    #[derive(Deserialize)]
    struct Profile {
        test: bool,
    }

    let messages = crate::read(command(args).arg("--message-format=json-render-diagnostics"))?;
    let mut built = Built::default();
    for artifact in messages.lines().flat_map(serde_json::from_str::<Artifact>) {
        if artifact.profile.test {
            built.tests.push(artifact.executable);
        } else if artifact.executable.ends_with("coldroom") {
            built.coldroom = artifact.executable;
        }
    }
    Ok(built)
}
