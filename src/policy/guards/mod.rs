//! `hide`, `protect`, and what keeps the user's git from running a command's code.

mod git;
mod git_data;
mod git_settings;
pub(crate) mod gitconfig;
mod globs;
mod hard_links;
mod masks;
mod quiet;
mod repository;
mod runtime;
mod scan;
pub(crate) mod unadopted;
mod unasked;
mod walk;

use std::path::{Path, PathBuf};

pub(crate) use self::git::is_guarded_repository;
pub(super) use self::git_settings::remote_urls;
use self::globs::Search;
use self::masks::Masks;
pub(crate) use self::repository::{nearest_entry, own_folder, placeholder, pointed_at};
pub(crate) use self::runtime::{Guards, Mask, SharedFile, Watched};
pub(crate) use self::scan::{OwnChange, PostRunScan};
use self::unadopted::{Unadopted, UnadoptedRecord};
pub(crate) use self::unasked::recorded::{Record, runs_unasked};
use self::walk::Walk;
use super::draft::Draft;
use super::host::Host;
use super::patterns::PathPattern;
use super::unused::is_in_project;
use super::{Access, Project};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// One entry of `hide` or `protect`.
struct GuardRule<'a> {
    mask: Mask,
    written: &'a Path,
    /// Where a file gave it.
    location: Option<String>,
    literals: Vec<PathBuf>,
    searches: Vec<Search>,
}

/// `steering` are the files that tell Coldroom what to do, which are protected wherever they exist.
/// A server has no workspace, so with `is_served` its `rw` grants are guarded as one would be.
pub(super) fn add(
    draft: &mut Draft,
    project: &Project,
    steering: &[PathBuf],
    record: &UnadoptedRecord,
    is_served: bool,
) -> Result<Guards> {
    let policy = draft.policy;
    let host = draft.host;
    let workspace = &draft.scope.workspace;
    let is_live = matches!(project, Project::Live);
    let is_writable = is_live && draft.role.writes_project();
    let mut guards = Guards::default();
    let shared = if is_live { git_data::add(draft)? } else { None };
    let settings = git_settings::add(draft, is_live, &mut guards.scan)?;
    draft.drop_unplaceable();
    let mut masks = Masks { draft, project, guards };

    let hide = policy.hide.iter().map(|path| (Mask::Hide, path));
    let entries = hide.chain(policy.protect.iter().map(|path| (Mask::Protect, path)));
    let rules = entries.map(|(mask, path)| GuardRule::new(&masks, mask, path));
    let rules: Vec<GuardRule> = rules.collect::<Result<_>>()?;

    let mut roots = Vec::new();
    if is_writable {
        roots.push(workspace.clone());
        roots.extend(shared.clone());
    }
    let found = Walk::before(&roots, rules.iter().flat_map(|rule| &rule.searches)).run()?;

    for rule in &rules {
        let exists = rule.apply(&mut masks).map_err(|error| error.at(rule.location.clone()))?;
        let may_be_absent = policy.may_be_absent.iter().any(|path| path == rule.written);
        if (is_writable || is_served) && !exists && rule.mask == Mask::Protect && !may_be_absent {
            return Err(rule.names_nothing());
        }
        if !exists {
            masks.draft.warnings.extend(rule.stray_slash(workspace));
            let has_grants = !policy.ro.is_empty() || !policy.rw.is_empty();
            if has_grants && matches!(project, Project::Absent) {
                masks.draft.warnings.extend(rule.lacks_project());
            }
        }
    }
    for path in steering.iter().chain(&profiles(host)) {
        masks.path(&workspace.join(path), Mask::Protect, "it tells Coldroom what to do")?;
    }
    let unadopted =
        if is_writable { Unadopted::find(masks.draft.scope, &found, record) } else { None };
    let unguarded = unadopted.as_ref().map(Unadopted::paths).cloned().unwrap_or_default();
    let granted = policy.rw.iter().flat_map(|path| path.canonicalize()).filter(|it| it.is_dir());
    let in_grants = is_served.then(|| Walk::before(&Vec::from_iter(granted), [].iter()).run());
    let in_grants = in_grants.transpose()?;
    git::protect(
        &mut masks,
        in_grants.as_ref().unwrap_or(&found),
        &settings,
        shared.as_deref(),
        unguarded,
    )?;
    masks.forget_unseen();
    let Masks { draft, mut guards, .. } = masks;
    hard_links::refuse_second_names(draft, &guards, shared.as_deref())?;
    guards.shared_files = hard_links::shared_files(draft, &guards, &found);
    guards.scan.begin(roots, found, unadopted);
    guards.outside_repository = shared;
    Ok(guards)
}

/// The folder of the user's profiles, and each link in it, which may lead into a project of dotfiles.
fn profiles(host: &Host) -> Vec<PathBuf> {
    let Some(folder) = host.profiles() else { return Vec::new() };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_symlink()).chain([folder]).collect()
}

impl<'a> GuardRule<'a> {
    fn new(masks: &Masks, mask: Mask, written: &'a Path) -> Result<Self> {
        let Draft { policy, scope, .. } = *masks.draft;
        let location = policy.location(mask.verb(), written);
        let located = |error: Error| error.at(location.clone());
        let readings = PathPattern::readings(written, &scope.workspace, policy.workdir.as_deref());
        let mut literals = Vec::new();
        let mut searches = Vec::new();
        for PathPattern { literal, glob } in readings.map_err(located)? {
            if glob.is_none() || masks.exists(&literal) {
                literals.push(literal);
            }
            if let Some(glob) = glob {
                let roots = masks.search_roots(&glob.start, mask).cannot_at(mask.verb(), written);
                let name = format!("{} {}", mask.verb(), printable(written));
                searches.push(Search::new(name, glob, roots.map_err(located)?));
            }
        }
        Ok(Self { mask, written, location, literals, searches })
    }

    /// Returns whether it names anything.
    fn apply(&self, masks: &mut Masks) -> Result<bool> {
        let verb = self.mask.verb();
        let rule = match &self.location {
            Some(location) => format!("{verb} at {location}"),
            None => format!("--{verb} {}", printable(self.written)),
        };
        let workdir = masks.draft.mounts.deciding(&masks.draft.workdir);
        let may_add_files =
            matches!(masks.project, Project::Frozen(_)) && workdir.access == Access::Write;
        if may_add_files && self.mask == Mask::Protect {
            self.literals.iter().for_each(|path| masks.keep_absent(path));
        }
        let matches = self.searches.iter().flat_map(Search::matches);
        // Where a command can change nothing, no search is made, and any match is safe as it is.
        let is_skipped = |search: &Search| search.roots.is_empty() && search.glob.start.is_dir();
        let mut exists = self.searches.iter().any(is_skipped);
        for path in matches.chain(self.literals.clone()) {
            exists |= masks.named_path(&path, self.mask, &rule)?;
        }
        Ok(exists)
    }

    /// To `.gitignore` and to `exclude`, a leading slash means the top of the project.
    fn stray_slash(&self, workspace: &Path) -> Option<String> {
        let relative = self.written.strip_prefix("/").ok()?;
        workspace.join(relative).symlink_metadata().ok()?;
        Some(format!(
            "`{verb}` takes {} as an absolute path, and there is no such file: to {verb} the workspace's, write {}",
            printable(self.written),
            printable(relative),
            verb = self.mask.verb(),
        ))
    }

    fn lacks_project(&self) -> Option<String> {
        is_in_project(self.written).then(|| {
            format!(
                "with no project, `{} {}` names nothing: for a file of a grant, give its absolute path",
                self.mask.verb(),
                printable(self.written),
            )
        })
    }

    fn names_nothing(&self) -> Error {
        Error::refused(format!("cannot protect {}: there is no such file", printable(self.written)))
            .with_help("create it first, or protect the folder that will hold it")
            .at(self.location.clone())
    }
}
