//! `coldroom eval`, with a scripted agent.

mod grading;
mod matrix;
mod tasks;

use std::path::PathBuf;

use serde_json::Value;

use crate::world::{Done, World, text};

/// Gives 1 for the answer 42.
const GRADE: &str = "#!/bin/sh\n# hidden-words\n\
    if [ \"$(cat /app/answer)\" = 42 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n";

/// A world whose `coldroom.toml` has the scripted agent. `more` goes on in `[sandbox]`.
fn world(loops: u32, more: &str) -> World {
    let world = World::new();
    configure(&world, loops, more);
    world
}

fn configure(world: &World, loops: u32, more: &str) {
    let script = include_str!("agent.sh");
    let agent = format!("[agent]\nharness = 'command'\ncommand = ['sh', '-c', '''{script}''']");
    world.write("coldroom.toml", format!("loops = {loops}\n{agent}\n[sandbox]\n{more}\n"));
}

/// Writes `tasks/NAME`, on which the agent gives these answers and verdicts.
fn task(world: &World, name: &str, answers: &str, verdicts: &str) -> PathBuf {
    let dir = world.workspace.join("tasks").join(name);
    world.write(dir.join("instruction.md"), "Write the answer to /app/answer.\n");
    world.write(dir.join("task.toml"), "");
    world.write(dir.join("tests/test.sh"), GRADE);
    world.write(dir.join("environment/answers"), format!("{answers} \n"));
    world.write(dir.join("environment/verdicts"), format!("{verdicts} \n"));
    dir
}

fn out(world: &World) -> PathBuf {
    world.root.join("out")
}

fn eval(world: &World, modes: &str, flags: &[&str]) -> Done {
    let out = out(world);
    world
        .cli(&[&["eval", "tasks", "--json", "--modes", modes, "--out", text(&out)], flags].concat())
}

fn rewards(done: &Done) -> Value {
    let summary = done.exits(0).json();
    summary["results"].as_array().unwrap().iter().map(|cell| cell["rewards"].clone()).collect()
}
