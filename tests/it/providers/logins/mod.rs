//! `--login`, with a script in each CLI's place. `clis` has the real ones.

mod clis;
mod provider;

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::{Duration, UNIX_EPOCH};

use self::provider::*;
use super::*;
use crate::everyday::odd_host::as_caller;
use crate::hoh::script::{Project, adds, plan, qa};
use crate::network::secrets::leaks::{descendants, has_in_memory};
use crate::world::{Running, soon, text};

#[test]
fn a_login_stays_outside_and_is_refreshed_there_under_the_clis_locks() {
    for login in ALL {
        let mut world = world();
        let locks: Vec<_> = login.locks.iter().map(|lock| world.home.join(lock)).collect();
        let held = locks.clone();
        let server = login.serve(&mut world, move || assert!(held.iter().all(|it| is_held(it))));
        let client = r#"var OAUTH_CLIENT_ID = "a.apps.googleusercontent.com";
                        var OAUTH_CLIENT_SECRET = "made-up";"#;
        world.write("../bin/chunk.js", client);
        let file = login.save(&world, "old", 0);
        fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();

        let host = login.api.split('/').next().unwrap();
        let script = format!(
            "ask; ask {}; ask {host}/v1/oauth/token; cat /proc/[0-9]*/environ {}; grep -rs . ~",
            login.token_url,
            text(&file)
        );
        let done = login.start(&world, &["--ro", text(file.parent().unwrap())], &script).finish("");
        let seen = String::from_utf8_lossy(
            &fs::read(world.workspace.join("seen")).unwrap_or_else(|_| panic!("{done:?}")),
        )
        .into_owned();
        assert!(seen.contains(" is new;") && !seen.contains("made-up"), "{}: {seen}", login.model);
        assert!(!seen.contains("user:mcp_servers"), "{seen}");
        let urls: Vec<_> = server.requests().iter().map(url_of).collect();
        assert_eq!(urls, [login.token_url, login.api]);

        let saved = login.saved(&world);
        let rotated = if login.cli == "gemini" { "old" } else { "new" };
        assert_eq!(saved.pointer(login.refresh).unwrap(), &format!("made-up-refresh-{rotated}"));
        assert!(saved.pointer(login.access).unwrap().as_str().unwrap().ends_with("made-up-new"));
        assert_eq!(saved["other"]["key"], "made-up-other");
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o640);
        assert!(!locks.iter().any(|lock| is_held(lock)));
    }
}

/// A stand-in whose first request has been answered, and that waits for the file `go`.
fn paused(login: Login, world: &World, flags: &[&str], script: &str) -> Running {
    let script = format!("ask; touch ready; until [ -e go ]; do sleep 0.02; done; {script}");
    let running = login.start(world, flags, &script);
    assert!(soon(|| world.workspace.join("ready").exists()));
    fs::remove_file(world.workspace.join("ready")).unwrap();
    running
}

/// Prints each file, environment and process's memory that holds a token. The word is never whole here.
const SEARCH: &str = r#"grep -rls -D skip 'made[-]up' ~ /tmp /coldroom /proc/[0-9]*/environ $shown
python3 -c 'import glob, re
for process in glob.glob("/proc/[0-9]*"):
    try:
        memory = open(process + "/mem", "rb", 0)
        for line in open(process + "/maps").readlines():
            start, end = (int(part, 16) for part in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and memory.seek(start):
                if re.search(b"made[-]up", memory.read(end - start)): print("in memory")
    except OSError: pass'"#;

#[test]
fn a_search_finds_no_token_after_a_refresh_in_a_directory_that_is_shown() {
    let mut world = world();
    let folder = world.home.join(".local/share/opencode");
    let listed = folder.clone();
    // A draft beside the file could be opened now, and read later.
    let _server =
        OPENCODE.serve(&mut world, move || assert_eq!(listed.read_dir().unwrap().count(), 1));
    OPENCODE.save(&world, "first", HOUR);
    let script = format!("ask; shown={}; {SEARCH}", text(&folder));
    let running = paused(OPENCODE, &world, &["--ro", text(&folder)], &script);
    OPENCODE.save(&world, "old", 0);
    world.write("go", "");
    let done = running.finish("");
    assert!(world.read("seen").ends_with(" is new;"), "{}{done:?}", world.read("seen"));
    assert!(!done.stderr.contains("replaced"), "{done:?}");

    let flags = ["--ro", text(&folder), "--env", "HOST_SECRET"];
    let found =
        world.sh(world::DEVELOPER, &flags, &format!("set +e; shown={}; {SEARCH}", text(&folder)));
    for place in ["auth.json", "environ", "in memory"] {
        assert!(found.contains(place), "the control: {found}");
    }
}

#[test]
fn init_keeps_nothing_of_the_file_that_coldroom_read() {
    let mut world = world();
    let _server = PI_CODEX.serve(&mut world, || ());
    PI_CODEX.save(&world, "old", 0);
    let path = PI_CODEX.install(&world, "touch ready; until [ -e go ]; do sleep 0.02; done");
    world.set_env("PATH", path);
    let args = ["agent", "pi", "--login", "--model", PI_CODEX.model, "--prompt", "Go."];
    let running = world.spawn(&mut as_caller(&world, "", &args));
    assert!(soon(|| world.workspace.join("ready").exists()));
    let coldroom = running.child.id();
    assert!(has_in_memory(coldroom, "up-other"), "the control");
    let inside = descendants(coldroom);
    // The others are short-lived, and a command can search those itself.
    let is_init = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "coldroom-init\n")
    };
    let init = inside.into_iter().find(is_init).unwrap();
    for end in ["up-other", "fresh-old", "fresh-new", "e-up-old", "e-up-new"] {
        assert!(!has_in_memory(init, end), "{end}");
    }
    world.write("go", "");
    running.finish("");
}

#[test]
fn every_role_of_a_loop_uses_the_login_and_sees_no_token() {
    let mut project = Project::new(1);
    let server = CODEX.serve(&mut project.0, || ());
    CODEX.save(&project, "old", 0);
    let say = |answer: Value| {
        let item = json!({"type": "agent_message", "text": answer.to_string()});
        format!("printf '%s\\n' '{}'", json!({"type": "item.completed", "item": item}))
    };
    let mut claim = adds();
    claim["execution_records"][0]["run"] = "test -s src/calc.py".into();
    let script = format!(
        r#"ask | grep -q 'is new' && ! grep -rqs 'made[-]up' ~ || exit 1
        case $COLDROOM_ROLE in planner) {};; developer) {};; tester) {};; esac
        echo '{{"type":"turn.completed"}}'"#,
        say(plan("next step")),
        say(json!({"summary": "done"})),
        say(qa([claim], [])),
    );
    let path = CODEX.install(&project, &script);
    project.0.set_env("PATH", path);
    project.write("coldroom.toml", "loops = 1\n[agent]\nharness = 'codex'\nlogin = true\n");
    project.cli(&["loop"]).exits(125).says("let the agent use your codex login");
    let summary = project.run_loops(&["--trust"]);
    let urls: Vec<_> = server.requests().iter().map(url_of).collect();
    assert_eq!(urls[..4], [CODEX.token_url, CODEX.api, CODEX.api, CODEX.api], "{summary}");
    assert_eq!(project.host("grep -rl 'made[-]up' ../store . || true"), "");
}

#[test]
fn many_requests_of_two_sandboxes_spend_a_refresh_token_once() {
    let mut world = world();
    let server = OPENCODE.serve(&mut world, || ());
    OPENCODE.save(&world, "first", HOUR);
    let both = [(); 2].map(|()| paused(OPENCODE, &world, &[], "ask & ask & ask & wait"));
    OPENCODE.save(&world, "old", 60);
    world.write("go", "");
    both.map(|running| running.finish("")).iter().for_each(|done| assert_ne!(done.code, 125));
    let seen = world.read("seen");
    assert_eq!(
        (seen.matches("is first").count(), seen.matches("is new").count()),
        (2, 6),
        "{seen}"
    );
    assert_eq!(OPENCODE.refreshes(&server), 1);
}

#[test]
fn the_hosts_own_refresh_is_waited_for_and_an_abandoned_lock_is_not() {
    let mut world = world();
    let server = CLAUDE.serve(&mut world, || ());
    CLAUDE.save(&world, "old", 0);
    let lock = world.home.join(CLAUDE.locks[1]);
    fs::create_dir(&lock).unwrap();
    let running = CLAUDE.start(&world, &[], "ask");
    assert!(soon(|| world.home.join(CLAUDE.locks[0]).exists()));
    CLAUDE.save(&world, "hosts", HOUR);
    fs::remove_dir(&lock).unwrap();
    running.finish("");
    assert!(world.read("seen").contains("is hosts;"));
    assert_eq!(CLAUDE.refreshes(&server), 0);

    CLAUDE.save(&world, "old", 0);
    fs::create_dir(&lock).unwrap();
    File::open(&lock).unwrap().set_modified(UNIX_EPOCH).unwrap();
    CLAUDE.start(&world, &[], "ask").finish("");
    assert!(world.read("seen").contains("is new;"));
}

#[test]
fn a_rotated_token_is_saved_though_the_cli_ends_and_the_file_changes_meanwhile() {
    let mut world = world();
    let asked = world.workspace.join("asked");
    let real = world.root.join("outside/auth.json");
    let changed = real.clone();
    let _server = OPENCODE.serve(&mut world, move || {
        let other = fs::read_to_string(&changed).unwrap().replace("made-up-other", "made-up-later");
        fs::write(&changed, other).unwrap();
        fs::write(&asked, "").unwrap();
        // Longer than a sandbox's connections are given at its end.
        std::thread::sleep(Duration::from_secs(2));
    });
    let link = OPENCODE.save(&world, "first", HOUR);
    fs::rename(&link, &real).unwrap();
    symlink(&real, &link).unwrap();
    let running = paused(OPENCODE, &world, &[], "ask & until [ -e asked ]; do sleep 0.02; done");
    OPENCODE.save(&world, "old", 0);
    world.write("go", "");
    running.finish("");
    let saved = OPENCODE.saved(&world);
    assert_eq!(saved["openai"]["refresh"], "made-up-refresh-new");
    assert_eq!(saved["other"]["key"], "made-up-later");
    assert!(link.is_symlink());
}

#[test]
fn a_refresh_that_fails_changes_nothing_and_stops_only_an_expired_login() {
    let mut world = world();
    let server = CODEX.serve(&mut world, || ());
    CODEX.save(&world, "revoked", 9 * 60);
    CODEX.start(&world, &[], "ask; ask").finish("");
    assert_eq!(world.read("seen").matches("is revoked;").count(), 2);
    assert_eq!(CODEX.refreshes(&server), 1);

    let file = CODEX.save(&world, "revoked", 0);
    let before = world.read(&file);
    let done = CODEX.start(&world, &[], "ask").finish("");
    done.exits(125).says("has expired").says("400").says("run `codex` on the host");
    assert!(!done.stderr.contains("made-up"), "{done:?}");
    assert_eq!(world.read(&file), before);

    GEMINI.save(&world, "old", 0);
    GEMINI.start(&world, &[], "ask").finish("").exits(125).says("Gemini CLI's own client");
    if !world::is_root() {
        let file = CODEX.save(&world, "old", 0);
        fs::set_permissions(file, PermissionsExt::from_mode(0o400)).unwrap();
        CODEX.start(&world, &[], "ask").finish("").exits(125).says("could not be saved");
        assert_eq!(CODEX.refreshes(&server), 2);
    }
}

#[test]
fn a_saved_key_stays_outside_too() {
    let pi = Login { access: "/anthropic/key", ..PI_CLAUDE };
    let codex = Login { access: "/OPENAI_API_KEY", api: PI_OPENAI.api, ..CODEX };
    for (login, file) in [
        (pi, json!({"anthropic": {"type": "api_key", "key": "made-up-key"}})),
        (codex, json!({"auth_mode": "apikey", "OPENAI_API_KEY": "made-up-key"})),
    ] {
        let mut world = world();
        let _server = login.serve(&mut world, || ());
        world.write(world.home.join(login.file), file.to_string());
        let script = format!(
            "curl -sS -H \"x-api-key: $token\" -d {{}} https://{}; grep -rs . ~",
            login.api
        );
        login.start(&world, &[], &script).finish("");
        let seen = world.read("seen");
        assert!(seen.contains(" is key;") && !seen.contains("made-up"), "{seen}");
    }
}

#[test]
fn a_login_of_an_unknown_kind_is_copied_alone_and_with_a_warning() {
    const WARNING: &str = "CANNOT BE KEPT OUTSIDE";
    let world = world();
    let login = Login { model: "github-copilot/m", access: "/github-copilot/access", ..PI_CODEX };
    login.save(&world, "old", HOUR);
    login.start(&world, &[], "grep -rs . ~").finish("").says(WARNING).says("github-copilot");
    let seen = world.read("seen");
    assert!(seen.contains("made-up-old") && seen.matches("made-up").count() == 1, "{seen}");

    PI_CODEX.save(&world, "old", HOUR);
    assert!(!PI_CODEX.start(&world, &[], "true").finish("").stderr.contains(WARNING));
}

#[test]
fn an_approval_to_show_a_login_covers_its_use_and_not_the_reverse() {
    let copilot = Login { model: "github-copilot/m", access: "/github-copilot/access", ..PI_CODEX };
    for (first, second, is_covered) in [(copilot, PI_CODEX, true), (PI_CODEX, copilot, false)] {
        let mut world = world();
        let path = first.install(&world, "true");
        world.set_env("PATH", path);
        let run = |login: Login, flags: &[&str]| {
            login.save(&world, "old", HOUR);
            let keys = format!("harness = 'pi'\nlogin = true\nmodel = '{}'", login.model);
            world.write("coldroom.toml", format!("[agent]\n{keys}\n"));
            world.cli(&[&["agent", "-c", "coldroom.toml", "--prompt", "Go."], flags].concat())
        };
        run(first, &["--trust"]);
        let done = run(second, &[]);
        assert_eq!(done.stderr.contains("asks to:"), !is_covered, "{done:?}");
        assert_eq!(done.stderr.contains("show the agent your pi login"), !is_covered);
    }
}

#[test]
fn a_login_that_cannot_be_used_is_refused_with_the_cause() {
    let world = world();
    let run = |flags: &[&str]| PI_CLAUDE.start(&world, flags, "true").finish("");
    run(&[]).exits(125).says("cannot read the pi login");
    let file = world.home.join(PI_CLAUDE.file);
    for (content, cause) in [
        (json!("made-up"), "not a JSON object"),
        (json!({"xai": {}}), "it has logins for: xai"),
        (json!({"anthropic": {"type": "oauth"}}), "holds no access token"),
    ] {
        world.write(&file, content.to_string());
        assert!(!run(&[]).exits(125).says(cause).stderr.contains("made-up"));
    }
    PI_CLAUDE.save(&world, "old", HOUR);
    run(&["--rw", text(&world.home.join(".pi"))]).exits(125).says("a sandbox can write");
}
