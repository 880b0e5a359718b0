//! Tokens, as the model gateway counts them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::script::*;
use crate::world::{is_running, soon};

const ASK: &str =
    r#"curl -s "$OPENAI_BASE_URL/chat/completions" -H 'content-type: application/json' -d '{}'"#;

/// The Developer's table for a scripted model, whose every reply costs 100 tokens.
fn model(project: &mut Project, status: &'static str) -> String {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            _ = BufReader::new(&client).skip_until(b'}');
            let choice = json!({"message": {"content": "hello"}, "finish_reason": "stop"});
            let usage = json!({"prompt_tokens": 90, "completion_tokens": 10});
            let body = json!({"choices": [choice], "usage": usage}).to_string();
            let head = "content-type: application/json\r\nconnection: close\r\ncontent-length";
            _ = write!(client, "HTTP/1.1 {status}\r\n{head}: {}\r\n\r\n{body}", body.len());
        }
    });
    project.0.set_env("KEY", "made-up-key");
    format!(
        "[roles.developer]\napi = 'chat'\nbase_url = 'http://{address}/v1'\napi_key_env = 'KEY'"
    )
}

#[test]
fn the_budget_of_tokens_ends_the_call_that_spends_it() {
    let mut project = Project::new(9);
    let table = model(&mut project, "200 OK");
    project.configure("", &format!("{table}\n[budget]\ntokens = 300"));
    let summary = project.develops(0, &format!("{ASK}; {ASK}")).run_loops(&[]);
    assert_eq!(summary["stop"], json!({"reason": "budget", "detail": "tokens"}));
    assert_eq!((&summary["usage"]["input"], &summary["calls"]), (&json!(270), &json!(4)));
}

#[test]
fn the_tokens_of_a_call_show_while_it_runs_and_still_count_after_a_kill() {
    let mut project = Project::new(1);
    let nap = format!("108.{}", std::process::id());
    let table = model(&mut project, "200 OK");
    project.configure("loops = 1", &table).develops(1, &format!("{ASK}; sleep {nap}"));
    let running = project.spawn(&mut project.coldroom(&["loop"]));
    assert!((0..6).any(|_| soon(|| is_running(&nap))));
    assert!(soon(|| project.cli(&["status"]).ok().contains("100 tokens in all")));
    drop(running);
    assert_eq!(project.develops(1, ASK).run_loops(&["--resume"])["usage"]["input"], 180);
}

#[test]
fn a_rejected_key_stops_the_run_at_once_and_a_resume_repeats_that_call() {
    let mut project = Project::new(1);
    let table = model(&mut project, "401 Unauthorized");
    project.configure("loops = 1", &table).develops(1, ASK).cli(&["loop"]).exits(125).says("401");
    let status = project.cli(&["status", "--json"]).json();
    assert_eq!((&status["stop"]["reason"], &status["loops"]), (&json!("failed"), &json!([])));

    let table = model(&mut project, "200 OK");
    let summary = project.configure("loops = 1", &table).run_loops(&["--resume"]);
    assert_eq!((&summary["accepted"], &summary["calls"]), (&json!(true), &json!(3)));
}
