//! Errors inside a Responses stream that a resend would not mend.
//!
//! Source: the error codes of Codex 0.177.3, which is also run against them.

use super::*;

fn failing(code: &'static str, message: &'static str) -> Server {
    Server::start(move |_| {
        let response = json!({"id": "r", "error": {"code": code, "message": message}});
        Response::events(vec![json!({"type": "response.failed", "response": response})])
    })
}

#[test]
fn a_final_error_is_the_roles_failure_and_another_is_tried_again() {
    let script = r#"curl -sS -d '{}' "$OPENAI_BASE_URL/responses"; exit 1"#;
    let agent = format!("harness = 'command'\ncommand = {}", json!(["sh", "-c", script]));
    for (code, message, status, requests) in [
        ("invalid_prompt", "Flagged.", 1, 1),
        ("cyber_policy", "Flagged.", 1, 1),
        ("error", "The maximum context length is 8192 tokens.", 1, 1),
        ("server_error", "Try again.", 125, 2),
    ] {
        let server = failing(code, message);
        let done = run(&world(), &agent, &server.url(""), "api = 'responses'\nretries = 1");
        done.exits(status).says(message);
        assert_eq!(server.requests().len(), requests, "{code}");
    }
}

#[test]
fn the_timeline_has_the_status_that_ended_a_run() {
    let server = Server::start(|_| Response::json(401, json!({"error": {"message": "Bad key."}})));
    let world = world();
    run(&world, &curl("/responses", &json!({})), &server.url(""), "api = 'responses'").exits(125);
    let seen = crate::audit::timeline::Timeline::of(&world);
    assert_eq!(seen.all("model_reply")[0]["error"], "the model server answered 401: Bad key.");
}

mod needs_agents {
    use super::*;

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn codex_sends_a_refused_prompt_once() {
        let server = failing("cyber_policy", "Flagged.");
        ask(&world_with_clis(), "codex", &server.url(""), "m", &[]).exits(1).says("cyber_policy");
        assert_eq!(server.requests().len(), 1);
    }
}
