//! Has source parsed in a sandbox. The grammars are C, and a candidate is untrusted input.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::protocol::{GREETING, Job, PROGRAM};
use crate::error::Context;
use crate::policy::{Access, Audit, Layer, Policy, Role};
use crate::sandbox::{Input, Sandbox};
use crate::store::{Store, TempDir};
use crate::text::printable_lines;
use crate::{Error, ErrorKind, Result};

/// How many files one sandbox parses.
pub(super) const BATCH: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(120);
const LARGEST_ANSWER: u64 = 1 << 30;
/// How many files of a batch may crash the parser, or hold it until the timeout.
const CRASHES: usize = 3;

static IS_OWN_PROGRAM: AtomicBool = AtomicBool::new(false);

/// Says that this process is the `coldroom` command, which has the grammars.
pub(crate) fn use_own_program() {
    IS_OWN_PROGRAM.store(true, Ordering::Relaxed);
}

pub(crate) struct Parser {
    store: Store,
    without: Vec<Layer>,
    /// Holds a copy of the program, which an upgrade during a long run leaves alone.
    folder: OnceLock<TempDir>,
}

impl Parser {
    /// Of `policy`, it takes only the layers that this host lacks.
    pub(crate) fn new(store: &Store, policy: &Policy) -> Self {
        Self { store: store.clone(), without: policy.without.clone(), folder: OnceLock::new() }
    }

    /// One answer for each job. `None` where the file is past the parser's limits.
    pub(super) fn run<T: DeserializeOwned>(&self, jobs: &[Job]) -> Result<Vec<Option<T>>> {
        let mut answers = Vec::new();
        for batch in jobs.chunks(BATCH) {
            let mut rest = batch;
            let mut crashes = 0;
            while !rest.is_empty() {
                let mut answered = self.run_once(rest)?;
                if answered.len() < rest.len() {
                    crashes += 1;
                    answered.push(None);
                }
                if crashes > CRASHES {
                    return Err(Error::failed(
                        "the parser crashed on one source file after another",
                    )
                    .with_help("leave generated files out with `exclude`"));
                }
                rest = &rest[answered.len()..];
                answers.extend(answered);
            }
        }
        Ok(answers)
    }

    /// The answers that came before the parser ended.
    fn run_once<T: DeserializeOwned>(&self, jobs: &[Job]) -> Result<Vec<Option<T>>> {
        let mut input = Vec::new();
        for job in jobs {
            serde_json::to_writer(&mut input, job).cannot("write to the parser")?;
            input.push(b'\n');
        }
        let mut policy =
            Policy::new().timeout(TIMEOUT).max_output(LARGEST_ANSWER).audit(Audit::Off);
        policy.without = self.without.clone();
        let report = Sandbox::new(Role::Planner, "/workspace")
            .without_project()
            .store(&self.store)
            .policy(policy)
            .mount(self.program()?, PROGRAM, Access::Read)
            .command([PROGRAM])
            .stdin(Input::Bytes(input))
            .run()?;
        let mut lines = report.stdout().split(|&byte| byte == b'\n');
        if lines.next() != Some(GREETING.as_bytes()) {
            let said = printable_lines(&String::from_utf8_lossy(report.stderr()));
            let version = env!("CARGO_PKG_VERSION");
            return Err(Error::failed(format!(
                "the parser did not start: it {}\n{said}",
                report.outcome()
            ))
            .with_help(format!("it must be the `coldroom` program of version {version}")));
        }
        Ok(lines.take(jobs.len()).map_while(|line| serde_json::from_slice(line).ok()).collect())
    }

    fn program(&self) -> Result<PathBuf> {
        let copy = |folder: &TempDir| folder.path().join("coldroom");
        if let Some(folder) = self.folder.get() {
            return Ok(copy(folder));
        }
        let folder = self.store.temp_dir()?;
        let original = find_program()?;
        (fs::copy(&original, copy(&folder)))
            .and_then(|_| fs::set_permissions(copy(&folder), Permissions::from_mode(0o755)))
            .cannot_at("copy", &original)?;
        Ok(copy(self.folder.get_or_init(|| folder)))
    }
}

/// The library has no grammars, so a program that embeds it needs the command too.
fn find_program() -> Result<PathBuf> {
    if IS_OWN_PROGRAM.load(Ordering::Relaxed) {
        return Ok("/proc/self/exe".into());
    }
    let named = std::env::var_os("COLDROOM_BIN").filter(|path| !path.is_empty());
    let on_path = || {
        let folders: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH")?).collect();
        folders.iter().map(|folder| folder.join("coldroom")).find(|path| path.is_file())
    };
    named.map(PathBuf::from).or_else(on_path).ok_or_else(|| {
        Error::new(ErrorKind::NotFound, "a proof needs the `coldroom` program, to parse source")
            .with_help("put it on PATH, or name it in COLDROOM_BIN")
    })
}
