//! The model gateway: an agent gets a loopback URL and a placeholder, and the key stays outside.

mod account;
mod cloud;
mod credential;
mod endpoint;
mod event_stream;
mod exchange;
mod fault;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod object;
mod protocol;
mod reply;
mod request;
mod server_error;
mod tool_calls;
mod usage;

use std::net::TcpListener;
use std::sync::Arc;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::runtime::Servers;
use super::{Service, metered};
use crate::Result;
use crate::audit::{SHORTEST_KEY, Timeline};
pub(crate) use cloud::Cloud;
pub(crate) use endpoint::Gateway;
use exchange::Upstream;
pub(crate) use fault::{Fault, Reason};
pub(crate) use protocol::Protocol;
pub(crate) use usage::{Meter, Usage};

/// What an agent is given in place of the key.
pub(crate) const PLACEHOLDER_KEY: &str = "coldroom-placeholder-key";

impl Gateway {
    pub(crate) fn serve(&self, listener: TcpListener, timeline: Timeline) -> Result<Service> {
        let credential = self.credential.clone();
        timeline.mask(move || {
            credential.known().into_iter().filter(|key| key.len() >= SHORTEST_KEY).collect()
        });
        let upstream = Arc::new(Upstream::new(self.clone())?);
        let servers = Servers::new()?;
        servers.add(listener, move |agent, slot| {
            let upstream = upstream.clone();
            let timeline = metered::by_client(&timeline, &agent);
            let service = service_fn(move |request| {
                upstream.clone().answer(request, slot.clone(), timeline.clone())
            });
            async { _ = http1::Builder::new().serve_connection(TokioIo::new(agent), service).await }
        })?;
        servers.start()
    }
}

#[cfg(test)]
mod tests;
