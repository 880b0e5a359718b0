//! `coldroom allow`.

use std::path::PathBuf;

use super::{Global, common, print};
use crate::policy::hosts::{HostRule, Publish};
use crate::policy::{Policy, Version};
use crate::sandbox::LateGrant;
use crate::session::named::Named;
use crate::{Result, exit_code};

/// Grant a running agent or a started sandbox a host, a port or a read-only path
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  coldroom allow my-box --allow-host pypi.org --ro ../docs",
    group = clap::ArgGroup::new("grant").required(true).multiple(true)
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
