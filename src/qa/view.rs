//! The mounts that show one Tester the candidate, and the folders behind them.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Bench, changes};
use crate::error::Context;
use crate::policy::{Access, Blueprint, Kind, Mount, Project, Role, Selection, Upper};
use crate::sandbox::{Order, Place};
use crate::store::{Candidate, Store, TempDir};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tree {
    ReadOnly,
    /// Changes go to a layer that is inspected afterwards.
    Writable,
}

pub(crate) struct Setup {
    pub(crate) blueprint: Blueprint,
    tree: Tree,
    folder: TempDir,
}

const UPPER: &str = "upper";

impl Setup {
    pub(super) fn new(bench: &Bench, order: &Order, tree: Tree) -> Result<Self> {
        let (store, size) = (bench.candidate().store(), order.policy.scratch_size);
        if size.is_some() && (tree == Tree::Writable || bench.built.is_some()) {
            return Err(Error::unsupported(
                "`scratch_size` cannot be enforced with `build` or `overlay`",
            )
            .with_help("their files go to disk: put the store on a file system with a quota"));
        }
        let folder = store.temp_dir()?;
        let make =
            |path: PathBuf| fs::create_dir_all(&path).cannot_at("make", &path).map(|()| path);

        // The lowest layer gives the scratch folders places to be mounted on.
        let skeleton = make(folder.path().join("skeleton"))?;
        let mut mounts = Vec::new();
        for (index, path) in bench.scratch.iter().enumerate() {
            make(skeleton.join(path))?;
            let fresh = || make(scratch(&folder, index));
            let kind = match (&bench.built, size) {
                (Some(built), _) => Kind::Overlay {
                    layers: vec![scratch(&built.setup.folder, index)],
                    upper: Some(Upper::Disk(fresh()?)),
                },
                (None, None) => Kind::Bind { source: fresh()? },
                (None, size) => Kind::Tmpfs { size },
            };
            mounts.push(Mount::new(
                bench.workspace().join(path),
                kind,
                Access::Write,
                "a scratch folder",
            ));
        }
        let layers = bench
            .layers
            .iter()
            .map(|layer| layer.view.path().to_owned())
            .chain([skeleton])
            .collect();
        let (upper, access, rule) = match tree {
            Tree::ReadOnly => (None, Access::Read, "the tester cannot change the candidate"),
            Tree::Writable => {
                let upper = Upper::Disk(make(folder.path().join(UPPER))?);
                (
                    Some(upper),
                    Access::Write,
                    "files may be added; changing the candidate voids the verdict",
                )
            }
        };
        mounts.push(Mount::new(bench.workspace(), Kind::Overlay { layers, upper }, access, rule));

        let (workspace, project) = (bench.workspace(), &Project::Frozen(mounts));
        let place = Place { role: Role::Tester, workspace, project, store: Some(store.path()) };
        Ok(Self { blueprint: order.blueprint(&place)?, tree, folder })
    }

    /// The paths of the bench's trees that the command changed in its own view.
    pub(super) fn changes(&self, bench: &Bench) -> Result<Vec<PathBuf>> {
        match self.tree {
            Tree::ReadOnly => Ok(Vec::new()),
            Tree::Writable => {
                let kind_at = |path: &Path| bench.trees().find_map(|tree| tree.kind_at(path));
                changes::find(&self.upper(), &kind_at)
            }
        }
    }

    pub(super) fn freeze_additions(&self, store: &Store) -> Result<Candidate> {
        Ok(store.freeze_selected(self.upper(), &Selection::everything())?.candidate)
    }

    fn upper(&self) -> PathBuf {
        self.folder.path().join(UPPER).join(Upper::CHANGES)
    }
}

fn scratch(folder: &TempDir, index: usize) -> PathBuf {
    folder.path().join(format!("scratch-{index}"))
}
