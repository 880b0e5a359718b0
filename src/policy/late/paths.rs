//! Late read-only paths. Nothing that is in view is ever covered: a command may be using it, and the
//! guards are kept up in the mounts that it started with.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::{Addition, Content, Tree, Widening};
use crate::error::Context;
use crate::policy::guards::{Mask, Watched};
use crate::policy::host::{ResolvedPath, rebase};
use crate::policy::{Access, Blueprint, Kind, Mount, Origin};
use crate::text::printable;
use crate::{Error, Result};

/// Each takes two descriptors while it is made, and a process often has only 1,024.
const MOST_TREES: usize = 300;
const RESTART: &str = "name a path inside it, or start the sandbox again with the grant";

/// One granted path.
struct Granted<'a> {
    real: &'a Path,
    rule: String,
    /// The sandbox as it would be, had it been started with the grant.
    model: &'a Blueprint,
}

impl Widening {
    /// `model` is what the sandbox's policy resolves to with `paths` among its `ro`.
    pub(crate) fn add_paths(&mut self, paths: &[PathBuf], model: &Blueprint) -> Result<()> {
        let real = |path: &PathBuf| Ok(ResolvedPath::of(path).cannot_at("grant", path)?.real);
        // A directory comes before what lies in it.
        for real in paths.iter().map(real).collect::<Result<BTreeSet<_>>>()? {
            let rule = format!("allow --ro {}", printable(&real));
            self.add_path(&Granted { real: &real, rule, model })?;
        }
        for mount in model.mounts.iter() {
            if let Kind::Link { to } = &mount.kind
                && self.is_vacant(&mount.target)
                && self.can_hold(self.blueprint.mounts.supplying(&mount.target))
            {
                self.push(mount.clone(), Content::Link(to.clone()));
            }
        }
        let is_new = |warning: &&String| !self.blueprint.warnings.contains(warning);
        self.warnings.extend(model.warnings.iter().filter(is_new).cloned());
        Ok(())
    }

    fn add_path(&mut self, granted: &Granted) -> Result<()> {
        let shown = printable(granted.real);
        let mut views = granted.model.mounts.views_of(granted.real);
        views.retain(|view| granted.model.mounts.supplying(view).is_live());
        if views.is_empty() {
            self.warnings.push(format!("{shown} is hidden from this sandbox, and stays so"));
        }
        for view in views {
            let mounts = &self.blueprint.mounts;
            if self.shows(&view, granted.real) {
                if mounts.deciding(&view).access == Access::Write {
                    self.warnings.push(format!("{shown} stays writable: `allow` only adds"));
                }
                continue;
            }
            if mounts.get(&view).is_some() {
                let message = format!("the running sandbox has its own {}", printable(&view));
                return Err(Error::refused(message).with_help(RESTART));
            }
            if !self.is_vacant(&view) {
                self.warnings.push(format!(
                    "{shown} holds paths that the sandbox has already, so it is shown entry by entry: \
                     an entry that the host adds or replaces beside those needs another `allow`"
                ));
            }
            self.add_entry(&view, granted.real, granted)?;
        }
        Ok(())
    }

    /// Shows `source` at `view`, around whatever is mounted there.
    fn add_entry(&mut self, view: &Path, source: &Path, granted: &Granted) -> Result<()> {
        let is_masked = !granted.model.mounts.supplying(view).is_live();
        if is_masked || self.blueprint.mounts.get(view).is_some() {
            return Ok(());
        }
        if !self.can_hold(self.blueprint.mounts.supplying(view)) {
            let holder = &self.blueprint.mounts.supplying(view).target;
            let [view, holder] = [view, holder].map(printable);
            let message = format!("cannot add {view} to the running sandbox: it lies in {holder}");
            return Err(Error::refused(message).with_help("start the sandbox again with the grant"));
        }
        let found = source.symlink_metadata().cannot_at("grant", source)?;
        if self.is_vacant(view) && found.is_symlink() {
            let to = source.read_link().cannot_at("grant", source)?;
            let kind = Kind::Link { to: to.clone() };
            self.push(Mount::new(view, kind, Access::Read, &*granted.rule), Content::Link(to));
        } else if self.is_vacant(view) {
            self.add_tree(view, source, granted)?;
        } else if found.is_dir() {
            for entry in fs::read_dir(source).cannot_at("list", source)? {
                let name = entry.cannot_at("list", source)?.file_name();
                self.add_entry(&view.join(&name), &source.join(&name), granted)?;
            }
        }
        Ok(())
    }

    fn add_tree(&mut self, view: &Path, source: &Path, granted: &Granted) -> Result<()> {
        let is_tree = |addition: &&Addition| matches!(addition.content, Content::Tree(_));
        if self.additions.iter().filter(is_tree).count() == MOST_TREES {
            let shown = printable(granted.real);
            let message = format!("granting {shown} now takes more than {MOST_TREES} mounts");
            return Err(Error::refused(message).with_help(RESTART));
        }
        // Whatever the model has in place of the host's own files, an empty mask stands for it.
        let is_mask = |mount: &&Mount| {
            let is_same = mount.shows == Some(rebase(&mount.target, view, source));
            mount.kind != Kind::Protected && !(mount.is_live() && is_same)
        };
        let masks: Vec<&Mount> = granted.model.mounts.within(view).filter(is_mask).collect();
        let watched = watched_in(granted.model, view);
        let mut hidden: BTreeSet<PathBuf> =
            masks.iter().flat_map(|mask| beneath(&mask.target, view)).collect();
        // One of these may appear before the tree is made.
        hidden.extend(watched.values().flat_map(|watched| watched.views.iter().cloned()));
        // For a container that borrows the tree.
        for path in watched.keys() {
            let whole = granted.model.guards.watched[path].clone();
            self.blueprint.guards.watched.insert(path.clone(), whole);
        }
        let tree = Tree {
            source: source.to_owned(),
            granted: granted.real.to_owned(),
            hidden: hidden.into_iter().collect(),
            watched,
        };
        let kind = Kind::Bind { source: source.to_owned() };
        let mount = Mount::new(view, kind, Access::Read, &*granted.rule).showing(source);
        self.push(mount, Content::Tree(tree));
        for mask in masks {
            let mounts = &mut self.blueprint.mounts;
            if mounts.deciding(&mask.target).kind != Kind::Hidden {
                let origin = mask.origin.clone();
                mounts.insert(Mount::new(&mask.target, Kind::Hidden, Access::Read, origin));
            }
        }
        Ok(())
    }

    fn push(&mut self, mount: Mount, content: Content) {
        let holder = self.blueprint.mounts.supplying(&mount.target);
        self.additions.push(Addition {
            target: mount.target.clone(),
            holder: holder.target.clone(),
            is_holder_read_only: holder.access != Access::Write,
            content,
        });
        self.blueprint.mounts.insert(mount);
    }

    /// Whether the host's own `source` is at `view` already.
    fn shows(&self, view: &Path, source: &Path) -> bool {
        let mounts = &self.blueprint.mounts;
        mounts.supplying(view).is_live() && mounts.shown_at(view).as_deref() == Some(source)
    }

    fn is_vacant(&self, view: &Path) -> bool {
        self.blueprint.mounts.within(view).next().is_none()
    }

    /// Whether a mount point can be made in `holder` with no change to the user's files.
    fn can_hold(&self, holder: &Mount) -> bool {
        let mounts = &self.blueprint.mounts;
        let is_private = matches!(holder.kind, Kind::Tmpfs { .. }) && holder.shows.is_none()
            || holder.origin == Origin::Image;
        // A read-only holder is made writable for this, so no command may be able to swap it.
        let stays = |directory: &Path| {
            let mount = mounts.deciding(directory);
            mount.access != Access::Write
                || mount.target == directory
                || mount.pins.contains(directory)
        };
        is_private && (holder.access == Access::Write || holder.target.ancestors().all(stays))
    }
}

/// The hidden paths beneath `view` that the host could replace.
fn watched_in(model: &Blueprint, view: &Path) -> BTreeMap<PathBuf, Watched> {
    let mut found = BTreeMap::new();
    for (path, watched) in &model.guards.watched {
        let views: BTreeSet<_> = watched.views.iter().flat_map(|it| beneath(it, view)).collect();
        if watched.mask == Mask::Hide && !views.is_empty() {
            found.insert(path.clone(), Watched { views, ..watched.clone() });
        }
    }
    found
}

fn beneath(path: &Path, top: &Path) -> Option<PathBuf> {
    path.strip_prefix(top).ok().filter(|rest| *rest != "").map(Path::to_owned)
}
