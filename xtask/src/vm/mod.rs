//! `cargo xtask vm`: the core tests on the oldest kernel that Coldroom supports, with cgroup v2.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::isolate::User;
use crate::needs::{Need, tools_dir};
use crate::test::needs_of;

const CORE: [&str; 7] =
    ["roles::", "qa::", "containment::", "limits::", "probe::", "doctor::", "generated::"];
/// The guest's users, each with the need that only it meets.
const USERS: [(u32, &str); 2] = [(0, "root"), (4242, "rootless")];
const MET_FOR_ALL: [&str; 2] = ["cgroup", "cgroup2"];
const MET_UNDER_SYSTEMD: [&str; 2] = ["cgroup", "systemd"];

/// Boot Debian's 6.1 kernel under qemu, and run the core tests there as root and as an ordinary user
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run the tests whose names start with one of these
    #[arg(default_values = CORE)]
    filters: Vec<String>,
    /// Stop the guest after this many minutes
    #[arg(long, default_value_t = 60)]
    minutes: u32,
    /// Test this Coldroom; without KVM, a release build saves much time
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Do without KVM, which inside another virtual machine may start and then hang
    #[arg(long)]
    no_kvm: bool,
    /// Boot this host's systemd in the guest, which takes the packages systemd and dbus-user-session
    #[arg(long)]
    systemd: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let need = Need::provide("vm")?;
    ensure!(need.is_met(&User::Caller)?, "this task runs on Debian 12, and {}", need.advice());
    let kernel = tools_dir()?.join("vm");
    let work = tempfile::tempdir_in(cargo::target_dir()?)?;
    let work = work.path();
    make_initramfs(&kernel, work)?;
    make_disk(args, work)?;
    crate::run(qemu(&kernel, args).current_dir(work))?;

    let statuses = fs::read_to_string(work.join("statuses"))?;
    for (id, _) in USERS {
        let passed = statuses.lines().any(|line| line.trim() == format!("{id} 0"));
        ensure!(passed, "the tests failed, or did not end, as uid {id}");
    }
    Ok(())
}

fn make_initramfs(kernel: &Path, work: &Path) -> Result<()> {
    fs::write(work.join("init"), include_str!("init.sh"))?;
    let script = r#"cp -r "$1/initramfs" tree; install init tree; cd tree
                    find . | cpio --quiet -o -H newc -R 0:0 >../initramfs"#;
    crate::run(Command::new("sh").args(["-ec", script, "sh"]).arg(kernel).current_dir(work))
}

/// The root is ext4, since 9p has neither idmapped mounts nor what an overlay needs.
fn make_disk(Args { filters, binary, systemd, .. }: &Args, work: &Path) -> Result<()> {
    let built = cargo::build(&["test", "--no-run", "--test", "it"])?;
    let program = built.tests.first().context("cargo built no test program")?;
    let stage = work.join("root/stage");
    fs::create_dir_all(stage.join("checkout"))?;
    fs::set_permissions(&stage, fs::Permissions::from_mode(0o755))?;
    fs::copy(program, stage.join("it"))?;
    fs::copy(binary.as_ref().unwrap_or(&built.coldroom), stage.join("coldroom"))?;
    let (script, met) = match systemd {
        true => (include_str!("systemd.sh"), MET_UNDER_SYSTEMD),
        false => (include_str!("tests.sh"), MET_FOR_ALL),
    };
    fs::write(stage.join("tests.sh"), script)?;
    let mut copy = Command::new("cp");
    copy.args(["-r", "--parents", "tests", "schemas", "crates/jail/src/seccomp"])
        .arg(stage.join("checkout"));
    crate::run(copy.current_dir(cargo::checkout()))?;

    let listing = crate::read(Command::new(program).arg("--list"))?;
    let mut tests: Vec<&str> = listing.lines().filter_map(|l| l.strip_suffix(": test")).collect();
    tests.retain(|test| filters.iter().any(|filter| test.starts_with(filter)));
    ensure!(!tests.is_empty(), "no test's name starts with {}", filters.join(" or "));
    let can_run = |test: &str, own: &str| needs_of(test).all(|n| n == own || met.contains(&n));
    for (id, own) in USERS {
        let list: Vec<&str> = tests.iter().copied().filter(|test| can_run(test, own)).collect();
        fs::write(stage.join(format!("tests-{id}")), list.join("\n"))?;
    }
    for test in tests.iter().filter(|test| !USERS.iter().any(|(_, own)| can_run(test, own))) {
        println!("NOT RUN: {test} (the guest does not meet its needs)");
    }
    File::create(work.join("disk"))?.set_len(8 << 30)?;
    let flags = ["-q", "-t", "ext4", "-O", "^has_journal", "-d", "root", "disk"];
    crate::run(Command::new("mke2fs").args(flags).current_dir(work))
}

fn qemu(kernel: &Path, Args { minutes, no_kvm, .. }: &Args) -> Command {
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", &format!("{minutes}m"), "qemu-system-x86_64"]).stdin(Stdio::null());
    // qemu takes the first accelerator that starts.
    if !no_kvm && File::options().write(true).open("/dev/kvm").is_ok() {
        qemu.args(["-accel", "kvm"]);
    }
    qemu.args(["-accel", "tcg", "-smp", "2", "-m", "2G", "-nodefaults", "-no-reboot"]);
    qemu.args(["-display", "none", "-serial", "stdio", "-serial", "file:statuses"]);
    qemu.arg("-kernel").arg(kernel.join("vmlinuz")).args(["-initrd", "initramfs"]);
    qemu.args(["-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off"]);
    qemu.args(["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]);
    for share in ["usr", "etc"] {
        let options = "security_model=none,readonly=on,multidevs=remap";
        qemu.args(["-virtfs", &format!("local,path=/{share},mount_tag={share},{options}")]);
    }
    qemu
}
