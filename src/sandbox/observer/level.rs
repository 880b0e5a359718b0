//! How much can be audited on this host.

use crate::policy::{Audit, Blueprint, Layer, Policy};
use crate::{Error, ErrorKind, Result};

const TAKEN: &str = "another program holds the one seccomp listener that a process can have, as \
    WSL2 does with mirrored networking";

/// Without a listener the default level gives way, and one that `policy` names is an error.
pub(crate) fn fit_audit_to_host(blueprint: &mut Blueprint, policy: &Policy) -> Result<()> {
    let needs_listener = blueprint.audit != Audit::Off && blueprint.has(Layer::Seccomp);
    if !needs_listener || !coldroom_jail::is_listener_taken() {
        return Ok(());
    }
    if policy.audit.is_some() {
        let message = format!("system calls cannot be audited: {TAKEN}");
        return Err(Error::new(ErrorKind::Unsupported, message).with_help(
            "leave out `--audit`, `--fail-on-violation` and `--learn`, or run Coldroom outside that \
             program: on WSL2, set `networkingMode=nat` in .wslconfig and run `wsl --shutdown`",
        ));
    }
    blueprint.audit = Audit::Off;
    blueprint.warnings.push(format!(
        "system calls are not audited: {TAKEN}. What is denied still fails, but is not recorded, \
         and `openat2` and `chmod g+s` fail too. `--audit off` silences this"
    ));
    Ok(())
}
