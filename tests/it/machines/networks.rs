//! `--network`.

use std::fs;

use coldroom::{ErrorKind, Exec, Policy, Role, Sandbox, Store};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::embedding::{Started, running};
use crate::network::server::{LOCAL, REMOTE, Server};
use crate::world::{DEVELOPER, PLANNER, ROLES, TESTER, World, soon, text};

const PEER: &str = include_str!("peer.py");
const PAIR: &[&str] = &["--network", "pair"];
const CURL: &str = "curl -sSf --noproxy '*'";
/// curl's statuses.
const NO_NAME: &str = "test $? = 6";
const REFUSED: &str = "test $? = 7";

/// A started sandbox that runs peer.py, with its own name as its word.
fn server<'a>(world: &'a World, name: &str, flags: &[&str]) -> Started<'a> {
    let sandbox = Started::new(world, &[&["--name", name], flags].concat());
    world.cli(&["exec", name, "--", "python3", "-c", PEER, name]).ok();
    sandbox
}

/// A line of a script: the fetch must fail in the way that `status` tests.
fn fails(url: &str, status: &str) -> String {
    format!("{CURL} {url} && exit 1 || {status}\n")
}

fn address_of(sandbox: &Started, name: &str) -> String {
    sandbox.exec(&[], &format!("set -- $(getent hosts {name}); echo $1")).ok()
}

fn words(answers: &str) -> Vec<&str> {
    answers.lines().map(|line| line.split(' ').next().unwrap()).collect()
}

fn denials(report: &Value) -> Value {
    let violations = report["violations"].as_array().unwrap().iter();
    violations.map(|seen| json!([seen["target"], seen["allow"]])).collect()
}

#[test]
fn every_role_reaches_a_member_by_any_of_its_names_and_no_stranger_does() {
    let world = World::new();
    let web = server(&world, "Web", &["--network", "Pair", "--network-alias", "www.test"]);
    let address = address_of(&web, "web");
    let script = format!("{CURL} web:8000 WEB.:8000 www.test:8000 {address}:8000");
    for role in ROLES {
        let (done, report) = world.report(role, PAIR, &script);
        assert_eq!(words(&done.ok()), ["Web"; 4]);
        assert_eq!(denials(&report), json!([]));
        let enforced = &report["enforced"];
        assert_eq!([&enforced["network"], &enforced["peers"]], [&json!("pair"), &json!(["web"])]);
    }

    let script = fails("web:8000", NO_NAME) + &fails(&format!("{address}:8000"), REFUSED);
    let (done, report) = world.report(DEVELOPER, &[], &script);
    done.ok();
    assert!(denials(&report).as_array().unwrap().contains(&json!(["web", {"network": "pair"}])));
    let (done, report) = world.report(DEVELOPER, &["--network", "other"], &script);
    done.ok();
    assert_eq!(denials(&report), json!([["web", null], [format!("{address}:8000"), null]]));
    let elsewhere = world.root.join("other-store");
    world.sh(DEVELOPER, &["--network", "pair", "--store", text(&elsewhere)], &script);
}

#[test]
fn a_server_sees_its_clients_address_and_a_member_reaches_itself() {
    let world = World::new();
    let web = server(&world, "web", PAIR);
    let db = server(&world, "db", PAIR);
    let address = address_of(&web, "db");
    assert_eq!(address_of(&db, "db"), address);
    assert_eq!(db.exec(&[], &format!("{CURL} web:8000")).ok(), format!("web {address}"));
    assert_eq!(db.exec(&[], &format!("{CURL} db:8000")).ok(), format!("db {address}"));
    assert_eq!(words(&web.exec(&[], &format!("{CURL} db:8000")).ok()), ["db"]);
    assert!(web.exec(&[], &format!("getent hosts {address}")).ok().ends_with(" db"));
}

#[test]
fn a_member_that_is_not_root_inside_serves_on_a_low_port() {
    let world = World::new();
    let low = PEER.replace("8000", "80");
    let web = Started::new(&world, &["--network", "pair", "--name", "web"]);
    world.cli(&["exec", &web.1, "--", "python3", "-c", &low, "web"]).ok();
    assert_eq!(words(&world.sh(DEVELOPER, PAIR, &format!("{CURL} web"))), ["web"]);
    world.cli(&["run", "--", "python3", "-c", &low, "web"]).exits(1).says("Permission denied");
}

#[test]
fn a_peer_reaches_no_private_port_and_none_of_a_members_grants() {
    let world = World::new();
    let local = Server::hello(LOCAL);
    let remote = Server::hello(REMOTE);
    let vault = Server::hello(LOCAL);
    let secret = format!("HOST_SECRET={}", vault.host());
    let grants =
        ["--host-port", &local.port(), "--allow-host", &remote.host(), "--secret", &secret];
    let web = server(&world, "web", &[PAIR, &grants].concat());
    let closed = ["8001", "3128", &local.port(), &vault.port()].map(String::from);
    let open = |port| {
        format!("python3 -c 'import socket; socket.create_connection((\"{LOCAL}\", {port}))'\n")
    };
    web.exec(&[], &closed.iter().map(open).collect::<String>()).ok();
    web.exec(&[], &format!("{CURL} {}", remote.host())).ok();

    let mut script = format!("{CURL} web:8000\n");
    for port in closed.iter().chain([&remote.port()]) {
        script += &fails(&format!("web:{port}"), REFUSED);
    }
    script += &fails(&remote.host(), REFUSED);
    assert_eq!(words(&world.sh(DEVELOPER, PAIR, &script)), ["web"]);
    assert_eq!(remote.heard().len(), 1);
}

#[test]
fn another_stores_sandbox_gets_no_connection_even_if_granted_the_sockets() {
    let world = World::new();
    let web = server(&world, "web", PAIR);
    let address = address_of(&web, "web");
    let directory = world.store.join("networks");
    let ask = format!(
        r#"python3 -c '
import socket
line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
try:
    line.connect("{}/{address}:socket")
    line.send(b"\1" + socket.inet_aton("{address}") + (8000).to_bytes(2, "big"))
    print(len(socket.recv_fds(line, 1, 1)[1]))
except (PermissionError, ConnectionError):
    print(0)'"#,
        text(&directory)
    );
    assert_eq!(world.host(&ask), "1");
    let mut stranger =
        world.sandbox(DEVELOPER, &["--rw", text(&directory), "--without", "landlock"], &ask);
    stranger.env("COLDROOM_STORE", world.root.join("other-store"));
    assert_eq!(world.run(&mut stranger, "").ok(), "0");
}

#[test]
fn a_connection_can_be_half_closed_and_many_can_be_open() {
    const CLIENT: &str = r#"python3 -c '
import os, socket
sent = os.urandom(8 << 20)
client = socket.create_connection(("web", 8002))
client.sendall(sent)
client.shutdown(socket.SHUT_WR)
assert client.makefile("rb").read() == sent
clients = [socket.create_connection(("web", 8003)) for _ in range(300)]
for number, client in enumerate(clients):
    client.sendall(b"%d\n" % number)
print(sum(int(client.makefile().readline()) == number for number, client in enumerate(clients)))'"#;
    let world = World::new();
    let _web = server(&world, "web", PAIR);
    assert_eq!(world.sh(DEVELOPER, PAIR, CLIENT), "300");
}

#[test]
fn a_member_comes_before_an_allowed_host_and_never_before_a_secrets() {
    let mut world = World::new();
    let upstream = Server::hello(LOCAL);
    world.set_env("http_proxy", format!("http://{}", upstream.host()));
    world.set_env("https_proxy", format!("http://{}", upstream.host()));
    let _web = server(&world, "web", &["--network", "pair", "--network-alias", "api.test"]);
    let script = format!(
        "test -n \"$http_proxy\"; curl -sSf web:8000; curl -sSfp api.test:8000; {CURL} api.test:8000"
    );
    for allowed in ["unused.invalid", "api.test:8000"] {
        let answers = world.sh(DEVELOPER, &[PAIR, &["--allow-host", allowed]].concat(), &script);
        assert_eq!(words(&answers), ["web"; 3]);
    }
    assert!(upstream.heard().is_empty());

    let flags = [PAIR, &["--secret", "HOST_SECRET=api.test:8000"]].concat();
    let (_, report) = world.report(DEVELOPER, &flags, "curl -sS https://api.test:8000");
    assert_eq!(report["enforced"]["peers"], Value::Null);
    assert!(upstream.heard()[0].starts_with("CONNECT api.test:8000"));
}

#[test]
fn members_come_and_go_in_any_order_and_a_killed_one_blocks_nothing() {
    let world = World::new();
    let client = Started::new(&world, &["--network", "pair", "--name", "a-client"]);
    client.exec(&[], &fails("web:8000", NO_NAME)).ok();
    let killed = server(&world, "web", PAIR);
    let address = address_of(&client, "web");
    let taken = ["run", "--network", "pair", "--network-alias", "WEB", "true"];
    world.cli(&taken).exits(125).says("a running sandbox of the network pair is called web");
    world.cli(&["run", "--network", "other", "--network-alias", "web", "true"]).ok();
    client.exec(&[], &format!("{CURL} web:8000")).ok();

    let supervisor = running(&world)[1]["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(supervisor as i32).unwrap(), Signal::KILL).unwrap();
    assert!(soon(|| running(&world).len() == 1));
    assert!(soon(|| client.exec(&[], &fails("web:8000", NO_NAME)).code == 0));
    client.exec(&[], &fails(&format!("{address}:8000"), REFUSED)).ok();
    drop(killed);

    let again = server(&world, "web", PAIR);
    assert_eq!(words(&client.exec(&[], &format!("{CURL} {address}:8000")).ok()), ["web"]);
    drop(client);
    world.sh(DEVELOPER, PAIR, &format!("{CURL} web:8000"));
    drop(again);
    assert_eq!(fs::read_dir(world.store.join("networks")).unwrap().count(), 0);
}

#[test]
fn a_member_can_be_allowed_more_while_it_runs_and_cannot_change_its_network() {
    let world = World::new();
    let remote = Server::hello(REMOTE);
    let _web = server(&world, "web", PAIR);
    let client = Started::new(&world, PAIR);
    client.exec(&[], &fails(&remote.host(), REFUSED)).ok();
    world.cli(&["allow", &client.1, "--allow-host", &remote.host()]).ok();
    let answers = client.exec(&[], &format!("{CURL} web:8000 {}", remote.host())).ok();
    assert_eq!(words(&answers), ["web", "hello"]);

    let store = Store::open(&world.store).unwrap();
    let session = Sandbox::new(Role::Planner, &world.workspace).store(&store).start().unwrap();
    let refusal = session.allow(Policy::new().join_network("pair").unwrap()).unwrap_err();
    assert!(refusal.to_string().contains("`network`"), "{refusal}");
}

#[test]
fn a_session_is_reached_by_its_alias_and_reaches_others() -> coldroom::Result<()> {
    let world = World::new();
    let store = Store::open(&world.store)?;
    let member = |name| -> coldroom::Result<Sandbox> {
        let policy = Policy::new().join_network("pair")?.network_alias(name)?;
        Ok(Sandbox::new(Role::Planner, &world.workspace).store(&store).policy(policy))
    };
    let explained = member("db")?.explain()?;
    assert_eq!(
        (explained.network().unwrap(), explained.network_aliases()),
        ("pair".into(), vec!["db".into()])
    );
    let db = member("db")?.start()?;
    assert!(db.exec(Exec::new(["/usr/bin/python3", "-c", PEER, "db"]))?.success());
    assert_eq!(member("db")?.start().err().map(|error| error.kind()), Some(ErrorKind::Refused));

    let report = member("app")?.command(["curl", "-sSf", "db:8000"]).run()?;
    assert!(report.stdout().starts_with(b"db 198.19."), "{report:?}");
    let _web = server(&world, "web", PAIR);
    assert!(db.exec(Exec::new(["curl", "-sSf", "web:8000"]))?.stdout().starts_with(b"web "));
    let report = db.stop()?;
    assert_eq!(report.enforced().network(), Some("pair"));
    assert_eq!(report.enforced().peers(), ["app", "web"]);
    Ok(())
}

#[test]
fn a_projects_agent_joins_once_that_is_approved_and_has_its_sandboxs_name() {
    let world = World::new();
    let _web = server(&world, "web", PAIR);
    let script =
        format!("set -e; getent hosts $COLDROOM_SANDBOX > own; {CURL} web:8000 | tee answer");
    let command = json!(["sh", "-c", script]);
    let config = format!("[agent]\nharness = 'command'\ncommand = {command}\n");
    world.write("coldroom.toml", config + "[sandbox]\nnetwork = 'pair'\n");
    let call = ["agent", "-c", "coldroom.toml", "--prompt", "Go."];
    world.cli(&call).exits(125).says("join the network pair");
    world.cli(&[&call[..], &["--trust"]].concat()).ok();
    assert_eq!(world.read("answer"), format!("web {}\n", words(&world.read("own"))[0]));
}

#[test]
fn a_receipt_names_the_network_and_the_peers_that_a_verdict_rests_on() {
    let world = World::new();
    let _web = server(&world, "web", PAIR);
    let _idle = Started::new(&world, PAIR);
    let flags = [PAIR, &["--receipt", "../receipt.json", "--build", "curl -sSf web:8000"]].concat();
    world.sh(TESTER, &flags, &format!("{CURL} web:8000"));
    let signed = world.cli(&["verify", "../receipt.json", "--json"]).exits(0).json();
    let predicate = &signed["statement"]["predicate"];
    assert_eq!(predicate["policy"]["network"]["member"]["network"], "pair");
    assert_eq!(predicate["report"]["enforced"]["peers"], json!(["web"]));
}

#[test]
fn explain_ps_and_a_learned_policy_say_who_is_on_a_network() {
    let world = World::new();
    let can_connect = |flags: &[&str], to: &str| {
        let answer = world.cli(&[&["explain", "--json", "--connect", to], flags].concat()).json();
        json!([answer["allowed"], answer["allow"]])
    };
    assert_eq!(can_connect(PAIR, "web:80"), json!([false, null]));
    assert!(!world.cli(&["ps"]).ok().contains("NETWORK"));
    let _web = Started::new(&world, &["--network", "pair", "--name", "web"]);
    assert_eq!(can_connect(PAIR, "WEB:80"), json!([true, null]));
    assert_eq!(can_connect(&[], "web:80"), json!([false, {"network": "pair"}]));
    assert_eq!(can_connect(&["--network", "other"], "web:80"), json!([false, null]));
    assert_eq!(can_connect(PAIR, "a.test"), json!([false, {"allow_hosts": "a.test:443"}]));
    assert!(world.cli(&[&["explain"], PAIR].concat()).ok().contains("--network pair"));
    assert_eq!(running(&world)[0]["network"], "pair");
    assert!(world.cli(&["ps"]).ok().contains(" pair "));

    let learned = world.root.join("learned.toml");
    world.sh(PLANNER, &[&format!("--learn={}", text(&learned))], "! getent hosts web");
    world.sh(PLANNER, &["--policy", text(&learned)], "getent hosts web");
}

#[test]
fn a_name_that_cannot_work_is_refused_with_the_cause() {
    let world = World::new();
    for (network, cause) in [
        ("none", "mode of Docker's"),
        ("HOST", "--host-port"),
        ("../pair", "a letter or digit"),
        ("", "a letter or digit"),
        (&"n".repeat(64), "up to 62"),
    ] {
        let done = world.cli(&["run", "--network", network, "true"]);
        assert_ne!(done.says(cause).code, 0);
    }
    for name in ["localhost", "coldroom", "7", "10.0.0.1", "a..b", "web.", &"n".repeat(64)] {
        let done = world.cli(&["start", "--network", "pair", "--name", name]);
        done.exits(125).says("cannot name a sandbox on a network");
    }
    let aliases: Vec<String> = (0..33).map(|n| format!("--network-alias=n{n}")).collect();
    let aliases: Vec<&str> = aliases.iter().map(String::as_str).collect();
    world.cli(&[&["run"], PAIR, &aliases, &["true"]].concat()).exits(125).says("up to 32 names");
    world.cli(&[&["run"], PAIR, &aliases[1..], &["true"]].concat()).ok();
    let unused = world.cli(&["run", "--network-alias", "web", "--root-size", "1G", "true"]);
    unused.exits(0).says("`network_aliases` has no effect").says("`root_size` has no effect");
}

mod needs_busybox {
    use super::*;
    use crate::machines::fixture::{busybox_image, machine};

    #[test]
    #[ignore = "needs busybox"]
    fn machines_reach_each_other_on_a_low_port() {
        let world = World::new();
        let image = busybox_image(&world, &[]);
        let web = machine(&world, &image, &["--network", "pair", "--name", "web"]);
        web.exec(&[], "echo served > /srv/index.html; httpd -p 80 -h /srv").ok();
        let fetch = "wget -qO- http://web/";
        assert_eq!(machine(&world, &image, PAIR).exec(&[], fetch).ok(), "served");
        assert_eq!(world.sh(PLANNER, PAIR, &format!("{CURL} web")), "served");
        machine(&world, &image, &[]).exec(&[], fetch).exits(1).says("bad address");
    }
}
