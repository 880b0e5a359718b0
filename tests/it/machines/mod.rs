//! An image as a whole machine.

mod agents;
mod build;
mod gpu;
mod layers;
mod networks;
mod root;
mod snapshots;
mod tasks;
