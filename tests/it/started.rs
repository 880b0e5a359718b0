//! What a started sandbox says holds: under a freeze, at a limit, and with a stuck supervisor.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use coldroom::{Cancel, Exec, Limit, Outcome, Output, Qa, Role, Sandbox, Store};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::embedding::{Started, nap, running};
use crate::world::*;

/// Takes the lock of `gc`. Until it is dropped, a freeze waits with its sandbox paused.
fn hold_up_freezes(world: &World) -> File {
    let marker = File::open(world.store.join("coldroom-store")).unwrap();
    marker.lock().unwrap();
    marker
}

/// Whether the process that has `marker` as an argument is stopped.
fn is_stopped(marker: &str) -> bool {
    fs::read_dir("/proc").unwrap().flatten().any(|process| {
        let read = |name| fs::read_to_string(process.path().join(name)).unwrap_or_default();
        read("cmdline").split('\0').any(|arg| arg == marker) && read("status").contains("State:\tT")
    })
}

fn exec_report(world: &World, sandbox: &Started, flags: &[&str], script: &str) -> Value {
    sandbox.exec(&[&["--report", "../exec.json"], flags].concat(), script);
    serde_json::from_str(&world.read("../exec.json")).unwrap()
}

fn supervisor(world: &World) -> Pid {
    Pid::from_raw(running(world)[0]["pid"].as_i64().unwrap() as i32).unwrap()
}

fn run_states(world: &World) -> Vec<Value> {
    let lines = world.cli(&["audit", "--json"]).ok();
    let runs = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    runs.map(|run| run["state"].clone()).collect()
}

#[test]
fn a_freeze_holds_back_new_commands_until_it_ends() {
    let world = World::new();
    let nap = nap(311);
    let sandbox = Started::new(&world, &["--name", "box"]);
    sandbox.exec(&[], &format!("sleep {nap} > /dev/null 2>&1 &")).ok();
    assert!(soon(|| is_running(&nap)));
    let lock = hold_up_freezes(&world);
    let freeze = world.spawn(&mut world.coldroom(&["freeze", "--sandbox", "box"]));
    assert!(soon(|| is_stopped(&nap)));

    let held = world.spawn(&mut world.coldroom(&["exec", "box", "--", "touch", "held"]));
    // Longer than a client puts up with a silent supervisor.
    sandbox.exec(&["--timeout", "11s"], "touch late").exits(124).says("never started");
    assert_eq!(world.host("ls"), "src");
    drop(lock);
    let id = freeze.finish("").ok();
    held.finish("").ok();
    assert_eq!(world.host("ls"), "held\nsrc");
    assert_eq!(world.sh(TESTER, &["--candidate", &id], "ls"), "src");
}

#[test]
fn a_sessions_freeze_holds_back_commands_which_can_time_out_or_be_cancelled() {
    let world = World::new();
    let nap = nap(312);
    let store = Store::open(&world.store).unwrap();
    let session = Sandbox::new(Role::Developer, &world.workspace).store(&store).start().unwrap();
    session.exec(Exec::new(["sh", "-c", &format!("sleep {nap} > /dev/null 2>&1 &")])).unwrap();
    assert!(soon(|| is_running(&nap)));
    thread::scope(|scope| {
        let _lock = hold_up_freezes(&world);
        scope.spawn(|| session.freeze(&store).unwrap());
        assert!(soon(|| is_stopped(&nap)));
        scope.spawn(|| assert!(session.exec(Exec::new(["touch", "held"])).unwrap().success()));
        let late = Exec::new(["touch", "late"]).timeout(Duration::from_millis(300));
        let late = session.exec(late).unwrap();
        assert_eq!((late.outcome(), late.was_cancelled()), (Outcome::Timeout, false));
        let cancel = Cancel::new();
        cancel.cancel();
        assert!(session.exec(Exec::new(["true"]).cancel_on(&cancel)).unwrap().was_cancelled());
        assert_eq!(world.host("ls"), "src");
    });
    assert_eq!(world.host("ls"), "held\nsrc");
}

/// A freeze that comes just as a command ends finds its background processes in this state.
#[test]
fn a_process_that_is_stopped_when_its_command_ends_is_not_hung_up_on() {
    let world = World::new();
    let nap = nap(331);
    let sandbox = Started::new(&world, &["--name", "box"]);
    let script = format!(
        "sleep {nap} > /dev/null 2>&1 &
        until grep -q sleep /proc/$!/comm; do :; done
        kill -STOP $!
        until grep -q 'State:.T' /proc/$!/status; do :; done
        echo $PPID"
    );
    let subreaper = sandbox.exec(&[], &script).ok();
    sandbox.exec(&[], &format!("while test -e /proc/{subreaper}; do :; done")).ok();
    assert!(is_stopped(&nap));
}

#[test]
fn a_freeze_stops_processes_that_wake_each_other_and_leaves_a_stopped_one_stopped() {
    let world = World::new();
    let suspended = nap(313);
    let sandbox = Started::new(&world, &["--name", "box"]);
    sandbox.exec(&[], &format!("sleep {suspended} > /dev/null 2>&1 & echo $! > /tmp/pid")).ok();
    assert!(soon(|| is_running(&suspended)));
    sandbox.exec(&[], "kill -STOP $(cat /tmp/pid)").ok();
    let racer = "(while :; do kill -CONT 0; echo x >> log; /bin/true; done) > /dev/null 2>&1 &";
    sandbox.exec(&[], &racer.repeat(3)).ok();
    let length = || world.workspace.join("log").metadata().map_or(0, |log| log.len());
    for _ in 0..10 {
        world.cli(&["freeze", "--sandbox", "box"]).ok();
        let frozen = length();
        assert!(soon(|| length() > frozen), "the sandbox did not go on");
    }
    assert!(is_stopped(&suspended));
}

#[test]
fn a_freeze_during_which_a_process_ran_is_made_again() {
    let world = World::new();
    let nap = nap(314);
    let sandbox = Started::new(&world, &["--name", "box"]);
    // So large that it cannot be read between two writes.
    world.host("truncate -s 128M log");
    let script = format!("sh -c 'while :; do echo x >> log; done' {nap} > /dev/null 2>&1 &");
    sandbox.exec(&[], &script).ok();
    let length = || world.workspace.join("log").metadata().unwrap().len();
    assert!(soon(|| length() > 128 << 20));
    let lock = hold_up_freezes(&world);
    let freeze = world.spawn(&mut world.coldroom(&["freeze", "--sandbox", "box"]));
    let waits = format!(" {} ", freeze.child.id());
    assert!(soon(|| fs::read_to_string("/proc/locks").unwrap().contains(&waits)));
    let writer = world.host(&format!("grep -lxz '{nap}' /proc/[0-9]*/cmdline | cut -d/ -f3"));
    let paused = length();
    world.host(&format!("kill -CONT {}", writer.lines().next().unwrap()));
    assert!(soon(|| length() > paused));
    drop(lock);
    freeze.finish("").ok();
}

#[test]
fn a_candidate_is_the_same_beside_a_developer_and_lacks_what_the_sandbox_hides() {
    let world = World::new();
    world.host("git init -q .; git init -q --template= nested; echo secret > .env");
    world.host("mkdir data; : > data/config; echo ./ > data/commondir");
    let flags = ["--include", ".git"];
    let freeze = |more: &[&str]| world.cli(&[&["freeze"], &flags[..], more].concat()).ok();
    let alone = freeze(&["--exclude", ".env"]);
    let _sandbox = Started::new(&world, &["--name", "box", "--hide", ".env"]);
    world.host("test -f .git/commondir -a -f nested/.git/commondir -a -d nested/.git/hooks");
    assert_eq!(freeze(&["--exclude", ".env"]), alone);
    assert_eq!(freeze(&["--sandbox", "box"]), alone);
    world.sh(TESTER, &["--candidate", &alone], "ls data/config data/commondir .git/config");
}

#[test]
fn nothing_waits_for_ever_on_a_stuck_supervisor() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--name", "box"]);
    let supervisor = supervisor(&world);
    kill_process(supervisor, Signal::STOP).unwrap();
    let waiting = [
        &["exec", "box", "--", "touch", "ran"][..],
        &["cp", "box:src", "../copy"],
        &["freeze", "--sandbox", "box"],
        &["stop", "box"],
    ];
    let waiting = waiting.map(|args| world.spawn(&mut world.coldroom(args)));
    for user in [&[][..], &["--user", "root"]] {
        let report = exec_report(&world, &sandbox, &[&["--timeout", "0.2"], user].concat(), "true");
        assert_eq!(report["outcome"]["kind"], "timeout");
    }
    // A supervisor holds this lock while it takes its name.
    let turn = File::open(world.store.join("sandboxes")).unwrap();
    turn.lock_shared().unwrap();
    assert_eq!(running(&world).len(), 1);
    for command in waiting {
        let help = format!("kill -CONT {}", supervisor.as_raw_pid());
        command.finish("").exits(125).says("does not answer").says(&help);
    }
    kill_process(supervisor, Signal::CONT).unwrap();
    assert_eq!(sandbox.exec(&[], "ls").ok(), "src");
}

#[test]
fn a_sandbox_of_the_first_release_is_named_as_such_and_can_be_stopped() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--name", "box"]);
    world.host("cd ../store/sandboxes/box; mv socket-* socket-1");
    sandbox.exec(&[], "true").exits(125).says("0.1.0").says("coldroom stop box");
    world.cli(&["stop", "box"]).ok();
    assert!(running(&world).is_empty());
}

#[test]
fn a_command_that_ended_in_time_loses_nothing_to_a_slow_reader() {
    let world = World::new();
    let _sandbox = Started::new(&world, &["--name", "box"]);
    let readers = ["run", "qa", "exec box"].map(|verb| {
        let script =
            format!("$0 {verb} --timeout 3s -- head -c 100000 /dev/zero | (sleep 7; wc -c)");
        world.spawn(world.command("bash").args(["-o", "pipefail", "-c", &script, text(&binary())]))
    });
    for reader in readers {
        assert_eq!(reader.finish("").ok(), "100000");
    }
}

#[test]
fn output_that_a_signal_drops_is_no_success_and_no_limit() {
    let world = World::new();
    let script = "head -c 100000 /dev/zero";
    let mut run = world.spawn(&mut world.sandbox(DEVELOPER, &["--report", "../r.json"], script));
    // Once the command has ended, Coldroom carries only its output.
    let threads = format!("cat /proc/{}/task/*/comm || true", run.child.id());
    assert!(soon(|| {
        let names = world.host(&threads);
        names.contains("output") && !names.contains("stdin")
    }));
    run.signal(Signal::TERM);
    let mut errors = String::new();
    run.child.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
    assert!(errors.contains("output was dropped") && !errors.contains("--max-output"), "{errors}");
    assert_ne!(run.finish("").code, 0);
    let report: Value = serde_json::from_str(&world.read("../r.json")).unwrap();
    assert_eq!(report["outcome"], json!({"kind": "signaled", "signal": 15}));
    assert_eq!((&report["limits_hit"], &report["stdout"]["cut"]), (&json!([]), &json!(true)));
}

#[test]
fn a_cancellation_is_told_from_a_kill_and_the_output_that_it_drops_is_no_success() {
    /// Takes nothing for as long as the sender lives.
    struct Stuck(mpsc::Receiver<()>);

    impl Write for Stuck {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            _ = self.0.recv();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let shell = |script: &str| {
        Sandbox::new(Role::Developer, &world.workspace).store(&store).command(["sh", "-c", script])
    };
    let killed = shell("kill -9 $$").run().unwrap();
    assert!(!killed.was_cancelled());

    let nap = nap(316);
    let script = format!("echo lost; sleep {nap} & touch up");
    let cancel = Cancel::new();
    let (_sender, receiver) = mpsc::channel();
    let report = thread::scope(|scope| {
        scope.spawn(|| {
            soon(|| world.workspace.join("up").exists() && !is_running(&nap));
            cancel.cancel();
        });
        shell(&script).stdout(Output::to(Stuck(receiver))).cancel_on(&cancel).run().unwrap()
    });
    assert_eq!((report.outcome(), report.was_cancelled()), (killed.outcome(), true));
    assert!(!report.limits_hit().contains(&Limit::Output));
    assert_eq!(serde_json::to_value(&report).unwrap()["cancelled"], true);
}

#[test]
fn a_killed_tester_is_listed_as_interrupted_and_a_refused_one_is_not_listed() {
    let world = World::new();
    world.cli(&["qa", "--rw", "src", "--", "true"]).exits(125);
    assert!(run_states(&world).is_empty());
    drop(world.paused(TESTER, &[], "true"));
    assert_eq!(run_states(&world), ["interrupted"]);

    let _sandbox = Started::new(&world, &["--role", "tester"]);
    kill_process(supervisor(&world), Signal::KILL).unwrap();
    assert!(soon(|| run_states(&world) == ["interrupted"; 2]));

    let candidate = Store::open(&world.store).unwrap().freeze(&world.workspace).unwrap();
    drop(Qa::new(&candidate).start().unwrap());
    assert!(soon(|| run_states(&world) == ["interrupted"; 3]));
}

mod needs_cgroup {
    use super::*;

    #[test]
    #[ignore]
    fn exec_reports_the_limits_that_its_own_command_reached() {
        let world = World::new();
        let sandbox = Started::new(&world, &["--memory", "64M", "--pids", "10"]);
        let ending = |script| {
            let report = exec_report(&world, &sandbox, &[], script);
            json!([report["outcome"]["kind"], report["limits_hit"]])
        };
        let hog = "python3 -c 'x = b\"x\" * 100_000_000'";
        assert_eq!(ending(hog), json!(["out_of_memory", ["memory"]]));
        assert_eq!(ending("kill -9 $$"), json!(["signaled", []]));
        let many = "for i in $(seq 20); do sleep 1 & done";
        assert_eq!(ending(many), json!(["exited", ["pids"]]));
        assert!(soon(|| world.cli(&["exec", &sandbox.1, "--", "true"]).code == 0));
        assert_eq!(ending("true"), json!(["exited", []]));
    }
}

#[test]
fn a_background_process_that_writes_to_its_output_outlives_its_command() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--name", "box"]);
    // Each stream gets more than a pipe holds, after a silent command and after one that wrote.
    for first in ["true", "echo out; echo err >&2"] {
        let script = format!(
            "{first}
            (until test -e go; do sleep 0.02; done
            head -c 1000000 /dev/zero && head -c 1000000 /dev/zero >&2 && touch survived) &
            echo $PPID > subreaper"
        );
        sandbox.exec(&[], &script).ok();
        world.write("go", "");
        assert!(soon(|| world.workspace.join("survived").exists()), "{first}");
        let wait = "while test -e /proc/$(cat subreaper); do sleep 0.02; done; rm go survived";
        sandbox.exec(&["--timeout", "10s"], wait).ok();
    }
}

#[test]
fn a_sessions_background_process_is_drained_and_its_orphans_are_reaped() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let session = Sandbox::new(Role::Developer, &world.workspace).store(&store).start().unwrap();
    let script = "echo first; (until test -e go; do sleep 0.02; done
        echo later; (true & echo $! > orphan)
        while test -e /proc/$(cat orphan); do sleep 0.02; done; touch survived) &";
    assert_eq!(session.exec(Exec::new(["sh", "-c", script])).unwrap().stdout(), b"first\n");
    world.write("go", "");
    assert!(soon(|| world.workspace.join("survived").exists()));
}
