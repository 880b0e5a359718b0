//! A sandbox that outlives its command, so that what the command left running can be examined.

use std::any::Any;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use super::{Exec, Session, lock};
use crate::Result;
use crate::audit::Log;
use crate::error::Context;
use crate::sandbox::{Channel, ExecContext, Interim, Invocation, Pause, Report, Sandbox};

/// A command's subreaper ends soon after the command, unless it has orphans.
const LOOKS: u32 = 50;
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

pub(crate) struct Lingering {
    pub(crate) session: Session,
    interim: Interim,
    /// The invocation's own servers, such as the model gateway.
    services: Arc<Mutex<Vec<Box<dyn Any + Send>>>>,
    pause: Option<Pause>,
}

impl Lingering {
    /// Starts the invocation's sandbox, and gives its command for [`Self::run`].
    pub(crate) fn start(mut invocation: Invocation) -> Result<(Self, Exec)> {
        let streams = std::mem::take(&mut invocation.streams);
        let mut exec = Exec::new(std::mem::take(&mut invocation.command))
            .stdin(streams.stdin)
            .stdout(streams.stdout)
            .stderr(streams.stderr);
        exec.cancel = invocation.cancel.take();
        exec.idle_timeout = invocation.idle_timeout.take();

        let services = Arc::new(Mutex::new(Vec::new()));
        for (port, server) in std::mem::take(&mut invocation.servers) {
            let services = Arc::clone(&services);
            let serve = move |listener, timeline| {
                lock(&services).push(server(listener, timeline)?);
                Ok(Box::new(()) as _)
            };
            invocation.servers.push((port, Box::new(serve)));
        }
        let (sender, receiver) = mpsc::channel();
        invocation.on_start = Some(sender);
        let session = Sandbox { invocation }.start()?;
        let interim = receiver.try_recv().expect("the start sends it");
        Ok((Self { session, interim, services, pause: None }, exec))
    }

    /// Runs a command with `timeout` in place of the sandbox's, and with its violations in `log`.
    pub(crate) fn run(
        &mut self,
        exec: Exec,
        timeout: Option<Duration>,
        log: Option<Log>,
    ) -> Result<Report> {
        let sandbox = &self.session.sandbox;
        self.interim.log_to(log);
        if let Some(pause) = self.pause.take() {
            sandbox.resume(pause)?;
        }
        let words: Vec<OsString> = exec.words().into_iter().map(Into::into).collect();
        let context = ExecContext { timeout, ..sandbox.context.clone() };
        let finished = exec.run_as_user(&|exec| {
            let (ours, theirs) = Channel::pair().cannot("make a socket pair")?;
            sandbox.admit(theirs.0)?;
            exec.run(&context, &ours)
        })?;
        Ok(self.interim.report(&words, finished.ended))
    }

    /// Ends the invocation's servers.
    pub(crate) fn end_services(&self) {
        lock(&self.services).clear();
    }

    /// Whether a command has left a process behind.
    pub(crate) fn has_processes(&self) -> Result<bool> {
        // This stops nothing.
        let view = self.session.sandbox.pause()?;
        for _ in 0..LOOKS {
            if view.threads()?.is_empty() {
                return Ok(false);
            }
            std::thread::sleep(BETWEEN_LOOKS);
        }
        Ok(true)
    }

    /// Stops every process until the next command.
    pub(crate) fn suspend(&mut self) -> Result<()> {
        let sandbox = &self.session.sandbox;
        sandbox.settle(self.pause.insert(sandbox.pause()?)).map(drop)
    }
}
