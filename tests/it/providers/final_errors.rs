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
