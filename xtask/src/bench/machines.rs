//! Snapshots and forks of a machine beside podman's, and the memory of idle forks.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Bench, Line, Samples, interleave, time};
use crate::needs::tools_dir;

const WITH_PODMAN: &[&str] = &["registry", "podman"];

pub(super) const LINES: &[Line] = &[
    Line {
        name: "snapshot, ten files edited",
        peer: "podman commit",
        unit: "ms",
        target: 0.03,
        needs: WITH_PODMAN,
        measure: snapshot,
    },
    Line {
        name: "fork",
        peer: "podman run",
        unit: "ms",
        target: 0.1,
        needs: WITH_PODMAN,
        measure: fork,
    },
    Line {
        name: "1,000 idle forks, memory",
        peer: "the budget",
        unit: "MB",
        target: 1.0,
        needs: &["registry"],
        measure: idle_forks,
    },
];

/// Writes 9,000 files of 4 kB.
const FILL: &str = "for n in $(seq 300); do
    mkdir -p /srv/$n; head -c 120K /dev/urandom | split -b 4K - /srv/$n/; done";
const EDIT: &str = "for n in $(seq 10); do echo more >> /srv/$n/aa; done";
pub(super) const PODMAN_SETTINGS: &str = r#"
[containers]
netns = "none"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"#;

fn snapshot(bench: &Bench) -> Result<Samples> {
    let Some(container) = Container::filled(bench.dir)? else { return Ok(Samples::default()) };
    let machine = Machine::filled(bench)?;
    machine.snapshot()?;
    let ours = || {
        machine.exec(EDIT)?;
        time(bench.coldroom().args(["snapshot", &machine.name]))
    };
    let peer = || {
        container.exec(EDIT)?;
        time(podman(bench.dir).args(["commit", "-q", &container.name]))
    };
    interleave(7, ours, peer)
}

fn fork(bench: &Bench) -> Result<Samples> {
    let Some(container) = Container::filled(bench.dir)? else { return Ok(Samples::default()) };
    let snapshot = Machine::filled(bench)?.snapshot()?;
    let commit = line_of(podman(bench.dir).args(["commit", "-q", &container.name]))?;
    let project = bench.dir.join("app");
    fs::create_dir(&project)?;
    let run = ["run", "--writable-root", "--image", &snapshot, "--", "true"];
    let ours = || time(bench.coldroom().current_dir(&project).args(run));
    interleave(21, ours, || time(podman(bench.dir).args(["run", "--rm", &commit, "true"])))
}

/// What the whole host has less, so the kernel's share counts too. Run nothing else meanwhile.
fn idle_forks(bench: &Bench) -> Result<Samples> {
    let snapshot = Machine::filled(bench)?.snapshot()?;
    let before = available_megabytes()?;
    let mut forks = Vec::new();
    for _ in 0..1000 {
        let fork = Machine::start(bench, &snapshot)?;
        fork.exec("true")?;
        forks.push(fork);
    }
    Ok(Samples { ours: vec![before - available_megabytes()?], peer: vec![4000.0] })
}

fn available_megabytes() -> Result<f64> {
    let memory = fs::read_to_string("/proc/meminfo")?;
    let figure = memory
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next());
    Ok(figure.context("no MemAvailable")?.parse::<f64>()? * 1024.0 / 1e6)
}

/// It is stopped when dropped.
struct Machine<'a> {
    bench: &'a Bench<'a>,
    name: String,
}

impl<'a> Machine<'a> {
    fn start(bench: &'a Bench<'a>, image: &str) -> Result<Self> {
        let start = ["start", "--no-project", "--writable-root", "--die-with-caller", "--image"];
        Ok(Self { bench, name: line_of(bench.coldroom().args(start).arg(image))? })
    }

    fn filled(bench: &'a Bench<'a>) -> Result<Self> {
        let image = format!("oci:{}:latest", tools_dir()?.join("registry/debian").display());
        let machine = Self::start(bench, &image)?;
        machine.exec(FILL).map(|()| machine)
    }

    fn exec(&self, script: &str) -> Result<()> {
        crate::run(self.bench.coldroom().args(["exec", &self.name, "--", "sh", "-ec", script]))
    }

    fn snapshot(&self) -> Result<String> {
        line_of(self.bench.coldroom().args(["snapshot", &self.name]))
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        _ = self.bench.coldroom().args(["stop", &self.name]).status();
    }
}

/// It is removed when dropped.
struct Container<'a> {
    dir: &'a Path,
    name: String,
}

impl<'a> Container<'a> {
    /// None for an ordinary user, for whom podman needs an account and a range of ids.
    fn filled(dir: &'a Path) -> Result<Option<Self>> {
        if !nix::unistd::geteuid().is_root() {
            return Ok(None);
        }
        fs::write(dir.join("containers.conf"), PODMAN_SETTINGS)?;
        // podman makes a name of the layout's path, which may not have capitals.
        let layouts = tools_dir()?.join("registry");
        let image = line_of(podman(dir).current_dir(layouts).args(["pull", "-q", "oci:debian"]))?;
        let name = line_of(podman(dir).args(["run", "-d", &image, "sleep", "600"]))?;
        let container = Self { dir, name };
        container.exec(FILL).map(|()| Some(container))
    }

    fn exec(&self, script: &str) -> Result<()> {
        crate::run(podman(self.dir).args(["exec", &self.name, "sh", "-ec", script]))
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        _ = podman(self.dir).args(["rm", "-f", "-t0", &self.name]).output();
    }
}

/// With all its state in `dir`.
pub(super) fn podman(dir: &Path) -> Command {
    let mut command = Command::new("podman");
    for (flag, name) in [("--root", "podman"), ("--runroot", "run"), ("--tmpdir", "tmp")] {
        command.arg(flag).arg(dir.join(name));
    }
    command.args(["--storage-opt", "overlay.skip_mount_home=true"]);
    command.env("CONTAINERS_CONF", dir.join("containers.conf"));
    command
}

pub(super) fn line_of(command: &mut Command) -> Result<String> {
    // Each of a thousand machines may warn that its owners are emulated.
    let done = command.output()?;
    anyhow::ensure!(
        done.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&done.stderr)
    );
    Ok(String::from_utf8(done.stdout)?.trim().into())
}
