//! Runs trusted tests on a throw-away copy of a candidate, and signs the score.

use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use super::reward::Reward;
use crate::audit::{Journal, Time, receipt};
use crate::error::Context;
use crate::policy::host::overlap;
use crate::policy::{
    Access, Blueprint, Policy, Project, Role, RunSpec, Selection, Source, Version,
};
use crate::sandbox::{Invocation, Report, Sandbox};
use crate::store::{Candidate, CandidateId, Store, remove_tree};
use crate::text::printable;
use crate::{Error, Result};

const SCRIPT: &str = "test.sh";
const TESTS: &str = "/tests";
const LOGS: &str = "/logs";
const OUTPUT: &str = "output.log";

pub(super) struct Grader {
    /// Frozen once, so that every candidate meets the same tests.
    pub tests: Candidate,
    pub workdir: PathBuf,
    /// Where in the project the tests go too, in place of what is there.
    pub at: Option<PathBuf>,
    pub policy: Policy,
}

pub(crate) struct Score {
    pub reward: Reward,
    /// In the store.
    pub receipt: PathBuf,
    /// What the grader printed.
    pub output: PathBuf,
}

/// The predicate of a score's receipt.
#[derive(Serialize)]
struct Predicate<'a> {
    version: Version,
    coldroom: &'a str,
    run: &'a str,
    time: Time,
    /// The run that made the candidate.
    graded_run: Option<&'a str>,
    #[serde(flatten)]
    reward: &'a Reward,
    tests: CandidateId,
    /// All that the grader left in /logs.
    logs: CandidateId,
    policy: &'a Blueprint,
    report: &'a Report,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Record<'a> {
    Started { command: &'a [&'a str] },
    Ended { report: Box<Report> },
}

/// A folder with nothing left out.
pub(super) fn freeze_whole(store: &Store, dir: &Path) -> Result<Candidate> {
    Ok(store.freeze_selected(dir, &Selection::everything())?.candidate)
}

/// Starts a script as Harbor does, whether or not it has its exec bit or a `#!` line.
pub(super) fn script_command(path: &str) -> [&str; 4] {
    ["sh", "-c", r#"chmod +x "$0" && "$0" 2>&1"#, path]
}

impl Grader {
    pub(super) fn grade(&self, candidate: &Candidate, graded_run: Option<&str>) -> Result<Score> {
        let store = candidate.store();
        let temp = store.temp_dir()?;
        let copy = temp.path().join("project");
        let tests = temp.path().join("tests");
        let logs = temp.path().join("logs");
        candidate.checkout(&copy)?;
        self.tests.checkout(&tests)?;
        if let Some(at) = &self.at {
            self.tests.checkout(clear(&copy, at)?)?;
        }
        for name in ["verifier", "agent", "artifacts"] {
            fs::create_dir_all(logs.join(name)).cannot_at("create", &logs)?;
        }

        let script = format!("{TESTS}/{SCRIPT}");
        let command = script_command(&script);
        let mut journal = Journal::create(store.path(), "grade")?;
        journal.append(&Record::Started { command: &command })?;
        let mut policy = self.policy.clone();
        policy.workdir = Some(self.workdir.clone());
        let spec = RunSpec {
            project: Project::Copy(copy),
            policy,
            ..RunSpec::new(Role::Grader, &self.workdir)
        };
        let sandbox = Sandbox { invocation: Invocation::new(spec) }
            .store(store)
            .mount(&tests, TESTS, Access::Write)
            .mount(&logs, LOGS, Access::Write)
            .log(journal.log())
            .command(command);
        let report = sandbox.run()?;

        let output = journal.dir().join(OUTPUT);
        fs::write(&output, [report.stdout(), report.stderr()].concat())
            .cannot_at("write", &output)?;
        let logs = freeze_whole(store, &logs)?;
        for kept in [&logs, &self.tests, candidate] {
            store.pin(journal.dir(), kept.id())?;
        }
        let signed = reward_of(&report, &logs, &output).and_then(|reward| {
            let predicate = Predicate {
                version: Version,
                coldroom: env!("CARGO_PKG_VERSION"),
                run: journal.name(),
                time: Time::now(),
                graded_run,
                reward: &reward,
                tests: self.tests.id(),
                logs: logs.id(),
                policy: &report.blueprint,
                report: &report,
            };
            let receipt = journal.receipt(receipt::Kind::Grade, candidate.id(), &predicate)?;
            Ok(Score { reward, receipt, output: output.clone() })
        });
        let bound = signed.iter().map(|score| &score.receipt).chain([&output]);
        journal.append_with(&Record::Ended { report: report.into() }, bound)?;
        journal.finish()?;
        signed
    }
}

/// A grader that was cut short has no score, even if a reward lies there.
fn reward_of(report: &Report, logs: &Candidate, output: &Path) -> Result<Reward> {
    let outcome = report.outcome();
    let reward = match outcome {
        crate::Outcome::Exited { .. } => Reward::read(logs),
        _ => Err(Error::failed("it did not finish")),
    };
    reward.map_err(|cause| {
        Error::failed(format!("the grader {outcome}, and there is no score: {cause}"))
            .with_help(format!("its output is in {}", printable(output)))
            .caused_by(cause)
    })
}

/// Makes way for `at` in a checkout. A link that the Developer left on the way is not followed.
fn clear(copy: &Path, at: &Path) -> Result<PathBuf> {
    let mut path = copy.to_owned();
    for part in at {
        if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            remove_tree(&path)?;
            fs::create_dir(&path).cannot_at("create", &path)?;
        }
        path.push(part);
    }
    remove_tree(&path).map(|()| path)
}

/// Finds a script that cannot start before any token is spent.
pub(super) fn check_tests(dir: &Path) -> Result<()> {
    let script = Source::read(dir.join(SCRIPT))?;
    if script.text().split('\n').next().is_some_and(|line| line.ends_with('\r')) {
        let message =
            format!("{} has CRLF line ends, which no shell reads", printable(script.path()));
        return Err(Error::invalid(message).with_help("save it with LF line ends"));
    }
    Ok(())
}

/// The path in its plain form, if the project can stand there.
pub(super) fn check_workdir(path: &Path) -> Result<PathBuf> {
    let is_taken = [TESTS, LOGS].iter().any(|own| overlap(path, own.as_ref()));
    if is_taken || !path.is_absolute() || path.components().any(|part| part == Component::ParentDir)
    {
        return Err(Error::invalid(format!("the workdir cannot be {}", printable(path)))
            .with_help("give a folder such as /app, outside /tests and /logs"));
    }
    Ok(path.components().collect())
}
