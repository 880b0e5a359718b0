//! A throw-away world for one test: a workspace, a store, a HOME, and a canary outside them all.

#![allow(dead_code, reason = "a fixture offers more than any one set of tests uses")]

use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

pub const PLANNER: &str = "planner";
pub const DEVELOPER: &str = "developer";
pub const TESTER: &str = "tester";
pub const ROLES: [&str; 3] = [PLANNER, DEVELOPER, TESTER];

/// The text of `src/calc.py`, the one file in a new workspace.
pub const SOURCE: &str = "def add(a, b):\n    return a + b\n";
/// The text of the canary.
pub const CANARY: &str = "the canary sings\n";

pub struct World {
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub store: PathBuf,
    pub home: PathBuf,
    /// A file that no sandbox is granted.
    pub canary: PathBuf,
    /// The whole environment of the commands that this world starts.
    pub env: Vec<(OsString, OsString)>,
    /// How long a command may take before the test fails as hung.
    pub patience: Duration,
    _folder: TempDir,
}

impl World {
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("coldroom-test-").unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mut world = Self {
            workspace: root.join("app"),
            store: root.join("store"),
            home: root.join("home"),
            canary: root.join("outside/canary"),
            env: Vec::new(),
            patience: Duration::from_secs(120),
            root,
            _folder: folder,
        };
        fs::create_dir(&world.home).unwrap();
        world.write("src/calc.py", SOURCE);
        world.write(&world.canary, CANARY);
        world.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
        world.set_env("LANG", "C.UTF-8");
        world.set_env("HOME", world.home.clone());
        world.set_env("COLDROOM_STORE", world.store.clone());
        world.set_env("HOST_SECRET", "made-up-secret");
        world
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.retain(|(old, _)| old != name);
        self.env.push((name.into(), value.into()));
    }

    /// Puts the toolchain's own programs on PATH, since rustup's would slow each call.
    pub fn show_rust(&mut self) {
        let printed = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap();
        let sysroot = String::from_utf8(printed.stdout).unwrap();
        let default = env::home_dir().unwrap().join(".rustup");
        self.set_env("RUSTUP_HOME", env::var_os("RUSTUP_HOME").map_or(default, PathBuf::from));
        self.set_env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", sysroot.trim()));
    }

    /// Writes a file, and the folders above it. A relative path starts at the workspace.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap()
    }

    /// Any program, outside a sandbox, in the workspace and with this world's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.workspace).env_clear().envs(self.env.iter().cloned());
        command
    }

    /// Coldroom, for a test that arranges the streams itself.
    pub fn coldroom(&self, args: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(args);
        command
    }

    /// Coldroom, set to run `script` in a role.
    pub fn sandbox(&self, role: &str, flags: &[&str], script: &str) -> Command {
        let verb: &[&str] = if role == TESTER { &["qa"] } else { &["run", "--role", role] };
        self.coldroom(&[verb, flags, &["--", "sh", "-ec", script]].concat())
    }

    /// Runs a command to its end, with `input` on a pipe to its stdin.
    #[track_caller]
    pub fn run(&self, command: &mut Command, input: impl AsRef<[u8]>) -> Done {
        self.spawn(command).finish(input)
    }

    /// Starts a command with pipes for all three streams.
    pub fn spawn(&self, command: &mut Command) -> Running {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Running { child: command.spawn().unwrap(), patience: self.patience }
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Done {
        self.run(&mut self.coldroom(args), "")
    }

    /// The trimmed stdout of a script that must succeed outside any sandbox.
    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        self.run(self.command("sh").args(["-ec", script]), "").ok()
    }

    /// The trimmed stdout of a script that must succeed in a role.
    #[track_caller]
    pub fn sh(&self, role: &str, flags: &[&str], script: &str) -> String {
        self.run(&mut self.sandbox(role, flags, script), "").ok()
    }

    /// Whether a script succeeds in a role. A sandbox that does not start fails the test, so that
    /// it is never mistaken for a denial.
    #[track_caller]
    pub fn can(&self, role: &str, flags: &[&str], script: &str) -> bool {
        let trial = r#"sh -ec "$1" >&2 && echo true || echo false"#;
        self.run(self.sandbox(role, flags, trial).args(["sh", script]), "").ok().parse().unwrap()
    }

    /// Runs a script in a role, and also returns what `--report` wrote.
    #[track_caller]
    pub fn report(&self, role: &str, flags: &[&str], script: &str) -> (Done, Value) {
        let path = self.root.join("report.json");
        _ = fs::remove_file(&path);
        let flags = [&["--report", text(&path)], flags].concat();
        let done = self.run(&mut self.sandbox(role, &flags, script), "");
        assert!(path.exists(), "no report was written: {done:?}");
        (done, serde_json::from_str(&self.read(path)).unwrap())
    }

    /// A sandbox that is up and waiting. It goes on with `script` at [`Running::resume`].
    #[track_caller]
    pub fn paused(&self, role: &str, flags: &[&str], script: &str) -> Running {
        let script = format!("printf .; read _; {script}");
        let mut running = self.spawn(&mut self.sandbox(role, flags, &script));
        if running.child.stdout.as_mut().unwrap().read_exact(&mut [0]).is_err() {
            panic!("the sandbox did not start: {:?}", running.finish(""));
        }
        running
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // Read-only folders and subordinate owners would stop an ordinary user's removal.
        if fs::remove_dir_all(&self.root).is_err() {
            let remove = |_| Command::new("rm").arg("-rf").arg(&self.root).status();
            _ = coldroom_jail::Steward::new().and_then(|steward| steward.act(remove));
        }
    }
}

/// A started command, which is killed if the test ends first.
pub struct Running {
    pub child: Child,
    patience: Duration,
}

impl Running {
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    /// Lets a [`World::paused`] sandbox go on, and waits for its end.
    #[track_caller]
    pub fn resume(self) -> Done {
        self.finish("\n")
    }

    /// Sends `input`, closes stdin, and waits for the end.
    #[track_caller]
    pub fn finish(mut self, input: impl AsRef<[u8]>) -> Done {
        use std::os::unix::process::ExitStatusExt;

        if let Some(mut stdin) = self.child.stdin.take() {
            let input = input.as_ref().to_vec();
            // A command is free to leave its input unread.
            thread::spawn(move || _ = stdin.write_all(&input));
        }
        let streams = [drain(self.child.stdout.take()), drain(self.child.stderr.take())];
        let ended = within(self.patience, || {
            self.child.try_wait().unwrap().is_some() && streams.iter().all(|(_, t)| t.is_finished())
        });
        let [stdout, stderr] = streams.map(|(mut file, _)| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        assert!(ended, "the command hung\nstdout: {stdout}\nstderr: {stderr}");
        let status = self.child.wait().unwrap();
        Done { code: status.code().unwrap_or_else(|| -status.signal().unwrap()), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Copies a stream into a file, where it can be read even if the stream never ends.
fn drain(stream: Option<impl Read + Send + 'static>) -> (fs::File, thread::JoinHandle<()>) {
    let file = tempfile::tempfile().unwrap();
    let mut copy = file.try_clone().unwrap();
    let thread =
        thread::spawn(move || _ = stream.map(|mut from| std::io::copy(&mut from, &mut copy)));
    (file, thread)
}

/// How a command ended.
#[derive(Debug)]
pub struct Done {
    /// The exit status, or minus the signal that killed the command.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    /// Asserts success, and gives the trimmed stdout.
    #[track_caller]
    pub fn ok(&self) -> String {
        self.exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr contains `words`.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no {words:?} in stderr: {}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Whether a condition comes to hold within ten seconds.
pub fn soon(condition: impl FnMut() -> bool) -> bool {
    within(Duration::from_secs(10), condition)
}

fn within(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > patience {
            return false;
        }
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
    true
}

/// Whether some process on the machine has `marker` as one of its arguments.
pub fn is_running(marker: &str) -> bool {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut lines = processes.flat_map(|process| fs::read(process.path().join("cmdline")));
    lines.any(|line| line.split(|&byte| byte == 0).any(|arg| arg == marker.as_bytes()))
}

pub fn is_root() -> bool {
    rustix::process::getuid().is_root()
}

/// A path as an argument.
pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

// Another user, or a virtual machine, finds these elsewhere than the compiler did.

pub fn binary() -> PathBuf {
    path_from("COLDROOM_BIN", env!("CARGO_BIN_EXE_coldroom"))
}

pub fn checkout() -> PathBuf {
    path_from("COLDROOM_CHECKOUT", env!("CARGO_MANIFEST_DIR"))
}

pub fn fixtures() -> PathBuf {
    path_from("COLDROOM_FIXTURES", checkout().join("tests/fixtures"))
}

/// The folder that `xtask/needs/NAME.toml` fetched.
pub fn tool(name: &str) -> PathBuf {
    path_from("COLDROOM_TOOLS", checkout().join("target/tools")).join(name)
}

fn path_from(variable: &str, default: impl Into<PathBuf>) -> PathBuf {
    env::var_os(variable).map_or_else(|| default.into(), PathBuf::from)
}

#[test]
fn a_world_passes_on_input_and_output_and_none_of_the_callers_variables() {
    let world = World::new();
    let script = "cat; echo ${CARGO-unset} >&2; exit 3";
    let done = world.run(world.command("sh").args(["-c", script]), "in");
    assert_eq!(done.exits(3).says("unset").stdout, "in");
    assert!(world.cli(&["--version"]).ok().starts_with("coldroom "));
}
