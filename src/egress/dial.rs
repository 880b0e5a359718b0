//! Decides whether a sandbox may reach a destination, and connects to exactly what was checked.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::metered::Metered;
use super::{Peers, StandIns};
use crate::audit::{Source, Timeline, Violation, Violations};
use crate::http::CONNECT_TIMEOUT;
use crate::policy::Current;
use crate::policy::explain::{Grant, Op};
use crate::policy::hosts::{Destination, Network};
use crate::{Error, Result};

/// How long one address has before the next is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

const UNMATCHED: &str = "no allowed host matches";

#[derive(Clone)]
pub(super) struct Dialer {
    network: Current<Network>,
    stand_ins: StandIns,
    violations: Violations,
    /// If the sandbox has joined a network.
    peers: Option<Arc<Peers>>,
    /// The caller's own proxy settings.
    upstream: Arc<Matcher>,
}

pub(super) struct Connection {
    pub(super) stream: Metered,
    /// Set when the stream leads to the caller's proxy, and not to the destination itself.
    pub(super) via: Option<Intercept>,
}

/// Why there is no connection, in words for whoever reads the client's output.
pub(super) enum DialError {
    Refused(String),
    Failed(String),
}

impl Dialer {
    pub(super) fn new(
        network: Current<Network>,
        stand_ins: StandIns,
        violations: Violations,
        peers: Option<Arc<Peers>>,
    ) -> Self {
        Self { network, stand_ins, violations, peers, upstream: Matcher::from_env().into() }
    }

    pub(super) fn timeline(&self) -> &Timeline {
        &self.violations.timeline
    }

    /// One whose connections and violations are those of whatever `timeline` is by.
    pub(super) fn on(&self, timeline: Timeline) -> Arc<Self> {
        Arc::new(Self { violations: self.violations.on(timeline), ..self.clone() })
    }

    /// Refuses a proxy of the caller's through which no allowed host could be reached.
    pub(super) fn check_upstream(&self) -> Result<()> {
        for any in ["http://host.invalid", "https://host.invalid"] {
            let proxy = self.upstream.intercept(&Uri::from_static(any));
            let scheme = proxy.as_ref().and_then(|proxy| proxy.uri().scheme_str());
            if let Some(scheme) = scheme.filter(|&scheme| scheme != "http") {
                let message =
                    format!("allowed hosts cannot be reached through a {scheme}:// proxy");
                return Err(Error::unsupported(message)
                    .with_help("set HTTP_PROXY and HTTPS_PROXY to an http:// proxy"));
            }
        }
        Ok(())
    }

    /// Whether the sandbox's own kernel answers for this address.
    pub(super) fn is_own(&self, address: Ipv4Addr) -> bool {
        self.peers.as_ref().is_some_and(|peers| peers.own_address() == address)
    }

    pub(super) fn network(&self) -> Arc<Network> {
        self.network.get()
    }

    pub(super) fn record(&self, violation: Violation) {
        self.violations.record(violation);
    }

    /// The name behind an address that the resolver gave, or else the destination as it is.
    pub(super) fn meant_by(&self, to: Destination) -> Destination {
        self.stand_ins.meant_by(to)
    }

    /// `scheme` chooses between the caller's `HTTP_PROXY` and `HTTPS_PROXY`.
    pub(super) async fn dial(
        &self,
        to: &Destination,
        scheme: &str,
    ) -> Result<Connection, DialError> {
        let network = self.network();
        if let Some((peers, peer)) = self.peers.as_ref().zip(network.peer(&to.host)) {
            let stream = in_time(peers.connect(&peer, to.port)).await;
            let stream =
                stream.map_err(|e| DialError::Failed(format!("cannot reach {to}: {e}")))?;
            return Ok(Connection { stream: Metered::to(to, stream, self.timeline()), via: None });
        }
        // Before any lookup, because a name can carry data out.
        if network.rule_for(to).is_none() || network.is_for_members(&to.host) {
            return Err(self.refuse_unmatched(to));
        }
        let found = match to.address() {
            Some(address) => Ok(vec![SocketAddr::new(address, to.port)]),
            None => match in_time(resolve(to)).await {
                Ok(addresses) => Ok(self.permitted(to, addresses)?),
                Err(error) => Err(error),
            },
        };
        let is_local = found.as_ref().is_ok_and(|all| all.iter().any(|a| a.ip().is_loopback()));
        let uri = format!("{scheme}://{to}").parse().ok().filter(|_| !is_local);
        // Behind a proxy, outside names often do not resolve here. It then resolves them itself.
        let via = uri.and_then(|uri| self.upstream.intercept(&uri));
        let (stream, what) = match &via {
            Some(proxy) => (in_time(reach(proxy.uri())).await, "the upstream proxy".to_owned()),
            None => (in_time(async { connect(found?).await }).await, to.to_string()),
        };
        let stream = stream.map_err(|e| DialError::Failed(format!("cannot reach {what}: {e}")))?;
        _ = stream.set_nodelay(true);
        Ok(Connection { stream: Metered::to(to, stream, self.timeline()), via })
    }

    /// Keeps the addresses that a name may lead to, and refuses a name that has only others.
    fn permitted(
        &self,
        to: &Destination,
        found: Vec<SocketAddr>,
    ) -> Result<Vec<SocketAddr>, DialError> {
        let network = self.network();
        let (kept, barred): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|a| network.may_resolve_to(a.ip(), to.port));
        match barred.iter().min() {
            Some(address) if kept.is_empty() => {
                let rule = "the name resolves to an address that is neither public nor allowed";
                Err(self.refuse(to, rule, &Destination::at(address.ip(), to.port)))
            }
            _ => Ok(kept),
        }
    }

    fn refuse_unmatched(&self, to: &Destination) -> DialError {
        let Some((rule, allow)) = self.network().why_no_peer(&to.host) else {
            return self.refuse(to, UNMATCHED, to);
        };
        let words = match allow {
            // Only the user learns of another network.
            Some(_) => self.refusal(to, UNMATCHED, &Grant::AllowHost(to.to_string())),
            None => format!("{to} is refused: {rule}"),
        };
        let mut violation = Violation::new(Op::Connect, to.to_string(), rule, Source::Proxy);
        violation.allow = allow;
        self.violations.record(violation);
        DialError::Refused(words)
    }

    fn refuse(&self, to: &Destination, rule: &str, lacking: &Destination) -> DialError {
        let grant = Grant::AllowHost(lacking.to_string());
        let words = self.refusal(to, rule, &grant);
        let violation = Violation::new(Op::Connect, to.to_string(), rule, Source::Proxy);
        self.violations.record(violation.allowed_by(grant));
        DialError::Refused(words)
    }

    fn refusal(&self, to: &Destination, rule: &str, grant: &Grant) -> String {
        let mut words = format!("{to} is refused: {rule}; {grant} would allow it");
        if let Some(command) = self.violations.command_for(grant) {
            words += &format!("\nask the user to run this outside the sandbox: {command}");
        }
        words
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, work).await?
}

async fn resolve(to: &Destination) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host(to.to_string()).await?.collect())
}

async fn reach(proxy: &Uri) -> io::Result<TcpStream> {
    let host = proxy.host().unwrap_or_default();
    let port = proxy.port_u16().unwrap_or(80);
    connect(lookup_host(format!("{host}:{port}")).await?.collect()).await
}

/// The first of the addresses to answer.
async fn connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut waiting = addresses.into_iter();
    let mut trying = JoinSet::new();
    let mut failure = io::Error::other("the name has no address");
    loop {
        if let Some(address) = waiting.next() {
            trying.spawn(TcpStream::connect(address));
        }
        match timeout(HEAD_START, trying.join_next()).await {
            Ok(None) => return Err(failure),
            Ok(Some(tried)) => match tried? {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = error,
            },
            Err(_) => {}
        }
    }
}
