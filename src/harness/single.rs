//! One agent in the Developer's sandbox, with no loop around it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;

use super::agent_sandbox::{AgentSandbox, Conversation, Interface, LaunchMode};
use super::call::{call_tracked, track_turns};
use super::probe::{self, Probe};
use super::{Agent, Assignment, CallRequest, Reply};
use crate::Result;
use crate::audit::Recorder;
use crate::egress::gateway::Meter;
use crate::error::Context;
use crate::policy::{Policy, Role};
use crate::sandbox::{Cancel, Report, RunRecord, Sandbox, Streams, cancel_on_signal};
use crate::store::Store;

pub(crate) struct SingleAgent<'a> {
    pub(crate) agent: &'a Agent,
    pub(crate) store: &'a Store,
    pub(crate) policy: Policy,
    pub(crate) workspace: &'a Path,
    /// Whether to go on with this workspace's last conversation.
    pub(crate) resume: bool,
    pub(crate) warn: fn(&str),
}

pub(crate) struct Answer {
    pub(crate) reply: Reply,
    pub(crate) transcript: PathBuf,
    /// The signal with which the user ended the call.
    pub(crate) signal: Option<Signal>,
}

impl SingleAgent<'_> {
    /// Gives the agent one prompt.
    pub(crate) fn ask(self, prompt: &str) -> Result<Answer> {
        let folder = self.conversation_folder()?;
        let transcript = folder.with_extension("stdout");
        let record = self.record(&[])?;
        let (reply, signal) =
            cancel_on_signal(|cancel| self.call(prompt, &folder, &transcript, record, cancel))?;
        Ok(Answer { reply: reply?, transcript, signal })
    }

    fn call(
        self,
        prompt: &str,
        folder: &Path,
        transcript: &Path,
        record: RunRecord,
        cancel: &Cancel,
    ) -> Result<Reply> {
        let call = CallRequest {
            runner: None,
            agent: self.agent,
            store: self.store,
            policy: self.policy,
            assignment: Assignment::Developer { workspace: self.workspace },
            prompt,
            files: &[],
            loop_index: 1,
            transcript,
            tokens_left: None,
            conversation: Some(Conversation { folder, resume: self.resume }),
            cancel,
            log: Some(record.log()),
            notice: &self.warn,
            progress: &drop,
        };
        let mut reply = match call_tracked(call, record.tracker()) {
            Ok(reply) => reply,
            Err(error) => return Err(record.abandon(error)),
        };
        reply.report.warnings.iter().for_each(|warning| (self.warn)(warning));
        record.finish(&mut reply.report);
        Ok(reply)
    }

    /// Hands the CLI this program's terminal. The user sees its errors, so nothing is retried for
    /// it, and nothing ends it but the policy.
    pub(crate) fn attach(self, arguments: &[OsString]) -> Result<(Report, Option<Meter>)> {
        let record = self.record(arguments)?;
        match self.run_attached(arguments, &record) {
            Ok((mut report, meter)) => {
                record.finish(&mut report);
                Ok((report, meter))
            }
            Err(error) => Err(record.abandon(error)),
        }
    }

    fn run_attached(
        self,
        arguments: &[OsString],
        record: &RunRecord,
    ) -> Result<(Report, Option<Meter>)> {
        let folder = self.conversation_folder()?;
        let assignment = Assignment::Developer { workspace: self.workspace };
        let sandbox = AgentSandbox::new(self.agent, self.store, assignment, self.policy)?;
        let mut sandbox = sandbox.with_log(Some(record.log()));
        track_turns(&mut sandbox, record.tracker());
        let variables = match probe::servers(&sandbox)? {
            Probe::Started { variables } => variables,
            Probe::Broken(failure, _) => return Err(failure.into()),
        };
        let most = self.agent.max_requests.map_or(u64::MAX, Into::into);
        let gateway = sandbox.gateway.clone().map(|gateway| gateway.max_requests(most));
        let meter = gateway.as_ref().map(|gateway| gateway.meter());
        let mode = LaunchMode {
            interface: Interface::Terminal,
            conversation: Some(Conversation { folder: &folder, resume: self.resume }),
            server_variables: &variables,
        };
        let mut invocation = sandbox.invocation(mode, gateway)?;
        invocation.command.extend_from_slice(arguments);
        invocation.streams = Streams::inherited();
        invocation.foreground = true;
        invocation.on_warning = Some(self.warn);
        Ok((sandbox.run(invocation)?, meter))
    }

    /// One record for all of the agent's sandboxes: the probes of its servers, and every attempt.
    fn record(&self, arguments: &[OsString]) -> Result<RunRecord> {
        let harness = self.agent.driver()?.harness.to_string();
        let command = [&[harness.into()], arguments].concat();
        let recorder = Recorder::new(self.store.path(), "agent", &command);
        let mut record = RunRecord::new(recorder, Some(self.warn));
        if self.policy.checkpoint == Some(true) {
            let sandbox = Sandbox::new(Role::Developer, self.workspace).store(self.store);
            let blueprint = sandbox.policy(self.policy.clone()).blueprint()?;
            record.checkpoint(self.store, &blueprint, &self.policy)?;
        }
        Ok(record)
    }

    /// The folder that keeps this CLI's conversations about this workspace.
    fn conversation_folder(&self) -> Result<PathBuf> {
        let workspace = self.workspace.canonicalize().cannot_at("find", self.workspace)?;
        let harness = self.agent.driver()?.harness.to_string();
        let folder =
            crate::store::layout::conversations(self.store.path(), &workspace).join(harness);
        fs::create_dir_all(&folder).cannot_at("create", &folder)?;
        Ok(folder)
    }
}
