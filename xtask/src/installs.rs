//! `cargo xtask installs`: each way to get Coldroom, tried outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::isolate::User;
use crate::needs::{Need, tools_dir};
use crate::{cargo, dist};

/// Installs into a directory, and gives the program.
type Install = fn(&Path) -> Result<PathBuf>;

const WAYS: [(&str, Install); 4] = [
    ("the git URL", from_git),
    ("the packaged crates", from_crates),
    ("the wheel", from_wheel),
    ("the Debian package", from_deb),
];

pub(crate) fn run() -> Result<()> {
    dist::run()?;
    for (name, install) in WAYS {
        let directory = tempfile::tempdir()?;
        let directory = directory.path();
        let program = install(directory).with_context(|| format!("cannot install {name}"))?;
        let mut demo = User::Caller.command(program)?;
        demo.arg("demo").current_dir(directory).env("COLDROOM_STORE", directory.join("store"));
        crate::run(demo.stdout(Stdio::null())).with_context(|| format!("the demo of {name}"))?;
        println!("Installed {name}, and ran the demo");
    }
    wheel_on_old_glibc()
}

/// The wheel's program must load with the oldest glibc that its tag promises, and start a sandbox.
fn wheel_on_old_glibc() -> Result<()> {
    let need = Need::provide("old_glibc")?;
    ensure!(need.is_met(&User::Caller)?, "installs {}", need.advice());
    let libraries = tools_dir()?.join("old_glibc/lib");
    let directory = tempfile::tempdir()?;
    let program = from_wheel(directory.path())?;
    let workspace = directory.path().join("app");
    fs::create_dir(&workspace)?;
    let mut old = User::Caller.command(libraries.join("ld-2.17.so"))?;
    old.arg("--library-path").arg(&libraries).arg(program).args(["qa", "--", "true"]);
    crate::run(old.current_dir(workspace).env("COLDROOM_STORE", directory.path().join("store")))?;
    println!("The wheel's program ran `qa` on glibc 2.17");
    Ok(())
}

/// This takes the last commit, not the work tree.
fn from_git(directory: &Path) -> Result<PathBuf> {
    let url = format!("file://{}", cargo::checkout().display());
    cargo_install(directory, &["--locked", "--git", &url, "coldroom"])
}

fn from_crates(directory: &Path) -> Result<PathBuf> {
    let packages = ["--package=coldroom-jail", "--package=coldroom"];
    let mut package = cargo::command(&["package", "--no-verify", "--allow-dirty"]);
    crate::run(package.args(packages).arg("--target-dir").arg(directory))?;
    let version = env!("CARGO_PKG_VERSION");
    for name in ["coldroom-jail", "coldroom"] {
        let archive = format!("package/{name}-{version}.crate");
        crate::run(Command::new("tar").args(["xzf", &archive]).current_dir(directory))?;
    }
    // The unpacked jail stands in for the one in the registry.
    let jail = directory.join(format!("coldroom-jail-{version}"));
    let patch = format!("patch.crates-io.coldroom-jail.path={jail:?}");
    cargo_install(directory, &["--path", &format!("coldroom-{version}"), "--config", &patch])
}

/// The wheel and the Debian package show that a release build works, so this one is the quick kind.
fn cargo_install(directory: &Path, source: &[&str]) -> Result<PathBuf> {
    let mut install = cargo::command(&["install", "--quiet", "--debug", "--root", "."]);
    install.args(source).arg("--target-dir").arg(cargo::target_dir()?.join("installs"));
    crate::run(install.current_dir(directory))?;
    Ok(directory.join("bin/coldroom"))
}

fn from_wheel(directory: &Path) -> Result<PathBuf> {
    crate::run(Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(directory))?;
    let mut pip = Command::new(directory.join("bin/pip"));
    crate::run(pip.args(["install", "--quiet", "--no-index"]).arg(built("whl")?))?;
    let mut python = Command::new(directory.join("bin/python"));
    crate::run(python.args(["-c", "import coldroom"]).current_dir(directory))?;
    Ok(directory.join("bin/coldroom"))
}

/// The package is unpacked, since to install it would change this machine.
fn from_deb(directory: &Path) -> Result<PathBuf> {
    crate::run(Command::new("dpkg-deb").arg("--extract").arg(built("deb")?).arg(directory))?;
    Ok(directory.join("usr/bin/coldroom"))
}

fn built(extension: &str) -> Result<PathBuf> {
    for entry in fs::read_dir(dist::directory()?)? {
        let path = entry?.path();
        if path.extension().is_some_and(|found| found == extension) {
            return Ok(path);
        }
    }
    anyhow::bail!("dist made no .{extension} file")
}
