//! vLLM's Messages route, which reads only a bearer key.
//!
//! Sources: vllm-project/vllm#51572 and #51675.

use super::*;

fn mock(request: &Request) -> Response {
    if request.bearer() != Some(KEY) {
        return Response::json(401, json!({"error": "Unauthorized"}));
    }
    Response::events(model::messages(request))
}

#[test]
fn a_key_is_sent_in_both_headers_unless_it_is_anthropics() {
    let server = Server::start(mock);
    let mut world = world();
    let agent = curl("/v1/messages", &hello("m", true));
    let keys = "api = 'messages'\napi_key_env = 'MODEL_KEY'";
    run(&world, &agent, &server.url(""), keys).exits(0);
    world.set_env("MODEL_KEY", "sk-ant-api03-made-up");
    run(&world, &agent, &server.url(""), keys).exits(125).says("401: Unauthorized");
    let requests = server.requests();
    assert_eq!(requests[0].header("x-api-key"), KEY);
    assert_eq!(requests[1].header("x-api-key"), "sk-ant-api03-made-up");
    assert_eq!(requests[1].bearer(), None);
}

mod needs_agents {
    use super::*;

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn claude() {
        let server = Server::start(mock);
        let done = ask(&world_with_clis(), "claude", &server.url(""), "qwen3", &[&WITH_KEY]);
        assert_conversed(&done, &server);
    }
}
