//! Pulls from registries on loopback: a scripted one with tokens, and Debian's.

mod faults;
mod logins;
mod proxy;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use serde_json::json;

use super::layout::{Layout, digest};
use super::{paths, pull};
use crate::world::{Done, World};

/// `me:made-up`, in base64.
const LOGIN: &str = "bWU6bWFkZS11cA==";

/// Pulls into a new store, so that every blob is fetched.
fn pull_afresh(world: &World, name: &str) -> Done {
    let store = world.root.join(format!("store-{}", fastrand::u64(..)));
    world.run(world.coldroom(&["image", "pull", name]).env("COLDROOM_STORE", store), "")
}

/// Serves on a free port until the tests end. `answer` gets a request's path and `Authorization`,
/// and gives the status with any headers, and the body.
fn serve(answer: impl Fn(&str, &str, &str) -> (String, Vec<u8>) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let own = host.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut first = [0];
            // Anything but a GET is the attempt at TLS.
            if stream.peek(&mut first).is_err() || first != *b"G" {
                continue;
            }
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let login = lines.iter().find_map(|line| line.strip_prefix("authorization: "));
            let (head, body) =
                answer(&own, lines[0].split(' ').nth(1).unwrap(), login.unwrap_or(""));
            let length = body.len();
            let head =
                format!("HTTP/1.1 {head}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n");
            _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    host
}

#[test]
fn a_token_is_fetched_with_the_saved_login_and_kept_from_other_hosts() {
    let world = World::new();
    let manifest = Layout(&world).image(&[&["a"]]);
    let blobs = world.root.join("oci/blobs/sha256");
    let storage = serve(move |_, path, login| match login {
        "" => ("200 OK".into(), fs::read(blobs.join(&path[1..])).unwrap()),
        _ => ("400 A secret came along".into(), Vec::new()),
    });
    let top = world.workspace.join(Layout::path(&manifest));
    let served = top.clone();
    let host = serve(move |own, path, login| {
        let challenge =
            format!("www-authenticate: Bearer realm=\"http://{own}/token\",service=\"s\"");
        let (head, body) = match path.split_once("/blobs/sha256:") {
            _ if path == "/token?scope=repository%3Aapp%3Apull&service=s"
                && login.ends_with(LOGIN) =>
            {
                ("200 OK".into(), br#"{"token": "t"}"#.to_vec())
            }
            _ if login != "Bearer t" => (format!("401 No\r\n{challenge}"), Vec::new()),
            Some((_, hex)) => {
                (format!("307 Moved\r\nlocation: http://{storage}/{hex}"), Vec::new())
            }
            None => {
                fs::read(&served).map_or(("404 No".into(), Vec::new()), |it| ("200 OK".into(), it))
            }
        };
        (head, body)
    });
    let name = format!("{host}/app:v1");
    world.cli(&["image", "pull", &name]).exits(125).says("401").says("log in");
    let logins = json!({"auths": {&host: {"auth": LOGIN}}});
    world.write(world.home.join(".docker/config.json"), format!("\u{feff}{logins}\r\n"));
    assert_eq!(paths(&world, &pull(&world, &name)), "a");

    let pinned = |digest: &str| world.cli(&["image", "pull", &format!("{host}/app@{digest}")]);
    pinned(manifest["digest"].as_str().unwrap()).ok();
    pinned(&digest("another")).exits(125).says("wrong digest");
    fs::remove_file(top).unwrap();
    world.cli(&["image", "pull", &name]).exits(125).says("404");
}

mod needs_registry {
    use std::net::TcpStream;

    use super::super::inspect;
    use super::*;
    use crate::world::{TESTER, soon, text, tool};

    /// Every entry with its kind, target and links; each file's time and hash. Setuid and setgid
    /// are masked, and /dev left out, since Coldroom drops them on purpose.
    const DESCRIBE: &str = r"find . -mindepth 1 ! -path './dev/*' -printf '%p %y %l %n %T@ 000%m\n' |
        sed -E 's/\.[0-9]+ [0-9]*[0246]([0-7]{3})$/ \1/' | LC_ALL=C sort
        find . -type f ! -path './dev/*' -exec md5sum {} + | LC_ALL=C sort";

    #[test]
    #[ignore]
    fn a_debootstrap_image_from_debians_registry_equals_umocis_unpacking_and_runs_a_tester() {
        let mut world = World::new();
        world.set_env("REGISTRY_AUTH_FILE", world.root.join("auth.json"));
        let host = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        world.host(
            r#"perl -e 'print "me:", crypt("made-up", q($2b$04$) . "." x 22), "\n"' > ../users"#,
        );
        let config = json!({
            "version": "0.1", "log": {"level": "error"}, "http": {"addr": host},
            "storage": {"filesystem": {"rootdirectory": world.root.join("registry")}},
            "auth": {"htpasswd": {"realm": "test", "path": world.root.join("users")}},
        });
        let mut command = world.command("docker-registry");
        // It would take this variable for one of its own settings.
        command
            .env_remove("REGISTRY_AUTH_FILE")
            .arg("serve")
            .arg(world.write("../registry.yml", config.to_string()));
        let registry = world.spawn(&mut command);
        assert!(soon(|| TcpStream::connect(&host).is_ok()));

        let layout = tool("registry").join("debian");
        let name = format!("{host}/debian:12");
        let layout = format!("{}:latest", text(&layout));
        world.host(&format!(
            "skopeo --insecure-policy copy -q --dest-tls-verify=false --dest-creds me:made-up \
             --format v2s2 oci:{layout} docker://{name}"
        ));
        world.cli(&["image", "pull", &name]).exits(125).says("401");
        world.host(&format!("skopeo login --tls-verify=false -u me -p made-up {host}"));
        let image = pull(&world, &name);

        world.host(&format!("umoci unpack --rootless --image {layout} ../bundle"));
        let theirs = world.host(&format!("cd ../bundle/rootfs; {DESCRIBE}"));
        let ours = inspect(&world, &image, DESCRIBE);
        assert!(ours.lines().count() > 5000);
        assert_eq!(ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs), None);
        assert_eq!(ours.len(), theirs.len());

        drop(registry);
        let script =
            "test ! -e /usr/bin/gcc; test -f src/calc.py; test ! -w src/calc.py; dpkg --version";
        let (done, report) = world.report(TESTER, &["--image", &name], script);
        assert!(done.ok().starts_with("Debian") && report["verdict"] == "pass");
    }

    #[test]
    #[ignore]
    fn skopeos_archives_unpack_like_their_layout() {
        let world = World::new();
        Layout(&world).image(&[&["a", "b"], &[".wh.a", "c"]]);
        for archive in ["oci-archive:../o.tar:v1", "docker-archive:../d.tar:app:v1"] {
            world.host(&format!("skopeo --insecure-policy copy -q oci:../oci:v1 {archive}"));
            assert_eq!(paths(&world, &pull(&world, archive)), "b c");
        }
        world.cli(&["image", "pull", "docker-archive:../d.tar:app:v2"]).exits(125).says("app:v1");
        world.host("sed -i s/GREETING/greeting/ ../d.tar");
        world.cli(&["image", "pull", "docker-archive:../d.tar"]).exits(125).says("wrong digest");
    }
}
