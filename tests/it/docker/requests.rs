//! Requests that no well-behaved client sends, and the server's own life.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use serde_json::json;

use super::fixture::{Server, socket};
use crate::world::{World, text};

#[test]
fn the_socket_is_private_is_not_taken_over_and_goes_with_the_server() {
    let world = World::new();
    let path = socket(&world);
    let server = Server::start(&world, &[]);
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    world.cli(&["serve", "--docker", text(&path)]).exits(125).says("is listening");
    assert_eq!(server.ask("GET", "/_ping", ""), (200, json!("OK")));
    server.stop().exits(0);
    assert!(!path.exists());

    fs::write(&path, "mine").unwrap();
    world.cli(&["serve", "--docker", text(&path)]).exits(125).says("is no socket");
    assert_eq!(world.read(&path), "mine");
    world.cli(&["serve", "--docker", &"long".repeat(30)]).exits(125).says("107 bytes");
}

#[test]
fn a_bad_request_gets_an_error_in_dockers_format() {
    let world = World::new();
    let server = Server::start(&world, &[]);
    let large = format!(r#"{{"Image": "{}"}}"#, "a".repeat(3 << 20));
    let deep = "[".repeat(100_000);
    for (method, path, body, status, cause) in [
        ("POST", "/containers/create", "{", 400, "JSON"),
        ("POST", "/containers/create", &deep, 400, "JSON"),
        ("POST", "/containers/create", &large, 413, "at most"),
        ("POST", "/containers/create", r#"{"Image": "absent"}"#, 404, "No such image"),
        ("POST", "/containers/create", r#"{"Image": "oci:/etc"}"#, 400, "invalid reference"),
        ("POST", "/volumes/create", r#"{"Name": "../up"}"#, 400, "invalid volume name"),
        ("GET", "/containers/json?filters={%22colour%22:[%22red%22]}", "", 400, "colour"),
        ("GET", "/containers/none/json", "", 404, "No such container"),
        ("GET", "/v9.99/info", "", 400, "1.47"),
        ("POST", "/images/create?fromImage=moby/buildkit", "", 501, "DOCKER_BUILDKIT=0"),
        ("GET", "/plugins", "", 501, "GET /plugins"),
        ("POST", "/images/load", "no archive", 400, "archive"),
    ] {
        let (found, answer) = server.ask(method, path, body);
        let message = answer["message"].as_str().unwrap_or_default();
        assert!(found == status && message.contains(cause), "{method} {path}: {found} {answer}");
    }

    let mut stream = UnixStream::connect(socket(&world)).unwrap();
    // The server may close before it has read all.
    _ = write!(stream, "GET /_ping HTTP/1.1\r\nLong: {}\r\n\r\n", "a".repeat(1 << 20));
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
    assert_eq!(server.ask("GET", "/_ping", "").0, 200);
}

#[test]
fn a_named_volume_of_format_1_opens_and_a_later_one_is_refused() {
    let world = World::new();
    let server = Server::start(&world, &[]);
    let record = world.store.join("volumes/kept/volume.json");
    world.write(world.store.join("volumes/kept/data/file"), "");
    let stored = r#"{"version": 1, "created": "2026-12-31T07:00:00Z", "labels": {"a": "b"}}"#;
    world.write(&record, stored);
    let (status, volume) = server.ask("GET", "/volumes/kept", "");
    assert_eq!((status, &volume["Labels"]), (200, &json!({"a": "b"})));
    world.write(&record, stored.replace(": 1,", ": 99,"));
    let (status, answer) = server.ask("GET", "/volumes/kept", "");
    assert!(status >= 400 && answer["message"].as_str().unwrap().contains("99"), "{answer}");
}
