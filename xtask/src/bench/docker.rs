//! `coldroom serve --docker`: a run beside podman's service, and what many containers leave behind.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::machines::{PODMAN_SETTINGS, line_of, podman};
use super::{Bench, Line, Samples, interleave, time};
use crate::needs::tools_dir;

const AT_ONCE: usize = 200;
const IN_TURN: usize = 2000;

pub(super) const LINES: &[Line] = &[
    Line {
        name: "docker run",
        peer: "podman's service",
        unit: "ms",
        target: 0.33,
        needs: &["registry", "podman", "docker"],
        measure: run,
    },
    Line {
        name: "docker, memory after 2,200 more containers",
        peer: "the same server after 2,000",
        unit: "MB",
        target: 1.1,
        needs: &["registry", "docker"],
        measure: leaks,
    },
];

fn run(bench: &Bench) -> Result<Samples> {
    // As an ordinary user, podman needs an account and a range of ids.
    if !nix::unistd::geteuid().is_root() {
        return Ok(Samples::default());
    }
    let ours = Engine::coldroom(bench)?;
    fs::write(bench.dir.join("containers.conf"), PODMAN_SETTINGS)?;
    let layouts = tools_dir()?.join("registry");
    let image = line_of(podman(bench.dir).current_dir(layouts).args(["pull", "-q", "oci:debian"]))?;
    let socket = bench.dir.join("podman.sock");
    let mut service = podman(bench.dir);
    service.args(["system", "service", "-t", "0"]).arg(format!("unix://{}", socket.display()));
    let peer = Engine::start(&mut service, socket, image)?;
    interleave(21, || ours.run_true(), || peer.run_true())
}

/// Fails if the server has more descriptors, mounts, processes or files afterwards.
fn leaks(bench: &Bench) -> Result<Samples> {
    let engine = Engine::coldroom(bench)?;
    let at_once = || {
        let start = ["run", "-d", &engine.image, "sleep", "600"];
        let ids = (0..AT_ONCE).map(|_| line_of(engine.docker()?.args(start)));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        let running = crate::read(engine.docker()?.args(["ps", "-q"]))?.lines().count();
        ensure!(running == AT_ONCE, "only {running} containers run");
        crate::read(engine.docker()?.args(["rm", "-f"]).args(ids)).map(drop)
    };
    let load = |in_turn| {
        at_once()?;
        (0..in_turn).try_for_each(|_| engine.run_true().map(drop))?;
        // Idle threads end after ten seconds.
        sleep(Duration::from_secs(12));
        anyhow::Ok((engine.holdings(bench)?, engine.megabytes()?))
    };
    // glibc keeps what each of its arenas held at its peak, and that takes some bursts to settle.
    (0..8).try_for_each(|_| at_once())?;
    let (held_before, before) = load(AT_ONCE)?;
    let (held_after, after) = load(IN_TURN)?;
    ensure!(held_after == held_before, "it had {held_before:?}, and has {held_after:?}");
    println!("  before and after, the server has {held_after:?}");
    Ok(Samples { ours: vec![after], peer: vec![before] })
}

/// A server, which is ended when this is dropped.
struct Engine {
    process: Child,
    socket: PathBuf,
    image: String,
}

impl Engine {
    fn coldroom(bench: &Bench) -> Result<Self> {
        let debian = format!("oci:{}:latest", tools_dir()?.join("registry/debian").display());
        let image = line_of(bench.coldroom().args(["image", "pull", &debian]))?;
        let socket = bench.dir.join("coldroom.sock");
        let mut serve = bench.coldroom();
        Self::start(serve.args(["serve", "--docker"]).arg(&socket), socket, image)
    }

    fn start(command: &mut Command, socket: PathBuf, image: String) -> Result<Self> {
        let mut engine = Self { process: command.stderr(Stdio::null()).spawn()?, socket, image };
        while !engine.socket.exists() {
            ensure!(engine.process.try_wait()?.is_none(), "{command:?} ended");
            sleep(Duration::from_millis(20));
        }
        Ok(engine)
    }

    fn docker(&self) -> Result<Command> {
        let mut command = Command::new(tools_dir()?.join("docker/bin/docker"));
        command.env("DOCKER_HOST", format!("unix://{}", self.socket.display()));
        Ok(command)
    }

    fn run_true(&self) -> Result<f64> {
        time(self.docker()?.args(["run", "--rm", &self.image, "true"]))
    }

    fn holdings(&self, bench: &Bench) -> Result<[(&'static str, usize); 5]> {
        let own = PathBuf::from(format!("/proc/{}", self.process.id()));
        let mut children = 0;
        for thread in fs::read_dir(own.join("task"))? {
            children +=
                fs::read_to_string(thread?.path().join("children"))?.split_whitespace().count();
        }
        let files = crate::read(Command::new("find").arg(bench.dir.join("store/tmp")))?;
        Ok([
            ("descriptors", fs::read_dir(own.join("fd"))?.count()),
            ("mounts", fs::read_to_string(own.join("mountinfo"))?.lines().count()),
            ("threads", fs::read_dir(own.join("task"))?.count()),
            ("children", children),
            ("temporary files", files.lines().count()),
        ])
    }

    fn megabytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let figure =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        Ok(figure.context("no VmRSS")?.parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        _ = Command::new("kill").arg(self.process.id().to_string()).status();
        _ = self.process.wait();
    }
}
