//! What git needs to sign and push through the user's ssh-agent.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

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
const PROGRAM: &str = "gpg.ssh.program";
const SIGNERS: &str = "gpg.ssh.allowedsignersfile";

/// Returns whether git can sign inside.
pub(super) fn add_signing(
    draft: &mut Draft,
    config: &mut Config,
    user: &Settings,
    project: &Settings,
) -> Result<bool> {
    if sign_with_agent(draft, config, user, project)? {
        return Ok(true);
    }
    // A config of the user's that is granted applies inside, and would make every commit fail.
    let is_granted =
        |setting: &&Setting| setting.file.as_deref().is_some_and(|it| is_shown(draft, it));
    let switches =
        Vec::from_iter(SWITCHES.iter().filter_map(|key| user.get(key)).filter(is_granted));
    if !switches.is_empty() && is_key_granted(draft, user, project) {
        return Ok(true);
    }
    for setting in switches {
        config.set(&setting.key, "false");
    }
    Ok(false)
}

fn is_shown(draft: &Draft, path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| draft.mounts.shows_live(&real))
}

/// Whether the user may have granted the private key itself, or an agent's whole socket.
fn is_key_granted(draft: &Draft, user: &Settings, project: &Settings) -> bool {
    let in_force = |key| project.get(key).or(user.get(key));
    let key = if in_force("gpg.format").is_some_and(|format| format.value == b"ssh") {
        let named = in_force(KEY).map(|key| expand(draft.host, key.path()));
        let private = |path: PathBuf| match path.extension() {
            Some(ending) if ending == "pub" => path.with_extension(""),
            _ => path,
        };
        named.map(|path| private(draft.scope.workspace.join(path)))
    } else {
        let usual = || draft.host.home.as_ref().map(|home| home.join(".gnupg"));
        draft.host.var("GNUPGHOME").map(PathBuf::from).or_else(usual)
    };
    let has_agent = draft.policy.env.0.contains_key(OsStr::new("SSH_AUTH_SOCK"));
    has_agent || key.is_some_and(|key| is_shown(draft, &key))
}

fn sign_with_agent(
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
    if user.get(PROGRAM).is_some_and(|it| it.file.as_deref().is_some_and(|it| is_shown(draft, it)))
    {
        config.set(PROGRAM, "ssh-keygen");
    }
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

/// The names of the project's remotes, and where git fetches and pushes. A sandbox may have chosen these.
pub(in crate::policy) fn remote_urls(draft: &Draft) -> Result<Vec<(String, String)>> {
    let git_folder = git_folder(&draft.scope.workspace)?;
    let mut project = Settings::default();
    project.read(draft.host, &common_folder(&git_folder)?.join("config"), &git_folder)?;
    let remote = |setting: &Setting| {
        let (name, kind) = setting.key.strip_prefix("remote.")?.rsplit_once('.')?;
        let url = String::from_utf8_lossy(&setting.value);
        ["url", "pushurl"].contains(&kind).then(|| (name.to_owned(), url.into_owned()))
    };
    Ok(project.entries.iter().filter_map(remote).collect())
}
