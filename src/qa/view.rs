//! The mounts that show one Tester the candidate, and the folders behind them.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Bench, changes};
use crate::error::Context;
use crate::policy::units::Size;
use crate::policy::{Access, Kind, Mount, Origin, Project, Role, Selection, Upper};
use crate::sandbox::{Order, Place, Prepared, Purpose};
use crate::store::{Candidate, Store, TempDir};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tree {
    ReadOnly,
    /// Changes go to a layer that is inspected afterwards.
    Writable,
}

pub(crate) struct Setup {
    pub(crate) blueprint: Prepared,
    tree: Tree,
    folder: TempDir,
}

const UPPER: &str = "upper";

impl Setup {
    pub(super) fn new(bench: &Bench, order: &Order, tree: Tree, purpose: Purpose) -> Result<Self> {
        let store = bench.candidate().store();
        let workspace = bench.workspace();
        let size = order.policy.scratch_size;
        if size.is_some() && (tree == Tree::Writable || bench.built.is_some()) {
            return Err(Error::unsupported(
                "`scratch_size` cannot be enforced with `build` or `overlay`",
            )
            .with_help("their files go to disk: put the store on a file system with a quota"));
        }
        let folder = store.temp_dir()?;

        // The lowest layer gives the scratch folders places to be mounted on.
        let skeleton = make(folder.path().join("skeleton"))?;
        let mut mounts = Vec::new();
        for (index, scratch) in bench.scratch.iter().enumerate() {
            make(skeleton.join(&scratch.path))?;
            mounts.push(scratch_mount(bench, index, &folder, size)?);
            for path in &scratch.protected {
                let rule = "it is protected, and part of the candidate";
                mounts.push(Mount::new(workspace.join(path), Kind::Protected, Access::Read, rule));
            }
        }
        let views = bench.layers.iter().map(|layer| layer.view.path().to_owned());
        let layers = views.chain([skeleton]).collect();
        let (upper, access, rule) = match tree {
            Tree::ReadOnly => (None, Access::Read, "the tester cannot change the candidate"),
            Tree::Writable => (
                Some(Upper::Disk(make(folder.path().join(UPPER))?)),
                Access::Write,
                "files may be added; changing the candidate voids the verdict",
            ),
        };
        let candidate = Mount::new(workspace, Kind::Overlay { layers, upper }, access, rule);
        mounts.push(candidate.showing(workspace));

        let project = &Project::Frozen(mounts);
        let place = Place { role: Role::Tester, workspace, project, store: Some(store.path()) };
        Ok(Self { blueprint: order.prepare(&place, purpose)?, tree, folder })
    }

    /// The paths of the bench's trees that the command changed in its own view, and the protected
    /// paths that it added.
    pub(super) fn changes(&self, bench: &Bench) -> Result<Vec<PathBuf>> {
        if self.tree == Tree::ReadOnly {
            return Ok(Vec::new());
        }
        let kind_at = |path: &Path| bench.trees().find_map(|tree| tree.kind_at(path));
        let mut changed = changes::find(&self.upper(), &kind_at)?;
        let absent = self.blueprint.guards.absent.iter();
        changed.extend(absent.filter(|path| changes::may_have(&self.upper(), path)).cloned());
        Ok(changed)
    }

    pub(super) fn freeze_additions(&self, store: &Store) -> Result<Candidate> {
        Ok(store.freeze_selected(self.upper(), &Selection::everything())?.candidate)
    }

    fn upper(&self) -> PathBuf {
        self.folder.path().join(UPPER).join(Upper::CHANGES)
    }
}

fn scratch_mount(
    bench: &Bench,
    index: usize,
    folder: &TempDir,
    size: Option<Size>,
) -> Result<Mount> {
    let scratch = &bench.scratch[index];
    let target = bench.workspace().join(&scratch.path);
    let name = format!("scratch-{index}");
    let mut layers = Vec::new();
    if let Some(built) = &bench.built {
        let built = built.setup.folder.path().join(&name);
        layers.push(if scratch.protected.is_empty() { built } else { built.join(Upper::CHANGES) });
    }
    if !scratch.protected.is_empty() {
        layers.push(bench.layers[0].view.path().join(&scratch.path));
    }
    let fresh = || make(folder.path().join(&name));
    let kind = match (layers.is_empty(), size) {
        (true, None) => Kind::Bind { source: fresh()? },
        (true, Some(_)) => Kind::Tmpfs { size },
        (false, None) => Kind::Overlay { layers, upper: Some(Upper::Disk(fresh()?)) },
        (false, Some(_)) => Kind::Overlay { layers, upper: Some(Upper::Memory { size }) },
    };
    let mount = Mount::new(&target, kind, Access::Write, Origin::Scratch);
    Ok(if scratch.protected.is_empty() { mount } else { mount.showing(target) })
}

fn make(path: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&path).cannot_at("make", &path).map(|()| path)
}
