//! What auditing and tracing cost. The peer is Coldroom itself, with less to observe.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Bench, Line, Samples, interleave, time};
use crate::needs;

const OFF: &str = "--audit off";
const FEW: &str = "10,000 denied writes";

pub(super) const LINES: &[Line] = &[
    Line {
        name: "audit-compile",
        peer: OFF,
        unit: "ms",
        target: 1.05,
        needs: &["lua"],
        measure: compile,
    },
    Line { name: "audit-unpack", peer: OFF, unit: "ms", target: 1.5, needs: &[], measure: unpack },
    Line {
        name: "trace-compile",
        peer: "no --trace",
        unit: "ms",
        target: 1.05,
        needs: &["lua"],
        measure: traced_compile,
    },
    Line {
        name: "trace-programs",
        peer: "no --trace",
        unit: "ms",
        target: 1.5,
        needs: &[],
        measure: traced_programs,
    },
    Line {
        name: "audit-flood-memory",
        peer: FEW,
        unit: "kB",
        target: 1.1,
        needs: &[],
        measure: flood_memory,
    },
    Line {
        name: "audit-flood-disk",
        peer: FEW,
        unit: "kB",
        target: 1.1,
        needs: &[],
        measure: flood_disk,
    },
];

fn workspace(bench: &Bench) -> Result<PathBuf> {
    let workspace = bench.dir.join("app");
    fs::create_dir_all(&workspace)?;
    Ok(workspace)
}

/// The flags of ours, and those of the peer. The script must be denied nothing.
type Sides = [&'static [&'static str]; 2];
const AUDITING: Sides = [&["--fail-on-violation"], &["--audit", "off"]];
const TRACING: Sides = [&["--fail-on-violation", "--trace"], &["--fail-on-violation"]];

fn with_and_without(bench: &Bench, sides: Sides, rounds: usize, script: &str) -> Result<Samples> {
    let workspace = workspace(bench)?;
    let [mut ours, mut peer] = sides.map(|flags| {
        let mut command = bench.coldroom();
        command.current_dir(&workspace).arg("run").args(flags).args(["--", "sh", "-ec", script]);
        command
    });
    time(&mut ours)?;
    interleave(rounds, || time(&mut ours), || time(&mut peer))
}

fn compile(bench: &Bench) -> Result<Samples> {
    compile_lua(bench, AUDITING)
}

fn traced_compile(bench: &Bench) -> Result<Samples> {
    compile_lua(bench, TRACING)
}

/// The worst case: programs that do nothing.
fn traced_programs(bench: &Bench) -> Result<Samples> {
    with_and_without(bench, TRACING, 9, "for n in $(seq 1000); do /bin/true; done")
}

/// Lua 5.4, without optimisation, which would only add time in which nothing is observed.
fn compile_lua(bench: &Bench, sides: Sides) -> Result<Samples> {
    let lua = needs::tools_dir()?.join("lua/.");
    crate::run(Command::new("cp").arg("-R").arg(lua).arg(workspace(bench)?))?;
    with_and_without(bench, sides, 21, "cc -c *.c; ar rcs liblua.a *.o; rm liblua.a *.o")
}

/// 20,000 small files in 200 folders, unpacked into memory so that the disk hides nothing.
fn unpack(bench: &Bench) -> Result<Samples> {
    let tree = bench.dir.join("tree");
    for folder in 0..200 {
        let folder = tree.join(folder.to_string());
        fs::create_dir_all(&folder)?;
        (0..100).try_for_each(|file| fs::write(folder.join(file.to_string()), [b'x'; 1000]))?;
    }
    let archive = workspace(bench)?.join("files.tar");
    crate::run(Command::new("tar").arg("-cf").arg(archive).arg("-C").arg(tree).arg("."))?;
    with_and_without(bench, AUDITING, 9, "tar -xf files.tar -C /tmp")
}

fn flood_memory(bench: &Bench) -> Result<Samples> {
    interleave(1, || Ok(flood(bench, 1_000_000)?.0), || Ok(flood(bench, 10_000)?.0))
}

fn flood_disk(bench: &Bench) -> Result<Samples> {
    interleave(1, || Ok(flood(bench, 1_000_000)?.1), || Ok(flood(bench, 10_000)?.1))
}

/// Tries `count` writes, each to a new name. Gives the kB of Coldroom's peak memory and of its store.
fn flood(bench: &Bench, count: u64) -> Result<(f64, f64)> {
    let script = format!(
        "import os\nfor n in range({count}):\n  try: os.open(f'{{n}}', os.O_CREAT)\n  except OSError: pass\n\
         print(flush=True); input()"
    );
    let store = bench.dir.join(count.to_string());
    let report = bench.dir.join("report.json");
    let mut command = bench.coldroom();
    command.current_dir(workspace(bench)?).env("COLDROOM_STORE", &store);
    command.args(["run", "--role", "planner", "--report"]).arg(&report);
    command.args(["--", "python3", "-c", &script]).stderr(Stdio::null());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    std::io::Read::read_exact(child.stdout.as_mut().context("no pipe")?, &mut [0])?;
    let peak = super::peak_memory(&child)?;
    std::io::Write::write_all(child.stdin.as_mut().context("no pipe")?, b"\n")?;
    ensure!(child.wait()?.success(), "the flood failed");

    let report: serde_json::Value = serde_json::from_slice(&fs::read(report)?)?;
    let kept = report["violations"].as_array().context("no violations")?.len() as u64;
    ensure!(report["violations_dropped"] == count - kept, "not every write was counted");
    Ok((peak as f64, bytes_in(&store)? as f64 / 1024.0))
}

fn bytes_in(path: &Path) -> Result<u64> {
    match path.is_dir() {
        true => fs::read_dir(path)?.map(|entry| bytes_in(&entry?.path())).sum(),
        false => Ok(path.metadata()?.len()),
    }
}
