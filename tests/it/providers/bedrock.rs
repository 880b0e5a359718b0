//! Claude on Amazon Bedrock.
//!
//! Sources:
//! - routes, errors and the stream's members: botocore 1.45.8, `data/bedrock-runtime`
//! - frames: its `eventstream.py`
//! - the body: anthropic 2.25.0 for Python, `_cloud_clients/bedrock`
//! - the fields allowed, and the metrics: LiteLLM 1.108.22, `types/llms/bedrock.py` and
//!   `llms/bedrock/messages`
//! - betas: BerriAI/litellm#19877 and router-for-me/CLIProxyAPI#4750
//! - a bad key: anomalyco/opencode#47073

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;

const MODEL: &str = "us.anthropic.claude-opus-4-7";
const FIELDS: &str = "anthropic_version max_tokens messages anthropic_beta system stop_sequences \
    temperature top_p top_k tools tool_choice thinking metadata output_config";
const BETAS: &str = "claude-code-20250219 computer-use-2025-01-24 context-1m-2025-08-07 \
    context-management-2025-06-27 effort-2025-11-24 interleaved-thinking-2025-05-14 \
    output-128k-2025-02-19 token-efficient-tools-2025-02-19 tool-search-tool-2025-10-19";
const STREAM: &str = "application/vnd.amazon.eventstream";

fn error(status: u16, kind: &str, message: &str) -> Response {
    Response::json(status, json!({"message": message})).header("x-amzn-ErrorType", kind)
}

fn mock(request: &Request) -> Response {
    let invalid = |message: &str| error(400, "ValidationException", message);
    let parts: Vec<_> = request.path.split('/').collect();
    let ["", "model", _, action @ ("invoke" | "invoke-with-response-stream")] = parts[..] else {
        return error(404, "UnknownOperationException", "");
    };
    if ![Some(KEY), Some(TOKEN)].contains(&request.bearer()) {
        let message = "Authentication failed: Please make sure your API Key is valid.";
        return Response::json(403, json!({"Message": message}));
    }
    let body = &request.body;
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    if let Some(name) = body.as_object().unwrap().keys().find(|name| !is_in(FIELDS, name)) {
        return invalid(&format!("{name}: Extra inputs are not permitted"));
    }
    if body["tools"].to_string().contains("eager_input_streaming") {
        return invalid("tools.0.custom.eager_input_streaming: Extra inputs are not permitted");
    }
    if body["anthropic_version"] != "bedrock-2023-05-31" {
        return invalid("anthropic_version: Field required");
    }
    let betas = body["anthropic_beta"].as_array().into_iter().flatten().flat_map(Value::as_str);
    if !betas.chain(request.betas()).all(|beta| is_in(BETAS, beta)) {
        return invalid("invalid beta flag");
    }
    if action == "invoke" {
        return Response::json(200, model::whole_message());
    }
    Response::new(200, STREAM, chunks(request).concat())
}

/// The cached tokens show only in Bedrock's own figures.
fn chunks(request: &Request) -> Vec<Vec<u8>> {
    let mut events = model::messages(request);
    events[0]["message"]["usage"] = json!({"input_tokens": 400, "output_tokens": 1});
    events.last_mut().unwrap()["amazon-bedrock-invocationMetrics"] = json!({
        "inputTokenCount": 400, "cacheReadInputTokenCount": 300, "outputTokenCount": 40,
    });
    let chunk = |event: &Value| {
        let payload = json!({"bytes": STANDARD.encode(event.to_string())});
        frame("event", "chunk", &payload)
    };
    events.iter().map(chunk).collect()
}

fn frame(kind: &str, name: &str, payload: &Value) -> Vec<u8> {
    let sealed = |mut bytes: Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        bytes.extend(crc.sum().to_be_bytes());
        bytes
    };
    let mut headers = Vec::new();
    for (name, value) in [
        (format!(":{kind}-type").as_str(), name),
        (":content-type", "application/json"),
        (":message-type", kind),
    ] {
        headers.push(name.len() as u8);
        headers.extend(name.bytes());
        headers.extend([7, 0, value.len() as u8]);
        headers.extend(value.bytes());
    }
    let payload = payload.to_string().into_bytes();
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let prelude = sealed(lengths.map(|length| (length as u32).to_be_bytes()).concat());
    sealed([prelude, headers, payload].concat())
}

fn post(server: &Server, body: &Value, keys: &str) -> Done {
    let keys = format!("cloud = 'bedrock'\napi_key_env = 'MODEL_KEY'\n{keys}");
    run(&world(), &curl("/v1/messages", body), &server.url(""), &keys)
}

#[test]
fn a_reply_is_counted_whether_or_not_it_is_streamed() {
    let server = Server::start(mock);
    for (stream, words) in [(true, "event: message_stop\n"), (false, r#""type":"message""#)] {
        let done = post(&server, &hello(MODEL, stream), "");
        assert!(done.says("700 tokens in (300 cached), 40 out").ok().contains(words));
    }
}

#[test]
fn a_model_is_one_segment_of_the_path_whatever_the_agent_names() {
    let server = Server::start(mock);
    let profile = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile";
    post(&server, &hello(&format!("{profile}/a1"), false), "").exits(0);
    for model in ["..", "a/../../async-invoke", "a?b", "a#", "a%2Fb", ""] {
        post(&server, &hello(model, false), "").exits(1).says("400");
    }
    let paths: Vec<_> = server.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, [format!("/model/{profile}%2Fa1/invoke")]);
}

#[test]
fn what_bedrock_refuses_is_named() {
    let server = Server::start(mock);
    let mut body = hello(MODEL, true);
    let agent = curl("/v1/messages", &body);
    let untranslated = "api = 'messages'\napi_key_env = 'MODEL_KEY'";
    run(&world(), &agent, &server.url(""), untranslated).exits(125).says("UnknownOperation");
    let wrong_key = "cloud = 'bedrock'\napi_key_env = 'HOST_SECRET'";
    run(&world(), &agent, &server.url(""), wrong_key).exits(125).says("403: Authentication failed");
    body["speed"] = "fast".into();
    post(&server, &body, "").exits(125).says("ValidationException: speed: Extra inputs");
}

#[test]
fn a_stream_that_fails_or_is_damaged_is_no_answer() {
    type Change = fn(&mut Vec<Vec<u8>>);
    let changes: [(Change, &str); 3] = [
        (
            |frames| {
                frames[3] = frame("exception", "throttlingException", &json!({"message": "Slow"}))
            },
            "throttlingException: Slow",
        ),
        (|frames| frames[2][99] ^= 1, "cut off"),
        (|frames| frames[5].truncate(30), "ended early"),
    ];
    for (change, cause) in changes {
        let server = Server::start(move |request| {
            let mut frames = chunks(request);
            change(&mut frames);
            Response::new(200, STREAM, frames.concat())
        });
        post(&server, &hello(MODEL, true), "retries = 0").exits(125).says(cause);
    }
}

mod needs_agents {
    use super::*;

    fn converse(cli: &str, credential: &[&str]) -> Server {
        let server = Server::start(mock);
        let flags = [&["--cloud", "bedrock"], credential];
        assert_conversed(&ask(&world_with_clis(), cli, &server.url(""), MODEL, &flags), &server);
        server
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn claude() {
        let request = converse("claude", &WITH_KEY).requests().remove(0);
        assert!(request.body["anthropic_beta"].to_string().contains("interleaved-thinking"));
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn pi() {
        converse("pi", &WITH_TOKEN);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn opencode() {
        converse("opencode", &WITH_KEY);
    }

    /// Otherwise the mock and the gateway could share a wrong idea of the frames.
    #[test]
    #[ignore = "needs the agent CLIs"]
    fn claudes_own_bedrock_client_reads_the_mock() {
        let server = Server::start(mock);
        let world = world_with_clis();
        let packages = world::tool("agents").join("node_modules").canonicalize().unwrap();
        let script = format!(
            "CLAUDE_CODE_USE_BEDROCK=1 ANTHROPIC_BEDROCK_BASE_URL={} AWS_REGION=us-east-1 \
             AWS_BEARER_TOKEN_BEDROCK={KEY} AWS_EC2_METADATA_DISABLED=true \
             CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS=1 \
             {}/.bin/claude --print --model {MODEL} Hello.",
            server.url(""),
            packages.display(),
        );
        let flags = ["--ro", world::text(&packages), "--host-port", &server.port.to_string()];
        assert_eq!(world.sh(world::DEVELOPER, &flags, &script), ANSWER);
        assert!(server.requests().pop().unwrap().path.ends_with("-stream"));
    }
}
