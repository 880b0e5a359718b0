//! The mounts that show one Tester the candidate, and the folders behind them.

use std::fs;
use std::path::{Path, PathBuf};

use super::changes;
use super::layout::Layout;
use crate::error::Context;
use crate::policy::{Access, Kind, Mount, Origin, Project, RunSpec, Selection, Upper};
use crate::sandbox::{PreparedSandbox, Purpose};
use crate::store::{Candidate, Store, TempDir};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tree {
    ReadOnly,
    /// Changes go to a layer that is inspected afterwards.
    Writable,
}

pub(super) struct TesterView {
    pub(super) blueprint: PreparedSandbox,
    /// Whether the policy has `overlay`. A build's tree is writable either way.
    pub(super) is_overlay_mode: bool,
    tree: Tree,
    folder: TempDir,
}

const UPPER: &str = "upper";

impl TesterView {
    pub(super) fn new(
        layout: &Layout,
        spec: &RunSpec,
        tree: Tree,
        purpose: Purpose,
    ) -> Result<Self> {
        let store = layout.candidate().candidate.store();
        let workspace = &layout.workspace;
        let size = spec.policy.scratch_size.map(|size| size.0);
        if size.is_some() && (tree == Tree::Writable || layout.build_folder.is_some()) {
            return Err(Error::unsupported(
                "`scratch_size` cannot be enforced with `build` or `overlay`",
            )
            .with_help("their files go to disk: put the store on a file system with a quota"));
        }
        let folder = store.temp_dir()?;

        // The lowest layer gives the scratch folders places to be mounted on.
        let skeleton = make(folder.path().join("skeleton"))?;
        let mut mounts = Vec::new();
        for (index, scratch) in layout.scratch.iter().enumerate() {
            make(skeleton.join(&scratch.path))?;
            if scratch.is_mounted || tree == Tree::ReadOnly {
                mounts.push(scratch_mount(layout, index, &folder, size)?);
            }
            for path in &scratch.protected {
                let rule = "it is protected, and part of the candidate";
                mounts.push(Mount::new(workspace.join(path), Kind::Protected, Access::Read, rule));
            }
        }
        let views = layout.trees.iter().map(|tree| tree.view.path().to_owned());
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

        let mut spec = RunSpec {
            workspace: workspace.to_owned(),
            project: Project::Frozen(mounts),
            store: Some(store.path().to_owned()),
            ..spec.clone()
        };
        if has_uv_environment(layout) {
            // uv judges by the times of files whether the project must be installed again. In a
            // view it always would, and that changes the frozen environment.
            spec.policy.env.0.entry("UV_NO_SYNC".into()).or_insert(Some("1".into()));
        }
        let is_overlay_mode = spec.policy.overlay == Some(true);
        Ok(Self { blueprint: PreparedSandbox::new(&spec, purpose)?, is_overlay_mode, tree, folder })
    }

    /// The folder that holds its scratch folders.
    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The paths of the frozen trees that the command changed in its own view, and the protected
    /// paths that it added.
    pub(super) fn changes(&self, layout: &Layout) -> Result<Vec<PathBuf>> {
        if self.tree == Tree::ReadOnly {
            return Ok(Vec::new());
        }
        let kind_at =
            |path: &Path| layout.trees.iter().find_map(|tree| tree.candidate.kind_at(path));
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

fn has_uv_environment(layout: &Layout) -> bool {
    ["uv.lock", ".venv/pyvenv.cfg"].into_iter().all(|path| {
        layout.trees.iter().any(|tree| tree.candidate.kind_at(Path::new(path)).is_some())
    })
}

fn scratch_mount(
    layout: &Layout,
    index: usize,
    folder: &TempDir,
    size: Option<u64>,
) -> Result<Mount> {
    let scratch = &layout.scratch[index];
    let target = layout.workspace.join(&scratch.path);
    let name = format!("scratch-{index}");
    let mut layers = Vec::new();
    if let Some(build_folder) = &layout.build_folder {
        let built = build_folder.join(&name);
        layers.push(if scratch.protected.is_empty() { built } else { built.join(Upper::CHANGES) });
    }
    if !scratch.protected.is_empty() {
        layers.push(layout.candidate().view.path().join(&scratch.path));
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
