//! An image as a whole machine.

mod agents;
mod build;
mod first_release;
pub mod fixture;
mod given_away;
mod gpu;
mod layers;
mod networks;
mod owners;
mod root;
mod services;
mod snapshots;
mod tasks;
