//! An image that a task has only the recipe of.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::build::Build;
use crate::error::Context;
use crate::image::{self, Image};
use crate::policy::Policy;
use crate::policy::units::HumanDuration;
use crate::store::Store;
use crate::text::printable;
use crate::{Error, Output, Result};

pub(super) const FILE: &str = "Dockerfile";

#[derive(Debug)]
pub(crate) struct Dockerfile {
    /// The directory that holds it, which is the build's context.
    dir: PathBuf,
    /// What the task asks for each RUN.
    pub(super) policy: Policy,
    /// The image's digest. Cells that need it meanwhile wait for the one build.
    built: Mutex<Option<String>>,
}

impl Dockerfile {
    /// Harbor builds with the public network, whatever the task's own mode.
    pub(super) fn new(dir: PathBuf, timeout: HumanDuration) -> Result<Self> {
        let policy = Policy::new().allow_host("*")?.timeout(timeout.0);
        Ok(Self { dir, policy, built: Mutex::default() })
    }

    /// Of `user`, a build gets the network, but no paths, variables or secrets: a layer could keep them.
    pub(in crate::eval) fn build(&self, store: &Store, user: &Policy) -> Result<Image> {
        let mut built = self.built.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(digest) = &*built {
            return image::open(store, digest);
        }
        let mut policy = self.policy.clone();
        policy.allow_hosts.extend(user.allow_hosts.iter().cloned());
        policy.host_ports = user.host_ports.clone();
        policy.without = user.without.clone();

        let temp = store.temp_dir()?;
        let log = temp.path().join("build.log");
        let output = Output::to(File::create(&log).cannot_at("create", &log)?);
        let image =
            Build::new(store, &self.dir).policy(policy).log(output).run().map_err(|cause| {
                let file = printable(self.dir.join(FILE));
                let said = crate::eval::trace::end_of_file(&log);
                Error::new(cause.kind(), format!("cannot build {file}: {cause}\n{said}").trim_end())
.with_help("a build has the `allow_hosts` and `host_ports` of `[sandbox]` in `-c FILE`")
            })?;
        *built = Some(image.details.digest.clone());
        Ok(image)
    }
}
