//! Brings the files that instructions and settings name, and has them named where they are inside.

use std::path::{Component, Path, PathBuf};

use super::copies::Content;
use super::gatherer::{Gatherer, Place, Refusal, is_document};
use super::scrub::Scrubber;
use crate::policy::secrets::Values;

/// Where, in the CLI's folder, the files from elsewhere go. Gemini imports from nowhere else.
const IMPORTED: &str = "imported";
/// Paths that may be brought one by one, and the longest chain of imports.
const MOST_CLAIMED: usize = 2000;
const DEEPEST: usize = 10;

/// What a path in a file may lead to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Document,
    /// A plugin, a skill or the like: a file or a folder.
    Code,
}

impl Gatherer<'_> {
    /// The text that a Markdown file has inside.
    pub(super) fn prompt(
        &mut self,
        original: &str,
        real: &Path,
        place: &Place,
    ) -> Result<String, Refusal> {
        if front_matter(original).is_some_and(holds_credential) {
            return Err(Refusal::Credential);
        }
        let mut text = String::new();
        let mut is_in_fence = false;
        let drops_model = self.cli.has_one_model && !self.request.agent.logs_in();
        let kept = if drops_model { without_model(original) } else { original.into() };
        for line in kept.split_inclusive('\n') {
            is_in_fence ^= line.trim_start().starts_with("```");
            for piece in line.split_inclusive(char::is_whitespace) {
                let (mark, word) =
                    piece.split_at(piece.len() - piece.trim_start_matches('\u{feff}').len());
                let named = word.strip_prefix('@').filter(|_| self.cli.has_imports && !is_in_fence);
                let named =
                    named.map(|it| it.trim_end().trim_end_matches(['.', ',', ';', ':', ')']));
                match named.and_then(|name| Some((name, self.import(name, real, place)?))) {
                    Some((name, moved)) => {
                        text += &format!("{mark}{}", word.replacen(name, &moved, 1))
                    }
                    None => text += piece,
                }
            }
        }
        Ok(text)
    }

    /// What to write for an `@` import, if it names a file that came along.
    fn import(&mut self, name: &str, real: &Path, place: &Place) -> Option<String> {
        // Most words with this sign are no imports.
        self.locate(name, real, place).filter(|path| path.is_file())?;
        self.bring_named(name, real, place, Target::Document)
    }

    /// The host's path for a name in the file that is at `place`, and really at `real`.
    fn locate(&self, name: &str, real: &Path, place: &Place) -> Option<PathBuf> {
        if let Some(rest) = name.strip_prefix("~/") {
            return Some(self.in_home(rest).host).filter(|path| path.symlink_metadata().is_ok());
        }
        let starts = [place.host.parent(), real.parent()].into_iter().flatten();
        starts.map(|start| start.join(name)).find(|path| path.symlink_metadata().is_ok())
    }

    /// Brings what a file names, and gives the name that leads there inside.
    pub(super) fn bring_named(
        &mut self,
        name: &str,
        real: &Path,
        by: &Place,
        target: Target,
    ) -> Option<String> {
        let path = self.locate(name, real, by)?;
        let found = self.admit_named(&path, real).and_then(|found| match target {
            Target::Document if !is_document(&found) => Err(Refusal::NoDocument),
            _ if self.claimed.len() > MOST_CLAIMED || self.import_depth > DEEPEST => {
                Err(Refusal::TooLarge)
            }
            _ => Ok(found),
        });
        let found = found.inspect_err(|why| self.refuse(&path, *why)).ok()?;
        let plain = without_dots(&path);
        let is_same = plain.canonicalize().is_ok_and(|real| real == found);
        let own = plain.strip_prefix(&self.root.host).ok().filter(|_| is_same);
        let place = match own {
            Some(rest) => self.root.join(rest),
            None => {
                let rest = found.strip_prefix("/").unwrap_or(&found);
                Place { inside: self.root.inside.join(IMPORTED).join(rest), host: found.clone() }
            }
        };
        let content = if target == Target::Document { Content::Prompts } else { Content::Files };
        self.import_depth += 1;
        self.bring_real(&found, &place, content);
        self.import_depth -= 1;
        let as_written = match name.strip_prefix("~/") {
            Some(rest) => self.in_home(rest).inside,
            None => by.inside.parent()?.join(name),
        };
        if without_dots(&as_written) == place.inside {
            return Some(name.into());
        }
        place.inside.to_str().map(String::from)
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}

/// The YAML between the two `---` lines that a file starts with.
fn front_matter(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches('\u{feff}').strip_prefix("---")?;
    Some(&rest[..rest.find("\n---")?])
}

fn without_model(text: &str) -> String {
    let Some(head) = front_matter(text) else { return text.into() };
    let kept = Vec::from_iter(head.split('\n').filter(|line| !line.starts_with("model:")));
    text.replacen(head, &kept.join("\n"), 1)
}

/// A subagent may declare servers and logins of its own.
fn holds_credential(front_matter: &str) -> bool {
    let Ok(mut value) = serde_yaml_ng::from_str(front_matter) else {
        return super::credentials::holds_token(front_matter);
    };
    // The text stays as it is, so no placeholder may excuse a value.
    let secrets = Values::default();
    let mut scrubber = Scrubber::new(&|_| false, |_| None, &secrets);
    scrubber.scrub(&mut value);
    !scrubber.removed.is_empty()
}
