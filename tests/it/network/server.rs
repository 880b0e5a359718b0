//! A loopback web server that remembers what it was asked.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Server {
    pub address: SocketAddr,
    heard: Arc<Mutex<Vec<String>>>,
}

/// Inside a sandbox nothing listens here, so only a grant leads to it.
pub const REMOTE: &str = "127.0.0.2";
pub const LOCAL: &str = "127.0.0.1";

impl Server {
    /// `answer` is given the head and body of each connection's first request.
    pub fn new(ip: &str, answer: impl Fn(&str, &TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let server = Self { address: listener.local_addr().unwrap(), heard: Arc::default() };
        let heard = server.heard.clone();
        let answer = Arc::new(answer);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let heard = heard.clone();
                let answer = answer.clone();
                thread::spawn(move || {
                    let request = read_request(&client);
                    heard.lock().unwrap().push(request.clone());
                    answer(&request, &client);
                });
            }
        });
        server
    }

    pub fn hello(ip: &str) -> Self {
        Self::new(ip, |_, client| reply(client, "200 OK", b"hello"))
    }

    pub fn files(ip: &str, folder: PathBuf) -> Self {
        Self::new(ip, move |request, client| {
            let path = request.split([' ', '?']).nth(1).unwrap_or("/");
            // A proxy is sent the whole URL.
            let path = path.trim_start_matches("http://").split_once('/').unwrap_or_default().1;
            match fs::read(folder.join(path)) {
                Ok(file) => reply(client, "200 OK", &file),
                Err(_) => reply(client, "404 Not Found", b""),
            }
        })
    }

    pub fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }

    pub fn host(&self) -> String {
        self.address.to_string()
    }

    pub fn port(&self) -> String {
        self.address.port().to_string()
    }
}

pub fn read_request(client: &TcpStream) -> String {
    let mut client = BufReader::new(client);
    let mut text = String::new();
    while client.read_line(&mut text).is_ok_and(|length| length > 2) {}
    let head = text.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    _ = client.take(length.map_or(0, |length| length.parse().unwrap())).read_to_string(&mut text);
    text
}

pub fn reply(mut client: &TcpStream, status: &str, body: &[u8]) {
    let head = format!("HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
    _ = client.write_all(&[head.as_bytes(), body].concat());
}
