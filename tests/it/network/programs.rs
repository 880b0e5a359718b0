//! Real programs that know nothing of a proxy, against real servers.

use std::net::TcpListener;

use serde_json::json;

use super::direct::{CLIENT, with_names};
use super::server::{REMOTE, Server};
use crate::world::{DEVELOPER, World, soon, text};

/// Runs `CLIENT NAME PORT`, which must reach an allowed name and be denied another.
#[track_caller]
fn resolves(world: &World, client: &str) {
    let server = Server::hello(REMOTE);
    let port = server.port();
    let script = format!("{client} db.test {port}; ! {client} a.wild.test {port}");
    let (done, denied) = with_names(world, &[&format!("db.test:{port}"), &server.host()], &script);
    assert!(done.ok().ends_with("hello"), "{done:?}");
    assert_eq!(denied, json!([["a.wild.test", "a.wild.test"]]));
}

mod needs_clients {
    use super::*;

    fn free_port() -> u16 {
        TcpListener::bind((REMOTE, 0)).unwrap().local_addr().unwrap().port()
    }

    #[test]
    #[ignore = "needs sshd"]
    fn ssh_logs_in_by_name_and_by_address() {
        let world = World::new();
        let port = free_port();
        let home = text(&world.workspace);
        world.write("passwd", format!("me:x:4242:4242::{home}:/bin/sh\n"));
        // Outside, the test's own uid may have no name.
        let keys = "for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done";
        world.sh(DEVELOPER, &[], keys);
        let sshd = format!(
            "mount --bind passwd /etc/passwd
             exec setpriv --ambient-caps=-all --inh-caps=-all /usr/sbin/sshd -D -e -f /dev/null \
                 -h {home}/host -o ListenAddress={REMOTE}:{port} -o PidFile=none \
                 -o AuthorizedKeysFile=user.pub -o StrictModes=no"
        );
        let mut command = world.command("unshare");
        command.args(["--map-user=4242", "--map-group=4242", "--keep-caps", "--mount"]);
        let _sshd = world.spawn(command.args(["sh", "-ec", &sshd]));
        assert!(soon(|| std::net::TcpStream::connect((REMOTE, port)).is_ok()));

        let ssh = format!("ssh -i user -o StrictHostKeyChecking=no -p {port} -l me");
        let script = format!(
            "{ssh} db.test echo by name; {ssh} {REMOTE} head -c 20000000 /dev/zero | wc -c
             ! {ssh} a.wild.test true"
        );
        let allowed = [&format!("db.test:{port}"), &format!("{REMOTE}:{port}")];
        let (done, denied) = with_names(&world, &allowed.map(String::as_str), &script);
        assert_eq!(done.ok(), "by name\n20000000");
        assert_eq!(denied, json!([["a.wild.test", "a.wild.test"]]));
    }

    #[test]
    #[ignore = "needs redis"]
    fn redis_cli_reaches_its_server_by_name_and_by_socket() {
        let world = World::new();
        let port = free_port().to_string();
        let socket = world.root.join("outside/redis");
        let mut server = world.command("redis-server");
        server.args(["--bind", REMOTE, "--port", &port, "--protected-mode", "no"]);
        let _server = world.spawn(server.args(["--unixsocket", text(&socket)]));
        assert!(soon(|| std::os::unix::net::UnixStream::connect(&socket).is_ok()));

        let script = format!("redis-cli -h db.test -p {port} set key value");
        let (done, denied) = with_names(&world, &["db.test:*", "127.0.0.0/8:*"], &script);
        assert_eq!((done.ok().as_str(), denied), ("OK", json!([])));
        let script = format!("redis-cli -s {} get key", text(&socket));
        assert_eq!(world.sh(DEVELOPER, &["--socket", text(&socket)], &script), "value");
    }

    /// It turns away a client of any other uid than its own and root's.
    #[test]
    #[ignore = "needs ssh-agent"]
    fn ssh_agent_takes_the_command_for_the_caller() {
        let world = World::new();
        let socket = world.root.join("outside/agent");
        let _agent = world.spawn(world.command("ssh-agent").args(["-D", "-a", text(&socket)]));
        assert!(soon(|| std::os::unix::net::UnixStream::connect(&socket).is_ok()));
        let script = format!(
            "export SSH_AUTH_SOCK={}
             ssh-keygen -q -t ed25519 -N '' -C made-up -f key; ssh-add key; ssh-add -l",
            text(&socket)
        );
        assert!(world.sh(DEVELOPER, &["--socket", text(&socket)], &script).contains("made-up"));
    }

    #[test]
    #[ignore = "needs musl"]
    fn musl_resolves() {
        let world = World::new();
        world.write("client.c", CLIENT);
        world.host("musl-gcc -static -o client client.c");
        resolves(&world, "./client");
    }
}

mod needs_node {
    use super::*;

    #[test]
    #[ignore = "needs node"]
    fn fetch_and_c_ares_work_with_no_proxy() {
        let world = World::new();
        world.write(
            "client.mjs",
            "import dns from 'node:dns/promises';
             const [name, port] = process.argv.slice(2);
             const [address] = await dns.resolve4(name);
             if ((await dns.reverse(address))[0] != name) process.exit(1);
             await dns.resolve4('localhost');
             console.log(await (await fetch(`http://${name}:${port}`)).text());",
        );
        resolves(&world, "env -u NODE_USE_ENV_PROXY node client.mjs");
    }
}

mod needs_go {
    use super::*;

    #[test]
    #[ignore = "needs go"]
    fn its_own_resolver_works() {
        let world = World::new();
        world.write(
            "client.go",
            r#"package main
            import ("io"; "net"; "os")
            func main() {
                stream, err := net.Dial("tcp", os.Args[1] + ":" + os.Args[2])
                if err != nil { os.Exit(1) }
                io.WriteString(stream, "GET / HTTP/1.0\r\n\r\n")
                io.Copy(os.Stdout, stream)
            }"#,
        );
        world.host("CGO_ENABLED=0 go build -o client client.go");
        resolves(&world, "./client");
    }
}
