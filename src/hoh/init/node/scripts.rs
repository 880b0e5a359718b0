//! The commands that an npm script runs, and what each is for.

use serde_json::Value;

use crate::hoh::init::tree::quoted;

const LINTERS: [&str; 15] = [
    "aud",
    "audit-ci",
    "eslint",
    "prettier",
    "standard",
    "semistandard",
    "xo",
    "biome",
    "oxlint",
    "jshint",
    "tslint",
    "stylelint",
    "markdownlint",
    "dprint",
    "tsd",
];
const BUILDERS: [&str; 14] = [
    "tsc", "babel", "swc", "esbuild", "rollup", "webpack", "tsup", "tsdown", "tshy", "unbuild",
    "napi", "node-gyp", "rimraf", "del-cli",
];
const RUNNERS: [&str; 7] = ["mocha", "ava", "tape", "tap", "jasmine", "uvu", "node"];
/// How many scripts one script may lead to. They can call each other.
const MOST_CALLS: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Job {
    Lint,
    Build,
    Other,
}

pub(super) struct Step {
    pub(super) command: String,
    pub(super) job: Job,
}

impl Step {
    /// Without `c8` or `nyc`, which write reports and can fail tests that pass.
    pub(super) fn without_coverage(&self) -> &str {
        let mut wrapped =
            ["c8 ", "nyc "].into_iter().filter_map(|it| self.command.strip_prefix(it));
        let is_runner = |rest: &&str| RUNNERS.iter().any(|it| rest.split(' ').next() == Some(it));
        wrapped.find(is_runner).unwrap_or(&self.command)
    }
}

/// What `npm run NAME` runs, with its hooks and the scripts that it calls.
pub(super) fn steps(scripts: &Value, name: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    add_steps(scripts, name, Job::Other, &mut 0, &mut steps);
    steps
}

fn add_steps(scripts: &Value, name: &str, outer: Job, calls: &mut usize, steps: &mut Vec<Step>) {
    *calls += 1;
    let purpose = match name.split([':', '-']).next() {
        _ if name.split([':', '-']).any(|part| matches!(part, "lint" | "format")) => Job::Lint,
        Some("build" | "compile" | "clean") => Job::Build,
        _ => outer,
    };
    for hook in [format!("pre{name}"), name.into(), format!("post{name}")] {
        let Some(script) = scripts[&hook].as_str() else { continue };
        for command in chain(script) {
            let words = Vec::from_iter(command.split_whitespace());
            match words[..] {
                ["npm" | "yarn" | "pnpm", "run" | "run-script", called]
                | ["yarn" | "pnpm", called]
                    if scripts[called].is_string() && *calls < MOST_CALLS =>
                {
                    add_steps(scripts, called, purpose, calls, steps);
                }
                _ => steps.push(Step { command: command.into(), job: job(&words, purpose) }),
            }
        }
    }
}

/// The parts of `a && b`. A script with any other shell syntax that joins them stays whole.
fn chain(script: &str) -> Vec<&str> {
    let parts = Vec::from_iter(script.split("&&").map(str::trim));
    let stands_alone = |part: &&str| {
        let is_closed = ['"', '\''].iter().all(|&quote| part.matches(quote).count() % 2 == 0);
        let changes_shell = part.starts_with("cd ") || part.starts_with("export ");
        is_closed && !changes_shell && !part.contains([';', '|', '('])
    };
    if parts.iter().all(stands_alone) { parts } else { vec![script] }
}

fn job(words: &[&str], purpose: Job) -> Job {
    let program = words.iter().find(|word| !word.contains('=') && **word != "npx");
    let program = program.copied().unwrap_or_default();
    if words.iter().any(|word| word.contains(['&', ';', '|'])) {
        purpose
    } else if LINTERS.contains(&program) || program == "tsc" && words.contains(&"--noEmit") {
        Job::Lint
    } else if BUILDERS.contains(&program) && purpose != Job::Lint {
        Job::Build
    } else {
        purpose
    }
}

/// One command that runs these, with the project's programs on PATH.
pub(super) fn command<'a>(steps: impl IntoIterator<Item = &'a Step>) -> String {
    let commands = Vec::from_iter(steps.into_iter().map(|step| step.command.as_str()));
    exec(&commands.join(" && "))
}

pub(super) fn exec(script: &str) -> String {
    format!("npm exec --offline -c {}", quoted(script))
}
