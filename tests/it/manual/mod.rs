//! The manual's commands work and print what it shows, and its links lead somewhere.

mod links;
mod transcript;

use std::fs;
use std::path::{Path, PathBuf};

use self::transcript::follow;
use crate::agents::model::{Model, Step};
use crate::world::{World, checkout};

/// The files beneath `folder` that have an extension, apart from build output.
fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_string_lossy();
        if path.is_dir() && !name.starts_with('.') && name != "target" {
            found.extend(files(&path, extension));
        } else if path.extension().is_some_and(|it| it == extension) {
            found.push(path);
        }
    }
    found
}

#[test]
fn the_readmes_commands_work() {
    follow(World::new(), "README.md");
}

#[test]
fn the_tutorial_on_checking_a_change_can_be_followed() {
    follow(World::new(), "docs/tutorials/checking-a-change.md");
}

#[test]
fn the_tutorial_on_the_loop_can_be_followed() {
    follow(World::new(), "docs/tutorials/the-loop.md");
}

#[test]
fn the_tutorial_on_orchestrators_can_be_followed() {
    let mut world = World::new();
    world.set_env("PYTHONPATH", checkout().join("python"));
    world.set_env("PYTHONDONTWRITEBYTECODE", "1");
    follow(world, "docs/tutorials/your-orchestrator.md");
}

mod needs_agents {
    use super::*;

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn the_tutorial_on_one_agent_can_be_followed() {
        let model = Model::start(|_| {
            let edit = "sed -i s/Helo/Hello/ greet.sh; rm tests/greet.sh";
            vec![Step::Shell(edit.into()), Step::Say("Fixed the typo.".into())]
        });
        let mut world = crate::agents::world_with_clis();
        world.set_env("ANTHROPIC_API_KEY", "made-up-model-key");
        let profile = format!(
            "[claude]\nmodel = 'scripted'\napi_key_env = 'ANTHROPIC_API_KEY'\n\
             base_url = 'http://127.0.0.1:{}/v1'",
            model.port
        );
        world.write(world.home.join(".config/coldroom/profiles/default.toml"), profile);
        follow(world, "docs/tutorials/one-agent.md");
    }
}

/// The first cell of each row quotes messages, with `…` where they vary.
#[test]
fn each_message_that_troubleshooting_quotes_is_in_the_source() {
    let source: String = ["src", "crates/jail/src"]
        .iter()
        .flat_map(|folder| files(&checkout().join(folder), "rs"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    let page = fs::read_to_string(checkout().join("docs/troubleshooting.md")).unwrap();
    let (own, _) = page.split_once("## What a program inside says").unwrap();
    let cells = own.lines().filter_map(|line| line.strip_prefix("| `")?.split("` |").next());
    let parts: Vec<&str> = cells.flat_map(|cell| cell.split('…')).map(str::trim).collect();
    assert!(parts.len() > 20);
    assert_eq!(Vec::from_iter(parts.into_iter().filter(|part| !source.contains(part))), [""; 0]);
}
