//! xAI, which counts reasoning apart from the completion.
//!
//! Source: https://docs.cloud.google.com/vertex-ai/generative-ai/docs/partner-models/grok/capabilities/reasoning

use super::*;

fn mock(request: &Request) -> Response {
    if request.bearer() != Some(KEY) {
        return Response::json(401, json!({"error": "Incorrect API key provided"}));
    }
    let usage = json!({
        "prompt_tokens": 700, "prompt_tokens_details": {"cached_tokens": 300},
        "completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 31},
        "total_tokens": 740,
    });
    Response::events(model::chat_billed(request, usage))
}

#[test]
fn reasoning_on_top_of_the_completion_is_counted() {
    let server = Server::start(mock);
    let agent = curl("/chat/completions", &hello("grok", true));
    run(&world(), &agent, &server.url("/v1"), "api_key_env = 'MODEL_KEY'")
        .exits(0)
        .says(", 40 out");
}

mod needs_agents {
    use super::*;

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn pi() {
        let server = Server::start(mock);
        let done = ask(&world_with_clis(), "pi", &server.url("/v1"), "grok", &[&WITH_KEY]);
        assert_conversed(&done, &server);
    }
}
