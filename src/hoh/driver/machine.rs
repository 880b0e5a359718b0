//! What differs in a run whose candidates are whole machines.

use super::context::LoopDriver;
use crate::error::Context;
use crate::harness::AgentRole;
use crate::hoh::machine::{Machines, copy_out};
use crate::policy::Policy;
use crate::store::remove_tree;
use crate::{Result, image};

impl LoopDriver<'_> {
    /// The run's machines, and the snapshot that the Developer would start from now.
    pub(super) fn machine(&self) -> Option<(&Machines, &String)> {
        self.config.machines.as_deref().zip(self.run.state.snapshot.as_ref())
    }

    /// A role's policy for this step. Its sandbox is a fork of the latest snapshot.
    pub(super) fn policy(&self, role: AgentRole) -> Policy {
        let mut policy = self.config.policy(role);
        if let Some((_, snapshot)) = self.machine() {
            policy.image = Some(snapshot.clone());
            // Only a read-only root has an empty folder over the workdir.
            let is_blind = role == AgentRole::Planner && self.config.blind_planner;
            policy.writable_root = Some(!is_blind);
        }
        policy
    }

    /// Makes the workspace a copy of the latest snapshot's workdir.
    pub(super) fn mirror(&mut self) -> Result<()> {
        let Some((machines, snapshot)) = self.machine() else { return Ok(()) };
        if self.mirrored.as_ref() == Some(snapshot) {
            return Ok(());
        }
        // The directory itself stays, since it has the loop's lock.
        let workspace = self.workspace();
        for entry in workspace.read_dir().cannot_at("list", workspace)? {
            remove_tree(entry.cannot_at("list", workspace)?.path())?;
        }
        copy_out(&image::open(self.store, snapshot)?, &machines.workdir, workspace)?;
        self.mirrored = Some(snapshot.clone());
        Ok(())
    }
}
