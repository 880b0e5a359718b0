//! Sees denied attempts, and programs for the timeline, through seccomp notification.
//!
//! It can let no call through. The jail refuses a blocked call by its registers alone. Any other is
//! handed back to the kernel, which never tells its result, so denial is inferred from the mounts.
//! If the observer dies its listener closes, and every watched call fails with ENOSYS.
//!
//! With auditing and tracing off it records nothing, and only keeps the listener going for the jail's errands.

mod acl;
mod calls;
mod files;
mod git_config;
mod level;
mod open_how;
mod probes;
mod programs;
mod shortcut;
mod sockets;
mod task;
mod view;

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use coldroom_jail::{Call, Listener, Ruling};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;

use self::calls::Shape;
pub(super) use self::calls::watched;
use self::files::Denial;
use self::git_config::GitConfigs;
pub(crate) use self::level::fit_audit_to_host;
use self::open_how::OpenHow;
use self::programs::Programs;
use self::shortcut::Shortcut;
use self::task::Task;
use self::view::{Target, View};
use super::guard::ConfigSaves;
use crate::Result;
use crate::audit::{Op, Source, Violation, Violations};
use crate::error::Context;
use crate::policy::explain::advice;
use crate::policy::{Audit, Blueprint, Current, Origin, Trace};
use crate::text::printable;

const BLOCKED: &str = "no role may make this system call";
const SET_ID: &str = "no role may make a file setuid or setgid";
const FOREIGN: &str = "32-bit programs cannot run in a sandbox: use a 64-bit build";

/// Serves a filter's listener until it is stopped or dropped.
pub(crate) struct Observer {
    listener: Option<mpsc::SyncSender<Listener>>,
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<Result<Notes, Errno>>>,
    /// Known once it has stopped.
    pub(super) saves: ConfigSaves,
}

/// What the user must hear of, besides violations.
#[derive(Default)]
struct Notes {
    /// How many calls could not be inspected.
    unseen: u64,
    /// The first 32-bit program, where no violation names it.
    foreign: Option<PathBuf>,
    git_configs: GitConfigs,
    /// The first file whose ACL could not be set.
    acl: Option<PathBuf>,
}

impl Notes {
    fn warnings(self) -> Vec<String> {
        let Self { unseen, foreign, acl, git_configs } = self;
        let mut warnings: Vec<String> = git_configs.warnings().collect();
        if unseen > 0 {
            let calls = if unseen == 1 { "call" } else { "calls" };
            warnings.push(format!(
                "auditing could not inspect {unseen} system {calls}, so violations may be missing"
            ));
        }
        if let Some(program) = foreign {
            warnings.push(format!("{}: {FOREIGN}", printable(&program)));
        }
        warnings.extend(acl.as_deref().map(acl::warning));
        warnings
    }
}

impl Observer {
    /// Starts the thread, which can get ready while the sandbox is still being built.
    pub(crate) fn start(current: &Current<Blueprint>, violations: Violations) -> Result<Self> {
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).cannot("start the observer")?);
        let current = current.clone();
        let is_traced = current.get().trace == Trace::Full;
        let programs = is_traced.then(|| Programs::new(violations.timeline.clone()));
        let programs = programs.transpose().cannot("start the observer")?;
        let stopped = Arc::clone(&stop);
        let (listener, given) = mpsc::sync_channel(1);
        let thread = thread::Builder::new().name("observer".into()).spawn(move || {
            let (view, shortcut, ports, notes) = Default::default();
            let blueprint = current.get();
            let watch = Inspector {
                current,
                blueprint,
                violations,
                programs,
                view,
                shortcut,
                ports,
                notes,
            };
            given.recv().map_or(Ok(Notes::default()), |listener| watch.serve(&listener, &stopped))
        });
        let thread = Some(thread.cannot("start the observer")?);
        Ok(Self { listener: Some(listener), stop, thread, saves: ConfigSaves::default() })
    }

    pub(crate) fn serve(&mut self, listener: Listener) {
        if let Some(thread) = self.listener.take() {
            // If the thread has died, this closes the listener.
            _ = thread.send(listener);
        }
    }

    /// Waits until all that was seen is recorded. Gives any warnings.
    pub(crate) fn stop(&mut self) -> Vec<String> {
        self.listener = None;
        _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        match self.thread.take().map(JoinHandle::join) {
            None => Vec::new(),
            Some(Ok(Ok(mut notes))) => {
                self.saves = std::mem::take(&mut notes.git_configs.saves);
                notes.warnings()
            }
            Some(_) => {
                vec!["the observer failed, and every later call that it watches failed too".into()]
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
    current: Current<Blueprint>,
    /// What that was when the call at hand came.
    blueprint: Arc<Blueprint>,
    violations: Violations,
    /// If they are traced.
    programs: Option<Programs>,
    view: View,
    shortcut: Shortcut,
    ports: sockets::Ports,
    notes: Notes,
}

impl Inspector {
    fn serve(mut self, listener: &Listener, stop: &OwnedFd) -> Result<Notes, Errno> {
        loop {
            let exits = self.programs.as_ref().map(Programs::exits);
            let mut ready = [listener.as_fd(), stop.as_fd(), exits.unwrap_or(stop.as_fd())]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let count = if exits.is_some() { 3 } else { 2 };
            let is_waiting = self.programs.as_ref().is_some_and(Programs::is_waiting);
            let tick = Timespec::try_from(programs::TICK).ok().filter(|_| is_waiting);
            match poll(&mut ready[..count], tick.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno),
            }
            let [calls, stop, exits] = ready.map(|fd| fd.revents());
            if !stop.is_empty() || calls.contains(PollFlags::HUP) {
                self.programs.into_iter().for_each(Programs::finish);
                return Ok(self.notes);
            }
            // This comes first, since until then a signal can make the call fail with EINTR.
            let call = match (!calls.is_empty()).then(|| listener.receive()).transpose() {
                Err(Errno::INTR | Errno::NOENT) => None,
                call => call?,
            };
            if let Some(programs) = &mut self.programs {
                programs.catch_up(!exits.is_empty());
            }
            if let Some(call) = call {
                self.hear(listener, &call);
            }
        }
    }

    fn hear(&mut self, listener: &Listener, call: &Call) {
        let blueprint = self.current.get();
        if !Arc::ptr_eq(&blueprint, &self.blueprint) {
            self.blueprint = blueprint;
            self.shortcut = Shortcut::default();
        }
        if let Some(programs) = &mut self.programs {
            let task = &Task::new(call.thread);
            programs.hear(
                &files::Inspector { blueprint: &self.blueprint, view: &self.view, task },
                call,
            );
        }
        if self.blueprint.audit == Audit::Off {
            self.pass(listener, call);
        } else {
            self.notes.unseen += u64::from(!self.handle(listener, call));
        }
    }

    /// Answers a call without auditing it.
    fn pass(&mut self, listener: &Listener, call: &Call) {
        if matches!(call.ruling(), Ruling::Foreign) && self.notes.foreign.is_none() {
            let program = Task::new(call.thread).link("exe");
            self.notes.foreign = program.filter(|program| !probes::is_32_bit_loader(program));
        }
        _ = listener.answer(call);
    }

    /// Answers a call, and records it if it is denied. Gives whether it could be inspected.
    fn handle(&mut self, listener: &Listener, call: &Call) -> bool {
        let task = Task::new(call.thread);
        let (name, mut denials) = match (call.ruling(), calls::find(call.number)) {
            (Ruling::Foreign, _) => ("32-bit", vec![Denial::new(Op::Syscall, "32-bit", FOREIGN)]),
            // ENOSYS tells a program to use an older call, which is no denial.
            (Ruling::Refused { name, errno }, _) if errno != libc::ENOSYS => {
                (name, vec![Denial::new(Op::Syscall, name, BLOCKED)])
            }
            (Ruling::Errand { .. }, Some((name, shape)))
                if self.sets_id(&task, shape, &call.args) =>
            {
                (name, vec![Denial::new(Op::Syscall, name, SET_ID)])
            }
            (Ruling::Errand { .. } | Ruling::Attribute | Ruling::Watched, Some((name, shape))) => {
                let denials = self.judge(&task, shape, &call.args);
                if calls::can_redirect(name) {
                    self.shortcut.forget();
                }
                (name, denials)
            }
            _ => ("", Vec::new()),
        };
        if let [denial] = &mut denials[..] {
            match self.save_git_config(&task, call) {
                Some(Ok(())) => {
                    _ = listener.answer_as_done(call);
                    return true;
                }
                Some(Err(rule)) => denial.rule = rule,
                None => {}
            }
        }
        if denials.is_empty() && self.notes.acl.is_none() {
            self.notes.acl = self.refused_acl(&task, call);
        }
        let program = denials.first().and_then(|_| task.link("exe"));
        let programs = self.programs.as_mut().filter(|_| !denials.is_empty());
        let cause = programs.map(|programs| programs.cause_of(call.thread)).unwrap_or_default();
        // Init's own search for the command is in memory that only root may read.
        let is_missed = task.was_missed() && !(call.number == libc::SYS_execve && task.is_init());
        if listener.answer(call).is_err() {
            return true;
        }
        for denial in denials {
            if probes::is_routine(&denial, program.as_deref(), &self.blueprint.folder) {
                continue;
            }
            let Denial { op, target, rule, grant, .. } = denial;
            let mut violation = Violation::new(op, target.to_string_lossy(), rule, Source::Syscall);
            violation.program = program.as_ref().map(|path| path.to_string_lossy().into());
            violation.call = Some(name.into());
            self.violations.on(self.violations.timeline.by(cause)).record_with(violation, |new| {
                let is_folder = name.starts_with("mkdir");
                new.allow =
                    grant.or_else(|| advice::for_path(&self.blueprint, op, &target, is_folder));
            });
        }
        !is_missed
    }

    /// The file on which `call` will fail to set an ACL. The jail sets one on the host's files.
    fn refused_acl(&self, task: &Task, call: &Call) -> Option<PathBuf> {
        let stranger = acl::stranger(task, call)?;
        let (_, shape) = calls::find(call.number)?;
        let path = self.target(task, shape, &call.args)?.path;
        let is_served =
            stranger != acl::NO_ID && self.blueprint.mounts.deciding(&path).writes_to_host();
        (!is_served).then_some(path)
    }

    /// See [`GitConfigs::save`].
    fn save_git_config(&mut self, task: &Task, call: &Call) -> Option<Result<(), String>> {
        let (_, shape @ Shape::Rename(..)) = calls::find(call.number)? else { return None };
        let files = files::Inspector { blueprint: &self.blueprint, view: &self.view, task };
        let [from, to] = shape.attempts(&call.args).map(|attempt| files.target(&attempt?));
        self.notes.git_configs.save(&self.blueprint, &from?.path, &to?.path)
    }

    /// Whether an errand would make a file setuid or setgid. The jail decides that for itself.
    fn sets_id(&self, task: &Task, shape: Shape, args: &[u64; 6]) -> bool {
        if matches!(shape, Shape::OpenHow) {
            return OpenHow::read(task, args).is_some_and(|how| how.sets_id());
        }
        let Some(Target { path, found }) = self.target(task, shape, args) else { return false };
        let is_in_image = self.blueprint.mounts.deciding(&path).origin == Origin::Image;
        let is_allowed = is_in_image && self.blueprint.machine.is_some();
        !is_allowed && found.is_some_and(|kind| !kind.is_dir())
    }

    /// The file of a call that names one.
    fn target(&self, task: &Task, shape: Shape, args: &[u64; 6]) -> Option<Target> {
        let files = files::Inspector { blueprint: &self.blueprint, view: &self.view, task };
        shape.attempts(args).into_iter().flatten().find_map(|attempt| files.target(&attempt))
    }

    fn judge(&mut self, task: &Task, shape: Shape, args: &[u64; 6]) -> Vec<Denial> {
        let files = files::Inspector { blueprint: &self.blueprint, view: &self.view, task };
        match shape {
            Shape::Connect => self.ports.connect(&files, args).into_iter().collect(),
            Shape::Bind => sockets::bind(&files, args).into_iter().collect(),
            Shape::OpenHow => {
                let attempt = OpenHow::read(task, args).and_then(|how| how.attempt(args));
                attempt.and_then(|attempt| files.attempt(attempt)).into_iter().collect()
            }
            _ => {
                let attempts = shape.attempts(args).into_iter().flatten();
                let doubtful = attempts.filter(|attempt| !self.shortcut.allows(&files, attempt));
                doubtful.filter_map(|attempt| files.attempt(attempt)).collect()
            }
        }
    }
}
