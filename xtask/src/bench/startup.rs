//! The time to start a sandbox, run `/bin/true` in it, and end.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Bench, Line, Samples, interleave, time};

pub(super) const LINES: &[Line] = &[Line {
    name: "start-up",
    peer: "bwrap --unshare-all",
    unit: "ms",
    target: 1.0,
    needs: &["bubblewrap"],
    measure,
}];

const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
const ETC: &[&str] =
    &["alternatives", "group", "hosts", "ld.so.cache", "nsswitch.conf", "passwd", "ssl/certs"];

fn measure(bench: &Bench) -> Result<Samples> {
    let (workspace, home) = (bench.dir.join("app"), bench.dir.join("home"));
    fs::create_dir(&workspace)?;
    fs::create_dir(&home)?;

    let mut ours = bench.coldroom();
    ours.args(["run", "--", "/bin/true"]);
    let mut peer = bubblewrap(&workspace);
    // An empty HOME and a plain PATH: neither side mounts any of the caller's toolchains.
    for command in [&mut ours, &mut peer] {
        command.current_dir(&workspace).env("HOME", &home).env("PATH", "/usr/bin:/bin");
        command.env_remove("CARGO_HOME").env_remove("RUSTUP_HOME").env_remove("LD_LIBRARY_PATH");
        time(command)?;
    }
    interleave(300, || time(&mut ours), || time(&mut peer))
}

/// A view like Coldroom's default one, though without Landlock or seccomp.
fn bubblewrap(workspace: &Path) -> Command {
    let mut bwrap = Command::new("bwrap");
    bwrap.args(["--unshare-all", "--die-with-parent", "--new-session"]);
    for path in SYSTEM {
        match fs::read_link(path) {
            Ok(target) => bwrap.arg("--symlink").arg(target).arg(path),
            Err(_) => bwrap.args(["--ro-bind-try", path, path]),
        };
    }
    for path in ETC.iter().map(|name| Path::new("/etc").join(name)) {
        bwrap.arg("--ro-bind-try").args([&path, &path]);
    }
    bwrap.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/home/user"]);
    bwrap.arg("--bind").args([workspace, workspace]).arg("/bin/true");
    bwrap
}
