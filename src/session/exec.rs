//! One command in a sandbox that stays up.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::sandbox::{
    Cancel, Channel, Door, Ended, Input, Job, Limit, Outcome, Output, Signals, Streams,
};

/// A command for [`Session::exec`](crate::Session::exec).
#[must_use]
#[derive(Default)]
pub struct Exec {
    command: Vec<OsString>,
    folder: PathBuf,
    env: Vec<(OsString, OsString)>,
    timeout: Option<Duration>,
    max_output: Option<u64>,
    streams: Streams,
    pub(crate) cancel: Option<Cancel>,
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

    /// After this long, kills the command and its descendants, and nothing else in the sandbox.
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

    /// `keeper` leads to a keeper of the sandbox behind `door`.
    pub(super) fn run(self, door: &Door, keeper: &Channel) -> Result<Finished> {
        let folder: PathBuf = door.folder().join(&self.folder).components().collect();
        let env =
            door.env.iter().cloned().chain([("PWD".into(), folder.clone().into())]).chain(self.env);
        let door = Door {
            env: env.collect(),
            folder: folder.into(),
            // The sandbox's own limits can be tightened, and never loosened.
            timeout: self.timeout.into_iter().chain(door.timeout).min(),
            max_output: self.max_output.into_iter().chain(door.max_output).min(),
            stranger: door.stranger,
        };
        let signals = self.foreground.then(Signals::hold).transpose()?;
        let job = Job {
            command: &self.command,
            door: &door,
            idle_timeout: None,
            cancel: self.cancel.as_ref(),
            signals: signals.as_ref(),
            hash_output: false,
        };
        job.run(keeper, self.streams, None).map(Finished)
    }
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

    /// Its standard output, if that was captured.
    pub fn stdout(&self) -> &[u8] {
        &self.0.streams[0].captured
    }

    /// Its standard error, if that was captured.
    pub fn stderr(&self) -> &[u8] {
        &self.0.streams[1].captured
    }

    /// The limits of time, output and space that it reached.
    pub fn limits_hit(&self) -> &[Limit] {
        &self.0.hit
    }
}
