//! One agent on a person's own repository. A shell script stands in for the agent CLI.

mod allow;
mod allow_agent;
mod allow_network;
mod profiles;
mod unasked;
pub mod undo;
mod worktrees;

use std::process::Command;

use crate::world::{Done, World, text};

const SERVER: [&str; 4] = ["--base-url", "http://127.0.0.1:9", "--api-key-env", "MODEL_KEY"];

/// A repository, and a `claude` that runs its last argument and contacts no model.
fn world() -> World {
    let mut world = crate::git::repository();
    let program = world.write(world.home.join("bin/claude"), "#!/bin/bash\neval \"${@: -1}\"\n");
    world.host(&format!("chmod +x {}", text(&program)));
    world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", text(&world.home)));
    world.set_env("MODEL_KEY", "made-up");
    world
}

fn agent_command(world: &World, flags: &[&str], script: &str) -> Command {
    let mut command = world.coldroom(&["agent", "claude"]);
    command.args(SERVER).args(flags).args(["--", script]);
    command
}

fn agent(world: &World, flags: &[&str], script: &str) -> Done {
    world.run(&mut agent_command(world, flags, script), "")
}
