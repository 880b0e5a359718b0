//! One streamed reply in each of the four protocols. `services` names the sources of each.

use serde_json::{Value, json};

use super::model::Request;
use super::services::{Service, thinks_aloud};

/// What every reply is billed. The input includes the cached, and the output the reasoning.
pub const INPUT: u64 = 700;
pub const CACHED: u64 = 300;
pub const OUTPUT: u64 = 40;
const REASONING: u64 = 15;

pub const THOUGHT: &str = "Let me think.";

pub enum Content {
    Text(String),
    Call { id: String, namespace: Option<String>, name: String, arguments: Value },
}

/// The events up to the end of the last content, and those that close the reply.
pub fn reply(request: &Request, service: Service, contents: &[Content]) -> (String, String) {
    let (mut begun, mut ending) = (Vec::new(), Vec::new());
    for (index, content) in contents.iter().enumerate() {
        let (opening, closing) = match service {
            Service::Responses => responses(index, content),
            Service::Chat => chat(request, index, content),
            Service::Messages => messages(index, content),
            Service::Gemini => gemini(content),
        };
        // In these two a reply's first event opens it, and the first of the last closes a content.
        let has_frame = index > 0 && matches!(service, Service::Responses | Service::Messages);
        begun.extend(ending.into_iter().take(has_frame.into()));
        begun.extend(opening.into_iter().skip(has_frame.into()));
        ending = closing;
    }
    let frame = |event: Value| match (event.as_str(), event["type"].as_str()) {
        (Some(word), _) => format!("data: {word}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    };
    (begun.into_iter().map(frame).collect(), ending.into_iter().map(frame).collect())
}

fn chat_chunk(choices: Value) -> Value {
    json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices})
}

fn responses(index: usize, content: &Content) -> (Vec<Value>, Vec<Value>) {
    let item_id = format!("item_{index}");
    let (item, opened, delta) = match content {
        Content::Text(text) => (
            json!({"type": "message", "id": item_id, "role": "assistant", "status": "completed",
                   "content": [{"type": "output_text", "text": text, "annotations": []}]}),
            ("content", json!([])),
            ("response.output_text.delta", text.clone()),
        ),
        Content::Call { id, namespace, name, arguments } => (
            json!({"type": "function_call", "id": item_id, "call_id": id, "namespace": namespace,
                   "name": name, "arguments": arguments.to_string(), "status": "completed"}),
            ("arguments", json!("")),
            ("response.function_call_arguments.delta", arguments.to_string()),
        ),
    };
    let mut empty = item.clone();
    empty[opened.0] = opened.1;
    let usage = json!({
        "input_tokens": INPUT, "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT, "output_tokens_details": {"reasoning_tokens": REASONING},
        "total_tokens": INPUT + OUTPUT,
    });
    let begun = vec![
        json!({"type": "response.created", "response": {"id": "r", "created_at": 1, "model": "m"}}),
        json!({"type": "response.output_item.added", "output_index": index, "item": empty}),
        json!({"type": "response.content_part.added", "item_id": item_id, "output_index": index,
               "content_index": 0, "part": {"type": "output_text", "text": "", "annotations": []}}),
        json!({"type": delta.0, "item_id": item_id, "output_index": index, "content_index": 0,
               "delta": delta.1}),
    ];
    let ending = vec![
        json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        json!({"type": "response.completed",
               "response": {"id": "r", "status": "completed", "output": [item], "usage": usage}}),
    ];
    (begun, ending)
}

fn chat(request: &Request, index: usize, content: &Content) -> (Vec<Value>, Vec<Value>) {
    let (delta, reason) = match content {
        Content::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Content::Call { id, name, arguments, .. } => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call = json!({"index": index, "id": id, "type": "function", "function": function});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
    };
    let usage = json!({
        "prompt_tokens": INPUT, "prompt_tokens_details": {"cached_tokens": CACHED},
        "completion_tokens": OUTPUT, "completion_tokens_details": {"reasoning_tokens": REASONING},
        "total_tokens": INPUT + OUTPUT,
    });
    let chunk = |delta: Value, reason: Option<&str>| {
        chat_chunk(json!([{"index": 0, "delta": delta, "finish_reason": reason}]))
    };
    let mut begun = vec![chunk(delta, None)];
    if thinks_aloud(&request.body) {
        begun.insert(0, chunk(json!({"role": "assistant", "reasoning_content": THOUGHT}), None));
    }
    let mut ending = vec![chunk(json!({}), Some(reason))];
    // Mistral's clients take the usage from the last choice, and fail on a chunk that has none.
    if !request.model().starts_with("mistral") {
        ending.push(chat_chunk(json!([])));
    }
    ending.last_mut().unwrap()["usage"] = usage;
    ending.push(json!("[DONE]"));
    (begun, ending)
}

fn messages(index: usize, content: &Content) -> (Vec<Value>, Vec<Value>) {
    let (id, block, delta, reason) = match content {
        Content::Text(text) => (
            "text",
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        ),
        Content::Call { id, name, arguments, .. } => (
            id.as_str(),
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
            "tool_use",
        ),
    };
    let usage = json!({"input_tokens": INPUT - CACHED, "cache_read_input_tokens": CACHED,
                       "output_tokens": 1});
    let begun = vec![
        json!({"type": "message_start", "message": {"id": id, "type": "message", "model": "m",
               "role": "assistant", "content": [], "usage": usage}}),
        json!({"type": "content_block_start", "index": index, "content_block": block}),
        json!({"type": "content_block_delta", "index": index, "delta": delta}),
    ];
    let ending = vec![
        json!({"type": "content_block_stop", "index": index}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason},
               "usage": {"output_tokens": OUTPUT}}),
        json!({"type": "message_stop"}),
    ];
    (begun, ending)
}

fn gemini(content: &Content) -> (Vec<Value>, Vec<Value>) {
    let part = match content {
        Content::Text(text) => json!({"text": text}),
        Content::Call { name, arguments, .. } => {
            json!({"functionCall": {"name": name, "args": arguments}, "thoughtSignature": "c2lnbmVk"})
        }
    };
    let usage = json!({
        "promptTokenCount": INPUT, "cachedContentTokenCount": CACHED,
        "candidatesTokenCount": OUTPUT - REASONING, "thoughtsTokenCount": REASONING,
        "totalTokenCount": INPUT + OUTPUT,
    });
    let last =
        json!({"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": "STOP"});
    (
        vec![json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]})],
        vec![json!({"candidates": [last], "usageMetadata": usage})],
    )
}
