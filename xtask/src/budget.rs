//! How many crates a user of each part compiles.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::cargo;

/// Each package, without its default features, and the most crates that its tree may have.
const BUDGETS: [(&str, usize); 2] = [("coldroom-jail", 30), ("coldroom", 110)];

pub(crate) fn check() -> Result<()> {
    for (package, most) in BUDGETS {
        let mut tree = cargo::command(&["tree", "--locked", "--no-default-features"]);
        tree.args(["--package", package, "--edges=normal,build", "--prefix=none"]);
        let listing = crate::read(&mut tree)?;
        // A line is a name, a version, and remarks in brackets.
        let crates: BTreeSet<_> = listing.lines().map(|line| line.split(" (").next()).collect();
        println!("{package} has {} crates in its tree, of {most} at most", crates.len());
        ensure!(crates.len() <= most, "{package} has too many crates in its tree");
    }
    Ok(())
}
