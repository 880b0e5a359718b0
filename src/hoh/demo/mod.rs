//! A small project, and a scripted agent that takes it through six loops.

use std::fs;
use std::path::Path;

use super::Config;
use crate::Result;
use crate::error::Context;

/// What the viewer is told first.
pub(crate) const OPENING: &str = include_str!("opening.txt");

const FILES: [(&str, &str); 3] = [
    ("agent.sh", include_str!("agent.sh")),
    ("calc/SPEC.md", include_str!("SPEC.md")),
    ("calc/coldroom.toml", include_str!("demo.toml")),
];

/// Writes the demo into `dir`.
pub(crate) fn unpack(dir: &Path) -> Result<Config> {
    fs::create_dir_all(dir.join("calc")).cannot_at("write in", dir)?;
    for (name, text) in FILES {
        fs::write(dir.join(name), text).cannot_at("write", dir.join(name))?;
    }
    Config::read(&dir.join("calc/coldroom.toml"))
}
