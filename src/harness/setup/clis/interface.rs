//! What each CLI's file provides.

use crate::Result;
use crate::harness::setup::gatherer::Gatherer;
use crate::harness::setup::layout::Layout;

/// What the agent is told of its sandbox.
pub(super) const BRIEFING: &str = include_str!("briefing.md");

pub(in crate::harness::setup) struct Cli {
    pub(in crate::harness::setup) layout: Layout,
    pub(in crate::harness::setup) gather: fn(&mut Gatherer) -> Result<()>,
    /// Tells the agent of its sandbox.
    pub(in crate::harness::setup) brief: fn(&mut Gatherer),
    /// For a CLI that Coldroom has to name a model to.
    pub(in crate::harness::setup) default_model: fn(&Gatherer) -> Result<Option<DefaultModel>>,
}

pub(in crate::harness::setup) struct DefaultModel {
    pub(in crate::harness::setup) provider: Option<String>,
    pub(in crate::harness::setup) name: String,
}
