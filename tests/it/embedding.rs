//! Long-lived sandboxes.

use std::thread;

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::world::*;

/// A started sandbox, which is stopped even if the test fails.
pub struct Started<'a>(pub &'a World, pub String);

impl<'a> Started<'a> {
    pub fn new(world: &'a World, flags: &[&str]) -> Self {
        Self(world, world.cli(&[&["start"], flags].concat()).ok())
    }

    pub fn exec(&self, flags: &[&str], script: &str) -> Done {
        self.0.cli(&[&["exec", &self.1], flags, &["--", "sh", "-ec", script]].concat())
    }

    fn at(&self, path: &str) -> String {
        format!("{}:{path}", self.1)
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.0.cli(&["stop", &self.1]);
    }
}

pub fn running(world: &World) -> Vec<Value> {
    world.cli(&["ps", "--json"]).json()["sandboxes"].as_array().unwrap().clone()
}

pub fn nap(seconds: u32) -> String {
    format!("{seconds}.{}", std::process::id())
}

#[test]
fn each_command_has_the_sandboxs_state_and_its_whole_policy() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--role", "planner", "--name", "box", "--env", "A=start"]);
    assert_eq!(running(&world)[0]["role"], "planner");
    world.cli(&["start", "--name", "box"]).exits(125).says("is running");
    world.cli(&["start", "--name", "../box"]).exits(125).says("cannot name");
    sandbox.exec(&[], "echo kept > ~/note").ok();
    let seen =
        sandbox.exec(&["--cwd", "src", "--env", "B=exec"], "cat ~/note; echo $A $B; ls; exit 3");
    assert_eq!(seen.exits(3).stdout, "kept\nstart exec\ncalc.py\n");
    assert_eq!(sandbox.exec(&[], "echo ${B-unset}").ok(), "unset");
    for denied in ["touch new", "cat ../outside/canary", "unshare -U true", "ls ../store"] {
        assert_ne!(sandbox.exec(&[], denied).code, 0, "{denied}");
    }
    sandbox.exec(&["--cwd", "nowhere"], "true").exits(125).says("folder");
    world.cli(&["exec", "box", "--", "nothing"]).exits(127);
    let binary = format!(
        "head -c 300000 /dev/urandom > in; cat in | {} exec box -- cat | cmp - in",
        text(&binary())
    );
    world.host(&binary);
    world.cli(&["stop", "box"]).exits(0).says("/new");
    sandbox.exec(&[], "true").exits(125).says("no sandbox named box");
}

#[test]
fn a_timeout_or_a_killed_caller_ends_that_commands_descendants_and_no_others() {
    let world = World::new();
    let kept = nap(304);
    let killed = nap(305);
    let sandbox = Started::new(&world, &[]);
    sandbox.exec(&[], &format!("sleep {kept} &")).ok();
    let script = format!("(setsid sleep {killed} &); sleep {killed}");
    sandbox.exec(&["--timeout", "0.5"], &script).exits(124);
    assert!(!is_running(&killed));
    let caller = world.spawn(&mut world.coldroom(&["exec", &sandbox.1, "--", "sh", "-c", &script]));
    assert!(soon(|| is_running(&killed)));
    caller.signal(Signal::KILL);
    assert!(soon(|| !is_running(&killed)) && is_running(&kept));
    drop(sandbox);
    assert!(!is_running(&kept));
}

#[test]
fn commands_run_beside_each_other() {
    let world = World::new();
    let sandbox = Started::new(&world, &[]);
    sandbox.exec(&[], "mkfifo /tmp/meet").ok();
    thread::scope(|scope| {
        scope.spawn(|| sandbox.exec(&[], "echo met > /tmp/meet").ok());
        assert_eq!(sandbox.exec(&[], "cat /tmp/meet").ok(), "met");
    });
}

#[test]
fn copies_have_the_sandboxs_view_and_rights() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--role", "planner"]);
    world.host("mkdir -p ../in/deep; echo a > ../in/deep/run; chmod +x ../in/deep/run; ln -s ../outside ../in/link");
    let copy = |from: &str, to: &str| world.cli(&["cp", from, to]);
    copy("../in", &sandbox.at("/tmp")).ok();
    copy("../in/deep/run", &sandbox.at("/tmp/new/name")).ok();
    sandbox.exec(&[], "test -x /tmp/in/deep/run -a -L /tmp/in/link -a -x /tmp/new/name").ok();
    copy(&sandbox.at("/tmp/in"), "../back").ok();
    world.host("diff -r --no-dereference ../in ../back; test -x ../back/deep/run");
    world.run(&mut world.coldroom(&["cp", "-", &sandbox.at("/tmp/piped")]), "piped").ok();
    assert_eq!(copy(&sandbox.at("/tmp/piped"), "-").ok(), "piped");

    copy("../in", &sandbox.at("src")).exits(125).says("Read-only");
    sandbox.exec(&[], &format!("ln -s {} /tmp/planted", text(&world.canary))).ok();
    copy(&sandbox.at("/tmp/planted"), "-").exits(125);
    copy(&sandbox.at("/tmp/planted"), "../fetched").ok();
    copy(&sandbox.at("/tmp/piped"), "../fetched").ok();
    assert_eq!(
        (world.read("../fetched"), world.read(&world.canary)),
        ("piped".into(), CANARY.into())
    );
}

#[test]
fn an_error_is_written_as_json_for_a_program_that_asks() {
    let mut world = World::new();
    let file = world.root.join("error.json");
    world.set_env("COLDROOM_ERROR_FILE", &file);
    let document = || serde_json::from_str::<Value>(&world.read(&file)).unwrap();
    world.cli(&["run", "--", "sh", "-c", "exit 125"]).exits(125);
    let sandbox = Started::new(&world, &["--no-project"]);
    assert!(!file.exists());

    // This one is the supervisor's own.
    world.cli(&["freeze", "--sandbox", &sandbox.1]).exits(125);
    assert_eq!((&document()["version"], &document()["kind"]), (&json!(1), &json!("invalid")));
    let taken = world.cli(&["start", "--name", &sandbox.1]);
    taken.exits(125).says(document()["help"].as_str().unwrap());
    assert_eq!(document()["kind"], "refused");
    world.cli(&["cp", "--max-bytes", "3", &sandbox.at("/dev/zero"), "-"]).exits(125);
    assert_eq!(document()["argument"], "path");
    assert_eq!(document()["cause"]["errno"], libc::EFBIG);
}

#[test]
fn a_flag_that_has_no_effect_gets_a_warning() {
    let world = World::new();
    world.write("a.o", "");
    let id = world.cli(&["freeze"]).ok();
    for command in [
        &["run", "--exclude", "*.o", "true"][..],
        &["qa", "--candidate", &id, "--exclude", "*.o", "true"],
        &["qa", "--scratch-size", "1M", "true"],
        &["explain", "--scratch", "out"],
        &["verify", &id, "--key", "missing.pem"],
    ] {
        world.cli(command).exits(0).says("has no effect");
    }
    assert!(!world.cli(&["qa", "--exclude", "*.o", "true"]).exits(0).stderr.contains("warning"));
}

#[test]
fn a_sandbox_with_no_project_has_nothing_to_freeze() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--no-project"]);
    world.cli(&["freeze", "--sandbox", &sandbox.1]).exits(125).says("no project");
    sandbox.exec(&[], "true").ok();
}

#[test]
fn a_busy_workspace_freezes_while_its_sandbox_is_paused() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--exclude", "*.o"]);
    sandbox.exec(&[], "touch a.o; (while :; do echo x >> log; done) > /dev/null 2>&1 &").ok();
    let id = world.cli(&["freeze", "--sandbox", &sandbox.1]).ok();
    world.sh(TESTER, &["--candidate", &id], "test ! -e a.o -a -d src");
    let length = || world.workspace.join("log").metadata().map_or(0, |log| log.len());
    let frozen = length();
    assert!(soon(|| length() > frozen), "the sandbox did not go on");
}

#[test]
fn a_testers_sandbox_gives_its_verdict_and_receipt_at_the_stop() {
    let world = World::new();
    for (scripts, status, verdict) in
        [(&["true"][..], 0, "pass"), (&["exit 2", "true"], 1, "fail"), (&[], 1, "fail")]
    {
        let sandbox = Started::new(&world, &["--role", "tester"]);
        scripts.iter().for_each(|script| _ = sandbox.exec(&[], script));
        world
            .cli(&["stop", &sandbox.1, "--report", "../r.json", "--receipt", "../receipt.json"])
            .exits(status);
        let report: Value = serde_json::from_str(&world.read("../r.json")).unwrap();
        assert_eq!(report["verdict"], verdict);
        assert_eq!(report["commands"][0]["command"][2], json!(scripts.first()));
        let verified = world.cli(&["verify", "../receipt.json"]).ok();
        assert!(scripts.iter().all(|script| verified.contains(script)), "{verified}");
    }
}

#[test]
fn a_sandbox_ends_when_idle_with_its_caller_or_with_its_supervisor() {
    let world = World::new();
    let nap = nap(306);
    let idle = Started::new(&world, &["--idle-timeout", "2s"]);
    idle.exec(&[], "sleep 2.5").ok();
    assert!(soon(|| running(&world).is_empty()));
    world.host(&format!("{} start --die-with-caller; true", text(&binary())));
    assert!(soon(|| running(&world).is_empty()));

    let sandbox = Started::new(&world, &[]);
    sandbox.exec(&[], &format!("sleep {nap} &")).ok();
    let supervisor = Pid::from_raw(running(&world)[0]["pid"].as_i64().unwrap() as i32).unwrap();
    rustix::process::kill_process(supervisor, Signal::KILL).unwrap();
    assert!(soon(|| !is_running(&nap) && running(&world).is_empty()));
    assert_eq!(world.host("ls ../store/sandboxes"), "");
}

#[test]
fn another_stores_sandbox_cannot_use_the_socket_even_if_granted_it() {
    let world = World::new();
    let sandbox = Started::new(&world, &[]);
    let inner = format!(
        "{} --store {} exec {} -- touch reached",
        text(&binary()),
        text(&world.store),
        sandbox.1
    );
    let outer = World::new();
    let binary = binary();
    let flags = ["--rw", text(&world.store), "--ro", text(&binary), "--without", "landlock"];
    assert!(!outer.can(DEVELOPER, &flags, &inner) && !world.workspace.join("reached").exists());
    world.host(&inner);
}

#[test]
fn a_writable_root_is_thrown_away_and_the_candidate_stays_read_only() {
    let world = World::new();
    let tester = Started::new(&world, &["--role", "tester", "--writable-root"]);
    assert_eq!(tester.exec(&[], "mkdir /srv; echo x >> /etc/hosts; id -u").ok(), "0");
    for denied in ["touch new", "chmod +x src/calc.py", "touch /usr/new", "mount -o remount,rw ."] {
        assert_ne!(tester.exec(&[], denied).code, 0, "{denied}");
    }
    tester.exec(&["--user", "nameless"], "true").exits(125).says("none of that name");
    if is_root() {
        assert_eq!(tester.exec(&["--user", "nobody"], "id -u > /dev/stdout").ok(), "65534");
    }
    let beyond = tester.exec(&["--user", "70000"], "true");
    assert!(!beyond.exits(125).stderr.contains("--writable-root"));
    let plain = Started::new(&world, &[]);
    assert_ne!(plain.exec(&[], "mkdir /srv").code, 0);
    plain.exec(&["--user", "root"], "true").exits(125).says("--writable-root");
}

#[test]
fn a_hundred_sandboxes_of_twenty_commands_leave_nothing_behind() {
    let world = World::new();
    let nap = nap(307);
    let script = format!(
        r#"names=$(for i in $(seq 25); do $0 start --idle-timeout 2m; done)
        for name in $names; do
            $0 exec $name -- sh -c 'sleep {nap} &'
            for i in $(seq 19); do $0 exec $name -- true; done
        done
        for name in $names; do $0 stop $name; done"#
    );
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                world.run(world.command("bash").args(["-ec", &script, text(&binary())]), "").ok()
            });
        }
    });
    assert!(!is_running(&nap) && running(&world).is_empty());
    assert_eq!(world.host("find ../store/sandboxes ../store/tmp -mindepth 1"), "");
}

mod needs_registry {
    use super::*;

    #[test]
    #[ignore]
    fn apt_installs_a_package_in_a_writable_image_and_the_next_sandbox_lacks_it() {
        let world = World::new();
        let image = format!("oci:{}/debian:latest", text(&tool("registry")));
        let flags = ["--image", &image, "--writable-root", "--no-project"];
        let sandbox = Started::new(&world, &flags);
        let install = r"cd /tmp; mkdir -p p/DEBIAN p/usr/bin; install -m 2755 /bin/true p/usr/bin/tool
            printf 'Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: x\n' > p/DEBIAN/control
            dpkg-deb --build p tool.deb; apt-get install -y ./tool.deb; tool";
        // An ordinary user's test image has only the first stage of debootstrap.
        if sandbox.exec(&[], "command -v apt-get").code == 0 {
            sandbox.exec(&[], install).ok();
        }
        if is_root() {
            sandbox.exec(&[], "useradd -m bob").ok();
            assert_eq!(sandbox.exec(&["--user", "bob"], "touch ~/x; id -un").ok(), "bob");
        }
        sandbox.exec(&[], "touch /usr/bin/tool; chmod u+s /usr/bin/tool").ok();
        world.sh(DEVELOPER, &flags[..3], "test ! -e /usr/bin/tool; touch /usr/bin/tool");
        assert!(!world.can(DEVELOPER, &flags[..3], "touch f; chmod u+s f"));
    }
}
