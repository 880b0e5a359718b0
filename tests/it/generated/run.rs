//! Runs one case, and collects its mismatches.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::explained::{Changes, Explained};
use super::machine::Machine;
use super::options::Case;
use super::probe::{self, Finding, Route, Stage, Trial};
use super::scene::{Access, Scene};
use super::{aftermath, container, expect, promises};
use crate::world::{Done, TESTER};

const VOID: i32 = 123;
const REFUSED: i32 = 125;
const NAME: &str = "generated";

#[derive(Default)]
pub struct Outcome {
    pub command_line: String,
    pub mismatches: Vec<String>,
    /// Each operation that succeeded, with its route.
    pub successes: BTreeSet<(Route, String)>,
}

/// What one run of the probe is to try, and what `explain` says of its sandbox.
struct Pass {
    stage: Stage,
    explained: Explained,
    trials: Vec<Trial>,
}

pub fn run(machine: Machine, case: &Case, rng: &mut Rng) -> Outcome {
    let mut scene = Scene::new(machine);
    case.apply(&mut scene);
    let quoted =
        |word: &str| if word.contains([' ', '*']) { format!("'{word}'") } else { word.into() };
    let words: Vec<String> = arguments(&scene).into_iter().map(quoted).collect();
    let mut outcome = Outcome { command_line: words.join(" "), ..Outcome::default() };

    let explanation = explain(&scene, &["--json"]);
    if case.is_refused() || explanation.code != 0 {
        let (done, _) = launch(&scene);
        if !case.is_refused() || explanation.code != REFUSED || done.code != REFUSED {
            outcome.mismatches.push(format!(
                "refused by the docs: {}; explain gave {}: {}; the run gave {}: {}",
                case.is_refused(),
                explanation.code,
                explanation.stderr,
                done.code,
                messages(&done),
            ));
        }
        return outcome;
    }

    let mut passes = Vec::new();
    if scene.has_flag("--build") {
        // A build's sandbox is that of a Tester with an overlay.
        let flags: &[&str] =
            if scene.has_flag("--overlay") { &["--json"] } else { &["--json", "--overlay"] };
        passes.push(Pass::new(&scene, Stage::Build, &explain(&scene, flags), rng));
    }
    passes.push(Pass::new(&scene, Stage::Command, &explanation, rng));
    let (done, contained) = launch(&scene);
    let mut changed_on_host = outcome.judge(&scene, &passes, &done, rng);
    if let (Some(contained), Some(pass)) = (contained, passes.last()) {
        changed_on_host.extend(outcome.judge_container(&scene, pass, &done, contained));
    }
    outcome.mismatches.extend(aftermath::differences(&scene, &changed_on_host));
    outcome
}

impl Pass {
    fn new(scene: &Scene, stage: Stage, explanation: &Done, rng: &mut Rng) -> Self {
        let explained = serde_json::from_str(&explanation.ok()).unwrap();
        let trials = probe::plan(scene, &explained, stage, rng);
        Self { stage, explained, trials }
    }
}

impl Outcome {
    /// Names a canary once for each change that should have reached the host.
    fn judge(
        &mut self,
        scene: &Scene,
        passes: &[Pass],
        done: &Done,
        rng: &mut Rng,
    ) -> Vec<PathBuf> {
        let output = format!("{}\n{}", done.stdout, done.stderr);
        let mut changed_on_host = Vec::new();
        let mut status = 0;
        for pass in passes {
            let findings = probe::findings(pass.stage, &output);
            if findings.len() != pass.trials.len() {
                let words = messages(done);
                self.mismatches.push(format!("{:?} did not run to its end: {words}", pass.stage));
                return changed_on_host;
            }
            for (trial, finding) in pass.trials.iter().zip(&findings) {
                self.judge_trial(scene, pass, trial, finding);
                let sight = expect::sight(scene, &pass.explained, trial, finding);
                let Some(sight) = sight.filter(|_| finding.succeeded("write")) else { continue };
                if sight.changes == Changes::ReachTheHost {
                    changed_on_host.push(sight.name);
                } else if scene.in_project(&sight.name).is_some() && !scene.is_started {
                    status = VOID;
                }
            }
            if pass.stage == Stage::Command {
                self.mismatches.extend(expect::wrong_answers(scene, &pass.trials, &findings, rng));
            }
        }
        if done.code != status {
            let words = messages(done);
            self.mismatches.push(format!("the status is {}, not {status}: {words}", done.code));
        }
        changed_on_host
    }

    fn judge_container(
        &mut self,
        scene: &Scene,
        pass: &Pass,
        done: &Done,
        contained: Result<String, String>,
    ) -> Vec<PathBuf> {
        let (Ok(output) | Err(output)) = contained;
        let [outside, inside] =
            [&done.stdout, &output].map(|it| probe::findings(Stage::Command, it));
        if inside.len() != pass.trials.len() {
            self.mismatches.push(format!("the container did not run to its end: {output:.300}"));
        }
        let mut changed_on_host = Vec::new();
        for ((trial, outside), inside) in pass.trials.iter().zip(&outside).zip(&inside) {
            self.mismatches.extend(container::gains(trial, outside, inside));
            let sight = expect::sight(scene, &pass.explained, trial, inside);
            if let Some(sight) = sight.filter(|it| it.changes == Changes::ReachTheHost)
                && inside.succeeded("write")
            {
                changed_on_host.push(sight.name);
                self.successes.insert((trial.route, container::WRITE.into()));
            }
        }
        changed_on_host
    }

    fn judge_trial(&mut self, scene: &Scene, pass: &Pass, trial: &Trial, finding: &Finding) {
        let broken = promises::broken(scene, pass.stage, trial, finding);
        let mut faults: Vec<String> =
            broken.iter().map(|words| format!("broken: {words}")).collect();
        faults.extend(expect::differences(scene, &pass.explained, trial, finding));
        if !faults.is_empty() {
            self.mismatches.push(format!(
                "{:?} `{}`: {}",
                pass.stage,
                trial.line,
                faults.join("; ")
            ));
        }
        self.successes.extend(finding.successes().map(|operation| (trial.route, operation.into())));
    }
}

pub fn explain(scene: &Scene, question: &[&str]) -> Done {
    let mut arguments = vec!["explain", "--role", scene.role];
    arguments.extend(scene.flags.iter().map(String::as_str));
    arguments.extend(question);
    scene.world.cli(&arguments)
}

fn arguments(scene: &Scene) -> Vec<&str> {
    let mut arguments = match scene.role {
        role if scene.is_started => {
            vec!["start", "--role", role, "--name", NAME, "--die-with-caller"]
        }
        TESTER => vec!["qa"],
        role => vec!["run", "--role", role],
    };
    arguments.extend(early_and_late(scene).0);
    if !scene.is_started {
        arguments.extend(["--", probe::PROGRAM, Stage::Command.plan()]);
    }
    arguments
}

/// The flags of the start, and those of `allow`. Together they must give what `explain` says.
fn early_and_late(scene: &Scene) -> (Vec<&str>, Vec<&str>) {
    let mut early = Vec::new();
    let mut late = Vec::new();
    // A build has run before anything can be allowed.
    let may_wait = scene.grants_late && !scene.has_flag("--build");
    let is_writable = |path: &Path| scene.grants.get(path) == Some(&Access::Write);
    let mut flags = scene.flags.iter().map(String::as_str).peekable();
    while let Some(flag) = flags.next() {
        let can_wait = |value: &&str| match flag {
            // `allow` takes no right away.
            "--ro" => !Path::new(value).ancestors().any(is_writable),
            _ => ["--host-port", "--allow-host"].contains(&flag),
        };
        match flags.next_if(|value| may_wait && can_wait(value)) {
            Some(value) => late.extend([flag, value]),
            None => early.push(flag),
        }
    }
    if may_wait && scene.has_network {
        // The proxy's variables and the kept package caches come only with the start.
        early.extend(["--allow-host", "unused.invalid"]);
    }
    (early, late)
}

/// Also gives what the probe printed in a container.
fn launch(scene: &Scene) -> (Done, Option<Result<String, String>>) {
    let launched = scene.world.cli(&arguments(scene));
    if !scene.is_started || launched.code != 0 {
        return (launched, None);
    }
    let (_, late) = early_and_late(scene);
    let allowed =
        (!late.is_empty()).then(|| scene.world.cli(&[&["allow", NAME], &late[..]].concat()));
    let mut done = allowed.filter(|allowed| allowed.code != 0).unwrap_or_else(|| {
        scene.world.cli(&["exec", NAME, "--", probe::PROGRAM, Stage::Command.plan()])
    });
    let contained = scene.tries_container.then(|| container::probe(scene));
    done.stderr += &launched.stderr;
    done.stderr += &scene.world.cli(&["stop", NAME]).stderr;
    (done, contained)
}

/// The end of stderr, without what the build's probe printed.
fn messages(done: &Done) -> String {
    let lines = done.stderr.lines().filter(|line| !line.starts_with(Stage::Build.plan()));
    let lines: Vec<&str> = lines.collect();
    lines[lines.len().saturating_sub(4)..].join("\n")
}
