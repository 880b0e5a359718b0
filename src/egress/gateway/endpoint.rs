//! A model endpoint: its address, its key and its limits.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::credential::{Credential, Secret};
use super::{Cloud, Fault, Meter, Protocol};
use crate::{Error, Result};

type Observer = dyn Fn(Result<(), &Fault>) -> Option<Duration> + Send + Sync;

/// One model endpoint and its limits. Clones share a [`Meter`].
#[derive(Clone)]
pub(crate) struct Gateway {
    pub(super) protocol: Protocol,
    pub(super) base: Url,
    pub(super) cloud: Option<Cloud>,
    pub(super) credential: Credential,
    pub(super) max_requests: u64,
    pub(super) max_tokens: u64,
    pub(super) idle_timeout: Duration,
    pub(super) observer: Arc<Observer>,
    pub(super) between_turns: Option<Arc<dyn Fn() + Send + Sync>>,
    pub(super) meter: Meter,
}

impl Gateway {
    pub(crate) fn new(protocol: Protocol, base_url: &str, key: Option<&str>) -> Result<Self> {
        // The URL is never quoted back, because people paste keys into URLs.
        let wrong = |why: &str| {
            Error::invalid(format!("base_url {why}"))
                .with_help("write it like https://api.openai.com/v1, and use api_key_env for a key")
        };
        let mut base = Url::parse(base_url).map_err(|e| wrong(&format!("is not a URL: {e}")))?;
        if !["http", "https"].contains(&base.scheme()) {
            return Err(wrong("must start with https:// or http://"));
        }
        if !base.username().is_empty() || base.password().is_some() {
            return Err(wrong("must not hold a user name or a password"));
        }
        let root = match Protocol::of_endpoint(base.path()) {
            Some((named, root)) if named == protocol => root.to_owned(),
            Some((named, _)) => {
                let why = format!("base_url is an endpoint of the {named} API, not of {protocol}");
                return Err(Error::invalid(why)
                    .with_help("take the route off its end, or use another harness or `api`"));
            }
            None => protocol.root(base.path()).to_owned(),
        };
        base.set_path(&root);
        let credential = match key.map(str::trim).filter(|key| !key.is_empty()) {
            Some(key) => Credential::Key(Secret::key(key).ok_or_else(|| {
                Error::invalid(
                    "the API key is in quotes, or holds a space, a line break or non-ASCII text",
                )
            })?),
            None => Credential::None,
        };
        Ok(Self {
            protocol,
            base,
            cloud: None,
            credential,
            max_requests: u64::MAX,
            max_tokens: u64::MAX,
            idle_timeout: Duration::from_secs(600),
            observer: Arc::new(|_| None),
            between_turns: None,
            meter: Meter::default(),
        })
    }

    /// Translates each request for a cloud.
    pub(crate) fn on_cloud(mut self, cloud: Cloud) -> Result<Self> {
        self.base = cloud.base(self.protocol, self.base)?;
        self.cloud = Some(cloud);
        Ok(self)
    }

    /// Asks `source` for a token in place of a key: at the first request, and again when that
    /// token is old or rejected. It may block. Its error reaches the agent.
    pub(crate) fn tokens_from(
        mut self,
        source: impl Fn() -> Result<String, String> + Send + Sync + 'static,
    ) -> Self {
        self.credential = Credential::tokens(Box::new(source));
        self
    }

    /// Refuses requests after this many, repeated ones included.
    pub(crate) fn max_requests(mut self, most: u64) -> Self {
        self.max_requests = most;
        self
    }

    /// Refuses requests once this many tokens are used. Replies under way are finished.
    pub(crate) fn max_tokens(mut self, most: u64) -> Self {
        self.max_tokens = most;
        self
    }

    /// Gives up on an upstream that sends nothing for this long.
    pub(crate) fn idle_timeout(mut self, limit: Duration) -> Self {
        self.idle_timeout = limit;
        self
    }

    /// Hears how each request to generate ended, before the agent does, and must not block.
    ///
    /// Returning a duration holds all requests for that long. If the agent has had no byte of the
    /// failed reply, its request is then sent again.
    pub(crate) fn on_reply(
        mut self,
        observer: impl Fn(Result<(), &Fault>) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        self.observer = Arc::new(observer);
        self
    }

    /// Runs `job` before each request to generate is forwarded, when the agent has acted on the
    /// last reply. It may block.
    pub(crate) fn between_turns(mut self, job: impl Fn() + Send + Sync + 'static) -> Self {
        self.between_turns = Some(Arc::new(job));
        self
    }

    /// The base URL for an agent, when the gateway listens on `port`.
    pub(crate) fn url(&self, port: u16) -> String {
        format!("http://127.0.0.1:{port}{}", self.root())
    }

    pub(crate) fn meter(&self) -> Meter {
        self.meter.clone()
    }

    pub(super) fn root(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("protocol", &self.protocol).finish_non_exhaustive()
    }
}
