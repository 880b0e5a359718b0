//! What git needs to sign and push through the user's ssh-agent.

use std::path::Path;

use super::paths::could_be_planted;
use super::{Config, git_folder};
use crate::Result;
use crate::policy::HOME;
use crate::policy::draft::Draft;
use crate::policy::guards::gitconfig::{Setting, Settings, expand};
use crate::policy::guards::repository::common_folder;
use crate::policy::ssh_agent::public::{Excerpt, up_to_key};
use crate::text::printable;

const SWITCHES: [&str; 4] =
    ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign"];
const KEY: &str = "user.signingkey";
const KEY_COMMAND: &str = "gpg.ssh.defaultkeycommand";
const SIGNERS: &str = "gpg.ssh.allowedsignersfile";

/// Returns whether git can sign inside.
pub(super) fn add_signing(
    draft: &mut Draft,
    config: &mut Config,
    user: &Settings,
    project: &Settings,
) -> Result<bool> {
    let in_force = |key| project.get(key).or(user.get(key));
    let is_ssh = in_force("gpg.format").is_some_and(|format| format.value == b"ssh");
    if draft.policy.ssh_agent != Some(true) || !is_ssh {
        return Ok(false);
    }
    config.set("gpg.format", "ssh");
    if let Some(setting) = user.get(SIGNERS).filter(|it| !could_be_planted(draft, it))
        && let Some(signers) = Excerpt::key_list(draft, &expand(draft.host, setting.path()))?
    {
        let inside = Path::new("/coldroom/ssh/allowed_signers");
        signers.place(draft, inside);
        config.set_path(SIGNERS, inside);
    }
    let has_key = match in_force(KEY) {
        Some(key) => add_key(draft, config, key, project.get(KEY).is_some())?,
        // Any other command is a program of the host's, and may hold a credential.
        None if in_force(KEY_COMMAND).is_some_and(|command| command.value == b"ssh-add -L") => {
            config.set(KEY_COMMAND, "ssh-add -L");
            true
        }
        None => false,
    };
    for setting in SWITCHES.iter().filter_map(|key| user.get(key)).filter(|_| has_key) {
        config.set(&setting.key, &setting.value);
    }
    Ok(has_key)
}

fn add_key(
    draft: &mut Draft,
    config: &mut Config,
    setting: &Setting,
    is_projects: bool,
) -> Result<bool> {
    let value = String::from_utf8_lossy(&setting.value);
    if let Some(literal) = up_to_key(value.strip_prefix("key::").unwrap_or(&value)) {
        config.set(KEY, format!("key::{}", literal.trim_end()));
        return Ok(true);
    }
    let path = draft.scope.workspace.join(expand(draft.host, setting.path()));
    let Some(key) = Excerpt::key(draft, &path)? else {
        if path.starts_with(&draft.scope.workspace) && path.is_file() {
            config.set_path(KEY, &draft.inside(&path));
            return Ok(true);
        }
        draft.warnings.push(format!(
            "git cannot sign, since `{KEY}` leads to no public key. If you set that, put one at {}",
            printable(path.with_extension("pub"))
        ));
        return Ok(false);
    };
    // The project's own setting wins inside too, so the key goes where that says.
    let inside = match setting.path().strip_prefix("~") {
        _ if !is_projects => "/coldroom/ssh/signing_key.pub".into(),
        Ok(rest) => Path::new(HOME).join(rest),
        Err(_) => path,
    };
    if inside.iter().any(|part| part == "..") {
        return Ok(false);
    }
    key.place(draft, &inside);
    config.set_path(KEY, &inside);
    Ok(true)
}

/// Where the project's git fetches and pushes. A sandbox may have chosen these.
pub(in crate::policy) fn remote_urls(draft: &Draft) -> Result<Vec<String>> {
    let git_folder = git_folder(&draft.scope.workspace)?;
    let mut project = Settings::default();
    project.read(draft.host, &common_folder(&git_folder)?.join("config"), &git_folder)?;
    let is_url = |setting: &&Setting| {
        let key = &setting.key;
        key.starts_with("remote.") && (key.ends_with(".url") || key.ends_with(".pushurl"))
    };
    let urls = project.entries.iter().filter(is_url);
    Ok(urls.map(|url| String::from_utf8_lossy(&url.value).into()).collect())
}
