//! An ordinary user with a HOME, an entry in /etc/passwd and an empty /tmp. They exist only in
//! the mount namespace of each command.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result};
use nix::unistd::{getgid, getuid};

use crate::isolate::{self, NO_NAMESPACE, ORDINARY_ID, SYSTEM_PATH};

const NAME: &str = "user";
const HOME: &str = "/home/user";
/// The user's files that are no part of a project's state, such as apt's lists.
const SHARED: &str = "/home/shared";
pub(super) const COLDROOM: &str = "/home/shared/coldroom";
pub(super) const REPORT: &str = "/home/shared/report.json";
/// How many seconds one script may take.
const TIMEOUT: &str = "900";
/// Parts of the names of the caller's variables that an installer may need to reach a registry.
const FOR_REGISTRIES: [&str; 5] = ["PROXY", "CERT", "CA_BUNDLE", "INDEX", "REGISTRY"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Network {
    Host,
    Loopback,
}

/// The directory whose `root` holds what the user sees at `/home`, `/tmp` and `/etc/passwd`.
pub(super) struct Home {
    root: PathBuf,
    _turn: File,
}

impl Home {
    pub(super) fn new(directory: &Path, coldroom: &Path) -> Result<Self> {
        let root = directory.join("root");
        fs::create_dir_all(root.join("etc"))?;
        let turn = File::create(directory.join("lock"))?;
        turn.lock()?;
        let home = Self { root, _turn: turn };
        fs::create_dir_all(home.on_host("/home"))?;
        fs::set_permissions(home.on_host("/home"), fs::Permissions::from_mode(0o755))?;
        make_own(&home.on_host(SHARED))?;
        let copy = home.on_host(COLDROOM);
        remove(&copy)?;
        fs::copy(coldroom, &copy).with_context(|| format!("cannot read {}", coldroom.display()))?;
        fs::set_permissions(copy, fs::Permissions::from_mode(0o755))?;

        let (uid, gid) = ids();
        home.add_entry("/etc/passwd", uid, &format!("{NAME}:x:{uid}:{gid}::{HOME}:/bin/bash"))?;
        home.add_entry("/etc/group", gid, &format!("{NAME}:x:{gid}:"))?;
        Ok(home)
    }

    pub(super) fn on_host(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// Copies one of the host's lists of accounts, with `entry` as the only one that has `id`.
    fn add_entry(&self, path: &str, id: u32, entry: &str) -> Result<()> {
        let id = id.to_string();
        let list = fs::read_to_string(path)?;
        let others = list.lines().filter(|line| line.split(':').nth(2) != Some(&id));
        let lines: Vec<&str> = others.chain([entry, ""]).collect();
        fs::write(self.on_host(path), lines.join("\n"))?;
        Ok(fs::set_permissions(self.on_host(path), fs::Permissions::from_mode(0o644))?)
    }

    /// Leaves nothing of any earlier script.
    pub(super) fn empty(&self) -> Result<()> {
        for path in [HOME, REPORT, "/tmp"] {
            remove(&self.on_host(path))?;
        }
        fs::create_dir(self.on_host("/tmp"))?;
        fs::set_permissions(self.on_host("/tmp"), fs::Permissions::from_mode(0o1777))?;
        for path in ["", "/.rustup", "/.cargo", "/.cargo/bin"] {
            make_own(&self.on_host(&format!("{HOME}{path}")))?;
        }
        Ok(())
    }

    pub(super) fn save(&self, to: &Path) -> Result<()> {
        remove(to)?;
        Ok(fs::rename(self.on_host(HOME), to)?)
    }

    /// The copy keeps owners, times, and hard links such as those into pnpm's store.
    pub(super) fn restore(&self, from: &Path) -> Result<()> {
        self.empty()?;
        crate::run(Command::new("cp").arg("-aT").arg(from).arg(self.on_host(HOME)))
    }

    /// A shell that starts in HOME, as after a login, and runs `script`.
    pub(super) fn shell(&self, network: Network, script: &str) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command.arg("at-home").arg(&self.root).stdin(Stdio::null());
        if network == Network::Host {
            command.arg("--online");
        }
        let script = format!("umask 022; [ ! -e .profile ] || . ./.profile\n{script}");
        command.args(["--", "timeout", "--kill-after=10", TIMEOUT, "bash", "-ec", &script, "bash"]);
        Ok(command)
    }
}

fn ids() -> (u32, u32) {
    if getuid().is_root() { (ORDINARY_ID, ORDINARY_ID) } else { (getuid().into(), getgid().into()) }
}

fn make_own(directory: &Path) -> Result<()> {
    let (uid, gid) = ids();
    fs::create_dir_all(directory)?;
    fs::set_permissions(directory, fs::Permissions::from_mode(0o755))?;
    Ok(chown(directory, Some(uid), Some(gid))?)
}

fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Go's module cache and Coldroom's store have read-only directories.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            crate::run(Command::new("chmod").args(["-R", "u+rwX"]).arg(path))?;
            Ok(fs::remove_dir_all(path)?)
        }
        other => other.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// The child's half of [`Home::shell`].
#[derive(clap::Args)]
pub(crate) struct Args {
    root: PathBuf,
    #[arg(long)]
    online: bool,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    isolate::gain_namespace_rights().context(NO_NAMESPACE)?;
    isolate::leave_the_mounts().context(NO_NAMESPACE)?;
    if !args.online {
        isolate::leave_the_network()?;
    }
    // The paths are relative, since the root itself may lie in /home or /tmp.
    env::set_current_dir(&args.root)?;
    for (host, name) in isolate::rust_folders()? {
        isolate::bind(&host, &Path::new("home").join(NAME).join(name.trim_start_matches("home/")))?;
    }
    for path in ["etc/passwd", "etc/group", "tmp", "home"] {
        isolate::bind(path.as_ref(), &Path::new("/").join(path))?;
    }
    if getuid().is_root() {
        isolate::take_ordinary_ids()?;
    }

    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).current_dir(HOME).env_clear();
    command.env("PATH", format!("{HOME}/.local/bin:{HOME}/.cargo/bin:{SYSTEM_PATH}"));
    command.envs([("HOME", HOME), ("USER", NAME), ("LOGNAME", NAME)]);
    command.envs([("SHELL", "/bin/bash"), ("LANG", "C.UTF-8")]);
    if args.online {
        command.env("SHARED", SHARED).envs(env::vars_os().filter(|(name, _)| {
            let name = name.to_string_lossy().to_uppercase();
            FOR_REGISTRIES.iter().any(|part| name.contains(part))
        }));
    }
    Err(command.exec()).with_context(|| format!("cannot start {:?}", args.command[0]))
}
