//! Work on a large tree, beside the tools that people use for the same job.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Bench, Line, Samples, interleave, time};

const FILES: usize = 50_000;

pub(super) const LINES: &[Line] = &[
    Line {
        name: "first freeze",
        peer: "cp -a, then sha256sum",
        unit: "ms",
        target: 0.4,
        needs: &[],
        measure: first_freeze,
    },
    Line {
        name: "freeze after ten edits",
        peer: "git add -A && git write-tree",
        unit: "ms",
        target: 0.5,
        needs: &["base"],
        measure: freeze_after_edits,
    },
    Line {
        name: "run with checkpoints",
        peer: "git add -A && git write-tree",
        unit: "ms",
        target: 2.0,
        needs: &["base"],
        measure: checkpoints_after_edits,
    },
    Line {
        name: "qa after ten edits",
        peer: "cp -a, then sha256sum twice",
        unit: "ms",
        target: 0.25,
        needs: &[],
        measure: qa_after_edits,
    },
    Line {
        name: "run in a large tree",
        peer: "find . -name .git",
        unit: "ms",
        target: 0.5,
        needs: &[],
        measure: run_in_tree,
    },
];

fn first_freeze(bench: &Bench) -> Result<Samples> {
    let tree = Tree::plant(bench)?;
    let ours = || {
        let taken = time(bench.coldroom().arg("freeze").arg(&tree.0))?;
        discard(&bench.dir.join("store")).map(|()| taken)
    };
    interleave(5, ours, || tree.copy_and_hash(1))
}

fn freeze_after_edits(bench: &Bench) -> Result<Samples> {
    beside_git(bench, &["freeze"])
}

fn checkpoints_after_edits(bench: &Bench) -> Result<Samples> {
    beside_git(bench, &["run", "--checkpoint", "--", "true"])
}

fn beside_git(bench: &Bench, args: &[&str]) -> Result<Samples> {
    let tree = Tree::plant(bench)?;
    let mut ours = bench.coldroom();
    ours.args(args).current_dir(&tree.0);
    let mut peer = tree.shell("git add -A && git write-tree");
    peer.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_SYSTEM", "/dev/null");
    // The untimed first pass does without compression, which would take it a minute.
    time(&mut tree.shell("git init -q && git -c core.compression=0 add -A"))?;
    time(&mut ours)?;
    crate::run(&mut Command::new("sync"))?;
    // Each side first catches up on the other's edits, untimed.
    let round = |command: &mut Command| {
        time(command)?;
        tree.edit()?;
        time(command)
    };
    interleave(21, || round(&mut ours), || round(&mut peer))
}

fn qa_after_edits(bench: &Bench) -> Result<Samples> {
    let tree = Tree::plant(bench)?;
    let mut ours = bench.coldroom();
    ours.args(["qa", "--", "true"]).current_dir(&tree.0);
    time(&mut ours)?;
    crate::run(&mut Command::new("sync"))?;
    interleave(5, || tree.edit().and_then(|()| time(&mut ours)), || tree.copy_and_hash(2))
}

/// A Developer's workspace is searched for repositories before and after its command.
fn run_in_tree(bench: &Bench) -> Result<Samples> {
    let tree = Tree::plant(bench)?;
    let mut ours = bench.coldroom();
    ours.args(["run", "--", "true"]).current_dir(&tree.0);
    let mut peer = tree.shell("find . -name .git");
    time(&mut tree.shell("git init -q"))?;
    interleave(21, || tree.edit().and_then(|()| time(&mut ours)), || time(&mut peer))
}

/// 50,000 distinct files in 5,000 folders, about 1 GB. As in real projects, most are small and a
/// few hold most of the bytes.
struct Tree(PathBuf);

impl Tree {
    fn plant(bench: &Bench) -> Result<Self> {
        let tree = Self(bench.dir.join("app"));
        let filler = "a line of text, as source files have\n".repeat(1 << 18);
        for index in 0..FILES {
            let path = tree.file(index);
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            let size = match (index % 997, index % 19) {
                (0, _) => 8 << 20,
                (_, 0) => 100_000 + index,
                _ => index * 7919 % 11_000,
            };
            fs::write(path, format!("{index}\n{}", &filler[..size]))?;
        }
        crate::run(&mut Command::new("sync")).map(|()| tree)
    }

    fn file(&self, index: usize) -> PathBuf {
        self.0.join(format!("package-{}/module-{}/file-{index}.txt", index / 500, index / 10))
    }

    fn edit(&self) -> Result<()> {
        (0..10).try_for_each(|n| {
            Ok(File::options().append(true).open(self.file(1 + n * 4999))?.write_all(b"edit\n")?)
        })
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.0);
        command
    }

    fn copy_and_hash(&self, passes: usize) -> Result<f64> {
        let hash = "; find ../copy -type f -exec sha256sum {} +".repeat(passes);
        let taken = time(&mut self.shell(&format!("cp -a . ../copy{hash}")))?;
        discard(&self.0.with_file_name("copy")).map(|()| taken)
    }
}

/// Removes a round's output, and lets the disk settle so that the next round does not pay for it.
fn discard(path: &Path) -> Result<()> {
    fs::remove_dir_all(path)?;
    crate::run(&mut Command::new("sync"))
}
