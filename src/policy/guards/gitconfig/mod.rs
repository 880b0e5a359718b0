//! Reads git's configuration without running git, which a repository could make run anything.

mod conditions;
pub(crate) mod edits;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod syntax;

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use self::conditions::holds;
use self::syntax::parse_with_flags;
pub(super) use self::syntax::quote;
use crate::error::Context;
use crate::policy::host::Host;
use crate::text::printable;
use crate::{Error, Result};

const LARGEST: u64 = 8 << 20;
/// Git's own limit.
const DEEPEST_INCLUDE: usize = 10;
const MOST_FILES: usize = 200;

/// What matters here of some config files and all that they include.
#[derive(Debug, Clone, Default)]
pub(super) struct Settings {
    /// Every file that git may read, whatever the condition and whether or not it exists.
    pub(super) files: Vec<PathBuf>,
    /// Every `core.hooksPath` in them.
    pub(super) hooks: Vec<PathBuf>,
    pub(super) worktree: Option<PathBuf>,
    /// The settings that are in force, in the order in which git reads them.
    pub(super) entries: Vec<Setting>,
}

#[derive(Debug, Clone)]
pub(super) struct Setting {
    pub(super) key: String,
    pub(super) value: Vec<u8>,
    /// The file that holds it, unless it is from the environment.
    pub(super) file: Option<PathBuf>,
}

impl Setting {
    /// The value as it is written, for a setting that names a file.
    pub(super) fn path(&self) -> &Path {
        OsStr::from_bytes(&self.value).as_ref()
    }

    pub(super) fn is_true(&self) -> bool {
        is_true(&self.value)
    }
}

impl Settings {
    /// The system's settings, the user's and the environment's, for the repository `git_folder`.
    pub(super) fn of_user(host: &Host, git_folder: &Path) -> Result<Self> {
        let mut files = Vec::new();
        if !is_switched_on(host, "GIT_CONFIG_NOSYSTEM") {
            files.push(host.var("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".as_ref()).into());
        }
        match host.var("GIT_CONFIG_GLOBAL") {
            Some(file) => files.push(file.into()),
            None => {
                files.extend(user_file(host, "config"));
                files.extend(host.home.as_ref().map(|home| home.join(".gitconfig")));
            }
        }
        let mut settings = Self::default();
        for file in files {
            settings.read(host, &file, git_folder)?;
        }
        settings.read_environment(host);
        Ok(settings)
    }

    fn read_environment(&mut self, host: &Host) {
        let count = host.var("GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok());
        for number in 0..count.unwrap_or(0_usize) {
            let Some(key) = host.var(&format!("GIT_CONFIG_KEY_{number}")) else { return };
            let value = host.var(&format!("GIT_CONFIG_VALUE_{number}")).unwrap_or_default();
            let mut key = key.to_string_lossy().into_owned();
            let (Some(first), Some(last)) = (key.find('.'), key.rfind('.')) else { return };
            key[..first].make_ascii_lowercase();
            key[last..].make_ascii_lowercase();
            self.entries.push(Setting { key, value: value.as_bytes().to_vec(), file: None });
        }
    }

    /// The setting that counts for a key, which is the last.
    pub(super) fn get(&self, key: &str) -> Option<&Setting> {
        self.entries.iter().rfind(|setting| setting.key == key)
    }

    /// Adds a file, as git would read it for the repository `git_folder`.
    pub(super) fn read(&mut self, host: &Host, file: &Path, git_folder: &Path) -> Result<()> {
        self.include(host, file, Some(git_folder), 0)
    }

    /// With no `git_folder`, the file's condition does not hold.
    fn include(
        &mut self,
        host: &Host,
        file: &Path,
        git_folder: Option<&Path>,
        depth: usize,
    ) -> Result<()> {
        self.files.push(file.to_owned());
        if self.files.len() > MOST_FILES {
            let file = printable(file);
            return Err(Error::invalid(format!(
                "git's config includes over {MOST_FILES} files, such as {file}"
            )));
        }
        let folder = file.parent().unwrap_or(file);
        for (key, value) in parse_with_flags(&read_small(file)?.unwrap_or_default()) {
            if git_folder.is_some() {
                let value = value.clone().unwrap_or_else(|| b"true".to_vec());
                self.entries.push(Setting { key: key.clone(), value, file: Some(file.into()) });
            }
            let Some(value) = value else { continue };
            let path = || expand(host, OsStr::from_bytes(&value).as_ref());
            let condition =
                key.strip_prefix("includeif.").and_then(|key| key.strip_suffix(".path"));
            match key.as_str() {
                "core.hookspath" => self.hooks.push(path()),
                "core.worktree" if depth == 0 => self.worktree = Some(folder.join(path())),
                key if depth < DEEPEST_INCLUDE
                    && (key == "include.path" || condition.is_some()) =>
                {
                    let holds =
                        |git: &&Path| condition.is_none_or(|text| holds(host, text, folder, git));
                    self.include(host, &folder.join(path()), git_folder.filter(holds), depth + 1)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// A file in the user's `~/.config/git`.
pub(super) fn user_file(host: &Host, name: &str) -> Option<PathBuf> {
    let default = || host.home.as_ref().map(|home| home.join(".config"));
    let folder = host.var("XDG_CONFIG_HOME").map(PathBuf::from).or_else(default)?;
    Some(folder.join("git").join(name))
}

pub(super) fn is_switched_on(host: &Host, variable: &str) -> bool {
    host.var(variable).is_some_and(|value| is_true(value.as_bytes()))
}

fn is_true(value: &[u8]) -> bool {
    !["", "0", "false", "no", "off"].iter().any(|no| value.eq_ignore_ascii_case(no.as_bytes()))
}

pub(super) fn expand(host: &Host, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), &host.home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// The bytes of a regular file, or `None` where git would get none either.
pub(super) fn read_small(path: &Path) -> Result<Option<Vec<u8>>> {
    let open =
        || File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    // Only to open a device can have an effect, and files in /proc claim to be empty.
    let size = match path.metadata() {
        Ok(found) if found.is_file() => found.len(),
        _ => return Ok(None),
    };
    if size > LARGEST {
        return Err(Error::invalid(format!(
            "{} is larger than the limit of 8 MiB",
            printable(path)
        )));
    }
    let Ok(file) = open() else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(size).read_to_end(&mut bytes).cannot_at("read", path)?;
    Ok(Some(bytes))
}
