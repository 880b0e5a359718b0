//! Layers, each stored once as a directory that overlayfs can mount.
//!
//! A tar is first [staged](stage), which any number of threads may do at once. A [`Stack`] then
//! [plans](plan) it against the layers below, and [writes](write) the plan unless the store has it.

mod budget;
mod plan;
mod record;
mod settle;
mod stage;
mod view;
mod write;

use std::fs;
use std::path::PathBuf;

use coldroom_jail::{Ownership, Steward};
use sha2::{Digest, Sha256};

pub(super) use budget::{Budget, SizeLimit};
pub(super) use record::{Layer, Mounted, Tar};
pub(super) use stage::Staged;
pub(super) use view::{Node, View};
pub(crate) use view::{Step, walk};

use super::files::{install, write_record};
use super::tar_reader::Member;
use crate::Result;
use crate::error::Context;
use crate::store::layout::layer::{RECORD, ROOT};
use crate::store::{Folder, Store, TempDir, VERSION, layout};
use plan::Plan;
use record::Record;
use write::LowerFiles;

/// Linux 6.1 takes 256 bytes of lower directories, and each one slows a start and every lookup.
const MAX_MOUNTED: usize = 32;
pub(super) const KEY_DIGITS: usize = 32;

/// A name for the way that owners are stored. Layers of two such ways are never mounted together.
pub(super) fn owners_name(ownership: Ownership) -> String {
    match ownership {
        Ownership::Shifted => "shifted".into(),
        Ownership::Subordinate { first, .. } => format!("range-{}-{}", first.uid, first.gid),
        Ownership::Single { .. } => SINGLE_OWNER.into(),
    }
}

pub(super) const SINGLE_OWNER: &str = "single";

/// The layers of an image that is being made.
pub(super) struct Stack<'a> {
    store: &'a Store,
    steward: &'a Steward,
    /// Bottom first.
    mounted: Vec<Mounted>,
    /// They have no image yet to keep `gc` from them.
    held: Vec<Layer>,
}

/// The two names under which a layer may be found without its tar.
pub(super) struct Aliases {
    /// For one that is the same on whatever is below it.
    alone: String,
    /// For one that depends on the layers below.
    in_chain: String,
}

impl Aliases {
    /// For the last of `sources`, which say what each layer is made from, bottom first.
    pub(super) fn of(ownership: Ownership, sources: &[String]) -> Self {
        let owners = owners_name(ownership);
        let alias =
            |kind, sources| key(Sha256::new_with_prefix(format!("{kind} {owners} {sources:?}")));
        Self {
            alone: alias("alone", &sources[sources.len() - 1..]),
            in_chain: alias("chain", sources),
        }
    }

    pub(super) fn find(&self, store: &Store) -> Result<Option<Layer>> {
        match Layer::by_alias(store, &self.alone)? {
            Some(layer) => Ok(Some(layer)),
            None => Layer::by_alias(store, &self.in_chain),
        }
    }
}

/// A plan's result.
struct Made {
    layer: Layer,
    depends_on_lower: bool,
}

impl<'a> Stack<'a> {
    /// The caller keeps the image that `mounted` is from.
    pub(super) fn new(store: &'a Store, steward: &'a Steward, mounted: Vec<Mounted>) -> Self {
        Self { store, steward, mounted, held: Vec::new() }
    }

    pub(super) fn ownership(&self) -> Ownership {
        self.steward.ownership()
    }

    /// Makes a tar into the layer that goes on top of this stack.
    pub(super) fn unpack(&self, staged: &Staged, aliases: Option<&Aliases>) -> Result<Layer> {
        let made = self.make(Some(&staged.tar), &staged.members, &staged.temp, 0)?;
        if let Some(Aliases { alone, in_chain }) = aliases {
            made.layer
                .add_alias(self.store, if made.depends_on_lower { in_chain } else { alone })?;
        }
        Ok(made.layer)
    }

    pub(super) fn push(&mut self, layer: Layer) {
        let Record { entries, is_whole, .. } = layer.record;
        // Overlayfs refuses a directory twice, and the upper of the two hides all of the lower.
        self.mounted.retain(|below| !is_whole && below.key != layer.key && below.entries > 0);
        if entries > 0 || self.mounted.is_empty() {
            self.mounted.push(Mounted { key: layer.key.clone(), entries });
        }
        self.held.push(layer);
    }

    /// Gives at least one layer and few enough to mount, bottom first.
    pub(super) fn finish(&mut self) -> Result<Vec<Mounted>> {
        let count = self.mounted.len();
        if !(1..=MAX_MOUNTED).contains(&count) {
            let kept = spared_from_flattening(&self.mounted);
            let made = self.make(None, &[], &self.store.temp_dir()?, count - kept)?;
            self.mounted.truncate(kept);
            self.push(made.layer);
        }
        Ok(self.mounted.clone())
    }

    /// Stores the layer that `members` give, with the top `absorbed` layers of the stack in it.
    fn make(
        &self,
        tar: Option<&Tar>,
        members: &[Member],
        temp: &TempDir,
        absorbed: usize,
    ) -> Result<Made> {
        let directories: Vec<PathBuf> =
            self.mounted.iter().rev().map(|layer| layer.directory(self.store)).collect();
        let lower = View::open(&directories)?;
        let staged = Folder::open(temp.path())?;
        let make = |ownership| {
            let mut plan = Plan::new(&lower, members, ownership)?;
            let is_whole = settle(&mut plan, absorbed, &staged).cannot("read the layers below")?;
            let source = tar.map(|tar| &tar.digest);
            let owners = owners_name(self.ownership());
            let mut hash = Sha256::new_with_prefix(format!("{owners} {source:?} {is_whole}"));
            plan.describe(plan::ROOT, &mut hash);
            let key = key(hash);
            let depends_on_lower = plan.depends_on_lower;
            if let Some(layer) = Layer::by_key(self.store, &key)? {
                return Ok(Made { layer, depends_on_lower });
            }
            let draft = temp.path().join("layer");
            fs::create_dir(&draft).cannot_at("create", &draft)?;
            // A store that holds no whiteout holds no machine's root either.
            let lower_files = if absorbed > 0 { LowerFiles::Copied } else { LowerFiles::Linked };
            let entries = write::write(&plan, lower_files, &staged, &Folder::open(&draft)?, ROOT)?;
            let bytes = members.iter().fold(0, |sum: u64, member| sum.saturating_add(member.size));
            let record = Record { version: VERSION, tar: tar.cloned(), bytes, entries, is_whole };
            write_record(&draft.join(RECORD), &record)?;
            let folder = layout::layer(self.store.path(), &key);
            let layer = install(&draft, &folder, || Layer::by_key(self.store, &key))?;
            Ok(Made { layer, depends_on_lower })
        };
        self.steward.act(make).cannot("unpack a layer")?
    }
}

/// Finishes a plan, and tells whether it had to take in every layer below to need no whiteout.
fn settle(plan: &mut Plan, absorbed: usize, staged: &Folder) -> std::io::Result<bool> {
    if absorbed > 0 {
        plan.absorb(absorbed)?;
    }
    if !plan.settle(plan::ROOT)? || write::can_hold_whiteout(staged) {
        return Ok(false);
    }
    plan.absorb(plan.lower.depth())?;
    plan.settle(plan::ROOT).map(|_| true)
}

/// How many layers stay as they are. One joins the others only if it is no larger than they are
/// together, so a base image stays shared and a file is seldom copied again.
fn spared_from_flattening(mounted: &[Mounted]) -> usize {
    let mut kept = mounted.len().min(MAX_MOUNTED / 2);
    let mut entries: u64 = mounted[kept..].iter().map(|layer| layer.entries).sum();
    while kept > 1 && mounted[kept - 1].entries <= entries {
        kept -= 1;
        entries += mounted[kept].entries;
    }
    kept
}

fn key(hash: Sha256) -> String {
    hex::encode(&hash.finalize()[..KEY_DIGITS / 2])
}
