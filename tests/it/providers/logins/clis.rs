//! The real CLIs, with Coldroom's placeholders and as the host's own CLI beside it.

use super::*;

/// The real CLI, with an expired login, calls a tool that looks for the tokens.
fn converses(mut world: World, login: Login) {
    let server = login.serve(&mut world, || ());
    login.save(&world, "old", 0);
    let report = world.root.join("report.json");
    let mut command = world.coldroom(&["agent", login.cli, "--login", "--model", login.model]);
    let done = world.run(command.args(["--report", text(&report)]), "Say the word.");
    assert_eq!(done.ok(), ANSWER);
    assert_eq!(login.refreshes(&server), 1);
    let last = server.requests().into_iter().rfind(|request| url_of(request) == login.api);
    let last = last.unwrap().body.to_string();
    assert!(last.contains("COLDROOM_ROLE=developer"), "the tool did not run");
    assert!(!last.contains("made-up"), "a secret was inside");
    let report: Value = serde_json::from_str(&world.read(report)).unwrap();
    assert_eq!(
        report["violations"],
        json!([]),
        "{:?}",
        server.requests().iter().map(url_of).collect::<Vec<_>>()
    );

    // pi's other entries have the same form.
    if login.cli == "pi" && login.model != PI_CODEX.model {
        return;
    }
    assert_answers(&start_as_hosts_own(&world, login).finish(""));
    assert_eq!(login.refreshes(&server), 1, "the host's CLI takes what Coldroom saved");
}

/// The CLI with the real file, in a sandbox only so that it reaches nothing but the mock.
fn start_as_hosts_own(world: &World, login: Login) -> Running {
    let arguments = match login.cli {
        "claude" | "pi" => "--print",
        "codex" => "exec --skip-git-repo-check",
        "gemini" => "--skip-trust",
        _ => "run --title=t --auto",
    };
    let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
    world.write(world.home.join(".config/opencode/package-lock.json"), lock.to_string());
    world.write(world.home.join(".config/opencode/node_modules/.keep"), "");
    let authority = world.root.join("outside/authority.pem");
    let (_, path) = world.env.iter().find(|(name, _)| name == "PATH").unwrap();
    let script = format!(
        "export HOME={home} PATH={path} SSL_CERT_FILE={authority} NODE_EXTRA_CA_CERTS={authority}
        export GOOGLE_GENAI_USE_GCA=true OPENCODE_DISABLE_MODELS_FETCH=1 PI_OFFLINE=1
        {cli} {arguments} --model {model} 'Say the word.' < /dev/null",
        home = text(&world.home),
        path = path.display(),
        authority = text(&authority),
        cli = login.cli,
        model = login.model,
    );
    let tools = world::tool("agents").with_file_name("");
    let mut flags = vec!["--rw", text(&world.home), "--ro", text(&authority), "--ro", text(&tools)];
    flags.extend(HOSTS.iter().flat_map(|host| ["--allow-host", host]));
    let mut command = world.sandbox(world::DEVELOPER, &flags, &script);
    world.spawn(command.env("HOME", world.root.join("outside")))
}

#[track_caller]
fn assert_answers(done: &Done) {
    assert!(done.ok().contains(ANSWER), "{done:?}");
}

/// Two sandboxes find the login expired while the host's CLI is waiting for its new tokens.
fn shares_a_refresh_with_the_host(mut world: World, login: Login) {
    let (asked, was_asked) = std::sync::mpsc::channel();
    let lock = world.home.join(login.locks[0]);
    let folder = world.home.join(login.file).with_file_name("");
    let server = login.serve(&mut world, move || {
        asked.send(is_held(&lock)).unwrap();
        // Coldroom's own lock, which it takes first.
        assert!(soon(|| File::open(&folder).unwrap().try_lock().is_err()));
    });
    login.save(&world, "old", 0);
    let own = start_as_hosts_own(&world, login);
    let Ok(was_locked) = was_asked.recv_timeout(world.patience) else {
        panic!("{:?}", own.finish(""));
    };
    assert!(was_locked, "the CLI no longer takes this lock");
    for sandbox in [(); 2].map(|()| login.start(&world, &[], "ask")) {
        sandbox.finish("");
    }
    assert_answers(&own.finish(""));
    assert_eq!(world.read("seen").matches("is new;").count(), 2);
    assert_eq!(login.refreshes(&server), 1);
}

mod needs_agents {
    use super::*;

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn claude() {
        converses(world_with_clis(), CLAUDE);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn the_hosts_cli_and_two_sandboxes_refresh_once() {
        for login in [CLAUDE, PI_CLAUDE] {
            shares_a_refresh_with_the_host(world_with_clis(), login);
        }
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn codex() {
        converses(world_with_clis(), CODEX);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn gemini() {
        converses(world_with_clis(), GEMINI);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn opencode() {
        converses(world_with_clis(), OPENCODE);
    }
}

mod needs_pi {
    use super::*;

    #[test]
    #[ignore = "needs pi's current package"]
    fn pi() {
        for login in [PI_CLAUDE, PI_CODEX, PI_OPENAI, PI_XAI] {
            let mut world = world_with_clis();
            let pi = world::tool("pi");
            let pi = pi.display();
            world.set_env(
                "PATH",
                format!("{pi}/node_modules/.bin:{pi}/node/bin:/usr/local/bin:/usr/bin:/bin"),
            );
            converses(world, login);
        }
    }
}
