//! Azure OpenAI, and Claude on Microsoft Foundry.
//!
//! Sources:
//! - deployments, `api-version` and the two headers: openai 3.76.1 for Python, `lib/azure.py`
//! - `/openai/v1`: https://learn.microsoft.com/en-us/azure/foundry/openai/api-version-lifecycle
//! - Claude: anthropic 2.25.0 for Python, `_cloud_clients/foundry.py`
//! - Codex's header: openai/codex#31882

use super::*;

const DEPLOYMENT: &str = "my-deployment";
const VERSION: &str = "?api-version=2025-04-01-preview";

fn error(status: u16, code: &str, message: &str) -> Response {
    Response::json(status, json!({"error": {"code": code, "message": message}}))
}

fn mock(request: &Request) -> Response {
    let parts: Vec<_> = request.path.split('/').skip(1).collect();
    let has_version = request.query.contains("api-version=");
    let named = request.body["model"].as_str().unwrap_or_default();
    let (deployment, events) = match parts[..] {
        ["openai", "deployments", deployment, "chat", "completions"] if has_version => {
            (deployment, model::chat(request))
        }
        ["openai", "responses"] if has_version => (named, model::responses(request)),
        ["openai", "v1", "chat", "completions"] => (named, model::chat(request)),
        ["openai", "v1", "responses"] => (named, model::responses(request)),
        ["anthropic", "v1", "messages"] => (named, model::messages(request)),
        _ => return error(404, "404", "Resource not found"),
    };
    if request.header("api-key") != KEY && request.bearer() != Some(TOKEN) {
        return error(401, "401", "Access denied due to invalid subscription key");
    }
    if !request.header("x-openai-internal-codex-responses-lite").is_empty() {
        let message = "X-OpenAI-Internal-Codex-Responses-Lite only supports function tools";
        return error(400, "unsupported_value", message);
    }
    if deployment != DEPLOYMENT {
        return error(404, "DeploymentNotFound", "The deployment does not exist");
    }
    Response::events(events)
}

#[test]
fn every_form_of_the_url_reaches_the_deployment() {
    let server = Server::start(mock);
    let mut world = world();
    world.set_env("AZURE_OPENAI_API_KEY", KEY);
    for (api, route, url) in [
        ("chat", "/chat/completions", "/".into()),
        ("chat", "/chat/completions", format!("/{VERSION}")),
        ("chat", "/chat/completions", format!("/openai/deployments/{DEPLOYMENT}{VERSION}")),
        ("responses", "/responses", format!("/openai{VERSION}")),
        ("responses", "/responses", "/openai/v1/".into()),
    ] {
        let keys = format!("cloud = 'azure'\napi = '{api}'");
        let done = run(&world, &curl(route, &hello(DEPLOYMENT, true)), &server.url(&url), &keys);
        done.exits(0).says("700 tokens in (300 cached), 40 out");
    }
}

#[test]
fn what_azure_refuses_is_named() {
    let server = Server::start(mock);
    let post = |model, url: &str, cloud: &str| {
        let agent = curl("/chat/completions", &hello(model, true));
        run(&world(), &agent, &server.url(url), &format!("api_key_env = 'MODEL_KEY'\n{cloud}"))
    };
    post(DEPLOYMENT, &format!("/openai/deployments/{DEPLOYMENT}{VERSION}"), "")
        .exits(125)
        .says("answered 401");
    post("other", VERSION, "cloud = 'azure'").exits(125).says("DeploymentNotFound");
    post("../../files", VERSION, "cloud = 'azure'").exits(1).says("400");
    assert_eq!(server.requests().len(), 2);
}

mod needs_agents {
    use super::*;

    fn converse(cli: &str, url: &str, credential: &[&str]) {
        let server = Server::start(mock);
        let flags = [&["--cloud", "azure"], credential];
        let done = ask(&world_with_clis(), cli, &server.url(url), DEPLOYMENT, &flags);
        assert_conversed(&done, &server);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn codex() {
        converse("codex", "", &WITH_TOKEN);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn pi() {
        converse("pi", VERSION, &WITH_KEY);
    }

    #[test]
    #[ignore = "needs the agent CLIs"]
    fn claude() {
        converse("claude", "", &WITH_KEY);
    }

    /// Codex's default model is one for which it sends the header.
    #[test]
    #[ignore = "needs the agent CLIs"]
    fn codexs_own_headers_reach_any_server_but_azure() {
        let server = Server::start(|request| Response::events(model::responses(request)));
        let world = world_with_clis();
        for (cloud, lite) in [(&[][..], "true"), (&["--cloud", "azure"], "")] {
            let mut codex = world.coldroom(&["agent", "codex", "--base-url", &server.url("")]);
            assert_eq!(world.run(codex.args(WITH_KEY).args(cloud), "Hello.").ok(), ANSWER);
            let request = server.requests().pop().unwrap();
            assert_eq!(request.header("x-openai-internal-codex-responses-lite"), lite);
            assert_ne!(request.header("thread-id"), "");
            assert_eq!(request.header("x-codex-exclude"), "");
        }
    }
}
