//! Late hosts and ports, and the denials that ask for them.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use serde_json::{Value, json};

use super::allow::{allow, recorded, stop};
use crate::embedding::{Started, running};
use crate::network::server::{LOCAL, REMOTE, Server};
use crate::world::*;

fn fetch(sandbox: &Started, server: &Server) -> Done {
    sandbox.exec(&[], &format!("curl -sS --max-time 60 http://{}/", server.host()))
}

#[test]
fn a_sandbox_that_began_with_no_network_reaches_what_it_is_allowed_and_no_more() {
    let world = World::new();
    let [local, remote, other] = [LOCAL, REMOTE, REMOTE].map(Server::hello);
    let sandbox = Started::new(&world, &[]);
    fetch(&sandbox, &local).exits(7);
    fetch(&sandbox, &remote).exits(7);
    sandbox.exec(&[], "getent hosts late.test").exits(2);

    allow(&world, &sandbox.1, &["--host-port", &local.port()]).exits(0);
    assert_eq!(fetch(&sandbox, &local).ok(), "hello");
    for _ in 0..2 {
        let flags = ["--allow-host", &remote.host(), "--host-port", &local.port()];
        allow(&world, &sandbox.1, &flags).exits(0);
    }
    assert_eq!(fetch(&sandbox, &remote).ok(), "hello");
    fetch(&sandbox, &other).exits(7);
    assert!(other.heard().is_empty());
    allow(&world, &sandbox.1, &["--allow-host", "late.test"]).exits(0);
    sandbox.exec(&[], "getent hosts late.test; ! getent hosts other.test").ok();
    allow(&world, &sandbox.1, &["--allow-host", "[::1]:80"])
        .exits(125)
        .says("only through the proxy");

    let report = stop(&world, &sandbox.1);
    let violations = report["violations"].as_array().unwrap();
    let count = |server: &Server| -> u64 {
        let denied = violations.iter().filter(|violation| violation["target"] == server.host());
        denied.map(|violation| violation["count"].as_u64().unwrap()).sum()
    };
    assert_eq!([&local, &remote, &other].map(count), [1, 1, 1]);
}

#[test]
fn the_proxy_says_what_to_ask_for_and_that_command_works() {
    let world = World::new();
    let server = Server::hello(REMOTE);
    let sandbox = Started::new(&world, &["--allow-host", "first.test"]);
    assert_eq!(sandbox.exec(&[], "echo $COLDROOM_SANDBOX").ok(), sandbox.1);
    let refusal = fetch(&sandbox, &server).ok();
    let (_, command) = refusal.split_once("outside the sandbox: coldroom ").unwrap();
    world.host(&format!("{} {command}", text(&binary())));
    assert_eq!(fetch(&sandbox, &server).ok(), "hello");
    let direct = format!("curl -sS --noproxy '*' http://{}/", server.host());
    assert_eq!(sandbox.exec(&[], &direct).ok(), "hello");
    for flag in ["--publish", "--host-port"] {
        allow(&world, &sandbox.1, &[flag, "3128"]).exits(125).says("proxy");
    }
}

#[test]
fn a_late_port_is_published_and_a_refusal_grants_nothing() {
    let world = World::new();
    let server = Server::hello(LOCAL);
    let sandbox = Started::new(&world, &[]);
    let taken = TcpListener::bind((LOCAL, 0)).unwrap();
    let taken = format!("{}:8000", taken.local_addr().unwrap().port());
    let flags = ["--host-port", &server.port(), "--ro", "../outside", "--publish", &taken];
    allow(&world, &sandbox.1, &flags).exits(125).says("picks a free port");
    allow(&world, &sandbox.1, &["--host-port", "0"]).exits(125);
    fetch(&sandbox, &server).exits(7);
    sandbox.exec(&[], "! cat ../outside/canary").ok();
    assert_eq!(recorded(&world), [] as [Value; 0]);

    sandbox.exec(&[], "python3 -m http.server 8000 -b 127.0.0.1 >/dev/null 2>&1 &").ok();
    let granted = allow(&world, &sandbox.1, &["--publish", "0:8000", "--json"]).json();
    let url = format!("http://127.0.0.1:{}/src/calc.py", granted["published"][0]["host"]);
    assert!(soon(|| world.run(world.command("curl").arg(&url), "").stdout == SOURCE));
    allow(&world, &sandbox.1, &["--host-port", "8000"]).exits(125).says("both published");
    assert_eq!(running(&world)[0]["published"], granted["published"]);
    assert_eq!(stop(&world, &sandbox.1)["published"], granted["published"]);
    world.run(world.command("curl").arg(&url), "").exits(7);
}

#[test]
fn the_host_of_a_secret_keeps_its_rules() {
    let mut world = World::new();
    world.set_env("TOKEN", "made-up-token");
    for server in [LOCAL, REMOTE].map(Server::hello) {
        let sandbox = Started::new(&world, &["--secret", &format!("TOKEN={}/api", server.host())]);
        let flags = ["--allow-host", &server.host(), "--host-port", &server.port()];
        allow(&world, &sandbox.1, &flags).exits(0).says("whose rules still hold");
        assert!(fetch(&sandbox, &server).ok().contains("only over HTTPS"));
        let other_path = format!("curl -sS https://{}/other", server.host());
        assert!(sandbox.exec(&[], &other_path).ok().contains("is refused"));
        assert!(server.heard().iter().all(String::is_empty), "{:?}", server.heard());
    }
}

#[test]
fn a_follower_sees_each_denial_with_a_line_that_grants_it() {
    let world = World::new();
    let odd = world.write("../outside/it's $(touch ran)", "odd");
    world.write("../outside/\x1b[2J", "");
    let sandbox = Started::new(&world, &["--name", "box", "--audit", "all"]);
    let mut follower = world.spawn(&mut world.coldroom(&["audit", "box", "--follow"]));
    let mut lines =
        BufReader::new(follower.child.stdout.take().unwrap()).lines().map_while(Result::ok);
    let mut grant_next = || {
        let line = lines.by_ref().inspect(|line| assert!(!line.contains('\x1b')));
        let line = line.into_iter().find(|line| line.starts_with("  to allow it: ")).unwrap();
        world.host(&line.replacen("to allow it: coldroom", text(&binary()), 1));
    };
    // The host's server starts after the sandbox has first looked for one.
    sandbox.exec(&[], "curl -s http://127.0.0.1:9/").exits(7);
    let server = Server::hello(LOCAL);
    assert!(soon(|| {
        fetch(&sandbox, &server).exits(7);
        world.cli(&["audit", "box"]).stdout.contains(&server.host())
    }));
    let listed = world.cli(&["audit", "box", "--op", "connect", "--json"]).json();
    let command = format!("coldroom allow box --host-port {}", server.port());
    assert_eq!([&listed["sandbox"], &listed["allow_command"]], [&json!("box"), &json!(command)]);
    grant_next();
    assert_eq!(fetch(&sandbox, &server).ok(), "hello");

    sandbox.exec(&[], "cat \"../outside/$(printf '\\033')[2J\"").exits(1);
    world.cli(&["exec", "box", "cat", text(&odd)]).exits(1);
    grant_next();
    assert_eq!(world.cli(&["exec", "box", "cat", text(&odd)]).ok(), "odd");
    assert_eq!(world.host("ls"), "src");
    drop(sandbox);
    follower.finish("").exits(0);
    assert!(!world.cli(&["audit", "last"]).ok().contains("coldroom allow"));
}
