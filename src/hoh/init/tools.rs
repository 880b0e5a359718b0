//! Projects whose build tool needs no more than a row of `proposals.toml`.

use serde::Deserialize;

use super::proposal::Proposal;
use super::tree::{Tree, file_name, parent};
use crate::policy::built_in;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    tools: Vec<Tool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tool {
    id: String,
    markers: Vec<String>,
    run: String,
    build: Option<String>,
    #[serde(default)]
    compiled: Vec<String>,
    /// Whether a Python package may drive it, and then it seldom works alone.
    #[serde(default)]
    builds_extensions: bool,
}

pub(super) fn propose(tree: &Tree, has_python_extension: bool, proposal: &mut Proposal) {
    for tool in built_in::<Table>(include_str!("proposals.toml")).tools {
        let is_used = tool.markers.iter().any(|marker| tree.has(marker));
        if is_used && !(tool.builds_extensions && has_python_extension) {
            proposal.check(&tool.id, tool.run);
            proposal.build.extend(tool.build);
            let is_in_scratch =
                |file: &str| file.split('/').any(|part| matches!(part, "target" | "build"));
            proposal.exclude_compiled(tree, tool.compiled, is_in_scratch);
            proposal.include.retain(|file| !is_in_scratch(file));
        }
    }
    // CMake's other build directories, such as an IDE's.
    for cache in tree.files.iter().filter(|file| file_name(file) == "CMakeCache.txt") {
        let directory = parent(cache);
        if !directory.is_empty() && !tree.has(&format!("{directory}/CMakeLists.txt")) {
            proposal.exclude_path(directory);
            proposal.include.retain(|file| !file.starts_with(&format!("{directory}/")));
        }
    }
}
