//! Tells an agent that cannot start from one that fails. The first is no result of its role's.

mod obstacle;
mod trace;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) use self::obstacle::Obstacle;
pub(super) use self::trace::{Startup, interpreter_line};
use super::agent_sandbox::AgentSandbox;
use crate::Result;
use crate::policy::{Blueprint, Policy};
use crate::sandbox::{Outcome, Report};
use crate::text::printable;

const CODE: [&str; 10] = ["py", "js", "mjs", "cjs", "ts", "sh", "rb", "pl", "jar", "so"];
const NO_MODULE: i32 = 77;
/// Looks for a module and runs none of it.
const FIND_MODULE: &str =
    "import importlib.util, sys; sys.exit(0 if importlib.util.find_spec(sys.argv[1]) else 77)";
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why an agent that failed with no output had never started, if that is so.
pub(super) fn diagnose(
    sandbox: &AgentSandbox,
    report: &Report,
    stderr: &str,
) -> Result<Option<String>> {
    let made_request = sandbox.gateway.as_ref().is_some_and(|it| it.meter().requests() > 0);
    if made_request || !matches!(report.outcome, Outcome::Exited { code: 1.. }) {
        return Ok(None);
    }
    let blueprint = &report.blueprint;
    let startup = Startup::trace(blueprint, &sandbox.argv);
    let named = || unseen_code(blueprint, &startup.module_roots, stderr);
    if let Some(obstacle) = startup.obstacle.clone().or_else(named) {
        return Ok(Some(obstacle.explain(blueprint)));
    }
    let Some((mut command, module)) = startup.python_module else { return Ok(None) };
    command.extend(["-c".into(), FIND_MODULE.into(), module.clone()]);
    let command = command.into_iter().map(Into::into).collect();
    let probe = sandbox.invocation_of(command, Policy::new().timeout(PROBE_TIMEOUT), Vec::new());
    let is_missing = sandbox.run(probe)?.outcome == Outcome::Exited { code: NO_MODULE };
    Ok(is_missing.then(|| {
        format!(
            "the {} cannot start: its Python finds no module {}; grant the directory that holds \
             it with `ro = [\"DIR\"]`, and name that in `env = [\"PYTHONPATH=DIR\"]`",
            blueprint.role,
            printable(module)
        )
    }))
}

/// Code that the agent's errors name, that the host has, and that a grant would show. A name in
/// quotes may be that of a module in one of `roots`.
fn unseen_code(blueprint: &Blueprint, roots: &[PathBuf], stderr: &str) -> Option<Obstacle> {
    let words = stderr.split(|c: char| c.is_whitespace() || "'\"`:,()".contains(c));
    let mut paths = Vec::from_iter(words.filter(|word| word.starts_with('/')).map(PathBuf::from));
    let quoted = stderr.lines().flat_map(|line| line.split('\'').skip(1).step_by(2));
    for name in quoted.filter(|name| !name.is_empty() && !name.contains(' ')) {
        for root in roots {
            let ends = ["", ".py", "/__init__.py", ".js", "/index.js", "/package.json"];
            paths.extend(ends.map(|end| root.join(format!("{name}{end}"))));
        }
    }
    let mut obstacles = paths.into_iter().filter(|path| is_code(path)).map(Obstacle::Unseen);
    obstacles.find(|obstacle| !obstacle.grants(blueprint).is_empty())
}

fn is_code(path: &Path) -> bool {
    let has_name = path.extension().is_some_and(|it| CODE.iter().any(|known| it == *known))
        || path.ends_with("package.json");
    path.metadata()
        .is_ok_and(|status| status.is_file() && (has_name || trace::is_executable(&status)))
}
