//! The `[grader]` table of `coldroom.toml`, and what keeps graders out of the roles' sight.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::grader::{Grader, Score, check_tests, freeze_whole};
use crate::error::Context;
use crate::harness::Agent;
use crate::harness::trust::{self, Consent};
use crate::hoh::{Config, Run};
use crate::policy::host::overlap;
use crate::policy::{Policy, Role, Source};
use crate::store::{CandidateId, Store};
use crate::text::printable;
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(600);

/// The keys of `[grader]` that are not a policy's.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Keys {
    tests: Option<PathBuf>,
    at: Option<PathBuf>,
}

/// Reads `[grader]`, and has the user approve what it grants.
pub(super) fn read_table(
    store: &Store,
    source: &Source,
    consent: Consent,
) -> Result<(Keys, Policy)> {
    let (keys, policy): (Keys, Policy) = source.parse_split(&["grader"], &["tests", "at"])?;
    let mut policy = policy.anchor(source);
    // The only value that this table has ever accepted.
    policy.role.take_if(|role| *role == Role::Tester);
    if policy.role.is_some() || policy.build.is_some() || policy.overlay == Some(true) {
        return Err(Error::invalid("`[grader]` takes no `role`, `build` or `overlay`")
            .at(Some(source.path().display().to_string()))
            .with_help("the grader's copy of the candidate is writable, so build in `test.sh`"));
    }
    // Without `..`, so that a new key does not compile until it is considered here.
    let Keys { tests, at: _ } = &keys;
    let mut asked = policy.clone();
    asked.ro.extend(tests.iter().map(|tests| source.dir().join(tests)));
    require_trust(store, source.path(), &[asked], consent)?;
    Ok((keys, policy))
}

/// Approval for policies that no agent goes with.
pub(super) fn require_trust(
    store: &Store,
    file: &Path,
    policies: &[Policy],
    consent: Consent,
) -> Result<()> {
    let nobody = Agent::command(vec!["true".into()]);
    let roles: Vec<_> = policies.iter().map(|policy| (&nobody, policy)).collect();
    trust::require(store, file, &roles, None, consent)
}

/// The hidden grader of an ordinary loop.
pub(crate) struct HiddenGrader(Grader);

impl HiddenGrader {
    /// The grader that the configuration's file names, if any. It is then hidden from every role.
    pub(crate) fn of(store: &Store, config: &mut Config, consent: Consent) -> Result<Option<Self>> {
        let Some(file) = &config.file else { return Ok(None) };
        let source = Source::read(file)?;
        let (Keys { tests, at }, policy) = read_table(store, &source, consent)?;
        let Some(typed) = tests else { return Ok(None) };
        let tests = source.dir().join(&typed).canonicalize().cannot_at("find the tests", &typed)?;
        let workdir = config.workspace.canonicalize().cannot_at("find", &config.workspace)?;
        if overlap(&tests, &workdir) {
            let message = format!("the hidden tests {} overlap the workspace", printable(&tests));
            return Err(Error::refused(message)
                .at(source.locate("tests", &typed.to_string_lossy()))
                .with_help("keep them outside the project and its git history"));
        }
        check_tests(&tests)?;
        let at =
            at.map(|at| inside(&at).map_err(|e| e.at(source.locate("at", &at.to_string_lossy()))));
        // The grader works in the Tester's system unless it names another.
        let mut base = Policy::new().timeout(TIMEOUT);
        let tester = &config.tester.policy;
        base.image = tester.image.clone();
        base.without = tester.without.clone();
        let grader = Grader {
            at: at.transpose()?,
            tests: freeze_whole(store, &tests)?,
            workdir: tester.workdir.clone().unwrap_or(workdir),
            policy: base.merge(policy),
            machine: None,
        };
        *config = config.clone().with_policy(&Policy::hiding(&[tests]));
        Ok(Some(Self(grader)))
    }

    /// The score of each loop that has a candidate.
    pub(crate) fn grade(&self, store: &Store, run: &Run) -> Result<Vec<Score>> {
        let candidates = run.state.results().filter_map(|(_, round)| round.candidate());
        let grade = |id: CandidateId| {
            let candidate = store.candidate(id.to_string())?;
            self.0.grade(&candidate, None, None, &run.name)
        };
        candidates.map(grade).collect()
    }
}

fn inside(at: &Path) -> Result<PathBuf> {
    let plain: PathBuf = at.components().filter(|part| *part != Component::CurDir).collect();
    if plain == Path::new("")
        || !plain.components().all(|part| matches!(part, Component::Normal(_)))
    {
        return Err(Error::invalid("`at` must be a path inside the project, such as `tests`"));
    }
    Ok(plain)
}
