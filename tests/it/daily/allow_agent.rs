//! A running agent is reached by its name.

use rustix::process::Signal;
use serde_json::json;

use super::allow::{allow, recorded, stop};
use super::*;
use crate::embedding::{Started, nap, running};
use crate::network::server::{LOCAL, Server};
use crate::world::{CANARY, Running, binary, is_running, soon};

/// An agent that has written its sandbox's name to `name`, and goes on with `script`.
fn started(world: &World, flags: &[&str], script: &str) -> (Running, String) {
    let script = format!("echo $COLDROOM_SANDBOX > draft; mv draft name; {script}");
    let agent = world.spawn(&mut agent_command(world, flags, &script));
    assert!(soon(|| world.workspace.join("name").exists()));
    (agent, world.host("cat name; rm name"))
}

#[test]
fn an_agent_is_listed_entered_and_granted_more() {
    let world = world();
    let server = Server::hello(LOCAL);
    let script = format!(
        "echo kept > ~/note; until test -e go; do sleep 0.02; done
        cat ../outside/canary; curl -sS http://{}/; exit 3",
        server.host()
    );
    let (agent, name) = started(&world, &["--report", "../report.json"], &script);
    let listed = &running(&world)[0];
    assert_eq!([&listed["name"], &listed["agent"]], [&json!(name), &json!("claude")]);
    assert!(world.cli(&["ps"]).ok().contains(&name));
    assert!(soon(|| world.cli(&["exec", &name, "cat", "/coldroom/home/note"]).stdout == "kept\n"));
    world.cli(&["exec", &name, "touch", ".git/hooks/planted"]).exits(1);
    assert!(world.cli(&["audit", &name]).ok().contains("hooks/planted"));
    world.cli(&["changes", &name]).exits(0);
    world.cli(&["freeze", "--sandbox", &name]).exits(125).says("cannot be paused");

    let shell = format!("{} exec {name}", text(&binary()));
    let mut user = world.command("script");
    user.args(["-qec", &shell, "/dev/null"]);
    let shown = world.run(&mut user, "echo $((6 * 7)) $(tty) $0; exit\n").ok();
    assert!(shown.contains("42 /dev/pts/") && shown.contains("/bin/bash"), "{shown}");

    allow(&world, &name, &["--ro", text(&world.store)]).exits(125).says("overlaps the store");
    allow(&world, &name, &["--ro", "../outside", "--host-port", &server.port()]).exits(0);
    let nap = nap(321);
    world.cli(&["exec", &name, "sh", "-c", &format!("sleep {nap} & touch go")]);
    assert_eq!(agent.finish("").exits(3).stdout, format!("{CANARY}hello"));
    assert!(running(&world).is_empty() && !is_running(&nap));
    let report: serde_json::Value = serde_json::from_str(&world.read("../report.json")).unwrap();
    assert_eq!(report["granted"][0]["host_ports"], json!([server.address.port()]));
    assert_eq!(report["granted"], json!(recorded(&world)));
    world.cli(&["verify", "last"]).exits(0);
}

#[test]
fn stop_asks_an_agent_to_end_and_kills_one_that_does_not() {
    let world = world();
    for (trap, status) in [("'exit 9'", 9), ("''", 137)] {
        let script = format!("trap {trap} TERM; touch ready; while :; do sleep 0.02; done");
        let (agent, name) = started(&world, &[], &script);
        assert!(soon(|| std::fs::remove_file(world.workspace.join("ready")).is_ok()));
        assert_eq!(stop(&world, &name)["cancelled"], true);
        assert!(running(&world).is_empty());
        agent.finish("").exits(status);
    }
}

#[test]
fn an_agent_with_a_prompt_is_granted_more_and_stopped() {
    let world = world();
    let program = "#!/bin/sh\necho $COLDROOM_SANDBOX > draft; mv draft name
        until cp ../outside/canary draft; do sleep 0.02; done; mv draft copy; exec sleep 300";
    world.write(world.home.join("bin/claude"), program);
    let mut command = world.coldroom(&["agent", "claude", "--prompt", "wait"]);
    let agent = world.spawn(command.args(SERVER));
    assert!(soon(|| world.workspace.join("name").exists()));
    let name = world.host("cat name");
    allow(&world, &name, &["--ro", text(&world.canary)]).exits(0);
    assert!(soon(|| world.workspace.join("copy").exists()));
    assert_eq!(stop(&world, &name)["granted"], json!(recorded(&world)));
    let done = agent.finish("");
    assert_eq!((done.code, world.read("copy").as_str()), (1, CANARY), "{done:?}");
    done.says("the agent was stopped");
}

#[test]
fn a_signal_ends_an_agent_with_a_prompt_and_its_changes_are_still_told() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::HUP, 129)] {
        let world = world();
        world.write(world.home.join("bin/claude"), "#!/bin/sh\ntouch .envrc; exec sleep 300");
        let before = world.host("ls -A .git");
        let mut command = world.coldroom(&["agent", "claude", "--prompt", "wait"]);
        let agent = world.spawn(command.args(SERVER));
        assert!(soon(|| world.workspace.join(".envrc").exists()));
        agent.signal(signal);
        agent.finish("").exits(status).says("can run on the host").says("to undo it");
        assert_eq!(world.host("ls -A .git"), before);
    }
}

#[test]
fn an_agent_that_began_with_no_network_can_download_into_its_caches() {
    let world = world();
    world.write("package.json", "{}");
    for cache in [".cargo/registry", ".npm/_cacache"] {
        world.write(world.home.join(cache).join("old"), "");
    }
    let script = "touch ${CARGO_HOME:-~/.cargo}/registry/new ~/.npm/_cacache/new";
    agent(&world, &[], script).exits(0);
    assert_eq!(world.host("find ~ -name new"), "");
    let sandbox = Started::new(&world, &[]);
    sandbox.exec(&[], script).exits(1);
    allow(&world, &sandbox.1, &["--allow-host", "late.test"]).exits(0).says("caches: cargo, npm");
}

#[test]
fn a_suspended_agent_is_granted_nothing_and_a_killed_one_leaves_no_name() {
    let world = world();
    let (agent, name) = started(&world, &[], "sleep 300");
    agent.signal(Signal::STOP);
    let status = format!("/proc/{}/status", agent.child.id());
    assert!(soon(|| world.read(&status).contains("State:\tT")));
    allow(&world, &name, &["--ro", "../outside"]).exits(125).says("is suspended");
    agent.signal(Signal::CONT);
    world.cli(&["exec", &name, "ls", "../outside"]).exits(2);
    drop(agent);
    assert!(soon(|| running(&world).is_empty()));
}
