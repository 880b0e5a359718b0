//! Where each CLI's file keeps a login.
//!
//! From `codex-rs/login/src/auth/storage.rs` of openai/codex, `core/auth-storage.js` of pi, and the
//! installed Claude Code, Gemini CLI and OpenCode.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::exposed::Exposed;
use super::jwt;
use super::refresh::Issued;
use super::service::{ANTHROPIC, CODEX, GOOGLE, OPENAI, Service, Shape, XAI};
use crate::harness::Harness;
use crate::harness::drivers::vendor_host;
use crate::text::printable;
use crate::{Error, Result};

const PLACEHOLDER: &str = "coldroom-placeholder-for-a-login";
/// What stands for a refresh token inside. Nothing is ever put in its place.
const NO_REFRESH: &str = "coldroom-refreshes-outside";
/// The year 2100, so that the CLI inside never tries to refresh.
const FAR_SECONDS: u64 = 4_102_444_800;
/// For an answer that does not say.
const USUAL_LIFE: Duration = Duration::from_secs(3600);

pub(super) enum Found {
    Outside(Account),
    Inside(Exposed),
}

/// One login in a CLI's file.
#[derive(Debug, Clone)]
pub(super) struct Account {
    /// The key of the object that holds it, unless that is the whole file.
    entry: Option<String>,
    fields: &'static Fields,
    /// None for a key, which does not expire.
    pub(super) service: Option<&'static Service>,
    /// The host that takes a key.
    host: Option<&'static str>,
}

#[derive(Debug)]
struct Fields {
    access: &'static str,
    refresh: &'static str,
    /// In milliseconds since 1970. Without it, the token's own `exp` counts.
    expiry: Option<&'static str>,
    /// What the CLI needs besides, none of which is a secret.
    shown: &'static [&'static str],
}

static OF_CLAUDE: Fields = Fields {
    access: "accessToken",
    refresh: "refreshToken",
    expiry: Some("expiresAt"),
    shown: &["scopes", "subscriptionType", "rateLimitTier"],
};
static OF_CODEX: Fields = Fields {
    access: "access_token",
    refresh: "refresh_token",
    expiry: None,
    shown: &["account_id"],
};
static OF_GEMINI: Fields = Fields {
    access: "access_token",
    refresh: "refresh_token",
    expiry: Some("expiry_date"),
    shown: &["scope", "token_type"],
};
/// Both pi and OpenCode.
static OF_PROVIDER: Fields = Fields {
    access: "access",
    refresh: "refresh",
    expiry: Some("expires"),
    shown: &["type", "accountId", "scopes"],
};
static OF_KEY: Fields = Fields { access: "key", refresh: "", expiry: None, shown: &["type"] };
static OF_CODEX_KEY: Fields =
    Fields { access: "OPENAI_API_KEY", refresh: "", expiry: None, shown: &["auth_mode"] };

impl Account {
    pub(super) fn find(harness: Harness, model: &str, file: &Value) -> Result<Found> {
        Ok(match harness {
            Harness::Claude => Self::of(Some("claudeAiOauth"), &OF_CLAUDE, &ANTHROPIC),
            Harness::Gemini => Self::of(None, &OF_GEMINI, &GOOGLE),
            Harness::Codex => Self::of_codex(file),
            _ => Self::of_provider(harness, provider_of(harness, model, file)?, file),
        })
    }

    fn of(entry: Option<&str>, fields: &'static Fields, service: &'static Service) -> Found {
        let entry = entry.map(Into::into);
        Found::Outside(Self { entry, fields, service: Some(service), host: None })
    }

    fn of_key(entry: Option<&str>, fields: &'static Fields, host: &'static str) -> Found {
        let entry = entry.map(Into::into);
        Found::Outside(Self { entry, fields, service: None, host: Some(host) })
    }

    fn of_codex(file: &Value) -> Found {
        let usual = if file["tokens"].is_object() {
            "chatgpt"
        } else if file[OF_CODEX_KEY.access].is_string() {
            "apikey"
        } else if file["personal_access_token"].is_string() || !file["agent_identity"].is_null() {
            "another"
        } else {
            "chatgpt"
        };
        match file["auth_mode"].as_str().unwrap_or(usual) {
            "chatgpt" => Self::of(Some("tokens"), &OF_CODEX, &CODEX),
            "apikey" => Self::of_key(None, &OF_CODEX_KEY, "api.openai.com"),
            _ => {
                let cause = "it is neither a ChatGPT login nor an API key".into();
                Found::Inside(Exposed::new(file.clone(), cause))
            }
        }
    }

    fn of_provider(harness: Harness, provider: &str, file: &Value) -> Found {
        let entry = &file[provider];
        let exposed = |cause: &str| {
            let cause = format!("{cause} {}", printable(provider));
            Found::Inside(Exposed::new(json!({provider: entry}), cause))
        };
        let service = match (entry["type"].as_str(), harness, provider) {
            (Some("oauth"), Harness::Pi, "openai-codex") => &CODEX,
            (Some("oauth"), Harness::Opencode, "openai") => &CODEX,
            (Some("oauth"), Harness::Pi, "openai") => &OPENAI,
            (Some("oauth"), Harness::Pi, "anthropic") => &ANTHROPIC,
            (Some("oauth"), Harness::Pi, "xai") => &XAI,
            (Some("api" | "api_key"), ..) => {
                if entry["key"].as_str().is_some_and(|key| key.starts_with(['!', '$'])) {
                    return exposed("a command or a variable gives the key for");
                }
                return match vendor_host(harness, provider) {
                    Some(host) => Self::of_key(Some(provider), &OF_KEY, host),
                    None => exposed("Coldroom does not know the host of"),
                };
            }
            _ => return exposed("Coldroom does not know this kind of login for"),
        };
        Self::of(Some(provider), &OF_PROVIDER, service)
    }

    /// Where the access token may go.
    pub(super) fn routes(&self) -> &[&'static str] {
        self.service.map_or(self.host.as_slice(), |service| service.routes)
    }

    fn entry<'a>(&self, file: &'a Value) -> &'a Value {
        self.entry.as_ref().map_or(file, |key| &file[key])
    }

    fn text<'a>(&self, file: &'a Value, field: &str) -> Option<&'a str> {
        self.entry(file)[field].as_str().filter(|text| !text.is_empty())
    }

    pub(super) fn access_token<'a>(&self, file: &'a Value) -> Option<&'a str> {
        self.text(file, self.fields.access)
    }

    pub(super) fn refresh_token<'a>(&self, file: &'a Value) -> Option<&'a str> {
        self.text(file, self.fields.refresh).filter(|_| self.service.is_some())
    }

    /// The client that the tokens were issued to, where the file says.
    pub(super) fn client_id<'a>(&self, file: &'a Value) -> Option<&'a str> {
        let of_codex = self.entry(file)["oauth_provenance"]["client_id"].as_str();
        self.text(file, "clientId").or(of_codex)
    }

    /// Who issued the tokens, where the file says.
    pub(super) fn issuer<'a>(&self, file: &'a Value) -> Option<&'a str> {
        self.entry(file)["oauth_provenance"]["issuer"].as_str()
    }

    /// How long the access token is good for, which is for ever if nothing says.
    pub(super) fn time_left(&self, file: &Value) -> Duration {
        let milliseconds = match self.fields.expiry {
            Some(field) => self.entry(file)[field].as_f64(),
            None => (self.access_token(file).filter(|_| self.service.is_some()))
                .and_then(|token| Some(jwt::claims(token)["exp"].as_f64()? * 1000.0)),
        };
        milliseconds.map_or(Duration::MAX, |end| {
            Duration::from_millis(end as u64).saturating_sub(since_1970())
        })
    }

    /// Puts new tokens in `file`, which must hold this login, and keeps all else.
    pub(super) fn update(&self, file: &mut Value, issued: &Issued) {
        if self.fields.expiry.is_none() {
            file["last_refresh"] = rfc3339(SystemTime::now()).into();
        }
        let entry = match &self.entry {
            Some(key) => &mut file[key],
            None => file,
        };
        let end = |life: Duration| json!(since_1970().saturating_add(life).as_millis() as u64);
        if let Some(token) = &issued.refresh {
            entry[self.fields.refresh] = json!(token);
        }
        if let Some(token) = &issued.access {
            entry[self.fields.access] = json!(token);
            if let Some(field) = self.fields.expiry {
                entry[field] = end(issued.life.unwrap_or(USUAL_LIFE));
            }
        }
        if let Some((old, token)) = entry.get_mut("id_token").zip(issued.id.as_ref()) {
            *old = json!(token);
        }
        if let Some((old, life)) = entry.get_mut("refreshTokenExpiresAt").zip(issued.refresh_life) {
            *old = end(life);
        }
    }

    /// What stands for the access token inside.
    pub(super) fn placeholder(&self, file: &Value) -> String {
        match self.service.map(|service| &service.shape) {
            Some(Shape::Jwt) => {
                jwt::stand_in(self.access_token(file).unwrap_or_default(), FAR_SECONDS, PLACEHOLDER)
            }
            Some(Shape::Prefixed(prefix)) => format!("{prefix}{PLACEHOLDER}"),
            None => PLACEHOLDER.into(),
        }
    }

    /// The file inside. It is built from nothing, so a field that is new to Coldroom stays out.
    pub(super) fn file_inside(&self, file: &Value, placeholder: &str) -> Value {
        let Fields { access, refresh, expiry, shown } = *self.fields;
        let real = self.entry(file);
        let mut entry = json!({access: placeholder});
        for (name, value) in shown.iter().filter_map(|&name| Some((name, real.get(name)?))) {
            entry[name] = value.clone();
        }
        // With this one Claude Code would ask for the account's connectors, which no route allows.
        if let Some(scopes) = entry.get_mut("scopes").and_then(Value::as_array_mut) {
            scopes.retain(|scope| scope != "user:mcp_servers");
        }
        let mut inside = json!({});
        match (self.service, expiry) {
            (None, _) => {}
            (Some(_), Some(field)) => {
                entry[refresh] = NO_REFRESH.into();
                entry[field] = (FAR_SECONDS * 1000).into();
            }
            // Codex reads the plan from the id token, and also refreshes by the calendar.
            (Some(_), None) => {
                entry[refresh] = NO_REFRESH.into();
                let id_token = self.text(file, "id_token").unwrap_or_default();
                entry["id_token"] = jwt::stand_in(id_token, FAR_SECONDS, NO_REFRESH).into();
                let far = UNIX_EPOCH + Duration::from_secs(FAR_SECONDS);
                inside = json!({"auth_mode": "chatgpt", "last_refresh": rfc3339(far)});
            }
        }
        let Some(key) = &self.entry else { return entry };
        inside[key] = entry;
        inside
    }
}

/// Of a file with many providers, only the model's is used.
fn provider_of<'a>(harness: Harness, model: &'a str, file: &'a Value) -> Result<&'a str> {
    let saved: Vec<&String> = file.as_object().into_iter().flat_map(|all| all.keys()).collect();
    match (model.split_once('/'), &saved[..]) {
        (Some((provider, _)), _) if file.get(provider).is_some() => Ok(provider),
        (None, [only]) => Ok(only),
        _ => {
            let saved = saved.iter().map(printable).collect::<Vec<_>>().join(", ");
            let model = printable(model);
            Err(Error::invalid(format!("{harness} has no login for the model {model}"))
                .with_help(format!("write `model` as PROVIDER/NAME; it has logins for: {saved}")))
        }
    }
}

fn since_1970() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn rfc3339(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
