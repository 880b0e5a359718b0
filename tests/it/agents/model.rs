//! A scripted model server. It proves the plumbing, and says nothing of any model's quality.
//!
//! It rejects what `services` says that the real ones do, and a rejection fails the test.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::protocols::{self, Content};
use super::services::{Rejection, Service};

#[derive(Clone)]
pub struct Request {
    pub time: Instant,
    /// The request line and the headers.
    pub head: String,
    pub body: Value,
}

#[derive(Clone)]
pub enum Step {
    Say(String),
    /// Calls whichever tool is the CLI's shell.
    Shell(String),
    /// The same several times, in one reply.
    Shells(Vec<String>),
    /// Calls the tool whose name ends like one of these.
    Call(&'static [&'static str], Value),
    /// A status, more headers, and the error's code.
    Refuse(u16, &'static str, &'static str),
    /// Half a reply, and then the connection breaks.
    Cut,
    /// Half a reply, and then a clean end.
    EndEarly,
    /// Half a reply, and then nothing.
    Stall,
}

pub struct Model {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    rejections: Arc<Mutex<Vec<Rejection>>>,
    stopped: Arc<AtomicBool>,
}

impl Model {
    /// Answers each role by its steps, and repeats the last. A role is known by its model's name.
    pub fn start(script: impl Fn(&str) -> Vec<Step> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let model = Self {
            port,
            requests: Arc::default(),
            rejections: Arc::default(),
            stopped: Arc::default(),
        };
        let requests = model.requests.clone();
        let rejections = model.rejections.clone();
        let stopped = model.stopped.clone();
        let choose = Arc::new(move |request: &Request| {
            let mut requests = requests.lock().unwrap();
            let turn = requests.iter().filter(|earlier| earlier.role() == request.role()).count();
            requests.push(request.clone());
            let steps = script(request.role());
            (turn, steps[turn.min(steps.len() - 1)].clone())
        });
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !stopped.load(Ordering::Relaxed)) {
                let choose = choose.clone();
                let rejections = rejections.clone();
                thread::spawn(move || serve(client?, &*choose, &rejections));
            }
        });
        model
    }

    /// The rejections since the last call, for a test that expects some.
    pub fn take_rejections(&self) -> Vec<Rejection> {
        std::mem::take(&mut self.rejections.lock().unwrap())
    }

    /// The requests that were not rejected.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// All that a role has sent, as JSON text.
    pub fn heard(&self, role: &str) -> String {
        let requests = self.requests().into_iter().filter(|request| request.role() == role);
        requests.map(|request| request.body.to_string()).collect()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        _ = TcpStream::connect(("127.0.0.1", self.port));
        // A CLI may get past a rejection by asking for less.
        let rejections = self.take_rejections();
        assert!(thread::panicking() || rejections.is_empty(), "{rejections:?}");
    }
}

impl Request {
    pub fn path(&self) -> &str {
        self.head.split([' ', '?']).nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        Some(headers.find(|(found, _)| found.eq_ignore_ascii_case(name))?.1.trim())
    }

    /// The model's name, or a path that holds it.
    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or(self.path())
    }

    /// The base64 data of what the service would take for images.
    pub fn images(&self) -> Vec<&str> {
        Service::at(self.path()).unwrap().images(&self.body)
    }

    pub fn role(&self) -> &'static str {
        let model = self.model();
        crate::world::ROLES.into_iter().find(|role| model.contains(role)).unwrap_or("none")
    }

    fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && from.read_line(&mut head)? > 0 {}
        let lower = head.to_lowercase();
        let length = lower.lines().find_map(|line| line.strip_prefix("content-length: "));
        let body = serde_json::from_reader(from.take(length.map_or(0, |n| n.parse().unwrap())))?;
        Ok(Self { time: Instant::now(), head, body })
    }

    fn call(&self, id: String, names: &[&str], arguments: impl Fn(&str) -> Value) -> Content {
        let mut tools = Vec::new();
        list_tools(&self.body["tools"], None, &mut tools);
        list_tools(&self.body["input"], None, &mut tools);
        let sought = |name: &&str| tools.iter().find(|(_, tool)| tool.ends_with(name)).cloned();
        let (namespace, name) = names.iter().find_map(sought).unwrap_or_else(|| {
            eprintln!("no {names:?} among {tools:?}");
            (None, names[0].into())
        });
        Content::Call { id, namespace, arguments: arguments(&name), name }
    }
}

fn list_tools(list: &Value, namespace: Option<&str>, tools: &mut Vec<(Option<String>, String)>) {
    for tool in list.as_array().into_iter().flatten() {
        let name = tool.get("function").unwrap_or(tool)["name"].as_str();
        match tool.get("tools").or(tool.get("functionDeclarations")) {
            Some(inner) => list_tools(inner, name, tools),
            None => tools.extend(name.map(|name| (namespace.map(Into::into), name.into()))),
        }
    }
}

fn serve(
    mut client: TcpStream,
    choose: &dyn Fn(&Request) -> (usize, Step),
    rejections: &Mutex<Vec<Rejection>>,
) -> io::Result<()> {
    let request = Request::read(&mut BufReader::new(&client))?;
    let Some(service) = Service::at(request.path()) else {
        return refuse(client, 404, "", "not_found");
    };
    if let Err(rejection) = service.check(&request) {
        eprintln!("{} was rejected: {rejection:?}", request.path());
        rejections.lock().unwrap().push(rejection.clone());
        return send_error(client, rejection.status, "", &service.error(&rejection));
    }
    let (turn, step) = choose(&request);
    let id = format!("call_{turn}");
    let shell = |id: String, script: &String| {
        request.call(id, &["exec_command", "shell_command", "Bash", "bash"], |name| {
            serde_json::json!({if name == "exec_command" { "cmd" } else { "command" }: script})
        })
    };
    let contents = match &step {
        Step::Refuse(status, headers, code) => return refuse(client, *status, headers, code),
        Step::Say(text) => vec![Content::Text(text.clone())],
        Step::Call(names, arguments) => vec![request.call(id, names, |_| arguments.clone())],
        Step::Shell(script) => vec![shell(id, script)],
        Step::Shells(scripts) => {
            scripts.iter().zip(0..).map(|(script, n)| shell(format!("{id}_{n}"), script)).collect()
        }
        Step::Cut | Step::EndEarly | Step::Stall => {
            vec![Content::Text(r#"{"summary": "half"}"#.into())]
        }
    };
    let (begun, ending) = protocols::reply(&request, service, &contents);
    let head = "content-type: text/event-stream\r\ntransfer-encoding: chunked\r\nconnection: close";
    write!(client, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{:x}\r\n{begun}\r\n", begun.len())?;
    match step {
        Step::Cut => Ok(()),
        Step::EndEarly => write!(client, "0\r\n\r\n"),
        Step::Stall => {
            client.set_read_timeout(Some(Duration::from_secs(120)))?;
            client.read(&mut [0]).map(drop)
        }
        _ => write!(client, "{:x}\r\n{ending}\r\n0\r\n\r\n", ending.len()),
    }
}

fn refuse(client: TcpStream, status: u16, headers: &str, code: &str) -> io::Result<()> {
    let body = serde_json::json!({"error": {"type": code, "message": "scripted"}});
    send_error(client, status, headers, &body)
}

fn send_error(mut client: TcpStream, status: u16, headers: &str, body: &Value) -> io::Result<()> {
    let body = body.to_string();
    let length = body.len();
    let head = format!("{headers}content-type: application/json\r\ncontent-length: {length}");
    write!(client, "HTTP/1.1 {status} No\r\n{head}\r\nconnection: close\r\n\r\n{body}")
}
