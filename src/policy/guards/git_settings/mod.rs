//! The sandbox's `~/.gitconfig`: those of the user's settings that decide what is committed.
//!
//! Settings are copied by name, so that one which may hold a credential never is.

mod drivers;
mod paths;
mod ssh;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(in crate::policy) use self::ssh::remote_urls;
use super::gitconfig::{Settings, quote};
use super::repository::{common_folder, nearest_entry, own_folder};
use super::scan::PostRunScan;
use crate::Result;
use crate::policy::draft::Draft;
use crate::policy::host::Host;
use crate::policy::{HOME, secrets};

/// One key to a line, in lower case.
const COPIED: &str = include_str!("../../../../policies/git-settings.txt");

/// A config file that is being written.
#[derive(Default)]
struct Config(Vec<u8>);

impl Config {
    fn set(&mut self, key: &str, value: impl AsRef<[u8]>) {
        let (section, rest) = key.split_once('.').expect("only whole keys are copied");
        self.0.extend(format!("[{section}").bytes());
        let name = match rest.rsplit_once('.') {
            Some((subsection, name)) => {
                self.0.push(b' ');
                self.0.extend(quote(subsection.as_bytes()));
                name
            }
            None => rest,
        };
        self.0.extend(format!("]\n\t{name} = ").bytes());
        self.0.extend(quote(value.as_ref()));
        self.0.push(b'\n');
    }

    fn set_path(&mut self, key: &str, path: &Path) {
        self.set(key, path.as_os_str().as_bytes());
    }
}

/// Gives the sandbox its config, and returns the user's own with every file that it is made of.
pub(super) fn add(draft: &mut Draft, is_live: bool, scan: &mut PostRunScan) -> Result<Settings> {
    let host = draft.host;
    let workspace = &draft.scope.workspace;
    let git_folder = git_folder(workspace)?;
    let mut user = Settings::of_user(host, &git_folder)?;
    let can_commit = is_live && draft.role.writes_project();
    let mut project = Settings::default();
    if can_commit && draft.mounts.shows_live(&git_folder) {
        project.read(host, &common_folder(&git_folder)?.join("config"), &git_folder)?;
    }

    let mut config = Config::default();
    set_identity(&mut config, host, &user);
    let is_key = |line: &&str| !line.is_empty() && !line.starts_with('#');
    let copied: Vec<&str> = COPIED.lines().filter(is_key).collect();
    for setting in &user.entries {
        if copied.contains(&setting.key.as_str()) {
            config.set(&setting.key, &setting.value);
        }
    }
    drivers::add(&mut config, &user, &project);
    let can_sign = ssh::add_signing(draft, &mut config, &user, &project)?;
    let lists = paths::add_lists(draft, &mut config, &user)?;
    user.files.extend(lists);
    paths::check_project(draft, &project);
    let unseen_hooks = paths::add_hooks(draft, &mut config, &user);
    if can_commit {
        paths::add_lfs_storage(draft, &mut config, &user, &project);
        paths::hint_at_unseen_remotes(draft, &project);
        warn_of_lfs_without_hook(scan, &common_folder(&git_folder)?, &user, &project);
        warn_of_submodules(scan, workspace, &git_folder, &user, &project);
        warn_after_a_commit(scan, git_folder, &user, &project, unseen_hooks, can_sign);
    } else if is_live {
        // Even for `git status`, LFS writes to its storage, which is read-only here.
        config.set_path("lfs.storage", &Path::new(HOME).join(".git-lfs"));
    }
    for (key, value) in secrets::git_settings(draft.policy) {
        config.set(&key, value);
    }
    config.0.extend(include_bytes!("../../../../policies/gitconfig"));

    let path = Path::new(HOME).join(".gitconfig");
    if draft.mounts.get(&path).is_none() {
        draft.file(path, config.0, "your settings for git");
    }
    Ok(user)
}

fn git_folder(workspace: &Path) -> Result<PathBuf> {
    let entry = nearest_entry(workspace).unwrap_or_else(|| workspace.join(".git"));
    Ok(own_folder(&entry)?.map_or(entry, |own| own.real))
}

fn set_identity(config: &mut Config, host: &Host, user: &Settings) {
    let variable = |name: &str| host.var(name).map(OsStr::as_bytes);
    let setting = |key: &str| user.get(key).map(|setting| setting.value.as_slice());
    let email = variable("EMAIL").unwrap_or(b"coldroom@localhost");
    for (part, default) in [("name", b"Coldroom".as_slice()), ("email", email)] {
        let key = format!("user.{part}");
        let author = variable(&format!("GIT_AUTHOR_{}", part.to_uppercase()));
        config.set(&key, author.or(setting(&key)).unwrap_or(default));
        for person in ["author", "committer"] {
            let key = format!("{person}.{part}");
            let name = format!("GIT_{person}_{part}").to_uppercase();
            if let Some(value) = variable(&name).or(setting(&key)) {
                config.set(&key, value);
            }
        }
    }
}

/// Git LFS installs the hook that uploads its files when it is first used, and inside it cannot.
fn warn_of_lfs_without_hook(
    scan: &mut PostRunScan,
    common: &Path,
    user: &Settings,
    project: &Settings,
) {
    let is_set = |key| project.get(key).or(user.get(key)).is_some();
    let has_lfs = is_set("filter.lfs.clean") || is_set("filter.lfs.process");
    if has_lfs && !is_set("core.hookspath") && !common.join("hooks/pre-push").exists() {
        scan.warn_if_filled(
            common.join("lfs/objects"),
            "git-lfs has no pre-push hook here, so a push leaves out the files' content: run `git lfs update` on the host, and `git lfs push --all REMOTE` if you have pushed".into(),
        );
    }
}

/// To move a submodule, git writes its `.git` file and its config, which are protected.
fn warn_of_submodules(
    scan: &mut PostRunScan,
    workspace: &Path,
    git_folder: &Path,
    user: &Settings,
    project: &Settings,
) {
    const KEY: &str = "submodule.recurse";
    let recurses = project.get(KEY).or(user.get(KEY)).is_some_and(|setting| setting.is_true());
    if recurses && workspace.join(".gitmodules").exists() {
        let warning = format!(
            "`{KEY}` has no effect inside, so submodules did not follow the branch: run `git submodule update` on the host"
        );
        scan.warn_if_written(git_folder.join("HEAD"), vec![warning]);
    }
}

/// Most runs commit nothing, so these wait until git has written a commit's message.
fn warn_after_a_commit(
    scan: &mut PostRunScan,
    git_folder: PathBuf,
    user: &Settings,
    project: &Settings,
    unseen_hooks: Option<String>,
    can_sign: bool,
) {
    let mut warnings = Vec::new();
    let is_signing = user.get("commit.gpgsign").is_some_and(|setting| setting.is_true());
    if is_signing && !can_sign && project.get("commit.gpgsign").is_none() {
        warnings.push(
            "commits made inside are not signed, since your key is not there: `git rebase --force-rebase BASE` on the host signs them".into(),
        );
    }
    if project.get("core.hookspath").is_none() {
        warnings.extend(unseen_hooks);
    }
    if !warnings.is_empty() {
        scan.warn_if_written(git_folder.join("COMMIT_EDITMSG"), warnings);
    }
}
