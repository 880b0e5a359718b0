//! What the timeline gets of one request to generate.

use serde_json::Value;
use serde_json::value::RawValue;

use super::object::Object;
use super::reply::Reply;
use super::tool_calls::list;
use super::{Cloud, Gateway, Protocol, Usage};
use crate::audit::Timeline;
use crate::audit::timeline::{Event, Tokens};

/// A prompt is looked for among so many last messages, of up to so many bytes each.
const LAST_MESSAGES: usize = 8;
const LARGEST_MESSAGE: usize = 4 << 20;

/// Dropping it records the reply.
#[derive(Default)]
pub(super) struct Account {
    timeline: Timeline,
    usage: Usage,
    error: Option<String>,
}

impl Account {
    pub(super) fn open(timeline: &Timeline, gateway: &Gateway, path: &str, body: &[u8]) -> Self {
        let mut account = Self::default();
        if !timeline.is_on() {
            return account;
        }
        let fields = Object::parse(body).ok();
        let in_path = || Some(path.split_once("/models/")?.1.rsplit_once(':')?.0.to_owned());
        let model = fields.as_ref().and_then(|fields| fields.get("model")).or_else(in_path);
        let event = Event::ModelRequest {
            provider: provider(gateway).into(),
            model: model.unwrap_or_default(),
            prompt: fields.as_ref().and_then(prompt),
            cut: false,
        };
        if let Some(cause) = timeline.model_request(event, body) {
            account.timeline = timeline.by(cause);
        }
        account.end(Err(&"no whole reply came"));
        account
    }

    /// Must come before the agent gets what `reply` has read.
    pub(super) fn follow(&mut self, reply: &mut Reply) {
        self.usage = reply.usage;
        for call in reply.calls.finished.drain(..) {
            self.timeline.tool_call(call.name, call.id, call.arguments);
        }
    }

    pub(super) fn end(&mut self, outcome: Result<(), &impl ToString>) {
        self.error = outcome.err().map(ToString::to_string);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let Usage { input, cached, output, reasoning } = self.usage;
        let tokens = Tokens { input, cached, output, reasoning };
        self.timeline.note(Event::ModelReply { tokens, error: self.error.take() });
    }
}

fn provider(gateway: &Gateway) -> &'static str {
    match (gateway.cloud, gateway.protocol) {
        (Some(Cloud::Azure), Protocol::Messages) => "azure.ai.inference",
        (Some(Cloud::Azure), _) => "azure.ai.openai",
        (Some(Cloud::Bedrock), _) => "aws.bedrock",
        (Some(Cloud::Vertex), _) => "gcp.vertex_ai",
        (None, Protocol::Responses | Protocol::Chat) => "openai",
        (None, Protocol::Messages) => "anthropic",
        (None, Protocol::Gemini) => "gcp.gemini",
    }
}

/// The user's latest text. CLIs add reminders of their own in the user's name, each in a tag.
pub(super) fn prompt(request: &Object) -> Option<String> {
    let keys = ["messages", "input", "contents"];
    let Some(messages) = keys.into_iter().find_map(|key| request.get::<Vec<Box<RawValue>>>(key))
    else {
        return request.get("input");
    };
    let last = messages.iter().rev().take(LAST_MESSAGES);
    last.filter(|message| message.get().len() <= LARGEST_MESSAGE).find_map(|message| {
        let message: Value = serde_json::from_str(message.get()).ok()?;
        let content = message.get("content").unwrap_or(&message["parts"]);
        let parts = list(content).iter().filter_map(|part| part["text"].as_str());
        let is_tag = |text: &str| text.starts_with('<') && text.ends_with('>');
        let mut texts = content.as_str().into_iter().chain(parts).map(str::trim);
        let text = texts.rfind(|text| !text.is_empty() && !is_tag(text))?;
        (message["role"] == "user").then(|| text.to_owned())
    })
}
