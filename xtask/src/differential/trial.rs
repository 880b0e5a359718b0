//! One project's build and tests, each time from the state that installing left.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::counts::{Counts, Runner};
use super::home::{COLDROOM, Home, Network, REPORT};
use super::projects::{Catalog, Mode, Project};

/// This flag takes the project's own build command, which then leaves the tested command.
const BUILD: &str = "--build";

pub(super) struct Trial<'a> {
    home: &'a Home,
    project: &'a Project,
    runner: &'a Runner,
    /// Holds the installed HOME and the logs.
    directory: PathBuf,
}

pub(super) struct Outcome {
    pub(super) status: i32,
    pub(super) counts: Counts,
    /// Each violation, as `OP TARGET`.
    pub(super) denied: Vec<String>,
    /// What Coldroom printed.
    pub(super) advice: String,
}

impl Outcome {
    pub(super) fn result(&self) -> String {
        format!("exit {}: {}", self.status, self.counts)
    }
}

impl<'a> Trial<'a> {
    /// Installs the project, unless this very script has done so before.
    pub(super) fn install(
        home: &'a Home,
        catalog: &'a Catalog,
        project: &'a Project,
        directory: PathBuf,
    ) -> Result<Self> {
        let trial = Self { home, project, runner: catalog.runner(project)?, directory };
        let script = catalog.installer(project)?;
        let stamp = trial.directory.join("install.sh");
        if fs::read_to_string(&stamp).is_ok_and(|done| done == script) {
            return Ok(trial);
        }
        fs::create_dir_all(&trial.directory)?;
        fs::write(&stamp, "")?;
        home.empty()?;
        let path = trial.directory.join("install.log");
        let log = File::create(&path)?;
        let mut shell = home.shell(Network::Host, &script)?;
        let status = shell.stdout(log.try_clone()?).stderr(log).status()?;
        ensure!(status.success(), "cannot install it: see {}", path.display());
        home.save(&trial.directory.join("installed"))?;
        fs::write(stamp, script)?;
        Ok(trial)
    }

    /// The outcome with the project's flags. Each is added only once Coldroom has suggested it, in
    /// a run without it that did not give `wanted`, or through `init`.
    pub(super) fn with_suggested_flags(&self, mode: Mode, wanted: &Outcome) -> Result<Outcome> {
        let listed = self.project.flags.get(&mode).map_or(&[][..], Vec::as_slice);
        let mut flags = Vec::new();
        let mut pending: Vec<&str> = listed.iter().map(String::as_str).collect();
        loop {
            let outcome = self.attempt(mode, &flags)?;
            if pending.is_empty() {
                return Ok(outcome);
            }
            let is_same = outcome.result() == wanted.result() && outcome.denied.is_empty();
            ensure!(!is_same, "{mode} does not need {}", pending.join(" "));
            let before = flags.len();
            flags.extend(pending.extract_if(.., |flag| suggests(&outcome.advice, flag)));
            if flags.len() == before {
                let proposed = self.proposed_by_init()?;
                flags.extend(pending.extract_if(.., |flag| proposed.iter().any(|it| it == flag)));
            }
            ensure!(flags.len() > before, "neither {mode} nor init suggests {}", pending.join(" "));
        }
    }

    pub(super) fn attempt(&self, mode: Mode, flags: &[&str]) -> Result<Outcome> {
        let Project { build, test, .. } = self.project;
        let mut shell = self.fresh_shell()?;
        if mode != Mode::Outside {
            shell.args([COLDROOM, &mode.to_string(), "--report", REPORT]);
            for &flag in flags {
                shell.args(flag.splitn(2, ' '));
                if flag == BUILD {
                    shell.arg(build.as_ref().context("`--build` needs the key `build`")?);
                }
            }
            shell.arg("--");
        }
        let script = match build {
            Some(build) if !flags.contains(&BUILD) => format!("{build} && {test}"),
            _ => test.clone(),
        };
        // This leaves stderr to Coldroom. Stdout is a pipe in all modes, as it always is inside.
        let output = shell.args(["sh", "-c", &format!("exec 2>&1; {script}")]).output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let advice = String::from_utf8_lossy(&output.stderr).into_owned();
        let log = self.directory.join(format!("{mode}-{}.log", flags.len()));
        fs::write(&log, format!("{printed}{advice}"))?;
        let see = || format!("{mode} did not finish: see {}", log.display());
        let denied = match mode {
            Mode::Outside => Vec::new(),
            Mode::Run | Mode::Qa => violations(&self.home.on_host(REPORT)).with_context(see)?,
        };
        let status = output.status.code().with_context(see)?;
        Ok(Outcome { status, counts: self.runner.count(&printed)?, denied, advice })
    }

    /// The flags that stand for the `[sandbox]` table that `coldroom init` writes.
    fn proposed_by_init(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Config {
            sandbox: toml::Table,
        }
        let script = format!("{COLDROOM} init >/dev/null 2>&1 && cat coldroom.toml");
        let config: Config =
            toml::from_str(&crate::read(self.fresh_shell()?.args(["sh", "-c", &script]))?)?;
        let mut flags = Vec::new();
        for (key, value) in config.sandbox {
            match value.as_array() {
                Some(values) => {
                    let values = values.iter().filter_map(toml::Value::as_str);
                    flags.extend(values.map(|value| format!("--{key} {value}")));
                }
                None => flags.push(format!("--{key}")),
            }
        }
        Ok(flags)
    }

    /// A shell that runs its arguments in the project, as it was after installing.
    fn fresh_shell(&self) -> Result<Command> {
        self.home.restore(&self.directory.join("installed"))?;
        self.home.shell(Network::Loopback, &format!("cd src/{}; exec \"$@\"", self.project.name))
    }
}

/// Whether `advice` has the whole of `flag`, and not just the start of a longer one.
fn suggests(advice: &str, flag: &str) -> bool {
    let is_edge = |c: char| c.is_whitespace() || c == '`';
    advice.match_indices(flag).any(|(start, _)| {
        advice[..start].ends_with(is_edge) && advice[start + flag.len()..].starts_with(is_edge)
    })
}

fn violations(report: &Path) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Report {
        violations: Vec<Violation>,
    }
    #[derive(Deserialize)]
    struct Violation {
        op: String,
        target: String,
    }
    let report: Report = serde_json::from_slice(&fs::read(report)?)?;
    let mut denied: Vec<String> =
        report.violations.iter().map(|found| format!("{} {}", found.op, found.target)).collect();
    denied.sort();
    denied.dedup();
    Ok(denied)
}

#[cfg(test)]
mod tests {
    use super::suggests;

    #[test]
    fn only_a_whole_flag_counts_as_suggested() {
        let advice = "  to allow it: --scratch out/logs\npass `--build CMD`, or `--overlay`\n";
        for flag in ["--scratch out/logs", "--build", "--overlay"] {
            assert!(suggests(advice, flag), "{flag}");
        }
        for flag in ["--scratch out", "--over", "-build", "--rw out/logs"] {
            assert!(!suggests(advice, flag), "{flag}");
        }
    }
}
