//! Runs programs with no network but loopback, as the caller or as an ordinary user.

use std::ffi::OsString;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, recv, send, socket};
use nix::unistd::{Gid, Uid, getgid, getuid, setgid, setgroups, setuid};
use tempfile::TempDir;

use crate::cargo;

const NONE: Option<&str> = None;
pub(crate) const ORDINARY_ID: u32 = 4242;
pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub(crate) const NO_NAMESPACE: &str = "cannot make a namespace; on Ubuntu, run as root or set \
    kernel.apparmor_restrict_unprivileged_userns=0";

/// Someone to run tests and benchmarks as.
pub(crate) enum User {
    Caller,
    /// Root's checkout and toolchain usually lie where nobody else may look, so this user sees
    /// them mounted in the given folder. The mounts exist only in the child's namespace.
    Ordinary(TempDir),
}

impl User {
    /// The caller, and an ordinary user too if the caller is root.
    pub(crate) fn all() -> Result<Vec<Self>> {
        if !getuid().is_root() {
            return Ok(vec![Self::Caller]);
        }
        let stage = tempfile::Builder::new()
            .prefix("coldroom-xtask-")
            .permissions(fs::Permissions::from_mode(0o755))
            .tempdir_in("/var/tmp")?;
        Ok(vec![Self::Caller, Self::Ordinary(stage)])
    }

    /// Where this user finds a path of the checkout or the target folder.
    pub(crate) fn sees(&self, path: &Path) -> Result<PathBuf> {
        let Self::Ordinary(stage) = self else { return Ok(path.to_owned()) };
        let staged = staged_folders()?.into_iter().find_map(|(host, name)| {
            Some(stage.path().join(name).join(path.strip_prefix(host).ok()?))
        });
        Ok(staged.unwrap_or_else(|| path.to_owned()))
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command.arg("isolate").current_dir(cargo::checkout());
        cargo::forget_own_package(&mut command);
        if let Self::Ordinary(stage) = self {
            command.arg("--stage").arg(stage.path());
        }
        command.arg("--").arg(self.sees(program.as_ref())?);
        Ok(command)
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Caller if getuid().is_root() => f.pad("root"),
            Self::Caller => f.pad(&format!("uid {}", getuid())),
            Self::Ordinary(_) => f.pad(&format!("uid {ORDINARY_ID}")),
        }
    }
}

/// The caller's folders that the ordinary user needs, with their names in the stage.
fn staged_folders() -> Result<Vec<(PathBuf, &'static str)>> {
    let mut folders =
        vec![(cargo::target_dir()?, "target"), (cargo::checkout().to_owned(), "checkout")];
    folders.extend(rust_folders()?);
    Ok(folders)
}

/// The caller's Rust toolchain, with the names of its folders in a stage.
pub(crate) fn rust_folders() -> Result<Vec<(PathBuf, &'static str)>> {
    let home = env::home_dir().context("HOME is not set")?;
    let tool_home = |name, default| env::var_os(name).map_or(home.join(default), PathBuf::from);
    let mut folders = vec![
        (tool_home("RUSTUP_HOME", ".rustup"), "home/.rustup"),
        (tool_home("CARGO_HOME", ".cargo").join("bin"), "home/.cargo/bin"),
    ];
    folders.retain(|(host, _)| host.is_dir());
    Ok(folders)
}

/// The child's half of [`User::command`].
#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long)]
    stage: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    // A shell's `&` and nohup leave signals ignored, and some tests send those.
    let mut command = Command::new("env");
    command.args(["--default-signal=HUP,INT,QUIT", "--"]).args(&args.command);
    gain_namespace_rights().and_then(|()| leave_the_network()).context(NO_NAMESPACE)?;
    if let Some(stage) = &args.stage {
        become_ordinary(stage).context("cannot become an ordinary user")?;
        let home = stage.join("home");
        command.current_dir(stage.join("checkout"));
        command.env("PATH", format!("{}/.cargo/bin:{SYSTEM_PATH}", home.display()));
        command.env("HOME", &home).env("RUSTUP_HOME", home.join(".rustup"));
        for name in ["CARGO_HOME", "TMPDIR", "XDG_RUNTIME_DIR", "LD_LIBRARY_PATH"] {
            command.env_remove(name);
        }
    }
    Err(command.exec()).with_context(|| format!("cannot start {:?}", args.command[0]))
}

pub(crate) fn gain_namespace_rights() -> Result<()> {
    let uid = getuid();
    let gid = getgid();
    if !uid.is_root() {
        // The ids stay as they are, so the capabilities of the new namespace end at exec.
        unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    Ok(())
}

pub(crate) fn leave_the_network() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    raise_loopback()
}

/// `ip link set lo up`, without needing iproute2. See rtnetlink(7).
fn raise_loopback() -> Result<()> {
    use nix::libc::{IFF_UP, NLM_F_ACK, NLM_F_REQUEST, RTM_NEWLINK};
    const LOOPBACK_INDEX: i32 = 1;

    let request = [
        &32u32.to_ne_bytes()[..],
        &RTM_NEWLINK.to_ne_bytes(),
        &((NLM_F_REQUEST | NLM_F_ACK) as u16).to_ne_bytes(),
        &[0; 12], // sequence, port, family and device type
        &LOOPBACK_INDEX.to_ne_bytes(),
        &IFF_UP.to_ne_bytes(), // flags
        &IFF_UP.to_ne_bytes(), // mask
    ];
    let route = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    send(route.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
    let mut answer = [0; 64];
    recv(route.as_raw_fd(), &mut answer, MsgFlags::empty())?;
    let status = i32::from_ne_bytes(answer[16..20].try_into()?);
    ensure!(status == 0, "cannot raise loopback: {}", std::io::Error::from_raw_os_error(-status));
    Ok(())
}

fn become_ordinary(stage: &Path) -> Result<()> {
    leave_the_mounts()?;
    for (host, name) in staged_folders()? {
        let target = stage.join(name);
        fs::create_dir_all(&target)?;
        bind(&host, &target)?;
    }
    take_ordinary_ids()
}

pub(crate) fn leave_the_mounts() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    Ok(mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?)
}

pub(crate) fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

pub(crate) fn take_ordinary_ids() -> Result<()> {
    setgroups(&[])?;
    setgid(Gid::from_raw(ORDINARY_ID))?;
    Ok(setuid(Uid::from_raw(ORDINARY_ID))?)
}
