//! Warnings about settings that have no effect on a candidate that is already frozen.

use std::path::Path;

use crate::Result;
use crate::error::Context;
use crate::policy::RunSpec;
use crate::policy::host::ResolvedPath;
use crate::policy::selection::Patterns;
use crate::policy::unused::{for_any_role, warning};
use crate::store::Candidate;
use crate::text::printable;

/// One policy may serve the freeze and the test, so `exclude` and `include` get a warning only if
/// the candidate is not as they say.
pub(super) fn warnings(candidate: &Candidate, spec: &RunSpec) -> Result<Vec<String>> {
    let policy = &spec.policy;
    let selection = policy.selection()?;
    let mut warnings = for_any_role(policy);

    let included: Vec<&Path> =
        policy.include.iter().map(|path| path.strip_prefix(".").unwrap_or(path)).collect();
    let leads_to_included = |path: &Path| included.iter().any(|kept| kept.starts_with(path));
    let excluded = Patterns::new(&policy.exclude)?;
    let mut paths = candidate.walk().map(|entry| &entry.path);
    if let Some(path) = paths.find(|path| excluded.matches(path) && !leads_to_included(path)) {
        let reason = format!("the candidate was frozen with {}", printable(path));
        warnings.push(warning("exclude", &reason));
    }
    if let Some(path) = included.iter().find(|path| candidate.kind_at(path).is_none()) {
        let reason = format!("the candidate was frozen without {}", printable(path));
        warnings.push(warning("include", &reason));
    }

    if policy.scratch_size.is_some() {
        let workspace = ResolvedPath::of(&spec.workspace).cannot_at("find", &spec.workspace)?.real;
        if candidate.scratch_folders(&selection.at(&workspace))?.is_empty() {
            warnings.push(warning("scratch_size", "the candidate has no scratch folder"));
        }
    }
    Ok(warnings)
}
