//! Refuses a secret that could not be sent, or that would be inside after all.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::ready::Setup;
use super::secret::fault_of;
use super::values::{DISTINCT, Values};
use super::{Secret, Secrets};
use crate::host_path::Folder;
use crate::policy::draft::Draft;
use crate::policy::host::Host;
use crate::policy::{Kind, Policy};
use crate::text::printable;
use crate::{Error, Result};

/// Where in HOME the clients of the ready names keep their tokens.
const LOGIN_FILES: [&str; 6] = [
    ".cargo/credentials.toml",
    ".config/gh/hosts.yml",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pypirc",
];
/// In bytes, of each granted file.
const MOST_SEARCHED: u64 = 1 << 20;

pub(super) fn check_variable(draft: &mut Draft, secret: &Secret) -> Result<()> {
    let name = &secret.name;
    let Some(value) = draft.host.env.get(OsStr::new(name)) else {
        if may_be_value(name, draft.host) {
            return Err(Error::invalid(
                "a secret's variable is not set, and its name looks like a value",
            )
            .with_help("write VARIABLE=HOST with no `$`, and export that variable"));
        }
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

/// Whether a name may have come from a slip such as `$TOKEN=HOST`, and so must not be shown.
fn may_be_value(name: &str, host: &Host) -> bool {
    let is_generated = |run: &str| {
        let has = |kind: fn(&u8) -> bool| run.as_bytes().iter().any(kind);
        let is_mixed = has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
        run.len() >= 16 || run.len() >= 10 && (has(u8::is_ascii_digit) || is_mixed)
    };
    name.split('_').any(is_generated) || host.env.values().any(|value| value == name)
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
pub(in crate::policy) fn check_left_outside(draft: &mut Draft) -> Result<()> {
    let values = Values::of(draft.policy, draft.host);
    if values.is_empty() {
        return Ok(());
    }
    for (variable, text) in &draft.env {
        if let Some(name) = values.found_in(text.as_bytes()) {
            return Err(Values::refusal(name, &format!("the variable {}", printable(variable))));
        }
    }
    for mount in draft.mounts.iter() {
        if let Kind::File { content } = &mount.kind
            && let Some(name) = values.found_in(content)
        {
            return Err(Values::refusal(name, &format!("the file {}", printable(&mount.target))));
        }
    }
    warn_of_granted_files(draft, &values);
    Ok(())
}

/// The user asked for these, so they only get a word. No folder is searched.
fn warn_of_granted_files(draft: &mut Draft, values: &Values) {
    let usual = draft.host.home.iter().flat_map(|home| LOGIN_FILES.map(|name| home.join(name)));
    let granted = draft.policy.ro.iter().chain(&draft.policy.rw).cloned();
    let files = BTreeSet::from_iter(granted.chain(usual).flat_map(|path| path.canonicalize()));
    for file in files.iter().filter(|file| file.is_file() && draft.mounts.shows_live(file)) {
        if let Some(name) = start_of(file).and_then(|text| values.found_in(&text)) {
            draft.warnings.push(format!(
                "the sandbox can read the value of the secret {name} in {}: do not grant that file, or --hide it",
                printable(file)
            ));
        }
    }
}

fn start_of(real: &Path) -> Option<Vec<u8>> {
    let folder = Folder::without_symlinks(real.parent()?).ok()?;
    let file = folder.read(real.file_name()?.as_ref()).ok()?;
    let mut bytes = Vec::new();
    file.take(MOST_SEARCHED).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
