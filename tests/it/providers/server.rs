//! An HTTP server on loopback that hands each request to a mock.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub query: String,
    headers: BTreeMap<String, String>,
    /// A form is read as an object of strings.
    pub body: Value,
}

impl Request {
    /// An absent header is empty.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn bearer(&self) -> Option<&str> {
        self.header("authorization").strip_prefix("Bearer ")
    }

    pub fn betas(&self) -> Vec<&str> {
        self.header("anthropic-beta").split_terminator(',').map(str::trim).collect()
    }

    fn read(mut from: impl BufRead) -> io::Result<Self> {
        let mut lines = (&mut from).lines().map_while(Result::ok);
        let first = lines.next().unwrap_or_default();
        let target = first.split(' ').nth(1).ok_or(io::ErrorKind::InvalidData)?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let header = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        };
        let headers: BTreeMap<_, _> = lines.map_while(header).collect();
        let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
        let mut bytes = Vec::new();
        from.take(length).read_to_end(&mut bytes)?;
        if headers.get("content-encoding").is_some_and(|coding| coding == "zstd") {
            bytes = zstd::decode_all(&bytes[..])?;
        }
        let body = match headers.get("content-type") {
            Some(kind) if kind.contains("urlencoded") => {
                url::form_urlencoded::parse(&bytes).collect()
            }
            _ => serde_json::from_slice(&bytes).unwrap_or_default(),
        };
        Ok(Self { path: path.into(), query: query.into(), headers, body })
    }
}

pub struct Response {
    status: u16,
    headers: String,
    body: Vec<u8>,
}

impl Response {
    pub fn new(status: u16, kind: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: format!("content-type: {kind}\r\n"), body: body.into() }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, "application/json", body.to_string())
    }

    pub fn events(events: Vec<Value>) -> Self {
        let frame = |event: &Value| match (event.as_str(), event["type"].as_str()) {
            (Some(word), _) => format!("data: {word}\n\n"),
            (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
            _ => format!("data: {event}\n\n"),
        };
        Self::new(200, "text/event-stream", events.iter().map(frame).collect::<String>())
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    stopped: Arc<AtomicBool>,
}

impl Server {
    pub fn start(mock: impl Fn(&Request) -> Response + Send + 'static) -> Self {
        Self::counting(move |request, _| mock(request))
    }

    /// The mock is also told how many requests came before.
    pub fn counting(mock: impl Fn(&Request, usize) -> Response + Send + 'static) -> Self {
        Self::serving(|client| Ok(Box::new(client)), mock)
    }

    /// An HTTP proxy that answers every tunnel itself, as any of `hosts`. Gives its certificate too.
    pub fn as_hosts(
        hosts: &[&str],
        mock: impl Fn(&Request) -> Response + Send + 'static,
    ) -> (Self, String) {
        let names: Vec<String> = hosts.iter().map(|&host| host.into()).collect();
        let made = rcgen::generate_simple_self_signed(names).unwrap();
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        #[allow(deprecated, reason = "the crate is built with one provider")]
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.der().clone()], key.into());
        let config = Arc::new(config.unwrap());
        let open = move |mut client: TcpStream| {
            Request::read(BufReader::new(&client))?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            Ok(Box::new(rustls::StreamOwned::new(session, client)) as _)
        };
        let encoded = STANDARD.encode(made.cert.der());
        let pem = format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
        (Self::serving(open, move |request, _| mock(request)), pem)
    }

    fn serving(
        open: impl Fn(TcpStream) -> io::Result<Box<dyn Stream>> + Send + Sync + 'static,
        mock: impl Fn(&Request, usize) -> Response + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self { port, requests: Arc::default(), stopped: Arc::default() };
        let requests = server.requests.clone();
        let stopped = server.stopped.clone();
        thread::spawn(move || {
            let clients = listener.incoming().take_while(|_| !stopped.load(Ordering::Relaxed));
            let mock = Mutex::new(mock);
            // A client may open a connection long before it says anything.
            let serve = |client| -> io::Result<()> {
                let mut client = open(client)?;
                let request = Request::read(BufReader::new(&mut client))?;
                let mut requests = requests.lock().unwrap();
                let Response { status, headers, body } =
                    mock.lock().unwrap()(&request, requests.len());
                requests.push(request);
                let length = body.len();
                let head = format!("{headers}content-length: {length}\r\nconnection: close");
                write!(client, "HTTP/1.1 {status} X\r\n{head}\r\n\r\n")?;
                client.write_all(&body)?;
                client.flush()
            };
            thread::scope(|scope| {
                for client in clients.flatten() {
                    scope.spawn(|| serve(client));
                }
            });
        });
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
