//! Which grant a project's ssh remotes need. A denied look-up does not tell the port.

use super::config::Config;
use crate::policy::draft::Draft;
use crate::policy::explain::Grant;
use crate::policy::guards::remote_urls;
use crate::policy::hosts::{Destination, Network};
use crate::policy::ssh;

const SSH_PORT: u16 = 22;

pub(super) fn servers(draft: &Draft, config: &Config) -> Vec<Destination> {
    let remotes = remote_urls(draft).unwrap_or_default();
    remotes.iter().filter_map(|(_, url)| server(url, config)).collect()
}

/// Warns only if git could reach none of them, since a user may leave some out on purpose. Gives
/// whether it did.
pub(super) fn warn_if_unreachable(
    draft: &mut Draft,
    network: &Network,
    servers: &[Destination],
) -> bool {
    let is_granted =
        |to: &Destination| network.rule_for(to).is_some() || network.host_ports.contains(&to.port);
    let Some(first) = servers.first().filter(|_| !servers.iter().any(is_granted)) else {
        return false;
    };
    let grant = Grant::AllowHost(first.to_string());
    draft.warnings.push(format!(
        "git cannot reach its remote at {first}, since `--ssh-agent` allows no host. If you set that remote, pass {grant}"
    ));
    true
}

/// Where ssh would connect for one of git's URLs.
fn server(url: &str, config: &Config) -> Option<Destination> {
    let authority = ssh::authority(url)?.rsplit('@').next()?;
    let (alias, port) = match authority.rsplit_once(':') {
        Some((alias, port)) if !authority.ends_with(']') => (alias, Some(port)),
        _ => (authority, config.get(authority, "port")),
    };
    let host = config.get(alias, "hostname").unwrap_or("%h").replace("%h", alias);
    Destination::new(&host, port.map_or(Some(SSH_PORT), |port| port.parse().ok())?)
}

#[cfg(all(test, feature = "network"))]
mod tests {
    use super::*;

    #[test]
    fn only_an_ssh_url_has_a_server() {
        for (url, expected) in [
            ("git@a.test:me/app", Some("a.test:22")),
            ("a.test:app", Some("a.test:22")),
            ("ssh://git@a.test:2222/app", Some("a.test:2222")),
            ("ssh://[::1]/app", Some("[::1]:22")),
            ("https://a.test/app", None),
            ("../app:old", None),
            ("ssh://\u{1b}[2J/app", None),
        ] {
            let found = server(url, &Config::default()).map(|to| to.to_string());
            assert_eq!(found.as_deref(), expected, "{url}");
        }
    }
}
