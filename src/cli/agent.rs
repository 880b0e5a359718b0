//! `coldroom agent`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use super::common::{ReportOutput, announce_workspace, warn};
use super::options::Options;
use super::profile::{self, Profile};
use super::worktree::Worktree;
use super::{Global, audit, print};
use crate::error::Context;
use crate::harness::{Agent, Cloud, FailureKind, Harness, Protocol, SingleAgent, Usage};
use crate::harness::{AgentRole, trust::Consent};
use crate::hoh::Config;
use crate::policy::{Policy, Role};
use crate::store::Store;
use crate::text::{printable, printable_lines};
use crate::{Error, Result, exit_code};

const LONGEST_PROMPT: u64 = 8 << 20;

/// Run one agent CLI on the project in the Developer's sandbox, with the API key outside
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  coldroom agent codex\n  \
                        coldroom agent claude --protect tests --prompt 'Fix the build'")]
pub(crate) struct Args {
    /// codex, opencode, pi, claude or gemini [default: the file's, or the profile's]
    harness: Option<Harness>,
    /// Do this and print the final message [default: stdin, unless that is a terminal]
    #[arg(
        short,
        long,
        value_name = "TEXT",
        conflicts_with = "arguments",
        allow_hyphen_values = true
    )]
    prompt: Option<String>,
    /// Go on with this project's last conversation
    #[arg(long = "continue")]
    resume: bool,
    /// Leave out your own settings, instructions and plugins for the CLI
    #[arg(long)]
    no_setup: bool,
    /// Take no checkpoints, so that the run cannot be undone
    #[arg(long, conflicts_with = "checkpoint")]
    no_checkpoint: bool,
    /// Record no timeline, and so no prompt, tool call or program
    #[arg(long, conflicts_with = "trace")]
    no_trace: bool,
    /// The project [default: the file's, else .]
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Work on this branch, in a git worktree beside the project; both are made if need be
    #[arg(long, value_name = "NAME")]
    worktree: Option<String>,
    /// Do not read the profile named `default`
    #[arg(long, conflicts_with = "profile")]
    no_profile: bool,
    /// Take the Developer's agent and policy from a coldroom.toml; flags add to it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Approve what the file asks for beyond its project
    #[arg(long, requires = "config")]
    trust: bool,
    /// Write the outcome, the protections in force and the violations as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Arguments for the CLI, which then has Coldroom's streams to itself
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    auditing: audit::Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
#[group(skip)]
struct Model {
    /// The model [default: the CLI's own]
    #[arg(short, long, value_name = "NAME")]
    model: Option<String>,
    /// How hard it thinks, in the CLI's own words
    #[arg(long, value_name = "LEVEL")]
    reasoning_effort: Option<String>,
    /// The model server [default: the key's provider]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The variable that holds the key [default: the provider's usual one]
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// Run this on the host, without a shell, for a token to use in place of a key
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["api_key_env", "login"])]
    token_command: Option<String>,
    /// The cloud behind --base-url: azure, bedrock or vertex [default: by its host]
    #[arg(long)]
    cloud: Option<Cloud>,
    /// The server's protocol: responses, chat, messages or gemini
    #[arg(long)]
    api: Option<Protocol>,
    /// Use the CLI's subscription login. Its tokens stay outside, or a warning says that they cannot
    #[arg(long)]
    login: bool,
    /// Refuse model requests after this many
    #[arg(long, value_name = "N")]
    max_requests: Option<NonZero<u64>>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    let (agent, policy, project) = args.settings(&store)?;
    agent.check(&project, &policy)?;
    let Some(name) = &args.worktree else {
        return run_in(&project, &args, &agent, policy, &store);
    };
    let worktree = Worktree::open(&store, &project, name, &policy)?;
    let policy = worktree.fit(policy);
    let agent = agent.running_in(&store, &worktree.path, &policy);
    let status = run_in(&worktree.path, &args, &agent, policy, &store);
    worktree.print_next_steps();
    status
}

fn run_in(
    workspace: &Path,
    args: &Args,
    agent: &Agent,
    policy: Policy,
    store: &Store,
) -> Result<u8> {
    for warning in agent.warnings() {
        print::warning(warning);
    }
    let writable = || policy.writable(workspace);
    let output = ReportOutput::new(args.report.as_deref(), &args.auditing, &writable)?;
    let single = SingleAgent { agent, store, policy, workspace, resume: args.resume, warn };

    let Some(prompt) = args.prompt()? else {
        let (report, meter) = single.attach(&args.arguments)?;
        if let Some(meter) = meter {
            print_usage(meter.usage(), meter.requests());
        }
        super::resume::print_hint();
        return output.finish(&report);
    };
    let answer = single.ask(&prompt)?;
    let reply = answer.reply;
    let status = output.finish(&reply.report)?;
    print_usage(reply.usage, reply.requests);
    if let Some(signal) = answer.signal.filter(|_| reply.message.is_err()) {
        return Ok(exit_code::of_signal(signal as i32));
    }
    match reply.message {
        Ok(message) if io::stdout().is_terminal() => {
            print::line(printable_lines(&message)).map(|()| status)
        }
        Ok(message) => print::line(message.trim_end()).map(|()| status),
        Err(failure) if failure.kind.stops_run() => Err(failure.into()),
        Err(failure) => {
            let status = match failure.kind {
                FailureKind::Timeout => exit_code::TIMEOUT,
                _ => exit_code::NEGATIVE,
            };
            let help = format!("its transcript is {}", printable(answer.transcript));
            print::error(&Error::from(failure).with_help(help));
            Ok(status)
        }
    }
}

impl Args {
    fn settings(&self, store: &Store) -> Result<(Agent, Policy, PathBuf)> {
        let config = self.config.as_deref().map(Config::read).transpose()?;
        let workspace = self.choose_workspace(config.as_ref());
        let given = self.options.without_profile(&workspace)?;
        let usual = Profile::default_name().filter(|_| !self.no_profile);
        let profile = self.options.profile(usual, &given, &workspace)?;
        let mut usage = profile::Usage::of(Role::Developer);
        usage.has_checkpoints = !self.no_checkpoint;
        let mut policy = profile.policy(usage);
        let agent = match config {
            // The user approved the file's server for the file's key, so no profile's is mixed in.
            Some(config) => {
                let consent = if self.trust { Consent::Given } else { Consent::Ask };
                config.require_trust(store, consent)?;
                policy = policy.merge(config.policy(AgentRole::Developer));
                config.developer.agent
            }
            None => profile.agent(self.harness),
        };
        if self.config.is_none() && self.harness.or(agent.harness).is_none() {
            let message = "name the CLI to run: codex, opencode, pi, claude or gemini\n";
            clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit();
        }
        let flags = Agent {
            harness: self.harness,
            model: self.model.model.clone(),
            reasoning_effort: self.model.reasoning_effort.clone(),
            base_url: self.model.base_url.clone(),
            api_key_env: self.model.api_key_env.clone(),
            token_command: self.model.token_command.as_deref().map(split).transpose()?,
            api: self.model.api,
            cloud: self.model.cloud,
            login: self.model.login.then_some(true),
            max_requests: self.model.max_requests,
            ..Agent::default()
        };
        let mut policy = self.auditing.policy(policy.merge(given))?;
        policy.attended = true;
        policy.checkpoint = Some(!self.no_checkpoint && policy.checkpoint != Some(false));
        if self.no_trace {
            policy.trace = Some(false);
        }
        policy.without_setup = self.no_setup;
        Ok((agent.merge(flags).running_in(store, &workspace, &policy), policy, workspace))
    }

    fn choose_workspace(&self, config: Option<&Config>) -> PathBuf {
        match (&self.workspace, self.config.as_ref().zip(config)) {
            (Some(named), _) => named.clone(),
            (None, Some((file, config))) if !profile::is_in_settings(&config.workspace) => {
                announce_workspace(file, &config.workspace);
                config.workspace.clone()
            }
            (None, _) => ".".into(),
        }
    }

    /// `None` when the CLI is to talk to the user itself.
    fn prompt(&self) -> Result<Option<String>> {
        let prompt = match &self.prompt {
            Some(prompt) => prompt.clone(),
            None if io::stdin().is_terminal() || !self.arguments.is_empty() => return Ok(None),
            None => io::read_to_string(io::stdin().take(LONGEST_PROMPT + 1))
                .cannot("read the prompt from standard input")?,
        };
        if prompt.trim().is_empty() {
            return Err(Error::invalid("the prompt is empty")
                .with_help("pass `--prompt TEXT`, pipe one in, or run this at a terminal"));
        }
        if prompt.len() as u64 > LONGEST_PROMPT {
            return Err(Error::invalid("the prompt is larger than the limit of 8 MiB"));
        }
        Ok(Some(prompt))
    }
}

fn split(command: &str) -> Result<Vec<String>> {
    shlex::split(command)
        .ok_or_else(|| Error::invalid("--token-command has an unclosed quote or a last backslash"))
}

fn print_usage(Usage { input, cached, output, .. }: Usage, requests: u64) {
    let tokens = format!("{input} tokens in ({cached} cached), {output} out");
    match requests {
        0 if input == 0 => {}
        0 => print::note(tokens),
        1 => print::note(format_args!("1 model request, {tokens}")),
        _ => print::note(format_args!("{requests} model requests, {tokens}")),
    }
}
