//! Limits under the real systemd, from a login's scope. `cargo xtask vm --systemd` meets this need.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use coldroom::{Policy, Role, Sandbox, Store};
use rustix::process::Signal;

use crate::world::{DEVELOPER, Done, Running, World, binary, is_root, soon};

const TAKE_100M: &str = "x = b'x' * 100_000_000";

/// One of systemd's programs, for this user's manager.
fn systemd(world: &World, program: &str) -> Command {
    let mut command = world.command(program);
    if !is_root() {
        let directory = format!("/run/user/{}", rustix::process::getuid().as_raw());
        command.arg("--user").env("XDG_RUNTIME_DIR", directory);
    }
    command
}

fn group_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap()
}

/// The groups whose names start with `prefix` and have this Coldroom's id.
fn groups(world: &World, prefix: &str, coldroom: &Running) -> Vec<PathBuf> {
    let name = format!("{prefix}-{}-*", coldroom.child.id());
    let found = world.host(&format!("find /sys/fs/cgroup -type d -name '{name}' || true"));
    found.lines().map(PathBuf::from).collect()
}

fn name(group: &Path) -> &str {
    group.file_name().unwrap().to_str().unwrap()
}

/// Runs a Python script under a memory limit, from a scope that has these properties.
fn from_scope(properties: &[&str], memory: &str, script: &str) -> Done {
    let world = World::new();
    let mut command = systemd(&world, "systemd-run");
    command.args(["--scope", "--quiet", "--collect"]);
    command.args(properties.iter().map(|property| format!("--property={property}")));
    command.arg(binary()).args(["run", "--memory", memory, "--", "python3", "-c", script]);
    world.run(&mut command, "")
}

#[test]
#[ignore]
fn a_limited_sandbox_has_a_delegated_scope_that_ends_with_it() {
    let world = World::new();
    for is_killed in [false, true] {
        let running = world.paused(DEVELOPER, &["--memory=64M", "--cpus=1", "--pids=64"], "true");
        let [group] = groups(&world, "coldroom-run", &running).try_into().unwrap();
        let scope = group.parent().unwrap();
        assert_eq!(groups(&world, "coldroom", &running), [scope]);
        let mut show = systemd(&world, "systemctl");
        show.args(["show", "--property=Delegate", name(scope)]);
        assert_eq!(world.run(&mut show, "").ok(), "Delegate=yes");
        assert_eq!(group_of(running.child.id()), group_of(std::process::id()));
        // This takes the controllers from every group that systemd has not delegated.
        world.run(systemd(&world, "systemctl").arg("daemon-reload"), "").ok();
        let read = |file| fs::read_to_string(group.join(file)).unwrap();
        let limits = ["memory.max", "cpu.max", "pids.max"].map(read);
        assert_eq!(limits, ["67108864\n", "100000 100000\n", "65\n"]);
        assert_ne!(read("cgroup.procs"), "");

        if is_killed {
            running.signal(Signal::KILL);
            running.finish("");
        } else {
            running.resume().ok();
        }
        assert!(soon(|| !scope.exists()));
    }
}

#[test]
#[ignore]
fn a_sandbox_without_a_limit_has_none() {
    let world = World::new();
    let running = world.paused(DEVELOPER, &[], "true");
    assert_eq!(groups(&world, "coldroom", &running), [] as [PathBuf; 0]);
    running.resume().ok();
}

#[test]
#[ignore]
fn a_library_caller_gets_its_limit_and_is_not_moved() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let before = group_of(std::process::id());
    for (memory, status) in [(64 << 20, 137), (256 << 20, 0)] {
        let sandbox = Sandbox::new(Role::Developer, &world.workspace).store(&store);
        let sandbox = sandbox.policy(Policy::new().memory(memory));
        let report = sandbox.command(["python3", "-c", TAKE_100M]).run().unwrap();
        assert_eq!(report.exit_status(), status);
    }
    assert_eq!(group_of(std::process::id()), before);
}

#[test]
#[ignore]
fn a_scope_is_no_way_out_of_the_callers_own_limits() {
    let limited = ["MemoryMax=64M", "MemorySwapMax=0"];
    from_scope(&limited, "256M", "").exits(125).says("memory.max").says("Delegate=yes");
    let delegated = [&limited[..], &["Delegate=yes"]].concat();
    from_scope(&delegated, "256M", "").ok();
    from_scope(&delegated, "256M", TAKE_100M).exits(137);
    assert_eq!(from_scope(&["TasksMax=20"], "256M", super::COUNT_PROCESSES).ok(), "19");
}

#[test]
#[ignore]
fn doctor_names_the_scope() {
    let mut world = World::new();
    // It starts nine sandboxes, and the guest may be emulated.
    world.patience *= 5;
    assert!(world.cli(&["doctor"]).ok().contains("in a scope from systemd"));
}

#[test]
#[ignore]
fn without_a_manager_only_the_limit_on_processes_can_be_had() {
    let world = World::new();
    let hide = "mount -t tmpfs none /run; mkdir -p /run/systemd/system";
    let run = |limit| {
        let args = ["run", limit, "--", "true"];
        world.run(&mut crate::everyday::odd_host::as_caller(&world, hide, &args), "")
    };
    run("--memory=64M").exits(125).says("systemd gave no scope").says("enable-linger");
    run("--pids=64").ok();
}
