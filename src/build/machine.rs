//! A `RUN`: one command in a machine of its own, and a snapshot of what it left.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use super::Build;
use super::changes::SCRIPT;
use super::log::Log;
use super::settings::Settings;
use super::step::Run;
use crate::error::Context;
use crate::image::Image;
use crate::policy::{Access, Audit, Kind, Mount, Policy, Role};
use crate::sandbox::{Cancel, Report, Sandbox};
use crate::session::{Exec, Finished};
use crate::store::{Store, TempDir};
use crate::text::printable;
use crate::{Error, Op, Result};

/// Other sandboxes get these from the caller. An image must not depend on who built it.
const CALLERS_OWN: [&str; 6] = ["TERM", "COLORTERM", "NO_COLOR", "TZ", "LANG", "LANGUAGE"];
const MOST_DENIALS_SHOWN: usize = 8;

pub(super) struct Machine<'a> {
    store: &'a Store,
    run: &'a Run,
    settings: &'a Settings,
    policy: Policy,
}

pub(super) struct Ran {
    pub(super) image: Image,
    /// Whether it may have wanted more network than it had.
    pub(super) was_held_back: bool,
}

impl<'a> Machine<'a> {
    pub(super) fn new(
        store: &'a Store,
        granted: &Policy,
        run: &'a Run,
        settings: &'a Settings,
    ) -> Self {
        let mut policy = granted.clone().writable_root(true);
        // So that no directory is made which the Dockerfile did not ask for.
        policy.workdir = Some("/".into());
        // A relative path is about the context, which no machine sees.
        let is_on_host = |path: &std::path::PathBuf| path.is_absolute() || path.starts_with("~");
        policy.hide.retain(is_on_host);
        policy.protect.retain(is_on_host);
        if !run.has_network {
            policy.clear_network();
        }
        Self { store, run, settings, policy }
    }

    /// All that the command sees, but for its image and its network.
    pub(super) fn inputs(&self) -> Result<Value> {
        let Policy { env, ro, rw, hide, device, gpu, secrets, sockets, ssh_agent, .. } =
            &self.policy;
        let variables = env.values(|name| std::env::var_os(name))?;
        let paths = [ro, rw, hide, device, sockets].map(|paths| {
            let absolute =
                paths.iter().map(|path| std::path::absolute(path).unwrap_or(path.clone()));
            absolute.map(printable).collect::<Vec<_>>()
        });
        Ok(json!([self.run, variables, paths, gpu, secrets, ssh_agent]))
    }

    pub(super) fn network_grants(&self) -> Value {
        json!([self.policy.allow_hosts, self.policy.host_ports, self.policy.network])
    }

    pub(super) fn run(&self, base: &Image, build: &Build) -> Result<Ran> {
        let Build { log, cancel, engine, .. } = build;
        let policy = self.policy.clone().image(&base.details.digest);
        let sandbox = Sandbox::new(Role::Developer, "/workspace").without_project();
        let mut sandbox = sandbox.store(self.store).policy(policy);
        let script = self.run.script.as_deref().map(|text| self.write_script(text)).transpose()?;
        if let Some((directory, inside)) = script.as_ref().zip(Path::new(SCRIPT).parent()) {
            sandbox = sandbox.mount(directory.path(), inside, Access::Read);
        }
        for target in &self.run.temporary {
            let kind = Kind::Tmpfs { size: self.policy.tmpfs_size.map(u64::from) };
            sandbox.invocation.spec.extra.push(Mount::new(
                target,
                kind,
                Access::Write,
                "RUN --mount",
            ));
        }
        engine.inspect(|engine| engine.adopt(&mut sandbox));
        let session = sandbox.start()?;
        session.warnings().iter().for_each(|warning| log.warn(warning));
        let finished = session.exec(self.command(log, cancel))?;
        super::check_not_cancelled(cancel)?;
        finished.warnings().iter().for_each(|warning| log.warn(warning));
        if !finished.success() {
            return Err(failure(&finished, &session.stop()?));
        }
        let image = session.snapshot_image()?;
        let report = session.stop()?;
        let denied = denials(&report);
        denied.iter().for_each(|denial| log.line(format_args!("  {denial}")));
        let was_held_back = self.policy.audit == Some(Audit::Off)
            || report.violations_dropped() > 0
            || report.violations().iter().any(|violation| violation.op == Op::Connect);
        Ok(Ran { image, was_held_back })
    }

    fn command(&self, log: &Log, cancel: &Cancel) -> Exec {
        let directory = Path::new("/").join(&self.settings.working_dir);
        let mut exec = Exec::new(&self.run.command).cwd(directory).cancel_on(cancel);
        for (name, _) in std::env::vars_os().filter(|(name, _)| self.is_callers_own(name)) {
            exec = exec.without_env(name);
        }
        for (name, value) in self.run.proxies.iter().chain(&self.run.variables) {
            exec = exec.env(name, value);
        }
        exec.stdout(log.output()).stderr(log.output())
    }

    fn is_callers_own(&self, name: &OsString) -> bool {
        (CALLERS_OWN.iter().any(|own| name == own) || name.as_bytes().starts_with(b"LC_"))
            && self.settings.variable(&name.to_string_lossy()).is_none()
            && !self.policy.env.0.contains_key(name)
    }

    fn write_script(&self, text: &str) -> Result<TempDir> {
        let directory = self.store.temp_dir()?;
        let file = directory.path().join(Path::new(SCRIPT).file_name().unwrap_or_default());
        fs::write(&file, text).cannot_at("write", &file)?;
        for path in [&file, directory.path()] {
            fs::set_permissions(path, Permissions::from_mode(0o755)).cannot_at("write", path)?;
        }
        Ok(directory)
    }
}

fn failure(finished: &Finished, report: &Report) -> Error {
    let error = Error::failed(format!("RUN failed: {}", finished.outcome()));
    let limits = finished.limits_hit().iter().map(|limit| format!("it reached a limit: {limit}"));
    let hints: Vec<String> = limits.chain(denials(report)).collect();
    if hints.is_empty() { error } else { error.with_help(hints.join("\n      ")) }
}

/// A line for each host that was denied, with the reason and the flag that would allow it.
fn denials(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for violation in report.violations().iter().filter(|violation| violation.op == Op::Connect) {
        let target = printable(&violation.target);
        let mut line = format!("{target} was denied: {}", printable(&violation.rule));
        if let Some(grant) = &violation.allow {
            line += &format!("; to allow it: {grant}");
        }
        if !lines.contains(&line) && lines.len() < MOST_DENIALS_SHOWN {
            lines.push(line);
        }
    }
    lines
}
