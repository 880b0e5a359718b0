//! Checkpoints, `changes` and `undo`.

mod choosing;
mod files;
mod git;
mod random;
mod showing;
pub mod tree;
mod trouble;
mod turns;

use self::tree::Tree;
use super::*;
use crate::world::{DEVELOPER, Running, SOURCE, soon};

/// Runs a script with checkpoints, and gives the run's name.
#[track_caller]
fn run(world: &World, flags: &[&str], script: &str) -> String {
    let (done, report) = world.report(DEVELOPER, &[&["--checkpoint"], flags].concat(), script);
    done.exits(0);
    report["enforced"]["checkpoints"]["run"].as_str().unwrap().into()
}

#[track_caller]
fn undo(world: &World, args: &[&str]) -> Done {
    world.cli(&[&["undo"], args].concat())
}

fn tree(world: &World) -> Tree {
    Tree::of(&world.workspace)
}

/// Kills a run once its script has printed something, and waits until nothing of it is left.
fn kill_at_first_output(mut running: Running) {
    use std::io::Read;
    running.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    // Closing it would let the script go on.
    let _stdin = running.child.stdin.take();
    running.signal(rustix::process::Signal::KILL);
    running.finish("").exits(-9);
}
