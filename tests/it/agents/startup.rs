//! A scripted agent that cannot start, and one that starts and fails.

use serde_json::{Value, json};

use crate::world::{World, text};

const ANSWER: &str = r#"{"summary": "done"}"#;

/// Agents in `~/agent`, which nothing grants.
fn world() -> World {
    let world = World::new();
    world.write("SPEC.md", "Add.\n");
    let write =
        |name: &str, content: &str| world.write(world.home.join("agent").join(name), content);
    write("run.sh", &format!("#!/bin/sh\necho '{ANSWER}'\n"));
    write("helper.py", &format!("print('{ANSWER}')\n"));
    write("main.py", "import helper\n");
    world.host(
        r#"cp /bin/sh ~/agent/shell; chmod +x ~/agent/run.sh
           sed "1s|/bin/sh|$HOME/agent/shell|" ~/agent/run.sh > interpreted
           printf '#!/bin/sh\nexec ~agent/run.sh\n' | sed "s|~|$HOME/|" > wrapper
           chmod +x interpreted wrapper"#,
    );
    world
}

/// `~` stands for the host's HOME.
fn configure(world: &World, command: &Value, sandbox: &str) {
    let config = format!(
        "loops = 1\nmode = 'vanilla'\n[agent]\nharness = 'command'\ncommand = {command}\n\
         [sandbox]\n{sandbox}\n"
    );
    world.write("coldroom.toml", config.replace('~', text(&world.home)));
}

fn grant(world: &World) -> String {
    format!("ro = [\"{}/agent\"]", text(&world.home))
}

#[test]
fn what_is_not_granted_is_named_before_a_run_exists() {
    for (command, sandbox) in [
        (json!(["~/agent/run.sh"]), ""),
        (json!(["sh", "-e", "~/agent/run.sh"]), ""),
        (json!(["sh", "-c", "exec sh ~/agent/run.sh"]), ""),
        (json!(["env", "A=1", "python3", "-u", "~/agent/main.py"]), ""),
        (json!(["./interpreted"]), ""),
        (json!(["run.sh"]), "env = ['PATH=~/agent:/usr/bin:/bin']"),
        (json!(["python3", "-m", "helper"]), "env = ['PYTHONPATH=~/agent']"),
    ] {
        let world = world();
        let grant = grant(&world);
        configure(&world, &command, sandbox);
        world.cli(&["loop", "--dry-run"]).says(&grant);
        world.cli(&["loop"]).exits(125).says("the developer cannot start").says(&grant);
        world.cli(&["loop", "--resume"]).exits(125).says("no run to resume");
        configure(&world, &command, &format!("{sandbox}\n{grant}"));
        let done = world.cli(&["loop", "--trust"]);
        assert!(!done.exits(1).stderr.contains("cannot"), "{done:?}");
    }
}

#[test]
fn what_shows_only_at_the_call_stops_the_run_and_the_call_is_repeated() {
    for (command, sandbox) in [
        (json!(["./wrapper"]), ""),
        (json!(["sh", "-c", "cat >/dev/null; python3 ~/agent/main.py"]), ""),
        (json!(["python3", "~/agent/main.py"]), "ro = ['~/agent/main.py']"),
    ] {
        let world = world();
        configure(&world, &command, sandbox);
        world.cli(&["loop", "--trust"]).exits(125).says(&grant(&world));
        configure(&world, &command, &grant(&world));
        let run = world.cli(&["loop", "--resume", "--trust", "--json"]).exits(1).json();
        let message = format!("{}/loop-1/developer-2/message.txt", run["dir"].as_str().unwrap());
        assert_eq!(world.read(message).trim(), ANSWER);
    }
}

#[test]
fn what_no_grant_would_mend_is_named_too() {
    for (command, words) in [
        (json!(["./SPEC.md"]), "SPEC.md is not an executable file"),
        (json!(["sh", "typo.sh"]), "typo.sh does not exist"),
        (json!(["typo"]), "typo is not on its PATH"),
        (json!(["python3", "-m", "typo.main"]), "finds no module typo"),
    ] {
        let world = world();
        configure(&world, &command, "");
        world.cli(&["loop"]).exits(125).says(words);
    }
}

#[test]
fn an_agent_that_starts_and_fails_is_a_result() {
    for command in [
        json!(["sh", "-c", "no-such-tool"]),
        json!(["sh", "-c", "cat ~/../outside/canary"]),
        json!(["sh", "-c", "echo working; ~/agent/run.sh"]),
        json!(["python3", "-c", "import no_such_module"]),
        json!(["python3", "-m", "json.tool", "no-such-file"]),
    ] {
        let world = world();
        configure(&world, &command, "");
        world.cli(&["loop"]).exits(1);
    }
}

#[test]
fn a_cli_whose_wrapper_needs_more_names_the_grant() {
    for wrapper in ["wrapper", "interpreted"] {
        let mut world = world();
        world.host(&format!("mkdir ~/bin; cp {wrapper} ~/bin/codex"));
        world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", text(&world.home)));
        let agent = "harness = 'codex'\nbase_url = 'http://127.0.0.1:1/v1'";
        world.write("coldroom.toml", format!("[agent]\n{agent}\n"));
        world.cli(&["loop"]).exits(125).says(&grant(&world));
    }
}
