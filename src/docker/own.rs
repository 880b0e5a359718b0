//! The engine of a sandbox that has `docker`.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use super::engine::{self, Client, Engine};
use super::http::Service;
use super::quota::Quota;
use crate::Result;
use crate::error::Context;
use crate::policy::Blueprint;
use crate::sandbox::Owner;
use crate::store::{Store, TempDir};

const SOCKET: &str = "socket";

/// Dropping it ends every container, and removes all that the engine had.
pub(crate) struct OwnEngine {
    store: Store,
    listener: Option<UnixListener>,
    serving: Option<(Arc<Engine>, Service, Quota)>,
    directory: TempDir,
}

impl OwnEngine {
    /// Comes before the jail. `None` if the sandbox is to have no engine.
    pub(crate) fn listen(blueprint: &Blueprint) -> Result<Option<Self>> {
        if !blueprint.network.docker {
            return Ok(None);
        }
        let store =
            Store::open(blueprint.stores.first().cloned().map_or_else(Store::default_dir, Ok)?)?;
        let directory = engine::make_directory(&store)?;
        let listen = || {
            // By way of the open directory, since a socket's address holds only 107 bytes.
            let opened = File::open(directory.path())?;
            let short = format!("/proc/self/fd/{}/{SOCKET}", opened.as_raw_fd());
            let listener = UnixListener::bind(&short)?;
            // The store is private, so only a mount leads here, and every user of the sandbox has that.
            fs::set_permissions(&short, Permissions::from_mode(0o666)).map(|()| listener)
        };
        let listener = listen().cannot_at("listen in", directory.path())?;
        Ok(Some(Self { store, listener: Some(listener), serving: None, directory }))
    }

    /// On the host.
    pub(crate) fn socket(&self) -> PathBuf {
        self.directory.path().join(SOCKET)
    }

    pub(crate) fn serve(&mut self, owner: Arc<Owner>) -> Result<()> {
        let engine =
            Engine::new(Client::Sandbox, owner, self.store.clone(), self.directory.path())?;
        let listener = self.listener.take().expect("an engine is served once");
        let quota = Quota::watch(&engine)?;
        self.serving = Some((Arc::clone(&engine), Service::start(engine, listener)?, quota));
        Ok(())
    }

    /// Gives the digests of the images that containers ran.
    pub(crate) fn stop(mut self, warnings: &mut Vec<String>) -> Vec<String> {
        let (own, images) = self.end();
        warnings.extend(own.iter().map(|warning| format!("docker: {warning}")));
        images
    }

    fn end(&mut self) -> (Vec<String>, Vec<String>) {
        self.serving
            .take()
            .map(|(engine, service, quota)| {
                drop((service, quota));
                engine.end()
            })
            .unwrap_or_default()
    }
}

impl Drop for OwnEngine {
    fn drop(&mut self) {
        self.end();
    }
}
