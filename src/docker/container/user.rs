//! Who a container's command is.

use coldroom_jail::{Groups, Ownership};

use super::Machine;
use super::settings::Settings;
use crate::docker::engine::Engine;
use crate::docker::refusal::{Answer, Refusal};
use crate::policy::blueprint::Account;

const ONE_ID: &str = "containers have only uid 0 here. For real users, get 65,535 ids in \
    /etc/subuid and /etc/subgid, and install `newuidmap` (the `uidmap` package)";

/// Looks up the user of an exec, or else the container's, in the machine's present files.
pub(super) fn find(
    engine: &Engine,
    machine: &Machine,
    settings: &Settings,
    of_exec: Option<&str>,
) -> Answer<Account> {
    let (users, groups) =
        machine.act(|files| (files.text("/etc/passwd"), files.text("/etc/group")))?;
    let wanted = of_exec.or(settings.user.as_deref()).unwrap_or("0");
    let mut account = Account::find(wanted, &users, &groups).map_err(|_| {
        // Clients look for these words.
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        Refusal::invalid(match Account::find(user, &users, &groups) {
            Ok(_) => format!("unable to find group {group}: no matching entries in group file"),
            Err(_) => format!("unable to find user {user}: no matching entries in passwd file"),
        })
    })?;
    for group in &settings.groups {
        let joined = Account::find(&format!("0:{group}"), &users, &groups);
        account.groups.push(
            joined.map_err(|_| Refusal::invalid(format!("unable to find group {group}")))?.gid,
        );
    }
    let is_in_range = account.groups.iter().chain([&account.uid]).all(|id| *id < Ownership::IDS);
    if !engine.has_one_id && (!is_in_range || account.groups.len() > Groups::MOST) {
        return Err(Refusal::invalid(format!(
            "the user {wanted} has an id above 65535, or more than {} groups",
            Groups::MOST
        )));
    }
    // An image's own user is emulated, as in any machine.
    if engine.has_one_id && account.uid != 0 && (of_exec.is_some() || settings.has_given_user) {
        let mut notes = engine.notes();
        notes.lacks(&format!("the user {wanted}"), ONE_ID)?;
        notes.warnings.iter().for_each(|warning| engine.warn(warning));
    }
    Ok(account)
}

impl Machine {
    /// The container's own user.
    pub(in crate::docker) fn user(&self, engine: &Engine, settings: &Settings) -> Answer<Account> {
        find(engine, self, settings, None)
    }
}
