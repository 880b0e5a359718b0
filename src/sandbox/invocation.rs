//! One command and all that it is to be run with, whatever the role.

use std::any::Any;
use std::ffi::OsString;
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::Outcome;
use super::report::{PublishedPort, Usage};
use super::running::{Grants, Remains, RunningSandbox};
use super::streams::Streams;
use super::supervise::{Ended, Job};
use super::{
    Attendant, Cancel, ExecContext, Grantor, Interim, PersistentSandbox, PreparedSandbox, Remote,
    Report, Signals,
};
use crate::Result;
use crate::audit::{Denied, Log, Recorder, Timeline, Violations};
use crate::policy::{Role, RunSpec, Version};

/// Takes a listener on the sandbox's loopback, and returns what keeps it served.
pub(crate) type Server =
    Box<dyn FnOnce(TcpListener, Timeline) -> Result<Box<dyn Any + Send>> + Send>;

pub(crate) struct Invocation {
    pub(crate) spec: RunSpec,
    pub(crate) command: Vec<OsString>,
    pub(crate) streams: Streams,
    pub(crate) servers: Vec<(u16, Server)>,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) cancel: Option<Cancel>,
    /// Where violations go. With none, the run is recorded in the store by itself.
    pub(crate) log: Option<Log>,
    /// For a container: the violations of the sandbox whose engine started it.
    pub(crate) answers_to: Option<Violations>,
    /// Whether the command stands in for this program: it gets its signals and a terminal.
    pub(crate) foreground: bool,
    /// What `coldroom allow` calls the sandbox. See [`Self::set_name`].
    pub(crate) name: Option<String>,
    /// Lets others reach the sandbox while the command runs.
    pub(crate) attendant: Option<Box<dyn Attendant>>,
    /// Hears each warning at once. The report has them too.
    pub(crate) on_warning: Option<fn(&str)>,
    /// Hears each port that was picked. Without it, `on_warning` does.
    pub(crate) on_publish: Option<Box<dyn Fn(PublishedPort) + Send + Sync>>,
    /// Gets what reports need, once a sandbox with no command has started.
    pub(crate) on_start: Option<mpsc::Sender<Interim>>,
}

impl Invocation {
    /// No command yet. Its output is captured.
    pub(crate) fn new(spec: RunSpec) -> Self {
        Self {
            spec,
            command: Vec::new(),
            streams: Streams::default(),
            servers: Vec::new(),
            idle_timeout: None,
            cancel: None,
            log: None,
            answers_to: None,
            foreground: false,
            name: None,
            attendant: None,
            on_warning: None,
            on_publish: None,
            on_start: None,
        }
    }

    /// Gives the sandbox a name, which its commands and its violations then carry.
    pub(crate) fn set_name(&mut self, name: &str) {
        self.spec.policy.env.0.insert("COLDROOM_SANDBOX".into(), Some(name.into()));
        self.spec.policy.sandbox_name = Some(name.to_owned());
        self.name = Some(name.to_owned());
    }

    /// Runs the command in a new sandbox, which has gone when this returns.
    pub(crate) fn run(mut self, blueprint: &PreparedSandbox) -> Result<Report> {
        let signals = self.foreground.then(Signals::hold).transpose()?;
        let Some(mut attendant) = self.attendant.take() else {
            let running = self.launch(blueprint, Grants::Fixed)?;
            return self.see_through(running, blueprint, signals.as_ref());
        };
        let running = self.launch(blueprint, Grants::Open)?;
        attendant.begin(Remote {
            blueprint: Arc::clone(&blueprint.blueprint),
            context: ExecContext::new(blueprint, &running.jail),
            grantor: self.grantor(&running, blueprint)?,
            published: running.published.clone(),
            cancel: self.cancel.get_or_insert_default().clone(),
            init: Arc::clone(&running.jail.channel),
        })?;
        let mut report = self.see_through(running, blueprint, signals.as_ref());
        attendant.end(&mut report);
        report
    }

    fn see_through(
        mut self,
        mut running: RunningSandbox,
        blueprint: &PreparedSandbox,
        signals: Option<&Signals>,
    ) -> Result<Report> {
        let job = Job {
            command: &self.command,
            context: &ExecContext::new(blueprint, &running.jail),
            user: None,
            idle_timeout: self.idle_timeout,
            cancel: self.cancel.as_ref(),
            signals,
            hash_output: blueprint.role == Role::Tester,
        };
        let streams = std::mem::take(&mut self.streams);
        let ended = match job.run(&running.jail.channel, streams, Some(&mut running.guard)) {
            Ok(ended) => ended,
            Err(error) => return Err(running.abandon(error)),
        };
        let report = running.conclude(blueprint, &self.command, ended)?;
        self.warn(&report.warnings[blueprint.warnings.len()..]);
        Ok(report)
    }

    /// Makes this a run of its own in `store`, unless it logs to another.
    pub(crate) fn record(&mut self, store: &Path, kind: &'static str) -> Option<Recorder> {
        let is_own_run = self.log.is_none() && self.answers_to.is_none();
        let recorder = is_own_run.then(|| Recorder::new(store, kind, &self.command))?;
        self.log = Some(recorder.log());
        Some(recorder)
    }

    /// Starts a sandbox with no command, and gives its published ports too.
    pub(crate) fn start(
        mut self,
        blueprint: &PreparedSandbox,
    ) -> Result<(PersistentSandbox, Vec<PublishedPort>)> {
        let running = self.launch(blueprint, Grants::Open)?;
        let published = running.published.clone();
        let grantor = self.grantor(&running, blueprint)?;
        if let Some(sender) = &self.on_start {
            _ = sender.send(Interim::of(&running, blueprint));
        }
        Ok((PersistentSandbox::new(running, blueprint, grantor)?, published))
    }

    fn grantor(&self, running: &RunningSandbox, blueprint: &PreparedSandbox) -> Result<Grantor> {
        Ok(Grantor {
            extent: Arc::downgrade(&running.extent),
            init: Arc::clone(&running.jail.channel),
            start: blueprint.clone(),
            spec: blueprint.spec()?,
            log: self.log.clone(),
            timeline: running.violations.timeline.clone(),
        })
    }

    fn launch(&mut self, blueprint: &PreparedSandbox, grants: Grants) -> Result<RunningSandbox> {
        self.warn(&blueprint.warnings);
        let violations = match self.answers_to.as_ref().zip(self.spec.container.as_ref()) {
            Some((owner, container)) => owner.of_container(container),
            None => {
                Violations::of_sandbox(&blueprint.blueprint, self.log.clone(), self.name.clone())
            }
        };
        let mut running = RunningSandbox::start(&blueprint.blueprint, &violations, grants)?;
        for (port, server) in std::mem::take(&mut self.servers) {
            let service = server(running.listen(port)?, running.violations.timeline.clone())?;
            running.keep(service);
        }
        let ports = blueprint.network.publish.iter().zip(&running.published);
        for (_, &picked) in ports.filter(|(asked, _)| asked.host == 0) {
            match &self.on_publish {
                Some(hear) => hear(picked),
                None => self.warn(&[picked.to_string()]),
            }
        }
        Ok(running)
    }

    fn warn(&self, warnings: &[String]) {
        warnings.iter().for_each(|warning| _ = self.on_warning.inspect(|hear| hear(warning)));
    }
}

impl RunningSandbox {
    /// Ends the sandbox, and gives the account of it.
    pub(crate) fn conclude(
        self,
        blueprint: &PreparedSandbox,
        command: &[OsString],
        ended: Ended,
    ) -> Result<Report> {
        let violations = self.violations.clone();
        let mut warnings = blueprint.warnings.clone();
        warnings.extend(ended.warnings());
        if matches!(ended.outcome, Outcome::Exited { code } if code != 0) {
            warnings.extend_from_slice(blueprint.hints());
        }
        for (code, hint) in &blueprint.status_hints {
            if ended.outcome == (Outcome::Exited { code: *code }) {
                warnings.push(hint.clone());
            }
        }
        let remains = self.stop(&mut warnings)?;
        let denied = violations.finish();
        if let Outcome::Exited { code } = ended.outcome {
            let was_refused = denied.violations.iter().any(|it| it.op == crate::audit::Op::Connect);
            let advice = &remains.blueprint.network.ssh_advice;
            warnings.extend_from_slice(advice.after(command, code, was_refused));
        }
        Ok(report_of(blueprint, command, ended, remains, denied, warnings))
    }
}

pub(super) fn report_of(
    blueprint: &PreparedSandbox,
    command: &[OsString],
    mut ended: Ended,
    Remains { used, enforced, blueprint: last, published, granted }: Remains,
    denied: Denied,
    warnings: Vec<String>,
) -> Report {
    ended.add_limits(used.reached);
    let [stdout, stderr] = ended.streams;
    Report {
        version: Version,
        role: blueprint.role,
        command: command.iter().map(|word| word.display().to_string()).collect(),
        commands: Vec::new(),
        workspace: blueprint.workspace.display().to_string(),
        outcome: ended.outcome,
        cancelled: ended.cancelled,
        duration: ended.duration,
        usage: Usage {
            cpu_ms: used.cpu_time.unwrap_or(ended.cpu_time).as_millis() as u64,
            peak_memory: used.peak_memory.unwrap_or(ended.peak_memory),
        },
        limits_hit: ended.hit,
        enforced,
        caches: blueprint.cache_hashes(),
        published,
        granted,
        denied,
        warnings,
        stdout,
        stderr,
        qa: None,
        // A cancellation says nothing of the program.
        not_executed: ended.not_executed.filter(|_| !ended.cancelled),
        blueprint: last,
        run: None,
        receipt: None,
    }
}

/// The builder methods that [`Sandbox`](super::Sandbox) and `Qa` share. Both have an `invocation`.
macro_rules! builder_methods {
    () => {
        /// Adds grants and limits to those given so far.
        pub fn policy(mut self, policy: $crate::Policy) -> Self {
            self.invocation.spec.policy = self.invocation.spec.policy.merge(policy);
            self
        }

        /// The program, which is looked for on the sandbox's PATH, and its arguments.
        pub fn command(
            mut self,
            words: impl IntoIterator<Item = impl Into<std::ffi::OsString>>,
        ) -> Self {
            self.invocation.command = words.into_iter().map(Into::into).collect();
            self
        }

        /// The command's input. By default it has none.
        pub fn stdin(mut self, input: $crate::Input) -> Self {
            self.invocation.streams.stdin = input;
            self
        }

        /// What becomes of the command's output. By default it is captured.
        pub fn stdout(mut self, output: $crate::Output) -> Self {
            self.invocation.streams.stdout = output;
            self
        }

        /// What becomes of the command's errors. By default they are captured.
        pub fn stderr(mut self, output: $crate::Output) -> Self {
            self.invocation.streams.stderr = output;
            self
        }

        /// Kills the command when `cancel` is used. [`Exec`](crate::Exec) has its own, for a session.
        pub fn cancel_on(mut self, cancel: &$crate::Cancel) -> Self {
            self.invocation.cancel = Some(cancel.clone());
            self
        }

        /// Ends the command once it has printed nothing for this long.
        pub fn idle_timeout(mut self, time: std::time::Duration) -> Self {
            self.invocation.idle_timeout = Some(time);
            self
        }

        /// Hears each free port that is picked for a [`publish`](crate::Policy::publish) on port 0,
        /// before the command starts.
        pub fn on_publish(
            mut self,
            hear: impl Fn($crate::PublishedPort) + Send + Sync + 'static,
        ) -> Self {
            self.invocation.on_publish = Some(Box::new(hear));
            self
        }

        /// Sends violations to a run's log, in place of recording a run of its own.
        pub(crate) fn log(mut self, log: $crate::audit::Log) -> Self {
            self.invocation.log = Some(log);
            self
        }

        pub(crate) fn on_warning(mut self, hear: fn(&str)) -> Self {
            self.invocation.on_warning = Some(hear);
            self
        }

        /// Runs the command as if it were this program: with its streams, signals and terminal.
        /// If threads of the caller's will be running, hold `Signals` before starting them.
        pub(crate) fn foreground(mut self, on_warning: fn(&str)) -> Self {
            self.invocation.streams = $crate::sandbox::Streams::inherited();
            self.invocation.foreground = true;
            self.invocation.on_warning = Some(on_warning);
            self
        }
    };
}

pub(crate) use builder_methods;
