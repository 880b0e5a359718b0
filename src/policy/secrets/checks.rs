//! Refuses a secret that could not be sent, or that would be inside after all.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use memchr::memmem;

use super::ready::Setup;
use super::secret::fault_of;
use super::{Secret, Secrets};
use crate::policy::draft::Draft;
use crate::policy::{Kind, Policy};
use crate::text::printable;
use crate::{Error, Result};

/// A shorter value may be part of other text by chance.
const DISTINCT: usize = 8;

pub(super) fn check_variable(draft: &mut Draft, secret: &Secret) -> Result<()> {
    let name = &secret.name;
    let Some(value) = draft.host.env.get(OsStr::new(name)) else {
        return Err(Error::invalid(format!("the secret {name} is not set"))
            .with_help(format!("export {name} with its real value where you run Coldroom")));
    };
    if let Some(fault) = fault_of(value.as_bytes()) {
        return Err(Error::invalid(format!("the secret {name} {fault}")));
    }
    if value.to_string_lossy().parse().is_ok_and(|route| secret.routes.contains(&route)) {
        return Err(Error::invalid(format!("the secret {name} is given its own value as a host"))
            .with_help(format!("write {name}=HOST, and leave the value in the variable")));
    }
    if ["PATH", "HOME", "PWD", "USER", "SHELL"].contains(&name.as_str()) {
        return Err(Error::invalid(format!("{name} cannot be a secret: programs inside need it")));
    }
    if value.len() < DISTINCT {
        draft.warnings.push(format!(
            "the secret {name} is so short that other text in its host's answers may be masked too"
        ));
    }
    Ok(())
}

/// Refuses an `env` that names a variable which is to hold a placeholder.
pub(super) fn check_names(policy: &Policy, setup: &Setup) -> Result<()> {
    for (name, value) in &setup.variables {
        let is_placeholder = setup.secrets.iter().any(|secret| secret.placeholder == *value);
        if is_placeholder && policy.env.0.contains_key(OsStr::new(name)) {
            return Err(Error::invalid(format!(
                "{name} is given both by `--secret` and by `--env`"
            ))
            .with_help("leave it out of `--env`: the secret sets it to a placeholder"));
        }
    }
    Ok(())
}

/// Inside, both names lead to one listener.
pub(super) fn check_loopback(secrets: &Secrets) -> Result<()> {
    let all = secrets.on_loopback();
    match all.iter().find(|to| all.iter().any(|other| other.port == to.port && other != *to)) {
        Some(to) => Err(Error::invalid(format!(
            "secrets name port {} of both localhost and 127.0.0.1",
            to.port
        ))
        .with_help("use one of the two names")),
        None => Ok(()),
    }
}

/// Looks for each secret's value in the sandbox's variables and generated files, once they are final.
pub(in crate::policy) fn check_left_outside(draft: &Draft) -> Result<()> {
    for rule in &draft.policy.secrets {
        let name = &rule.variable;
        let Some(value) = draft.host.var(name).map(OsStr::as_bytes) else { continue };
        let is_in = |text: &[u8]| {
            text == value || (value.len() >= DISTINCT && memmem::find(text, value).is_some())
        };
        let variable = draft.env.iter().find(|(_, text)| is_in(text.as_bytes()));
        let file = (draft.mounts.iter())
            .find(|mount| matches!(&mount.kind, Kind::File { content } if is_in(content)));
        let place = match (variable, file) {
            (Some((other, _)), _) => format!("the variable {}", printable(other)),
            (None, Some(mount)) => format!("the file {}", printable(&mount.target)),
            (None, None) => continue,
        };
        return Err(Error::refused(format!(
            "the value of the secret {name} would be inside, in {place}"
        ))
        .with_help("take it out of there, or make that a secret too"));
    }
    Ok(())
}
