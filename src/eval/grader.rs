//! Runs trusted tests on a throw-away copy of a candidate, and signs the score.

use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use super::reward::Reward;
use super::trace::{Record, Trace};
use crate::audit::{Journal, Log, Time, receipt};
use crate::error::Context;
use crate::hoh::machine::{Machine, copy_out};
use crate::policy::host::overlap;
use crate::policy::{
    Access, Blueprint, Policy, Project, Role, RunSpec, Selection, Source, Version,
};
use crate::sandbox::{Invocation, Report, Sandbox};
use crate::store::{Candidate, CandidateId, Store, TempDir, remove_tree};
use crate::text::printable;
use crate::{Error, Exec, Result, image};

const SCRIPT: &str = "test.sh";
const TESTS: &str = "/tests";
const LOGS: &str = "/logs";
const SCRIPT_INSIDE: &str = "/tests/test.sh";

pub(super) struct Grader {
    /// Frozen once, so that every candidate meets the same tests.
    pub tests: Candidate,
    pub workdir: PathBuf,
    /// Where in the project the tests go too, in place of what is there.
    pub at: Option<PathBuf>,
    pub policy: Policy,
    /// Present if the tests run in the candidate's machine, and not beside a copy of its workdir.
    pub machine: Option<MachineGrading>,
}

pub(super) struct MachineGrading {
    /// A name or a uid.
    pub user: String,
    /// The image's variables, which an agent's machine may have set otherwise.
    pub env: Vec<(String, String)>,
}

/// What the tests run on. Nothing that they change in it is kept.
pub(super) enum Subject<'a> {
    Tree(&'a Candidate),
    /// An image's digest.
    Snapshot(&'a str),
    /// A machine with the processes that were left in it.
    Live(Box<Machine>),
}

pub(crate) struct Score {
    pub reward: Reward,
    /// In the store.
    pub receipt: PathBuf,
    /// What the grader printed.
    pub output: PathBuf,
    /// Whether the tests ran in the Developer's own machine.
    pub(super) is_live: bool,
}

/// The predicate of a score's receipt.
#[derive(Serialize)]
struct Predicate<'a> {
    version: Version,
    coldroom: &'a str,
    run: &'a str,
    time: Time,
    /// The run that made the candidate.
    graded_run: &'a str,
    /// The digest of the machine whose workdir the candidate is.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<&'a str>,
    /// The tests ran in the machine that the snapshot was taken of, beside its processes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    live: bool,
    #[serde(flatten)]
    reward: &'a Reward,
    tests: CandidateId,
    /// All that the grader left in /logs.
    logs: CandidateId,
    policy: &'a Blueprint,
    report: &'a Report,
}

/// A folder with nothing left out.
pub(super) fn freeze_whole(store: &Store, dir: &Path) -> Result<Candidate> {
    Ok(store.freeze_selected(dir, &Selection::everything())?.candidate)
}

/// Starts a script as Harbor does, whether or not it has its exec bit or a `#!` line.
pub(super) fn script_command(path: &str) -> [&str; 4] {
    ["sh", "-c", r#"chmod +x "$0" && "$0" 2>&1"#, path]
}

/// Likewise, once it is executable. Harbor's shell is bash, which then reads a script without `#!`.
pub(super) fn script_in_machine(path: &str) -> Exec {
    let script = r#"exec 2>&1; command -v bash >/dev/null && exec bash -c '"$0"' "$0"; "$0""#;
    Exec::new(["/bin/sh", "-c", script, path])
}

impl Grader {
    /// `snapshot` is the machine whose workdir `candidate` is, and `live` that machine still running.
    pub(super) fn grade(
        &self,
        candidate: &Candidate,
        snapshot: Option<&str>,
        live: Option<Machine>,
        graded_run: &str,
    ) -> Result<Score> {
        let store = candidate.store();
        let subject = match live.filter(|machine| self.can_run_in(machine)) {
            Some(machine) => Subject::Live(Box::new(machine)),
            None => snapshot.map_or(Subject::Tree(candidate), Subject::Snapshot),
        };
        let is_live = matches!(subject, Subject::Live(_));
        let mut journal = Journal::create(store.path(), "grade")?;
        journal.append(&Record::Started { command: &[SCRIPT_INSIDE] })?;
        let (report, logs) = self.run(subject, journal.log())?;
        let output = Trace::keep(&journal, &report)?.log;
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
                snapshot,
                live: is_live,
                reward: &reward,
                tests: self.tests.id(),
                logs: logs.id(),
                policy: &report.blueprint,
                report: &report,
            };
            let receipt = journal.receipt(receipt::Kind::Grade, candidate.id(), &predicate)?;
            Ok(Score { reward, receipt, output: output.clone(), is_live })
        });
        let bound = signed.iter().map(|score| &score.receipt).chain([&output]);
        journal.append_with(&Record::Ended { report: report.clone().into() }, bound)?;
        journal.finish()?;
        signed
    }

    /// Like [`Self::grade`], for what is no candidate. Nothing is signed but the run.
    pub(super) fn try_out(&self, subject: Subject) -> Result<(Result<f64>, Trace)> {
        let mut journal = Journal::create(self.tests.store().path(), "grade")?;
        journal.append(&Record::Started { command: &[SCRIPT_INSIDE] })?;
        let (report, logs) = self.run(subject, journal.log())?;
        let trace = Trace::keep(&journal, &report)?;
        journal.append_with(&Record::Ended { report: report.clone().into() }, [&trace.log])?;
        journal.finish()?;
        Ok((reward_of(&report, &logs, &trace.log).map(|reward| reward.reward), trace))
    }

    /// Whether a machine that was started for another role suits the tests. It must have their
    /// grants, and no way out that they lack.
    pub(super) fn can_run_in(&self, machine: &Machine) -> bool {
        fn within<T: PartialEq>(some: &[T], all: &[T]) -> bool {
            some.iter().all(|item| all.contains(item))
        }
        let (own, other) = (&self.policy, &machine.policy);
        let [own_hosts, other_hosts] = [own, other]
            .map(|it| it.allow_hosts.iter().map(ToString::to_string).collect::<Vec<_>>());
        self.machine.is_some()
            && within(&own_hosts, &other_hosts)
            && (own_hosts.iter().any(|host| host == "*") || within(&other_hosts, &own_hosts))
            && within(&own.host_ports, &other.host_ports)
            && within(&own.ro, &other.ro)
            && within(&own.sockets, &other.sockets)
            && within(&own.device, &other.device)
            && within(&own.rw, &other.rw)
            && within(&other.rw, &own.rw)
            && own.secrets.is_empty()
            && own.network == other.network
    }

    /// Runs the tests, and gives what they left in /logs too.
    fn run(&self, subject: Subject, log: Log) -> Result<(Report, Candidate)> {
        let store = self.tests.store();
        let (report, temp) = match (subject, &self.machine) {
            (Subject::Live(machine), Some(how)) => self.run_in(*machine, how, log)?,
            (Subject::Live(_), None) => unreachable!("`can_run_in` comes first"),
            (Subject::Snapshot(digest), Some(how)) => {
                let policy = self.policy.clone().image(digest);
                let spec = RunSpec { policy, ..RunSpec::new(Role::Grader, "") };
                let invocation = Invocation { log: Some(log.clone()), ..Invocation::new(spec) };
                self.run_in(Machine::start(store, invocation)?.0, how, log)?
            }
            (Subject::Snapshot(digest), None) => self.run_on_copy(log, |copy| {
                fs::create_dir(copy).cannot_at("create", copy)?;
                copy_out(&image::open(store, digest)?, &self.workdir, copy)
            })?,
            (Subject::Tree(tree), _) => self.run_on_copy(log, |copy| tree.checkout(copy))?,
        };
        Ok((report, freeze_whole(store, &temp.path().join("logs"))?))
    }

    fn run_in(
        &self,
        mut machine: Machine,
        how: &MachineGrading,
        log: Log,
    ) -> Result<(Report, TempDir)> {
        machine.install(&self.tests, "tests", SCRIPT)?;
        machine.clear_rewards()?;
        let mut exec = script_in_machine(SCRIPT_INSIDE).user(&how.user);
        for (name, value) in &how.env {
            exec = exec.env(name, value);
        }
        for (name, value) in self.policy.env.values(|name| std::env::var_os(name))? {
            if let Some(value) = value {
                exec = exec.env(name, value);
            }
        }
        let report = machine.run(exec, self.policy.timeout.map(Into::into), Some(log))?;
        Ok((report, machine.stop()?))
    }

    fn run_on_copy(
        &self,
        log: Log,
        make_copy: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<(Report, TempDir)> {
        let store = self.tests.store();
        let temp = store.temp_dir()?;
        let copy = temp.path().join("project");
        let tests = temp.path().join("tests");
        let logs = temp.path().join("logs");
        make_copy(&copy)?;
        self.tests.checkout(&tests)?;
        if let Some(at) = &self.at {
            self.tests.checkout(clear(&copy, at)?)?;
        }
        for name in ["verifier", "agent", "artifacts"] {
            fs::create_dir_all(logs.join(name)).cannot_at("create", &logs)?;
        }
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
            .log(log)
            .command(script_command(SCRIPT_INSIDE));
        Ok((sandbox.run()?, temp))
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
