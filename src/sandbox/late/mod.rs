//! Grants more to a sandbox that is running.
//!
//! First comes all that can be refused, then the journal's record, and only then the grant itself.
//! So a refusal grants nothing, and nothing is granted off the record.

mod account;
mod trees;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use coldroom_jail::{Channel, Namespaces};

pub use self::account::LateGrant;
use self::trees::Trees;
use super::guard::LateWatch;
use super::network::NetworkServices;
use super::prepared::PreparedSandbox;
use crate::audit::timeline::Event;
use crate::audit::{Log, Time, Timeline};
use crate::error::Context;
use crate::policy::late::Widening;
use crate::policy::{Blueprint, Current, Policy, RunSpec};
use crate::{Error, ErrorKind, Result};

/// The parts of a running sandbox that a grant adds to.
pub(super) struct Extent {
    pub(super) blueprint: Current<Blueprint>,
    pub(super) network: NetworkServices,
    /// Only if the sandbox can be granted more.
    pub(super) namespaces: Option<Namespaces>,
    pub(super) watches: Vec<LateWatch>,
    pub(super) granted: Vec<LateGrant>,
    /// Those of `granted`, which count when the next one is checked.
    pub(super) paths: Vec<PathBuf>,
}

/// The sandbox takes the extent when it ends.
pub(super) type SharedExtent = Mutex<Option<Extent>>;

pub(super) fn lock(extent: &SharedExtent) -> MutexGuard<'_, Option<Extent>> {
    extent.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Grants more to one sandbox, from any thread. It does not keep the sandbox up.
pub(crate) struct Grantor {
    pub(super) extent: Weak<SharedExtent>,
    pub(super) init: Arc<Channel>,
    pub(super) start: PreparedSandbox,
    pub(super) spec: RunSpec,
    pub(super) log: Option<Log>,
    pub(super) timeline: Timeline,
}

impl Grantor {
    pub(crate) fn allow(&self, policy: Policy) -> Result<LateGrant> {
        let grant = policy.into_late_grant()?;
        let ended = || Error::new(ErrorKind::NotFound, "the sandbox has ended");
        let extent = self.extent.upgrade().ok_or_else(ended)?;
        let mut extent = lock(&extent);
        let Extent { blueprint, network, namespaces, watches, granted, paths } =
            extent.as_mut().ok_or_else(ended)?;
        let namespaces = namespaces.as_ref().ok_or_else(ended)?;

        let Widening { blueprint: next, additions, warnings } =
            self.decide(&blueprint.get(), paths, &grant)?;
        let ports = network.prepare_more(&next.network)?;
        let trees = Trees::prepare(namespaces, &additions)?;
        let account = LateGrant {
            time: Time::now(),
            ro: grant.ro.iter().map(|path| path.display().to_string()).collect(),
            allow_hosts: grant.allow_hosts.iter().map(ToString::to_string).collect(),
            host_ports: grant.host_ports.clone(),
            published: ports.published_for(&grant.publish),
            warnings,
        };
        if let Some(log) = &self.log {
            log.grant(serde_json::to_value(&account).cannot("record the grant")?)?;
        }
        self.timeline.note(Event::Grant { grants: account.as_flags() });
        granted.push(account.clone());
        paths.extend(grant.ro);
        blueprint.set(next);
        let applied = trees.attach(&self.init, watches).and_then(|()| network.serve_more(ports));
        applied
            .map_err(|error| error.with_help("the grant is on record, and part of it may hold"))?;
        Ok(account)
    }

    fn decide(&self, now: &Blueprint, earlier: &[PathBuf], grant: &Policy) -> Result<Widening> {
        let mut widening = Widening::of(now);
        widening.add_network(grant, &self.start.network)?;
        if !grant.ro.is_empty() {
            let model = self.start.resolve_again(&self.spec.with_late_paths(earlier, &grant.ro))?;
            widening.add_paths(&grant.ro, &model)?;
        }
        let is_first = now.network.listening_ports().is_empty() && !grant.allow_hosts.is_empty();
        if is_first && has_own_authorities() {
            widening.warnings.push(
                "the sandbox started with no network, so it lacks the certificate authorities \
                 that your SSL_CERT_FILE names"
                    .into(),
            );
        }
        Ok(widening)
    }

    /// The directory of the run that records this sandbox. If it has none yet, it gets one.
    pub(crate) fn run(&self) -> Result<PathBuf> {
        self.log.as_ref().ok_or_else(|| Error::failed("no run records this sandbox"))?.run()
    }
}

/// Those in /etc are the system's, which every sandbox has.
fn has_own_authorities() -> bool {
    let file = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    file.is_some_and(|file| file.is_file() && !file.starts_with("/etc"))
}
