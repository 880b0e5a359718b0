//! Programs that ignore the proxy variables, and the names that they look up.

use std::io::Write;
use std::net::TcpListener;
use std::sync::Barrier;

use serde_json::{Value, json};

use super::server::{REMOTE, Server, read_request, reply};
use crate::embedding::Started;
use crate::everyday::odd_host::as_caller;
use crate::world::{DEVELOPER, Done, ROLES, World, checkout, text};

const CURL: &str = "curl -sSf --noproxy '*'";

/// Runs a script where the host knows `db.test` and `a.wild.test` as [`REMOTE`]. Also gives each
/// violation's target and advice.
pub fn with_names(world: &World, allowed: &[&str], script: &str) -> (Done, Value) {
    let hosts = format!("127.0.0.1 localhost\n{REMOTE} db.test a.wild.test\n");
    let setup = format!("mount --bind {} /etc/hosts", text(&world.write("../hosts", hosts)));
    let mut args = vec!["run", "--report", "../report.json"];
    args.extend(allowed.iter().flat_map(|host| ["--allow-host", host]));
    args.extend(["--", "sh", "-ec", script]);
    let done = world.run(&mut as_caller(world, &setup, &args), "");
    (done, denials(&serde_json::from_str(&world.read("../report.json")).unwrap()))
}

fn denials(report: &Value) -> Value {
    let violations = report["violations"].as_array().unwrap().iter();
    violations.map(|seen| json!([seen["target"], seen["allow"]["allow_hosts"]])).collect()
}

#[test]
fn every_role_reaches_an_allowed_address_and_no_other_port_of_it() {
    let world = World::new();
    let allowed = Server::hello(REMOTE);
    let other = Server::hello(REMOTE);
    let script = format!("{CURL} {}; ! {CURL} {}", allowed.host(), other.host());
    let more: [&[&str]; 3] = [&["--audit", "off"], &["--without", "seccomp"], &[]];
    for (role, more) in ROLES.into_iter().zip(more) {
        let flags = ["--allow-host", &allowed.host()];
        let (done, report) = world.report(role, &[&flags, more].concat(), &script);
        assert_eq!(done.ok(), "hello");
        assert_eq!(denials(&report), json!([[other.host(), other.host()]]));
        assert_eq!(report["violations"][0]["count"], 1);
    }
    assert!(other.heard().is_empty());
}

#[test]
fn a_name_is_reached_on_its_allowed_ports_alone() {
    let world = World::new();
    let servers = [Server::hello(REMOTE), Server::hello(REMOTE)];
    let [first, second] = servers.each_ref().map(Server::port);
    let allowed = [&format!("db.test:{first}"), "*.wild.test:*", "127.0.0.0/8:*"];
    let script = format!(
        "{CURL} DB.test.:{first} a.wild.test:{first} a.wild.test:{second}
         set -- $(getent hosts db.test); curl -sSf $1:{first}; ! {CURL} db.test:{second}"
    );
    let (done, denied) = with_names(&world, &allowed, &script);
    assert_eq!(done.ok(), "hello".repeat(4));
    let lacking = format!("db.test:{second}");
    assert_eq!(denied, json!([[lacking, lacking]]));
    assert_eq!(servers[1].heard().len(), 1);
}

#[test]
fn a_name_still_needs_its_private_address_granted() {
    let server = Server::hello(REMOTE);
    let name = format!("db.test:{}", server.port());
    let script = format!("! {CURL} {name}");
    let (done, denied) = with_names(&World::new(), &["*:*"], &script);
    done.exits(0);
    assert_eq!(denied, json!([[name, server.host()]]));
    assert!(server.heard().is_empty());
}

#[test]
fn a_denied_name_is_a_violation_with_no_grant_at_all() {
    let world = World::new();
    let script = "! curl -sS https://denied.test; python3 -c 'import socket
socket.getfqdn(); socket.getaddrinfo(socket.gethostname(), 1, socket.AF_INET6)
socket.getnameinfo((\"127.0.0.9\", 1), 0)'";
    for role in ROLES {
        let (done, report) = world.report(role, &[], script);
        done.exits(0).says("Could not resolve host").says("--allow-host denied.test");
        assert_eq!(denials(&report), json!([["denied.test", "denied.test"]]));
    }
    world.sh(DEVELOPER, &["--allow-host", "denied.test"], "getent hosts denied.test");
}

#[test]
fn only_an_allowed_name_that_is_connected_to_reaches_a_real_name_server() {
    let world = World::new();
    let server = checkout().join("tests/it/network/name_server.py");
    let setup = format!(
        "mount -t tmpfs -o mode=755 etc /etc; echo 'search .' > /etc/resolv.conf
         exec unshare --net /usr/bin/python3 {} \"$@\"",
        text(&server)
    );
    let script = "for to in denied.test/80 x.db.test/80 db.test/22 a.wild.test/80; do
                      echo > /dev/tcp/$to; done; getent hosts b.wild.test > /dev/null";
    let flags = ["--allow-host", "db.test", "--allow-host", "*.wild.test"];
    let args = [&["run"], &flags[..], &["--", "bash", "-c", script]].concat();
    assert_eq!(world.run(&mut as_caller(&world, &setup, &args), "").ok(), "a.wild.test");
}

#[test]
fn the_commands_own_server_can_have_the_same_port_before_and_after() {
    let server = Server::hello(REMOTE);
    let script = format!(
        r#"python3 -c 'import socket
def ask():
    remote = socket.create_connection(("db.test", {0}))
    remote.sendall(b"GET / HTTP/1.0\r\n\r\n")
    print(remote.makefile().read()[-5:])
    return remote
for _ in range(2):
    still_open = ask()
    with socket.create_server(("", {0})) as own:
        ask()
        with socket.create_connection(("127.0.0.1", {0})): own.accept()'"#,
        server.port()
    );
    let (done, denied) = with_names(&World::new(), &["db.test:*", &server.host()], &script);
    assert_eq!((done.ok(), denied), (["hello"; 4].join("\n"), json!([])));
}

#[test]
fn a_closed_port_refuses_the_connection_and_is_no_violation() {
    let closed = TcpListener::bind((REMOTE, 0)).unwrap().local_addr().unwrap().port();
    let script = format!("bash -c ': > /dev/tcp/{REMOTE}/{closed}'");
    let flags = ["--allow-host", &format!("{REMOTE}:*")];
    let (done, report) = World::new().report(DEVELOPER, &flags, &script);
    done.exits(1).says("Connection refused");
    assert_eq!(denials(&report), json!([]));
}

#[test]
fn two_hundred_connections_are_open_at_once_in_a_started_sandbox() {
    let all_open = Barrier::new(200);
    let server = Server::new(REMOTE, move |_, client| {
        all_open.wait();
        reply(client, "200 OK", b".");
    });
    let world = World::new();
    let host = server.host();
    let sandbox = Started::new(&world, &["--allow-host", &host]);
    let script = format!("{CURL} -Z --parallel-immediate --parallel-max 200 '{host}/[1-200]'");
    assert_eq!(sandbox.exec(&[], &script).ok(), ".".repeat(200));
    assert_eq!(server.heard().len(), 200);
    sandbox.exec(&[], "getent hosts denied.test").exits(2);
    world.cli(&["stop", &sandbox.1]).says("--allow-host denied.test");
}

#[test]
fn the_callers_proxy_carries_low_ports_ranges_and_a_server_that_speaks_first() {
    let upstream = Server::new(REMOTE, |_, mut client| {
        _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\ngreetings\n");
    });
    let mut world = World::new();
    world.set_env("https_proxy", format!("http://{}", upstream.host()));
    let flags = ["--allow-host", "git.invalid:22", "--allow-host", "192.0.2.0/24:22"];
    let script = "bash -c 'cat < /dev/tcp/git.invalid/22; cat < /dev/tcp/192.0.2.7/22
                           ! cat < /dev/tcp/192.0.2.7/23'";
    assert_eq!(world.sh(DEVELOPER, &flags, script), "greetings\ngreetings");
    let [name, address] = &upstream.heard()[..] else { panic!("{:?}", upstream.heard()) };
    assert!(name.starts_with("CONNECT git.invalid:22 "), "{name}");
    assert!(address.starts_with("CONNECT 192.0.2.7:22 "), "{address}");
}

#[test]
fn an_image_uses_the_sandboxs_resolver_and_not_its_own() {
    use crate::images::layout::Layout;

    let upstream = Server::new(REMOTE, |_, mut client| {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        read_request(client);
        reply(client, "200 OK", b"hello");
    });
    let mut world = World::new();
    world.set_env("https_proxy", format!("http://{}", upstream.host()));
    Layout(&world).image(&[&["etc/", "etc/resolv.conf -> ../run/gone"]]);
    world.write("client.c", CLIENT);
    world.host("cc -static -o client client.c");
    let image = ["run", "--image", Layout::REFERENCE, "--allow-host", "db.invalid:5432", "--"];
    let run = |name| world.cli(&[&image[..], &["./client", name, "5432"]].concat());
    assert!(run("db.invalid").ok().ends_with("hello"));
    run("other.invalid").exits(1).says("--allow-host other.invalid");
}

/// `client HOST PORT` prints the answer to a GET.
pub const CLIENT: &str = r#"
#include <netdb.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_ADDRCONFIG}, *to;
    if (getaddrinfo(argv[1], argv[2], &hints, &to)) return 1;
    int stream = socket(to->ai_family, SOCK_STREAM, 0);
    if (connect(stream, to->ai_addr, to->ai_addrlen)) return 2;
    write(stream, "GET / HTTP/1.0\r\n\r\n", 18);
    for (char byte; read(stream, &byte, 1) == 1;) write(1, &byte, 1);
}
"#;
