//! `cargo xtask bench`: each figure is a ratio to a peer, measured in turns within one run.

mod audit;
mod docker;
mod freeze;
mod guards;
mod images;
mod machines;
mod proxy;
mod scale;
mod startup;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::isolate::User;
use crate::needs::Need;

/// Measure the release build beside its peers: as root, also as an ordinary user
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Measure only the lines whose names contain one of these
    lines: Vec<String>,
    /// Measure this binary, as this user, and build nothing
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

/// One comparison with a peer.
struct Line {
    name: &'static str,
    peer: &'static str,
    /// What the samples count, such as `ms`. Less is better.
    unit: &'static str,
    /// The highest acceptable ratio of Coldroom's median to the peer's.
    target: f64,
    /// Names of files in `xtask/needs/`.
    needs: &'static [&'static str],
    measure: fn(&Bench) -> Result<Samples>,
}

/// What a line works with.
struct Bench<'a> {
    binary: &'a Path,
    /// An empty folder on disk, removed afterwards.
    dir: &'a Path,
}

impl Bench<'_> {
    /// Coldroom, with its store in the line's folder.
    fn coldroom(&self) -> Command {
        let mut command = Command::new(self.binary);
        command.env("COLDROOM_STORE", self.dir.join("store"));
        command
    }
}

#[derive(Default)]
struct Samples {
    ours: Vec<f64>,
    peer: Vec<f64>,
}

/// Samples both sides in turns. Who goes first alternates, so that neither gains from the order.
fn interleave(
    rounds: usize,
    mut ours: impl FnMut() -> Result<f64>,
    mut peer: impl FnMut() -> Result<f64>,
) -> Result<Samples> {
    let mut samples = Samples::default();
    for round in 0..rounds {
        if round % 2 == 0 {
            samples.ours.push(ours()?);
            samples.peer.push(peer()?);
        } else {
            samples.peer.push(peer()?);
            samples.ours.push(ours()?);
        }
    }
    Ok(samples)
}

/// Milliseconds from the start to the end of a command that must succeed.
fn time(command: &mut Command) -> Result<f64> {
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let start = Instant::now();
    crate::run(command)?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// In kB, so far.
pub(crate) fn peak_memory(child: &std::process::Child) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
    let peak = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(peak.context("no VmHWM")?.parse()?)
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let all = || {
        [
            startup::LINES,
            freeze::LINES,
            scale::LINES,
            guards::LINES,
            proxy::LINES,
            audit::LINES,
            images::LINES,
            machines::LINES,
            docker::LINES,
        ]
        .into_iter()
        .flatten()
    };
    let wanted = |line: &&Line| {
        args.lines.is_empty() || args.lines.iter().any(|part| line.name.contains(part))
    };
    let lines: Vec<&Line> = all().filter(wanted).collect();
    let names: Vec<&str> = all().map(|line| line.name).collect();
    ensure!(!lines.is_empty(), "no such line; there are: {}", names.join(", "));
    if let Some(binary) = &args.binary {
        let binary = binary.canonicalize()?;
        return lines.iter().try_for_each(|line| measure(line, &binary));
    }

    for name in lines.iter().flat_map(|line| line.needs) {
        let need = Need::provide(name)?;
        ensure!(need.is_met(&User::Caller)?, "the benchmark {}", need.advice());
    }
    let binary = cargo::build(&["build", "--release"])?.coldroom;
    println!("{}\nMedians, with the first and third quartiles.", machine()?);
    for user in User::all()? {
        println!("\nAs {user}:");
        let mut child = user.command(std::env::current_exe()?)?;
        child.env("COLDROOM_TOOLS", user.sees(&crate::needs::tools_dir()?)?);
        crate::run(child.args(["bench", "--binary"]).arg(user.sees(&binary)?).args(&args.lines))?;
    }
    Ok(())
}

fn measure(line: &Line, binary: &Path) -> Result<()> {
    // /tmp is often memory, which would flatter whatever writes most.
    let dir = tempfile::Builder::new().prefix("coldroom-bench-").tempdir_in("/var/tmp")?;
    let samples = (line.measure)(&Bench { binary, dir: dir.path() });
    crate::run(Command::new("chmod").args(["-R", "u+rwX"]).arg(dir.path()))?;
    let Samples { ours, peer } = samples?;

    let Line { name, unit, target, .. } = line;
    let rounds = ours.len();
    if rounds == 0 {
        println!("  {name}: not measured, since {} needs root here", line.peer);
        return Ok(());
    }
    let ours = quartiles(ours);
    let peer = quartiles(peer);
    let ratio = ours[1] / peer[1];
    let verdict = if ratio <= *target { "met" } else { "MISSED" };
    println!("  {name}: {ratio:.2} x, target {target:.2} x {verdict} ({rounds} rounds)");
    for (who, [low, median, high]) in [("coldroom", ours), (line.peer, peer)] {
        println!("    {median:>10.2} {unit} ({low:.2} to {high:.2})  {who}");
    }
    Ok(())
}

fn quartiles(mut samples: Vec<f64>) -> [f64; 3] {
    samples.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4])
}

fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(format!(
        "{} cores of {}, Linux {}, load {}",
        std::thread::available_parallelism()?,
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        nix::sys::utsname::uname()?.release().display(),
        load.split(' ').next().unwrap_or_default(),
    ))
}
