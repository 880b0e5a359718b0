//! `coldroom agent`.

use super::*;

for_each_cli!(a_prompt_is_carried_out_in_the_developers_sandbox: codex claude pi);
for_each_cli!(a_cli_at_a_terminal_reaches_the_model_unasked: codex claude opencode pi gemini);
for_each_cli!(a_plain_answer_leaves_no_violation: opencode);
for_each_cli!(the_last_conversation_can_be_continued: claude);

pub fn arguments(cli: &str, model: &Model) -> Vec<String> {
    let url = base_url(cli, model);
    let server =
        ["--model", "scripted-developer", "--base-url", &url, "--api-key-env", "MODEL_KEY"];
    ["agent", cli].into_iter().chain(server).map(Into::into).collect()
}

/// Gives a CLI one prompt, on stdin.
pub fn ask(world: &World, cli: &str, model: &Model, flags: &[&str]) -> Done {
    world.run(world.coldroom(&[]).args(arguments(cli, model)).args(flags), "Leave a note.")
}

fn a_prompt_is_carried_out_in_the_developers_sandbox(cli: &str) {
    let world = world_with_clis();
    let script = format!("touch note; echo x > src/calc.py; cat {}", world.canary.display());
    let model = Model::start(move |_| vec![Step::Shell(script.clone()), Step::Say("Left.".into())]);
    let done = ask(&world, cli, &model, &["--protect", "src"]);
    assert_eq!(done.says("2 model requests").ok(), "Left.");
    assert_eq!((world.read("note"), world.read("src/calc.py")), ("".into(), world::SOURCE.into()));
    let heard = model.heard(DEVELOPER);
    assert!(heard.contains("Leave a note.") && !heard.contains(world::CANARY.trim()));
}

fn a_plain_answer_leaves_no_violation(cli: &str) {
    let world = world_with_clis();
    let model = Model::start(|_| vec![Step::Say("okapi".into())]);
    let report = world.root.join("report.json");
    assert_eq!(ask(&world, cli, &model, &["--report", world::text(&report)]).ok(), "okapi");
    let report: serde_json::Value = serde_json::from_str(&world.read(report)).unwrap();
    assert_eq!(report["violations"], json!([]));
}

#[test]
fn a_variable_that_leaves_the_gateway_no_authority_is_named() {
    let mut world = World::new();
    world.set_env("SSL_CERT_FILE", "");
    let agent = "harness = 'command'\ncommand = ['cat']\nbase_url = 'https://127.0.0.1:1'";
    world.write("coldroom.toml", format!("[agent]\n{agent}\n"));
    let done = world.cli(&["agent", "-c", "coldroom.toml", "--prompt", "Hello."]);
    done.exits(125).says("SSL_CERT_FILE is set to \"\"");
}

fn the_last_conversation_can_be_continued(cli: &str) {
    let world = world_with_clis();
    let model = Model::start(|_| vec![Step::Say("okapi".into())]);
    for (flags, remembers) in [(&[][..], false), (&["--continue"], true), (&[], false)] {
        ask(&world, cli, &model, flags).exits(0);
        assert_eq!(model.requests().pop().unwrap().body.to_string().contains("okapi"), remembers);
    }
}

/// Runs its arguments on a terminal until that shows the model's word, and the CLI has saved it.
const TERMINAL: &str = r#"
import fcntl, os, pty, select, struct, subprocess, sys, termios, time
pid, screen = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    os.execvpe(sys.argv[1], sys.argv[1:], {**os.environ, "TERM": "xterm-256color"})
shown, end = b"", time.time() + 300
is_saved = lambda: subprocess.call(["grep", "-rqs", "okapi", os.environ["SAVED_IN"]]) == 0
try:
    while not (b"okapi" in shown and is_saved()) and time.time() < end:
        if select.select([screen], [], [], 1)[0]:
            piece = os.read(screen, 65536)
            shown += piece
            if b"\x1b[6n" in piece:
                os.write(screen, b"\x1b[1;1R")
finally:
    os.kill(pid, 9)
    os.waitpid(pid, 0)
    print(shown[-3000:], file=sys.stderr)
sys.exit(b"okapi" not in shown or b"Do you trust" in shown)
"#;

fn a_cli_at_a_terminal_reaches_the_model_unasked(cli: &str) {
    let world = world_with_clis();
    let model = Model::start(|_| vec![Step::Say("okapi".into())]);
    let opening = match cli {
        "opencode" => "--prompt=Hello.",
        "gemini" => "--prompt-interactive=Hello.",
        _ => "Hello.",
    };
    // The second is the hint for resuming, which shows the word without a prompt.
    for last in [&["--", opening][..], &["--continue"]] {
        let mut terminal = world.command("python3");
        terminal.env("SAVED_IN", world.store.join("sessions"));
        terminal.args(["-c", TERMINAL]).arg(world::binary()).args(arguments(cli, &model));
        world.run(terminal.args(last), "").exits(0);
    }
    assert!(model.requests().iter().all(|request| request.head.contains(KEY)));
}

/// A stand-in for the CLI, since a real one would call its provider.
#[test]
fn a_login_is_given_as_placeholders_and_only_when_asked_for() {
    let mut world = World::new();
    let login = json!({"tokens": {"access_token": "made-up-access", "refresh_token": "made-up"}});
    world.write(world.home.join(".codex/auth.json"), login.to_string());
    let script = r#"
        seen=$(tr -d '"' < ~/.codex/auth.json); echo changed > ~/.codex/auth.json
        echo '{"type":"item.completed","item":{"type":"agent_message","text":"login: '$seen'"}}'
        echo '{"type":"turn.completed","usage":{"input_tokens":77}}'"#;
    write_program(&world, world.root.join("bin/codex"), script);
    world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", world.root.display()));

    let done = world.cli(&["agent", "codex", "--login", "--prompt", "Hello."]);
    done.says("own count").says("77 tokens in");
    assert!(done.ok().contains("access_token:") && !done.ok().contains("made-up"), "{done:?}");
    assert_eq!(world.read(world.home.join(".codex/auth.json")), login.to_string());

    world
        .cli(&["agent", "codex", "--prompt", "Hello."])
        .exits(125)
        .says("OPENAI_API_KEY is not set");
    let keyless = ["agent", "codex", "--base-url", "http://127.0.0.1:1", "--prompt", "Hello."];
    assert_eq!(world.cli(&keyless).ok(), "login:");
}

#[test]
fn a_file_gives_the_developer_and_the_status_tells_how_it_ended() {
    let world = World::new();
    let run = |command: &[&str], keys: &str| {
        let file = format!("[roles.developer]\nharness = 'command'\ncommand = {command:?}\n{keys}");
        world.write("coldroom.toml", file);
        world.cli(&["agent", "-c", "coldroom.toml", "--prompt", "one\ttwo"])
    };
    assert_eq!(run(&["cat"], "").ok(), "one\ttwo");
    run(&["true"], "").exits(1).says("its message is empty");
    run(&["sh", "-c", "echo fine; echo broke >&2; exit 3"], "").exits(1).says("with 3: broke");
    run(&["sleep", "99"], "idle_timeout = '200ms'").exits(124).says("printed nothing");
    run(&["yes"], "[sandbox]\ntimeout = '200ms'").exits(124).says("timed out");
    run(&["no-such-agent"], "").exits(125).says("cannot execute no-such-agent");
    run(&["cat"], "[sandbox]\nenv = ['HOST_SECRET']")
        .exits(125)
        .says("read the variable HOST_SECRET");
}
