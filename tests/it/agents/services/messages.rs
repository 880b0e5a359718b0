//! Anthropic's Messages API.
//!
//! Source: `MessageCreateParamsBase`, `MessageParam`, `Base64ImageSource`, `OutputConfig` and
//! `ThinkingConfigEnabled` in `resources/messages/messages.d.ts` of the npm package
//! `@anthropic-ai/sdk` 0.129.0, the same under `resources/beta`, and the headers in its `client.js`.
//! Errors are quoted in <https://github.com/envoyproxy/ai-gateway/pull/1909> (the version) and
//! <https://gitlab.com/gitlab-org/gitlab/-/issues/556636> (a call with no result).

use super::*;

const FIELDS: &str = "
    max_tokens messages model cache_control container diagnostics inference_geo metadata
    output_config service_tier stop_sequences stream system temperature thinking tool_choice tools
    top_k top_p";
const BETA_FIELDS: &str = "
    compaction context_management fallback_credit_token fallbacks mcp_servers output_format speed";

pub(super) fn check(request: &Request) -> Verdict {
    let body = &request.body;
    let betas = request.header("anthropic-beta");
    let token = bearer(request).filter(|_| betas.is_some_and(|it| it.contains("oauth-2025-04-20")));
    require(is_issued(request.header("x-api-key").or(token)), 401, "no valid key")?;
    let version = request.header("anthropic-version");
    require(version == Some("2023-06-01"), 400, "no valid `anthropic-version`")?;
    require_fields(body, &["model", "max_tokens", "messages"])?;
    let beta_fields = if betas.is_some() { BETA_FIELDS } else { "" };
    require_known_fields(body, &format!("{FIELDS} {beta_fields}"), 400)?;
    require_among(&body["output_config"]["effort"], "low medium high xhigh max", "effort")?;
    if body["thinking"]["type"] == "enabled" {
        let budget = body["thinking"]["budget_tokens"].as_u64().unwrap_or(0);
        let room = 1024..body["max_tokens"].as_u64().unwrap_or(0);
        require(room.contains(&budget), 400, "the thinking budget is out of range")?;
    }
    let mut calls = Vec::new();
    for message in list(&body["messages"]) {
        require_among(&message["role"], "user assistant system", "role")?;
        let content = &message["content"];
        require_paired(calls, of_type(content, "tool_result").map(|it| &it["tool_use_id"]))?;
        calls = of_type(content, "tool_use").map(|call| &call["id"]).collect();
    }
    require_paired(calls, [])?;
    let types = "image/jpeg image/png image/gif image/webp";
    sources(body).try_for_each(|source| require_among(&source["media_type"], types, "media type"))
}

fn sources(body: &Value) -> impl Iterator<Item = &Value> {
    let contents = list(&body["messages"]).iter().flat_map(|message| {
        let results = of_type(&message["content"], "tool_result");
        results.chain([message]).map(|holder| &holder["content"])
    });
    contents.flat_map(|content| of_type(content, "image")).map(|image| &image["source"])
}

pub(super) fn images(body: &Value) -> Vec<&str> {
    sources(body).filter_map(|source| source["data"].as_str()).collect()
}
