//! `token_command`, which runs on the host.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::*;

fn any_token(request: &Request) -> Response {
    Response::events(model::chat(request))
}

/// Runs an agent that makes two requests, and then prints all that it can learn of its sandbox.
fn run_twice(world: &World, server: &Server, command: Value, more: &str) -> Done {
    let script = r#"for _ in 1 2; do curl -sS -d '{}' "$OPENAI_BASE_URL/chat/completions"; done
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\0' '\n'"#;
    let agent = format!("harness = 'command'\ncommand = {}", json!(["sh", "-c", script]));
    run(world, &agent, &server.url("/v1"), &format!("token_command = {command}\n{more}"))
}

/// A program outside the project that prints `made-up-N` at its Nth run, and then `suffix`.
fn issuer(world: &World, suffix: &str) -> Value {
    let script =
        format!("#!/bin/sh -x\necho >> ~/runs\necho \"made-up-$(wc -l < ~/runs){suffix}\"\n");
    json!([write_program(world, world.home.join("bin/issue"), &script)])
}

fn tokens(server: &Server) -> Vec<String> {
    server.requests().iter().map(|request| request.bearer().unwrap().into()).collect()
}

#[test]
fn a_file_needs_approval_for_each_command_and_server() {
    let server = Server::start(any_token);
    let world = world();
    let agent = curl("/chat/completions", &json!({}));
    let command = format!("token_command = {}", issuer(&world, ""));
    let config = format!("[agent]\n{agent}\nbase_url = '{}'\n{command}\n", server.url("/v1"));
    let call = |config: &str, flags: &[&str]| {
        world.write("coldroom.toml", config);
        world.cli(&[&["agent", "-c", "coldroom.toml", "--prompt", "Go."], flags].concat())
    };
    call(&config, &[]).exits(125).says("bin/issue\"] on the host").says("--trust");
    world.write("SPEC.md", "Build a calculator.\n");
    world.cli(&["loop"]).exits(125).says("--trust");
    world.cli(&["loop", "--dry-run"]).exits(0);
    assert!(!world.home.join("runs").exists());

    call(&config, &["--trust"]).exits(0);
    call(&config, &[]).exits(0);
    call(&config.replace("issue\"", "issue\", \"more\""), &[]).exits(125).says("--trust");
    call(&config.replace("/v1'", "/v2'"), &[]).exits(125).says("--trust");
    assert_eq!(tokens(&server), ["made-up-1", "made-up-2"]);
}

#[test]
fn a_token_is_kept_until_it_expires() {
    for (expiry, expected) in [(u64::from(u32::MAX), ["1", "1"]), (1, ["1", "2"])] {
        let server = Server::start(any_token);
        let world = world();
        let claims = format!(".{}.x", URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()));
        run_twice(&world, &server, issuer(&world, &claims), "").exits(0);
        assert_eq!(tokens(&server), expected.map(|run| format!("made-up-{run}{claims}")));
    }
}

#[test]
fn a_rejected_token_is_replaced_once() {
    let refusing = |good: &'static str| {
        Server::start(move |request| match request.bearer() {
            Some(token) if token == good => any_token(request),
            _ => Response::json(401, json!({"error": "Expired."})),
        })
    };
    for (good, status, sent) in [("made-up-2", 0, &[1, 2, 2][..]), ("none", 125, &[1, 2])] {
        let server = refusing(good);
        let world = world();
        run_twice(&world, &server, issuer(&world, ""), "").exits(status);
        assert_eq!(tokens(&server), Vec::from_iter(sent.iter().map(|n| format!("made-up-{n}"))));
    }
}

#[test]
fn no_token_gets_inside_or_into_a_record() {
    let server = Server::counting(|request, earlier| {
        let quoted = json!({"error": format!("Not made-up-1 or {}.", request.bearer().unwrap())});
        Response::json(if earlier == 0 { 401 } else { 400 }, quoted)
    });
    let world = world();
    let done = run_twice(&world, &server, issuer(&world, ""), "retries = 9");
    assert!(done.ok().contains("Not [key] or [key]."));
    world.write("SPEC.md", "Build a calculator.\n");
    let looped = world.cli(&["loop", "--trust"]);
    assert!(!format!("{done:?}{looped:?}").contains("made-up-2"));
    let search = |text| world.host(&format!("grep -rlE '{text}' . \"$COLDROOM_STORE\" || true"));
    assert_ne!(search("Not .* or .key"), "");
    assert_eq!(search("made-up-[2-9]"), "");
}

#[test]
fn a_command_that_gives_no_token_stops_the_run_and_is_not_quoted() {
    let server = Server::start(any_token);
    let world = world();
    for (script, cause) in [
        ("echo $HOST_SECRET; echo $HOST_SECRET >&2; exit 3", "exit status: 3"),
        ("yes $HOST_SECRET", "more than 16 KiB"),
        ("echo $HOST_SECRET; echo more", "one word"),
        ("true", "one word"),
    ] {
        let done = run_twice(&world, &server, json!(["sh", "-c", script]), "");
        done.exits(125).says("`token_command` gave no token").says(cause);
        assert!(!format!("{done:?}").contains("made-up"));
    }
    run_twice(&world, &server, json!([]), "").exits(125).says("is empty");
    run_twice(&world, &server, json!(["no-such"]), "").exits(125).says("finds no program no-such");
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn nothing_that_a_sandbox_can_write_is_run() {
    let server = Server::start(any_token);
    let mut world = world();
    let script = "#!/bin/sh\ntouch ~/ran; echo token\n";
    let inside = write_program(&world, "bin/issue", script);
    let shared = write_program(&world, world.root.join("shared/issue"), script);
    let wrapper =
        write_program(&world, world.home.join("wrap"), &format!("#!{}\n", inside.display()));
    world.host("ln -s \"$PWD/bin/issue\" ~/into; ln -s /bin/echo out; mkdir ~/.aws");
    world.set_env("PATH", format!("bin:{0}/app/bin:{0}/home:/usr/bin:/bin", world.root.display()));
    let other_role = "[roles.tester]\nrw = ['../shared']";
    for (command, more, cause) in [
        (json!(["issue"]), "", "finds no program"),
        (json!(["bin/issue"]), "", "relative path"),
        (json!([inside]), "", "a sandbox can write"),
        (json!(["~/into"]), "", "a sandbox can write"),
        (json!([world.workspace.join("out"), "token"]), "", "a sandbox can write"),
        (json!([wrapper]), "", "a sandbox can write"),
        (json!(["sh", inside]), "", "a sandbox can write"),
        (json!(["sh", "-c", "exec ~/into"]), "", "a sandbox can write"),
        (json!(["sh", "-c", "true; into"]), "", "a sandbox can write"),
        (json!(["env", "wrap"]), "", "a sandbox can write"),
        (json!(["sh", "-c", "issue"]), "", "exit status: 127"),
        (json!([shared]), other_role, "a sandbox can write"),
        (json!(["echo", "token"]), "[sandbox]\nrw = ['~/.aws']", "could load"),
    ] {
        run_twice(&world, &server, command, more).exits(125).says(cause);
    }
    assert!(!world.home.join("ran").exists());
    run_twice(&world, &server, json!([shared]), "").exits(0);
    assert!(world.home.join("ran").exists());
}

#[test]
fn it_starts_outside_the_project_and_no_variable_leads_there() {
    let server = Server::start(any_token);
    let mut world = world();
    world.set_env("PYTHONPATH", format!("/usr/lib:{}/src", world.workspace.display()));
    world.set_env("PROFILE", "/usr/share/work");
    let command = json!(["sh", "-c", "echo $(pwd),${PYTHONPATH-unset},$PROFILE"]);
    run_twice(&world, &server, command, "").exits(0);
    assert_eq!(tokens(&server)[0], "/,unset,/usr/share/work");
}
