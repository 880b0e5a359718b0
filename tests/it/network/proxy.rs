use std::io::Write;
use std::net::TcpStream;
use std::sync::Barrier;

use super::server::{LOCAL, REMOTE, Server, read_request, reply};
use crate::world::{DEVELOPER, ROLES, World};

/// A plain request, and one in a tunnel.
const WAYS: [&str; 2] = ["curl -sSf --noproxy ''", "curl -sSf --noproxy '' --proxytunnel"];

#[test]
fn every_role_reaches_an_allowed_port_and_no_other() {
    let world = World::new();
    let allowed = Server::hello(REMOTE);
    let other = Server::hello(REMOTE);
    let flags = ["--allow-host", &allowed.host()];
    for role in ROLES {
        for curl in WAYS {
            assert_eq!(world.sh(role, &flags, &format!("{curl} {}", allowed.host())), "hello");
            assert!(!world.can(role, &flags, &format!("{curl} {}", other.host())));
        }
    }
    assert!(other.heard().is_empty());
}

#[test]
fn without_a_grant_of_its_address_nothing_is_reached() {
    let world = World::new();
    let server = Server::hello(REMOTE);
    let curl = format!("curl -sSf {}", server.host());
    assert!(!world.can(DEVELOPER, &[], &curl));
    assert!(!world.can(DEVELOPER, &["--allow-host", "*:*"], &format!("{curl} --noproxy '*'")));
    assert!(!world.can(DEVELOPER, &["--allow-host", "*:*"], &curl));
    assert!(server.heard().is_empty());
    assert!(world.can(DEVELOPER, &["--allow-host", "127.0.0.0/8:*"], &curl));
}

#[test]
fn a_refusal_is_recorded_and_tells_the_client_the_flag() {
    let world = World::new();
    let server = Server::hello(REMOTE);
    let host = server.host();
    let script = format!("curl -s {host}; curl -s {host}");
    let (done, report) = world.report(DEVELOPER, &["--allow-host", REMOTE], &script);
    assert!(done.ok().contains(&format!("--allow-host {host}")), "{done:?}");
    let violation = &report["violations"][0];
    assert_eq!((&violation["target"], &violation["count"]), (&host.into(), &2.into()));
    assert_eq!((&violation["op"], &violation["source"]), (&"connect".into(), &"proxy".into()));
}

#[test]
fn a_name_that_resolves_to_loopback_needs_that_address_granted() {
    let world = World::new();
    let server = Server::hello(LOCAL);
    let name = format!("localhost:{}", server.port());
    for curl in WAYS {
        let script = format!("{curl} LocalHost:{}", server.port());
        assert!(!world.can(DEVELOPER, &["--allow-host", &name], &script));
        let both = ["--allow-host", &name, "--allow-host", &server.host()];
        assert!(world.can(DEVELOPER, &both, &script));
    }
}

#[test]
fn a_request_arrives_whole_but_cannot_name_another_site() {
    let world = World::new();
    let server = Server::hello(REMOTE);
    let host = server.host();
    let script = format!("curl -sSf -H 'Host: other.test' -d words '{host}/a%20b?c=d'");
    world.sh(DEVELOPER, &["--allow-host", &host], &script);
    let heard = server.heard().concat();
    assert!(heard.starts_with("POST /a%20b?c=d ") && heard.ends_with("\r\n\r\nwords"), "{heard}");
    assert!(heard.contains(&format!("Host: {host}\r\n")) && !heard.contains("Proxy-"), "{heard}");
}

#[test]
fn a_download_that_is_cut_short_fails() {
    let cut = Server::new(REMOTE, |_, mut client| {
        _ = client.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
    });
    let script = format!("curl -sSf {}", cut.host());
    assert!(!World::new().can(DEVELOPER, &["--allow-host", &cut.host()], &script));
    assert_eq!(cut.heard().len(), 1);
}

#[test]
fn large_downloads_at_once_each_arrive_whole_and_a_cut_one_fails() {
    let world = World::new();
    world.host("for n in 1 2 3; do seq $n 3000000 > $n; done; sha256sum 1 2 3 > sums");
    let bodies = ["1", "2", "3"].map(|name| world.read(name));
    let server = Server::new(REMOTE, move |request, mut client| {
        let name = request.split([' ', '/']).nth(2).unwrap();
        let body = &bodies[name.parse().unwrap_or(1) - 1];
        let length = body.len() + usize::from(name == "cut");
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nX-Kept: yes\r\n\r\n");
        _ = client.write_all((head + body).as_bytes());
    });
    let flags = ["--allow-host", &server.host()];
    let host = server.host();
    for curl in WAYS {
        // The slow reader makes the proxy hold bytes back while it serves the others.
        let script = format!(
            "rm 1 2 3; {curl} {host}/1 | (sleep 0.3; cat > 1) & {curl} -D head -O {host}/2 -O {host}/3
             wait; sha256sum -c sums; grep -i 'x-kept: yes' head"
        );
        world.sh(DEVELOPER, &flags, &script);
        assert!(!world.can(DEVELOPER, &flags, &format!("{curl} -o /dev/null {host}/cut")));
    }
}

#[test]
fn two_hundred_connections_are_open_at_once() {
    let all_open = Barrier::new(200);
    let server = Server::new(REMOTE, move |_, client| {
        all_open.wait();
        reply(client, "200 OK", b".");
    });
    let world = World::new();
    let host = server.host();
    for curl in WAYS {
        let script = format!("{curl} -Z --parallel-immediate --parallel-max 200 '{host}/[1-200]'");
        assert_eq!(world.sh(DEVELOPER, &["--allow-host", &host], &script), ".".repeat(200));
    }
}

#[test]
fn the_callers_proxy_carries_allowed_names_and_its_login_stays_outside() {
    let upstream = Server::new(REMOTE, |request, mut client| {
        if request.starts_with("CONNECT") {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            read_request(client);
        }
        reply(client, "200 OK", b"hello");
    });
    let mut world = World::new();
    world.set_env("http_proxy", format!("http://me:made-up@{}", upstream.host()));
    let flags = ["--allow-host", "*.example.invalid"];
    for curl in WAYS {
        assert_eq!(world.sh(DEVELOPER, &flags, &format!("{curl} a.example.invalid/x")), "hello");
        assert!(!world.can(DEVELOPER, &flags, &format!("{curl} other.invalid")));
    }
    let [plain, tunnel] = &upstream.heard()[..] else { panic!("{:?}", upstream.heard()) };
    assert!(plain.starts_with("GET http://a.example.invalid/x "), "{plain}");
    assert!(tunnel.starts_with("CONNECT a.example.invalid:80 "), "{tunnel}");
    assert!([plain, tunnel].iter().all(|request| request.contains("Basic bWU6bWFkZS11cA==")));
    assert!(!world.sh(DEVELOPER, &flags, "env").contains("made-up"));
}

#[test]
fn a_proxy_that_cannot_be_used_is_not_bypassed() {
    let mut world = World::new();
    world.set_env("https_proxy", format!("socks5://{}", Server::hello(REMOTE).host()));
    world.cli(&["run", "--allow-host", "a.invalid", "--", "true"]).exits(125).says("socks5://");
}

const HANDSHAKE: &str = "GET http://HOST/chat HTTP/1.1\r\nHost: HOST\r\n\
    Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\r\n";

/// Switches protocols with its first words in the same packet, and then echoes.
fn switch(mut client: &TcpStream) {
    let head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
    _ = client.write_all(format!("{head}\r\n\r\nfirst ").as_bytes());
    _ = std::io::copy(&mut client.try_clone().unwrap(), &mut client);
}

/// All that the proxy gives a client that asks for an upgrade, and sends more if it has one.
fn upgrade(world: &World, host: &str) -> String {
    world.write("handshake", HANDSHAKE.replace("HOST", host));
    let script = r#"python3 -c 'import socket
s = socket.create_connection(("127.0.0.1", 3128)); s.sendall(open("handshake", "rb").read())
head = s.recv(4096)
if b" 101 " in head:
    s.sendall(b"second"); s.shutdown(socket.SHUT_WR); head += s.makefile("rb").read()
print(head.decode())'"#;
    world.sh(DEVELOPER, &["--allow-host", host], script)
}

#[test]
fn an_upgrade_passes_both_ways_and_none_happens_unasked() {
    let server = Server::new(REMOTE, |_, client| switch(client));
    let world = World::new();
    let host = server.host();
    let answer = upgrade(&world, &host);
    assert!(answer.contains("Upgrade: websocket") && answer.ends_with("first second"), "{answer}");
    let heard = &server.heard()[0];
    assert!(heard.contains("Connection: Upgrade\r\n") && heard.contains("Upgrade: websocket\r\n"));
    let answer = world.sh(DEVELOPER, &["--allow-host", &host], &format!("curl -si {host}"));
    assert!(answer.starts_with("HTTP/1.1 502"), "{answer}");
}

#[test]
fn the_callers_proxy_carries_an_upgrade_in_a_tunnel_and_is_never_upgraded_itself() {
    let upstream = Server::new(REMOTE, |request, mut client| {
        if request.starts_with("CONNECT open.invalid") {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            assert!(read_request(client).starts_with("GET /chat "));
            switch(client);
        } else {
            reply(client, "405 Method Not Allowed", b"");
        }
    });
    let mut world = World::new();
    world.set_env("http_proxy", format!("http://{}", upstream.host()));
    assert!(upgrade(&world, "open.invalid").ends_with("first second"));
    assert!(upgrade(&world, "shut.invalid").starts_with("HTTP/1.1 405"));
    let last = upstream.heard().pop().unwrap();
    assert!(last.starts_with("GET http://shut.invalid/") && !last.contains("Upgrade"), "{last}");
}
