//! The one thread on which a set of listeners is served.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, EnterGuard, Handle, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::error::Context;

/// Each takes two of the caller's descriptors, which are often limited to 1,024. More must wait.
const MOST_CONNECTIONS: u32 = 400;

/// How long what a command sent just before its end has to arrive.
const GRACE: Duration = Duration::from_secs(1);

/// One connection's share of [`MOST_CONNECTIONS`], held by every task that works for it.
pub(super) type Slot = Arc<OwnedSemaphorePermit>;

#[derive(Clone)]
pub(super) struct Slots(Arc<Semaphore>);

impl Slots {
    /// Waits until one is free.
    pub(super) async fn take(&self) -> Option<Slot> {
        self.0.clone().acquire_owned().await.ok().map(Arc::new)
    }
}

/// Listeners that share a thread. None is served before [`Servers::start`].
pub(super) struct Servers {
    /// Absent in a [`Servers::handle`].
    runtime: Option<Runtime>,
    handle: Handle,
    slots: Arc<Semaphore>,
}

impl Servers {
    pub(super) fn new() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(16).build();
        let slots = Arc::new(Semaphore::new(MOST_CONNECTIONS as usize));
        let runtime = runtime.cannot("start the network service")?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime), slots })
    }

    /// For adding listeners after the start. It cannot be started itself.
    pub(super) fn handle(&self) -> Self {
        Self { runtime: None, handle: self.handle.clone(), slots: self.slots.clone() }
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("a handle is never started")
    }

    /// While this lives, sockets and tasks join the thread that is to serve them.
    pub(super) fn enter(&self) -> EnterGuard<'_> {
        self.handle.enter()
    }

    pub(super) fn slots(&self) -> Slots {
        Slots(self.slots.clone())
    }

    pub(super) fn add<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: std::net::TcpListener,
        serve: impl Fn(TcpStream, Slot) -> F + Send + 'static,
    ) -> Result<()> {
        let _entered = self.enter();
        // A burst that overflows the queue costs each client a second.
        rustix::net::listen(&listener, 1024).cannot("listen")?;
        // BBR, where that is the default, paces even loopback and so wakes the client for each packet.
        _ = rustix::net::sockopt::set_tcp_congestion(&listener, "reno");
        listener.set_nonblocking(true).cannot("listen")?;
        let listener = TcpListener::from_std(listener).cannot("listen")?;
        let slots = self.slots();
        tokio::spawn(async move {
            loop {
                let Ok((client, _)) = listener.accept().await else {
                    // Out of descriptors, most likely, until some connection ends.
                    sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let Some(slot) = slots.take().await else { return };
                _ = client.set_nodelay(true);
                let served = serve(client, slot.clone());
                tokio::spawn(async move {
                    served.await;
                    drop(slot);
                });
            }
        });
        Ok(())
    }

    pub(super) fn start(self) -> Result<Service> {
        let (stop, stopped) = oneshot::channel();
        let serve = move || {
            // Splicing to a closed socket raises it, and the caller may not be ignoring it.
            _ = SigSet::from(Signal::SIGPIPE).thread_block();
            self.runtime().block_on(async {
                _ = stopped.await;
                // Lets the listeners accept what is still in their queues.
                sleep(Duration::from_millis(1)).await;
                tokio::task::yield_now().await;
                _ = timeout(GRACE, self.slots.acquire_many(MOST_CONNECTIONS)).await;
            });
        };
        let thread = thread::Builder::new().name("coldroom-egress".into()).spawn(serve);
        Ok(Service(Some((stop, thread.cannot("start the network service")?))))
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // A plain drop would wait for name lookups, and panics inside a caller's own runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Keeps listeners served. Dropping it closes them and all their connections.
#[must_use]
pub(crate) struct Service(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Drop for Service {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
