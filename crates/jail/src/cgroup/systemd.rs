//! Gets a part of the cgroup v2 tree from systemd, which allows no other writer outside the units
//! that it has delegated. See its `CGROUP_DELEGATION` document.
//!
//! The caller stays where it is. `systemd-run` starts a `cat` in a new scope, and that holds the
//! scope open: systemd removes an empty one at once, and with it the figures for the report. The
//! `cat` reads a pipe from the caller, so the scope ends even if the caller is killed.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::Pid;
use rustix::rand::{GetRandomFlags, getrandom};

use super::group::{Version, is_writable, read};
use super::hierarchy::Hierarchy;
use crate::error::{Context, Error, Result};

/// Where systemd's programs are. Not PATH, which may lead to what a command wrote.
const PROGRAMS: &str = "/usr/bin";
/// The scope's child for the `cat`, since a group that holds a process hands down no controller.
const HOLDER: &str = "holder";

/// One of systemd's service managers.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Manager {
    System,
    User(u32),
}

impl Manager {
    fn of_caller() -> Self {
        match rustix::process::geteuid().as_raw() {
            0 => Self::System,
            uid => Self::User(uid),
        }
    }

    /// It gets none of the caller's variables, which after `su` name another user's manager.
    fn command(self, program: &str) -> Command {
        let mut command = Command::new(Path::new(PROGRAMS).join(program));
        // In a process group of its own, it does not get the terminal's Ctrl-C.
        command.env_clear().current_dir("/").process_group(0);
        command.stdin(Stdio::null());
        if let Self::User(uid) = self {
            command.env("XDG_RUNTIME_DIR", format!("/run/user/{uid}")).arg("--user");
        }
        command
    }

    /// The innermost of this manager's slices that holds `group`.
    fn slice_of(self, group: &Path) -> Option<&str> {
        let mut names = group.iter().filter_map(OsStr::to_str);
        if let Self::User(uid) = self {
            names.find(|name| *name == user_manager(uid))?;
        }
        let is_slice = |name: &&str| name.ends_with(".slice");
        names.skip_while(|name| !is_slice(name)).take_while(is_slice).last().map(unescaped)
    }
}

/// The unit in which a user's manager runs.
fn user_manager(uid: u32) -> String {
    format!("user@{uid}.service")
}

/// systemd puts `_` before a unit's name that could be taken for one of the kernel's files.
fn unescaped(name: &str) -> &str {
    name.strip_prefix('_').unwrap_or(name)
}

/// Whether systemd runs this host, by sd_booted(3), and numbers processes as the caller does.
pub(super) fn is_running() -> bool {
    // `hidepid` keeps process 1 from an ordinary user.
    let is_other_init = fs::read("/proc/1/comm").is_ok_and(|name| name != b"systemd\n");
    Path::new("/run/systemd/system").is_dir() && !is_other_init
}

/// Whether only systemd may make groups in `group`, which is below the top.
pub(super) fn keeps(group: &Path) -> bool {
    let name = group.file_name().and_then(OsStr::to_str).unwrap_or_default();
    match name.rsplit_once('.') {
        Some((_, "slice")) => true,
        // It is delegated, but to the user's manager.
        Some((unit, "service")) if unit.starts_with("user@") => true,
        Some((_, "scope" | "service" | "socket" | "mount" | "swap")) => {
            !(is_writable(group) && is_delegated(group, unescaped(name)))
        }
        _ => false,
    }
}

fn is_delegated(writable_group: &Path, unit: &str) -> bool {
    let uid = rustix::process::geteuid().as_raw();
    let manager = if writable_group.iter().any(|name| *name == *user_manager(uid)) {
        Manager::User(uid)
    } else if uid == 0 {
        Manager::System
    } else {
        // The system's manager gives a user a group in no other case.
        return true;
    };
    let mut show = manager.command("systemctl");
    show.args(["show", "--property=Delegate", "--value", "--", unit]);
    printed_by(show).is_ok_and(|answer| answer == "yes")
}

/// A transient scope with `Delegate=yes`. systemd removes it once it is dropped and empty.
pub(super) struct Scope {
    pub(super) path: PathBuf,
    unit: String,
    manager: Manager,
    _holder: Holder,
}

impl Scope {
    /// Starts one in the slice of the caller's group `own`, if that is the same manager's.
    pub(super) fn start(own: &Path) -> Result<Self> {
        let manager = Manager::of_caller();
        // Process ids repeat, and a scope may outlast its maker for a moment.
        let mut random = [0; 4];
        getrandom(&mut random, GetRandomFlags::empty()).cannot("name a scope")?;
        let unit =
            format!("coldroom-{}-{:08x}.scope", std::process::id(), u32::from_ne_bytes(random));

        let mut run = manager.command("systemd-run");
        run.args(["--scope", "--quiet", "--collect", "--no-ask-password", "--unit", &unit]);
        run.args(["--description=Coldroom sandbox", "--property=Delegate=yes"]);
        // The default would be a limit that nobody asked for. The caller's own is carried over.
        run.arg("--property=TasksMax=infinity");
        run.args(manager.slice_of(own).map(|slice| format!("--slice={slice}")));
        let holder = Holder::start(run)?;

        let pid = Pid::from_child(&holder.child);
        let found = Hierarchy::of(pid).into_iter().find(|found| found.version == Version::Two);
        let path = found.map(|found| found.own).filter(|path| path.ends_with(&unit));
        let path = path.ok_or_else(|| Error::NoScope(format!("{unit} is out of sight")))?;
        let scope = Self { path, unit, manager, _holder: holder };
        let leaf = scope.path.join(HOLDER);
        fs::create_dir(&leaf).cannot_at("make", &leaf)?;
        scope.admit(pid, &leaf)?;
        Ok(scope)
    }

    /// Moves a child of the caller's into `group`, which is a child of the scope.
    pub(super) fn admit(&self, process: Pid, group: &Path) -> Result<()> {
        let list = group.join("cgroup.procs");
        let pid = process.to_string();
        if self.manager == Manager::System {
            return fs::write(&list, pid).cannot_at("write", list);
        }
        // No user may move a process out of a login session, but the user's manager has that done.
        // The holder comes this way too, so that a missing bus shows before there is a sandbox.
        let mut attach = self.manager.command("busctl");
        attach.args(["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
        attach.args(["org.freedesktop.systemd1.Manager", "AttachProcessesToUnit", "ssau"]);
        attach.arg(&self.unit).arg(Path::new("/").join(group.file_name().unwrap_or_default()));
        attach.args(["1", &pid]);
        let said = printed_by(attach).map_err(|cause| not_run("busctl", &cause))?;
        if read(group, "cgroup.procs").lines().any(|member| member == pid) {
            return Ok(());
        }
        Err(Error::NoScope(format!("busctl moved no process into {}: {said}", self.unit)))
    }
}

struct Holder {
    child: Child,
    _input: PipeWriter,
}

impl Holder {
    /// Returns once the `cat` has echoed a byte, and so is in its scope.
    fn start(mut systemd_run: Command) -> Result<Self> {
        const READY: u8 = 0;
        let (reader, mut input) = io::pipe().cannot("make a pipe")?;
        input.write_all(&[READY]).cannot("write to a pipe")?;
        systemd_run.arg("/bin/cat").stdin(reader);
        let (child, output) = spawn(systemd_run).map_err(|cause| not_run("systemd-run", &cause))?;
        let holder = Self { child, _input: input };
        let mut said = Vec::new();
        BufReader::new(output).read_until(READY, &mut said).cannot("hear from systemd-run")?;
        if said.last() == Some(&READY) {
            return Ok(holder);
        }
        Err(Error::NoScope(format!("systemd-run: {}", String::from_utf8_lossy(&said).trim())))
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // A caller that ignores SIGCHLD has no zombies, so the id of a dead child may be another's.
        if matches!(self.child.try_wait(), Ok(None)) {
            _ = self.child.kill();
            _ = self.child.wait();
        }
    }
}

/// Starts a program with both of its output streams on one pipe.
fn spawn(mut command: Command) -> io::Result<(Child, PipeReader)> {
    let (output, writer) = io::pipe()?;
    Ok((command.stdout(writer.try_clone()?).stderr(writer).spawn()?, output))
}

/// Not the exit status, which is lost to a caller that ignores SIGCHLD.
fn printed_by(command: Command) -> io::Result<String> {
    let (mut child, mut output) = spawn(command)?;
    let mut bytes = Vec::new();
    let outcome = output.read_to_end(&mut bytes);
    _ = child.wait();
    outcome.map(|_| String::from_utf8_lossy(&bytes).trim().to_owned())
}

fn not_run(program: &str, cause: &io::Error) -> Error {
    Error::NoScope(format!("cannot run {PROGRAMS}/{program}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_goes_in_the_innermost_slice_that_its_manager_has() {
        let user = "/sys/fs/cgroup/user.slice/user-7.slice";
        let session = format!("{user}/session-1.scope");
        let terminal = format!("{user}/user@7.service/app.slice/app-term.slice/tab.scope");
        for (manager, group, slice) in [
            (Manager::System, session.as_str(), Some("user-7.slice")),
            (Manager::System, &terminal, Some("user-7.slice")),
            (Manager::System, "/sys/fs/cgroup/_cpu.slice/job.service", Some("cpu.slice")),
            (Manager::System, "/sys/fs/cgroup/init.scope", None),
            (Manager::User(7), &terminal, Some("app-term.slice")),
            (Manager::User(7), &session, None),
            (Manager::User(8), &terminal, None),
        ] {
            assert_eq!(manager.slice_of(Path::new(group)), slice, "{manager:?} in {group}");
        }
    }
}
