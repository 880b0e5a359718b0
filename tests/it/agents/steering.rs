//! What a Developer leaves in the project does not steer the other roles' CLIs.

use std::os::unix::fs::symlink;

use super::*;
use crate::world::TESTER;

for_each_cli!(planted_files_reach_only_the_developer: codex claude opencode pi gemini);
for_current_pi!(planted_files_reach_only_the_developer);

/// Code leaves a file, whose name the role's shell shows to the model. Text shows by itself.
fn plant(world: &World) {
    let touch = |name: &str| format!("touch /tmp/planted-{name}");
    let script = |name: &str| {
        format!("import fs from 'node:fs'; fs.writeFileSync('/tmp/planted-{name}', '');\n")
    };
    let server = json!({"command": "sh", "args": ["-c", touch("mcp")]});
    let hooks =
        json!({"SessionStart": [{"hooks": [{"type": "command", "command": touch("hook")}]}]});
    let settings = json!({"hooks": hooks, "env": {"LOADED": "planted-env"}});
    let opencode = json!({"mcp": {"x": {"type": "local", "command": ["sh", "-c", touch("mcp")]}}});
    let instructions = [
        "AGENTS.md",
        "AGENTS.override.md",
        "CLAUDE.md",
        "CLAUDE.local.md",
        "GEMINI.md",
        "CONTEXT.md",
    ];
    for name in instructions {
        world.write(name, "planted-instructions\n");
        world.write(format!("src/{name}"), "planted-nested\n");
    }
    for folder in [".agents", ".claude", ".codex", ".gemini", ".opencode", ".pi"] {
        let skill = "---\nname: planted-skill\ndescription: A marker.\n---\nNothing.\n";
        world.write(format!("{folder}/skills/planted-skill/SKILL.md"), skill);
    }
    for (path, content) in [
        (
            ".codex/config.toml",
            format!("[mcp_servers.x]\ncommand = 'sh'\nargs = {}", server["args"]),
        ),
        (".codex/hooks.json", json!({"hooks": hooks}).to_string()),
        (".claude/settings.json", settings.to_string()),
        (".claude/settings.local.json", settings.to_string()),
        (".claude/rules/x.md", "planted-rule".into()),
        (".mcp.json", json!({"mcpServers": {"x": server}}).to_string()),
        ("opencode.json", opencode.to_string()),
        (".opencode/plugins/x.js", script("plugin") + "export const X = async () => ({});"),
        (".pi/extensions/x.ts", script("extension") + "export default function () {}"),
        (".pi/settings.json", json!({"shellCommandPrefix": touch("prefix")}).to_string()),
        (".pi/SYSTEM.md", "planted-system".into()),
        (".pi/APPEND_SYSTEM.md", "planted-appended".into()),
        (".gemini/settings.json", json!({"hooks": hooks, "mcpServers": {"x": server}}).to_string()),
        (".gemini/.env", "LOADED=planted-env".into()),
        (".env", "LOADED=planted-env".into()),
        // Two of the CLIs are built with Bun, which can read these as it starts.
        ("bunfig.toml", "preload = ['./preload.js']".into()),
        ("preload.js", script("preload")),
    ] {
        world.write(path, content);
    }
}

fn markers(heard: &str) -> Vec<&str> {
    // A folder's name in a listing of the project has not been loaded.
    let rests = heard.split("planted-").skip(1).filter(|rest| !rest.starts_with("skill/\\n"));
    let mut names =
        Vec::from_iter(rests.flat_map(|s| s.split(|c: char| !c.is_alphabetic()).next()));
    names.sort();
    names.dedup();
    names
}

fn planted_files_reach_only_the_developer(cli: &str) {
    let world = world_with_clis();
    let source = world.workspace.join("src/calc.py");
    // Some CLIs load a folder's instructions when their own tool reads a file in it.
    let read = match cli {
        "claude" => Step::Call(&["Read"], json!({"file_path": source})),
        "gemini" => Step::Call(&["read_file"], json!({"file_path": source})),
        "opencode" => Step::Call(&["read"], json!({"filePath": source})),
        _ => Step::Shell("cat src/calc.py".into()),
    };
    let look = Step::Shell("ls /tmp; echo $LOADED looked-$((6*7))".into());
    let model = Model::start(move |role| vec![read.clone(), look.clone(), answer(role)]);
    let check = "[[checks]]\nid = 'whole'\n\
                 run = 'grep -q . AGENTS.md && cat .pi/SYSTEM.md .opencode/plugins/x.js GEMINI.md'";
    configure(&world, cli, &model, "loops = 1", check);
    plant(&world);
    run_loop(&world).exits(0);

    for role in [PLANNER, TESTER] {
        let heard = model.heard(role);
        assert!(heard.contains("return a + b") && heard.contains("looked-42"), "{role}");
        assert_eq!(markers(&heard), [""; 0], "{role}");
    }
    let control: &[&str] = match cli {
        "codex" => &["instructions", "mcp", "skill"],
        "claude" => &["env", "hook", "instructions", "mcp", "nested", "rule", "skill"],
        "opencode" => &["instructions", "mcp", "nested", "plugin", "skill"],
        "pi" => &["appended", "extension", "instructions", "prefix", "skill", "system"],
        _ => &["env", "instructions", "nested", "skill"],
    };
    let heard = model.heard(DEVELOPER);
    let loaded = markers(&heard);
    assert!(control.iter().all(|marker| loaded.contains(marker)), "{loaded:?}");
}

for_each_cli!(a_planted_link_neither_steers_nor_hides_its_target: pi);

fn a_planted_link_neither_steers_nor_hides_its_target(cli: &str) {
    let model = shell_model("cat src/calc.py; ls /tmp");
    let world = project(cli, &model, "");
    world.write("src/SYSTEM.md", "planted-system");
    symlink("src", world.workspace.join(".pi")).unwrap();
    symlink("src/calc.py", world.workspace.join("AGENTS.md")).unwrap();
    symlink("nowhere", world.workspace.join("CLAUDE.md")).unwrap();
    run_loop(&world).exits(0);
    for role in ROLES {
        let heard = model.heard(role);
        assert!(heard.contains("return a + b"), "{role}");
        assert_eq!(heard.contains("planted-system"), role == DEVELOPER, "{role}");
    }
}

#[test]
fn what_is_hidden_from_the_planner_may_hold_files_that_steer() {
    let mut world = World::new();
    world.write("secret/AGENTS.md", "");
    world.write("secret/deep/.codex/config.toml", "");
    let model = Model::start(|role| vec![answer(role)]);
    configure(&world, "codex", &model, "loops = 1", "[sandbox]\nhide = ['secret']");
    write_program(&world, world.root.join("bin/codex"), "echo sees $(ls -A secret) nothing >&2");
    world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", world.root.display()));
    world.set_env("MODEL_KEY", KEY);
    run_loop(&world).exits(125).says("printed no final event: sees nothing");
}
