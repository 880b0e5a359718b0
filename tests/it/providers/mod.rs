//! The gateway against mocks of the providers. Each mock names its sources, and refuses what they
//! say that the service refuses. The model behind them is scripted.

mod anthropic;
mod azure;
mod bedrock;
mod final_errors;
mod logins;
mod model;
mod openrouter;
mod server;
mod token_command;
mod vertex;
mod vllm;
mod xai;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::world::{self, Done, World};
use model::ANSWER;
use server::{Request, Response, Server};

const KEY: &str = "made-up-provider-key";
const TOKEN: &str = "made-up-access-token";

/// A world with the key in MODEL_KEY.
fn world() -> World {
    let mut world = World::new();
    world.set_env("MODEL_KEY", KEY);
    world
}

fn world_with_clis() -> World {
    let mut world = world();
    world.patience *= 3;
    let programs = world::tool("agents").join("node_modules/.bin");
    world.set_env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", programs.display()));
    world
}

const WITH_KEY: [&str; 2] = ["--api-key-env", "MODEL_KEY"];
const WITH_TOKEN: [&str; 2] = ["--token-command", "printf 'made-up-%s\\n' access-token"];

/// Gives a real CLI one prompt.
fn ask(world: &World, cli: &str, url: &str, model: &str, flags: &[&[&str]]) -> Done {
    let mut command = world.coldroom(&["agent", cli, "--base-url", url, "--model", model]);
    world.run(command.args(flags.concat()), "Say the word.")
}

/// Asserts that a CLI called a tool and answered, that both replies were counted, and that the
/// tool, which prints every environment in the sandbox, found no secret.
#[track_caller]
fn assert_conversed(done: &Done, server: &Server) {
    assert_eq!(done.ok(), ANSWER);
    done.says("2 model requests, 1400 tokens in (600 cached), 80 out");
    let last = server.requests().pop().unwrap().body.to_string();
    assert!(last.contains("COLDROOM_ROLE=developer"), "the tool did not run");
    assert!(!last.contains("made-up"), "a secret was inside");
}

/// An agent that posts `body` to `route`, and prints the reply. It fails on an error's status.
fn curl(route: &str, body: &Value) -> String {
    let script = r#"url=$OPENAI_BASE_URL$ANTHROPIC_BASE_URL$GOOGLE_GEMINI_BASE_URL$0
        curl -sS --fail-with-body -H 'content-type: application/json' -d "$1" "$url""#;
    format!(
        "harness = 'command'\ncommand = {}",
        json!(["sh", "-c", script, route, body.to_string()])
    )
}

/// Runs the Developer of a file with these keys under `[agent]`.
fn run(world: &World, agent: &str, url: &str, keys: &str) -> Done {
    world.write("coldroom.toml", format!("[agent]\n{agent}\nbase_url = '{url}'\n{keys}\n"));
    world.cli(&["agent", "-c", "coldroom.toml", "--trust", "--prompt", "Go."])
}

/// The least that the Messages and Chat Completions APIs take.
fn hello(model: &str, stream: bool) -> Value {
    let messages = json!([{"role": "user", "content": "Hello."}]);
    json!({"model": model, "stream": stream, "max_tokens": 9, "messages": messages})
}

fn write_program(world: &World, path: impl AsRef<Path>, text: &str) -> PathBuf {
    let path = world.write(path, text);
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}
