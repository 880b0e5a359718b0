//! What to say when ssh may have failed, and ssh's `known_hosts`, which names the user's servers
//! and so needs a grant.

use std::ffi::OsString;

use super::draft::Draft;
use super::explain::Grant;
use super::guards::remote_urls;
use super::hosts::SshAdvice;
use super::{dotfiles, secrets};

const KNOWN_HOSTS: &str = ".ssh/known_hosts";
/// What ssh exits with when it fails itself.
const SSH_FAILED: i32 = 255;
/// What git exits with for any fatal error, that of ssh included.
const GIT_FAILED: i32 = 128;
/// git's commands that talk to a remote.
const TRANSFERS: [&str; 7] = ["clone", "fetch", "ls-remote", "pull", "push", "remote", "submodule"];

/// Links `known_hosts` whichever grant shows it, even one of the whole HOME, and ends the advice.
pub(super) fn add(draft: &mut Draft, advice: &mut SshAdvice) {
    let has_agent = draft.policy.ssh_agent == Some(true);
    let has_hosts = !draft.policy.allow_hosts.is_empty() || !draft.policy.host_ports.is_empty();
    if let Some(file) = draft.host.home.as_ref().map(|home| home.join(KNOWN_HOSTS))
        && has_hosts
        && let Ok(real) = file.canonicalize()
        && !dotfiles::link(draft, KNOWN_HOSTS.as_ref(), &real)
        && !has_agent
    {
        let grant = Grant::Ro(file.to_string_lossy().into());
        advice.if_connected.push(format!(
            "if ssh failed: it knows your servers only with {grant}, and logs in as `coldroom` unless given USER@HOST"
        ));
    }
    if !advice.if_connected.is_empty() {
        let settings = secrets::git_settings(draft.policy).into_iter();
        let rewritten = settings.filter(|(key, _)| key.ends_with(".insteadOf"));
        advice.over_https = rewritten.map(|(_, start)| start).collect();
        advice.remotes = remote_urls(draft).unwrap_or_default();
    }
}

/// The `[USER@]HOST[:PORT]` in one of git's URLs, if that is for ssh.
pub(super) fn authority(url: &str) -> Option<&str> {
    match url.split_once("://") {
        Some(("ssh" | "git+ssh" | "ssh+git", rest)) => rest.split('/').next(),
        Some(_) => None,
        None => Some(url.split_once(':').filter(|(start, _)| !start.contains('/'))?.0),
    }
}

impl SshAdvice {
    /// What to say after `command` has exited with `status`.
    pub(crate) fn after(&self, command: &[OsString], status: i32, was_refused: bool) -> &[String] {
        match status {
            GIT_FAILED if !self.is_git_over_ssh(command) => &[],
            GIT_FAILED | SSH_FAILED if was_refused => &self.if_refused,
            GIT_FAILED | SSH_FAILED => &self.if_connected,
            _ => &[],
        }
    }

    /// As far as its words tell. They may be a line for a shell.
    fn is_git_over_ssh(&self, command: &[OsString]) -> bool {
        let is_gap = |c: char| c.is_whitespace() || ";&|()'\"".contains(c);
        let words = command.iter().filter_map(|it| it.to_str()).flat_map(|it| it.split(is_gap));
        let words = Vec::from_iter(words.skip_while(|word| !TRANSFERS.contains(word)));
        let url_of = |word: &str| self.remotes.iter().rfind(|(name, _)| name == word);
        // Whatever has a colon after the remote is a refspec.
        let named = words.iter().find_map(|word| match url_of(word) {
            Some((_, url)) => Some(url.as_str()),
            None => (word.contains(':') && !word.starts_with('-')).then_some(*word),
        });
        let is_ssh = |url: &str| {
            authority(url).is_some() && !self.over_https.iter().any(|start| url.starts_with(start))
        };
        match named {
            Some(url) => is_ssh(url),
            None => !words.is_empty() && self.remotes.iter().any(|(_, url)| is_ssh(url)),
        }
    }
}
