//! Claude and Gemini on Vertex AI.
//!
//! Sources:
//! - Claude's routes and body: anthropic 2.25.0 for Python, `_cloud_clients/vertex/_client.py`
//! - betas: anthropics/claude-code#21625, and those that Claude Code 2.1.358 sends to Vertex
//! - Gemini's routes and keys: google-genai 3.12.0, `_api_client.py`
//! - ids of calls: vercel/ai#15664
//! - quotas: Gemini CLI 0.72.0, `classifyGoogleError`

use super::*;

const PROJECT: &str = "/v1/projects/p/locations/global";
const CLAUDE: &str = "claude-opus-4-5@20251101";
const GEMINI: &str = "gemini-2.5-pro";
const BETAS: [&str; 4] = [
    "claude-code-20250219",
    "effort-2025-11-24",
    "interleaved-thinking-2025-05-14",
    "web-search-2025-03-05",
];

fn error(code: u16, status: &str, message: &str, details: Value) -> Response {
    let error = json!({"code": code, "status": status, "message": message, "details": details});
    Response::json(code, json!([{"error": error}]))
}

fn invalid(message: &str) -> Response {
    error(400, "INVALID_ARGUMENT", message, json!([]))
}

fn mock(request: &Request) -> Response {
    let path = request.path.strip_prefix(PROJECT).or(request.path.strip_prefix("/v1"));
    let parts: Vec<_> = path.unwrap_or_default().split(['/', ':']).collect();
    let ["", "publishers", publisher, "models", model, action] = parts[..] else {
        return Response::new(404, "text/html", "Not Found");
    };
    let has_key = publisher == "google" && request.header("x-goog-api-key") == KEY;
    if !has_key && request.bearer() != Some(TOKEN) {
        return error(401, "UNAUTHENTICATED", "Expected OAuth 2 access token", json!([]));
    }
    if !["", "alt=sse"].contains(&request.query.as_str()) {
        return invalid("Cannot bind query parameter");
    }
    match (publisher, model, action) {
        ("anthropic", "count-tokens", "rawPredict") if request.body["model"] == CLAUDE => {
            Response::json(200, json!({"input_tokens": 700}))
        }
        ("anthropic", CLAUDE, "rawPredict" | "streamRawPredict") => claude(request),
        ("google", GEMINI, "generateContent" | "streamGenerateContent") => gemini(request),
        _ => error(404, "NOT_FOUND", "Publisher Model was not found", json!([])),
    }
}

fn claude(request: &Request) -> Response {
    if request.body["anthropic_version"] != "vertex-2023-10-16" {
        return invalid("anthropic_version: Field required");
    }
    if request.body.get("model").is_some() {
        return invalid("model: Extra inputs are not permitted");
    }
    if let Some(beta) = request.betas().iter().find(|beta| !BETAS.contains(beta)) {
        return invalid(&format!("Unexpected value(s) `{beta}` for the `anthropic-beta` header"));
    }
    if request.path.ends_with(":streamRawPredict") {
        return Response::events(model::messages(request));
    }
    Response::json(200, model::whole_message())
}

fn gemini(request: &Request) -> Response {
    let contents = request.body["contents"].as_array().into_iter().flatten();
    let parts = contents.flat_map(|content| content["parts"].as_array()).flatten();
    let mut calls = parts.flat_map(|part| [&part["functionCall"], &part["functionResponse"]]);
    if calls.any(|call| call.get("id").is_some()) {
        return invalid(r#"Invalid JSON payload received. Unknown name "id""#);
    }
    if request.query == "alt=sse" {
        return Response::events(vec![model::gemini(request)]);
    }
    Response::json(200, model::gemini(request))
}

fn generate(server: &Server, model: &str) -> Done {
    let agent = curl(&format!("/v1beta/models/{model}:generateContent"), &json!({"contents": []}));
    run(&world(), &agent, &server.url(""), "cloud = 'vertex'\napi_key_env = 'MODEL_KEY'")
}

#[test]
fn claude_answers_and_counts_tokens_with_a_token_and_not_with_a_key() {
    let server = Server::start(mock);
    let post = |route, credential: &str| {
        let keys = format!("cloud = 'vertex'\nmodel = '{CLAUDE}'\n{credential}");
        run(&world(), &curl(route, &hello(CLAUDE, false)), &server.url(PROJECT), &keys)
    };
    let token = format!("token_command = ['echo', '{TOKEN}']");
    assert!(post("/v1/messages?beta=true", &token).says("700 tokens in").ok().contains(ANSWER));
    assert_eq!(post("/v1/messages/count_tokens", &token).ok(), r#"{"input_tokens":700}"#);
    post("/v1/messages", "api_key_env = 'MODEL_KEY'").exits(125).says("401: UNAUTHENTICATED");
}

#[test]
fn gemini_takes_a_key_without_a_project_and_no_path_for_a_model() {
    let server = Server::start(mock);
    assert!(generate(&server, GEMINI).says("700 tokens in").ok().contains(ANSWER));
    generate(&server, "a/b").exits(1).says("400");
    assert_eq!(server.requests().len(), 1);
}

fn exhausted(quotas: &[&str]) -> Response {
    let violations: Vec<_> = quotas.iter().map(|quota| json!({"quotaId": quota})).collect();
    let details = json!([
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": violations},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "2s"},
    ]);
    error(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", details)
}

#[test]
fn a_minutes_quota_is_waited_for_and_a_days_stops_the_run() {
    const MINUTE: &str = "GenerateRequestsPerMinutePerProjectPerModel";
    const DAY: &str = "GenerateRequestsPerDayPerProjectPerModel";
    let server = Server::counting(|request, earlier| match earlier {
        0 => exhausted(&[MINUTE]),
        1 => mock(request),
        _ => exhausted(&[MINUTE, DAY]),
    });
    generate(&server, GEMINI).exits(0).says("retry 1 of 6 in 2s");
    generate(&server, GEMINI).exits(125).says(DAY).says("until the limit resets");
    assert_eq!(server.requests().len(), 3);
}

mod needs_agents {
    use super::*;

    fn converse(cli: &str, model: &str, credential: &[&str]) {
        let server = Server::start(mock);
        let flags = [&["--cloud", "vertex"], credential];
        let done = ask(&world_with_clis(), cli, &server.url(PROJECT), model, &flags);
        assert_conversed(&done, &server);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn claude() {
        converse("claude", CLAUDE, &WITH_TOKEN);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn gemini() {
        converse("gemini", GEMINI, &WITH_TOKEN);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn pi() {
        converse("pi", GEMINI, &WITH_KEY);
    }
}
