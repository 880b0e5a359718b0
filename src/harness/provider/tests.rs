use super::*;
use crate::harness::agent::tests::agent;

fn endpoint(text: &str) -> Endpoint {
    Endpoint::of(&agent(text)).unwrap().unwrap()
}

#[test]
fn the_server_the_key_and_the_protocol_follow_from_each_other() {
    for (text, expected) in [
        ("harness = 'codex'", "responses https://api.openai.com/v1 OPENAI_API_KEY"),
        ("harness = 'claude'", "messages https://api.anthropic.com/ ANTHROPIC_API_KEY"),
        ("harness = 'pi'; api = 'chat'", "chat https://api.openai.com/v1 OPENAI_API_KEY"),
        (
            "harness = 'pi'; api_key_env = 'DEEPSEEK_API_KEY'",
            "chat https://api.deepseek.com/ DEEPSEEK_API_KEY",
        ),
        (
            "harness = 'opencode'; base_url = 'https://api.anthropic.com/v1/'",
            "messages https://api.anthropic.com/v1/ ANTHROPIC_API_KEY",
        ),
        (
            "harness = 'claude'; api_key_env = 'DEEPSEEK_API_KEY'",
            "messages https://api.deepseek.com/anthropic DEEPSEEK_API_KEY",
        ),
        ("harness = 'codex'; base_url = 'https://a.test/v1'", "responses https://a.test/v1 "),
    ] {
        let Endpoint { api, url, key_env, .. } = endpoint(text);
        assert_eq!(format!("{api} {url} {}", key_env.unwrap_or_default()), expected);
    }
}

#[test]
fn a_cloud_is_known_by_its_url_and_its_key_needs_approval() {
    let vertex = "us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5";
    let bedrock = "bedrock-runtime.us-east-1.amazonaws.com";
    for (url, model, expected) in [
        ("r.openai.azure.com", "m", "azure chat AZURE_OPENAI_API_KEY"),
        ("r.services.ai.azure.com/anthropic/", "m", "azure messages AZURE_OPENAI_API_KEY"),
        (bedrock, "m", "bedrock messages AWS_BEARER_TOKEN_BEDROCK"),
        (vertex, "claude-m", "vertex messages GOOGLE_API_KEY"),
        (vertex, "gemini-m", "vertex gemini GOOGLE_API_KEY"),
        ("aiplatform.googleapis.com", "m", "vertex gemini GOOGLE_API_KEY"),
        (&format!("{bedrock}/openai/v1"), "m", " chat AWS_BEARER_TOKEN_BEDROCK"),
        (&format!("{vertex}/endpoints/openapi"), "m", " chat "),
        ("r.openai.azure.com.a.test", "m", " chat "),
    ] {
        let found =
            endpoint(&format!("harness = 'pi'; model = '{model}'; base_url = 'https://{url}'"));
        assert_eq!(found.sends_key_to_third_party(), found.key_env.is_some());
        let cloud = found.cloud.map(|cloud| cloud.to_string()).unwrap_or_default();
        let key = found.key_env.unwrap_or_default();
        assert_eq!(format!("{cloud} {} {key}", found.api), expected);
    }
}

#[test]
fn keys_of_a_cloud_that_are_missing_or_clash_are_named() {
    let on = |cloud: &str, path: &str| {
        format!("cloud = '{cloud}'; base_url = 'http://[::1]{path}'; token_command = ['true']")
    };
    for (harness, keys, words) in [
        ("pi", "cloud = 'azure'".into(), "`cloud` needs a `base_url`"),
        ("pi", "token_command = ['true']".into(), "`token_command` needs a `base_url`"),
        ("pi", on("azure", "") + "; api_key_env = 'KEY'", "cannot be used with"),
        ("pi", on("azure", "") + "; login = true", "cannot be used with"),
        ("pi", on("azure", "/openai"), "needs an `api-version`"),
        ("codex", on("azure", "/openai/deployments/d?api-version=1"), "not under a deployment"),
        ("codex", on("bedrock", ""), "does not translate the responses API"),
        ("claude", on("bedrock", ""), "needs a `model`"),
        ("claude", on("vertex", "/v1") + "; model = 'm'", "a project and a location"),
    ] {
        let endpoint = Endpoint::of(&agent(&format!("harness = '{harness}'; {keys}")));
        let error = endpoint.and_then(|endpoint| endpoint.unwrap().gateway()).unwrap_err();
        assert!(error.to_string().contains(words), "{keys}: {error}");
    }
}

#[test]
fn any_server_but_loopback_and_the_keys_issuer_is_a_third_party() {
    for (url, is_third_party) in [
        ("https://API.openai.com:443/v1", false),
        ("http://127.0.0.1:9", false),
        ("http://[::1]/v1", false),
        ("http://localhost:9", false),
        ("http://api.openai.com/v1", true),
        ("https://api.openai.com:8443/v1", true),
        ("https://api.anthropic.com", true),
        ("https://api.openai.com.a.test/v1", true),
        ("https://api.openai.com@a.test/v1", true),
        ("http://127.0.0.1.a.test", true),
    ] {
        let text = format!("harness = 'pi'; api_key_env = 'OPENAI_API_KEY'; base_url = '{url}'");
        assert_eq!(endpoint(&text).sends_key_to_third_party(), is_third_party, "{url}");
    }
}

#[test]
fn a_key_typed_in_place_of_its_variable_is_not_repeated() {
    for key in ["sk-made-up", "a1b2c3d4e5f6a1b2c3d4e5f6", "AIzaMadeUp1_madeUp2_madeUp3"] {
        let text = format!("harness = 'pi'; base_url = 'https://a.test'; api_key_env = '{key}'");
        let error = Endpoint::of(&agent(&text)).unwrap_err();
        assert!(!error.to_string().contains(key), "{error}");
    }
    assert!(!is_pasted_key("AZURE_OPENAI_API_KEY_EASTUS2"));
}

#[test]
fn a_credential_and_a_server_that_were_written_apart_are_not_mixed_up() {
    let azure = "base_url = 'https://r.openai.azure.com'; token_command = ['a']";
    let openai = "api_key_env = 'OPENAI_API_KEY'";
    let deepseek = "api_key_env = 'DEEPSEEK_API_KEY'";
    let openrouter = "base_url = 'https://openrouter.ai/api/v1'";
    let proxy = "base_url = 'https://a.test'";
    for (under, over, expected) in [
        (azure, openrouter, "openrouter.ai OPENROUTER_API_KEY"),
        (azure, proxy, "a.test none"),
        (azure, "base_url = 'https://r.openai.azure.com/anthropic'", "r.openai.azure.com token"),
        (azure, "api_key_env = 'OTHER'", "r.openai.azure.com OTHER"),
        (azure, deepseek, "refused"),
        (azure, &format!("{deepseek}; {proxy}"), "a.test DEEPSEEK_API_KEY"),
        (openrouter, deepseek, "refused"),
        (openai, openrouter, "openrouter.ai OPENROUTER_API_KEY"),
        (openai, proxy, "a.test OPENAI_API_KEY"),
        (proxy, deepseek, "a.test DEEPSEEK_API_KEY"),
        (&format!("{proxy}; {openai}"), deepseek, "a.test DEEPSEEK_API_KEY"),
        (&format!("{proxy}; api_key_env = 'OWN'"), "base_url = 'https://b.test'", "b.test OWN"),
    ] {
        let merged = agent(&format!("harness = 'pi'; {under}")).merge(agent(over));
        // Flags are merged last, even when there are none.
        let found = match Endpoint::of(&merged.merge(Agent::default())) {
            Ok(found) => {
                let Endpoint { url, key_env, token_command, .. } = found.unwrap();
                let credential = token_command.map(|_| "token").or(key_env.as_deref());
                format!("{} {}", url.host_str().unwrap(), credential.unwrap_or("none"))
            }
            Err(_) => "refused".into(),
        };
        assert_eq!(found, expected, "{under}, then {over}");
    }
}

#[test]
fn a_pasted_url_is_cut_to_its_base_or_refused() {
    let azure = "https://r.services.ai.azure.com";
    let gateway = |harness: &str, url: &str| {
        let text = format!("harness = '{harness}'; base_url = '{url}'; token_command = ['true']");
        let found = endpoint(&text);
        found.gateway().map(|gateway| format!("{} {}", found.api, gateway.url(1)))
    };
    for (path, api, root) in [
        ("/openai/responses?api-version=1", "responses", "/openai"),
        ("/openai/deployments/d/chat/completions?api-version=1", "chat", "/openai/deployments/d"),
        ("/anthropic/v1/messages/", "messages", "/anthropic"),
        ("/api/projects/p", "chat", "/api/projects/p/openai/v1"),
    ] {
        let found = gateway("pi", &format!("{azure}{path}")).unwrap();
        assert_eq!(found, format!("{api} http://127.0.0.1:1{root}"));
    }
    let gemini = gateway("pi", "https://a.test/g/v1beta/models/m:generateContent");
    assert_eq!(gemini.unwrap(), "gemini http://127.0.0.1:1/g");
    for (harness, url, words) in [
        ("codex", "https://a.test/v1/chat/completions", "endpoint of the chat API"),
        ("pi", "https://bedrock-runtime.r.amazonaws.com/model/m/invoke", "one model's"),
        ("pi", "https://aiplatform.googleapis.com/v1/publishers/p/models/m:x", "one model's"),
        ("pi", "https://bedrock.r.amazonaws.com", "https://bedrock-runtime.r.amazonaws.com"),
        ("pi", "http://r.openai.azure.com:8000", "clear text"),
    ] {
        let error = gateway(harness, url).unwrap_err();
        assert!(error.to_string().contains(words), "{url}: {error}");
    }
}

#[test]
fn the_help_for_a_missing_key_fits_the_server() {
    let vertex = "base_url = 'https://aiplatform.googleapis.com/v1/projects/p/locations/l'";
    for (keys, set, words, offers_login) in [
        ("", "", "export the API key", true),
        ("", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN is set", false),
        (vertex, "", "print-access-token", false),
        ("base_url = 'https://r.openai.azure.com'", "", "--token-command", false),
    ] {
        let found = endpoint(&format!("harness = 'claude'; model = 'm'; {keys}"));
        let help = found.help_for_key(found.key_env.as_ref().unwrap(), |name| name == set);
        assert!(help.contains(words) && help.contains("--login") == offers_login, "{help}");
    }
}

#[test]
fn a_likely_mistake_gets_one_warning() {
    let bedrock = "harness = 'pi'; base_url = 'https://bedrock-runtime.r.amazonaws.com'";
    let codex = |url: &str, keys: &str| format!("harness = 'codex'; base_url = '{url}'; {keys}");
    for (text, words) in [
        (codex("https://a.test", ""), Some("no key is sent")),
        (codex("http://a.test", "api_key_env = 'KEY'"), Some("clear text")),
        (codex("http://a.test", ""), None),
        (codex("http://localhost", "api_key_env = 'KEY'"), None),
        (codex("https://r.openai.azure.com", ""), Some("without a `model`")),
        (codex("https://r.openai.azure.com", "model = 'd'"), None),
        (format!("{bedrock}; model = 'amazon.nova-pro-v1:0'"), Some("only Claude")),
        (format!("{bedrock}; model = 'us.anthropic.claude-m'"), None),
        (format!("{bedrock}; model = 'arn:aws:bedrock:r:1:profile/a'"), None),
    ] {
        let found = warnings(&agent(&text));
        assert_eq!(found.len(), usize::from(words.is_some()), "{text}: {found:?}");
        assert!(found.concat().contains(words.unwrap_or_default()), "{found:?}");
    }
}
