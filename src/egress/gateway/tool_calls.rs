//! Puts together the tool calls of a reply, each as early as an agent could act on it.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;
use serde_json::Value;

use super::Protocol;

/// The most bytes of arguments that are kept, and the most calls that can be under way or remembered.
const LARGEST: usize = 256 << 10;
const MOST: usize = 256;

#[derive(Debug, Default, PartialEq)]
pub(super) struct ToolCall {
    pub(super) id: Option<String>,
    pub(super) name: String,
    pub(super) arguments: String,
}

#[derive(Default)]
pub(super) struct ToolCalls {
    /// By their places in the reply.
    unfinished: BTreeMap<u64, ToolCall>,
    /// Some servers repeat a call, or a piece of it, when the reply ends.
    seen: BTreeSet<String>,
    /// For the caller to take.
    pub(super) finished: Vec<ToolCall>,
}

impl ToolCalls {
    /// Takes one event of a stream, or a whole reply.
    pub(super) fn read(&mut self, protocol: Protocol, event: &Value) {
        match protocol {
            Protocol::Responses => self.responses(event),
            Protocol::Chat => self.chat(&event["choices"][0]),
            Protocol::Messages => self.messages(event),
            Protocol::Gemini => {
                let parts = list(&event["candidates"][0]["content"]["parts"]).iter();
                for call in parts.filter_map(|part| part.get("functionCall")) {
                    self.finish(ToolCall::new(&call["id"], &call["name"], &call["args"]));
                }
            }
        }
    }

    /// The reply has ended.
    pub(super) fn finish_all(&mut self) {
        for call in std::mem::take(&mut self.unfinished).into_values() {
            self.finish(call);
        }
    }

    fn responses(&mut self, event: &Value) {
        let done = (event["type"] == "response.output_item.done").then(|| &event["item"]);
        let whole = list(&event.get("response").unwrap_or(event)["output"]);
        // Those that the server runs itself, such as a search, have no `call_id`.
        let is_call =
            |item: &&Value| item["call_id"].is_string() && item["status"] != "in_progress";
        for item in done.into_iter().chain(whole).filter(is_call) {
            let keys = ["arguments", "input", "action", "operation"];
            let arguments = keys.into_iter().find_map(|key| item.get(key)).unwrap_or(&Value::Null);
            let name = item.get("name").unwrap_or(&item["type"]);
            self.finish(ToolCall::new(&item["call_id"], name, arguments));
        }
    }

    fn chat(&mut self, choice: &Value) {
        let pieces = list(&choice.get("delta").unwrap_or(&choice["message"])["tool_calls"]);
        for (piece, place) in pieces.iter().zip(0..) {
            let place = piece["index"].as_u64().unwrap_or(place);
            let function = piece.get("function").unwrap_or(&piece["custom"]);
            let arguments = function.get("arguments").unwrap_or(&function["input"]);
            let next = ToolCall::new(&piece["id"], &function["name"], arguments);
            match self.unfinished.get_mut(&place) {
                // Some servers give every call the same index.
                Some(call) if next.id.is_none() || next.id == call.id => call.add(&next.arguments),
                None if next.name.is_empty() => {}
                _ => self.begin(place, next),
            }
            // Some agents run a call as soon as its arguments are whole.
            if self.unfinished.get(&place).is_some_and(ToolCall::is_whole) {
                self.end(place);
            }
        }
        if choice["finish_reason"].as_str().is_some_and(|reason| !reason.is_empty()) {
            self.finish_all();
        }
    }

    fn messages(&mut self, event: &Value) {
        let call = |block: &Value| {
            (block["type"] == "tool_use")
                .then(|| ToolCall::new(&block["id"], &block["name"], &block["input"]))
        };
        let place = event["index"].as_u64().unwrap_or(0);
        match event["type"].as_str() {
            Some("content_block_start") => {
                if let Some(mut call) = call(&event["content_block"]) {
                    if call.arguments == "{}" {
                        call.arguments.clear();
                    }
                    self.begin(place, call);
                }
            }
            Some("content_block_delta") => {
                let piece = event["delta"]["partial_json"].as_str();
                if let Some((call, piece)) = self.unfinished.get_mut(&place).zip(piece) {
                    call.add(piece);
                }
            }
            Some("content_block_stop") => self.end(place),
            _ => list(&event["content"]).iter().filter_map(call).for_each(|it| self.finish(it)),
        }
    }

    fn begin(&mut self, place: u64, call: ToolCall) {
        self.end(place);
        if self.unfinished.len() == MOST {
            self.finish_all();
        }
        self.unfinished.insert(place, call);
    }

    fn end(&mut self, place: u64) {
        if let Some(call) = self.unfinished.remove(&place) {
            self.finish(call);
        }
    }

    fn finish(&mut self, call: ToolCall) {
        if call.id.as_ref().is_some_and(|id| self.seen.contains(id)) {
            return;
        }
        self.seen.extend(call.id.clone().filter(|_| self.seen.len() < MOST));
        self.finished.push(call);
    }
}

impl ToolCall {
    fn new(id: &Value, name: &Value, arguments: &Value) -> Self {
        let text = |value: &Value| {
            let mut text = match value {
                Value::Null => String::new(),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            text.truncate(text.floor_char_boundary(LARGEST));
            text
        };
        let id = Some(text(id)).filter(|id| !id.is_empty());
        Self { id, name: text(name), arguments: text(arguments) }
    }

    fn add(&mut self, piece: &str) {
        if self.arguments.len() < LARGEST {
            self.arguments.push_str(&piece[..piece.floor_char_boundary(LARGEST)]);
        }
    }

    fn is_whole(&self) -> bool {
        self.arguments.len() < LARGEST
            && self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn found(protocol: Protocol, events: &[Value]) -> Vec<(Option<String>, String)> {
        let mut calls = ToolCalls::default();
        events.iter().for_each(|event| calls.read(protocol, event));
        assert!(calls.finished.iter().all(|call| call.name == "sh"));
        calls.finished.into_iter().map(|call| (call.id, call.arguments)).collect()
    }

    #[test]
    fn a_reply_that_is_not_streamed_gives_its_calls() {
        let item =
            json!({"type": "function_call", "call_id": "a", "name": "sh", "arguments": "{}"});
        let call = json!({"id": "a", "function": {"name": "sh", "arguments": "{}"}});
        let block = json!({"type": "tool_use", "id": "a", "name": "sh", "input": {}});
        let part = json!({"functionCall": {"id": "a", "name": "sh", "args": {}}});
        for (protocol, reply) in [
            (Protocol::Responses, json!({"output": [{"type": "web_search_call"}, item]})),
            (Protocol::Chat, json!({"choices": [{"message": {"tool_calls": [call]}}]})),
            (Protocol::Messages, json!({"type": "message", "content": [{"type": "text"}, block]})),
            (Protocol::Gemini, json!({"candidates": [{"content": {"parts": [part]}}]})),
        ] {
            assert_eq!(found(protocol, &[reply]), [(Some("a".into()), "{}".into())], "{protocol}");
        }
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn streamed_calls_are_whole_before_the_reply_ends_however_they_are_cut(
            commands in prop::collection::vec("[ -~é]{0,20}", 1..4),
            size in 1..9_usize,
            shares_an_index: bool,
        ) {
            let mut expected = Vec::new();
            let mut chat = Vec::new();
            let mut messages = Vec::new();
            for (number, command) in commands.iter().enumerate() {
                let id = format!("call_{number}");
                let arguments = json!({"command": command}).to_string();
                let index = if shares_an_index { 0 } else { number };
                let chunk = |call| json!({"choices": [{"delta": {"tool_calls": [call]}}]});
                chat.push(chunk(json!({"index": index, "id": id, "function": {"name": "sh"}})));
                let block = json!({"type": "tool_use", "id": id, "name": "sh", "input": {}});
                messages.push(json!({"type": "content_block_start", "index": number, "content_block": block}));
                for piece in Vec::from_iter(arguments.chars()).chunks(size).map(String::from_iter) {
                    chat.push(chunk(json!({"index": index, "function": {"arguments": piece}})));
                    let delta = json!({"partial_json": piece});
                    messages.push(json!({"type": "content_block_delta", "index": number, "delta": delta}));
                }
                messages.push(json!({"type": "content_block_stop", "index": number}));
                expected.push((Some(id), arguments));
            }
            prop_assert_eq!(&found(Protocol::Chat, &chat), &expected);
            prop_assert_eq!(&found(Protocol::Messages, &messages), &expected);
        }
    }
}
