//! A sandbox's own Docker engine. This is the one place where a sandbox calls up to `docker`.

#[cfg(feature = "cli")]
pub(super) use crate::docker::OwnEngine;

/// Resolving a policy has refused `docker` already.
#[cfg(not(feature = "cli"))]
pub(super) enum OwnEngine {}

#[cfg(not(feature = "cli"))]
impl OwnEngine {
    pub(super) fn listen(_: &crate::policy::Blueprint) -> crate::Result<Option<Self>> {
        Ok(None)
    }

    pub(super) fn socket(&self) -> std::path::PathBuf {
        match *self {}
    }

    pub(super) fn serve(&mut self, _: std::sync::Arc<super::Owner>) -> crate::Result<()> {
        match *self {}
    }

    pub(super) fn stop(self, _: &mut Vec<String>) -> Vec<String> {
        match self {}
    }
}
