//! Sees denied attempts through seccomp notification.
//!
//! It has no say in any answer. The jail refuses a blocked call by its registers alone. Any other is
//! handed back to the kernel, which never tells its result, so denial is inferred from the mounts.
//! If the observer dies its listener closes, and every watched call fails with ENOSYS.

mod calls;
mod files;
mod probes;
mod sockets;
mod task;
mod view;

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use coldroom_jail::{Call, Listener};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;

use self::calls::Shape;
pub(crate) use self::calls::watched;
use self::files::Denial;
use self::task::Task;
use self::view::View;
use crate::Result;
use crate::audit::{Op, Source, Violation, Violations};
use crate::error::Context;
use crate::policy::Blueprint;
use crate::policy::explain::advice;

/// Serves a filter's listener until it is stopped or dropped.
pub(crate) struct Observer {
    listener: Option<mpsc::SyncSender<Listener>>,
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<Result<u64, Errno>>>,
}

impl Observer {
    /// Starts the thread, which can get ready while the sandbox is still being built.
    pub(crate) fn start(blueprint: &Arc<Blueprint>, violations: Violations) -> Result<Self> {
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).cannot("start the observer")?);
        let blueprint = blueprint.clone();
        let stopped = Arc::clone(&stop);
        let (listener, given) = mpsc::sync_channel(1);
        let thread = thread::Builder::new().name("observer".into()).spawn(move || {
            let (view, ports) = Default::default();
            let watch = Inspector { blueprint, violations, view, ports };
            given.recv().map_or(Ok(0), |listener| watch.serve(&listener, &stopped))
        });
        let thread = Some(thread.cannot("start the observer")?);
        Ok(Self { listener: Some(listener), stop, thread })
    }

    pub(crate) fn serve(&mut self, listener: Listener) {
        // If the thread has died, this closes the listener.
        _ = self.listener.take().map(|thread| thread.send(listener));
    }

    /// Waits until all that was seen is recorded. Gives a warning if auditing fell short.
    pub(crate) fn stop(&mut self) -> Option<String> {
        self.listener = None;
        _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        match self.thread.take()?.join() {
            Ok(Ok(0)) => None,
            Ok(Ok(unseen)) => {
                let calls = if unseen == 1 { "call" } else { "calls" };
                Some(format!(
                    "auditing could not inspect {unseen} system {calls}, so violations may be missing"
                ))
            }
            _ => {
                Some("the observer failed, and every later call that it watches failed too".into())
            }
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Inspector {
    blueprint: Arc<Blueprint>,
    violations: Violations,
    view: View,
    ports: sockets::Ports,
}

impl Inspector {
    /// Gives the number of calls that it could not inspect.
    fn serve(mut self, listener: &Listener, stop: &OwnedFd) -> Result<u64, Errno> {
        let mut unseen = 0;
        loop {
            let mut ready =
                [PollFd::new(listener, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
            let polled = poll(&mut ready, None);
            let [calls, stop] = ready.map(|fd| fd.revents());
            if !stop.is_empty() || calls.contains(PollFlags::HUP) {
                return Ok(unseen);
            }
            match polled.and_then(|_| listener.receive()) {
                Ok(call) => unseen += u64::from(!self.handle(listener, &call)),
                Err(Errno::INTR | Errno::NOENT) => {}
                Err(errno) => return Err(errno),
            }
        }
    }

    /// Answers a call, and records it if it is denied. Gives whether it could be inspected.
    fn handle(&mut self, listener: &Listener, call: &Call) -> bool {
        let task = Task::new(call.thread);
        let (name, denials) = match (call.refusal(), calls::find(call.number)) {
            // ENOSYS tells a program to use an older call, which is no denial.
            (Some((_, libc::ENOSYS)), _) | (None, None) => ("", Vec::new()),
            (Some((name, _)), _) => {
                (name, vec![Denial::new(Op::Syscall, name, "no role may make this system call")])
            }
            (None, Some((name, shape))) => (name, self.judge(&task, shape, &call.args)),
        };
        let program = denials.first().and_then(|_| task.link("exe"));
        // Init's own search for the command is in memory that only root may read.
        let is_missed = task.was_missed() && !(call.number == libc::SYS_execve && task.is_init());
        if listener.answer(call).is_err() {
            return true;
        }
        for Denial { op, target, rule, grant } in denials {
            if probes::is_routine(op, &target, program.as_deref()) {
                continue;
            }
            let mut violation = Violation::new(op, target.to_string_lossy(), rule, Source::Syscall);
            violation.program = program.as_ref().map(|path| path.to_string_lossy().into());
            violation.call = Some(name.into());
            self.violations.record_with(violation, |new| {
                let is_folder = name.starts_with("mkdir");
                new.allow =
                    grant.or_else(|| advice::for_path(&self.blueprint, op, &target, is_folder));
            });
        }
        !is_missed
    }

    fn judge(&mut self, task: &Task, shape: Shape, args: &[u64; 6]) -> Vec<Denial> {
        let files = files::Inspector { blueprint: &self.blueprint, view: &self.view, task };
        match shape {
            Shape::Connect => self.ports.connect(&files, args).into_iter().collect(),
            Shape::Bind => sockets::bind(&files, args).into_iter().collect(),
            _ => {
                shape.attempts(args).into_iter().flatten().flat_map(|a| files.attempt(a)).collect()
            }
        }
    }
}
