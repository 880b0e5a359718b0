//! Each layer, checked from inside.

use std::collections::BTreeMap;

use crate::world::*;

fn errors(world: &World, flags: &[&str]) -> BTreeMap<String, i32> {
    by_call(&world.sh(DEVELOPER, flags, "./probe || true"))
}

fn by_call(output: &str) -> BTreeMap<String, i32> {
    let lines = output.lines().filter_map(|line| line.split_once(' '));
    lines.map(|(name, errno)| (name.to_owned(), errno.parse().unwrap())).collect()
}

#[test]
fn every_seccomp_rule_holds_with_the_observer_and_without() {
    let world = World::new();
    world.host(&format!("cc -o probe {}/probe.c", text(&fixtures())));
    let unfiltered = errors(&world, &["--without", "seccomp"]);
    let rules = checkout().join("crates/jail/src/seccomp/rules.rs");
    let rules = std::fs::read_to_string(rules).unwrap();
    for word in rules.split(|c: char| !c.is_alphanumeric() && c != '_') {
        let call = word.strip_prefix("SYS_").filter(|call| !call.is_empty());
        let is_tried = |call| unfiltered.keys().any(|name| name.trim_start_matches('+') == call);
        assert!(call.is_none_or(is_tried), "the probe lacks {word}");
    }
    for audit in ["off", "writes", "all"] {
        let filtered = errors(&world, &["--audit", audit]);
        let mut differing = 0;
        assert_eq!(filtered.len(), unfiltered.len());
        for (name, &errno) in &filtered {
            let expected = match name.as_str() {
                _ if name.starts_with('+') => unfiltered[name],
                _ if name.starts_with("io_uring") => libc::ENOSYS,
                "clone3" | "unreviewed" | "x32" | "i386" => libc::ENOSYS,
                "socket" | "socketpair" => libc::EAFNOSUPPORT,
                _ => libc::EPERM,
            };
            assert_eq!(errno, expected, "{name} with --audit {audit}");
            differing += usize::from(errno != unfiltered[name]);
        }
        // The rest need a capability too, so the kernel gives the same answer by itself.
        assert!(differing >= 28, "only {differing} calls show the filter at work");
    }

    let host = crate::doctor::supervised(&world);
    let done = world.run(&mut host(&["run", "--", "sh", "-c", "./probe || true"]), "");
    let mut expected = errors(&world, &[]);
    expected.extend(["openat2", "+openat2"].map(|name| (name.into(), libc::ENOSYS)));
    assert_eq!(by_call(&done.says("not audited").ok()), expected);
}

/// The first release of Linux with each ABI, by landlock(7).
const LANDLOCK_ABIS: [((u32, u32), u64); 6] =
    [((5, 19), 2), ((6, 2), 3), ((6, 7), 4), ((6, 10), 5), ((6, 12), 6), ((6, 15), 7)];

/// Without this, the tests of a newer ABI's rights could all pass by not applying.
#[test]
fn landlock_is_enforced_at_the_abi_that_this_kernel_should_have() {
    let world = World::new();
    let release = world.host("uname -r");
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap());
    let version: (u32, u32) = (numbers.next().unwrap(), numbers.next().unwrap());
    let (_, least) = LANDLOCK_ABIS.iter().rfind(|(since, _)| *since <= version).unwrap();
    let (_, report) = world.report(DEVELOPER, &[], "true");
    let enforced = report["enforced"]["landlock_abi"].as_u64().unwrap();
    assert!(enforced >= *least, "Linux {release} has ABI {least}, but {enforced} is enforced");
    if let Ok(stated) = std::env::var("COLDROOM_LANDLOCK_ABI") {
        assert_eq!(enforced.to_string(), stated);
    }
}

#[test]
fn no_capability_is_left_or_can_be_gained() {
    let world = World::new();
    let status = world.sh(DEVELOPER, &[], "cat /proc/self/status");
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "SigBlk"] {
        assert!(status.contains(&format!("{set}:\t0000000000000000")), "{set} in {status}");
    }
    assert!(status.contains("NoNewPrivs:\t1") && status.contains("Seccomp:\t2"));
    assert!(!world.can(DEVELOPER, &[], "unshare -U true"));
    assert!(world.can(DEVELOPER, &["--without", "seccomp"], "unshare -U true"));
}

#[test]
fn a_writable_root_keeps_seven_capabilities() {
    let status = World::new().sh(DEVELOPER, &["--writable-root"], "cat /proc/self/status");
    // CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID and NET_BIND_SERVICE, by capabilities(7).
    let kept: u64 = [0, 1, 3, 5, 6, 7, 10].iter().map(|number| 1 << number).sum();
    for set in ["CapPrm", "CapEff", "CapBnd"] {
        assert!(status.contains(&format!("{set}:\t{kept:016x}")), "{set} in {status}");
    }
}

#[test]
fn every_namespace_is_new() {
    let world = World::new();
    let list = "cd /proc/self/ns; readlink user mnt pid net ipc uts cgroup";
    let outside = world.host(list);
    let inside = world.sh(DEVELOPER, &[], list);
    assert_eq!(inside.lines().filter(|line| !outside.contains(line)).count(), 7, "{inside}");
}

#[test]
fn the_mounts_stop_a_write_without_landlock() {
    let world = World::new();
    let (done, report) = world.report(PLANNER, &["--without", "landlock"], "echo x >> src/calc.py");
    done.says("Read-only file system");
    assert_eq!(report["enforced"]["landlock_abi"], 0);
    assert_eq!(report["enforced"]["without"][0], "landlock");
    assert!(world.can(DEVELOPER, &["--without", "landlock"], "echo x >> src/calc.py"));
}

/// A read-only mount lets a FIFO be opened for writing, so only Landlock is in the way.
#[test]
fn landlock_stops_a_write_that_the_mounts_allow() {
    let world = World::new();
    world.host("mkfifo pipe");
    let away = ["--workdir", "/project"];
    let write = "exec 3<> pipe";
    assert!(!world.can(PLANNER, &away, write));
    assert!(world.can(PLANNER, &[&away[..], &["--without", "landlock"]].concat(), write));
    let alone = |flags| world.report(PLANNER, flags, "true").1["enforced"]["mounts_alone"].clone();
    assert_eq!(alone(&away), serde_json::json!([]));
    assert_eq!(alone(&["--workdir", "/tmp/project"]), serde_json::json!(["/tmp/project"]));
}
