//! One command in a sandbox that stays up.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use super::finished::Finished;
use super::wait::Wait;
use crate::error::Argument;
use crate::policy::blueprint::Account;
use crate::policy::unused;
use crate::sandbox::{
    Cancel, Channel, ExecContext, Input, Job, Limit, Outcome, Output, Signals, Streams,
};
use crate::text::printable;
use crate::{Error, Result};

/// A way to run commands in one sandbox.
pub(crate) type Runner<'a> = &'a dyn Fn(Exec) -> Result<Finished>;

/// A command for [`Session::exec`](crate::Session::exec).
#[must_use]
#[derive(Default)]
pub struct Exec {
    command: Vec<OsString>,
    folder: PathBuf,
    env: Vec<(OsString, OsString)>,
    unset: Vec<OsString>,
    /// A name or a uid, perhaps with `:GROUP`.
    user: Option<String>,
    /// What the sandbox's /etc/passwd says of `user`, once that has been looked up.
    account: Option<Account>,
    timeout: Option<Duration>,
    pub(super) idle_timeout: Option<Duration>,
    max_output: Option<u64>,
    /// A limit that holds in place of `max_output` and the sandbox's.
    own_max_output: Option<u64>,
    streams: Streams,
    pub(super) cancel: Option<Cancel>,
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

    /// Leaves out one of the sandbox's own variables.
    pub(crate) fn without_env(mut self, name: impl Into<OsString>) -> Self {
        self.unset.push(name.into());
        self
    }

    /// Runs as another user of the sandbox, by name or uid, perhaps with `:GROUP`. That takes a
    /// writable root, and a host with ids to spare. A machine's default is its image's `USER`.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// After this long, kills the command and its descendants, and nothing else in the sandbox.
    /// A command that a freeze holds back waits this long at most, and then has its whole time.
    /// The sandbox's own timeout still holds if it is shorter.
    pub fn timeout(self, time: Duration) -> Self {
        Self { timeout: Some(time), ..self }
    }

    /// Keeps only this much of each output stream, or less if the sandbox's policy says so.
    pub fn max_output(self, bytes: u64) -> Self {
        Self { max_output: Some(bytes), ..self }
    }

    /// For Coldroom's own commands, whose output is not what the sandbox's `max_output` is about.
    pub(super) fn own_max_output(self, bytes: u64) -> Self {
        Self { own_max_output: Some(bytes), ..self }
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
        let lookup =
            Self::new(["/bin/cat", "/etc/passwd", "/etc/group"]).cwd("/").own_max_output(1 << 20);
        let mut accounts =
            run(Self { timeout: self.timeout, cancel: self.cancel.clone(), ..lookup })?;
        if accounts.was_cancelled() || accounts.outcome() == Outcome::Timeout {
            accounts.ended.streams = Default::default();
            return Ok(accounts);
        }
        // A line of one file has too few or too many fields for the other.
        let both = String::from_utf8_lossy(accounts.stdout());
        let account = Account::find(user, &both, &both).map_err(|why| cannot_be(user, why))?;
        let variables = account.variables().map(|(name, value)| (name.into(), value.into()));
        self.env.splice(..0, variables);
        run(Self { account: Some(account), ..self })
    }

    /// `subreaper` leads to a subreaper of the sandbox behind `context`.
    pub(super) fn run(self, context: &ExecContext, subreaper: &Channel) -> Result<Finished> {
        if let Some((name, account)) = self.user.as_ref().zip(self.account.as_ref())
            && !(context.uids.contains(&account.uid)
                && (context.uids.len() == 1
                    || account.groups.iter().all(|id| context.uids.contains(id))))
        {
            let help = way_to_more_uids(&context.uids);
            return Err(cannot_be(name, "the sandbox does not have that uid").with_help(help));
        }
        let is_timeout_overruled = is_looser(self.timeout, context.timeout);
        let is_max_output_overruled = is_looser(self.max_output, context.max_output);
        let folder: PathBuf = context.folder().join(&self.folder).components().collect();
        let env = context
            .env
            .iter()
            .filter(|(name, _)| !self.unset.contains(name))
            .cloned()
            .chain([("PWD".into(), folder.clone().into())])
            .chain(self.env);
        let context = ExecContext {
            env: env.collect(),
            folder: folder.into(),
            // The sandbox's own limits can be tightened, and never loosened.
            timeout: self.timeout.into_iter().chain(context.timeout).min(),
            max_output: (self.own_max_output).or(self
                .max_output
                .into_iter()
                .chain(context.max_output)
                .min()),
            pipe_owner: context.pipe_owner,
            uids: context.uids.clone(),
            counters: context.counters.clone(),
            account: context.account.clone(),
            root_marker: context.root_marker.clone(),
        };
        let signals = self.foreground.then(Signals::hold).transpose()?;
        let job = Job {
            command: &self.command,
            context: &context,
            user: self.account.as_ref(),
            idle_timeout: self.idle_timeout,
            cancel: self.cancel.as_ref(),
            signals: signals.as_ref(),
            hash_output: false,
        };
        // The counts are the whole sandbox's, so only what they gain from now on is this command's.
        let before: Vec<u64> = context.counters.iter().map(|counter| counter.read()).collect();
        let mut ended = job.run(subreaper, self.streams, None)?;
        let counts = context.counters.iter().zip(before);
        let reached = counts.filter(|(counter, before)| counter.read() > *before);
        ended.add_limits(reached.map(|(counter, _)| counter.controller));

        let mut finished = Finished::new(ended);
        if is_timeout_overruled && finished.limits_hit().contains(&Limit::Timeout) {
            finished.warn(unused::warning("timeout", "the sandbox's own is shorter"));
        }
        if is_max_output_overruled && finished.limits_hit().contains(&Limit::Output) {
            finished.warn(unused::warning("max_output", "the sandbox's own is smaller"));
        }
        if context.is_root_full() {
            finished.warn("the machine's root became read-only when it was full".into());
        }
        Ok(finished)
    }
}

fn is_looser<T: Ord>(of_command: Option<T>, of_sandbox: Option<T>) -> bool {
    of_command.zip(of_sandbox).is_some_and(|(command, sandbox)| command > sandbox)
}

/// `uids` are those that a sandbox has. They start at 0 only with a writable root.
fn way_to_more_uids(uids: &Range<u32>) -> String {
    if uids.start != 0 {
        "start it with `--writable-root`, as root or as a user listed in /etc/subuid".into()
    } else if uids.len() == 1 {
        "give your user 65,535 ids in /etc/subuid and /etc/subgid, install `newuidmap` (the \
         `uidmap` package), and start the sandbox again"
            .into()
    } else {
        format!("use a uid below {}", uids.end)
    }
}

fn cannot_be(user: &str, why: &str) -> Error {
    Error::unsupported(format!("cannot run as the user {}: {why}", printable(user)))
        .about(Argument::User)
}
