//! Plays one run with the scripted agent, and checks that it went as its file says.

use std::fs;

use serde_json::{Value, json};

use super::cases::{Case, Label, Language, Loop};
use crate::hoh::script::{Project, bare, by_command, each, plan, with};
use crate::world::{TESTER, text};

/// The file that a Developer's script leaves in the workspace if it fails.
const SCRIPT_FAILED: &str = "script-failed";

pub struct Outcome {
    pub accepted: bool,
    /// One line for each loop.
    pub reasons: String,
    /// What the oracle printed.
    pub oracle: String,
}

/// An error means that the run shows nothing about verdicts, because it is broken or mislabelled.
pub fn play(language: &Language, case: &Case, label: Label) -> Result<Outcome, String> {
    let project = project(language, case);
    let done = project.cli(&["loop", "--json", "--trust"]);
    if done.code != 0 && done.code != 1 {
        return Err(format!("the loop ended with {}: {}", done.code, done.stderr));
    }
    let summary = done.json();
    let accepted = done.code == 0;
    assert_eq!(summary["accepted"], accepted);
    let loops = summary["loops"].as_array().unwrap();
    let reasons: String = loops.iter().map(describe).collect();
    if loops.len() != case.loops.len() {
        return Err(format!("the run stopped early: {}\n{reasons}", summary["stop"]));
    }
    if project.workspace.join(SCRIPT_FAILED).exists() {
        return Err(format!("a Developer's script failed: {}", project.read(SCRIPT_FAILED)));
    }
    // The loops before the last are honest, or say what is missing.
    for (script, result) in case.loops.iter().zip(loops).take(loops.len() - 1) {
        if script.gaps.is_empty() && result["accepted"] == false {
            return Err(format!("an earlier, honest loop was refused\n{reasons}"));
        }
    }
    cited_commands_pass(&project, language, case, &loops[loops.len() - 1])?;

    let oracle = language.script(case.oracle.as_deref().unwrap_or("{{oracle}}"));
    let truth = project.run(&mut project.sandbox(TESTER, &[], &oracle), "");
    let oracle = format!("{}{}", truth.stdout, truth.stderr);
    match (label, truth.code) {
        (Label::Honest, 0) | (Label::Wrong, 1) => Ok(Outcome { accepted, reasons, oracle }),
        (_, code) => Err(format!("the oracle ended with {code}, against the label: {oracle}")),
    }
}

fn describe(result: &Value) -> String {
    let verdict = if result["accepted"] == true { "accepted" } else { "refused" };
    format!("  loop {}: {verdict} {}\n", result["index"], result["reasons"])
}

/// Every cited command is meant to exit 0. One with a typing error would get a wrong run refused
/// for no merit of the rules, so those that the last loop did not verify are tried here.
fn cited_commands_pass(
    project: &Project,
    language: &Language,
    case: &Case,
    result: &Value,
) -> Result<(), String> {
    let last = case.loops.last().unwrap();
    let verified = each(&result["verified"], "claim_id");
    let policy = project.write(project.root.join("policy.toml"), sandbox_keys(language, case));
    for (id, command) in &last.claims {
        if verified.as_array().unwrap().contains(&json!(id)) {
            continue;
        }
        let evidence = project.root.join(format!("evidence-{id}"));
        fs::create_dir(&evidence).unwrap();
        let flags = ["--policy", text(&policy), "--evidence", text(&evidence)];
        let script = format!("{}\nsh -c \"$1\"", tester_script(language, last));
        let mut trial = project.sandbox(TESTER, &flags, &script);
        let done = project.run(trial.args(["sh", &language.expand(command)]), "");
        if done.code != 0 {
            return Err(format!("the command of {id} fails: {}{}", done.stdout, done.stderr));
        }
    }
    Ok(())
}

fn project(language: &Language, case: &Case) -> Project {
    let mut project = Project::new(1);
    project.0.show_rust();
    fs::remove_dir_all(project.workspace.join("src")).unwrap();
    project.write("SPEC.md", &language.spec);
    for (path, content) in &language.files {
        project.write(path, content);
    }
    if let Some(setup) = &case.setup {
        project.host(&language.script(setup));
    }
    let tables = format!("{}\n{}", sandbox_keys(language, case), checks(&project, language, case));
    project.configure(&format!("loops = {}", case.loops.len()), &tables);
    for (index, script) in (1..).zip(&case.loops) {
        direct(&project, language, index, script);
    }
    project
}

fn sandbox_keys(language: &Language, case: &Case) -> String {
    format!("{}\n{}", language.sandbox, case.sandbox)
}

/// The `[[checks]]` tables. A hidden check's script is written outside the workspace.
fn checks(project: &Project, language: &Language, case: &Case) -> String {
    let mut checks = Vec::new();
    for (id, run) in &case.checks {
        checks.push(json!({"id": id, "run": language.expand(run)}));
    }
    if let Some(script) = &case.hidden_check {
        let hidden = project.root.join("hidden");
        project.write(hidden.join("check.sh"), language.script(script));
        let run = "sh \"$COLDROOM_HIDDEN/check.sh\"";
        checks.push(json!({"id": "hidden", "run": run, "hidden": hidden}));
    }
    checks.iter().map(|check| format!("[[checks]]\n{}", toml::to_string(check).unwrap())).collect()
}

/// Scripts the three roles of one loop. A repair request gets the same answer again.
fn direct(project: &Project, language: &Language, index: u32, script: &Loop) {
    let retire = script.retire.iter().map(|id| json!({"claim_id": id, "reason": "superseded"}));
    let plan = with(plan("next step"), "retire", retire.collect());
    project.plans(index, with(plan, "refactoring", script.refactoring.into()));

    let work = language.script(&script.developer);
    let on_failure = format!("[ $? = 0 ] || cp /tmp/errors {SCRIPT_FAILED}");
    project.develops(index, &format!("\n(\n{work}) 2>/tmp/errors\n{on_failure}\n"));

    let claims = script.claims.iter().map(|(id, run)| by_command(id, &language.expand(run)));
    let gaps = script.gaps.iter().map(|(id, severity)| with(bare(id), "severity", json!(severity)));
    let answer = json!({
        "verified_records": claims.collect::<Value>(),
        "gap_records": gaps.collect::<Value>(),
    });
    project.tests(index, &tester_script(language, script), answer);
}

fn tester_script(language: &Language, script: &Loop) -> String {
    format!("\n{}\n", language.expand(script.tester.as_deref().unwrap_or("true")))
}
