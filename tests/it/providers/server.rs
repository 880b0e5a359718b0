//! An HTTP server on loopback that hands each request to a mock.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub query: String,
    headers: BTreeMap<String, String>,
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
        let body = serde_json::from_reader(from.take(length)).unwrap_or_default();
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
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self { port, requests: Arc::default(), stopped: Arc::default() };
        let requests = server.requests.clone();
        let stopped = server.stopped.clone();
        thread::spawn(move || {
            let clients = listener.incoming().take_while(|_| !stopped.load(Ordering::Relaxed));
            for mut client in clients.flatten() {
                let Ok(request) = Request::read(BufReader::new(&client)) else { continue };
                let mut requests = requests.lock().unwrap();
                let Response { status, headers, body } = mock(&request, requests.len());
                requests.push(request);
                let length = body.len();
                let head = format!("{headers}content-length: {length}\r\nconnection: close");
                _ = write!(client, "HTTP/1.1 {status} X\r\n{head}\r\n\r\n");
                _ = client.write_all(&body);
            }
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
