//! One command in a sandbox that stays up.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::transfer::Runner;
use super::wait::Wait;
use crate::policy::blueprint::User;
use crate::sandbox::{
    Cancel, Channel, Ended, ExecContext, Input, Job, Limit, Outcome, Output, Signals, Streams,
};
use crate::text::printable;
use crate::{Error, Result};

/// A command for [`Session::exec`](crate::Session::exec).
#[must_use]
#[derive(Default)]
pub struct Exec {
    command: Vec<OsString>,
    folder: PathBuf,
    env: Vec<(OsString, OsString)>,
    /// A name or a uid, and then what the sandbox's /etc/passwd says of it.
    user: Option<String>,
    account: Option<User>,
    timeout: Option<Duration>,
    max_output: Option<u64>,
    streams: Streams,
    cancel: Option<Cancel>,
    foreground: bool,
}

impl Exec {
    /// The program, which is looked for on the sandbox's PATH, and its arguments.
    pub fn new(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { command: words.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// The folder to start in. A relative one starts at the workspace.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// Sets a variable for this command alone.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs as another user of the sandbox, by name or uid. That takes a writable root, and a host
    /// with ids to spare.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// After this long, kills the command and its descendants, and nothing else in the sandbox.
    /// A command that a freeze holds back waits this long at most, and then has its whole time.
    pub fn timeout(self, time: Duration) -> Self {
        Self { timeout: Some(time), ..self }
    }

    /// Keeps only this much of each output stream.
    pub fn max_output(self, bytes: u64) -> Self {
        Self { max_output: Some(bytes), ..self }
    }

    /// The command's input. By default it has none.
    pub fn stdin(self, stdin: Input) -> Self {
        Self { streams: Streams { stdin, ..self.streams }, ..self }
    }

    /// What becomes of the command's output. By default it is captured.
    pub fn stdout(self, stdout: Output) -> Self {
        Self { streams: Streams { stdout, ..self.streams }, ..self }
    }

    /// What becomes of the command's errors. By default they are captured.
    pub fn stderr(self, stderr: Output) -> Self {
        Self { streams: Streams { stderr, ..self.streams }, ..self }
    }

    /// Kills the command and its descendants when `cancel` is used.
    pub fn cancel_on(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    /// Runs the command as if it were this program: with its streams, signals and terminal.
    pub(crate) fn foreground(self) -> Self {
        Self { streams: Streams::inherited(), foreground: true, ..self }
    }

    pub(super) fn words(&self) -> Vec<String> {
        self.command.iter().map(|word| word.display().to_string()).collect()
    }

    pub(super) fn wait(&self) -> Wait {
        Wait::new(self.timeout, self.cancel.clone())
    }

    /// Gives the command to `run`, once its user has been looked up inside, where an earlier command
    /// may have added it.
    pub(super) fn run_as_user(mut self, run: Runner) -> Result<Finished> {
        let Some(user) = &self.user else { return run(self) };
        let lookup = Self::new(["/bin/cat", "/etc/passwd"]).max_output(1 << 20);
        let mut accounts =
            run(Self { timeout: self.timeout, cancel: self.cancel.clone(), ..lookup })?;
        if accounts.was_cancelled() || accounts.outcome() == Outcome::Timeout {
            accounts.0.streams = Default::default();
            return Ok(accounts);
        }
        let accounts = String::from_utf8_lossy(accounts.stdout());
        let listed = accounts.lines().find_map(|line| {
            let [name, _, uid, gid, _, home, _] =
                line.split(':').collect::<Vec<_>>().try_into().ok()?;
            let account = User { uid: uid.parse().ok()?, gid: gid.parse().ok()? };
            (name == user || uid == user).then_some((account, name, home))
        });
        let bare = || user.parse().ok().map(|uid| (User { uid, gid: uid }, user.as_str(), "/"));
        let (account, name, home) = listed
            .or_else(bare)
            .ok_or_else(|| cannot_be(user, "the sandbox has none of that name"))?;
        let variables = [("USER", name), ("LOGNAME", name), ("HOME", home)];
        self.env.splice(..0, variables.map(|(name, value)| (name.into(), value.into())));
        run(Self { account: Some(account), ..self })
    }

    /// `keeper` leads to a keeper of the sandbox behind `context`.
    pub(super) fn run(self, context: &ExecContext, keeper: &Channel) -> Result<Finished> {
        if let Some((name, account)) = self.user.as_ref().zip(self.account)
            && !context.uids.contains(&account.uid)
        {
            return Err(cannot_be(name, "the sandbox does not have that uid").with_help(
                "start it with `--writable-root`, as root or as a user listed in /etc/subuid",
            ));
        }
        let folder: PathBuf = context.folder().join(&self.folder).components().collect();
        let env = context
            .env
            .iter()
            .cloned()
            .chain([("PWD".into(), folder.clone().into())])
            .chain(self.env);
        let context = ExecContext {
            env: env.collect(),
            folder: folder.into(),
            // The sandbox's own limits can be tightened, and never loosened.
            timeout: self.timeout.into_iter().chain(context.timeout).min(),
            max_output: self.max_output.into_iter().chain(context.max_output).min(),
            pipe_owner: context.pipe_owner,
            uids: context.uids.clone(),
            counters: context.counters.clone(),
        };
        let signals = self.foreground.then(Signals::hold).transpose()?;
        let job = Job {
            command: &self.command,
            context: &context,
            user: self.account.filter(|account| account.uid != context.uids.start),
            idle_timeout: None,
            cancel: self.cancel.as_ref(),
            signals: signals.as_ref(),
            hash_output: false,
        };
        // The counts are the whole sandbox's, so only what they gain from now on is this command's.
        let before: Vec<u64> = context.counters.iter().map(|counter| counter.read()).collect();
        let mut ended = job.run(keeper, self.streams, None)?;
        let counts = context.counters.iter().zip(before);
        let reached = counts.filter(|(counter, before)| counter.read() > *before);
        ended.add_limits(reached.map(|(counter, _)| counter.controller));
        Ok(Finished(ended))
    }
}

fn cannot_be(user: &str, why: &str) -> Error {
    Error::unsupported(format!("cannot run as the user {}: {why}", printable(user)))
}

/// How one command of a session ended.
#[derive(Debug)]
pub struct Finished(pub(crate) Ended);

impl Finished {
    /// How it ended.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// Whether it exited with 0.
    pub fn success(&self) -> bool {
        self.0.outcome.success()
    }

    /// Whether a [`Cancel`] ended it. The outcome is then that of a SIGKILL.
    pub fn was_cancelled(&self) -> bool {
        self.0.cancelled
    }

    /// Its standard output, if that was captured.
    pub fn stdout(&self) -> &[u8] {
        &self.0.streams[0].captured
    }

    /// Its standard error, if that was captured.
    pub fn stderr(&self) -> &[u8] {
        &self.0.streams[1].captured
    }

    /// The limits that were reached while it ran. Commands that run at once share those of memory,
    /// processes and CPU.
    pub fn limits_hit(&self) -> &[Limit] {
        &self.0.hit
    }
}
