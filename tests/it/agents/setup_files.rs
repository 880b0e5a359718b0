//! Which of the user's files come along, as a stand-in for the CLI finds them.

use super::*;
use crate::world::text;

const SECRET: &str = "made-up-secret";

/// Each CLI in this world runs its last argument.
fn world_with_stand_ins() -> World {
    let mut world = World::new();
    for cli in ["claude", "codex", "gemini", "opencode", "pi"] {
        let script = r#"all="$*"; for last; do :; done; eval "$last""#;
        write_program(&world, world.root.join("bin").join(cli), script);
    }
    world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", world.root.display()));
    world
}

fn agent(world: &World, cli: &str, flags: &[&str], script: &str) -> Done {
    let start = ["agent", cli, "--base-url", "http://127.0.0.1:1"];
    world.cli(&[&start[..], flags, &["--", script]].concat())
}

fn in_home(world: &World, path: &str, content: impl ToString) {
    world.write(world.home.join(path), content.to_string());
}

/// Everything that the sandbox's HOME holds or leads to, but for Coldroom's own text.
fn everything(world: &World, flags: &[&str]) -> Done {
    agent(
        world,
        "claude",
        flags,
        "grep -Rhs --exclude=coldroom.md . ~/.claude ~/.claude.json; true",
    )
}

#[test]
fn the_copies_can_be_changed_and_the_hosts_files_stay_as_they_were() {
    let world = world_with_stand_ins();
    in_home(&world, ".claude/CLAUDE.md", "mine\n");
    // One folder is copied, and the other is too large for that.
    world.host(
        "cd ~/.claude; mkdir commands skills; echo mine > commands/1.md
         for n in $(seq 99); do echo mine > skills/$n.md; done; echo x > skills/.env",
    );
    let listing = "cd ~/.claude; find . -type f | sort | xargs sha256sum";
    let before = world.host(listing);
    let script = "set -e; cd ~/.claude; for file in CLAUDE.md commands/1.md skills/1.md; do
        echo planted >> $file; cat $file; touch $file.new; done; rm skills/2.md; cat skills/.env";
    let done = agent(&world, "claude", &[], script);
    assert_eq!(done.says("~/.claude/skills/.env").ok(), ["mine\nplanted"; 3].join("\n"));
    assert_eq!(world.host(listing), before);
    let mounts = agent(&world, "claude", &[], "cat /proc/mounts").ok();
    assert!(mounts.contains(".claude/skills overlay"), "{mounts}");
}

#[test]
fn links_into_a_dotfiles_repository_work_and_none_brings_a_credential() {
    let world = world_with_stand_ins();
    for file in [
        ".ssh/id_ed25519",
        ".ssh/notes.md",
        ".aws/config",
        ".config/tool/state.json",
        "token.txt",
        ".dotfiles/claude/.credentials.json",
        ".dotfiles/claude/projects/a.jsonl",
        "data.json",
        ".dotfiles/skill/.env",
        ".dotfiles/skill/.git/config",
    ] {
        in_home(&world, file, SECRET);
    }
    in_home(&world, "plain.md", format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n"));
    in_home(&world, ".dotfiles/skill/SKILL.md", "my-skill\n");
    in_home(&world, ".dotfiles/shared/more.md", "my-import @memory.md\n");
    let imports = "@more.md @~/.ssh/id_ed25519 @~/token.txt @~/data.json @~/plain.md";
    in_home(&world, ".dotfiles/shared/memory.md", format!("my-memory {imports}\n"));
    in_home(
        &world,
        ".dotfiles/settings.json",
        json!({"model": "my-model", "apiKeyHelper": SECRET}),
    );
    world.host(
        "cd; ln -s .dotfiles/claude .claude; cd .claude; mkdir skills commands
         ln -s ../shared/memory.md CLAUDE.md; ln -s ../settings.json .; ln -s ~/.dotfiles/skill skills/good
         for to in .ssh .aws .config/tool .claude .claude/projects .dotfiles . ; do
             ln -s ~/$to skills/$(echo $to | tr ./ ab); done
         for to in .ssh/id_ed25519 .ssh/notes.md .config/tool/state.json data.json plain.md \
             .claude/.credentials.json .dotfiles/settings.json; do
             ln -s ~/$to commands/$(basename $to); ln -s ~/$to commands/$(basename $to).md; done
         rm commands/data.json; ln -s . commands/here; ln -s .. commands/up; mkfifo commands/pipe.md",
    );
    let done = everything(&world, &[]);
    let found = done.says("may hold a credential").ok();
    for words in ["my-memory", "my-import", "my-skill", "my-model"] {
        assert!(found.contains(words), "no {words} in {found}");
    }
    assert!(
        !found.contains(SECRET),
        "{}",
        agent(&world, "claude", &[], "grep -Rl made-up ~/.claude").stdout
    );
    assert_eq!(done.stderr.lines().filter(|line| line.contains("setup")).count(), 1);
}

#[test]
fn originals_in_the_workspace_are_named_unless_they_are_protected() {
    let world = world_with_stand_ins();
    let settings = world.write("claude/settings.json", "{}");
    world.host(&format!("mkdir -p ~/.claude; ln -s {} ~/.claude", text(&settings)));
    let script = "touch claude/settings.json";
    let exposed = agent(&world, "claude", &[], script);
    exposed.exits(0).says("unless you --protect it").says("claude/settings.json");
    let protected = agent(&world, "claude", &["--protect", "claude"], script);
    assert!(!protected.exits(1).stderr.contains("unless you --protect it"));
}

#[test]
fn what_a_sandbox_could_have_planted_brings_nothing_from_elsewhere() {
    let world = world_with_stand_ins();
    in_home(&world, "private/diary.md", SECRET);
    world.write("claude/CLAUDE.md", "my-memory @~/private/diary.md\n");
    world.host("mkdir claude/commands; ln -s ~/private/diary.md claude/commands; ln -s $PWD/claude ~/.claude");
    let found = everything(&world, &[]).says("a sandbox could have chosen").ok();
    assert!(found.contains("my-memory") && !found.contains(SECRET), "{found}");
    let elsewhere = world.canary.parent().unwrap();
    assert_eq!(everything(&world, &["-w", text(elsewhere)]).ok().matches(SECRET).count(), 2);
}

#[test]
fn credentials_in_settings_stay_out_and_one_line_names_them_and_what_cannot_work() {
    let world = world_with_stand_ins();
    write_program(&world, world.home.join("tools/server"), "echo started");
    let hook = |command: &str| json!({"type": "command", "command": command});
    let hooks = [hook("~/tools/server"), hook(&format!("curl -H 'X-Key: {SECRET}' a.test"))];
    let settings = json!({
        "env": {"GH_TOKEN": SECRET, "COLOUR": "teal", "HTTPS_PROXY": "http://a.test", "GIVEN": "theirs"},
        "permissions": {"allow": [format!("Bash(login {SECRET})")], "deny": ["Read(secrets/**)"]},
        "hooks": {"Stop": [{"hooks": hooks}]},
        "awsAuthRefresh": SECRET,
    });
    in_home(&world, ".claude/settings.json", settings);
    let servers = json!({
        "header": {"url": "https://a.test/mcp", "headers": {"Authorization": SECRET}},
        "query": {"url": format!("https://b.test/mcp?key={SECRET}")},
        "argument": {"command": "cat", "args": ["--api-key", SECRET]},
        "program": {"command": world.home.join("tools/server")},
        "local": {"url": "http://localhost:4321/mcp"},
    });
    let elsewhere = json!({"/other": {"history": [SECRET]}});
    in_home(&world, ".claude.json", json!({"mcpServers": servers, "projects": elsewhere}));
    let plugin = json!({"mcpServers": {"a": {"command": "a", "env": {"KEY": SECRET}}}});
    in_home(&world, ".claude/plugins/cache/m/p/1/.mcp.json", plugin);
    let subagent = format!("---\nmcpServers:\n  a: {{command: a, env: {{KEY: {SECRET}}}}}\n---\n");
    in_home(&world, ".claude/agents/a.md", subagent);

    let done = everything(&world, &["--env", "GIVEN=ours"]);
    let found = done.ok();
    assert!(found.contains("teal") && found.contains("Read(secrets/**)"), "{found}");
    assert!(![SECRET, "HTTPS_PROXY", "theirs"].iter().any(|it| found.contains(it)), "{found}");
    let line = done.stderr.lines().find(|line| line.contains("your claude setup")).unwrap();
    let tools = world.home.join("tools");
    for words in [
        "env.GH_TOKEN",
        "awsAuthRefresh",
        "mcpServers.query",
        "mcpServers.argument",
        "hooks.Stop",
        "`header` needs --allow-host a.test:443",
        "`local` needs --host-port 4321",
        &format!("`program` needs --ro {}", text(&tools)),
        "a command in hooks needs --ro",
    ] {
        assert!(line.contains(words) && !line.contains(SECRET), "no {words} in {line}");
    }
    let flags = ["--ro", text(&tools), "--allow-host", "a.test", "--host-port", "4321"];
    let done = agent(&world, "claude", &flags, "~/tools/server");
    assert!(done.ok() == "started" && !done.stderr.contains("cannot work"), "{done:?}");
}

#[test]
fn a_token_pasted_into_prose_or_a_script_stays_out_and_a_name_alone_drops_no_hook() {
    let world = world_with_stand_ins();
    let token = "ghp_madeUpMadeUpMadeUp1";
    in_home(&world, ".claude/CLAUDE.md", format!("\u{feff}Log in with {token}.\r\n"));
    in_home(&world, ".claude/skills/a/send.py", format!("send('{token}')\n"));
    write_program(&world, world.home.join(".claude/hooks/notify"), &format!("echo {token}"));
    write_program(&world, world.home.join(".claude/hooks/block-secrets"), "echo blocked");
    world.host("cd ~/.claude/skills/a; for n in $(seq 99); do echo > $n.md; done");
    let done = everything(&world, &[]);
    let found = done.says("credentials in ~/.claude/CLAUDE.md").says("hooks/notify").ok();
    for words in ["Log in with LEFT_OUT.", "send('LEFT_OUT')", "echo blocked"] {
        assert!(found.contains(words) && !found.contains(token), "no {words} in {found}");
    }
}

#[test]
fn coldrooms_own_files_find_a_place_in_large_folders() {
    let world = world_with_stand_ins();
    world.write("skills/probe/SKILL.md", "policys\n");
    world.write("coldroom.toml", "[agent]\nskills = ['skills']\nharness = 'claude'\n");
    world.host(
        "for folder in .claude/rules .claude/skills .config/opencode/node_modules; do
         mkdir -p ~/$folder; for n in $(seq 99); do echo mine > ~/$folder/$n.md; done; done
         chmod -R go= ~/.claude",
    );
    let script = "cd ~/.claude; cat rules/9.md skills/probe/*; grep -l 'coldroom allow' rules/*";
    let found = agent(&world, "claude", &["-c", "coldroom.toml"], script).ok();
    assert_eq!(found, "mine\npolicys\nrules/coldroom.md");
    let script = "cd ~/.config/opencode/node_modules; cat .keep 9.md";
    assert_eq!(agent(&world, "opencode", &["-m", "m"], script).ok(), "mine");
    assert_eq!(world.host("find ~/.claude ~/.config -type f | wc -l"), "297");
}

#[test]
fn the_hint_for_resuming_is_a_command_with_the_same_options_and_logs_no_variable() {
    let world = world_with_stand_ins();
    let script = "echo \"$all\"; cat ~/.claude/projects/said; echo okapi > ~/.claude/projects/said";
    let first = agent(&world, "claude", &["-m", "it's mine"], script);
    let hint = first.stderr.lines().find_map(|line| line.strip_prefix("To resume: coldroom "));
    let words = shlex::split(hint.unwrap()).unwrap();
    let words = Vec::from_iter(words.iter().map(String::as_str).chain(["--", script]));
    let second = world.cli(&words);
    let found = second.says(hint.unwrap()).ok();
    assert!(found.contains("it's mine") && found.contains("--continue"), "{found}");
    assert!(found.ends_with("\nokapi"), "{found}");
    let done = agent(&world, "claude", &["--env", &format!("A={SECRET}")], "true");
    assert!(!done.says("add --continue").stderr.contains(SECRET));
}

#[test]
fn broken_settings_stop_the_run_and_no_setup_goes_without_them() {
    for (cli, file, content, cause) in [
        ("claude", ".claude/settings.json", "{\n\"a\" 1}", "line 2"),
        (
            "claude",
            ".claude/settings.json",
            r#"{"permissions": {"deny": "Bash"}}"#,
            "list of rules",
        ),
        ("codex", ".codex/config.toml", "\n\nmodel = ", "line 3"),
        ("gemini", ".gemini/settings.json", "[]", "no table"),
        ("gemini", ".gemini/policies/secrets.toml", "[[rule]", "line 1"),
        ("opencode", ".config/opencode/opencode.jsonc", "{", "line 1"),
        ("pi", ".pi/agent/settings.json", "{,}", "line 1"),
    ] {
        let world = world_with_stand_ins();
        in_home(&world, file, content);
        agent(&world, cli, &["-m", "m"], "true")
            .exits(125)
            .says(file)
            .says(cause)
            .says("--no-setup");
        agent(&world, cli, &["-m", "m", "--no-setup"], "grep -rq 'coldroom allow' ~").exits(0);
    }
}

#[test]
fn each_clis_variable_moves_its_folder_and_hide_leaves_a_part_out() {
    for (cli, variable, beneath, file) in [
        ("claude", "CLAUDE_CONFIG_DIR", "", ".claude/CLAUDE.md"),
        ("codex", "CODEX_HOME", "", ".codex/AGENTS.md"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini", ".gemini/GEMINI.md"),
        ("opencode", "XDG_CONFIG_HOME", "opencode", ".config/opencode/AGENTS.md"),
        ("pi", "PI_CODING_AGENT_DIR", "", ".pi/agent/AGENTS.md"),
    ] {
        let mut world = world_with_stand_ins();
        let moved = world.root.join("moved");
        world.set_env(variable, &moved);
        in_home(&world, file, "usual\n");
        let own =
            world.write(moved.join(beneath).join(file.rsplit('/').next().unwrap()), "moved\n");
        let script = format!("grep -sx -e moved -e usual ~/{file}; true");
        assert_eq!(agent(&world, cli, &["-m", "m", "--workdir", "/app"], &script).ok(), "moved");
        assert_eq!(agent(&world, cli, &["-m", "m", "--hide", text(&own)], &script).ok(), "");
    }
}

#[test]
fn a_flag_wins_over_the_default_model_whose_provider_chooses_the_key() {
    let world = world_with_stand_ins();
    let defaults = |provider| json!({"defaultProvider": provider, "defaultModel": "mine"});
    in_home(&world, ".pi/agent/settings.json", defaults("anthropic"));
    in_home(&world, ".codex/config.toml", "model = 'mine'");
    for (cli, script) in [("pi", "echo ${all%echo*}"), ("codex", "cat ~/.codex/config.toml")] {
        assert!(agent(&world, cli, &[], script).ok().contains("mine"));
        let flagged = agent(&world, cli, &["--model", "flagged"], script).ok();
        assert!(flagged.contains("flagged") && !flagged.contains("mine"));
    }
    world.cli(&["agent", "pi", "--", "true"]).exits(125).says("ANTHROPIC_API_KEY is not set");
    in_home(&world, ".pi/agent/settings.json", defaults("own"));
    world.cli(&["agent", "pi", "--", "true"]).exits(125).says("--base-url");
}

#[test]
fn a_skill_of_the_policys_replaces_the_users_of_that_name() {
    let world = world_with_stand_ins();
    in_home(&world, "shared/SKILL.md", "users\n");
    world.write("skills/probe/SKILL.md", "policys\n");
    world.host("mkdir -p ~/.claude/skills; cd ~/.claude/skills; ln -s ~/shared probe; ln -s ~/shared other");
    world.write("coldroom.toml", "[agent]\nharness = 'claude'\nskills = ['skills']\n");
    let script = "cd ~/.claude/skills; cat probe/* other/*";
    assert_eq!(agent(&world, "claude", &["-c", "coldroom.toml"], script).ok(), "policys\nusers");
}

#[test]
fn the_roles_of_a_loop_get_none_of_it_even_where_it_is_granted() {
    let world = world_with_stand_ins();
    in_home(&world, ".claude/CLAUDE.md", "my-memory\n");
    in_home(&world, ".claude/settings.json", json!({"model": "my-memory"}));
    let cases = ROLES.map(|role| {
        let Step::Say(answer) = answer(role) else { unreachable!() };
        let event = json!({"type": "result", "is_error": false, "result": answer}).to_string();
        format!("{role}) printf '%s\\n' '{}';;", event.replace('\'', r"'\''"))
    });
    let search = "grep -Rqs -e my-memory -e 'coldroom allow' ~ && exit 9";
    let script = format!("{search}\ncase $COLDROOM_ROLE in {} esac", cases.concat());
    write_program(&world, world.root.join("bin/claude"), &script);
    world.write("SPEC.md", "Build a calculator.\n");
    let agent_keys = "harness = 'claude'\nbase_url = 'http://127.0.0.1:1'";
    let grant = format!("ro = [{}]", json!(world.home.join(".claude")));
    world.write(
        "coldroom.toml",
        format!("spec = 'SPEC.md'\nloops = 1\n[agent]\n{agent_keys}\n[sandbox]\n{grant}\n"),
    );
    world.cli(&["loop", "--trust"]).exits(0);
    agent(&world, "claude", &[], "true").exits(9);
}

/// Shaped like no issuer's token, so that only its exact value gives it away.
const VALUE: &str = "plain-words-okapi";
const RULE: [&str; 2] = ["--secret", "MINE=a.test"];

#[test]
fn a_secrets_value_refuses_the_run_however_its_file_would_be_shown() {
    let mut world = world_with_stand_ins();
    world.set_env("MINE", VALUE);
    for (file, neighbours, mode) in [
        ("skills/s/SKILL.md", 0, "644"),
        ("skills/s/SKILL.md", 40, "644"),
        ("hooks/run.sh", 0, "755"),
        ("plugins/cache/m/p/1/notes.md", 40, "644"),
    ] {
        in_home(&world, &format!(".claude/{file}"), format!("Use {VALUE}.\n"));
        world.host(&format!(
            "cd ~/.claude; chmod {mode} {file}; for n in $(seq {neighbours}); do touch {file}$n; done"
        ));
        let show = format!("cat ~/.claude/{file}");
        assert!(agent(&world, "claude", &[], &show).ok().contains(VALUE), "the control");
        let done = agent(&world, "claude", &RULE, &show);
        done.exits(125).says(&format!("MINE would be inside, in the file ~/.claude/{file}"));
        let hidden = world.home.join(".claude").join(file);
        let flags = [RULE[0], RULE[1], "--hide", text(&hidden)];
        assert!(!everything(&world, &flags).ok().contains(VALUE));
        world.host("rm -r ~/.claude");
    }
}

#[test]
fn a_server_gets_the_placeholder_where_it_had_a_secrets_value() {
    let mut world = world_with_stand_ins();
    world.set_env("MINE", VALUE);
    let servers = json!({"mcpServers": {
        "far": {"url": "https://a.test/mcp", "headers": {"Authorization": format!("Bearer {VALUE}")}},
        "near": {"command": "sh", "args": [], "env": {"OTHER_KEY": VALUE}},
        "lost": {"command": "sh", "args": ["nope.sh"]},
    }});
    for file in [".claude.json", ".claude/plugins/cache/m/p/1/.mcp.json"] {
        in_home(&world, file, &servers);
        let done = agent(&world, "claude", &RULE, &format!("echo $MINE; cat ~/{file}"));
        let said = done.ok();
        let (placeholder, inside) = said.split_once('\n').unwrap();
        let inside: serde_json::Value = serde_json::from_str(inside).unwrap();
        let servers = &inside["mcpServers"];
        assert_eq!(servers["far"]["headers"]["Authorization"], format!("Bearer {placeholder}"));
        assert_eq!(servers["near"]["env"]["OTHER_KEY"], placeholder);
        done.says(&format!("`lost` cannot find {}/nope.sh", text(&world.workspace)));
    }
}
