//! What a request to create a container comes to, together with its image's settings.

mod fields;
mod limits;
mod ports;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use bollard_stubs::models::{
    ContainerConfig, HealthConfig, HostConfig, RestartPolicy, RestartPolicyNameEnum,
};
use rustix::process::Signal;

pub(in crate::docker) use self::fields::{Request, read_endpoint};
use super::Port;
use super::health::Check;
use crate::docker::events::Labels;
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::Notes;
use crate::policy::{Limits, Policy};
use crate::sandbox::process::TerminalSize;

const LONGEST_HOSTNAME: usize = 64;
const USUAL_STOP_TIMEOUT: i64 = 10;

pub(in crate::docker) struct Settings {
    /// With the image's settings in it. It is what `inspect` shows, and what a commit stores.
    pub(in crate::docker) config: ContainerConfig,
    /// Only the fields that are honoured.
    pub(in crate::docker) host: HostConfig,
    /// As the client named it.
    pub(in crate::docker) image: String,
    pub(in crate::docker) command: Vec<String>,
    pub(in crate::docker) labels: Labels,
    pub(in crate::docker) hostname: String,
    pub(in crate::docker) has_terminal: bool,
    pub(in crate::docker) has_input: bool,
    pub(in crate::docker) stop_signal: Signal,
    /// `None` is for ever.
    pub(in crate::docker) stop_timeout: Option<Duration>,
    pub(in crate::docker) keeps_log: bool,
    pub(super) terminal_size: TerminalSize,
    /// The request's own, each `NAME=VALUE`, or `NAME` to unset.
    pub(super) given_env: Vec<String>,
    pub(super) directory: String,
    pub(super) user: Option<String>,
    pub(super) has_given_user: bool,
    pub(super) groups: Vec<String>,
    pub(super) hosts: Vec<(String, IpAddr)>,
    pub(super) ports: Vec<Port>,
    pub(super) limits: Limits,
    pub(super) devices: Vec<PathBuf>,
    pub(super) has_gpu: bool,
    pub(super) has_read_only_root: bool,
    pub(super) removes_itself: bool,
    pub(super) restart: RestartPolicy,
    pub(super) health: Option<Check>,
}

/// What an engine can give.
pub(in crate::docker) struct Bounds {
    pub(in crate::docker) most: Policy,
    /// Whether containers join the cgroup of a sandbox, and so can have none of their own.
    pub(in crate::docker) shares_cgroup: bool,
}

impl Settings {
    /// `image` is the image's configuration.
    pub(in crate::docker) fn new(
        request: Request,
        image: ContainerConfig,
        short_id: &str,
        bounds: &Bounds,
        notes: &mut Notes,
    ) -> Answer<Self> {
        let Request { config: given, mut host, .. } = request;
        let given_env = given.env.clone().unwrap_or_default();
        check_env(&given_env)?;
        let has_given_user = text(&given.user).is_some();
        let mut config = merge(given, image);
        let command = [&config.entrypoint, &config.cmd]
            .into_iter()
            .flatten()
            .flatten()
            .cloned()
            .collect::<Vec<_>>();
        if command.is_empty() {
            return Err(Refusal::invalid("no command specified"));
        }
        let hostname = text(&config.hostname).unwrap_or(short_id).to_owned();
        if hostname.len() > LONGEST_HOSTNAME || !is_host_name(&hostname) {
            return Err(Refusal::invalid(format!("invalid hostname: {hostname}")));
        }
        config.hostname = Some(hostname.clone());
        let restart = host.restart_policy.clone().unwrap_or_default();
        let removes_itself = host.auto_remove == Some(true);
        let restarts = !matches!(
            restart.name,
            None | Some(RestartPolicyNameEnum::EMPTY | RestartPolicyNameEnum::NO)
        );
        if restarts && removes_itself {
            return Err(Refusal::invalid(
                "a container cannot have both AutoRemove and a restart policy",
            ));
        }
        let shell = config.shell.clone().filter(|words| !words.is_empty());
        let shell = shell.unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]);
        Ok(Self {
            image: config.image.clone().unwrap_or_default(),
            command,
            labels: config.labels.clone().into_iter().flatten().collect(),
            hostname,
            has_terminal: config.tty == Some(true),
            has_input: config.open_stdin == Some(true),
            stop_signal: stop_signal(&config, notes),
            stop_timeout: patience(config.stop_timeout.unwrap_or(USUAL_STOP_TIMEOUT)),
            keeps_log: keeps_log(&mut host, notes),
            terminal_size: terminal_size(&host.console_size),
            given_env,
            directory: directory(text(&config.working_dir).unwrap_or("/"))?.into(),
            user: text(&config.user).map(Into::into),
            has_given_user,
            groups: host.group_add.clone().unwrap_or_default(),
            hosts: host
                .extra_hosts
                .iter()
                .flatten()
                .map(|entry| extra_host(entry))
                .collect::<Answer<_>>()?,
            ports: ports::published(&config, &host, notes)?,
            limits: limits::granted(&mut host, bounds, notes)?,
            devices: limits::devices(&mut host, bounds, notes)?,
            has_gpu: limits::has_gpu(&mut host, bounds, notes)?,
            has_read_only_root: host.readonly_rootfs == Some(true),
            removes_itself,
            restart,
            health: config
                .healthcheck
                .as_ref()
                .map(|check| Check::of(check, &shell))
                .transpose()?
                .flatten(),
            config,
            host,
        })
    }
}

/// What is `given` holds, and `base` fills in the rest, by Docker's rules.
pub(in crate::docker) fn merge(
    mut given: ContainerConfig,
    base: ContainerConfig,
) -> ContainerConfig {
    let or_base =
        |own: Option<String>, base: Option<String>| own.filter(|text| !text.is_empty()).or(base);
    given.user = or_base(given.user, base.user);
    given.working_dir = or_base(given.working_dir, base.working_dir);
    given.stop_signal = or_base(given.stop_signal, base.stop_signal);
    given.shell = given.shell.or(base.shell);
    if given.entrypoint.as_ref().is_none_or(Vec::is_empty) {
        given.cmd = given.cmd.filter(|words| !words.is_empty()).or(base.cmd);
        given.entrypoint = given.entrypoint.or(base.entrypoint);
    }
    given.entrypoint = given.entrypoint.filter(|words| *words != [""]);

    let name = |entry: &String| entry.split('=').next().unwrap_or_default().to_owned();
    let env = given.env.get_or_insert_default();
    let set: BTreeSet<String> = env.iter().map(name).collect();
    env.extend(base.env.into_iter().flatten().filter(|entry| !set.contains(&name(entry))));
    given.labels = Some(base.labels.into_iter().chain(given.labels).flatten().collect());
    let union = |own: Option<Vec<String>>, base: Option<Vec<String>>| {
        let all: BTreeSet<String> = own.into_iter().chain(base).flatten().collect();
        (!all.is_empty()).then(|| all.into_iter().collect())
    };
    given.exposed_ports = union(given.exposed_ports, base.exposed_ports);
    given.volumes = union(given.volumes, base.volumes);
    given.healthcheck = match (given.healthcheck, base.healthcheck) {
        (Some(own), Some(base)) => {
            let or_base = |own: Option<i64>, base| own.filter(|value| *value != 0).or(base);
            Some(HealthConfig {
                test: own.test.filter(|words| !words.is_empty()).or(base.test),
                interval: or_base(own.interval, base.interval),
                timeout: or_base(own.timeout, base.timeout),
                retries: or_base(own.retries, base.retries),
                start_period: or_base(own.start_period, base.start_period),
                start_interval: or_base(own.start_interval, base.start_interval),
            })
        }
        (own, base) => own.or(base),
    };
    given
}

/// Clients send an empty string for what they have not set.
pub(in crate::docker) fn text(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

pub(in crate::docker) fn check_env(entries: &[String]) -> Answer<()> {
    match entries.iter().any(|entry| entry.is_empty() || entry.starts_with('=')) {
        true => Err(Refusal::invalid("invalid environment variable: it has no name")),
        false => Ok(()),
    }
}

pub(in crate::docker) fn directory(path: &str) -> Answer<&str> {
    match path.starts_with('/') {
        true => Ok(path),
        false => Err(Refusal::invalid(format!(
            "the working directory `{path}` must be an absolute path"
        ))),
    }
}

/// From rows and columns.
pub(in crate::docker) fn terminal_size(given: &Option<Vec<usize>>) -> TerminalSize {
    match given.as_deref() {
        Some(&[rows, columns]) => TerminalSize { rows: rows as u16, columns: columns as u16 },
        _ => TerminalSize::default(),
    }
}

/// A negative number of seconds is for ever.
pub(in crate::docker) fn patience(seconds: i64) -> Option<Duration> {
    u64::try_from(seconds).ok().map(Duration::from_secs)
}

/// By its number, or its name with or without `SIG`.
pub(in crate::docker) fn signal(written: &str) -> Answer<Signal> {
    let name = format!("SIG{}", written.to_ascii_uppercase().trim_start_matches("SIG"));
    let number = written
        .parse()
        .ok()
        .or_else(|| name.parse::<nix::sys::signal::Signal>().ok().map(|it| it as i32));
    number
        .and_then(Signal::from_named_raw)
        .ok_or_else(|| Refusal::invalid(format!("invalid or unsupported signal: {written}")))
}

fn stop_signal(config: &ContainerConfig, notes: &mut Notes) -> Signal {
    text(&config.stop_signal).map_or(Ok(Signal::TERM), signal).unwrap_or_else(|refusal| {
        notes.warn(format!("{}, so SIGTERM stops the container", refusal.message));
        Signal::TERM
    })
}

fn keeps_log(host: &mut HostConfig, notes: &mut Notes) -> bool {
    let log = host.log_config.get_or_insert_default();
    let has_options =
        log.config.replace(Default::default()).is_some_and(|options| !options.is_empty());
    let driver = text(&log.typ).unwrap_or("json-file");
    if has_options || !["json-file", "local", "none"].contains(&driver) {
        notes.warn("`LogConfig` has no effect in Coldroom, which keeps the last 16 MiB or more");
    }
    let keeps_log = driver != "none";
    log.typ = Some(if keeps_log { "json-file" } else { "none" }.into());
    keeps_log
}

fn is_host_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// `NAME:ADDRESS`. The host's granted ports are on the container's own loopback.
fn extra_host(entry: &str) -> Answer<(String, IpAddr)> {
    let parse = || {
        let (name, address) = entry
            .split_once('=')
            .or(entry.split_once(':'))
            .filter(|(name, _)| is_host_name(name))?;
        let gateway = (address == "host-gateway").then_some(Ipv4Addr::LOCALHOST.into());
        Some((name.to_owned(), gateway.or(address.trim_matches(['[', ']']).parse().ok())?))
    };
    parse().ok_or_else(|| Refusal::invalid(format!("invalid extra host: {entry}")))
}
