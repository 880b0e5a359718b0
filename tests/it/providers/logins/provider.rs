//! Each CLI's login file, and one mock that plays every provider behind the host's `HTTPS_PROXY`.
//!
//! Its token endpoints follow `dist/auth/oauth` of @earendil-works/pi-ai 1.11.0, and `OAuth2Client` in
//! the bundle of Gemini CLI 0.72.0, whose `CodeAssistServer` also gives Google's routes. A refresh
//! token works once, as in <https://github.com/openai/codex/issues/10332>. The headers that go with
//! a subscription's token are those that pi-ai's Anthropic and Codex clients add for one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::providers::{Request, Response, Server, model, write_program};
use crate::world::{Running, World};

pub const HOSTS: [&str; 10] = [
    "api.anthropic.com",
    "platform.claude.com",
    "chatgpt.com",
    "auth.openai.com",
    "api.openai.com",
    "api.x.ai",
    "auth.x.ai",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
    "www.googleapis.com",
];
pub const HOUR: u64 = 3600;

#[derive(Clone, Copy)]
pub struct Login {
    pub cli: &'static str,
    pub model: &'static str,
    pub file: &'static str,
    /// JSON pointers.
    pub access: &'static str,
    pub refresh: &'static str,
    pub api: &'static str,
    pub token_url: &'static str,
    pub client: &'static str,
    /// What the CLI holds while it refreshes, from HOME.
    pub locks: &'static [&'static str],
}

pub const CLAUDE: Login = Login {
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
pub const CODEX: Login = Login {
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
pub const GEMINI: Login = Login {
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
pub const OPENCODE: Login = Login {
    cli: "opencode",
    model: "openai/gpt-5.5",
    file: ".local/share/opencode/auth.json",
    access: "/openai/access",
    refresh: "/openai/refresh",
    locks: &[],
    ..CODEX
};
pub const PI_CODEX: Login = Login {
    cli: "pi",
    model: "openai-codex/gpt-5.5",
    file: ".pi/agent/auth.json",
    access: "/openai-codex/access",
    refresh: "/openai-codex/refresh",
    locks: &[".pi/agent/auth.json.lock"],
    ..CODEX
};
pub const PI_CLAUDE: Login = Login {
    model: "anthropic/claude-opus-4-7",
    access: "/anthropic/access",
    refresh: "/anthropic/refresh",
    api: CLAUDE.api,
    token_url: CLAUDE.token_url,
    client: CLAUDE.client,
    ..PI_CODEX
};
pub const PI_OPENAI: Login = Login {
    model: "openai/gpt-5.5",
    access: "/openai/access",
    refresh: "/openai/refresh",
    api: "api.openai.com/v1/responses",
    token_url: "auth.openai.com/api/accounts/oauth/token",
    client: "issued-client",
    ..PI_CODEX
};
pub const PI_XAI: Login = Login {
    model: "xai/grok-4.3",
    access: "/xai/access",
    refresh: "/xai/refresh",
    api: "api.x.ai/v1/responses",
    token_url: "auth.x.ai/oauth2/token",
    client: "b1a00492-073a-47ea-816f-4c329264a828",
    ..PI_CODEX
};
pub const ALL: [Login; 8] =
    [CLAUDE, CODEX, GEMINI, OPENCODE, PI_CODEX, PI_CLAUDE, PI_OPENAI, PI_XAI];

/// Every access token is a JWT that ends in its name. pi knows Anthropic's by the words before that.
fn token(name: &str, life: u64) -> String {
    let account = json!({"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"});
    let claims = json!({"exp": now() + life, "https://api.openai.com/auth": account});
    format!("e30.{}.sk-ant-oat01-made-up-{name}", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl Login {
    /// Writes the host's file, with a secret beside the login that is none of the sandbox's business.
    pub fn save(&self, world: &World, name: &str, life: u64) -> PathBuf {
        let access = token(name, life);
        let refresh = format!("made-up-refresh-{name}");
        let end = (now() + life) * 1000;
        let mut file = match self.cli {
            "claude" => json!({"claudeAiOauth": {
                "accessToken": access, "refreshToken": refresh, "expiresAt": end,
                "scopes": ["user:inference", "user:profile", "user:mcp_servers"],
                "subscriptionType": "max",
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

    pub fn saved(&self, world: &World) -> Value {
        serde_json::from_str(&world.read(world.home.join(self.file))).unwrap()
    }

    /// Starts the provider. It calls `meanwhile` before it answers a refresh.
    pub fn serve(self, world: &mut World, meanwhile: impl Fn() + Send + 'static) -> Server {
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
            if self.token_url == CLAUDE.token_url {
                issued["scope"] = "user:inference user:profile".into();
            }
            if self.cli != "gemini" {
                issued["refresh_token"] = "made-up-refresh-new".into();
            }
            Response::json(200, issued)
        });
        world.set_env("HTTPS_PROXY", server.url(""));
        world.set_env("SSL_CERT_FILE", world.write("../outside/authority.pem", certificate));
        server
    }

    pub fn refreshes(&self, server: &Server) -> usize {
        server.requests().iter().filter(|request| url_of(request) == self.token_url).count()
    }

    /// Makes a stand-in for the CLI that runs `script`, in which `ask URL` sends its token.
    pub fn install(&self, world: &World, script: &str) -> String {
        let Self { cli, file, access, api, .. } = self;
        let program = format!(
            r#"#!/bin/sh
            token=$(python3 -c 'import json, sys
it = json.load(sys.stdin)
for key in "{access}".split("/")[1:]: it = it[key]
print(it)' < ~/{file})
            ask() {{ curl -sS -H "authorization: Bearer $token" --json '{{}}' "https://${{1-{api}}}"; }}
            {script}"#
        );
        let path = world.root.join("bin").join(cli);
        if !fs::read_to_string(&path).is_ok_and(|old| old == program) {
            write_program(world, path, &program);
        }
        format!("{}/bin:/usr/bin:/bin", world.root.display())
    }

    /// Starts such a stand-in, whose output is added to the file `seen`.
    pub fn start(&self, world: &World, flags: &[&str], script: &str) -> Running {
        let mut command = world.coldroom(&["agent", self.cli, "--login", "--model", self.model]);
        command.env("PATH", self.install(world, &format!("exec >> seen 2>&1; {script}")));
        world.spawn(command.args(["--prompt", "Go."]).args(flags))
    }
}

pub fn url_of(request: &Request) -> String {
    format!("{}{}", request.header("host"), request.path)
}

/// The API. To a stand-in it echoes the token, and names it.
fn answer(request: &Request) -> Response {
    let token = request.bearer().unwrap_or(request.header("x-api-key"));
    let Some((_, name)) = token.rsplit_once("made-up-").filter(|_| !has_expired(token)) else {
        return Response::json(401, json!({"error": "no such token, or it has expired"}));
    };
    let has_headers = match request.header("host") {
        "api.anthropic.com" => request.header("anthropic-beta").contains("oauth-2025-04-20"),
        "chatgpt.com" => request.header("chatgpt-account-id") == "account",
        _ => true,
    };
    match request.path.as_str() {
        _ if !request.header("upgrade").is_empty() => Response::json(426, json!({})),
        _ if request.header("user-agent").starts_with("curl") => {
            Response::new(200, "text/plain", format!("{token} is {name};"))
        }
        "/v1/messages" | "/backend-api/codex/responses" if !has_headers => {
            Response::json(401, json!({"error": "a header is missing"}))
        }
        "/v1/messages" => Response::events(model::messages(request)),
        "/backend-api/codex/responses" | "/v1/responses" => {
            Response::events(model::responses(request))
        }
        // As Codex's own tests answer it.
        "/backend-api/wham/accounts/check" => Response::json(
            200,
            json!({"accounts": [{"id": "account", "workspace_backend_origin": "https://chatgpt.com",
                                 "account_routing_override": "NO_CONSTRAINT"}]}),
        ),
        "/oauth2/v2/userinfo" => Response::json(200, json!({"email": "me@example.test"})),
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

fn has_expired(token: &str) -> bool {
    let Some(claims) = token.split('.').nth(1) else { return false };
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
    claims["exp"].as_u64().unwrap() <= now()
}

pub fn is_held(lock: &Path) -> bool {
    lock.is_dir() || File::open(lock).is_ok_and(|file| file.try_lock().is_err())
}
