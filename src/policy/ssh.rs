//! ssh checks a server against `~/.ssh/known_hosts`, and HOME is elsewhere inside.

use std::path::Path;

use super::draft::Draft;
use super::explain::Grant;
use super::{Access, HOME, Kind};

const KNOWN_HOSTS: &str = ".ssh/known_hosts";
/// What ssh exits with when it fails itself, and what git then does.
const FAILURES: [i32; 2] = [255, 128];

/// Links a granted file into the sandbox's HOME. It names the user's servers, so it needs a grant.
pub(super) fn add_known_hosts(draft: &mut Draft) {
    if draft.policy.allow_hosts.is_empty() && draft.policy.host_ports.is_empty() {
        return;
    }
    let Some(file) = draft.host.home.as_ref().map(|home| home.join(KNOWN_HOSTS)) else { return };
    let Ok(real) = file.canonicalize() else { return };
    let link = Path::new(HOME).join(KNOWN_HOSTS);
    match draft.mounts.views_of(&real).into_iter().next() {
        Some(to) if draft.is_vacant(&link) => {
            draft.mount(link, Kind::Link { to }, Access::Read, "where ssh looks for it");
        }
        Some(_) => {}
        None => {
            let grant = Grant::Ro(file.to_string_lossy().into());
            let hint = format!(
                "if ssh failed: it knows your servers only with {grant}, and logs in as `coldroom` unless given USER@HOST"
            );
            draft.hints.extend(FAILURES.map(|status| (status, hint.clone())));
        }
    }
}
