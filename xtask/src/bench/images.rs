//! Twenty images on one base: the disk that they take, and their pull beside podman's.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use super::machines::{PODMAN_SETTINGS, podman};
use super::{Bench, Line, Samples, interleave, time};
use crate::needs::tools_dir;

const IMAGES: usize = 20;

pub(super) const LINES: &[Line] = &[
    Line {
        name: "twenty images, disk",
        peer: "their distinct layers, as plain tars",
        unit: "MB",
        target: 1.2,
        needs: &["registry"],
        measure: disk,
    },
    Line {
        name: "twenty images, pull",
        peer: "podman pull",
        unit: "ms",
        target: 1.0,
        needs: &["registry", "podman"],
        measure: pull,
    },
];

/// Makes the layout `images`. Each tag is Debian and a layer of 200 files of its own, 6 MB in all.
const MAKE: &str = r#"
cp -r "$1" images; chmod -R u+w images
for n in $(seq "$2"); do
    rm -rf own; mkdir -p own/opt/$n
    head -c 4500K /dev/urandom | base64 | split -b 30K - own/opt/$n/
    tar -C own --owner 0 --group 0 -cf own.tar opt
    umoci raw add-layer --image images:latest --tag $n own.tar
done
for blob in images/blobs/sha256/*; do gzip -dc $blob 2>/dev/null || true; done | wc -c
"#;

/// Gives the bytes of the distinct layers.
fn make_images(bench: &Bench) -> Result<f64> {
    let mut script = Command::new("sh");
    script.current_dir(bench.dir).args(["-ec", MAKE, "sh"]);
    script.arg(tools_dir()?.join("registry/debian")).arg(IMAGES.to_string());
    Ok(crate::read(&mut script)?.trim().parse()?)
}

/// Milliseconds to pull them all, one after the other, with a command that lacks only the name.
fn pull_all(bench: &Bench, command: impl Fn() -> Command) -> Result<f64> {
    crate::run(&mut Command::new("sync"))?;
    let pull = |tag| time(command().current_dir(bench.dir).arg(format!("oci:images:{tag}")));
    (1..=IMAGES).map(pull).sum()
}

fn coldroom_pull(bench: &Bench) -> Command {
    let mut command = bench.coldroom();
    command.args(["image", "pull"]);
    command
}

fn remove_all(bench: &Bench) -> Result<()> {
    let names = (1..=IMAGES).map(|tag| format!("oci:images:{tag}"));
    crate::read(bench.coldroom().current_dir(bench.dir).args(["image", "rm"]).args(names)).map(drop)
}

fn disk(bench: &Bench) -> Result<Samples> {
    let distinct = make_images(bench)?;
    pull_all(bench, || coldroom_pull(bench))?;
    let usage = crate::read(Command::new("du").args(["-s", "-B1"]).arg(bench.dir.join("store")))?;
    let used: f64 = usage.split_whitespace().next().context("du printed nothing")?.parse()?;
    remove_all(bench)?;
    Ok(Samples { ours: vec![used / 1e6], peer: vec![distinct / 1e6] })
}

fn pull(bench: &Bench) -> Result<Samples> {
    // As an ordinary user, podman needs an account and a range of ids.
    if !nix::unistd::geteuid().is_root() {
        return Ok(Samples::default());
    }
    make_images(bench)?;
    fs::write(bench.dir.join("containers.conf"), PODMAN_SETTINGS)?;
    let ours = || {
        let taken = pull_all(bench, || coldroom_pull(bench))?;
        remove_all(bench).map(|()| taken)
    };
    let podman_pull = || {
        let mut command = podman(bench.dir);
        command.args(["pull", "-q"]);
        command
    };
    let peer = || {
        let taken = pull_all(bench, podman_pull)?;
        crate::read(podman(bench.dir).args(["rmi", "-af"])).map(|_| taken)
    };
    interleave(5, ours, peer)
}
