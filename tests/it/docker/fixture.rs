//! A server, and a world in which Docker's client finds it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;

use crate::machines::fixture::busybox_image;
use crate::world::{Done, Running, World, soon, text, tool};

pub fn world() -> World {
    let mut world = World::new();
    furnish(&mut world);
    world
}

/// Puts Docker's client on the PATH, and the BusyBox image `base` in the store.
pub fn furnish(world: &mut World) {
    let tools = tool("docker");
    world.set_env("PATH", format!("{}/bin:/usr/sbin:/usr/bin:/sbin:/bin", text(&tools)));
    world.set_env("DOCKER_HOST", format!("unix://{}", text(&socket(world))));
    fs::create_dir(world.home.join(".docker")).unwrap();
    symlink(tools.join("compose-5"), world.home.join(".docker/cli-plugins")).unwrap();
    let image = busybox_image(world, &[]);
    world.cli(&["image", "tag", &image, "base"]).ok();
}

/// The flags that give a sandbox an engine and Docker's client, and then `more`.
pub fn own_flags(more: &[&str]) -> Vec<String> {
    let tools = tool("docker");
    let path = format!("PATH={}/bin:/usr/bin:/bin", text(&tools));
    let own = ["--docker", "--ro", text(&tools), "--env", &path];
    own.iter().chain(more).map(|word| word.to_string()).collect()
}

pub fn words(flags: &[String]) -> Vec<&str> {
    flags.iter().map(String::as_str).collect()
}

pub fn socket(world: &World) -> PathBuf {
    world.root.join("docker.sock")
}

/// Runs a script outside any sandbox.
pub fn shell(world: &World, script: &str) -> Done {
    world.run(world.command("sh").args(["-ec", script]), "")
}

/// `coldroom serve`, which is killed if the test ends first.
pub struct Server<'a> {
    world: &'a World,
    pub process: Running,
}

impl<'a> Server<'a> {
    #[track_caller]
    pub fn start(world: &'a World, flags: &[&str]) -> Self {
        let socket = socket(world);
        let words = [&["serve", "--docker", text(&socket)], flags].concat();
        let process = world.spawn(&mut world.coldroom(&words));
        if !soon(|| std::os::unix::net::UnixStream::connect(&socket).is_ok()) {
            process.signal(Signal::TERM);
            panic!("the server did not start: {:?}", process.finish(""));
        }
        Self { world, process }
    }

    /// Gives the status, and the body if that is JSON.
    pub fn ask(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> (u16, Value) {
        ask(self.world, &socket(self.world), method, path, body.as_ref())
    }

    #[track_caller]
    pub fn stop(self) -> Done {
        self.process.signal(Signal::TERM);
        self.process.finish("")
    }
}

pub fn ask(
    world: &World,
    socket: &std::path::Path,
    method: &str,
    path: &str,
    body: &[u8],
) -> (u16, Value) {
    let mut curl = world.command("curl");
    curl.args(["--silent", "--globoff", "--write-out", "\n%{http_code}", "--request", method]);
    curl.args(["--header", "Content-Type: application/json", "--data-binary", "@-"]);
    // The path of a socket in the store may be longer than an address holds.
    curl.current_dir(socket.parent().unwrap());
    curl.arg("--unix-socket").arg(socket.file_name().unwrap()).arg(format!("http://d{path}"));
    let done = world.run(&mut curl, body);
    let (body, status) = done.stdout.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), body.parse().unwrap_or_else(|_| body.into()))
}
