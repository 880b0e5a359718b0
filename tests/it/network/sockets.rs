//! `--socket`.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

use crate::embedding::Started;
use crate::hoh::script::{Project, adds, each, qa};
use crate::world::{DEVELOPER, PLANNER, ROLES, TESTER, World, text};

/// A server for its owner alone. At the end of a client's input it answers with that client's uid.
fn serve(path: PathBuf) -> PathBuf {
    let listener = UnixListener::bind(&path).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            _ = client.read_to_end(&mut Vec::new());
            let peer = rustix::net::sockopt::socket_peercred(&client).unwrap();
            _ = write!(client, "{}", peer.uid.as_raw());
        }
    });
    path
}

fn ask(path: impl AsRef<Path>) -> String {
    format!(
        "python3 -c 'import socket; s = socket.socket(socket.AF_UNIX); s.connect({:?})
s.sendall(bytes(1 << 20)); s.shutdown(socket.SHUT_WR); print(s.makefile().read())'",
        path.as_ref()
    )
}

fn caller() -> String {
    rustix::process::getuid().as_raw().to_string()
}

#[test]
fn every_role_reaches_a_granted_socket_as_the_caller_and_nothing_beside_it() {
    let world = World::new();
    let granted = serve(world.root.join("outside/granted"));
    let other = serve(world.root.join("outside/other"));
    let flags = ["--socket", text(&granted)];
    for role in ROLES {
        let script = format!("! chmod 777 {} && {}", text(&granted), ask(&granted));
        assert_eq!(world.sh(role, &flags, &script), caller());
        let (done, _) = world.report(role, &flags, &ask(&other));
        done.exits(1).says("--socket");
        assert!(!world.can(role, &flags, &format!("cat {}", text(&world.canary))));
    }
    assert_eq!(granted.metadata().unwrap().mode() & 0o777, 0o600);
    for (path, status) in [(&granted, 0), (&other, 1)] {
        world.cli(&["explain", flags[0], flags[1], "--connect", text(path)]).exits(status);
    }
}

#[test]
fn a_socket_in_the_project_is_granted_by_a_file_and_stays_in_place() {
    let world = World::new();
    serve(world.workspace.join("db"));
    world.write("policy.toml", "sockets = ['db']");
    let flags = ["--policy", "policy.toml", "--workdir", "/app"];
    assert_eq!(world.sh(PLANNER, &flags, &ask("/app/db")), caller());
    let sandbox = Started::new(&world, &flags);
    assert_eq!(sandbox.exec(&[], &format!("! rm db && {}", ask("db"))).ok(), caller());
    world
        .run(&mut world.sandbox(TESTER, &flags, "true"), "")
        .exits(125)
        .says("outside the project");
}

#[test]
fn a_datagram_socket_is_granted_too() {
    let world = World::new();
    let path = world.root.join("outside/log");
    let server = UnixDatagram::bind(&path).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    let send =
        format!("socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b\"hi\", {path:?})");
    world.sh(DEVELOPER, &["--socket", text(&path)], &format!("python3 -c 'import socket; {send}'"));
    assert_eq!(server.recv(&mut [0; 9]).unwrap(), 2);
}

#[test]
fn what_cannot_be_granted_is_refused_with_the_cause() {
    let world = World::new();
    let stranger = World::new();
    let own = Started::new(&world, &[]);
    let foreign = Started::new(&stranger, &[]);
    symlink(serve(world.root.join("outside/real")), world.workspace.join("planted")).unwrap();
    for (path, cause) in [
        (world.root.join("missing"), "does not exist"),
        (world.canary.clone(), "not a Unix socket"),
        (world.root.join("outside"), "not a Unix socket"),
        (world.workspace.join("planted"), "a sandbox could have made"),
        (world.store.join(format!("sandboxes/{}/socket-2", own.1)), "overlaps the store"),
        (stranger.store.join(format!("sandboxes/{}/socket-2", foreign.1)), "started sandbox"),
    ] {
        world.cli(&["run", "--socket", text(&path), "--", "true"]).exits(125).says(cause);
    }
}

#[test]
fn a_socket_that_is_granted_as_a_file_is_warned_of() {
    let world = World::new();
    let socket = serve(world.root.join("outside/granted"));
    let socket = text(&socket);
    for flag in ["--ro", "--rw"] {
        world.cli(&["explain", flag, socket]).says(&format!("use `--socket {socket}`"));
        assert_eq!(world.cli(&["explain", flag, socket, "--socket", socket]).stderr, "");
    }
}

#[test]
fn a_hidden_check_gets_no_socket_and_an_ordinary_one_does() {
    let project = Project::new(1);
    let socket = serve(project.root.join("outside/granted"));
    let hidden = project.root.join("held");
    project.write(hidden.join("secret"), "");
    project.write("../agent/ask.sh", ask(&socket));
    let checks = format!(
        "sockets = [{socket:?}]\n\
         [[checks]]\nid = 'held'\nhidden = {hidden:?}\nrun = 'sh ../agent/ask.sh'\n\
         [[checks]]\nid = 'open'\nrun = 'sh ../agent/ask.sh'"
    );
    project.configure("loops = 1", &checks);
    project.tests(0, "true", qa([adds()], []));
    let summary = project.run_loops(&["--trust"]);
    assert_eq!(each(&summary["loops"], "reasons"), serde_json::json!([["checks failed: held"]]));
}
