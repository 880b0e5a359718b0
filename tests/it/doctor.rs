//! `doctor` and `run` on hosts that lack a layer, each staged for real in a namespace or a filter.

use std::process::Command;

use serde_json::Value;

use crate::everyday::odd_host::{as_caller, rootless};
use crate::world::{World, binary};

fn check<'a>(findings: &'a Value, name: &str) -> &'a Value {
    let checks = findings["checks"].as_array().unwrap();
    checks.iter().find(|check| check["name"] == name).unwrap()
}

/// Asserts that `doctor` fails on this layer, and that it and `run` both give the fix.
#[track_caller]
fn is_diagnosed(world: &World, host: impl Fn(&[&str]) -> Command, layer: &str, fix: &str) -> Value {
    let findings = world.run(&mut host(&["doctor", "--json"]), "").exits(1).json();
    let found = check(&findings, layer);
    assert_eq!((&findings["ready"], &found["status"]), (&false.into(), &"failed".into()));
    let help = found["help"].as_str().unwrap();
    assert!(help.contains(fix), "{findings:#}");
    world.run(&mut host(&["run", "--", "touch", "ran"]), "").exits(125).says(help);
    assert!(!world.workspace.join("ran").exists());
    findings
}

/// Coldroom under a seccomp filter that answers one system call with an error.
fn refusing(world: &World, call: i64, errno: i32, args: &[&str]) -> Command {
    let script = "import ctypes, os, struct, sys
call, errno = map(int, sys.argv[1:3])
code = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, 0x50000 | errno), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *line) for line in code))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, *map(word, [1, 0, 0, 0])) == 0  # no new privileges
assert prctl(22, word(2), struct.pack('HP', 4, ctypes.addressof(code))) == 0
os.execv(sys.argv[3], sys.argv[3:])";
    let mut command = world.command("python3");
    command.args(["-c", script, &call.to_string(), &errno.to_string()]).arg(binary()).args(args);
    command
}

#[test]
fn a_sound_host_passes_every_layer() {
    let world = World::new();
    let findings = world.cli(&["doctor", "--json"]).exits(0).json();
    assert_eq!((&findings["version"], &findings["ready"]), (&1.into(), &true.into()));
    for layer in ["namespaces", "proc", "landlock", "seccomp", "overlay", "pids"] {
        assert_eq!(check(&findings, layer)["status"], "ok", "{findings:#}");
    }
    assert!(world.cli(&["doctor"]).ok().contains("landlock"));
    assert_eq!(world.host("ls -A . src"), ".:\nsrc\n\nsrc:\ncalc.py");
}

#[test]
fn user_namespaces_that_are_switched_off_are_named() {
    let world = World::new();
    let host = |args: &[&str]| rootless(&world, "echo 0 >/proc/sys/user/max_user_namespaces", args);
    let findings = is_diagnosed(&world, host, "namespaces", "user.max_user_namespaces");
    assert_eq!(check(&findings, "landlock")["status"], "untried");
    world.run(&mut rootless(&world, "", &["run", "--", "true"]), "").ok();
}

#[test]
fn a_containers_filter_on_namespaces_is_named() {
    let world = World::new();
    let host = |args: &[&str]| refusing(&world, libc::SYS_unshare, libc::EPERM, args);
    is_diagnosed(&world, host, "namespaces", "seccomp=unconfined");
}

#[test]
fn a_masked_proc_is_named_and_can_be_done_without() {
    let world = World::new();
    let host = |args: &[&str]| as_caller(&world, "mount --bind /dev/null /proc/cmdline", args);
    let findings = is_diagnosed(&world, host, "proc", "--without proc");
    assert_eq!(check(&findings, "landlock")["status"], "ok");
    world.run(&mut host(&["run", "--without", "proc", "--", "true"]), "").ok();
}

#[test]
fn a_missing_landlock_is_named_and_can_be_done_without() {
    let world = World::new();
    for (errno, fix) in [(libc::EOPNOTSUPP, "`lsm=`"), (libc::ENOSYS, "seccomp filter")] {
        let host = |args: &[&str]| refusing(&world, libc::SYS_landlock_create_ruleset, errno, args);
        let findings = is_diagnosed(&world, host, "landlock", fix);
        assert_eq!(check(&findings, "seccomp")["status"], "ok");
        world.run(&mut host(&["run", "--without", "landlock", "--", "true"]), "").ok();
    }
}

#[test]
fn a_missing_seccomp_is_named() {
    let world = World::new();
    let host = |args: &[&str]| refusing(&world, libc::SYS_seccomp, libc::EINVAL, args);
    is_diagnosed(&world, host, "seccomp", "--without seccomp");
}

#[test]
fn missing_cgroups_cost_only_the_limits_that_need_them() {
    let world = World::new();
    let host = |args: &[&str]| as_caller(&world, "mount -t tmpfs -o ro none /sys/fs/cgroup", args);
    let findings = world.run(&mut host(&["doctor", "--json"]), "").exits(0).json();
    for (name, limit) in [("memory", "--memory=64M"), ("cpus", "--cpus=1")] {
        assert_eq!(check(&findings, name)["status"], "unavailable");
        let help = check(&findings, name)["help"].as_str().unwrap();
        world.run(&mut host(&["run", limit, "--", "true"]), "").exits(125).says(help);
    }
    assert_eq!(check(&findings, "pids")["status"], "ok");
}
