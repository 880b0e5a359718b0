//! Turns the user's files and folders into mounts through which no write reaches the host.
//!
//! A small folder is copied. A large one is the lower layer of an overlay, which costs the same
//! whatever its size. Where a large one holds something to change, only the way there is copied.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::credentials::{
    holds_private_key, is_credential_file, is_credential_folder, without_tokens,
};
use super::gatherer::{Gatherer, Place, Refusal, read};
use super::scrub::Scrubber;
use super::settings::Settings;
use crate::policy::host::rebase;
use crate::policy::secrets::Values;
use crate::policy::{Access, Kind, Mount, Origin, Upper};
use crate::text::printable;

/// In bytes. A larger file is mounted read-only.
pub(super) const LARGEST_COPY: u64 = 1 << 20;
/// In bytes, of all copies. Whatever comes later is mounted.
const MOST_COPIED: usize = 8 << 20;
const MOST_FILES: usize = 4000;
/// Each takes a descriptor while the sandbox starts.
const MOST_MOUNTS: usize = 400;
/// Entries to look at, in all folders.
const MOST_SCANNED: usize = 200_000;
const DEEPEST: usize = 48;
/// A folder with more entries than this, at any depth, is large.
const SMALL: usize = 32;
/// What a package manager filled. These are not looked into.
const PACKAGES: [&str; 3] = ["node_modules", "site-packages", "__pycache__"];
/// Files of plugins that may declare servers and hooks.
const MANIFESTS: [&str; 6] = [
    ".mcp.json",
    "mcp.json",
    "plugin.json",
    "hooks.json",
    "gemini-extension.json",
    "settings.json",
];

/// What the files of a folder are to the CLI.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Files,
    /// Markdown for the model, which may import more.
    Prompts,
    /// What a package manager installed. Only its manifests are read.
    Packages,
}

/// What a look through one folder found. Its paths are real.
#[derive(Default)]
struct Survey {
    /// The entries beneath each folder.
    sizes: BTreeMap<PathBuf, usize>,
    withheld: BTreeSet<PathBuf>,
    /// What cannot be shown as it is.
    changes: BTreeMap<PathBuf, Change>,
}

enum Change {
    Text(String),
    /// A symlink that leads out of the folder.
    Follow,
    /// Something else is put there.
    Skip,
}

/// One folder on its way in.
#[derive(Clone, Copy)]
struct Tree<'a> {
    real: &'a Path,
    place: &'a Place,
    content: Content,
}

impl Tree<'_> {
    fn place_of(&self, real: &Path) -> Place {
        let Place { host, inside } = self.place;
        Place { host: rebase(real, self.real, host), inside: rebase(real, self.real, inside) }
    }
}

impl Gatherer<'_> {
    /// Brings those of these files and folders that the user has.
    pub(super) fn parts(&mut self, parent: &Place, names: &[&str], content: Content) {
        for name in names {
            let place = parent.join(name);
            if place.host.symlink_metadata().is_ok() {
                self.aliased.push(place.clone());
                self.bring(&place, content);
            }
        }
    }

    pub(super) fn bring(&mut self, place: &Place, content: Content) {
        match self.admit(&place.host) {
            Ok(real) => self.bring_real(&real, place, content),
            Err(why) => self.refuse(&place.host, why),
        }
    }

    pub(super) fn bring_real(&mut self, real: &Path, place: &Place, content: Content) {
        if !self.claimed.insert(place.inside.clone()) {
            return;
        }
        if !real.is_dir() {
            return match self.change_of(real, place, content) {
                Ok(Some(text)) => self.write(place.inside.clone(), text),
                Ok(None) => self.copy_file(real, place),
                Err(why) => self.refuse(&place.host, why),
            };
        }
        // Only symlinks in a circle make a path this long.
        if place.inside.iter().count() > DEEPEST {
            return self.refuse(&place.host, Refusal::TooLarge);
        }
        let tree = Tree { real, place, content };
        let mut survey = Survey::default();
        match self.survey(tree, real, &mut survey) {
            Ok(_) => self.copy_folder(tree, real, &mut survey),
            Err(why) => self.refuse(&place.host, why),
        }
    }

    /// Gives the number of entries beneath `folder`.
    fn survey(&mut self, tree: Tree, folder: &Path, found: &mut Survey) -> Result<usize, Refusal> {
        if folder.iter().count() > tree.real.iter().count() + DEEPEST {
            return Err(Refusal::TooLarge);
        }
        let mut size = 0;
        for entry in fs::read_dir(folder).map_err(|_| Refusal::Unreadable)?.flatten() {
            size += 1;
            self.spent.scanned += 1;
            if self.spent.scanned > MOST_SCANNED {
                return Err(Refusal::TooLarge);
            }
            match self.survey_entry(tree, &entry, found) {
                Ok(beneath) => size += beneath,
                Err(Refusal::TooLarge) if self.spent.scanned > MOST_SCANNED => {
                    return Err(Refusal::TooLarge);
                }
                Err(why) => {
                    if entry.file_name() != ".git" {
                        self.refuse(&tree.place_of(&entry.path()).host, why);
                    }
                    found.withheld.insert(entry.path());
                }
            }
        }
        found.sizes.insert(folder.into(), size);
        Ok(size)
    }

    fn survey_entry(
        &mut self,
        tree: Tree,
        entry: &fs::DirEntry,
        found: &mut Survey,
    ) -> Result<usize, Refusal> {
        let path = entry.path();
        let kind = entry.file_type().map_err(|_| Refusal::Unreadable)?;
        let is_named = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
        let may_be_taken = path.parent() == Some(tree.real);
        if may_be_taken && self.is_taken(&tree.place_of(&path).inside) {
            found.changes.insert(path, Change::Skip);
        } else if self.hidden.names(&path) {
            return Err(Refusal::Hidden);
        } else if kind.is_symlink() {
            if !stays_in(tree.real, &path) {
                found.changes.insert(path, Change::Follow);
            }
        } else if kind.is_dir() {
            let may_hide = self.hidden.has_literal_in(&path) || self.hidden.may_match_in(&path);
            return match () {
                () if is_credential_folder(&path) => Err(Refusal::Credential),
                () if is_named(&PACKAGES) && !may_hide => Ok(SMALL),
                () => self.survey(tree, &path, found),
            };
        } else if !kind.is_file() {
            return Err(Refusal::Unreadable);
        } else if is_credential_file(&path) {
            return Err(Refusal::Credential);
        } else if let Some(text) = self.change_of(&path, &tree.place_of(&path), tree.content)? {
            found.changes.insert(path, Change::Text(text));
        }
        Ok(0)
    }

    /// Whether settings, or a skill of the policy's, go to this path.
    fn is_taken(&self, inside: &Path) -> bool {
        let agent = self.request.agent;
        let skills = self.in_home(self.cli.harness.driver().skills).inside;
        let skill = inside.strip_prefix(skills).ok().filter(|_| !agent.skills.is_empty());
        self.replaced.contains(inside)
            || self.settings.iter().any(|settings| settings.inside == inside)
            || skill.is_some_and(|name| {
                agent.current_skills().is_ok_and(|all| all.contains_key(name.as_os_str()))
            })
    }

    /// The text that a file has inside, if that differs from its own. Every file passes here,
    /// whether it is then copied, mounted or left in an overlay.
    fn change_of(
        &mut self,
        real: &Path,
        place: &Place,
        content: Content,
    ) -> Result<Option<String>, Refusal> {
        let change = self.changed_text(real, place, content)?;
        if !self.secrets.is_empty() && self.exposure.is_none() {
            let shown = change.clone().map(String::into_bytes);
            let shown = shown.or_else(|| read(real, LARGEST_COPY).ok()).unwrap_or_default();
            self.exposure = self.secrets.found_in(&shown).map(|name| {
                Values::refusal(name, &format!("the file {}", printable(self.shown(&place.host))))
                    .with_help("take it out of there, or leave the file out with --hide")
            });
        }
        Ok(change)
    }

    fn changed_text(
        &mut self,
        real: &Path,
        place: &Place,
        content: Content,
    ) -> Result<Option<String>, Refusal> {
        let is_markdown = place.host.extension().is_some_and(|it| it.eq_ignore_ascii_case("md"));
        let is_prompt = content == Content::Prompts && is_markdown;
        let is_manifest = MANIFESTS.iter().any(|name| place.host.ends_with(name));
        if content == Content::Packages && !is_manifest {
            return Ok(None);
        }
        let original = match read_text(real) {
            Err(Refusal::TooLarge) if !is_prompt && !is_manifest => return Ok(None),
            read => read?,
        };
        let mut text = if is_manifest {
            let text = without_tokens(&self.secrets.replaced_in(&original));
            without_credentials(place, text, &self.secrets)?
        } else {
            without_tokens(&original)
        };
        if text != original {
            // A copy is never executable, and only text can be changed.
            if !is_markdown
                && (is_executable(real) || original.contains(char::REPLACEMENT_CHARACTER))
            {
                return Err(Refusal::Credential);
            }
            self.omissions.leave_out(format!("credentials in {}", self.shown(&place.host)));
        }
        if is_prompt {
            text = self.prompt(&text, real, place)?;
        }
        Ok((text != original).then_some(text))
    }

    fn copy_folder(&mut self, tree: Tree, folder: &Path, survey: &mut Survey) {
        let next_change = survey.changes.range(folder.to_owned()..).next();
        let has_change = next_change.is_some_and(|(path, _)| path.starts_with(folder));
        let is_small = survey.sizes.get(folder).is_some_and(|size| *size <= SMALL);
        let is_copied = has_change || is_small && self.has_room();
        if !is_copied {
            return self.overlay(tree, folder, survey);
        }
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let place = tree.place_of(&path);
            match survey.changes.remove(&path) {
                _ if survey.withheld.contains(&path) => {}
                Some(Change::Skip) => {}
                Some(Change::Text(text)) => self.write(place.inside, text),
                // It would bring the folder that it lies in, for ever.
                Some(Change::Follow)
                    if path.canonicalize().is_ok_and(|to| path.starts_with(to)) => {}
                Some(Change::Follow) => self.bring(&place, tree.content),
                None => match path.read_link() {
                    Ok(to) => self.add(place.inside, Kind::Link { to }, Access::Read),
                    Err(_) if path.is_dir() => self.copy_folder(tree, &path, survey),
                    Err(_) => self.copy_file(&path, &place),
                },
            }
        }
    }

    fn overlay(&mut self, tree: Tree, folder: &Path, survey: &Survey) {
        let place = tree.place_of(folder);
        let onwards = survey.withheld.range(folder.to_owned()..);
        let withheld = Vec::from_iter(onwards.take_while(|path| path.starts_with(folder)));
        if !self.spend_mounts(1 + withheld.len() / 16) {
            return self.refuse(&place.host, Refusal::TooLarge);
        }
        let size = self.request.policy.tmpfs_size.map(|size| size.0);
        let kind =
            Kind::Overlay { layers: vec![folder.into()], upper: Some(Upper::Memory { size }) };
        // It replaces what an import may have put there.
        self.mounts.retain(|target, _| !target.starts_with(&place.inside));
        self.add(place.inside, kind, Access::Write);
        for path in withheld {
            self.add(tree.place_of(path).inside, Kind::Hidden, Access::Read);
        }
    }

    fn copy_file(&mut self, real: &Path, place: &Place) {
        let Some(status) = real.symlink_metadata().ok().filter(fs::Metadata::is_file) else {
            return self.refuse(&place.host, Refusal::Unreadable);
        };
        let content = (status.len() <= LARGEST_COPY).then(|| read(real, LARGEST_COPY));
        // A copy is never executable.
        let can_copy = !is_executable(real) && self.has_room();
        match content {
            Some(Err(_)) => self.refuse(&place.host, Refusal::Unreadable),
            Some(Ok(bytes)) if holds_private_key(&bytes) => {
                self.refuse(&place.host, Refusal::Credential);
            }
            Some(Ok(bytes)) if can_copy => self.write(place.inside.clone(), bytes),
            _ if self.spend_mounts(1) => {
                self.add(place.inside.clone(), Kind::Bind { source: real.into() }, Access::Read);
            }
            _ => self.refuse(&place.host, Refusal::TooLarge),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.spent.bytes < MOST_COPIED && self.mounts.len() < MOST_FILES
    }

    fn spend_mounts(&mut self, count: usize) -> bool {
        let fits = self.spent.mounts + count <= MOST_MOUNTS;
        self.spent.mounts += if fits { count } else { 0 };
        fits
    }

    pub(super) fn write(&mut self, inside: PathBuf, content: impl Into<Vec<u8>>) {
        let content = content.into();
        self.spent.bytes += content.len();
        self.add(inside, Kind::File { content }, Access::Write);
    }

    /// What is at or above the path already stays, except that an overlay takes covers.
    pub(super) fn add(&mut self, inside: PathBuf, kind: Kind, access: Access) {
        let is_taken = inside.ancestors().any(|above| self.mounts.contains_key(above));
        let is_folder =
            self.mounts.range(inside.clone()..).next().is_some_and(|it| it.0.starts_with(&inside));
        if kind == Kind::Hidden || !is_taken && !is_folder {
            self.mounts.insert(inside.clone(), Mount::new(inside, kind, access, Origin::Setup));
        }
    }

    /// Adds text to the end of a file that may not be there yet.
    pub(super) fn append(&mut self, inside: PathBuf, text: &str) {
        let earlier = match self.mounts.remove(&inside).map(|mount| mount.kind) {
            Some(Kind::File { content }) => content,
            Some(Kind::Bind { source }) => read(&source, LARGEST_COPY).unwrap_or_default(),
            _ => Vec::new(),
        };
        let gap = if earlier.is_empty() { "" } else { "\n\n" };
        let content = [&earlier, gap.as_bytes(), text.as_bytes()].concat();
        self.mounts.insert(inside.clone(), Mount::file(inside, content, Origin::Setup));
    }

    /// All mounts, with a symlink to each part from its host path.
    pub(super) fn finish_mounts(&mut self) -> Vec<Mount> {
        let typed_home = self.in_home("").host;
        let real_home = self.host.home.clone().unwrap_or_else(|| typed_home.clone());
        for Place { host, inside } in std::mem::take(&mut self.aliased) {
            let next = self.mounts.range(inside.clone()..).next();
            let has_come = next.is_some_and(|(target, _)| target.starts_with(&inside));
            for alias in [rebase(&host, &typed_home, &real_home), host] {
                if has_come && !self.is_granted(&alias) && !self.hidden.covers(&alias) {
                    self.add(alias, Kind::Link { to: inside.clone() }, Access::Read);
                }
            }
        }
        std::mem::take(&mut self.mounts).into_values().collect()
    }
}

fn without_credentials(place: &Place, text: String, secrets: &Values) -> Result<String, Refusal> {
    let manifest = Settings::parse(&place.host, place.inside.clone(), &text);
    let mut manifest = manifest.map_err(|_| Refusal::Unreadable)?;
    let mut scrubber = Scrubber::new(&|_| false, |_| None, secrets);
    let before = manifest.value.clone();
    scrubber.scrub(&mut manifest.value);
    Ok(if manifest.value == before { text } else { manifest.under(None, &[]) })
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|status| status.permissions().mode() & 0o111 != 0)
}

/// Whether a symlink leads to the same place in a copy of `top`.
fn stays_in(top: &Path, link: &Path) -> bool {
    let Ok(to) = link.read_link() else { return false };
    let ups = to.iter().filter(|part| *part == "..").count();
    let depth = link.iter().count() - top.iter().count() - 1;
    to.is_relative() && ups <= depth
}

pub(super) fn read_text(real: &Path) -> Result<String, Refusal> {
    let bytes = read(real, LARGEST_COPY).map_err(|error| match error.kind() {
        std::io::ErrorKind::FileTooLarge => Refusal::TooLarge,
        _ => Refusal::Unreadable,
    })?;
    if holds_private_key(&bytes) {
        return Err(Refusal::Credential);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
