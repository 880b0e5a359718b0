//! A server's options are the most that a container gets.

use std::io::Write;
use std::net::TcpListener;
use std::thread;

use crate::docker::fixture::{Server, shell, socket, world};
use crate::images::layout::layer;
use crate::world::{CANARY, World, text};

/// Whether a script succeeds in a container, which must start.
#[track_caller]
fn can(world: &World, flags: &str, script: &str) -> bool {
    let trial = format!("({script}) >&2 && echo true || echo false");
    world.host(&format!("docker run --rm {flags} base sh -c '{trial}'")).parse().unwrap()
}

/// A port of the host's loopback that answers each request with `served`.
pub fn serve_page() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            _ = std::io::Read::read(&mut stream, &mut [0; 4096]);
            _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nserved");
        }
    });
    port
}

#[test]
#[ignore]
fn what_asks_for_more_is_refused_by_name_or_left_out_with_a_warning() {
    const MORE: [(&str, &str); 7] = [
        ("--privileged", "Privileged"),
        ("--cap-add SYS_ADMIN", "SYS_ADMIN"),
        ("--pid host", "PidMode"),
        ("--network host", "host"),
        ("--security-opt seccomp=unconfined", "SecurityOpt"),
        ("--sysctl net.ipv4.ip_forward=1", "Sysctls"),
        ("--device /dev/kmsg", "/dev/kmsg"),
    ];
    let world = world();
    let look = "base sh -c 'grep -e Cap -e Seccomp: /proc/self/status; ls /dev'";
    let server = Server::start(&world, &[]);
    let usual = world.host(&format!("docker run --rm {look}"));
    for (flags, cause) in MORE {
        let done = shell(&world, &format!("docker run --rm {flags} {look}"));
        done.exits(125).says(cause).says("--docker-lenient");
    }
    shell(&world, "docker run --rm --cpu-shares 2 base true").exits(0).says("CpuShares");
    server.stop();

    let server = Server::start(&world, &["--docker-lenient"]);
    for (flags, cause) in MORE {
        assert_eq!(
            shell(&world, &format!("docker run --rm {flags} {look}")).says(cause).ok(),
            usual
        );
    }
    shell(&world, "docker run --rm -v /etc:/host base true").exits(125).says("not granted");
    server.stop().says("Privileged");
}

#[test]
#[ignore]
fn a_bind_has_its_grants_access_and_guards() {
    let world = world();
    world.write("secret", CANARY);
    world.write("deep/fixed", "");
    world.host("mkdir ../data empty spare; ln -s \"$PWD/../outside\" out; ln -s src in");
    let [app, data] = ["app", "data"].map(|name| text(&world.root.join(name)).to_owned());
    let guards = ["--hide", &format!("{app}/secret"), "--protect", &format!("{app}/deep/fixed")];
    let grants = ["--rw", &app, "--ro", &data, "--protect", &format!("{app}/empty")];
    let server = Server::start(&world, &[&grants[..], &guards[..]].concat());

    let whole = format!("-v {app}:/w");
    assert!(can(&world, &whole, "echo made > /w/src/new; mv /w/src/new /w/moved"));
    assert_eq!(world.read("moved"), "made\n");
    for denied in
        ["grep sings /w/secret", "echo > /w/deep/fixed", "mv /w/deep /w/away", "ls /w/out/"]
    {
        assert!(!can(&world, &whole, denied), "{denied}");
    }
    assert!(!can(&world, &format!("{whole}:ro"), "touch /w/other"));
    assert!(!can(&world, &format!("-v {app}/deep:/w"), "echo > /w/fixed"));
    assert!(can(&world, &format!("-v {app}/in:/w -v {data}:/d:ro"), "ls /w/calc.py /d"));
    for source in ["app/out", "app/secret", "app/deep/fixed", "data", "store", "outside", ""] {
        let run = format!("docker run --rm -v {}/{source}:/w base true", text(&world.root));
        shell(&world, &run).exits(125);
    }

    // The engine copies with the container's rights.
    world.host(&format!(
        "docker create --name idle {whole} base true; docker cp moved idle:/w/copy"
    ));
    shell(&world, "docker cp moved idle:/w/deep/fixed").exits(1);
    shell(&world, "docker cp -L idle:/w/out/canary taken").exits(1);
    assert!(!shell(&world, "docker cp idle:/w -; docker export idle").stdout.contains(CANARY));
    assert_eq!(world.read("copy") + &world.read("deep/fixed"), "made\n");
    for (member, is_free) in [
        ("spare -> x", true),
        ("empty -> x", false),
        ("empty", false),
        ("secret", false),
        ("deep/fixed -> x", false),
        ("deep/fixed/", false),
        ("taken = deep/fixed", false),
    ] {
        let (status, answer) =
            server.ask("PUT", "/containers/idle/archive?path=/w", layer(&[member]));
        assert_eq!(status == 200, is_free, "{member}: {answer}");
    }
    world
        .host("test -d empty -a ! -L empty -a -f deep/fixed -a ! -s deep/fixed; grep sings secret");
}

#[test]
#[ignore]
fn a_bind_is_looked_up_again_at_each_start() {
    let world = world();
    let _server = Server::start(&world, &["--rw", text(&world.workspace)]);
    world.host("docker run --name one -v \"$PWD/src:/w\" base ls /w/calc.py");
    world.host("mv src away; ln -s ../outside src");
    shell(&world, "docker start -a one").exits(1).says("not granted");
}

#[test]
#[ignore]
fn a_grant_of_the_sockets_directory_does_not_give_the_socket() {
    let mut world = world();
    let directory = world.root.join("run");
    world.host("mkdir ../run");
    let own = directory.join("docker.sock");
    std::os::unix::fs::symlink(&own, socket(&world)).unwrap();
    let words = ["serve", "--docker", text(&own), "--rw", text(&directory)];
    let _server = world.spawn(&mut world.coldroom(&words));
    assert!(crate::world::soon(|| own.exists()));
    world.set_env("DOCKER_HOST", format!("unix://{}", text(&own)));
    assert!(!can(&world, &format!("-v {}:/r", text(&directory)), "test -S /r/docker.sock"));
    assert!(can(&world, &format!("-v {}:/r", text(&directory)), "touch /r/new"));
}

#[test]
#[ignore]
fn containers_and_builds_reach_only_allowed_hosts_and_denials_are_audited() {
    let world = world();
    let [allowed, other] = [serve_page(), serve_page()];
    let server = Server::start(&world, &["--allow-host", &format!("127.0.0.1:{allowed}")]);
    let fetch = |port| format!("no_proxy= wget -qO- http://127.0.0.1:{port}/");
    assert!(can(&world, "", &fetch(allowed)));
    assert!(!can(&world, "", &fetch(other)));
    assert!(!can(&world, "--network none", &fetch(allowed)));
    world.host("docker network create --internal closed");
    assert!(!can(&world, "--network closed", &fetch(allowed)));
    for (port, code) in [(allowed, 0), (other, 1)] {
        world.write("Dockerfile", format!("FROM base\nRUN {}", fetch(port)));
        shell(&world, "docker build .").exits(code);
    }
    let said = server.stop().stderr;
    let (_, rest) = said.split_once("`coldroom audit ").unwrap();
    let audit = world.cli(&["audit", rest.split_once('`').unwrap().0]).ok();
    assert!(audit.contains(&format!("127.0.0.1:{other}")), "{audit}");
}

#[test]
#[ignore]
fn a_limit_holds_or_is_refused_and_the_servers_own_is_the_most() {
    let world = world();
    let _server = Server::start(&world, &["--pids", "40"]);
    let start = |count: u32| format!("sh -c \"for i in \\$(seq {count}); do sleep 60 & done\"");
    assert!(can(&world, "", &start(20)));
    assert!(!can(&world, "--pids-limit 10", &start(20)));
    assert!(!can(&world, "--pids-limit 500", &start(60)));

    let hog = "base sh -c 'head -c 80000000 /dev/zero | tail -c 80000000 | wc -c'";
    assert_eq!(world.host(&format!("docker run --rm {hog}")), "80000000");
    let limited = shell(&world, &format!("docker run --rm -m 32m {hog}"));
    assert!(!limited.stdout.contains("80000000"), "{limited:?}");
    assert!(limited.code != 125 || limited.stderr.contains("limit on memory"), "{limited:?}");
}

#[test]
#[ignore]
fn a_guard_that_could_not_hold_stops_the_server_and_every_repository_in_a_grant_is_guarded() {
    let world = world();
    let [socket, absent] = [socket(&world), world.workspace.join("absent")];
    for (guard, cause) in [
        (["--hide", "src"], "absolute paths"),
        (["--protect", "*.py"], "absolute paths"),
        (["--protect", text(&absent)], "no such file"),
    ] {
        let serve = ["serve", "--docker", text(&socket), "--rw", "."];
        world.cli(&[&serve[..], &guard].concat()).exits(125).says(cause);
    }
    let bare = ["run", "--no-project", "--ro", ".", "--hide", "src", "--", "true"];
    world.cli(&bare).says("with no project, `hide src` names nothing");

    world.host("git init -q deep/clone");
    let _server = Server::start(&world, &["--rw", "."]);
    assert!(can(&world, "-v $PWD/deep/clone:/w", "touch /w/.git/new"));
    assert!(!can(&world, "-v $PWD/deep/clone:/w", "touch /w/.git/hooks/pre-commit"));
}
