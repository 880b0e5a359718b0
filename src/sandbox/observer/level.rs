//! How much can be audited on this host.

use crate::policy::{Audit, Blueprint, Layer, Policy, Trace};
use crate::{Error, ErrorKind, Result};

const TAKEN: &str = "another program holds the one seccomp listener that a process can have, as \
    WSL2 does with mirrored networking";

/// Without a listener the defaults give way, and what `policy` names is an error.
pub(crate) fn fit_audit_to_host(blueprint: &mut Blueprint, policy: &Policy) -> Result<()> {
    let is_trace_named = policy.trace == Some(true);
    if is_trace_named && !blueprint.has(Layer::Seccomp) {
        return Err(Error::invalid("programs cannot be traced without seccomp")
            .with_help("leave out `--trace` or `--without seccomp`"));
    }
    let is_observed = blueprint.audit != Audit::Off || is_trace_named;
    if !is_observed || !blueprint.has(Layer::Seccomp) || !coldroom_jail::is_listener_taken() {
        return Ok(());
    }
    if policy.audit.is_some() || is_trace_named {
        let message = format!("system calls cannot be audited: {TAKEN}");
        return Err(Error::new(ErrorKind::Unsupported, message).with_help(
            "leave out `--audit`, `--trace`, `--fail-on-violation` and `--learn`, or run Coldroom \
             outside that program: on WSL2, set `networkingMode=nat` in .wslconfig and run `wsl --shutdown`",
        ));
    }
    blueprint.audit = Audit::Off;
    blueprint.warnings.push(format!(
        "system calls are not audited: {TAKEN}. What is denied still fails, but is not recorded, \
         and `openat2` and `chmod g+s` fail too. `--audit off` silences this"
    ));
    if blueprint.trace == Trace::Full {
        blueprint.trace = Trace::Network;
        blueprint.warnings.push("for the same reason, the timeline has no programs".into());
    }
    Ok(())
}
