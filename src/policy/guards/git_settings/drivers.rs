//! Filters and merge drivers. Without one that an attribute names, git goes on in silence, and
//! stores something else. So each is copied, or else replaced by a command that fails.

use std::collections::BTreeSet;

use super::Config;
use crate::policy::guards::gitconfig::Settings;

/// The arguments that are known to be no secret. Any other could be a password, or the very text
/// that a filter keeps out of commits.
const HARMLESS: [&str; 15] = [
    "clean",
    "smudge",
    "filter-process",
    "lfs",
    "--",
    "--skip",
    "-m",
    "nbstripout",
    "merge",
    "%f",
    "%O",
    "%A",
    "%B",
    "%L",
    "%P",
];

const REFUSAL: &str = "echo 'coldroom: a filter or merge driver of your global git config is not in the sandbox, \
    since its arguments may hold a secret. To use it, set it in this repository with git config, on the host' >&2; false";

pub(super) fn add(config: &mut Config, user: &Settings, project: &Settings) {
    for name in names(user, "filter.").union(&names(project, "filter.")) {
        add_filter(config, name, user, project);
    }
    for name in names(user, "merge.") {
        let key = format!("merge.{name}.driver");
        if let Some(driver) = user.get(&key) {
            config.set(&key, copy_of(&driver.value));
        }
    }
}

fn add_filter(config: &mut Config, name: &str, user: &Settings, project: &Settings) {
    let key = |part: &str| format!("filter.{name}.{part}");
    let command = |part| user.get(&key(part)).map(|it| &it.value[..]).filter(|it| !it.is_empty());
    let is_set = |part| command(part).is_some() || project.get(&key(part)).is_some();
    if !["clean", "smudge", "process"].into_iter().any(is_set) {
        return;
    }
    let process = command("process");
    for part in ["clean", "smudge"] {
        // A required filter needs both directions.
        config.set(
            &key(part),
            command(part)
                .or(process.map(|_| REFUSAL.as_bytes()))
                .map_or(b"cat".as_slice(), copy_of),
        );
    }
    if let Some(process) = process.filter(|process| is_harmless(process)) {
        config.set(&key("process"), process);
    }
    // Its program may be out of sight, and git would then store the file unfiltered.
    config.set(&key("required"), "true");
}

/// The subsections of a section.
fn names<'a>(settings: &'a Settings, section: &str) -> BTreeSet<&'a str> {
    let keys = settings.entries.iter().filter_map(|setting| setting.key.strip_prefix(section));
    keys.filter_map(|key| Some(key.rsplit_once('.')?.0)).collect()
}

fn copy_of(command: &[u8]) -> &[u8] {
    if is_harmless(command) { command } else { REFUSAL.as_bytes() }
}

/// Whether a command is a program's path with only harmless arguments.
fn is_harmless(command: &[u8]) -> bool {
    let Ok(command) = str::from_utf8(command) else { return false };
    let mut words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    let is_in_path = |letter: char| letter.is_alphanumeric() || "/._-".contains(letter);
    words.next().is_some_and(|program| program.chars().all(is_in_path))
        && words.all(|word| HARMLESS.contains(&word))
}
