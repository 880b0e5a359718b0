//! What the timeline gets of one request to generate.

use std::collections::VecDeque;
use std::fmt;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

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
        let request = Request::parse(body);
        let in_path = || Some(path.split_once("/models/")?.1.rsplit_once(':')?.0.to_owned());
        let event = Event::ModelRequest {
            provider: provider(gateway).into(),
            prompt: request.prompt(),
            model: request.model.or_else(in_path).unwrap_or_default(),
            cut: false,
        };
        if let Some(cause) = timeline.model_request(event, body) {
            account.timeline = timeline.by(cause);
        }
        account.await_reply();
        account
    }

    /// Forgets the fault of an earlier try.
    pub(super) fn await_reply(&mut self) {
        self.end(Err(&"no whole reply came"));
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

/// A request's fields, in any of the protocols. It may be large, so little of it is copied.
#[derive(Default, Deserialize)]
pub(super) struct Request<'a> {
    model: Option<String>,
    #[serde(borrow, alias = "input", alias = "contents")]
    messages: Option<&'a RawValue>,
}

impl<'a> Request<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Self {
        serde_json::from_slice(body).unwrap_or_default()
    }

    pub(super) fn prompt(&self) -> Option<String> {
        let text = self.messages?.get();
        match serde_json::Deserializer::from_str(text).deserialize_seq(LastMessages) {
            Ok(last) => last.into_iter().rev().find_map(users_text),
            Err(_) => serde_json::from_str(text).ok(),
        }
    }
}

struct LastMessages;

impl<'a> Visitor<'a> for LastMessages {
    type Value = VecDeque<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut all: A) -> Result<Self::Value, A::Error> {
        let mut last = VecDeque::new();
        while let Some(message) = all.next_element()? {
            last.push_back(message);
            last.drain(..last.len().saturating_sub(LAST_MESSAGES));
        }
        Ok(last)
    }
}

/// CLIs add reminders of their own in the user's name, each in a tag.
fn users_text(message: &RawValue) -> Option<String> {
    let text = Some(message.get()).filter(|text| text.len() <= LARGEST_MESSAGE)?;
    let message = serde_json::from_str::<Value>(text).ok().filter(|it| it["role"] == "user")?;
    let content = message.get("content").unwrap_or(&message["parts"]);
    let parts = list(content).iter().filter_map(|part| part["text"].as_str());
    let is_tag = |text: &str| text.starts_with('<') && text.ends_with('>');
    let mut texts = content.as_str().into_iter().chain(parts).map(str::trim);
    texts.rfind(|text| !text.is_empty() && !is_tag(text)).map(String::from)
}
