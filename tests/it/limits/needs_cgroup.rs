//! Limits that only a cgroup can enforce, under v1 or v2.

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use super::{COUNT_PROCESSES, hit, leaves_nothing};
use crate::world::{DEVELOPER, Running, World, soon};

const TAKE_100M: &str = "python3 -c 'x = b\"x\" * 100_000_000'";

fn groups_of(world: &World, coldroom: &Running) -> Vec<PathBuf> {
    let name = format!("coldroom-run-{}-*", coldroom.child.id());
    // Other groups come and go during the search.
    let found = world.host(&format!("find /sys/fs/cgroup -type d -name '{name}' || true"));
    found.lines().map(PathBuf::from).collect()
}

#[test]
#[ignore]
fn a_command_past_the_memory_limit_is_killed_and_the_report_says_why() {
    let world = World::new();
    let (done, report) = world.report(DEVELOPER, &["--memory", "64M"], TAKE_100M);
    done.exits(137);
    assert_eq!(
        (&report["outcome"]["kind"], hit(&report)),
        (&json!("out_of_memory"), &json!(["memory"]))
    );

    let (done, report) = world.report(DEVELOPER, &["--memory", "256M"], TAKE_100M);
    assert_eq!((done.code, hit(&report)), (0, &json!([])));
    let peak = report["usage"]["peak_memory"].as_u64().unwrap();
    assert!((100_000_000..=256 << 20).contains(&peak), "{peak}");
}

#[test]
#[ignore]
fn a_kill_that_is_not_for_memory_is_not_called_so() {
    let (done, report) = World::new().report(DEVELOPER, &["--memory", "64M"], "kill -9 $$");
    assert_eq!((done.code, &report["outcome"]["kind"]), (137, &json!("signaled")));
}

#[test]
#[ignore]
fn files_in_private_folders_count_as_memory() {
    let world = World::new();
    let fill = "head -c 100M /dev/zero >/tmp/file";
    assert!(world.can(DEVELOPER, &["--memory", "256M"], fill));
    let (done, report) = world.report(DEVELOPER, &["--memory", "32M"], fill);
    assert_eq!((done.code, &report["outcome"]["kind"]), (137, &json!("out_of_memory")), "{done:?}");
}

#[test]
#[ignore]
fn a_memory_limit_too_small_to_start_in_is_blamed() {
    let done = World::new().cli(&["run", "--memory", "4K", "--", "true"]);
    assert!([125, 137].contains(&done.code), "{done:?}");
    done.says("memory");
}

#[test]
#[ignore]
fn the_report_names_the_limit_on_processes() {
    let script = format!("python3 -c '{COUNT_PROCESSES}'");
    let (_, report) = World::new().report(DEVELOPER, &["--pids", "8"], &script);
    assert_eq!(hit(&report), &json!(["pids"]));
}

/// Load can only lengthen the run, so this is not a timed test that may fail by chance.
#[test]
#[ignore]
fn a_tenth_of_a_core_takes_ten_times_as_long() {
    let script = "python3 -c 'import time\nwhile time.process_time() < .3: pass'";
    let start = std::time::Instant::now();
    let (done, report) = World::new().report(DEVELOPER, &["--cpus", "0.1"], script);
    assert!(start.elapsed().as_secs_f64() > 2.5);
    assert_eq!((done.code, hit(&report)), (0, &json!(["cpus"])));
}

#[test]
#[ignore]
fn the_next_run_sweeps_a_killed_runs_groups_and_spares_a_living_ones() {
    let world = World::new();
    let limits = ["--memory", "64M", "--pids", "64", "--cpus", "1"];
    let [living, dying] = [(); 2].map(|()| world.paused(DEVELOPER, &limits, "true"));
    let [kept, left] = [&living, &dying].map(|coldroom| groups_of(&world, coldroom));
    assert!(!kept.is_empty() && !left.is_empty());
    dying.signal(Signal::KILL);
    dying.finish("");
    assert!(soon(|| {
        world.sh(DEVELOPER, &limits, "true");
        !left.iter().any(|group| group.exists())
    }));
    assert!(kept.iter().all(|group| group.exists()));
    living.resume().ok();
    assert!(!kept.iter().any(|group| group.exists()));
}

#[test]
#[ignore]
fn killed_runs_under_every_limit_leave_no_cgroup() {
    leaves_nothing("30", &["--memory", "64M", "--pids", "64", "--cpus", "1"]);
}
