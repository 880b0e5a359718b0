//! One request, from the agent to the upstream and back.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode};
use serde_json::json;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::account::Account;
use super::credential::Secret;
use super::event_stream::{self, Decoder};
use super::protocol::{Progress, Route};
use super::reply::{Framing, Reply};
use super::request::Outgoing;
use super::server_error::one_line;
use super::{Fault, Gateway, Reason};
use crate::audit::Timeline;
use crate::egress::runtime::Slot;
use crate::error::Context;
use crate::http;

/// The largest request, and the largest event or unstreamed reply.
const LARGEST: usize = 64 << 20;
const LARGEST_ERROR: usize = 1 << 20;
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);

/// How the names of the headers that go back to the agent begin.
const HEADERS: [&str; 7] = [
    "anthropic-ratelimit-",
    "content-type",
    "request-id",
    "retry-after",
    "x-codex-",
    "x-ratelimit-",
    "x-should-retry",
];

type Answer = Response<Either<Full<Bytes>, Channel<Bytes, io::Error>>>;

/// A fault before the reply began, and the answer that tells the agent of it.
type Failure = (Fault, Answer);

/// The body of a reply, in its protocol's own form.
struct Source {
    response: reqwest::Response,
    decoder: Option<Decoder>,
}

impl Source {
    async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        match (self.response.chunk().await.map_err(|_| Fault::Cut)?, &mut self.decoder) {
            (Some(piece), Some(decoder)) => {
                Ok(Some(decoder.feed(&piece).map_err(|_| Fault::Cut)?.into()))
            }
            (piece, _) => Ok(piece),
        }
    }
}

pub(super) struct Upstream {
    gateway: Gateway,
    client: reqwest::Client,
    held_until: Mutex<Instant>,
    /// Bytes of requests that may be in memory at once, however many an agent sends.
    room: Arc<Semaphore>,
}

impl Upstream {
    pub(super) fn new(gateway: Gateway) -> crate::Result<Self> {
        let client = http::client_for_secret(&gateway.base);
        let client =
            client.build().map_err(|e| http::setup_failure(&e)).cannot("start the gateway")?;
        let room = Arc::new(Semaphore::new(4 * LARGEST));
        Ok(Self { gateway, client, held_until: Mutex::new(Instant::now()), room })
    }

    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        slot: Slot,
        timeline: Timeline,
    ) -> io::Result<Answer> {
        let (head, body) = request.into_parts();
        let Some(route) = self.gateway.route(&head) else {
            return Ok(refusal(StatusCode::NOT_FOUND, "only the model's routes are forwarded"));
        };
        let too_large = || refusal(StatusCode::PAYLOAD_TOO_LARGE, "a request may hold 64 MiB");
        let size = body.size_hint().exact().unwrap_or(LARGEST as u64);
        if size > LARGEST as u64 {
            return Ok(too_large());
        }
        let room = self.room.clone().acquire_many_owned(size as u32).await;
        let mut room = room.map_err(io::Error::other)?;
        let Ok(body) = Limited::new(body, LARGEST).collect().await else { return Ok(too_large()) };
        let body = body.to_bytes();
        // The rest of what was reserved goes back at once.
        let room = room.split(body.len()).inspect(|_| drop(room));
        let request = match self.gateway.outgoing(route, &head, body.clone()) {
            Ok(request) => request,
            Err(why) => return Ok(refusal(StatusCode::BAD_REQUEST, &why)),
        };
        if route == Route::Ask {
            return Ok(self.ask(&request).await.unwrap_or_else(|(_, answer)| answer));
        }
        let account = Account::open(&timeline, &self.gateway, head.uri.path(), &body);
        drop(body);
        // A task of its own, so that an agent which hangs up is still charged for the reply.
        let (agent, answer) = oneshot::channel();
        tokio::spawn(async move {
            self.generate(&request, agent, account).await;
            drop((slot, room));
        });
        answer.await.map_err(io::Error::other)
    }

    async fn ask(&self, request: &Outgoing) -> Result<Answer, Failure> {
        let response = self.send(request).await?;
        let status = response.status();
        let headers = self.passed(response.headers());
        let body = self.whole(response, LARGEST).await.ok_or_else(|| failure(Fault::Cut))?;
        Ok(answer(status, headers, Either::Left(body.into())))
    }

    async fn generate(
        &self,
        request: &Outgoing,
        agent: oneshot::Sender<Answer>,
        mut account: Account,
    ) {
        if let Some(job) = self.gateway.between_turns.clone() {
            _ = tokio::task::spawn_blocking(move || job()).await;
        }
        let response = loop {
            while let Some(end) = self.hold() {
                sleep_until(end).await;
            }
            if agent.is_closed() {
                return;
            }
            if let Err(limit) = self.admit() {
                self.report(Err(&limit));
                account.end(Err(&limit));
                // Not 429, which a CLI would retry.
                return drop(agent.send(refusal(StatusCode::BAD_REQUEST, &limit.to_string())));
            }
            match self.send(request).await {
                Ok(response) => break response,
                Err((fault, answer)) => {
                    // First, since the observer may end the run while this request is held.
                    account.end(Err(&fault));
                    if !self.report(Err(&fault)) {
                        return drop(agent.send(answer));
                    }
                }
            }
        };
        account.await_reply();
        let (to_agent, body) = Channel::new(4);
        let mut headers = self.passed(response.headers());
        let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or("");
        let framing = if kind.contains("json") { Framing::Document } else { Framing::Events };
        let decoder = kind.starts_with(event_stream::CONTENT_TYPE).then(Decoder::default);
        if decoder.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        }
        _ = agent.send(answer(response.status(), headers, Either::Right(body)));
        let reply = Reply::new(self.gateway.protocol, framing);
        self.relay(Source { response, decoder }, reply, to_agent, account).await;
    }

    fn admit(&self) -> Result<(), Fault> {
        let mut counts = self.gateway.meter.counts();
        if counts.usage.total() >= self.gateway.max_tokens {
            return Err(Fault::TokenLimit);
        }
        if counts.requests >= self.gateway.max_requests {
            return Err(Fault::RequestLimit);
        }
        counts.requests += 1;
        Ok(())
    }

    /// Gives a response that has a good status. A rejected token is replaced once.
    async fn send(&self, request: &Outgoing) -> Result<reqwest::Response, Failure> {
        let credential = &self.gateway.credential;
        let secret = credential.secret(None).await.map_err(failure)?;
        let sent = self.send_with(request, secret.as_ref()).await;
        if let Err((Fault::Status { reason: Reason::Key, .. }, _)) = &sent {
            let renewed = credential.secret(secret.as_ref()).await.map_err(failure)?;
            if renewed != secret {
                return self.send_with(request, renewed.as_ref()).await;
            }
        }
        sent
    }

    async fn send_with(
        &self,
        request: &Outgoing,
        secret: Option<&Secret>,
    ) -> Result<reqwest::Response, Failure> {
        let gateway = &self.gateway;
        let builder = self.client.request(request.method.clone(), request.url.clone());
        let sent = builder.headers(gateway.authorized(request, secret)).body(request.body.clone());
        let response = timeout(gateway.idle_timeout, sent.send()).await;
        let response = response.map_err(|_| failure(Fault::Stalled))?.map_err(|error| {
            let origin = request.url.origin().ascii_serialization();
            let cause = format!("{origin}: {}", http::causes(&error.without_url()));
            failure(Fault::Unreachable(one_line(&self.scrub(cause.as_bytes()))))
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let headers = response.headers().clone();
        let body = self.scrub(&self.whole(response, LARGEST_ERROR).await.unwrap_or_default());
        let mut fault = Fault::status(status.as_u16(), &headers, &body);
        if let Fault::Status { code: 404 | 405, message, .. } = &mut fault {
            // Without the query, where people paste keys.
            let url = request.url.origin().ascii_serialization() + request.url.path();
            let url = one_line(&self.scrub(url.as_bytes()));
            *message = format!("{message} (at {url}; check `base_url` and `model`)").trim().into();
        }
        Err((fault, answer(status, self.passed(&headers), Either::Left(body.into()))))
    }

    fn scrub(&self, bytes: &[u8]) -> String {
        self.gateway.credential.scrub(bytes)
    }

    async fn whole(&self, response: reqwest::Response, largest: usize) -> Option<Bytes> {
        let body = Limited::new(reqwest::Body::from(response), largest).collect();
        Some(timeout(self.gateway.idle_timeout, body).await.ok()?.ok()?.to_bytes())
    }

    /// Passes a reply on event by event. If it breaks, so does the agent's connection: some CLIs
    /// would take half an answer that ends cleanly for a whole one.
    async fn relay(
        &self,
        mut source: Source,
        mut reply: Reply,
        mut agent: Sender<Bytes, io::Error>,
        mut account: Account,
    ) {
        let (last, outcome) = loop {
            let advanced = self.advance(&mut source, &mut reply).await;
            account.follow(&mut reply);
            match advanced {
                (events, Some(outcome)) => break (events, outcome),
                (events, None) if events.is_empty() => {}
                (events, None) => _ = agent.send_data(events).await,
            }
        };
        account.end(outcome.as_ref().copied());
        drop(account);
        self.report(outcome.as_ref().copied());
        match outcome {
            Ok(()) if reply.usage.total() == 0 => {
                tracing::warn!("the model server stated no usage, so this reply is not counted");
                _ = agent.send_data(last).await;
            }
            Ok(()) => _ = agent.send_data(last).await,
            // The CLI may know what to do about it, such as shortening its context.
            Err(Fault::InStream { .. }) => _ = agent.send_data(self.scrub(&last).into()).await,
            Err(fault) => agent.abort(io::Error::other(fault.to_string())),
        }
    }

    /// Reads and counts one piece. Gives what may be passed on, and the outcome if it was the last.
    async fn advance(
        &self,
        source: &mut Source,
        reply: &mut Reply,
    ) -> (Bytes, Option<Result<(), Fault>>) {
        let before = reply.usage;
        let (events, is_last) = match timeout(self.gateway.idle_timeout, source.next()).await {
            Ok(Ok(Some(piece))) if reply.held() <= LARGEST => (reply.feed(&piece), false),
            Ok(Ok(None)) => (reply.finish(), true),
            Ok(_) => return (Bytes::new(), Some(Err(Fault::Cut))),
            Err(_) => return (Bytes::new(), Some(Err(Fault::Stalled))),
        };
        self.gateway.meter.counts().usage += reply.usage.combine(before, u64::saturating_sub);
        let outcome = match (&reply.error, reply.progress) {
            (Some(event), _) => Some(Err(Fault::in_stream(&self.scrub(event.as_bytes())))),
            (None, Progress::Ended) => Some(Ok(())),
            (None, Progress::MayEnd) => is_last.then_some(Ok(())),
            (None, Progress::Partial) => is_last.then_some(Err(Fault::EndedEarly)),
        };
        (events, outcome)
    }

    /// Tells the observer, and says whether it asked to wait and go on.
    fn report(&self, outcome: Result<(), &Fault>) -> bool {
        let Some(wait) = (self.gateway.observer)(outcome) else { return false };
        let mut end = self.held_until.lock().unwrap_or_else(PoisonError::into_inner);
        *end = (*end).max(Instant::now() + wait.min(LONGEST_HOLD));
        true
    }

    fn hold(&self) -> Option<Instant> {
        let end = *self.held_until.lock().unwrap_or_else(PoisonError::into_inner);
        (end > Instant::now()).then_some(end)
    }

    fn passed(&self, headers: &HeaderMap) -> HeaderMap {
        let passes = |name: &str| HEADERS.iter().any(|start| name.starts_with(start));
        let passed = headers.iter().filter(|(name, _)| passes(name.as_str()));
        passed.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

fn answer<B>(status: StatusCode, headers: HeaderMap, body: B) -> Response<B> {
    let mut answer = Response::new(body);
    *answer.status_mut() = status;
    *answer.headers_mut() = headers;
    answer
}

/// The gateway's own error, in a shape that clients of all four protocols read.
fn refusal(status: StatusCode, why: &str) -> Answer {
    let error = json!({"type": "gateway_error", "message": format!("coldroom: {why}")});
    let body = json!({"type": "error", "error": error}).to_string();
    let kind = (CONTENT_TYPE, HeaderValue::from_static("application/json"));
    answer(status, HeaderMap::from_iter([kind]), Either::Left(body.into()))
}

fn failure(fault: Fault) -> Failure {
    let answer = refusal(StatusCode::BAD_GATEWAY, &fault.to_string());
    (fault, answer)
}
