//! Denied attempts are on record, and nothing else is.

mod commands;
mod exports;
mod seen;
pub mod timeline;

use serde_json::Value;

use crate::world::World;

/// What a script is denied, whether or not it succeeds.
#[track_caller]
fn violations(world: &World, role: &str, flags: &[&str], script: &str) -> Vec<Value> {
    let (done, report) = world.report(role, flags, script);
    assert!(done.code < 123 || done.code > 125, "{done:?}");
    report["violations"].as_array().unwrap().clone()
}

/// Each different target, with the workspace left off.
#[track_caller]
fn targets(world: &World, role: &str, flags: &[&str], script: &str) -> Vec<String> {
    let workspace = format!("{}/", world.workspace.display());
    let all = violations(world, role, flags, script);
    let mut targets: Vec<String> =
        all.iter().map(|v| v["target"].as_str().unwrap().replace(&workspace, "")).collect();
    targets.dedup();
    targets
}
