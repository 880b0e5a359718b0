//! What a sandbox costs to start, to enter, to keep and to work in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Bench, Line, Samples, interleave, time};
use crate::needs::tools_dir;

const BWRAP: &str = "bwrap, as written by hand";

const fn line(
    name: &'static str,
    peer: &'static str,
    target: f64,
    needs: &'static [&'static str],
    measure: fn(&Bench) -> Result<Samples>,
) -> Line {
    Line { name, peer, unit: "ms", target, needs, measure }
}

pub(super) const LINES: &[Line] = &[
    line("start-up", BWRAP, 1.0, &["bubblewrap"], beside_bubblewrap),
    line(
        "start-up beside the same mounts",
        "bwrap, with Coldroom's mounts",
        0.75,
        &["bubblewrap"],
        beside_same_mounts,
    ),
    line("start-up beside runc", "runc run", 1.0, &["runc"], beside_runc),
    line("start-up beside sandbox-runtime", "srt", 1.0, &["srt"], beside_srt),
    line("200 at once", BWRAP, 1.0, &["bubblewrap"], burst),
    line("exec", BWRAP, 0.5, &["bubblewrap"], exec),
    line("compile and run", "the same outside", 1.03, &["lua"], compile),
    Line { unit: "kB", ..line("idle sandbox, PSS", "the budget", 1.0, &[], idle) },
];

const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];

fn workspace(bench: &Bench) -> PathBuf {
    bench.dir.join("app")
}

/// An empty HOME and a plain PATH: no side mounts any of the caller's toolchains.
fn plain(bench: &Bench, mut command: Command, args: &[&str]) -> Result<Command> {
    let home = bench.dir.join("home");
    [&workspace(bench), &home].into_iter().try_for_each(fs::create_dir_all)?;
    command.args(args).current_dir(workspace(bench)).env("HOME", home);
    command.env("PATH", "/usr/sbin:/usr/bin:/bin").stdin(Stdio::null());
    for name in
        ["CARGO_HOME", "RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "JAVA_HOME", "LD_LIBRARY_PATH"]
    {
        command.env_remove(name);
    }
    Ok(command)
}

fn ours(bench: &Bench) -> Result<Command> {
    plain(bench, bench.coldroom(), &["run", "--", "/bin/true"])
}

fn compare(rounds: usize, mut ours: Command, mut peer: Command) -> Result<Samples> {
    time(&mut ours).and_then(|_| time(&mut peer))?;
    interleave(rounds, || time(&mut ours), || time(&mut peer))
}

fn beside_bubblewrap(bench: &Bench) -> Result<Samples> {
    compare(300, ours(bench)?, bubblewrap(bench)?)
}

fn burst(bench: &Bench) -> Result<Samples> {
    let all_at_once = |command: &mut Command| {
        let start = Instant::now();
        let children: Vec<_> = (0..200).map(|_| command.spawn()).collect::<Result<_, _>>()?;
        for mut child in children {
            ensure!(child.wait()?.success(), "{command:?} failed");
        }
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    let mut ours = ours(bench)?;
    let mut peer = bubblewrap(bench)?;
    interleave(7, || all_at_once(&mut ours), || all_at_once(&mut peer))
}

/// The sandbox ends with this program.
fn start(bench: &Bench) -> Result<String> {
    let name = crate::read(&mut plain(bench, bench.coldroom(), &["start", "--die-with-caller"])?)?;
    Ok(name.trim().to_owned())
}

fn exec(bench: &Bench) -> Result<Samples> {
    let name = start(bench)?;
    let exec = plain(bench, bench.coldroom(), &["exec", &name, "--", "/bin/true"])?;
    let samples = compare(300, exec, bubblewrap(bench)?);
    crate::run(bench.coldroom().args(["stop", &name])).and(samples)
}

/// Of the supervisor and init of each of ten sandboxes, which share the program's pages.
fn idle(bench: &Bench) -> Result<Samples> {
    let names: Vec<String> = (0..10).map(|_| start(bench)).collect::<Result<_>>()?;
    for name in &names {
        crate::run(bench.coldroom().args(["exec", name, "--", "/bin/true"]))?;
    }
    let listing: Value =
        serde_json::from_str(&crate::read(bench.coldroom().args(["ps", "--json"]))?)?;
    let mut samples = Samples::default();
    for sandbox in listing["sandboxes"].as_array().context("no sandboxes are listed")? {
        let supervisor = sandbox["pid"].to_string();
        let init = fs::read_to_string(format!("/proc/{supervisor}/task/{supervisor}/children"))?;
        // Only root may read init's figure. Otherwise the supervisor's stands in: init is a copy of it.
        let own = pss(&supervisor)?;
        samples.ours.push(own + pss(init.trim()).unwrap_or(own));
        samples.peer.push(3072.0);
    }
    names.iter().try_for_each(|name| crate::run(bench.coldroom().args(["stop", name])))?;
    Ok(samples)
}

fn pss(pid: &str) -> Result<f64> {
    let memory = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let figure =
        memory.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next());
    Ok(figure.context("no Pss")?.parse()?)
}

/// Compiles Lua 5.4, links a program against it, and has that check a sum.
fn compile(bench: &Bench) -> Result<Samples> {
    const MAIN: &str = r#"#include "lauxlib.h"
        int main(void) {
            lua_State *lua = luaL_newstate();
            luaL_dostring(lua, "local n = 0 for i = 1, 10000000 do n = n + i end return n");
            return lua_tointeger(lua, -1) != 50000005000000;
        }"#;
    const SCRIPT: &str =
        "cc -c l*.c; ar rcs lua.a l*.o; cc main.c lua.a -lm; ./a.out; rm *.o lua.a a.out";
    let inside = plain(bench, bench.coldroom(), &["run", "--", "sh", "-ec", SCRIPT])?;
    crate::run(Command::new("cp").arg("-R").arg(tools_dir()?.join("lua/.")).arg(workspace(bench)))?;
    fs::write(workspace(bench).join("main.c"), MAIN)?;
    compare(31, inside, plain(bench, Command::new("sh"), &["-ec", SCRIPT])?)
}

/// The very mounts of Coldroom's blueprint, though with no Landlock and no seccomp.
fn beside_same_mounts(bench: &Bench) -> Result<Samples> {
    let blueprint = crate::read(&mut plain(bench, bench.coldroom(), &["explain", "--json"])?)?;
    let blueprint: Value = serde_json::from_str(&blueprint)?;
    let mut bwrap = bare_bubblewrap();
    for mount in blueprint["mounts"].as_array().context("the blueprint has no mounts")? {
        let [kind, at, to] =
            ["kind", "target", "to"].map(|key| mount[key].as_str().unwrap_or_default());
        match kind {
            _ if at == "/" || at.starts_with("/proc") || at.starts_with("/dev") => continue,
            "system" => bwrap.args(["--ro-bind", at, at]),
            "bind" => bwrap.args(["--bind", at, at]),
            "link" => bwrap.args(["--symlink", to, at]),
            "tmpfs" => bwrap.args(["--tmpfs", at]),
            // Writing these few small files is left out, in bubblewrap's favour.
            _ => continue,
        };
    }
    compare(300, ours(bench)?, plain(bench, bwrap, &["/bin/true"])?)
}

/// What people write by hand for a sandbox.
fn bubblewrap(bench: &Bench) -> Result<Command> {
    const LINE: &str = "--ro-bind /usr /usr --ro-bind /etc /etc --symlink usr/bin /bin \
        --symlink usr/lib /lib --symlink usr/lib64 /lib64 --tmpfs /tmp --bind . /w /bin/true";
    plain(bench, bare_bubblewrap(), &Vec::from_iter(LINE.split(' ')))
}

fn bare_bubblewrap() -> Command {
    let mut bwrap = Command::new("bwrap");
    bwrap.args([
        "--unshare-all",
        "--die-with-parent",
        "--new-session",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ]);
    bwrap
}

/// runc's own default configuration, on the host's system folders.
fn beside_runc(bench: &Bench) -> Result<Samples> {
    let is_root = nix::unistd::getuid().is_root();
    let rootless: &[&str] = if is_root { &["spec"] } else { &["spec", "--rootless"] };
    crate::run(&mut plain(bench, Command::new("runc"), rootless)?)?;
    let path = workspace(bench).join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path)?)?;
    (config["process"]["args"], config["process"]["terminal"]) =
        (json!(["/bin/true"]), json!(false));
    let binds = SYSTEM.iter().filter(|folder| Path::new(folder).exists());
    let binds = binds
        .map(|folder| json!({"destination": folder, "source": folder, "options": ["rbind", "ro"]}));
    config["mounts"].as_array_mut().context("runc gave no mounts")?.extend(binds);
    fs::write(path, config.to_string())?;
    fs::create_dir(workspace(bench).join("rootfs"))?;
    compare(
        30,
        ours(bench)?,
        plain(bench, Command::new("runc"), &["--root", "../runc", "run", "coldroom-bench"])?,
    )
}

fn beside_srt(bench: &Bench) -> Result<Samples> {
    // `plain` narrows PATH, so Node is named in full.
    let node = crate::read(Command::new("sh").args(["-c", "command -v node"]))?;
    let mut node = Command::new(node.trim());
    node.arg(tools_dir()?.join("srt/node_modules/.bin/srt"));
    compare(11, ours(bench)?, plain(bench, node, &["/bin/true"])?)
}
