//! Chat Completions, as OpenAI, DeepSeek and Mistral serve it. The model's name tells which.
//!
//! OpenAI: `ChatCompletionCreateParamsBase`, `ChatCompletionMessageParam` and
//! `ChatCompletionToolMessageParam` in `resources/chat/completions/completions.d.ts` of the npm
//! package `openai` 7.59.0. Its errors for unpaired tool messages are quoted in
//! <https://github.com/BloomLabsInc/genkit-plugins/issues/225> and
//! <https://github.com/FoundationAgents/OpenManus/issues/744>.
//!
//! DeepSeek: <https://api-docs.deepseek.com/guides/thinking_mode.md>, and its errors as quoted in
//! <https://github.com/earendil-works/pi/issues/1048> (roles),
//! <https://github.com/anomalyco/opencode/issues/24722> (`reasoning_content`) and
//! <https://github.com/rikkahub/rikkahub/issues/1433> (images).
//!
//! Mistral: its errors as quoted in <https://github.com/Gitlawb/openclaude/issues/739>. It has also
//! been seen to refuse `stream_options` (<https://github.com/openai/openai-agents-python/issues/442>).
//! That is let through here, since the gateway knows Mistral by its host, which this mock lacks.
//!
//! A name with a slash is a router's, such as OpenRouter's, and meets only the rules common to all.

use super::*;

const OPENAI_FIELDS: &str = "
    messages model audio frequency_penalty function_call functions logit_bias logprobs
    max_completion_tokens max_tokens metadata modalities moderation n parallel_tool_calls prediction
    presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort
    response_format safety_identifier seed service_tier stop store stream stream_options temperature
    tool_choice tools top_logprobs top_p user verbosity web_search_options";

pub(super) fn check(request: &Request) -> Verdict {
    let body = &request.body;
    require_openai_key(request)?;
    require_fields(body, &["model", "messages"])?;
    let messages = list(&body["messages"]);
    require(!messages.is_empty(), 400, "there is no message")?;
    for tool in of_type(&body["tools"], "function") {
        require_fields(&tool["function"], &["name"])?;
    }
    // A message's results follow it, with nothing between.
    for group in messages.chunk_by(|_, next| next["role"] == "tool") {
        let calls = list(&group[0]["tool_calls"]).iter().map(|call| &call["id"]);
        let results = group.iter().filter(|message| message["role"] == "tool");
        require_paired(calls, results.map(|result| &result["tool_call_id"]))?;
    }
    if request.model().contains('/') {
        return Ok(());
    }
    match request.model().split('-').next() {
        Some("deepseek") => deepseek(body),
        Some("mistral") => mistral(body),
        _ => openai(body),
    }
}

fn openai(body: &Value) -> Verdict {
    require_known_fields(body, OPENAI_FIELDS, 400)?;
    require_among(&body["reasoning_effort"], responses::EFFORTS, "effort")?;
    for message in list(&body["messages"]) {
        require_among(&message["role"], "developer system user assistant tool function", "role")?;
        let has_image = of_type(&message["content"], "image_url").next().is_some();
        require(
            !has_image || message["role"] == "user",
            400,
            "only a user's message takes images",
        )?;
    }
    Ok(())
}

fn deepseek(body: &Value) -> Verdict {
    require_among(&body["thinking"]["type"], "enabled disabled", "thinking")?;
    let is_text_only = body["model"] == "deepseek-v4-pro";
    require(!is_text_only || images(body).is_empty(), 400, "this model takes no images")?;
    for message in list(&body["messages"]) {
        require_among(&message["role"], "system user assistant tool", "role")?;
        if thinks_aloud(body) && !list(&message["tool_calls"]).is_empty() {
            require_fields(message, &["reasoning_content"])?;
        }
    }
    Ok(())
}

fn mistral(body: &Value) -> Verdict {
    for name in ["store", "max_completion_tokens"] {
        require(body.get(name).is_none(), 422, format!("`{name}` is unknown"))?;
    }
    Ok(())
}

/// Whether the reply has a `reasoning_content`. DeepSeek thinks unless it is told not to.
pub fn thinks_aloud(body: &Value) -> bool {
    body["model"].as_str().is_some_and(|model| model.starts_with("deepseek"))
        && body["thinking"]["type"] != "disabled"
}

pub(super) fn images(body: &Value) -> Vec<&str> {
    let messages = list(&body["messages"]).iter();
    let images = messages.flat_map(|message| of_type(&message["content"], "image_url"));
    // Mistral also takes the URL by itself.
    let urls = images.map(|image| image["image_url"].get("url").unwrap_or(&image["image_url"]));
    urls.filter_map(data_of_url).collect()
}
