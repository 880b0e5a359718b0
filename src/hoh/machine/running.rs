//! A machine that is up, with the folders that Harbor gives a task's container.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::audit::Log;
use crate::error::Context;
use crate::image::Image;
use crate::policy::{Access, HOME, Mount, Policy, Project};
use crate::sandbox::{Invocation, Report};
use crate::session::lingering::Lingering;
use crate::store::{Candidate, Store, TempDir, remove_tree};
use crate::text::printable_lines;
use crate::{Error, Exec, Result};

/// Read-only, and empty until [`Machine::install`].
const GIVEN: &str = "/coldroom/given";
/// In /logs. They are mounts, so no snapshot has them.
const LOG_FOLDERS: [&str; 3] = ["verifier", "agent", "artifacts"];
/// Arguments: the source, the target, and the script in it.
const INSTALL: &str = r#"PATH=/usr/bin:/bin:$PATH
    rm -rf "$1" && cp -R "$0" "$1" && chmod -R a+rX "$1" && chmod a+x "$1/$2""#;
const INSTALL_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct Machine {
    // First, so that the sandbox has gone before the folders that it has mounted.
    sandbox: Lingering,
    folders: TempDir,
    /// What it was started with.
    pub(crate) policy: Policy,
}

impl Machine {
    /// Starts a fork of the policy's image, with no project mounted over it. Commands start in the
    /// image's working directory.
    pub(crate) fn start(store: &Store, mut invocation: Invocation) -> Result<(Self, Exec)> {
        let folders = store.temp_dir()?;
        let spec = &mut invocation.spec;
        spec.project = Project::Absent;
        spec.workspace = "/workspace".into();
        spec.store = Some(store.path().to_owned());
        spec.policy.workdir = None;
        spec.policy.writable_root = Some(true);
        let given = make(folders.path().join("given"), 0o755)?;
        spec.extra.push(Mount::own(&given, GIVEN.into(), Access::Read));
        for name in LOG_FOLDERS {
            let folder = make(folders.path().join("logs").join(name), 0o777)?;
            spec.extra.push(Mount::own(&folder, Path::new("/logs").join(name), Access::Write));
        }
        let policy = spec.policy.clone();
        let (sandbox, exec) = Lingering::start(invocation)?;
        Ok((Self { sandbox, folders, policy }, exec))
    }

    pub(crate) fn run(
        &mut self,
        exec: Exec,
        timeout: Option<Duration>,
        log: Option<Log>,
    ) -> Result<Report> {
        self.sandbox.run(exec, timeout, log)
    }

    /// Runs the agent's command that [`Self::start`] gave, as `user` or else as root. What it leaves
    /// running no longer reaches the model.
    pub(super) fn run_agent(
        &mut self,
        mut exec: Exec,
        user: Option<&str>,
        log: Option<Log>,
    ) -> Result<Report> {
        if let Some(user) = user {
            // The CLI's settings are root's. Those that are read-only stay so.
            let open = Exec::new(["chmod", "-R", "a+rwX", HOME]).user("0");
            self.run(open, Some(INSTALL_TIMEOUT), None)?;
            exec = exec.user(user);
            if let Some(Some(home)) = self.policy.env.0.get(OsStr::new("HOME")) {
                exec = exec.env("HOME", home);
            }
        }
        let report = self.run(exec, self.policy.timeout.map(Into::into), log);
        self.sandbox.end_services();
        report
    }

    /// Puts a copy of `tree` in the place of `/NAME`, and makes its `script` executable.
    pub(crate) fn install(&mut self, tree: &Candidate, name: &str, script: &str) -> Result<()> {
        tree.checkout(self.folders.path().join("given").join(name))?;
        let words =
            ["/bin/sh", "-c", INSTALL, &format!("{GIVEN}/{name}"), &format!("/{name}"), script];
        let report = self.run(Exec::new(words).user("0").cwd("/"), Some(INSTALL_TIMEOUT), None)?;
        if report.success() {
            return Ok(());
        }
        let said = printable_lines(String::from_utf8_lossy(report.stderr()).trim());
        let outcome = report.outcome();
        Err(Error::failed(format!("the copy to /{name} {outcome}: {said}"))
            .with_help("the machine needs sh, rm, cp and chmod"))
    }

    /// Removes any reward that an earlier command left.
    pub(crate) fn clear_rewards(&self) -> Result<()> {
        let folder = self.folders.path().join("logs/verifier");
        ["reward.json", "reward.txt"].iter().try_for_each(|name| remove_tree(folder.join(name)))
    }

    pub(crate) fn has_processes(&self) -> Result<bool> {
        self.sandbox.has_processes()
    }

    pub(super) fn suspend(&mut self) -> Result<()> {
        self.sandbox.suspend()
    }

    pub(crate) fn snapshot(&self) -> Result<Image> {
        self.sandbox.session.snapshot_image()
    }

    /// Ends everything inside, and gives a directory whose `logs` is the machine's /logs.
    pub(crate) fn stop(self) -> Result<TempDir> {
        self.sandbox.session.stop()?;
        Ok(self.folders)
    }
}

fn make(path: PathBuf, mode: u32) -> Result<PathBuf> {
    fs::create_dir_all(&path)
        .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
        .cannot_at("create", &path)?;
    Ok(path)
}
