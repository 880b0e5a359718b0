//! OpenAI's Responses API.
//!
//! Source: `ResponseCreateParamsBase`, `EasyInputMessage`, `ResponseInputImage` and `FunctionTool`
//! in `resources/responses/responses.d.ts` of the npm package `openai` 7.59.0, and
//! `ReasoningEffort` in its `resources/shared.d.ts`. The error for a call with no output is quoted in
//! <https://github.com/lace-ai/gai/pull/49>.

use super::*;

pub(super) const EFFORTS: &str = "none minimal low medium high xhigh max";

pub(super) fn check(request: &Request) -> Verdict {
    let body = &request.body;
    require_openai_key(request)?;
    require_fields(body, &["model", "input"])?;
    // Chat's name for `input`, and its two for `max_output_tokens`.
    for name in ["messages", "max_tokens", "max_completion_tokens"] {
        require(body[name].is_null(), 400, format!("`{name}` is unknown"))?;
    }
    require_among(&body["reasoning"]["effort"], EFFORTS, "effort")?;
    of_type(&body["tools"], "function").try_for_each(|tool| require_fields(tool, &["name"]))?;
    let input = &body["input"];
    for item in list(input) {
        require_among(&item["role"], "user assistant system developer", "role")?;
        for part in list(&item["content"]) {
            require(
                part["type"] != "text" && part["type"] != "image_url",
                400,
                "a part of Chat's",
            )?;
        }
    }
    let ids = |kind| of_type(input, kind).map(|item| &item["call_id"]);
    require_paired(ids("function_call"), ids("function_call_output"))
}

pub(super) fn images(body: &Value) -> Vec<&str> {
    let lists = list(&body["input"]).iter().flat_map(|item| [&item["content"], &item["output"]]);
    let images = lists.flat_map(|parts| of_type(parts, "input_image"));
    images.filter_map(|image| data_of_url(&image["image_url"])).collect()
}
