//! ssh checks a server against `~/.ssh/known_hosts`. That names the user's servers, so it needs a grant.

use super::dotfiles;
use super::draft::Draft;
use super::explain::Grant;

const KNOWN_HOSTS: &str = ".ssh/known_hosts";
/// What ssh exits with when it fails itself, and what git then does.
const FAILURES: [i32; 2] = [255, 128];

/// Links the file whichever grant shows it, even one of the whole HOME, or else says how to grant it.
pub(super) fn add_known_hosts(draft: &mut Draft) {
    if draft.policy.allow_hosts.is_empty() && draft.policy.host_ports.is_empty() {
        return;
    }
    let Some(file) = draft.host.home.as_ref().map(|home| home.join(KNOWN_HOSTS)) else { return };
    let Ok(real) = file.canonicalize() else { return };
    if !dotfiles::link(draft, KNOWN_HOSTS.as_ref(), &real) {
        let grant = Grant::Ro(file.to_string_lossy().into());
        let hint = format!(
            "if ssh failed: it knows your servers only with {grant}, and logs in as `coldroom` unless given USER@HOST"
        );
        draft.hints.extend(FAILURES.map(|status| (status, hint.clone())));
    }
}
