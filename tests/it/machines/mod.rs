//! An image as a whole machine.

mod agents;
mod build;
pub mod fixture;
mod gpu;
mod layers;
mod networks;
mod owners;
mod root;
mod snapshots;
mod tasks;
