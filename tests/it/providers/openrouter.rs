//! OpenRouter, whose 402 can pass and whose 403 need not be about the key.
//!
//! Sources:
//! - statuses, and moderation: https://openrouter.ai/docs/api_reference/errors
//! - `limit_source`: https://www.developersdigest.tech/errors/api/openrouter, which lists
//!   OpenRouter's documented errors

use super::*;

fn error(code: u16, message: &str, metadata: Value) -> Response {
    Response::json(code, json!({"error": {"code": code, "message": message, "metadata": metadata}}))
}

/// The model's name chooses what is wrong with the account.
fn mock(request: &Request, earlier: usize) -> Response {
    let limit = |source: &str| json!({"limit_source": source});
    match request.body["model"].as_str().unwrap_or_default() {
        _ if request.bearer() != Some(KEY) => error(401, "Invalid credentials", json!({})),
        "busy" if earlier == 0 => {
            error(402, "In-flight budget exhausted", limit("openrouter_in_flight_budget"))
                .header("Retry-After", "1")
        }
        "broke" => error(402, "Insufficient credits", limit("openrouter_credits")),
        "capped" => error(403, "Budget limit exceeded", limit("openrouter_key_limit")),
        "moderated" => {
            let metadata = json!({"reasons": ["violence"], "flagged_input": "Hello.",
                                  "provider_name": "p", "model_slug": "moderated"});
            error(403, "Your input was flagged", metadata)
        }
        _ => Response::events(model::chat(request)),
    }
}

#[test]
fn each_402_and_403_has_its_own_cause() {
    for (model, key, status, words, requests) in [
        ("busy", "MODEL_KEY", 0, "retry 1 of 6", 2),
        ("broke", "MODEL_KEY", 125, "add credit", 1),
        ("capped", "MODEL_KEY", 125, "until the limit resets", 1),
        ("moderated", "MODEL_KEY", 1, "was flagged", 1),
        ("any", "HOST_SECRET", 125, "check the key", 1),
    ] {
        let server = Server::counting(mock);
        let agent = curl("/chat/completions", &hello(model, true));
        let keys = format!("api_key_env = '{key}'");
        run(&world(), &agent, &server.url("/api/v1"), &keys).exits(status).says(words);
        assert_eq!(server.requests().len(), requests, "{model}");
    }
}

mod needs_agents {
    use super::*;

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn pi() {
        let server = Server::counting(mock);
        let world = world_with_clis();
        let ask = |model| ask(&world, "pi", &server.url("/api/v1"), model, &[&WITH_KEY]);
        assert_eq!(ask("busy").says("retry 1 of 6").ok(), ANSWER);
        ask("moderated").exits(1).says("was flagged");
    }
}
