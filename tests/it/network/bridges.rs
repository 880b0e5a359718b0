use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use super::server::{LOCAL, Server};
use crate::world::{DEVELOPER, TESTER, World, soon};

#[test]
fn a_host_port_needs_no_proxy_and_opens_no_other() {
    let world = World::new();
    let granted = Server::hello(LOCAL);
    let other = Server::hello(LOCAL);
    for flags in [["--host-port", &granted.port()], ["--allow-host", &granted.host()]] {
        let curl = |server: &Server| format!("curl -sSf localhost:{}", server.port());
        assert_eq!(world.sh(TESTER, &flags, &curl(&granted)), "hello");
        assert!(!world.can(TESTER, &flags, &curl(&other)));
    }
}

#[test]
fn what_a_command_sends_just_before_it_ends_arrives() {
    let listener = TcpListener::bind((LOCAL, 0)).unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let reader = std::thread::spawn(move || {
        std::io::BufReader::new(listener.accept().unwrap().0).bytes().count()
    });
    let script = format!(
        r#"exec python3 -c 'import os, socket
s = socket.create_connection(("127.0.0.1", {port})); s.sendall(bytes(100_000)); os._exit(0)'"#
    );
    World::new().sh(DEVELOPER, &["--host-port", &port], &script);
    assert_eq!(reader.join().unwrap(), 100_000);
}

#[test]
fn a_published_server_answers_on_the_hosts_loopback_while_the_sandbox_lives() {
    let world = World::new();
    let port = TcpListener::bind((LOCAL, 0)).unwrap().local_addr().unwrap().port();
    // It answers only at the end of its input, which shows that a half-close is carried.
    let script = r#"python3 -c 'import socket
client = socket.create_server(("127.0.0.1", 8000)).accept()[0]
client.sendall(client.makefile("rb").read().upper())'"#;
    let flags = ["--publish", &format!("{port}:8000")];
    let running = world.spawn(&mut world.sandbox(DEVELOPER, &flags, script));
    let ask = || {
        let mut stream = TcpStream::connect((LOCAL, port))?;
        let mut answer = String::new();
        stream.write_all(b"hello")?;
        stream.shutdown(Shutdown::Write)?;
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    let answered = soon(|| ask().is_ok_and(|answer| answer == "HELLO"));
    running.finish("").exits(0);
    assert!(answered && ask().is_err());
}

#[test]
fn a_port_that_is_taken_stops_the_run_before_the_command() {
    let world = World::new();
    let taken = Server::hello(LOCAL);
    let done = world.cli(&["run", "--publish", &taken.port(), "--", "touch", "ran"]);
    done.exits(125).says(&format!("cannot publish on {}", taken.host()));
    assert!(!world.workspace.join("ran").exists());
}

#[test]
fn a_stream_goes_on_past_an_urgent_byte() {
    let world = World::new();
    let server = Server::hello(LOCAL);
    let client = format!(
        "import socket; s = socket.create_connection(('{LOCAL}', {})); s.send(b'GET /a'); \
         s.send(b'!', socket.MSG_OOB); s.send(b'b HTTP/1.0\\r\\n\\r\\n'); print(s.recv(12).decode())",
        server.port()
    );
    let script = format!("python3 -c \"{client}\"");
    assert_eq!(world.sh(DEVELOPER, &["--host-port", &server.port()], &script), "HTTP/1.0 200");
    assert!(server.heard()[0].starts_with("GET /ab "));
}

#[test]
fn port_0_is_a_free_port_that_is_printed_and_reported() {
    let world = World::new();
    let (done, report) = world.report(TESTER, &["--publish", "0:8000", "--publish", "0:8001"], ":");
    let [first, second] = [0, 1].map(|index| &report["published"][index]);
    done.exits(0).says(&format!("port 8001 is published at 127.0.0.1:{}\n", second["host"]));
    assert!(first["inside"] == 8000 && first["host"] != second["host"], "{report}");

    let flags = ["start", "--json", "--die-with-caller", "--publish", "0:8000"];
    let started = world.cli(&flags).json();
    assert_eq!(crate::embedding::running(&world), std::slice::from_ref(&started));
    let name = started["name"].as_str().unwrap();
    let server = ["exec", name, "--", "python3", "-m", "http.server", "-b", LOCAL, "8000"];
    let _server = world.spawn(&mut world.coldroom(&server));
    let curl = format!("curl -s {LOCAL}:{}/src/calc.py || true", started["published"][0]["host"]);
    let is_served = soon(|| world.host(&curl).contains("def add"));
    world.cli(&["stop", name]);
    assert!(is_served);
}
