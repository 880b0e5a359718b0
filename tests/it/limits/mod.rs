//! Limits hold, the report names the one that was hit, and nothing is left behind.

mod needs_cgroup;
mod needs_cgroup2;
mod needs_systemd;

use serde_json::{Value, json};

use crate::everyday::odd_host::as_caller;
use crate::world::{DEVELOPER, TESTER, World, binary, checkout, is_root};

/// Prints how many processes, itself included, could be alive at once, up to 41.
const COUNT_PROCESSES: &str = "import os, signal
for count in range(1, 42):
    try:
        if count < 41 and os.fork() == 0: signal.pause()
    except BlockingIOError:
        break
print(count)";

fn hit(report: &Value) -> &Value {
    &report["limits_hit"]
}

/// Runs leftovers.py, whose own arguments allow a longer trial.
#[track_caller]
fn leaves_nothing(runs: &str, flags: &[&str]) {
    let mut world = World::new();
    world.patience *= 5;
    let mut trial = world.command("python3");
    trial.arg(checkout().join("tests/it/limits/leftovers.py")).arg(binary()).arg(runs).args(flags);
    world.run(&mut trial, "").ok();
}

#[test]
fn exactly_as_many_processes_as_asked_can_run_with_or_without_a_cgroup() {
    let world = World::new();
    let count = |setup, flags: &[&str]| {
        let args = [&["run"], flags, &["--", "python3", "-c", COUNT_PROCESSES]].concat();
        world.run(&mut as_caller(&world, setup, &args), "").ok()
    };
    assert_eq!(count("", &[]), "41");
    for setup in ["", "mount -t tmpfs -o ro none /sys/fs/cgroup"] {
        assert_eq!(count(setup, &["--pids", "1"]), "1");
        assert_eq!(count(setup, &["--pids", "10"]), "10");
        assert_eq!(count(setup, &["--pids", "4294967295"]), "41");
    }
}

#[test]
fn each_private_folder_holds_no_more_than_its_size() {
    let world = World::new();
    for folder in ["/tmp", "/var/tmp", "/dev/shm", "$HOME"] {
        let fill = format!("head -c 3M /dev/zero >{folder}/file");
        assert!(world.can(DEVELOPER, &["--tmpfs-size", "4M"], &fill));
        let (done, report) = world.report(DEVELOPER, &["--tmpfs-size", "2M"], &fill);
        done.exits(1).says("No space left");
        assert_eq!(hit(&report), &json!(["space"]));
    }
}

#[test]
fn a_scratch_folder_holds_no_more_than_its_size() {
    let world = World::new();
    let fits = |size| {
        let flags = ["--scratch", "out", "--scratch-size", size];
        world.can(TESTER, &flags, "head -c 3M /dev/zero >out/file")
    };
    assert!(fits("4M") && !fits("2M"));
}

#[test]
fn output_past_the_limit_is_cut_and_flagged() {
    let world = World::new();
    let (done, report) = world.report(DEVELOPER, &["--max-output", "1K"], "seq 100000");
    assert!(done.exits(0).stdout.starts_with("1\n2\n") && done.stdout.len() <= 1024);
    assert_eq!(hit(&report), &json!(["output"]));
    let (_, report) = world.report(DEVELOPER, &["--max-output", "1K"], "seq 10");
    assert_eq!(hit(&report), &json!([]));
}

#[test]
fn cpu_time_and_peak_memory_are_reported_with_no_limit_asked() {
    let script =
        "python3 -c 'import time\nx = b\"x\" * 50_000_000\nwhile time.process_time() < .3: pass'";
    let (done, report) = World::new().report(DEVELOPER, &[], script);
    done.ok();
    assert!(report["usage"]["cpu_ms"].as_u64().unwrap() >= 290, "{report:#}");
    assert!(report["usage"]["peak_memory"].as_u64().unwrap() >= 50_000_000, "{report:#}");
}

#[test]
fn a_hundred_runs_with_a_tenth_killed_leave_nothing() {
    leaves_nothing("100", &["--pids", "64"]);
}

#[test]
fn a_container_whose_first_process_reaps_no_orphan_gets_no_zombie() {
    let world = World::new();
    let first = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True); \
                 print(open(\"/proc/1/task/1/children\").read().split())";
    let drop_powers = if is_root() { "" } else { "setpriv --ambient-caps=-all --inh-caps=-all" };
    let setup =
        format!("exec unshare --pid --fork --mount-proc {drop_powers} python3 -c '{first}' \"$@\"");
    let children = world.run(&mut as_caller(&world, &setup, &["run", "--", "true"]), "").ok();
    assert_eq!(children, "[]");
}

#[test]
fn the_callers_own_clock_counts_the_commands_cpu_time() {
    let world = World::new();
    let caller = "import os, subprocess, sys; subprocess.run(sys.argv[1:], check=True); \
                  print(sum(os.times()[2:4]) >= 0.45)";
    let busy = "import time\nwhile time.process_time() < 0.5: pass";
    let mut timed = world.command("python3");
    timed.args(["-c", caller]).arg(binary()).args(["run", "--", "python3", "-c", busy]);
    assert_eq!(world.run(&mut timed, "").ok(), "True");
}
