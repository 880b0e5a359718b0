//! Each rejection happens, over HTTP, to a request that differs from a good one in one place.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::super::KEY;
use super::super::model::{Model, Step};
use super::*;

struct Trial {
    model: Model,
    path: &'static str,
    headers: String,
    body: Value,
}

impl Trial {
    /// `KEY` in the headers stands for the key.
    #[track_caller]
    fn of(path: &'static str, headers: &str, body: Value) -> Self {
        let model = Model::start(|_| vec![Step::Say("okapi".into())]);
        let trial = Self { model, path, headers: headers.into(), body };
        let reply = trial.send(headers, &trial.body);
        assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("okapi"), "{reply}");
        trial
    }

    fn send(&self, headers: &str, body: &Value) -> String {
        let mut server = TcpStream::connect(("127.0.0.1", self.model.port)).unwrap();
        let headers = headers.replace("KEY", KEY).replace('\n', "\r\n");
        let body = body.to_string();
        let length = body.len();
        let head = format!("POST {} HTTP/1.1\r\n{headers}\r\ncontent-length: {length}", self.path);
        write!(server, "{head}\r\n\r\n{body}").unwrap();
        let mut reply = String::new();
        server.read_to_string(&mut reply).unwrap();
        reply
    }

    #[track_caller]
    fn expect(&self, reply: &str, status: u16, words: &str) -> &Self {
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
        assert!(reply.contains(words), "{reply}");
        assert_eq!(self.model.take_rejections().len(), 1);
        self
    }

    #[track_caller]
    fn rejects_headers(&self, headers: &str, status: u16, words: &str) -> &Self {
        self.expect(&self.send(headers, &self.body), status, words)
    }

    /// Sets the field that a JSON pointer names, or removes it if `value` is null.
    #[track_caller]
    fn rejects(&self, pointer: &str, value: Value, status: u16, words: &str) -> &Self {
        let mut body = self.body.clone();
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        match (body.pointer_mut(parent).unwrap(), value) {
            (Value::Array(items), Value::Null) => _ = items.remove(name.parse().unwrap()),
            (Value::Object(fields), Value::Null) => _ = fields.remove(name),
            (object, value) => object[name] = value,
        }
        self.expect(&self.send(&self.headers, &body), status, words)
    }
}

const BEARER: &str = "Authorization: Bearer KEY";
const GONE: Value = Value::Null;

#[test]
fn openai_responses() {
    let body = json!({"model": "m", "tools": [{"type": "function", "name": "f"}], "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Go."}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "Done."},
    ]});
    Trial::of("/v1/responses", BEARER, body)
        .rejects_headers("x-api-key: KEY", 401, "no valid key")
        .rejects_headers("authorization: Bearer another", 401, "no valid key")
        .rejects("/model", GONE, 400, "`model` is missing")
        .rejects("/input", GONE, 400, "`input` is missing")
        .rejects("/max_tokens", json!(9), 400, "`max_tokens` is unknown")
        .rejects("/reasoning", json!({"effort": "huge"}), 400, "the effort")
        .rejects("/tools/0/name", GONE, 400, "`name` is missing")
        .rejects("/input/0/role", json!("tool"), 400, "the role")
        .rejects("/input/0/content/0/type", json!("text"), 400, "a part of Chat's")
        .rejects("/input/1", GONE, 400, "has no call")
        .rejects("/input/2", GONE, 400, "has no result");
}

fn chat(model: &str) -> Trial {
    let call = json!({"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let tool = json!({"type": "function", "function": {"name": "f"}});
    let body = json!({"model": model, "tools": [tool], "messages": [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "tool_calls": [call], "reasoning_content": ""},
        {"role": "tool", "tool_call_id": "1", "content": "Done."},
    ]});
    Trial::of("/v1/chat/completions", BEARER, body)
}

fn chat_image() -> Value {
    json!([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
}

#[test]
fn openai_chat() {
    chat("m")
        .rejects_headers("x-api-key: KEY", 401, "no valid key")
        .rejects("/model", GONE, 400, "`model` is missing")
        .rejects("/messages", json!([]), 400, "no message")
        .rejects("/thinking", json!({"type": "enabled"}), 400, "`thinking` is unknown")
        .rejects("/reasoning_effort", json!("huge"), 400, "the effort")
        .rejects("/tools/0/function/name", GONE, 400, "`name` is missing")
        .rejects("/messages/0/role", json!("model"), 400, "the role")
        .rejects("/messages/1", GONE, 400, "has no call")
        .rejects("/messages/2", GONE, 400, "has no result")
        .rejects("/messages/2/content", chat_image(), 400, "takes images");
}

#[test]
fn deepseek() {
    chat("deepseek-v4-pro")
        .rejects("/messages/0/role", json!("developer"), 400, "the role")
        .rejects("/messages/0/content", chat_image(), 400, "takes no images")
        .rejects("/messages/1/reasoning_content", GONE, 400, "`reasoning_content` is missing")
        .rejects("/thinking", json!({"type": "adaptive"}), 400, "the thinking");
}

#[test]
fn mistral() {
    chat("mistral-medium-latest")
        .rejects("/store", json!(false), 422, "`store` is unknown")
        .rejects("/max_completion_tokens", json!(9), 422, "`max_completion_tokens` is unknown");
}

#[test]
fn anthropic_messages() {
    let image = json!({"type": "base64", "media_type": "image/png", "data": "AAAA"});
    let body = json!({"model": "m", "max_tokens": 2000, "messages": [
        {"role": "user", "content": [{"type": "image", "source": image}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]},
    ]});
    let thinking = json!({"type": "enabled", "budget_tokens": 2000});
    Trial::of("/v1/messages", "x-api-key: KEY\nanthropic-version: 2023-06-01", body)
        .rejects_headers("x-api-key: another\nanthropic-version: 2023-06-01", 401, "no valid key")
        .rejects_headers(&format!("{BEARER}\nanthropic-version: 2023-06-01"), 401, "no valid key")
        .rejects_headers("x-api-key: KEY", 400, "anthropic-version")
        .rejects_headers("x-api-key: KEY\nanthropic-version: 1", 400, "anthropic-version")
        .rejects("/max_tokens", GONE, 400, "`max_tokens` is missing")
        .rejects("/context_management", json!({}), 400, "`context_management` is unknown")
        .rejects("/output_config", json!({"effort": "minimal"}), 400, "the effort")
        .rejects("/thinking", thinking, 400, "out of range")
        .rejects("/messages/0/role", json!("developer"), 400, "the role")
        .rejects("/messages/0/content/0/source/media_type", json!("image/bmp"), 400, "media type")
        .rejects("/messages/1", GONE, 400, "has no call")
        .rejects("/messages/2", GONE, 400, "has no result");
}

#[test]
fn google_gemini() {
    let body = json!({"contents": [
        {"role": "user", "parts": [{"text": "Go."}]},
        {"role": "model", "parts": [{"functionCall": {"name": "f"}, "thoughtSignature": "AAAA"}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]},
    ]});
    let level = json!({"thinkingConfig": {"thinkingLevel": "xhigh"}});
    Trial::of("/v1beta/models/m:streamGenerateContent?alt=sse", "x-goog-api-key: KEY", body)
        .rejects_headers("x-api-key: KEY", 403, "no key")
        .rejects_headers("x-goog-api-key: another", 400, "no valid key")
        .rejects("/contents", GONE, 400, "`contents` is missing")
        .rejects("/generationConfig", level, 400, "the level")
        .rejects("/contents/0/role", json!("assistant"), 400, "the role")
        .rejects("/contents/0/parts", json!([]), 400, "`parts` is missing")
        .rejects("/contents/1/parts/0/thoughtSignature", GONE, 400, "`thoughtSignature` is missing")
        .rejects("/contents/1", GONE, 400, "has no call")
        .rejects("/contents/2", GONE, 400, "has no result");
}
