//! Which changes to a repository's config a command may make: upstreams and new remotes.
//!
//! Two checks must both pass. Every new line is so plain that all parsers read it alike, and what
//! the file then says differs only in settings that name no program.

use std::collections::{BTreeMap, BTreeSet};

use super::syntax::parse_with_flags;
use crate::text::printable;

type Value = Option<Vec<u8>>;
/// The settings of one branch or remote.
type Section = Vec<(String, Value)>;

/// A change that a command asks for.
pub(crate) struct Edit<'a> {
    pub(crate) old: &'a [u8],
    pub(crate) new: &'a [u8],
    /// The remotes that this run added, which it may also change and remove.
    pub(crate) own_remotes: &'a Remotes,
    /// Whether a path names a repository whose hooks and config no command can write.
    pub(crate) is_guarded_repository: &'a dyn Fn(&str) -> bool,
}

/// Each remote's URL, by its name.
pub(crate) type Remotes = BTreeMap<String, String>;

/// The setting that may not be changed so, if one is to blame.
#[derive(Debug, PartialEq)]
pub(crate) struct Refusal(Option<String>);

impl Refusal {
    fn of(key: impl Into<String>) -> Self {
        Self(Some(key.into()))
    }

    pub(crate) fn rule(&self) -> String {
        let what = self.0.as_ref().map_or("it".into(), printable);
        format!("a command may save upstreams and new remotes, but not change {what} like that")
    }
}

#[derive(Default)]
struct Config {
    branches: BTreeMap<String, Section>,
    remotes: BTreeMap<String, Section>,
    rest: Section,
}

impl Config {
    fn parse(text: &[u8]) -> Self {
        let mut config = Self::default();
        for (key, value) in parse_with_flags(text) {
            let parts = key.split_once('.').and_then(|(section, rest)| {
                let (name, key) = rest.rsplit_once('.')?;
                Some((section, name.to_owned(), key.to_owned()))
            });
            match parts {
                Some(("branch", name, key)) => {
                    config.branches.entry(name).or_default().push((key, value));
                }
                Some(("remote", name, key)) => {
                    config.remotes.entry(name).or_default().push((key, value));
                }
                // Git LFS writes this at its first use.
                _ if key == "lfs.repositoryformatversion" && text_of(&value) == "0" => {}
                _ => config.rest.push((key, value)),
            }
        }
        config
    }

    fn url(&self, remote: &str) -> Option<&str> {
        let url = self.remotes.get(remote)?.iter().find(|(key, _)| key == "url");
        url.map(|(_, value)| text_of(value))
    }
}

impl Edit<'_> {
    /// Returns the remotes that are the run's own afterwards.
    pub(crate) fn check(&self) -> Result<Remotes, Refusal> {
        let old = Config::parse(self.old);
        let new = Config::parse(self.new);
        if old.rest != new.rest {
            let added = new.rest.iter().filter(|entry| !old.rest.contains(entry));
            let removed = old.rest.iter().filter(|entry| !new.rest.contains(entry));
            return Err(Refusal(added.chain(removed).next().map(|(key, _)| key.clone())));
        }
        let own = self.check_remotes(&old, &new)?;
        check_branches(&old, &new)?;
        let known: BTreeSet<&[u8]> = lines(self.old).collect();
        let is_plain = |line| known.contains(line) || str::from_utf8(line).is_ok_and(is_plain_line);
        if lines(self.new).all(is_plain) { Ok(own) } else { Err(Refusal(None)) }
    }

    fn check_remotes(&self, old: &Config, new: &Config) -> Result<Remotes, Refusal> {
        let mut own = Remotes::new();
        for name in BTreeSet::from_iter(old.remotes.keys().chain(new.remotes.keys())) {
            let before = old.remotes.get(name).map_or(&[][..], Vec::as_slice);
            let after = new.remotes.get(name).map_or(&[][..], Vec::as_slice);
            let is_own = before.is_empty() || self.own_remotes.contains_key(name);
            if is_own && let Some(url) = new.url(name) {
                own.insert(name.clone(), url.to_owned());
            }
            if before == after || is_own && after.is_empty() {
                continue;
            }
            let refusal = |key: &str| Refusal::of(format!("remote.{name}.{key}"));
            let fixed = |section: &[(String, Value)]| -> Section {
                section.iter().filter(|(key, _)| key != "fetch").cloned().collect()
            };
            // Without a URL, git takes the remote's name for a path. With two, it pushes to both.
            let urls = after.iter().filter(|(key, _)| key == "url").count();
            if urls == 0 || if is_own { urls > 1 } else { fixed(before) != fixed(after) } {
                return Err(refusal("url"));
            }
            for (key, value) in after.iter().filter(|entry| !before.contains(entry)) {
                let value = text_of(value);
                let is_allowed = match key.as_str() {
                    "url" => is_network_url(value) || (self.is_guarded_repository)(path_of(value)),
                    "fetch" => fetches_to_own_refs(name, value),
                    "tagopt" => matches!(value, "--tags" | "--no-tags"),
                    _ => false,
                };
                if !is_allowed {
                    return Err(refusal(key));
                }
            }
        }
        Ok(own)
    }
}

fn check_branches(old: &Config, new: &Config) -> Result<(), Refusal> {
    // `git branch -m` and `-c` take a branch's settings along, whatever they are.
    let known: BTreeSet<&(String, Value)> = old.branches.values().flatten().collect();
    for (name, section) in &new.branches {
        for entry in section {
            let (key, value) = (entry.0.as_str(), text_of(&entry.1));
            // Git takes a name that is no remote's for a path, where a command could put hooks.
            let is_left_dangling = old.url(value).is_some() && new.url(value).is_none();
            let is_allowed = match key {
                "remote" | "pushremote" if is_left_dangling => false,
                _ if known.contains(entry) => true,
                "remote" | "pushremote" => value == "." || new.url(value).is_some(),
                "merge" => value.starts_with("refs/"),
                "rebase" => matches!(value, "true" | "false" | "merges"),
                _ => false,
            };
            if !is_allowed {
                return Err(Refusal::of(format!("branch.{name}.{key}")));
            }
        }
    }
    Ok(())
}

fn text_of(value: &Value) -> &str {
    value.as_deref().and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

/// Whether a line is as git writes it, with nothing in it that could start another setting.
fn is_plain_line(line: &str) -> bool {
    let is_word = |word: &str| !word.contains(|c: char| c.is_control() || " \\\"[]=".contains(c));
    let is_quoted = |text: &str| {
        text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).is_some_and(is_word)
    };
    if let Some(header) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let name = header.strip_prefix("branch ").or_else(|| header.strip_prefix("remote "));
        return header == "lfs" || name.is_some_and(is_quoted);
    }
    match line.strip_prefix('\t').and_then(|setting| setting.split_once(" = ")) {
        Some((key, value)) => {
            key.starts_with(|c: char| c.is_ascii_alphabetic())
                && key.chars().all(|c| c.is_ascii_alphanumeric())
                && (is_word(value) || is_quoted(value))
        }
        None => line.is_empty(),
    }
}

/// Any other scheme, and `helper::`, make git run a program. So may a name that ssh takes for an option.
fn is_network_url(url: &str) -> bool {
    let parts = match url.split_once("://") {
        Some(("https" | "http" | "ssh" | "git", rest)) => rest.split_once('/'),
        Some(_) => None,
        None => url.split_once(':'),
    };
    let Some((server, path)) = parts else { return false };
    let holds_only = |text: &str, signs: &str| {
        text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
    };
    server.split('@').all(|part| part.starts_with(|c: char| c.is_ascii_alphanumeric()))
        && holds_only(server, ".-_@:")
        && holds_only(&path.replace("%20", ""), "/.-_~+@")
        && !path.starts_with('-')
}

/// Git decodes `%` in a URL, so only one without any is taken for its path.
fn path_of(url: &str) -> &str {
    url.strip_prefix("file://")
        .filter(|path| path.starts_with('/') && !path.contains('%'))
        .unwrap_or(url)
}

/// Otherwise a fetch on the host could move the user's branches.
fn fetches_to_own_refs(remote: &str, refspec: &str) -> bool {
    let Some((_, destination)) = refspec.split_once(':') else { return false };
    destination.starts_with(&format!("refs/remotes/{remote}/")) && !destination.contains(':')
}

#[cfg(test)]
mod tests;
