//! Projects with a `package.json`.

mod outputs;
mod scripts;

use serde_json::Value;

use self::scripts::{Job, Step};
use super::proposal::Proposal;
use super::tree::Tree;

/// What `npm init` writes for a project with no tests.
const PLACEHOLDER: &str = r#"echo "Error: no test specified" && exit 1"#;
/// node-gyp would download the headers that are installed with Node.
const USE_OWN_HEADERS: &str =
    r#"export npm_config_nodedir="$(node -p 'path.resolve(process.execPath, "../..")')""#;

pub(super) fn propose(tree: &Tree, proposal: &mut Proposal) {
    if !tree.has("package.json") {
        return;
    }
    let package: Value = match serde_json::from_str(&tree.text("package.json")) {
        Ok(package) => package,
        Err(error) => return proposal.warnings.push(format!("package.json is not JSON: {error}")),
    };
    proposal.exclude.extend(["*.tsbuildinfo", ".eslintcache"].map(String::from));
    let scripts = &package["scripts"];
    let test = scripts::steps(scripts, "test");
    propose_build(tree, &package, &test, proposal);

    let tests = Vec::from_iter(
        test.iter().filter(|step| step.job == Job::Other).map(Step::without_coverage),
    );
    if tests.is_empty() || scripts["test"] == PLACEHOLDER {
        return;
    }
    let is_coverage = |word: &str| matches!(word, "c8" | "nyc" | "--coverage");
    let reports = tests.iter().any(|command| command.split_whitespace().any(is_coverage));
    if reports && (!tree.has_directory("coverage") || tree.is_ignored("coverage")) {
        proposal.scratch.insert("coverage".into());
    }
    let is_tests_alone = tests.iter().eq(test.iter().map(|step| &step.command));
    proposal.check(
        "npm",
        if is_tests_alone { "npm test".into() } else { scripts::exec(&tests.join(" && ")) },
    );
}

fn propose_build(tree: &Tree, package: &Value, test: &[Step], proposal: &mut Proposal) {
    let script = ["build", "compile"].into_iter().find(|name| package["scripts"][name].is_string());
    let own = script.map(|name| scripts::steps(&package["scripts"], name)).unwrap_or_default();
    let before_tests = Vec::from_iter(test.iter().filter(|step| step.job == Job::Build));
    let steps = Vec::from_iter(own.iter().filter(|step| step.job != Job::Lint));
    let runs = |program: &str| {
        let mut all = steps.iter().chain(&before_tests);
        all.any(|step| step.command.split_whitespace().any(|word| word == program))
    };
    let has_workspaces = package.get("workspaces").is_some();
    let has_build = script.is_some() || !before_tests.is_empty() || has_workspaces;
    let has_output = outputs::exclude(tree, runs("tsc"), has_build, proposal);
    if runs("napi") {
        proposal.exclude.extend(tree.own_globs("*.node"));
    }
    if tree.has("binding.gyp") {
        // gyp also writes makefiles beside the dependencies that have a .gyp file.
        let outputs = ["/build", "/prebuilds", "*.target.mk", "/node_modules/*/*.Makefile"];
        proposal.exclude.extend(outputs.map(String::from));
        proposal.build.push(format!("{USE_OWN_HEADERS} && {}", scripts::exec("node-gyp rebuild")));
    }

    let command = match script {
        _ if !before_tests.is_empty() => scripts::command(before_tests.iter().copied()),
        _ if !has_output && !runs("napi") => return,
        Some(name) if steps.len() == own.len() => format!("npm run {name}"),
        Some(_) if !steps.is_empty() => scripts::command(steps.iter().copied()),
        _ if has_workspaces => "npm run build --workspaces --if-present".into(),
        _ if tree.has("tsconfig.json") => scripts::exec("tsc --build"),
        _ => {
            return proposal
                .warnings
                .push("no command was found that compiles the TypeScript: set `build`".into());
        }
    };
    proposal.build.push(command);
}
