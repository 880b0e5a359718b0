//! Holds all that a sandbox's engine has on disk to the sandbox's `root_size`.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::engine::Engine;
use crate::Result;
use crate::error::Context;
use crate::host_path::{Rights, disk_usage};
use crate::sandbox::root_size;

pub(super) const FULL: &str = "the containers, images and volumes have reached the sandbox's \
    `root_size`, so its containers were killed: remove some";

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// The pause after a measurement, as a multiple of its time.
const REST: u32 = 20;

/// Dropping it ends the watch.
pub(super) struct Quota(Option<(Sender<()>, JoinHandle<()>)>);

impl Quota {
    pub(super) fn watch(engine: &Arc<Engine>) -> Result<Self> {
        let limit = match engine.owner.policy().root_size {
            Some(size) => size.into(),
            None => root_size::default_for(&engine.directory).cannot("examine the store")?,
        };
        let engine = Arc::clone(engine);
        let (stop, stopped) = mpsc::channel();
        let watch = move || {
            let rights = Rights::default();
            let mut pause = SHORTEST_PAUSE;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                enforce(&engine, limit, &rights);
                pause = SHORTEST_PAUSE.max(started.elapsed() * REST);
            }
        };
        let thread = thread::Builder::new().name("docker-quota".into()).spawn(watch);
        Ok(Self(Some((stop, thread.cannot("start a thread")?))))
    }
}

fn enforce(engine: &Engine, limit: u64, rights: &Rights) {
    let own = rights.widest(|_| disk_usage::of_tree(&engine.directory));
    let is_full = own.saturating_add(engine.images.own_bytes(rights)) > limit;
    engine.is_full.store(is_full, Ordering::Relaxed);
    if is_full {
        engine.warn(FULL);
        engine.all_containers().iter().for_each(|container| container.abort());
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
