//! The conditions of `includeIf`, as they stand when a run starts.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::syntax::parse;
use super::{expand, read_small};
use crate::policy::guards::repository::common_folder;
use crate::policy::host::Host;

/// Whether a condition, from a file in `folder`, holds for the repository `git_folder`.
pub(super) fn holds(host: &Host, condition: &str, folder: &Path, git_folder: &Path) -> bool {
    let Some((kind, written)) = condition.split_once(':') else { return false };
    let matches = |glob: &str, subject: &Path| {
        let mut glob = GlobBuilder::new(glob);
        let glob = glob.literal_separator(true).case_insensitive(kind == "gitdir/i").build();
        glob.is_ok_and(|glob| glob.compile_matcher().is_match(subject))
    };
    let read = |file: PathBuf| read_small(&file).ok().flatten().unwrap_or_default();
    match kind {
        "gitdir" | "gitdir/i" => {
            let start = if written.starts_with("./") { folder } else { Path::new("**") };
            let mut glob: PathBuf =
                start.join(expand(host, written.as_ref())).components().collect();
            if written.ends_with('/') {
                glob.push("**");
            }
            matches(&glob.to_string_lossy(), git_folder)
        }
        "onbranch" => {
            let head = read(git_folder.join("HEAD"));
            let head = String::from_utf8_lossy(&head);
            let rest = if written.ends_with('/') { "**" } else { "" };
            let branch = head.trim_end().strip_prefix("ref: refs/heads/");
            branch.is_some_and(|branch| matches(&format!("{written}{rest}"), branch.as_ref()))
        }
        "hasconfig" => {
            let Some(glob) = written.strip_prefix("remote.*.url:") else { return false };
            let Ok(common) = common_folder(git_folder) else { return false };
            parse(&read(common.join("config"))).iter().any(|(key, url)| {
                let is_url = key.starts_with("remote.") && key.ends_with(".url");
                is_url && matches(glob, Path::new(&*String::from_utf8_lossy(url)))
            })
        }
        _ => false,
    }
}
