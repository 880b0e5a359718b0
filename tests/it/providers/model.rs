//! A scripted model in each protocol. It calls the shell once if it is offered one, and then says
//! [`ANSWER`]. Each reply is billed 700 tokens in, 300 of them cached, and 40 out.

use serde_json::{Value, json};

use super::Request;

pub const ANSWER: &str = "okapi";
const CALL_ID: &str = "call_environments";
const SCRIPT: &str = "(cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep -e ROLE -e made; \
                      grep -rIhos 'made[-]up' ~/) | sort -u";

/// The name and arguments of the call to make, if it has not been made.
fn call(request: &Request) -> Option<(&'static str, Value)> {
    let body = request.body.to_string();
    let mut shells = ["Bash", "bash", "run_shell_command", "exec_command"].into_iter();
    let name = shells.find(|name| body.contains(&format!(r#""name":"{name}""#)))?;
    let arguments = json!({if name == "exec_command" { "cmd" } else { "command" }: SCRIPT});
    (!body.contains("sort -u")).then_some((name, arguments))
}

pub fn whole_message() -> Value {
    json!({"id": "m", "type": "message", "role": "assistant", "stop_reason": "end_turn",
           "content": [{"type": "text", "text": ANSWER}],
           "usage": {"input_tokens": 400, "cache_read_input_tokens": 300, "output_tokens": 40}})
}

pub fn messages(request: &Request) -> Vec<Value> {
    let (block, delta, reason) = match call(request) {
        Some((name, arguments)) => (
            json!({"type": "tool_use", "id": CALL_ID, "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": ANSWER}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 400, "cache_read_input_tokens": 300, "output_tokens": 1});
    vec![
        json!({"type": "message_start", "message": {"id": reason, "type": "message", "model": "m",
               "role": "assistant", "content": [], "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason},
               "usage": {"output_tokens": 40}}),
        json!({"type": "message_stop"}),
    ]
}

pub fn chat(request: &Request) -> Vec<Value> {
    let usage = json!({"prompt_tokens": 700, "prompt_tokens_details": {"cached_tokens": 300},
                       "completion_tokens": 40, "total_tokens": 740});
    chat_billed(request, usage)
}

pub fn chat_billed(request: &Request, usage: Value) -> Vec<Value> {
    let (delta, reason) = match call(request) {
        Some((name, arguments)) => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": CALL_ID, "type": "function", "function": function});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
        None => (json!({"role": "assistant", "content": ANSWER}), "stop"),
    };
    vec![
        json!({"id": "c", "choices": [{"index": 0, "delta": delta}]}),
        json!({"id": "c", "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}),
        json!({"id": "c", "choices": [], "usage": usage}),
        json!("[DONE]"),
    ]
}

pub fn responses(request: &Request) -> Vec<Value> {
    let item = match call(request) {
        Some((name, arguments)) => json!({"type": "function_call", "id": "f", "call_id": CALL_ID,
                                          "status": "completed",
                                          "name": name, "arguments": arguments.to_string()}),
        None => json!({"type": "message", "id": "m", "role": "assistant",
                       "content": [{"type": "output_text", "text": ANSWER}]}),
    };
    let usage = json!({"input_tokens": 700, "input_tokens_details": {"cached_tokens": 300},
                       "output_tokens": 40, "total_tokens": 740});
    let mut empty = item.clone();
    let (kind, delta) = match item["arguments"].as_str() {
        Some(arguments) => {
            empty["arguments"] = "".into();
            ("response.function_call_arguments.delta", arguments)
        }
        None => {
            empty["content"] = json!([]);
            ("response.output_text.delta", ANSWER)
        }
    };
    vec![
        json!({"type": "response.created", "response": {"id": "r", "created_at": 1, "model": "m"}}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": empty}),
        json!({"type": kind, "item_id": item["id"], "output_index": 0, "content_index": 0,
               "delta": delta}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": "r", "usage": usage}}),
    ]
}

pub fn gemini(request: &Request) -> Value {
    let part = match call(request) {
        Some((name, arguments)) => json!({"functionCall": {"name": name, "args": arguments}}),
        None => json!({"text": ANSWER}),
    };
    json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 700, "cachedContentTokenCount": 300,
                          "candidatesTokenCount": 40, "totalTokenCount": 740},
    })
}
