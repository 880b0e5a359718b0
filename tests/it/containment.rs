//! What a hostile command cannot do.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use rustix::process::Signal;

use crate::world::*;

/// A length of sleep that names its process.
fn nap(seconds: u32) -> String {
    format!("{seconds}.{}", std::process::id())
}

#[test]
fn no_descriptor_of_the_callers_is_inherited_or_can_be_reopened() {
    let world = World::new();
    let run = format!("{} run --", text(&binary()));
    assert_eq!(world.host(&format!("{run} ls /proc/self/fd 7< ../outside/canary")), "0\n1\n2\n3");
    world.write("../log", "kept\n");
    let reopen =
        "sh -c 'echo planted > /proc/self/fd/0; true > /dev/stdout; chmod 777 /dev/stdout; true'";
    world.host(&format!("chmod 600 ../log; {run} {reopen} < ../outside/canary >> ../log"));
    assert_eq!(
        world.host("cat ../outside/canary ../log; stat -c %a ../log"),
        format!("{CANARY}kept\n600")
    );
}

#[test]
fn init_shows_nothing_of_the_callers() {
    let world = World::new();
    let script = "cat /proc/1/cmdline /proc/1/comm; cat /proc/1/environ /proc/1/maps 2>&1 || true";
    let seen = world.sh(DEVELOPER, &["--env", "A=made-up-value"], script);
    assert!(seen.starts_with("coldroom-init") && !seen.contains("made-up"), "{seen}");
    for peek in [
        "cat /proc/$1/environ",
        "head -1 /proc/$1/maps",
        "readlink /proc/$1/exe",
        "ls /proc/$1/fd/",
    ] {
        assert!(!world.can(DEVELOPER, &[], &format!("set 1; {peek}")), "{peek}");
        assert!(world.can(DEVELOPER, &[], &format!("set $$; {peek}")), "{peek}");
    }
}

#[test]
fn the_hosts_ports_sockets_and_processes_are_out_of_reach() {
    let world = World::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = format!("coldroom-test-{}", std::process::id());
    let _socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    for reach in [
        format!(
            "python3 -c 'import socket as s; s.create_connection((\"127.0.0.1\", {}))'",
            port.local_addr().unwrap().port()
        ),
        format!("python3 -c 'import socket as s; s.socket(s.AF_UNIX).connect(\"\\0{name}\")'"),
        format!("grep -q . /proc/{}/cmdline; test {0} -gt 9", std::process::id()),
    ] {
        world.host(&reach);
        assert!(!world.can(DEVELOPER, &[], &reach), "{reach}");
    }
}

#[test]
fn a_hosts_socket_in_a_granted_folder_is_blocked_or_the_report_says_not() {
    let world = World::new();
    let _socket = UnixListener::bind(world.workspace.join("host.sock")).unwrap();
    let connect = "python3 -c 'import socket as s; s.socket(s.AF_UNIX).connect(\"host.sock\")'";
    world.host(connect);
    let (done, report) = world.report(DEVELOPER, &[], connect);
    assert_eq!(report["enforced"]["host_sockets_blocked"], done.code != 0, "{done:?}");
    let own = "import socket as s; l = s.socket(s.AF_UNIX); l.bind('own'); l.listen(); s.socket(s.AF_UNIX).connect('own')";
    world.cli(&["run", "--", "python3", "-c", own]).ok();
}

#[test]
fn nothing_outlives_the_command_a_timeout_or_a_killed_coldroom() {
    let world = World::new();
    let nap = nap(301);
    let stray = format!("trap '' TERM HUP; setsid sleep {nap} &");
    world.sh(DEVELOPER, &[], &stray);
    assert!(!is_running(&nap));
    world
        .run(&mut world.sandbox(DEVELOPER, &["--timeout", "0.3"], &format!("{stray} wait")), "")
        .exits(124);
    assert!(!is_running(&nap));
    let running = world.spawn(&mut world.sandbox(DEVELOPER, &[], &format!("{stray} wait")));
    assert!(soon(|| is_running(&nap)));
    running.signal(Signal::KILL);
    assert!(soon(|| !is_running(&nap)));
}

#[test]
fn the_command_cannot_stop_init_or_outstay_its_time_behind_a_full_pipe() {
    let world = World::new();
    let script = "kill -STOP 1 || true; kill -KILL 1 || true; kill -STOP $$";
    world.run(&mut world.sandbox(DEVELOPER, &["--timeout", "0.3"], script), "").exits(124);
    let mut unread = world.spawn(&mut world.sandbox(DEVELOPER, &["--timeout", "0.3"], "yes"));
    assert!(soon(|| unread.child.try_wait().unwrap().is_some()));
    assert_eq!(unread.child.wait().unwrap().code(), Some(124));
}

#[test]
fn no_file_becomes_setuid_or_setgid() {
    let world = World::new();
    for make in [
        "chmod u+s f",
        "chmod g+s f",
        "install -m 4755 f g",
        "python3 -c 'import os; os.open(\"h\", os.O_CREAT, 0o6755)'",
    ] {
        assert!(!world.can(DEVELOPER, &[], &format!("touch f; {make}")), "{make}");
    }
    assert_eq!(world.host("find . -type f -perm /6000"), "");
    world.sh(DEVELOPER, &[], "chmod 1755 f");
}

#[test]
fn a_planted_link_does_not_redirect_the_report() {
    let world = World::new();
    world.sh(DEVELOPER, &["--report", "r.json"], "ln -s ../outside/canary r.json");
    assert!(
        !world.workspace.join("r.json").is_symlink() && world.read("r.json").contains("outcome")
    );
    let swap = "mv src old; ln -s ../outside src";
    world
        .run(&mut world.sandbox(DEVELOPER, &["--report", "src/canary"], swap), "")
        .exits(125)
        .says("was replaced");
    // An earlier sandbox's link is no better.
    world.cli(&["run", "--report", "src/canary", "--", "true"]).exits(125).says("a link");
    assert_eq!(world.read(&world.canary), CANARY);
}
