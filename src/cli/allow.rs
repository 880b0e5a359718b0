//! `coldroom allow`.

use std::ffi::OsStr;
use std::path::PathBuf;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};

use super::{Global, common, print};
use crate::policy::hosts::{HostRule, Publish};
use crate::policy::{Policy, Version};
use crate::sandbox::LateGrant;
use crate::session::named::Named;
use crate::{Result, exit_code};

/// Flags of `run` that people try here. They are known only so that the answer can say why not.
const START_FLAGS: [&str; 8] =
    ["device", "env", "hide", "protect", "rw", "secret", "socket", "ssh-agent"];

/// Grant a running agent or a started sandbox a host, a port or a read-only path
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  coldroom allow my-box --allow-host pypi.org --ro ../docs",
    group = clap::ArgGroup::new("grant").required(true).multiple(true),
    args = START_FLAGS.map(start_flag)
)]
pub(crate) struct Args {
    /// As `coldroom ps` lists it, or $COLDROOM_SANDBOX inside
    name: String,
    /// Allow a host; `*.` may start the name
    #[arg(long, value_name = "HOST[:PORT]", group = "grant")]
    allow_host: Vec<HostRule>,
    /// Reach a port of the host's loopback
    #[arg(long, value_name = "PORT", group = "grant")]
    host_port: Vec<u16>,
    /// Show a host path, read-only
    #[arg(long, value_name = "PATH", group = "grant")]
    ro: Vec<PathBuf>,
    /// Offer a port of the sandbox on the host's loopback; a HOSTPORT of 0 picks a free one
    #[arg(long, value_name = "[HOSTPORT:]PORT", group = "grant")]
    publish: Vec<Publish>,
    /// Print what was granted as one JSON document
    #[arg(long)]
    json: bool,
}

fn start_flag(name: &'static str) -> Arg {
    let flag = Arg::new(name).long(name).hide(true);
    flag.num_args(0..=1).default_missing_value("").value_parser(TooLate(name))
}

/// Refuses a flag, and does not quote its value, which may be a secret's.
#[derive(Clone)]
struct TooLate(&'static str);

impl TypedValueParser for TooLate {
    type Value = String;

    fn parse_ref(&self, _: &Command, _: Option<&Arg>, _: &OsStr) -> Result<String, clap::Error> {
        let message = format!(
            "`--{}` takes a new start: stop the sandbox, and start it again with that flag\n",
            self.0
        );
        Err(clap::Error::raw(ErrorKind::ArgumentConflict, message))
    }
}

#[derive(serde::Serialize)]
struct Document {
    version: Version,
    #[serde(flatten)]
    granted: LateGrant,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let mut policy = Policy::new();
    policy.allow_hosts = args.allow_host;
    policy.host_ports = args.host_port;
    policy.ro = args.ro;
    policy.publish = args.publish;
    let granted = Named::new(&global.store_dir()?, &args.name)?.allow(policy)?;
    if args.json {
        print::json(&Document { version: Version, granted })?;
    } else {
        granted.warnings.iter().for_each(print::warning);
        granted.published.into_iter().for_each(common::announce);
    }
    Ok(exit_code::SUCCESS)
}
