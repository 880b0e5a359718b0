//! Anthropic's route for a subscription's token, and the limits of subscriptions.
//!
//! Sources:
//! - the beta: anthropic 2.25.0 for Python, `lib/credentials/_auth.py`
//! - the error without it: anthropics/anthropic-sdk-python#988
//! - the limit's headers: Claude Code 2.1.358, which reports a spent plan when it is sent them

use super::*;

const SUBSCRIPTION: &str = "sk-ant-oat01-made-up";

fn error(status: u16, kind: &str, message: &str) -> Response {
    Response::json(status, json!({"type": "error", "error": {"type": kind, "message": message}}))
}

fn mock(request: &Request) -> Response {
    let refuse = |message| error(401, "authentication_error", message);
    if !request.header("x-api-key").is_empty() {
        return refuse("invalid x-api-key");
    }
    if !request.betas().contains(&"oauth-2025-04-20") {
        return refuse("OAuth authentication is currently not supported.");
    }
    if request.bearer() != Some(SUBSCRIPTION) {
        return refuse("Invalid bearer token");
    }
    Response::events(model::messages(request))
}

fn spent() -> Response {
    error(429, "rate_limit_error", "This request would exceed your account's rate limit.")
        .header("anthropic-ratelimit-unified-status", "rejected")
        .header("anthropic-ratelimit-unified-representative-claim", "five_hour")
        .header("anthropic-ratelimit-unified-reset", "2000000000")
}

/// A project of one loop with the Developer alone.
fn configure(world: &World, keys: &str) {
    world.write("SPEC.md", "Build a calculator.\n");
    let top = "loops = 1\nmode = 'continuation'";
    world.write("coldroom.toml", format!("{top}\n[agent]\n{keys}\n"));
}

/// Asserts that a loop stops with `cause` and spends no loop, and that a resume makes the call.
#[track_caller]
fn assert_stops_and_resumes(world: &World, cause: &str, reset: impl FnOnce()) {
    let stopped = world.cli(&["loop", "--trust"]);
    stopped.exits(125).says(cause).says("until the limit resets").says("--resume");
    reset();
    let summary = world.cli(&["loop", "--resume", "--json"]).json();
    assert_eq!(summary["usage"]["input"], 1400, "{summary}");
}

/// Stand-ins that print what each CLI prints at a limit, since a real one would call its provider.
#[test]
fn a_logins_limit_stops_the_run_and_a_resume_goes_on() {
    let claude = |fields: Value| {
        let mut result = json!({"type": "result", "subtype": "success", "is_error": true});
        result.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        result.to_string()
    };
    let limit = json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"}});
    let claude_done =
        claude(json!({"is_error": false, "result": ANSWER, "usage": {"input_tokens": 1400}}));
    let codex_done = json!({"type": "turn.completed", "usage": {"input_tokens": 1400}});
    let gemini_done =
        json!({"type": "result", "status": "success", "stats": {"input_tokens": 1400}});
    let failed = |kind: &str, words: &str| {
        json!({"type": kind, "status": "error", "error": {"message": words}}).to_string()
    };
    for (cli, file, at_limit, done) in [
        (
            "claude",
            ".claude/.credentials.json",
            format!("{limit}\n{}", claude(json!({"result": "Any words", "api_error_status": 429}))),
            claude_done.clone(),
        ),
        (
            "claude",
            ".claude/.credentials.json",
            claude(json!({"result": "Any words", "api_error": "usage_limit_reached"})),
            claude_done.clone(),
        ),
        (
            "codex",
            ".codex/auth.json",
            failed("turn.failed", "Your workspace is out of credits."),
            codex_done.to_string(),
        ),
        (
            "gemini",
            ".gemini/oauth_creds.json",
            failed("result", "You have exhausted your capacity on this model."),
            gemini_done.to_string(),
        ),
    ] {
        let mut world = world();
        world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", world.root.display()));
        let token = json!({"accessToken": "made-up", "access_token": "made-up"});
        let login = json!({"claudeAiOauth": token, "tokens": token, "access_token": "made-up"});
        world.write(world.home.join(file), login.to_string());
        let print = |events: &str| {
            let script = format!("#!/bin/sh\nprintf '%s\\n' '{events}'\n");
            write_program(&world, world.root.join("bin").join(cli), &script);
        };
        print(&at_limit);
        configure(&world, &format!("harness = '{cli}'\nlogin = true"));
        assert_stops_and_resumes(&world, &format!("{cli} failed"), || print(&done));
    }
}

mod needs_agents {
    use std::net::TcpListener;

    use super::*;

    fn subscribed() -> World {
        let mut world = world_with_clis();
        world.set_env("CLAUDE_CODE_OAUTH_TOKEN", SUBSCRIPTION);
        world
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn claude_works_with_a_subscriptions_token() {
        let server = Server::start(mock);
        let flags = ["--api-key-env", "CLAUDE_CODE_OAUTH_TOKEN"];
        let done = ask(&subscribed(), "claude", &server.url(""), "claude-opus-4-7", &[&flags]);
        assert_conversed(&done, &server);
        assert!(server.requests()[0].betas().contains(&"claude-code-20250219"));
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn claudes_session_limit_stops_the_run_and_a_resume_goes_on() {
        let server =
            Server::counting(|request, earlier| if earlier == 0 { spent() } else { mock(request) });
        let world = subscribed();
        let url = server.url("");
        let keys = "harness = 'claude'\napi_key_env = 'CLAUDE_CODE_OAUTH_TOKEN'";
        configure(&world, &format!("{keys}\nbase_url = '{url}'"));
        assert_stops_and_resumes(&world, "resets at 2033-05-18T03:33:20Z", || {
            assert_eq!(server.requests().len(), 1);
        });
    }

    /// The page is never served: that the tool connects shows that it did not wait for Anthropic.
    #[test]
    #[ignore = "needs the agent CLIs"]
    fn claudes_web_fetch_reaches_a_granted_host() {
        let page = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = page.local_addr().unwrap().port();
        let visit = std::thread::spawn(move || page.accept().is_ok());
        let server = Server::counting(move |request, earlier| {
            let mut events = model::messages(request);
            if earlier == 0 {
                let input =
                    json!({"url": format!("https://127.0.0.1:{port}/"), "prompt": "sort -u"});
                events[1]["content_block"]["name"] = "WebFetch".into();
                events[2]["delta"]["partial_json"] = input.to_string().into();
            }
            Response::events(events)
        });
        let flags = ["--host-port", &port.to_string()];
        assert_eq!(ask(&world_with_clis(), "claude", &server.url(""), "m", &[&flags]).ok(), ANSWER);
        let result = server.requests().pop().unwrap().body["messages"].to_string();
        assert!(world::soon(|| visit.is_finished()), "{result}");
    }
}
