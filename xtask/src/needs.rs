//! What tests need from the machine: one file per need in `xtask/needs/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::cargo;
use crate::isolate::User;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Need {
    #[serde(skip)]
    name: String,
    /// A script that succeeds where the need can be met.
    check: String,
    /// Packages that make the check succeed.
    #[serde(default)]
    apt: Vec<String>,
    /// A script that fills the need's own folder, `target/tools/NAME`.
    fetch: Option<String>,
}

pub(crate) fn tools_dir() -> Result<PathBuf> {
    // Another user finds the folder elsewhere.
    let given = std::env::var_os("COLDROOM_TOOLS").map(PathBuf::from);
    given.map_or_else(|| Ok(cargo::target_dir()?.join("tools")), Ok)
}

fn needs_dir() -> PathBuf {
    cargo::checkout().join("xtask/needs")
}

/// Provides each need that a test module is named after.
pub(crate) fn fetch_all() -> Result<()> {
    let mut grep = Command::new("grep");
    grep.args(["-rhoP", r"mod needs_\K\w+", "tests/it"]).current_dir(cargo::checkout());
    let listing = crate::read(&mut grep)?;
    let names: std::collections::BTreeSet<&str> = listing.lines().collect();
    ["base"].into_iter().chain(names).try_for_each(|name| Need::provide(name).map(drop))
}

impl Need {
    /// Reads a need, and installs and fetches what this user can of it.
    pub(crate) fn provide(name: &str) -> Result<Self> {
        let path = needs_dir().join(name).with_extension("toml");
        let reading = || format!("cannot read {}", path.display());
        let text = fs::read_to_string(&path).with_context(reading)?;
        let need = Self { name: name.into(), ..toml::from_str(&text).with_context(reading)? };
        if !need.apt.is_empty() && nix::unistd::getuid().is_root() && !need.is_met(&User::Caller)? {
            // Another release may lack a package: the tests that need it are then named as not run.
            need.install().unwrap_or_else(|error| eprintln!("warning: {error:#}"));
        }
        if let Some(script) = &need.fetch
            && need.is_met(&User::Caller)?
        {
            need.fetch(script).with_context(|| format!("cannot fetch {name}"))?;
        }
        Ok(need)
    }

    pub(crate) fn is_met(&self, user: &User) -> Result<bool> {
        let mut check = user.command("sh")?;
        check.args(["-ec", &self.check]).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(check.status()?.success())
    }

    /// Says what is missing, and how to get it.
    pub(crate) fn advice(&self) -> String {
        match &self.apt[..] {
            [] => format!("needs {}", self.name),
            packages => format!("needs {}: apt-get install {}", self.name, packages.join(" ")),
        }
    }

    fn install(&self) -> Result<()> {
        static UPDATE: Once = Once::new();
        // Another package may have brought the program, and conflict: NodeSource's nodejs has npm.
        let mut packages = self.apt.clone();
        packages.retain(|name| !Path::new("/usr/bin").join(name).exists());
        eprintln!("Installing {}", packages.join(" "));
        // If the update fails, the lists at hand may still do; if not, the install says so.
        UPDATE.call_once(|| _ = Command::new("apt-get").args(["update", "-qq"]).status());
        crate::run(
            Command::new("apt-get")
                .args(["install", "-qq", "--no-install-recommends"])
                // A fresh machine may still be installing its updates.
                .args(["-o", "DPkg::Lock::Timeout=300"])
                .args(packages)
                .env("DEBIAN_FRONTEND", "noninteractive")
                .stdout(Stdio::null()),
        )
    }

    /// Runs the script in an empty folder, unless this very script has filled it before.
    fn fetch(&self, script: &str) -> Result<()> {
        let folder = tools_dir()?.join(&self.name);
        let stamp = folder.with_extension("fetched");
        // Another task may be fetching the same.
        fs::create_dir_all(tools_dir()?)?;
        let turn = fs::File::create(folder.with_extension("lock"))?;
        turn.lock()?;
        if folder.is_dir() && fs::read_to_string(&stamp).is_ok_and(|done| done == script) {
            return Ok(());
        }
        eprintln!("Fetching {}", self.name);
        fs::create_dir_all(&folder)?;
        fs::write(&stamp, "")?;
        fs::remove_dir_all(&folder)?;
        fs::create_dir(&folder)?;
        crate::run(Command::new("sh").args(["-ec", script]).current_dir(&folder))?;
        Ok(fs::write(stamp, script)?)
    }
}
