//! Google's Gemini API.
//!
//! Source: `Content`, `Part` and `ThinkingLevel` in `dist/genai.d.ts` of the npm package
//! `@google/genai` 3.6.1. Errors are quoted in
//! <https://github.com/google-gemini/gemini-cli/issues/16984> (a call with no response) and
//! <https://github.com/deepseek-ai/deepseek-harness/discussions/15135> (no thought signature).

use super::*;

pub(super) fn check(request: &Request) -> Verdict {
    let body = &request.body;
    let key = request.header("x-goog-api-key");
    require(key.is_some() || is_issued(bearer(request)), 403, "no key")?;
    require(key.is_none() || is_issued(key), 400, "no valid key")?;
    let contents = list(&body["contents"]);
    require(!contents.is_empty(), 400, "`contents` is missing")?;
    if let Some(level) = body["generationConfig"]["thinkingConfig"]["thinkingLevel"].as_str() {
        require_among(&level.to_uppercase().into(), "MINIMAL LOW MEDIUM HIGH", "level")?;
    }
    let mut calls = Vec::new();
    for content in contents {
        require_among(&content["role"], "user model", "role")?;
        let parts = list(&content["parts"]);
        require(!parts.is_empty(), 400, "`parts` is missing")?;
        let names = |kind| parts.iter().filter_map(move |part| part.get(kind)?.get("name"));
        require_paired(calls, names("functionResponse"))?;
        calls = names("functionCall").collect();
        if let Some(first) = parts.iter().find(|part| part.get("functionCall").is_some()) {
            require_fields(first, &["thoughtSignature"])?;
        }
    }
    require_paired(calls, [])
}

pub(super) fn images(body: &Value) -> Vec<&str> {
    let parts = list(&body["contents"]).iter().flat_map(|content| list(&content["parts"]));
    let parts =
        parts.flat_map(|part| list(&part["functionResponse"]["parts"]).iter().chain([part]));
    let blobs = parts.map(|part| &part["inlineData"]);
    let is_image =
        |blob: &&Value| blob["mimeType"].as_str().is_some_and(|it| it.starts_with("image/"));
    blobs.filter(is_image).filter_map(|blob| blob["data"].as_str()).collect()
}
