//! Debian's registry with one image, behind proxies on loopback that add faults and tokens.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;
use tar::EntryType;

use crate::images::layout::{HERE, Layout, header};
use crate::world::{Running, World, soon};

/// Serves `team/app:v1` and `library/app:v1`.
pub struct Registry {
    host: String,
    /// Of the image's one layer, which is large enough to cut.
    pub layer: String,
    _process: Running,
}

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub body: String,
    head: Vec<String>,
}

pub enum Action {
    Pass,
    /// A status with any headers, and a body.
    Answer(String, String),
    /// Closes the connection with no answer.
    Drop,
    /// Passes this much of the body, and closes the connection.
    Cut(usize),
    /// Passes this much of the body, and waits for the client to leave.
    Stall(usize),
    /// Passes the request without its `Range`.
    IgnoreRange,
}

pub struct Proxy {
    pub host: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Registry {
    pub fn start(world: &World) -> Self {
        let host = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let config = json!({
            "version": "0.1", "http": {"addr": host},
            "log": {"level": "error", "accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": world.root.join("registry")}},
        });
        let config = world.write("../registry.yml", config.to_string());
        let process = world.spawn(world.command("docker-registry").arg("serve").arg(config));
        assert!(soon(|| TcpStream::connect(&host).is_ok()));

        let mut noise = vec![0; 200_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let mut tar = tar::Builder::new(Vec::new());
        tar.append(&header(EntryType::Regular, "noise", 0o644, 200_000), &noise[..]).unwrap();
        let layout = Layout(world);
        let layer = layout.gzipped(&tar.into_inner().unwrap());
        let digest = layer.0["digest"].as_str().unwrap().to_owned();
        layout.tag(layout.manifest(HERE, &[layer]));
        for name in ["team/app", "library/app"] {
            world.host(&format!(
                "skopeo --insecure-policy copy -q --dest-tls-verify=false oci:../oci:v1 \
                 docker://{host}/{name}:v1"
            ));
        }
        Self { host, layer: digest, _process: process }
    }

    /// `choose` also hears how often the same path was asked for before.
    pub fn behind(
        &self,
        choose: impl Fn(&Request, usize) -> Action + Send + Sync + 'static,
    ) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let seen = requests.clone();
        let choose = Arc::new(move |request: &Request| {
            let mut seen = seen.lock().unwrap();
            let earlier = seen.iter().filter(|earlier| earlier.path == request.path).count();
            seen.push(request.clone());
            choose(request, earlier)
        });
        let upstream = self.host.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let choose = choose.clone();
                let upstream = upstream.clone();
                thread::spawn(move || relay(client, &upstream, &*choose));
            }
        });
        Proxy { host, requests }
    }
}

impl Proxy {
    pub fn image(&self) -> String {
        format!("{}/team/app:v1", self.host)
    }

    /// The value of a header in each request whose path has `part`.
    pub fn saw(&self, part: &str, header: &str) -> Vec<String> {
        let requests = self.requests.lock().unwrap();
        let matching = requests.iter().filter(|request| request.path.contains(part));
        matching.map(|request| request.header(header).into()).collect()
    }
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        let mut values =
            self.head.iter().filter_map(|it| it.strip_prefix(name)?.strip_prefix(": "));
        values.next().unwrap_or_default()
    }

    /// Sends the client to this proxy's `/token`.
    pub fn challenge(&self) -> Action {
        let realm = format!("http://{}/token", self.header("host"));
        status(&format!("401 No\r\nwww-authenticate: Bearer realm=\"{realm}\",service=\"s\""))
    }
}

pub fn status(head: &str) -> Action {
    Action::Answer(head.into(), String::new())
}

fn relay(mut client: TcpStream, to: &str, choose: &dyn Fn(&Request) -> Action) -> io::Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    // Anything else is the attempt at TLS.
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return Ok(());
    }
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let path = head[0].split(' ').nth(1).unwrap().into();
    let mut request = Request { path, body: String::new(), head };
    let length = request.header("content-length").parse().unwrap_or(0);
    reader.by_ref().take(length).read_to_string(&mut request.body)?;

    let action = choose(&request);
    match &action {
        Action::Drop => return Ok(()),
        Action::Answer(head, body) => {
            let length = body.len();
            let end = format!("content-length: {length}\r\nconnection: close\r\n\r\n{body}");
            return write!(client, "HTTP/1.1 {head}\r\n{end}");
        }
        Action::IgnoreRange => request.head.retain(|line| !line.starts_with("range:")),
        _ => {}
    }
    let mut server = TcpStream::connect(to)?;
    write!(server, "{}\r\nconnection: close\r\n\r\n", request.head.join("\r\n"))?;
    let mut answer = Vec::new();
    server.read_to_end(&mut answer)?;
    if let Action::Cut(kept) | Action::Stall(kept) = action {
        let body = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
        answer.truncate(body + kept);
    }
    client.write_all(&answer)?;
    if matches!(action, Action::Stall(_)) {
        io::copy(&mut reader, &mut io::sink())?;
    }
    Ok(())
}
