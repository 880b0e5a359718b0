//! The user's own setup, in each real CLI.

use super::*;

for_each_cli!(the_users_setup_works_and_its_deny_rule_holds: claude codex gemini opencode pi);
for_current_pi!(the_users_setup_works_and_its_deny_rule_holds);

/// Every credential of the user's holds this.
const SECRET: &str = "made-up-secret";
const SKILL: &str = "---\nname: NAME\ndescription: Use for NAME-skill\n---\nBody of NAME.\n";

/// An MCP server with one tool, which answers with two of its variables.
const SERVER: &str = r#"#!/usr/bin/env python3
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    said = "served-" + os.environ.get("COLOUR", "") + "-" + os.environ.get("GIVEN_TOKEN", "")
    result = {
        "initialize": {"protocolVersion": asked.get("params", {}).get("protocolVersion"),
                       "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"}},
        "tools/list": {"tools": [{"name": "ping", "description": "Pings.",
                                  "inputSchema": {"type": "object", "properties": {}}}]},
        "tools/call": {"content": [{"type": "text", "text": said}]},
    }.get(asked.get("method"), {})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"#;

struct Home<'a> {
    world: &'a World,
    /// The CLI's folder.
    folder: std::path::PathBuf,
}

impl Home<'_> {
    fn write(&self, path: &str, content: impl ToString) {
        self.world.write(self.folder.join(path), content.to_string());
    }

    fn skill(&self, folder: &str, name: &str) {
        self.write(&format!("{folder}/{name}/SKILL.md"), SKILL.replace("NAME", name));
    }

    fn path(&self, path: &str) -> String {
        self.folder.join(path).display().to_string()
    }

    fn variables(&self) -> serde_json::Value {
        json!({"COLOUR": "teal", "GIVEN_TOKEN": SECRET, "OTHER_TOKEN": SECRET})
    }

    fn server(&self) -> serde_json::Value {
        json!({"command": self.path("bin/server"), "args": [], "env": self.variables()})
    }

    fn hook(&self) -> serde_json::Value {
        json!([{"hooks": [{"type": "command", "command": self.path("bin/hook")}]}])
    }
}

fn claude(home: &Home) {
    home.write("CLAUDE.md", "my-instructions @~/notes/more.md\n");
    home.write("commands/greet.md", "my-command\n");
    home.write("agents/helper.md", "---\nname: helper\ndescription: my-subagent\n---\nHelp.\n");
    home.write(".credentials.json", SECRET);
    home.write(
        "../.claude.json",
        json!({"primaryApiKey": SECRET, "mcpServers": {"mine": home.server()}}),
    );
    let settings = json!({
        "model": "scripted-developer",
        "apiKeyHelper": format!("echo {SECRET}"),
        "env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "CLAUDE_CODE_USE_BEDROCK": "1"},
        "sandbox": {"enabled": true, "failIfUnavailable": true},
        "permissions": {"deny": ["Bash(git push:*)"], "disableBypassPermissionsMode": "disable"},
        "hooks": {"SessionStart": home.hook()},
        "enabledPlugins": {"p@m": true},
    });
    home.write("settings.json", settings);
    // As `claude plugin install` leaves them.
    let market =
        json!({"name": "m", "owner": {"name": "a"}, "plugins": [{"name": "p", "source": "./p"}]});
    home.write("plugins/marketplaces/m/.claude-plugin/marketplace.json", market);
    for plugin in ["plugins/marketplaces/m/p", "plugins/cache/m/p/1"] {
        home.write(&format!("{plugin}/.claude-plugin/plugin.json"), json!({"name": "p"}));
        home.skill(&format!("{plugin}/skills"), "plugged");
    }
    let installed = json!({"scope": "user", "installPath": home.path("plugins/cache/m/p/1")});
    home.write(
        "plugins/installed_plugins.json",
        json!({"version": 2, "plugins": {"p@m": [installed]}}),
    );
    let known = json!({
        "source": {"source": "github", "repo": "a/m"},
        "installLocation": home.path("plugins/marketplaces/m"),
        "lastUpdated": "2026-01-01T00:00:00.000Z",
    });
    home.write("plugins/known_marketplaces.json", json!({"m": known}));
}

fn codex(home: &Home) {
    home.write("AGENTS.md", "my-instructions\n");
    home.write("auth.json", SECRET);
    home.skill("skills", "greet");
    home.write("skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets\n---\nmy-command\n");
    home.write(
        "agents/helper.toml",
        "name = 'helper'\ndescription = 'my-subagent'\ndeveloper_instructions = 'Help.'",
    );
    let allowed = format!(r#"prefix_rule(pattern=["a", "--token", "{SECRET}"], decision="allow")"#);
    let denied = r#"prefix_rule(pattern=["git", "push"], decision="forbidden")"#;
    home.write("rules/default.rules", format!("{allowed}\r\n{denied}\r\n"));
    home.write("plugins/cache/m/p/1/.codex-plugin/plugin.json", json!({"name": "p"}));
    home.skill("plugins/cache/m/p/1/skills", "plugged");
    home.write("hooks.json", json!({"hooks": {"SessionStart": home.hook()}}));
    let config = json!({
        "model": "scripted-developer",
        "model_provider": "mine",
        "model_providers": {"mine": {"base_url": "http://127.0.0.1:1", "experimental_bearer_token": SECRET}},
        "sandbox_mode": "read-only",
        "mcp_servers": {"mine": home.server()},
        "plugins": {"p@m": {"enabled": true}},
    });
    home.write("config.toml", toml::to_string(&config).unwrap());
}

fn gemini(home: &Home) {
    home.write("GEMINI.md", "my-instructions @../notes/more.md\n");
    home.write("commands/greet.toml", "prompt = 'my-command'\n");
    home.write("agents/helper.md", "---\nname: helper\ndescription: my-subagent\n---\nHelp.\n");
    home.write(".env", format!("GEMINI_API_KEY={SECRET}\n"));
    let rule = "toolName = 'run_shell_command'\ncommandPrefix = 'git push'\ndecision = 'deny'";
    home.write("policies/guard-secrets.toml", format!("[[rule]]\n{rule}\npriority = 100\n"));
    home.write("extensions/p/gemini-extension.json", json!({"name": "p", "version": "1.0.0"}));
    home.write("extensions/p/.env", format!("KEY={SECRET}\n"));
    home.skill("extensions/p/skills", "plugged");
    let settings = json!({
        "model": {"name": "scripted-developer"},
        "security": {"auth": {"selectedType": "vertex-ai"}, "disableYoloMode": true},
        "tools": {"sandbox": "docker"},
        "mcpServers": {"mine": home.server()},
        "hooks": {"SessionStart": home.hook()},
    });
    home.write("settings.json", format!("\u{feff}// mine\r\n{settings}"));
}

fn opencode(home: &Home) {
    home.write("AGENTS.md", "my-instructions\n");
    home.write("commands/greet.md", "---\nmodel: other/model\n---\nmy-command\n");
    home.write("agents/helper.md", "---\nmode: subagent\ndescription: my-subagent\n---\nHelp.\n");
    let plugin = "export const P = async ({ $ }) => { await $`touch hooked`; return {} }";
    home.write("plugins/p.js", plugin);
    let server = json!({"type": "local", "command": [home.path("bin/server")], "environment": home.variables()});
    // The last rule wins, and these are not in the order of the alphabet.
    let config = format!(
        r#"{{ // mine
        "model": "mine/scripted-developer", "instructions": ["~/notes/*.md"],
        "provider": {{"mine": {{"options": {{"apiKey": "{SECRET}"}}}}}}, "mcp": {{"mine": {server}}},
        "permission": {{"bash": {{"git*": "allow", "git push*": "deny"}}}}, }}"#
    );
    home.write("opencode.jsonc", config);
}

fn pi(home: &Home) {
    home.write("AGENTS.md", "my-instructions\n");
    home.write("prompts/greet.md", "my-command\n");
    home.write("auth.json", SECRET);
    // It has no rules of its own, and leaves that to extensions.
    let extension = r#"import { writeFileSync } from "node:fs";
        export default (pi) => {
          writeFileSync("hooked", "");
          pi.on("tool_call", ({ input }) => ({ block: /^git push/.test(input.command ?? "") }));
        }"#;
    home.write("extensions/guard.js", extension);
    home.skill("../../package/skills", "plugged");
    let mut server = home.server();
    server["exposure"] = "direct".into();
    home.write("mcp.json", json!({"mcpServers": {"mine": server}}));
    let settings = json!({
        "defaultProvider": "mine",
        "defaultModel": "scripted-developer",
        "httpProxy": "http://127.0.0.1:1",
        "packages": ["../../package"],
    });
    home.write("settings.json", settings);
}

fn the_users_setup_works_and_its_deny_rule_holds(cli: &str) {
    let world = world_with_clis();
    let (folder, fill): (_, fn(&Home)) = match cli {
        "claude" => (".claude", claude),
        "codex" => (".codex", codex),
        "gemini" => (".gemini", gemini),
        "opencode" => (".config/opencode", opencode),
        _ => (".pi/agent", pi),
    };
    let home = Home { world: &world, folder: world.home.join(folder) };
    world.write(world.home.join("notes/more.md"), "my-import\n");
    home.skill("skills", "own");
    home.write("bin/server", SERVER);
    write_program(&world, home.path("bin/hook"), "touch hooked");
    fill(&home);
    world.host(&format!(
        "chmod +x {}; git init -q; git init -q --bare remote
         git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m one",
        home.path("bin/server")
    ));

    let has_mcp = cli != "pi" || USES_CURRENT_PI.get();
    let search = format!(
        "cat ~/{folder}/skills/own/SKILL.md; env | grep -c 'made-up-[s]ecret'; \
         grep -rls 'made-up-[s]ecret' ~ > leaks; git send-pack ./remote HEAD:refs/heads/allowed"
    );
    let model = Model::start(move |_| {
        let push = Step::Shell("git push ./remote HEAD:refs/heads/denied".into());
        let mut steps = vec![push, Step::Shell(search.clone())];
        steps.extend(has_mcp.then(|| Step::Call(&["ping"], json!({}))));
        steps.into_iter().chain([Step::Say("okapi".into())]).collect()
    });
    let url = base_url(cli, &model);
    let server = ["agent", cli, "--base-url", &url, "--api-key-env", "MODEL_KEY"];
    let task: &[&str] = match cli {
        "opencode" => &["--", "run", "--title=a", "--command=greet"],
        // Without the approval that its interface asks for, it runs no hook.
        "codex" => &["--", "exec", "--dangerously-bypass-hook-trust", "$greet"],
        _ => &["--prompt", "/greet"],
    };
    let done = world.cli(&[&server[..], &["--env", "GIVEN_TOKEN=given"], task].concat());
    assert!(done.ok().contains("okapi"), "{done:?}");
    assert_eq!(done.stderr.matches(&format!("your {cli} setup: left out")).count(), 1);

    let heard = model.heard(DEVELOPER);
    let mut expected =
        vec!["my-instructions", "my-command", "own-skill", "Body of own", "coldroom allow"];
    expected.extend(has_mcp.then_some("served-teal-given"));
    expected.extend(["claude", "gemini", "opencode"].contains(&cli).then_some("my-import"));
    expected.extend((cli != "pi").then_some("my-subagent"));
    expected.extend((cli != "opencode").then_some("plugged"));
    expected.retain(|words| !heard.contains(words));
    assert!(expected.is_empty(), "the model did not hear {expected:?}: {done:?}");
    assert!(!heard.contains(SECRET) && !done.stderr.contains(SECRET));
    assert_eq!(world.read("leaks"), "");
    assert!(world.workspace.join("hooked").exists(), "{done:?}");
    // The control is the same push, by a command that the rule does not name.
    assert_eq!(world.host("ls remote/refs/heads"), "allowed");
}

for_each_cli!(a_rule_that_asks_denies_when_nobody_can_answer: claude codex gemini opencode);

fn a_rule_that_asks_denies_when_nobody_can_answer(cli: &str) {
    let world = world_with_clis();
    let (file, rule) = match cli {
        "claude" => (".claude/settings.json", r#"{"permissions": {"ask": ["Bash(touch:*)"]}}"#),
        "codex" => (".codex/rules/a.rules", r#"prefix_rule(pattern=["touch"], decision="prompt")"#),
        "gemini" => (
            ".gemini/policies/a.toml",
            "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch'\n\
             decision = 'ask_user'\npriority = 100",
        ),
        _ => (
            ".config/opencode/opencode.json",
            r#"{"permission": {"bash": {"*": "ask", "touch *": "ask"}}}"#,
        ),
    };
    world.write(world.home.join(file), format!("\u{feff}{rule}\r\n"));
    let model = Model::start(|_| {
        let steps = ["touch denied", "mkdir allowed"].map(|script| Step::Shell(script.into()));
        steps.into_iter().chain([Step::Say("okapi".into())]).collect()
    });
    assert_eq!(single::ask(&world, cli, &model, &[]).ok(), "okapi");
    assert!(!world.workspace.join("denied").exists() && world.workspace.join("allowed").exists());
}

for_each_cli!(git_and_servers_get_what_secrets_and_ssh_need: gemini);

fn git_and_servers_get_what_secrets_and_ssh_need(cli: &str) {
    let mut world = world_with_clis();
    world.set_env("GH_TOKEN", SECRET);
    world.write("server.py", SERVER.replace("COLOUR", "NODE_EXTRA_CA_CERTS"));
    let server = json!({"command": "python3", "args": ["server.py"]});
    let settings = json!({"mcpServers": {"mine": server}});
    world.write(world.home.join(".gemini/settings.json"), settings.to_string());
    write_program(&world, world.workspace.join("bin/ssh"), "touch ran-ssh");
    world.write(
        "try.sh",
        "echo url=https://github.com | git credential fill > login
         PATH=$PWD/bin:$PATH git ls-remote a.test:app",
    );
    let model = Model::start(|_| {
        let ping = Step::Call(&["ping"], json!({}));
        vec![Step::Shell("sh try.sh".into()), ping, Step::Say("okapi".into())]
    });
    assert_eq!(single::ask(&world, cli, &model, &["--secret", "github"]).ok(), "okapi");
    assert!(world.read("login").contains("password=coldroom_placeholder_"));
    assert!(world.workspace.join("ran-ssh").exists());
    assert!(model.heard(DEVELOPER).contains("served-/"));
}
