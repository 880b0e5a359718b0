//! Whether a freeze of 500,000 files costs more for each than one of 50,000.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::{Bench, Line, Samples, interleave};

const SIZES: [usize; 2] = [500_000, 50_000];

const fn line(
    name: &'static str,
    unit: &'static str,
    measure: fn(&Bench) -> Result<Samples>,
) -> Line {
    Line { name, peer: "50,000 files", unit, target: 1.0, needs: &["time"], measure }
}

pub(super) const LINES: &[Line] = &[
    line("500,000 files, time", "s a million files", |bench| per_file(bench, "%e")),
    line("500,000 files, memory", "kB a million files", |bench| per_file(bench, "%M")),
];

/// `figure` is one of GNU time's, taken of a first freeze. The files are tiny, so that the cost of
/// each entry is not lost in that of its bytes.
fn per_file(bench: &Bench, figure: &str) -> Result<Samples> {
    for size in SIZES {
        for index in 0..size {
            let folder = bench.dir.join(format!("{size}/{}/{}", index / 5000, index / 50));
            if index % 50 == 0 {
                fs::create_dir_all(&folder)?;
            }
            fs::write(folder.join(format!("file-{index}.txt")), index.to_string())?;
        }
    }
    let freeze = |size: usize| -> Result<f64> {
        crate::run(&mut Command::new("sync"))?;
        let mut command = Command::new("/usr/bin/time");
        command.current_dir(bench.dir).args(["-o", "figure", "-f", figure]).arg(bench.binary);
        crate::read(command.args(["--store", "store", "freeze", &size.to_string()]))?;
        fs::remove_dir_all(bench.dir.join("store"))?;
        let taken: f64 = fs::read_to_string(bench.dir.join("figure"))?.trim().parse()?;
        Ok(taken * 1e6 / size as f64)
    };
    // The first reading of a file writes its access time.
    SIZES.into_iter().try_for_each(|size| freeze(size).map(drop))?;
    interleave(5, || freeze(SIZES[0]), || freeze(SIZES[1]))
}
