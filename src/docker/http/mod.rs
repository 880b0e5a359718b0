//! Serves an engine's socket. One thread moves all bytes, and each request gets a thread of its own.

mod call;
mod reply;
mod routes;
mod stream;

use std::convert::Infallible;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Request};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use nix::sys::signal::{SigSet, Signal};
use tokio::net::UnixStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

pub(super) use self::call::Call;
pub(super) use self::reply::{Reply, created, done, file, json, status};
pub(super) use self::routes::{API_VERSION, OLDEST_API_VERSION, normalized};
pub(super) use self::stream::{Line, TICK, in_background};
use super::engine::Engine;
use crate::Result;
use crate::error::Context;

/// The most bytes of a request's line and headers.
const LONGEST_HEAD: usize = 256 << 10;

/// One connection's place among the most that an engine has. All that works for it holds a clone.
#[derive(Clone)]
struct Slot {
    _permit: Arc<OwnedSemaphorePermit>,
}

/// Dropping it closes the listener and every connection.
pub(super) struct Service(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Service {
    pub(super) fn start(engine: Arc<Engine>, listener: UnixListener) -> Result<Self> {
        const ACTION: &str = "start the Docker engine";
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(engine.client.most().connections)
            .thread_name("docker-request")
            .build()
            .cannot(ACTION)?;
        listener.set_nonblocking(true).cannot(ACTION)?;
        let entered = runtime.enter();
        let listener = tokio::net::UnixListener::from_std(listener).cannot(ACTION)?;
        drop(entered);
        runtime.spawn(accept(engine, listener));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("docker".into()).spawn(move || {
            // The caller may not be ignoring it. Every thread of the engine descends from this one.
            _ = SigSet::from(Signal::SIGPIPE).thread_block();
            _ = runtime.block_on(stopped);
            // A pull cannot be hurried.
            runtime.shutdown_background();
        });
        Ok(Self(Some((stop, thread.cannot(ACTION)?))))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

async fn accept(engine: Arc<Engine>, listener: tokio::net::UnixListener) {
    let slots = Arc::new(Semaphore::new(engine.client.most().connections));
    let router = routes::router(Arc::clone(&engine));
    while let Ok(permit) = Arc::clone(&slots).acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            // Out of descriptors, most likely, until some connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let is_own =
            client.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw());
        if is_own || engine.client.is_sandbox() {
            tokio::spawn(serve(client, router.clone(), Slot { _permit: Arc::new(permit) }));
        }
    }
}

async fn serve(client: UnixStream, router: Router, slot: Slot) {
    let service = service_fn(move |request| answer(request, router.clone(), slot.clone()));
    let connection = http1::Builder::new()
        .max_buf_size(LONGEST_HEAD)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(client), service);
    if let Err(error) = connection.with_upgrades().await {
        tracing::debug!(%error, "a client of the engine has gone");
    }
}

async fn answer(
    mut request: Request<Incoming>,
    router: Router,
    slot: Slot,
) -> Result<Response, Infallible> {
    let asked = format!("{} {}", request.method(), request.uri().path());
    let mut response = match normalized(request.method(), request.uri()) {
        Ok(uri) => {
            *request.uri_mut() = uri;
            request.extensions_mut().insert(slot);
            TowerToHyperService::new(router).call(request).await?
        }
        Err(refusal) => refusal.into_response(),
    };
    tracing::debug!(status = response.status().as_u16(), "{}", crate::text::printable(asked));
    let headers = response.headers_mut();
    headers.insert("api-version", HeaderValue::from_static(API_VERSION));
    headers.insert("ostype", HeaderValue::from_static("linux"));
    Ok(response)
}
