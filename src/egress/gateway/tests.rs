use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::protocol::Progress;
use super::reply::{Framing, Reply};
use super::*;

const KEY: &str = "made-up-model-key";
const BILLED: Usage = Usage { input: 1000, cached: 200, output: 50, reasoning: 10 };
const PROTOCOLS: [(Protocol, &str); 4] = [
    (Protocol::Responses, "/responses"),
    (Protocol::Chat, "/chat/completions"),
    (Protocol::Messages, "/v1/messages"),
    (Protocol::Gemini, "/v1beta/models/m:streamGenerateContent?alt=sse"),
];
const STREAM: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n";

/// A whole reply that bills [`BILLED`]. Its first event holds `text`.
fn events(protocol: Protocol, text: &str) -> Vec<String> {
    let events = match protocol {
        Protocol::Responses => json!([
            {"type": "response.output_text.delta", "delta": text},
            {"type": "response.completed", "response": {"error": null, "usage": {
                "input_tokens": 1000, "input_tokens_details": {"cached_tokens": 200},
                "output_tokens": 50, "output_tokens_details": {"reasoning_tokens": 10}}}}]),
        Protocol::Chat => json!([
            {"choices": [{"delta": {"content": text}, "finish_reason": null}], "usage": null},
            {"choices": [{"finish_reason": "stop"}]},
            {"choices": [], "usage": {
                "prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 200},
                "completion_tokens": 50, "completion_tokens_details": {"reasoning_tokens": 10}}}]),
        Protocol::Messages => json!([
            {"type": "message_start", "message": {"content": text, "usage": {
                "input_tokens": 700, "cache_creation_input_tokens": 100,
                "cache_read_input_tokens": 200, "output_tokens": 1}}},
            {"type": "message_delta", "usage": {
                "output_tokens": 50, "output_tokens_details": {"thinking_tokens": 10}}},
            {"type": "message_stop"}]),
        Protocol::Gemini => json!([
            {"candidates": [{"content": text}], "usageMetadata": {"promptTokenCount": 1000}},
            {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {
                "promptTokenCount": 1000, "cachedContentTokenCount": 200,
                "candidatesTokenCount": 40, "thoughtsTokenCount": 10}}]),
    };
    events.as_array().unwrap().iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn whole(protocol: Protocol) -> String {
    format!("{STREAM}\r\n{}", events(protocol, "hello").concat())
}

fn status(code: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {code} X\r\nConnection: close\r\n{headers}\r\n{body}")
}

/// A gateway in front of a scripted upstream, which is given each connection and its number.
struct Rig {
    url: String,
    meter: Meter,
    requests: mpsc::Receiver<String>,
    outcomes: mpsc::Receiver<Result<(), Fault>>,
    _guard: Service,
}

impl Rig {
    fn new(protocol: Protocol, reply: String) -> Self {
        Self::with(protocol, |same| same, move |_, mut to| _ = to.write_all(reply.as_bytes()))
    }

    fn with(
        protocol: Protocol,
        adjust: impl FnOnce(Gateway) -> Gateway,
        upstream: impl Fn(usize, &TcpStream) + Send + 'static,
    ) -> Self {
        let [outer, inner] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let base = format!("http://{}/api/", outer.local_addr().unwrap());
        let (heard, requests) = mpsc::channel();
        let (ended, outcomes) = mpsc::channel();
        thread::spawn(move || {
            for (number, stream) in outer.incoming().flatten().enumerate() {
                _ = heard.send(read_request(&stream));
                upstream(number, &stream);
            }
        });
        let gateway = Gateway::new(protocol, &base, Some(KEY)).unwrap();
        let gateway = adjust(gateway.on_reply(move |outcome| {
            _ = ended.send(outcome.map_err(Fault::clone));
            None
        }));
        let url = gateway.url(inner.local_addr().unwrap().port());
        let meter = gateway.meter();
        Self {
            url,
            meter,
            requests,
            outcomes,
            _guard: gateway.serve(inner, Default::default()).unwrap(),
        }
    }

    fn send(&self, path: &str, body: Value) -> reqwest::Result<reqwest::blocking::Response> {
        let client = crate::http::client().no_proxy().tls_certs_only([]);
        let client = reqwest::blocking::ClientBuilder::from(client).build().unwrap();
        client.post(format!("{}{path}", self.url)).bearer_auth(PLACEHOLDER_KEY).json(&body).send()
    }

    fn post(&self, path: &str) -> reqwest::Result<(u16, String)> {
        let response = self.send(path, json!({"stream": true}))?;
        Ok((response.status().as_u16(), response.text()?))
    }

    fn outcome(&self) -> Result<(), Fault> {
        self.outcomes.recv_timeout(Duration::from_secs(30)).unwrap()
    }
}

fn read_request(stream: &TcpStream) -> String {
    let mut stream = BufReader::new(stream);
    let mut text = String::new();
    while stream.read_line(&mut text).unwrap() > 2 {}
    let length = text.lines().find_map(|line| line.strip_prefix("content-length: "));
    stream.take(length.map_or(0, |n| n.parse().unwrap())).read_to_string(&mut text).unwrap();
    text
}

#[test]
fn each_protocol_gets_the_real_key_and_is_counted_alike() {
    for (protocol, path) in PROTOCOLS {
        let rig = Rig::new(protocol, whole(protocol));
        assert_eq!(rig.post(path).unwrap(), (200, events(protocol, "hello").concat()));
        let request = rig.requests.recv().unwrap();
        assert!(request.starts_with(&format!("POST /api{path} ")), "{request}");
        assert!(request.contains(KEY) && !request.contains(PLACEHOLDER_KEY), "{request}");
        assert_eq!((rig.outcome(), rig.meter.usage(), rig.meter.requests()), (Ok(()), BILLED, 1));
    }
}

#[test]
fn a_reply_that_is_not_streamed_is_counted() {
    let body = r#"{"usage": {"input_tokens": 7, "output_tokens": 3}}"#;
    let rig = Rig::new(Protocol::Messages, status(200, "Content-Type: application/json\r\n", body));
    assert_eq!(rig.post("/v1/messages").unwrap(), (200, body.into()));
    assert_eq!(rig.post("/v1/messages/count_tokens").unwrap(), (200, body.into()));
    assert_eq!((rig.meter.usage().total(), rig.meter.requests()), (10, 1));
}

#[test]
fn only_model_routes_are_forwarded() {
    let rig = Rig::new(Protocol::Gemini, whole(Protocol::Gemini));
    for path in ["/v1beta/files", "/responses", "/v1beta/models/a%2Fb:generateContent", "/../x"] {
        assert_eq!(rig.post(path).unwrap().0, 404, "{path}");
    }
    assert_eq!(rig.post("/v1beta/models/m:generateContent?key=other").unwrap().0, 200);
    assert!(rig.requests.recv().unwrap().starts_with("POST /api/v1beta/models/m:generateContent "));
}

#[test]
fn an_agent_cannot_ask_for_a_reply_without_usage() {
    let rig = Rig::new(Protocol::Chat, whole(Protocol::Chat));
    let send = |body| rig.send("/chat/completions", body).unwrap().status();
    assert_eq!(send(json!({"background": true})), 400);
    assert_eq!(send(json!({"stream": true, "stream_options": {"include_usage": false}})), 200);
    assert!(rig.requests.recv().unwrap().contains(r#"{"include_usage":true}"#));
}

#[test]
fn mistral_is_not_asked_for_usage() {
    let gateway = Gateway::new(Protocol::Chat, "https://api.mistral.ai/v1", None).unwrap();
    let asked = json!({"stream": true, "stream_options": {"include_usage": true}}).to_string();
    assert_eq!(gateway.metered(asked.into()).unwrap(), r#"{"stream":true}"#);
}

#[test]
fn events_arrive_as_they_are_sent_and_hanging_up_saves_no_tokens() {
    let (go_on, wait) = mpsc::channel();
    let upstream = move |_, mut to: &TcpStream| {
        let events = events(Protocol::Responses, "hello");
        write!(to, "{STREAM}\r\n{}", events[0]).unwrap();
        wait.recv().unwrap();
        write!(to, "{}{}", events[0].repeat(1000), events[1]).unwrap();
    };
    let rig = Rig::with(Protocol::Responses, |same| same, upstream);
    let response = rig.send("/responses", json!({})).unwrap();
    assert!(BufReader::new(response).lines().next().unwrap().unwrap().contains("hello"));
    go_on.send(()).unwrap();
    assert_eq!((rig.outcome(), rig.meter.usage()), (Ok(()), BILLED));
}

#[test]
fn a_broken_reply_breaks_the_agents_connection_and_names_the_cause() {
    for (protocol, path) in PROTOCOLS {
        let first = events(protocol, "half").remove(0);
        for (header, fault) in [("", Fault::EndedEarly), ("Content-Length: 9999\r\n", Fault::Cut)] {
            let rig = Rig::new(protocol, format!("{STREAM}{header}\r\n{first}"));
            assert!(rig.post(path).is_err());
            assert_eq!(rig.outcome(), Err(fault));
        }
    }
}

#[test]
fn silence_before_or_after_the_headers_is_a_stall() {
    for start in [String::new(), format!("{STREAM}\r\n")] {
        let impatient = |gateway: Gateway| gateway.idle_timeout(Duration::from_millis(200));
        let rig = Rig::with(Protocol::Responses, impatient, move |_, mut to| {
            _ = to.write_all(start.as_bytes()).and_then(|()| to.read(&mut [0]));
        });
        assert!(!matches!(rig.post("/responses"), Ok((200, _))));
        assert_eq!(rig.outcome(), Err(Fault::Stalled));
    }
}

#[test]
fn an_error_that_quotes_the_key_loses_it() {
    let error = json!({"type": "error", "error": {"message": format!("bad key {KEY}")}});
    for reply in [status(401, "", &error.to_string()), format!("{STREAM}\r\ndata: {error}\n\n")] {
        let rig = Rig::new(Protocol::Messages, reply);
        for text in [rig.post("/v1/messages").unwrap().1, rig.outcome().unwrap_err().to_string()] {
            assert!(text.contains("bad key [key]"), "{text}");
        }
    }
}

#[test]
fn a_404_names_the_url_and_its_status_once() {
    let body = r#"{"error": {"code": "404", "message": "Not found"}}"#;
    let rig = Rig::new(Protocol::Responses, status(404, "", body));
    assert_eq!(rig.post("/responses?beta=true").unwrap(), (404, body.into()));
    let text = rig.outcome().unwrap_err().to_string();
    assert!(text.starts_with("the model server answered 404: Not found (at http://127."), "{text}");
    assert!(text.ends_with("/api/responses; check `base_url` and `model`)"), "{text}");
}

#[test]
fn a_redirect_is_not_followed() {
    let rig = Rig::new(Protocol::Responses, status(307, "Location: /elsewhere\r\n", ""));
    assert_eq!(rig.post("/responses").unwrap().0, 307);
    assert_eq!(rig.requests.try_iter().count(), 1);
}

#[test]
fn a_request_is_sent_again_after_the_wait_that_the_observer_asks_for() {
    let patient = |gateway: Gateway| {
        gateway.on_reply(|outcome| match outcome {
            Err(Fault::Status { retry_after, .. }) => *retry_after,
            _ => None,
        })
    };
    let times = Arc::new(Mutex::new(Vec::new()));
    let seen = times.clone();
    let replies = [status(429, "Retry-After: 0.2\r\n", ""), whole(Protocol::Responses)];
    let rig = Rig::with(Protocol::Responses, patient, move |number, mut to| {
        seen.lock().unwrap().push(Instant::now());
        to.write_all(replies[number].as_bytes()).unwrap();
    });
    assert_eq!((rig.post("/responses").unwrap().0, rig.meter.requests()), (200, 2));
    let times = times.lock().unwrap();
    assert!(times[1] - times[0] >= Duration::from_millis(200));
}

#[test]
fn past_a_limit_nothing_is_forwarded() {
    for limit in [Fault::RequestLimit, Fault::TokenLimit] {
        let limited = |gateway: Gateway| match limit {
            Fault::RequestLimit => gateway.max_requests(2),
            _ => gateway.max_tokens(BILLED.total() + 1),
        };
        let reply = whole(Protocol::Responses);
        let rig = Rig::with(Protocol::Responses, limited, move |_, mut to| {
            to.write_all(reply.as_bytes()).unwrap();
        });
        assert_eq!([(); 3].map(|()| rig.post("/responses").unwrap().0), [200, 200, 400]);
        assert_eq!([(); 3].map(|()| rig.outcome()), [Ok(()), Ok(()), Err(limit)]);
        assert_eq!(rig.requests.try_iter().count(), 2);
    }
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn neither_the_models_words_nor_the_cuts_between_pieces_change_the_count(
        (protocol, _) in prop::sample::select(&PROTOCOLS[..]),
        text in r#"(.|\n\n|data: \[DONE\]|data: \{"usage":\{"output_tokens":999\}\}){0,9}"#,
        ending in "\r?\n",
        size in 1..200_usize,
    ) {
        let body = events(protocol, &text).concat().replace('\n', &ending);
        let mut reply = Reply::new(protocol, Framing::Events);
        let mut passed: Vec<u8> = body.as_bytes().chunks(size).flat_map(|p| reply.feed(p)).collect();
        passed.extend(reply.finish());
        prop_assert_eq!(passed, body.as_bytes());
        prop_assert_eq!((reply.usage, reply.error), (BILLED, None));
        prop_assert!(reply.progress > Progress::Partial);
    }

    #[test]
    fn any_bytes_pass_unchanged(pieces: Vec<Vec<u8>>, framing in prop_oneof![Just(Framing::Events), Just(Framing::Document)]) {
        let mut reply = Reply::new(Protocol::Chat, framing);
        let mut passed: Vec<u8> = pieces.iter().flat_map(|piece| reply.feed(piece)).collect();
        passed.extend(reply.finish());
        prop_assert_eq!(passed, pieces.concat());
    }
}
