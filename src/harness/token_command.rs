//! Runs the user's `token_command` on the host, apart from all that a sandbox can write.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{Access, OFlags};
use rustix::process::{Pid, Signal};

use super::Agent;
use crate::error::Context;
use crate::policy::host::{ResolvedPath, overlap};
use crate::text::printable;
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_OUTPUT: usize = 16 << 10;
const TICK: Duration = Duration::from_millis(5);
/// The kernel follows no more `#!` lines than this.
const MOST_INTERPRETERS: usize = 5;

/// Where the clouds' own commands load code, or settings that can name a program. From HOME.
const SETTINGS: [&str; 4] = [".aws", ".azure", ".config/gcloud", ".local/lib"];

/// What parts a path from the text around it, in an argument or a variable.
const SEPARATORS: &[u8] = b" \t\n\"'`=:;,|&<>()@";

#[derive(Debug, Clone)]
pub(super) struct TokenCommand {
    argv: Vec<String>,
    writable: Vec<PathBuf>,
    timeout: Duration,
}

impl TokenCommand {
    pub(super) fn of(agent: &Agent) -> Option<Self> {
        let argv = agent.token_command.clone()?;
        Some(Self { argv, writable: agent.writable.clone(), timeout: TIMEOUT })
    }

    /// Finds what would keep it from running, and runs nothing.
    pub(super) fn check(&self) -> Result<()> {
        self.command().map(drop)
    }

    /// Gives what it printed. An error quotes none of that, since it could be the token.
    pub(super) fn run(&self) -> Result<String, String> {
        let mut command = self.command().map_err(|error| error.to_string())?;
        let name = printable(&self.argv[0]);
        let mut child = command.spawn().map_err(|cause| format!("cannot start {name}: {cause}"))?;
        match self.watch(&mut child) {
            Ok((status, output)) if status.success() => Ok(String::from_utf8_lossy(&output).into()),
            Ok((status, _)) => Err(format!("{name} failed ({status}); run it yourself to see why")),
            Err(cause) => {
                _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
                _ = child.kill();
                _ = child.wait();
                Err(format!("{name}: {cause}"))
            }
        }
    }

    /// Waits for the command's end and not its pipe's, which a daemon that it starts may hold.
    fn watch(&self, child: &mut Child) -> io::Result<(ExitStatus, Vec<u8>)> {
        use rustix::process::{WaitId, WaitIdOptions as Wait, waitid};

        let deadline = Instant::now() + self.timeout;
        let pipe = child.stdout.take().expect("`command` asks for a pipe");
        rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        let mut pipe = pipe.take(LONGEST_OUTPUT as u64 + 1);
        let mut output = Vec::new();
        loop {
            // It is left unreaped, so that its id still names its group if that must be killed.
            let options = Wait::EXITED | Wait::NOHANG | Wait::NOWAIT;
            let has_ended = waitid(WaitId::Pid(Pid::from_child(child)), options)?.is_some();
            if let Err(error) = pipe.read_to_end(&mut output)
                && error.kind() != io::ErrorKind::WouldBlock
            {
                return Err(error);
            }
            if output.len() > LONGEST_OUTPUT {
                return Err(io::Error::other("it printed more than 16 KiB"));
            }
            if has_ended {
                return Ok((child.wait()?, output));
            }
            if Instant::now() >= deadline {
                let limit = humantime::format_duration(self.timeout);
                return Err(io::Error::other(format!("it did not end within {limit}")));
            }
            std::thread::sleep(TICK);
        }
    }

    /// Checked anew for each run, since the host can change in between.
    fn command(&self) -> Result<Command> {
        let Some((name, arguments)) = self.argv.split_first() else {
            return Err(Error::invalid("`token_command` is empty")
                .with_help(r#"such as ["gcloud", "auth", "print-access-token"]"#));
        };
        let writable = WritablePaths::of(&self.writable)?;
        let home = std::env::home_dir().unwrap_or_default();
        for settings in SETTINGS.map(|name| home.join(name)) {
            let real = ResolvedPath::of(&settings).map_or_else(|_| settings.clone(), |to| to.real);
            if writable.0.iter().any(|path| overlap(path, &real) || settings.starts_with(path)) {
                return Err(refusal("could load", &settings));
            }
        }
        let search_path = writable.search_path();
        let program = find(name, &search_path)?;
        writable.check_program(&program)?;
        if let Some(path) = arguments.iter().find_map(|text| writable.named_in(text.as_ref())) {
            return Err(refusal("names", &path));
        }
        // A shell or `env` runs what its arguments name.
        let is_separator = |c| u8::try_from(c).is_ok_and(|byte| SEPARATORS.contains(&byte));
        let words = arguments.iter().flat_map(|text| text.split(is_separator));
        for other in words.flat_map(|word| find(word, &search_path)) {
            writable.check_program(&other)?;
        }

        let mut command = Command::new(program);
        command.args(arguments).current_dir("/").process_group(0);
        // Its errors may quote the token, as a shell's trace does.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let variables = std::env::vars_os().filter(|(_, value)| writable.named_in(value).is_none());
        command.env_clear().envs(variables).env("PATH", join(&search_path));
        Ok(command)
    }
}

/// Each word is quoted, so that two commands never read alike in an approval.
impl fmt::Display for TokenCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.argv)
    }
}

/// Real paths.
struct WritablePaths(Vec<PathBuf>);

impl WritablePaths {
    fn of(paths: &[PathBuf]) -> Result<Self> {
        let real = |path: &PathBuf| Ok(ResolvedPath::of(path).cannot_at("find", path)?.real);
        paths.iter().map(real).collect::<Result<_>>().map(Self)
    }

    /// Whether a sandbox could change what is at `path`, or where that leads. A relative path
    /// starts at `/`, where the command does.
    fn reach(&self, path: &Path) -> bool {
        let holds = |path: &Path| self.0.iter().any(|writable| path.starts_with(writable));
        // Each step counts: a directory on the way could become a link, and a loop could be undone.
        let path = Path::new("/").join(path);
        path.ancestors().flat_map(ResolvedPath::of).any(|resolved| {
            holds(&resolved.real) || resolved.links.iter().any(|(link, _)| holds(link))
        })
    }

    /// A writable path that an argument or a variable spells out.
    fn named_in(&self, text: &OsStr) -> Option<PathBuf> {
        let text = text.as_bytes();
        // A path can hold a separator itself.
        let spelled = self.0.iter().find(|path| {
            let path = path.as_os_str().as_bytes();
            memchr::memmem::find_iter(text, path).any(|start| {
                text.get(start + path.len()).is_none_or(|c| *c == b'/' || SEPARATORS.contains(c))
            })
        });
        let words = text.split(|byte| SEPARATORS.contains(byte)).chain([text]);
        let mut paths = words.filter(|word| word.contains(&b'/')).map(from_home);
        paths.find(|path| self.reach(path)).or(spelled.cloned())
    }

    fn search_path(&self) -> Vec<PathBuf> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).filter(|dir| dir.is_absolute() && !self.reach(dir)).collect()
    }

    /// Checks a program and the interpreters that it starts.
    fn check_program(&self, program: &Path) -> Result<()> {
        let mut program = program.to_owned();
        for _ in 0..=MOST_INTERPRETERS {
            if self.reach(&program) {
                return Err(refusal("would run", &program));
            }
            let Some(line) = interpreter_line(&program) else { break };
            if let Some(path) = self.named_in(line.as_ref()) {
                return Err(refusal("would run", &path));
            }
            program = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [env, name, ..] if env.ends_with("/env") && !name.starts_with('-') => {
                    find(name, &self.search_path())?
                }
                [interpreter, ..] => Path::new("/").join(interpreter),
                [] => break,
            };
        }
        Ok(())
    }
}

fn find(name: &str, search_path: &[PathBuf]) -> Result<PathBuf> {
    let shown = printable(name);
    let is_program =
        |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let found = match from_home(name.as_bytes()) {
        path if path.is_absolute() => Some(path).filter(is_program),
        _ if name.contains('/') => {
            return Err(Error::refused(format!("`token_command` has the relative path {shown}"))
                .with_help(
                    "keep the program outside the project, and give its name or full path",
                ));
        }
        _ => search_path.iter().map(|dir| dir.join(name)).find(is_program),
    };
    found.ok_or_else(|| {
        Error::invalid(format!("`token_command` finds no program {shown}"))
            .with_help("it searches PATH, but no directory that a sandbox can write")
    })
}

fn from_home(word: &[u8]) -> PathBuf {
    let rest = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|s| word.strip_prefix(s.as_bytes()));
    match (rest, std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(OsStr::from_bytes(rest)),
        _ => OsStr::from_bytes(word).into(),
    }
}

/// What follows a script's `#!`.
fn interpreter_line(program: &Path) -> Option<String> {
    let mut head = Vec::new();
    let file = program.is_file().then(|| File::open(program))?;
    file.and_then(|file| file.take(256).read_to_end(&mut head)).ok()?;
    Some(String::from_utf8_lossy(head.strip_prefix(b"#!")?).lines().next()?.into())
}

fn join(search_path: &[PathBuf]) -> OsString {
    std::env::join_paths(search_path).expect("they were split at each colon")
}

fn refusal(verb: &str, path: &Path) -> Error {
    Error::refused(format!("`token_command` {verb} {}, which a sandbox can write", printable(path)))
        .with_help("it runs on the host: keep its files out of the workspace and of every `rw`")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(script: &str, timeout: Duration) -> Result<String, String> {
        let argv = ["sh", "-c", script].map(Into::into).into();
        TokenCommand { argv, writable: Vec::new(), timeout }.run()
    }

    #[test]
    fn a_command_that_hangs_is_ended() {
        let error = run("sleep 600", Duration::from_millis(50)).unwrap_err();
        assert_eq!(error, "sh: it did not end within 50ms");
    }

    #[test]
    fn a_daemon_that_keeps_the_pipe_is_not_waited_for() {
        let printed = run("sleep 600 & echo $!", TIMEOUT).unwrap();
        let daemon = Pid::from_raw(printed.trim().parse().unwrap()).unwrap();
        rustix::process::kill_process(daemon, Signal::KILL).unwrap();
    }
}
