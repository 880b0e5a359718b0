//! Skill folders.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// The real path of each skill, by its name.
pub(crate) type Skills = BTreeMap<OsString, PathBuf>;

/// A link that now leads elsewhere would show a path that nobody approved.
pub(super) fn check_pinned(current: &Skills, pinned: &Skills) -> Result<()> {
    for (name, path) in current {
        if pinned.get(name) != Some(path) {
            let path = printable(path);
            return Err(Error::refused(format!("{path} became a skill after the run began"))
                .with_help("check the links in your skill folders, then run the command again"));
        }
    }
    Ok(())
}

/// A folder is one skill, or holds some. Of two skills
/// with one name the later stands, which lets a role replace one.
pub(super) fn find(folders: &[PathBuf]) -> Result<Skills> {
    let is_skill = |folder: &Path| folder.join("SKILL.md").is_file();
    let mut skills = BTreeMap::new();
    for folder in folders {
        let mut found = vec![folder.clone()];
        if !is_skill(folder) {
            let entries = fs::read_dir(folder).cannot_at("read the skills in", folder)?;
            found = entries.flatten().map(|entry| entry.path()).filter(|p| is_skill(p)).collect();
        }
        if found.is_empty() {
            return Err(Error::invalid(format!("{} holds no skill", printable(folder)))
                .with_help("a skill is a folder with a file named SKILL.md"));
        }
        for skill in found {
            let real = skill.canonicalize().cannot_at("find", &skill)?;
            skills.insert(real.file_name().unwrap_or_default().to_owned(), real);
        }
    }
    Ok(skills)
}
