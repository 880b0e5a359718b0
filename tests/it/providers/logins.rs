//! `--login`, against one mock that plays every provider behind the host's `HTTPS_PROXY`.
//!
//! Its token endpoints follow `dist/auth/oauth` of @earendil-works/pi-ai 1.11.0, and `OAuth2Client` in
//! the bundle of Gemini CLI 0.72.0, whose `CodeAssistServer` also gives Google's routes. A refresh
//! token works once.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::*;
use crate::world::{Running, soon, text};

const HOSTS: [&str; 9] = [
    "api.anthropic.com",
    "platform.claude.com",
    "chatgpt.com",
    "auth.openai.com",
    "api.openai.com",
    "api.x.ai",
    "auth.x.ai",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
];
const HOUR: u64 = 3600;

#[derive(Clone, Copy)]
struct Login {
    cli: &'static str,
    model: &'static str,
    file: &'static str,
    /// JSON pointers.
    access: &'static str,
    refresh: &'static str,
    api: &'static str,
    token_url: &'static str,
    client: &'static str,
    /// What the CLI holds while it refreshes, from HOME.
    locks: &'static [&'static str],
}

const CLAUDE: Login = Login {
    cli: "claude",
    model: "claude-opus-4-7",
    file: ".claude/.credentials.json",
    access: "/claudeAiOauth/accessToken",
    refresh: "/claudeAiOauth/refreshToken",
    api: "api.anthropic.com/v1/messages",
    token_url: "platform.claude.com/v1/oauth/token",
    client: "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
    locks: &[".claude/.oauth_refresh.lock", ".claude.lock", ".claude/.storage-write.lock"],
};
const CODEX: Login = Login {
    cli: "codex",
    model: "gpt-5.5",
    file: ".codex/auth.json",
    access: "/tokens/access_token",
    refresh: "/tokens/refresh_token",
    api: "chatgpt.com/backend-api/codex/responses",
    token_url: "auth.openai.com/oauth/token",
    client: "app_EMoamEEZ73f0CkXaXp7hrann",
    locks: &[".codex/auth.lock"],
};
const GEMINI: Login = Login {
    cli: "gemini",
    model: "gemini-2.5-pro",
    file: ".gemini/oauth_creds.json",
    access: "/access_token",
    refresh: "/refresh_token",
    api: "cloudcode-pa.googleapis.com/v1internal:streamGenerateContent",
    token_url: "oauth2.googleapis.com/token",
    client: ".apps.googleusercontent.com",
    locks: &[],
};
const OPENCODE: Login = Login {
    cli: "opencode",
    model: "openai/gpt-5.5",
    file: ".local/share/opencode/auth.json",
    access: "/openai/access",
    refresh: "/openai/refresh",
    locks: &[],
    ..CODEX
};
const PI_CODEX: Login = Login {
    cli: "pi",
    model: "openai-codex/gpt-5.5",
    file: ".pi/agent/auth.json",
    access: "/openai-codex/access",
    refresh: "/openai-codex/refresh",
    locks: &[".pi/agent/auth.json.lock"],
    ..CODEX
};
const PI_CLAUDE: Login = Login {
    model: "anthropic/claude-opus-4-7",
    access: "/anthropic/access",
    refresh: "/anthropic/refresh",
    api: CLAUDE.api,
    token_url: CLAUDE.token_url,
    client: CLAUDE.client,
    ..PI_CODEX
};
const PI_OPENAI: Login = Login {
    model: "openai/gpt-5.5",
    access: "/openai/access",
    refresh: "/openai/refresh",
    api: "api.openai.com/v1/responses",
    token_url: "auth.openai.com/api/accounts/oauth/token",
    client: "issued-client",
    ..PI_CODEX
};
const PI_XAI: Login = Login {
    model: "xai/grok-4.3",
    access: "/xai/access",
    refresh: "/xai/refresh",
    api: "api.x.ai/v1/responses",
    token_url: "auth.x.ai/oauth2/token",
    client: "b1a00492-073a-47ea-816f-4c329264a828",
    ..PI_CODEX
};
const ALL: [Login; 8] = [CLAUDE, CODEX, GEMINI, OPENCODE, PI_CODEX, PI_CLAUDE, PI_OPENAI, PI_XAI];

/// Every access token is a JWT that ends in its name, which only Codex looks into.
fn token(name: &str, life: u64) -> String {
    let account = json!({"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"});
    let claims = json!({"exp": now() + life, "https://api.openai.com/auth": account});
    format!("e30.{}.made-up-{name}", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl Login {
    /// Writes the host's file, with a secret beside the login that is none of the sandbox's business.
    fn save(&self, world: &World, name: &str, life: u64) -> PathBuf {
        let access = token(name, life);
        let refresh = format!("made-up-refresh-{name}");
        let end = (now() + life) * 1000;
        let mut file = match self.cli {
            "claude" => json!({"claudeAiOauth": {
                "accessToken": access, "refreshToken": refresh, "expiresAt": end,
                "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
            }}),
            "codex" => json!({"last_refresh": "2020-01-01T00:00:00Z", "tokens": {
                "access_token": access, "refresh_token": refresh, "id_token": token("id", life),
                "account_id": "account",
            }}),
            "gemini" => json!({"access_token": access, "refresh_token": refresh,
                               "expiry_date": end, "token_type": "Bearer"}),
            _ => json!({self.model.split('/').next().unwrap(): {
                "type": "oauth", "access": access, "refresh": refresh, "expires": end,
                "accountId": "account",
            }}),
        };
        if self.client == PI_OPENAI.client {
            file["openai"]["clientId"] = self.client.into();
        }
        file["other"] = json!({"type": "api", "key": "made-up-other"});
        world.write(world.home.join(self.file), file.to_string())
    }

    fn saved(&self, world: &World) -> Value {
        serde_json::from_str(&world.read(world.home.join(self.file))).unwrap()
    }

    /// Starts the provider. It calls `meanwhile` before it answers a refresh.
    fn serve(self, world: &mut World, meanwhile: impl Fn() + Send + 'static) -> Server {
        let is_spent = AtomicBool::new(false);
        let (server, certificate) = Server::as_hosts(&HOSTS, move |request| {
            if url_of(request) != self.token_url {
                return answer(request);
            }
            let body = &request.body;
            let is_json = request.header("content-type") == "application/json";
            let is_right = body["grant_type"] == "refresh_token"
                && body["refresh_token"] == "made-up-refresh-old"
                && body["client_id"].as_str().is_some_and(|id| id.ends_with(self.client))
                && body["client_secret"].is_string() == (self.cli == "gemini")
                && body["resource"].is_string() == (self.client == PI_OPENAI.client)
                && is_json == (self.token_url == CLAUDE.token_url);
            if !is_right || is_spent.swap(true, Ordering::Relaxed) {
                return Response::json(400, json!({"error": "invalid_grant", "sent": body}));
            }
            meanwhile();
            let mut issued = json!({"access_token": token("new", HOUR), "expires_in": HOUR});
            if self.cli != "gemini" {
                issued["refresh_token"] = "made-up-refresh-new".into();
            }
            Response::json(200, issued)
        });
        world.set_env("HTTPS_PROXY", server.url(""));
        world.set_env("SSL_CERT_FILE", world.write("../outside/authority.pem", certificate));
        server
    }

    fn refreshes(&self, server: &Server) -> usize {
        server.requests().iter().filter(|request| url_of(request) == self.token_url).count()
    }

    /// Starts a stand-in for the CLI that runs `script`, in which `ask URL` sends its token.
    fn start(&self, world: &World, flags: &[&str], script: &str) -> Running {
        let Self { cli, model, file, access, api, .. } = self;
        let program = format!(
            r#"#!/bin/sh
            token=$(python3 -c 'import json, sys
it = json.load(sys.stdin)
for key in "{access}".split("/")[1:]: it = it[key]
print(it)' < ~/{file})
            ask() {{ curl -sS -H "authorization: Bearer $token" -d '{{}}' "https://${{1-{api}}}"; }}
            exec >> seen 2>&1; {script}"#
        );
        let path = world.root.join("bin").join(cli);
        if !fs::read_to_string(&path).is_ok_and(|old| old == program) {
            write_program(world, path, &program);
        }
        let mut command = world.coldroom(&["agent", cli, "--login", "--model", model]);
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", world.root.display()));
        world.spawn(command.args(["--prompt", "Go."]).args(flags))
    }
}

fn url_of(request: &Request) -> String {
    format!("{}{}", request.header("host"), request.path)
}

/// The API. To a stand-in's empty request it echoes the token, and names it.
fn answer(request: &Request) -> Response {
    let token = request.bearer().unwrap_or(request.header("x-api-key"));
    let Some((_, name)) = token.rsplit_once("made-up-") else {
        return Response::json(401, json!({"error": "no such token"}));
    };
    match request.path.as_str() {
        _ if request.body == json!({}) => {
            Response::new(200, "text/plain", format!("{token} is {name};"))
        }
        "/v1/messages" => Response::events(model::messages(request)),
        "/backend-api/codex/responses" | "/v1/responses" => {
            Response::events(model::responses(request))
        }
        "/tokeninfo" => Response::json(200, json!({"expires_in": HOUR, "scope": "openid"})),
        "/v1internal:loadCodeAssist" => Response::json(
            200,
            json!({"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "project"}),
        ),
        "/v1internal:streamGenerateContent" => {
            Response::events(vec![json!({"response": model::gemini(request)})])
        }
        _ => Response::json(404, json!({})),
    }
}

fn is_held(lock: &Path) -> bool {
    lock.is_dir() || File::open(lock).is_ok_and(|file| file.try_lock().is_err())
}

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
        let urls: Vec<_> = server.requests().iter().map(url_of).collect();
        assert_eq!(urls, [login.token_url, login.api]);

        let saved = login.saved(&world);
        let rotated = if login.cli == "gemini" { "old" } else { "new" };
        assert_eq!(saved.pointer(login.refresh).unwrap(), &format!("made-up-refresh-{rotated}"));
        assert!(saved.pointer(login.access).unwrap().as_str().unwrap().ends_with("made-up-new"));
        assert_eq!(saved["other"]["key"], "made-up-other");
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o640);
        assert!(!locks.iter().any(|lock| is_held(lock)));
        assert_eq!(world.host("find ~ -name '.coldroom-*'"), "");
    }
}

/// A stand-in whose first request has been answered, and that waits for the file `go`.
fn paused(login: Login, world: &World, script: &str) -> Running {
    let script = format!("ask; touch ready; until [ -e go ]; do sleep 0.02; done; {script}");
    let running = login.start(world, &[], &script);
    assert!(soon(|| world.workspace.join("ready").exists()));
    fs::remove_file(world.workspace.join("ready")).unwrap();
    running
}

#[test]
fn many_requests_of_two_sandboxes_spend_a_refresh_token_once() {
    let mut world = world();
    let server = OPENCODE.serve(&mut world, || ());
    OPENCODE.save(&world, "first", HOUR);
    let both = [(); 2].map(|()| paused(OPENCODE, &world, "ask & ask & ask & wait"));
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
    let running = paused(OPENCODE, &world, "ask & until [ -e asked ]; do sleep 0.02; done");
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
        let folder = CODEX.save(&world, "old", 0).with_file_name("");
        fs::set_permissions(folder, PermissionsExt::from_mode(0o500)).unwrap();
        CODEX.start(&world, &[], "ask").finish("").exits(125).says("could not be saved");
        assert_eq!(CODEX.refreshes(&server), 2);
    }
}

#[test]
fn a_saved_key_stays_outside_too() {
    let mut world = world();
    let login = Login { access: "/anthropic/key", ..PI_CLAUDE };
    let _server = login.serve(&mut world, || ());
    let file = json!({"anthropic": {"type": "api_key", "key": "made-up-key"}});
    world.write(world.home.join(login.file), file.to_string());
    let script =
        format!("curl -sS -H \"x-api-key: $token\" -d {{}} https://{}; grep -rs . ~", login.api);
    login.start(&world, &[], &script).finish("");
    let seen = world.read("seen");
    assert!(seen.contains(" is key;") && !seen.contains("made-up"), "{seen}");
}

#[test]
fn a_login_that_cannot_be_kept_outside_is_refused_with_the_cause() {
    let world = world();
    let run = |flags: &[&str]| PI_CLAUDE.start(&world, flags, "true").finish("");
    run(&[]).exits(125).says("cannot read the pi login");
    let file = world.home.join(PI_CLAUDE.file);
    for (content, cause) in [
        (json!("made-up"), "not a JSON object"),
        (json!({"xai": {}}), "it has logins for: xai"),
        (json!({"anthropic": {"type": "oauth"}}), "holds no access token"),
        (json!({"anthropic": {"type": "new", "key": "made-up"}}), "cannot be kept outside"),
        (json!({"anthropic": {"type": "api_key", "key": "!made-up"}}), "names a command"),
    ] {
        world.write(&file, content.to_string());
        assert!(!run(&[]).exits(125).says(cause).stderr.contains("made-up"));
    }
    PI_CLAUDE.save(&world, "old", HOUR);
    run(&["--rw", text(&world.home.join(".pi"))]).exits(125).says("a sandbox can write");
}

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
