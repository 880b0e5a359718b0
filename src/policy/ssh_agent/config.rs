//! The sandbox's `~/.ssh`: the settings of ssh_config(5) that say where and as whom to log in.
//!
//! Settings are copied by name, so that one which runs a program or holds a secret never is.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use globset::Glob;

use super::public::Excerpt;
use crate::policy::HOME;
use crate::policy::draft::Draft;
use crate::text::printable;
use crate::{Error, Result};

const COPIED: [&str; 6] =
    ["hostname", "user", "port", "hostkeyalias", "identitiesonly", "stricthostkeychecking"];
/// The criteria of `Match` that mean the same inside, and run nothing.
const CRITERIA: [&str; 3] = ["host", "originalhost", "user"];
/// The keys that ssh tries when no setting names one.
const USUAL_KEYS: [&str; 5] = ["id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"];
const SYSTEM_HOSTS: &str = "/etc/ssh/ssh_known_hosts";
/// Where ssh looks if the command is uid 0, since it takes HOME from /etc/passwd.
const ROOTS_CONFIG: &str = "/root/.ssh/config";
const RULE: &str = "your settings for ssh";
/// OpenSSH's own limit.
const DEEPEST_INCLUDE: usize = 16;
const MOST_FILES: usize = 1000;

/// What was copied.
#[derive(Default)]
pub(super) struct Config {
    /// In the order in which ssh reads them.
    settings: Vec<Setting>,
    /// What was left out that a connection may need, in words for a person.
    pub(super) missing: BTreeSet<String>,
    files: usize,
}

struct Setting {
    /// The patterns of each `Host` that it stands under. A `Match` has none, and so never holds.
    blocks: Vec<Vec<String>>,
    keyword: String,
    value: String,
}

impl Config {
    pub(super) fn copy(draft: &mut Draft) -> Result<Self> {
        let mut config = Self::default();
        let Some(own) = draft.host.home.as_ref().map(|home| home.join(".ssh")) else {
            return Ok(config);
        };
        let inside = Path::new(HOME).join(".ssh");
        for name in ["known_hosts", "known_hosts2"] {
            if let Some(hosts) = Excerpt::key_list(draft, &own.join(name))? {
                hosts.place(draft, &inside.join(name));
            }
        }
        for name in USUAL_KEYS {
            if let Some(key) = Excerpt::key(draft, &own.join(name))? {
                key.place(draft, &inside.join(name).with_extension("pub"));
            }
        }

        let mut text = String::new();
        if let Some(copy) = config.include(draft, &own.join("config"), &[], 0)? {
            text += &format!("Include {copy}\n");
        }
        // The first value counts, so these are defaults.
        text += &format!("UserKnownHostsFile {HOME}/.ssh/known_hosts {HOME}/.ssh/known_hosts2\n");
        if let Some(hosts) = Excerpt::key_list(draft, SYSTEM_HOSTS.as_ref())? {
            text += &format!("GlobalKnownHostsFile {}\n", config.place(draft, hosts)?);
        }
        if let Ok(Some(caller)) = nix::unistd::User::from_uid(draft.host.uid.into()) {
            text += &line("User", &[caller.name]);
        }
        let mut places = vec![inside.join("config")];
        if draft.policy.writable_root == Some(true) {
            places.push(ROOTS_CONFIG.into());
        }
        for place in places {
            if draft.mounts.get(&place).is_none() {
                draft.file(place, text.as_str(), RULE);
            }
        }
        Ok(config)
    }

    /// What a `Host` block sets for a name, as it was typed.
    pub(super) fn get(&self, host: &str, keyword: &str) -> Option<&str> {
        let holds = |patterns: &Vec<String>| {
            let is_excluded = |it: &String| it.strip_prefix('!').is_some_and(|it| fits(it, host));
            patterns.iter().any(|it| fits(it, host)) && !patterns.iter().any(is_excluded)
        };
        let mut named = self.settings.iter().filter(|setting| setting.keyword == keyword);
        Some(&named.find(|setting| setting.blocks.iter().all(holds))?.value)
    }

    /// Copies one config file, and gives its path inside. Each stays a file of its own, since a
    /// `Host` block ends with its file.
    fn include(
        &mut self,
        draft: &mut Draft,
        path: &Path,
        outer: &[Vec<String>],
        depth: usize,
    ) -> Result<Option<String>> {
        let Some(Excerpt { real, text }) = Excerpt::whole(draft, path)? else { return Ok(None) };
        if depth > DEEPEST_INCLUDE {
            let path = printable(path);
            return Err(Error::invalid(format!("ssh's config includes itself, by way of {path}")));
        }
        let mut copy = String::new();
        let mut blocks = outer.to_vec();
        let mut is_skipping = false;
        for (keyword, values) in text.lines().filter_map(parse) {
            match keyword.as_str() {
                "host" | "match" => {
                    is_skipping = keyword == "match" && !is_plain_match(&values);
                    if is_skipping {
                        self.left_out("a `Match` block");
                        continue;
                    }
                    copy += &line(&keyword, &values);
                    blocks.truncate(outer.len());
                    blocks.push(if keyword == "host" { values } else { Vec::new() });
                }
                _ if is_skipping => {}
                "include" => {
                    let paths: Vec<_> = values.iter().flat_map(|it| included(draft, it)).collect();
                    for path in paths {
                        if let Some(inside) = self.include(draft, &path, &blocks, depth + 1)? {
                            copy += &line(&keyword, &[inside]);
                        }
                    }
                }
                "identityfile" => copy += &line(&keyword, &self.identity(draft, &values[0])?),
                "userknownhostsfile" => copy += &line(&keyword, &self.hosts(draft, &values)?),
                "proxycommand" | "proxyjump" => self.left_out("a `ProxyCommand` or `ProxyJump`"),
                name if COPIED.contains(&name) => {
                    copy += &line(name, &values[..1]);
                    let value = values[0].clone();
                    self.settings.push(Setting { blocks: blocks.clone(), keyword, value });
                }
                _ => {}
            }
        }
        self.place(draft, Excerpt { real, text: copy }).map(Some)
    }

    /// Given a public key, ssh asks the agent for that one first.
    fn identity(&mut self, draft: &mut Draft, named: &str) -> Result<Vec<String>> {
        let path = from_home(draft, named);
        match Excerpt::key(draft, &path)? {
            Some(key) => return Ok(vec![self.place(draft, key)?]),
            None if path.is_absolute() && path.exists() => {
                let path = printable(&path);
                self.missing.insert(format!(
                    "{path} has no public key beside it: `ssh-keygen -y -f {path} > {path}.pub` makes one"
                ));
            }
            None => {}
        }
        Ok(Vec::new())
    }

    fn hosts(&mut self, draft: &mut Draft, named: &[String]) -> Result<Vec<String>> {
        let mut copies = Vec::new();
        for name in named {
            match Excerpt::key_list(draft, &from_home(draft, name))? {
                Some(hosts) => copies.push(self.place(draft, hosts)?),
                None => copies.push("/dev/null".into()),
            }
        }
        Ok(copies)
    }

    fn place(&mut self, draft: &mut Draft, excerpt: Excerpt) -> Result<String> {
        self.files += 1;
        if self.files > MOST_FILES {
            return Err(Error::invalid(format!("ssh's config names over {MOST_FILES} files")));
        }
        let inside = format!("/coldroom/ssh/{}", self.files);
        excerpt.place(draft, inside.as_ref());
        Ok(inside)
    }

    fn left_out(&mut self, what: &str) {
        self.missing.insert(format!("{what} of your ssh config was left out"));
    }
}

/// A line's keyword in lower case, and its values, of which there is at least one.
fn parse(line: &str) -> Option<(String, Vec<String>)> {
    let (keyword, rest) = line.trim().split_once([' ', '\t', '='])?;
    let rest = rest.trim_start();
    let mut values: Vec<String> = Vec::new();
    let mut quote = None;
    let mut is_between = true;
    for c in rest.strip_prefix('=').unwrap_or(rest).chars() {
        match (c, quote) {
            (' ' | '\t', None) => is_between = true,
            ('#', None) if is_between => break,
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            _ if is_between => {
                values.push(c.into());
                is_between = false;
            }
            _ => values.last_mut()?.push(c),
        }
    }
    (!values.is_empty()).then(|| (keyword.to_ascii_lowercase(), values))
}

/// Nothing, without a value.
fn line(keyword: &str, values: &[String]) -> String {
    if values.is_empty() {
        return String::new();
    }
    let quoted = |value: &String| match value.contains([' ', '\t', '"', '\'', '#']) {
        true => format!("\"{}\"", value.replace(['"', '\\'], "")),
        false => value.clone(),
    };
    format!("{keyword} {}\n", values.iter().map(quoted).collect::<Vec<_>>().join(" "))
}

fn is_plain_match(words: &[String]) -> bool {
    let is_plain = |word: &str| CRITERIA.contains(&word.trim_start_matches('!'));
    words.chunks(2).all(|pair| match pair {
        [criterion, _] => is_plain(&criterion.to_ascii_lowercase()),
        _ => pair[0].eq_ignore_ascii_case("all"),
    })
}

fn fits(pattern: &str, name: &str) -> bool {
    Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name))
}

fn from_home(draft: &Draft, named: &str) -> PathBuf {
    let rest = ["~/", "%d/", "${HOME}/"].iter().find_map(|start| named.strip_prefix(start));
    match (rest, &draft.host.home) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => named.into(),
    }
}

/// The files that a value of `Include` names, in order. A relative one starts at `~/.ssh`.
fn included(draft: &Draft, named: &str) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for part in &from_home(draft, "~/.ssh").join(from_home(draft, named)) {
        let pattern = part.to_string_lossy();
        if !pattern.contains(['*', '?', '[']) {
            found.iter_mut().for_each(|path| path.push(part));
            continue;
        }
        let Ok(glob) = Glob::new(&pattern).map(|glob| glob.compile_matcher()) else {
            return Vec::new();
        };
        let is_named = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            let is_hidden = name.as_encoded_bytes().starts_with(b".") && !pattern.starts_with('.');
            !is_hidden && glob.is_match(name)
        };
        let entries = found.iter().flat_map(fs::read_dir).flatten().flatten();
        found = entries.filter(is_named).map(|entry| entry.path()).collect();
    }
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_line_is_split_as_ssh_splits_it() {
        for (text, copied) in [
            ("  HostName\ta.test\r", "hostname a.test\n"),
            ("Port=22", "port 22\n"),
            ("Port = 22 # usual", "port 22\n"),
            ("Host a !b 'c d' e#f", "host a !b \"c d\" \"e#f\"\n"),
            (r"User CORP\me", "user CORP\\me\n"),
            ("User", ""),
            ("User # nobody", ""),
        ] {
            let parsed = parse(text).map(|(keyword, values)| line(&keyword, &values));
            assert_eq!(parsed.unwrap_or_default(), copied, "{text}");
        }
    }

    #[test]
    fn a_match_that_runs_a_program_or_asks_about_the_host_is_not_plain() {
        for (text, is_plain) in [
            ("all", true),
            ("Host a,b !user c", true),
            ("host a exec true", false),
            ("final exec host", false),
            ("localuser me", false),
            ("host", false),
        ] {
            let words: Vec<_> = text.split(' ').map(String::from).collect();
            assert_eq!(is_plain_match(&words), is_plain, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_copied_line_is_one_line_with_the_same_keyword(rest in r#"[a-c ="'#\\\t]{0,20}"#) {
            if let Some((keyword, values)) = parse(&format!("User {rest}")) {
                let copy = line(&keyword, &values);
                prop_assert!(copy.starts_with("user ") && copy.lines().count() == 1);
                prop_assert!(copy.matches('"').count().is_multiple_of(2));
            }
        }
    }
}
