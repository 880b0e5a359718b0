//! The agent CLIs as people install them, against a scripted model on loopback.

/// One test for each named CLI, in a module named after the function that it calls.
macro_rules! for_each_cli {
    ($test:ident: $($cli:ident)+) => {
        mod $test {
            mod needs_agents {$(
                #[test]
                #[ignore = "needs the agent CLIs"]
                fn $cli() {
                    super::super::$test(stringify!($cli));
                }
            )+}
        }
    };
}

/// The same tests for pi's current package. `for_each_cli` runs the last release of its old one.
macro_rules! for_current_pi {
    ($($test:ident)+) => {
        mod needs_pi {$(
            #[test]
            #[ignore = "needs pi's current package"]
            fn $test() {
                crate::agents::USES_CURRENT_PI.set(true);
                super::$test("pi");
            }
        )+}
    };
}

mod failures;
mod loops;
pub mod model;
mod protocols;
mod services;
mod setup;
mod setup_files;
mod sight;
pub mod single;
mod startup;
mod steering;
mod timeline;
mod tools;
mod trust;
mod undo;
mod vendors;

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use crate::world::{self, DEVELOPER, Done, PLANNER, ROLES, World};
use model::{Model, Step};

const KEY: &str = "made-up-model-key";

thread_local! {
    /// Each test has a thread of its own.
    static USES_CURRENT_PI: Cell<bool> = const { Cell::new(false) };
}

/// A `command` agent that makes one request, and prints the text of the reply.
const SMALL_AGENT: &str = r#"
import json, os, sys, urllib.request
body = {"model": os.environ["COLDROOM_MODEL"], "stream": True,
        "messages": [{"role": "user", "content": sys.stdin.read()}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
    print(json.loads(reply.read().splitlines()[0][6:])["choices"][0]["delta"]["content"])
"#;

/// A world with the CLIs on its PATH and the key in MODEL_KEY.
pub fn world_with_clis() -> World {
    let mut world = World::new();
    // Some CLIs take ten seconds of a core to start, three times in a loop.
    world.patience *= 3;
    let programs = match USES_CURRENT_PI.get() {
        true => format!("{0}/node_modules/.bin:{0}/node/bin", world::tool("pi").display()),
        false => format!("{}/node_modules/.bin", world::tool("agents").display()),
    };
    world.set_env("PATH", format!("{programs}:/usr/local/bin:/usr/bin:/bin"));
    world.set_env("MODEL_KEY", KEY);
    world
}

/// A project that runs one loop. `keys` go under `[agent]`, and may go on to other tables.
fn project(harness: &str, model: &Model, keys: &str) -> World {
    let world = world_with_clis();
    configure(&world, harness, model, "loops = 1", keys);
    world
}

fn configure(world: &World, harness: &str, model: &Model, top: &str, keys: &str) {
    let command = if harness == "command" { small_agent() } else { String::new() };
    let roles = ROLES.map(|role| format!("[roles.{role}]\nmodel = 'scripted-{role}'\n")).concat();
    let url = base_url(harness, model);
    world.write("SPEC.md", "Build a calculator.\n");
    world.write(
        "coldroom.toml",
        format!(
            "spec = 'SPEC.md'\n{top}\n{roles}[agent]\nharness = '{harness}'\n{command}\n\
             base_url = '{url}'\napi_key_env = 'MODEL_KEY'\n{keys}\n"
        ),
    );
}

fn small_agent() -> String {
    format!("command = {}", json!(["python3", "-c", SMALL_AGENT]))
}

fn add_to_role(world: &World, role: &str, keys: &str) {
    let table = format!("[roles.{role}]\n");
    let config = world.read("coldroom.toml");
    world.write("coldroom.toml", config.replace(&table, &format!("{table}{keys}\n")));
}

fn base_url(harness: &str, model: &Model) -> String {
    format!("http://127.0.0.1:{}{}", model.port, if harness == "gemini" { "" } else { "/v1" })
}

fn run_loop(world: &World) -> Done {
    world.cli(&["loop", "--json"])
}

/// A good answer, in a code fence as models like to give it.
fn answer(role: &str) -> Step {
    let answer = match role {
        PLANNER => json!({
            "objective": "add", "preserve": [], "acceptance": ["it adds"],
            "priorities": [{"title": "add", "instructions": "write it", "done_when": "it adds"}],
        }),
        DEVELOPER => json!({"summary": "written"}),
        _ => json!({"gap_records": [], "verified_records": [{
            "claim_id": "adds", "claim": "it adds",
            "execution_records": [{"type": "command", "run": crate::hoh::script::ADDS,
                                   "observation": "found"}],
        }]}),
    };
    Step::Say(format!("Here it is:\n```json\n{answer}\n```"))
}

/// A model that runs `script` in each role's shell, and then answers.
fn shell_model(script: &'static str) -> Model {
    Model::start(move |role| vec![Step::Shell(script.into()), answer(role)])
}

fn write_program(world: &World, path: impl AsRef<Path>, script: &str) {
    let path = world.write(path, format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}
