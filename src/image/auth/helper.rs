//! Docker's credential helpers: `docker-credential-NAME get`, on the host.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::fs::{Access, MemfdFlags};
use serde::Deserialize;

use super::Login;
use crate::policy::host::{Host, ResolvedPath};
use crate::store::{Store, layout, names_in};
use crate::text::printable;

/// Long enough to type a keyring's password.
const TIMEOUT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(5);
const LONGEST_OUTPUT: u64 = 64 << 10;
/// What a helper prints, as it fails, for a server that it has nothing for.
const NOT_FOUND: &[u8] = b"credentials not found in native keychain";
/// The user's name that marks the secret as an identity token.
const TOKEN_USER: &str = "<token>";
/// These would have it load code from wherever they point, which is often a project.
const CODE_VARIABLES: [&str; 8] = [
    "BASH_ENV",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PERL5LIB",
    "PYTHONPATH",
    "RUBYLIB",
];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    username: String,
    secret: String,
}

/// Asks the helper that `file` names. No error quotes its output, which could be the secret.
pub(super) fn ask(name: &str, server: &str, file: &Path) -> Result<Option<Login>, String> {
    let program = format!("docker-credential-{}", printable(name));
    let workspaces = Workspaces::known();
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        return Err(format!("{program}, in {}, is not a program's bare name", printable(file)));
    }
    if workspaces.hold(file) {
        return Err(format!("{program} was not run: a sandbox could write {}", printable(file)));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let is_safe = |directory: &PathBuf| directory.is_absolute() && !workspaces.hold(directory);
    let directories = Vec::from_iter(env::split_paths(&path).filter(is_safe));
    let found = directories.iter().map(|directory| directory.join(&program)).find(|file| {
        file.is_file()
            && rustix::fs::access(file, Access::EXEC_OK).is_ok()
            && !workspaces.hold(file)
    });
    let found =
        found.ok_or_else(|| format!("{program} is not on PATH, outside your workspaces"))?;

    let mut command = Command::new(found);
    command.arg("get").current_dir("/");
    command.env("PATH", env::join_paths(directories).unwrap_or_default());
    for name in CODE_VARIABLES {
        command.env_remove(name);
    }
    let (status, output) = run(command, server).map_err(|cause| format!("{program}: {cause}"))?;
    if output.trim_ascii() == NOT_FOUND {
        return Ok(None);
    }
    if !status.success() {
        return Err(format!(
            "{program} failed ({status}); to see why, run `echo {server} | {program} get`"
        ));
    }
    let Answer { username, secret } =
        serde_json::from_slice(&output).map_err(|_| format!("{program} printed no login"))?;
    Ok(match username.as_str() {
        _ if secret.is_empty() => None,
        TOKEN_USER => Some(Login { identity_token: Some(secret), ..Login::default() }),
        _ => Some(Login { basic: Some(super::basic(&username, &secret)), ..Login::default() }),
    })
}

/// Its streams are files in memory, since an agent that it starts would hold a pipe open.
fn run(mut command: Command, input: &str) -> io::Result<(ExitStatus, Vec<u8>)> {
    let in_memory = || rustix::fs::memfd_create("helper", MemfdFlags::CLOEXEC).map(File::from);
    let mut stdin = in_memory()?;
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    let mut stdout = in_memory()?;
    let mut child =
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(Stdio::null()).spawn()?;
    let deadline = Instant::now() + TIMEOUT;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if Instant::now() >= deadline || stdout.metadata()?.len() > LONGEST_OUTPUT {
            child.kill()?;
            child.wait()?;
            return Err(io::Error::other("it gave no answer within a minute and 64 KiB"));
        }
        thread::sleep(TICK);
    };
    let mut output = Vec::new();
    stdout.rewind()?;
    stdout.take(LONGEST_OUTPUT).read_to_end(&mut output)?;
    Ok((status, output))
}

/// The directories that sandboxes write: the current one, and each that has been a workspace.
struct Workspaces(Vec<PathBuf>);

impl Workspaces {
    fn known() -> Self {
        let mut directories = Vec::from_iter(env::current_dir());
        if let Ok(store) = Store::default_dir() {
            let caches = layout::caches(&store);
            let names = names_in(&caches).unwrap_or_default();
            let links = names.iter().map(|name| caches.join(name).join("workspace"));
            directories.extend(links.flat_map(fs::read_link));
        }
        // HOME is a workspace only by force, and then every program of the user's is in it.
        let host = Host::current();
        directories.retain(|directory| !host.home_is_in(directory));
        Self(directories)
    }

    /// Whether a path lies in one, or leads through a link that does.
    fn hold(&self, path: &Path) -> bool {
        let Ok(resolved) = ResolvedPath::of(path) else { return true };
        let mut passed = resolved.links.iter().map(|(link, _)| link).chain([&resolved.real]);
        passed.any(|path| self.0.iter().any(|workspace| path.starts_with(workspace)))
    }
}
