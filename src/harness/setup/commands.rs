//! The programs and servers that settings name: brings their scripts, and finds what they lack.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::copies::Content;
use super::gatherer::{Gatherer, is_script};
use super::scrub::{HEADERS, VARIABLES};
use crate::harness::install;
use crate::harness::startup::{Obstacle, Startup};
use crate::policy::explain::question;
use crate::policy::{Access, Blueprint, HOME, Kind};

/// Keys whose values are run. Beneath other keys they may be prompts.
const RUN: [&str; 3] = ["command", "args", "notify"];
const URLS: [&str; 2] = ["httpUrl", "url"];
const HOME_SPELLINGS: [&str; 4] = ["~/", "$HOME/", "${HOME}/", "{env:HOME}/"];
/// Programs that download a server, and from where.
const LAUNCHERS: [(&str, &[&str]); 3] = [
    ("npx", &["registry.npmjs.org"]),
    ("bunx", &["registry.npmjs.org"]),
    ("uvx", &["pypi.org", "files.pythonhosted.org"]),
];
/// Folders of a CLI's that hold scripts which are not the user's.
const STATE: [&str; 5] = ["projects", "sessions", "tmp", "shell-snapshots", "local"];

impl Gatherer<'_> {
    /// Brings the scripts in the CLI's folder that hooks, status lines and servers run.
    pub(super) fn bring_scripts(&mut self) {
        let mut commands = Vec::new();
        for settings in &self.settings {
            find(&settings.value, &RUN, &mut commands);
        }
        let words = commands.iter().flat_map(|command| strings(command));
        let words = words.map(|word| word.replace(['"', '\''], ""));
        for command in Vec::from_iter(words) {
            let words = command.split(|c: char| c.is_whitespace() || ";|&()<>=".contains(c));
            for word in words.chain([command.as_str()]) {
                self.bring_script(word);
            }
        }
    }

    fn bring_script(&mut self, word: &str) {
        let in_home = HOME_SPELLINGS.iter().find_map(|start| word.strip_prefix(start));
        let in_home = in_home.map(|rest| self.in_home(rest.trim_start_matches('/')));
        let path = in_home.as_ref().map_or_else(|| word.into(), |place| place.host.clone());
        if !path.is_absolute() || path.iter().any(|part| part == "..") || !is_script(&path) {
            return;
        }
        let mut to = path.clone();
        if let Ok(rest) = path.strip_prefix(&self.root.host)
            && let Some(top) = rest.iter().next().filter(|top| !STATE.iter().any(|it| top == it))
        {
            // A script seldom runs without its neighbours.
            let part = self.root.join(top);
            self.aliased.push(part.clone());
            self.bring(&part, Content::Files);
            to = self.root.inside.join(rest);
        }
        // For any other script, the link leads to where a grant shows it.
        if let Some(place) = in_home.filter(|place| place.inside != to) {
            self.add(place.inside, Kind::Link { to }, Access::Read);
        }
    }

    pub(super) fn depends_on_sandbox(&self) -> bool {
        let keys = [&RUN[..], &URLS, &VARIABLES, &HEADERS].concat();
        let mut found = Vec::new();
        self.settings.iter().for_each(|settings| find(&settings.value, &keys, &mut found));
        !found.is_empty()
    }

    /// Notes what servers and hooks lack in this sandbox. Gives the npm installs to show for them.
    pub(super) fn fit_commands(&mut self, blueprint: &Blueprint) -> Vec<PathBuf> {
        let mut grants = Vec::new();
        let mut all = std::mem::take(&mut self.settings);
        for settings in &mut all {
            for (name, server) in settings.table(self.cli.servers).into_iter().flatten() {
                if !server.is_object() || server["enabled"] == false || server["disabled"] == true {
                    continue;
                }
                if let Some(lack) = self.fit_server(server, blueprint, &mut grants) {
                    self.omissions.unmet(format!("the MCP server `{name}` {lack}"));
                }
                (self.cli.fit_server)(server, blueprint);
            }
            for key in ["hooks", "statusLine", "fileSuggestion"] {
                let mut commands = Vec::new();
                find(&settings.value[key], &["command"], &mut commands);
                for command in commands.into_iter().filter_map(Value::as_str) {
                    let words = shlex::split(command).unwrap_or_default();
                    // It is a line for the shell, so only a lack that a grant would mend is sure.
                    if let Some(Lack::Grants(flags)) = lack_of(&words, blueprint) {
                        self.omissions.unmet(format!("a command in {key} needs {flags}"));
                    }
                }
            }
        }
        self.settings = all;
        grants
    }

    /// What a server lacks, in words that follow its name.
    fn fit_server(
        &self,
        server: &mut Value,
        blueprint: &Blueprint,
        grants: &mut Vec<PathBuf>,
    ) -> Option<String> {
        if let Some(url) = URLS.iter().find_map(|key| server[key].as_str()) {
            return Some(format!("needs {}", flag_for_host(blueprint, url)?));
        }
        let words = strings(&server["command"]).chain(strings(&server["args"]));
        let words = Vec::from_iter(words.map(String::from));
        let program = words.first()?;
        let name = program.rsplit('/').next().unwrap_or(program);
        if ["docker", "podman"].contains(&name) {
            return Some("needs a container, and none runs inside".into());
        }
        let request = self.request;
        match lack_of(&words, blueprint) {
            None => {}
            Some(lack) => {
                let packages = install::packages_with(program, request.workspace, request.policy);
                return match (packages, lack) {
                    (Some(packages), _) => {
                        grants.push(packages);
                        None
                    }
                    (None, Lack::Grants(flags)) => Some(format!("needs {flags}")),
                    (None, Lack::File(path)) => Some(format!("cannot find {}", self.shown(&path))),
                    (None, Lack::Program) => Some(format!("cannot start {name}")),
                };
            }
        }
        let (_, hosts) = LAUNCHERS.iter().find(|(launcher, _)| *launcher == name)?;
        let flags = Vec::from_iter(hosts.iter().filter_map(|host| flag_for_host(blueprint, host)));
        if flags.is_empty() {
            return None;
        }
        // Otherwise the CLI waits through a minute of retries.
        let variables = if server["command"].is_array() { "environment" } else { "env" };
        let no_retries = serde_json::json!({variables: {"npm_config_fetch_retries": "0"}});
        super::settings::merge(server, no_retries);
        Some(format!("needs {} to download its package", flags.join(" ")))
    }
}

enum Lack {
    /// The flags that would show the program.
    Grants(String),
    /// A script or a program that no grant would show.
    File(PathBuf),
    Program,
}

fn lack_of(words: &[String], blueprint: &Blueprint) -> Option<Lack> {
    let expanded = words.iter().map(|word| {
        let rest = HOME_SPELLINGS.iter().find_map(|start| word.strip_prefix(start));
        rest.map_or_else(|| word.into(), |rest| Path::new(HOME).join(rest).into_os_string())
    });
    // What a variable stands for is not known.
    let is_known = |word: &OsString| !word.to_string_lossy().contains(['$', '{']);
    let words = Vec::from_iter(expanded.take_while(is_known));
    let obstacle = Startup::trace(blueprint, &words).obstacle?;
    let flags = obstacle.flags(blueprint);
    Some(match obstacle {
        _ if !flags.is_empty() => Lack::Grants(flags.join(" ")),
        Obstacle::Unseen(path) => Lack::File(path),
        _ => Lack::Program,
    })
}

fn flag_for_host(blueprint: &Blueprint, url: &str) -> Option<String> {
    let answer = question::about_host(blueprint, url).ok().filter(|_| !url.contains(['$', '{']))?;
    Some(answer.allow?.to_string())
}

/// Collects the values that have one of these keys, at any depth.
fn find<'a>(value: &'a Value, keys: &[&str], found: &mut Vec<&'a Value>) {
    for item in value.as_array().into_iter().flatten() {
        find(item, keys, found);
    }
    for (key, inner) in value.as_object().into_iter().flatten() {
        if keys.contains(&key.as_str()) {
            found.push(inner);
        }
        find(inner, keys, found);
    }
}

/// A string, or those of a list.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_str)
}
