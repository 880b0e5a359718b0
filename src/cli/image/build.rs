//! `coldroom image build`.

use std::path::PathBuf;

use crate::build::Build;
use crate::cli::options::Options;
use crate::cli::print;
use crate::cli::profile::Usage;
use crate::policy::Role;
use crate::sandbox::{Output, cancel_on_signal};
use crate::store::Store;
use crate::text::printable;
use crate::{Error, Result, image};

/// Build an image from a Dockerfile, and print its digest
#[derive(clap::Args)]
#[command(after_help = "Each RUN is a sandbox with only what these flags grant.\n\n\
    Example:\n  coldroom image build . -t app --allow-host deb.debian.org")]
pub(super) struct Args {
    /// The directory that COPY and ADD read
    #[arg(value_name = "DIR")]
    context: PathBuf,
    /// The Dockerfile [default: DIR/Dockerfile, else DIR/Containerfile]
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Name the image, such as app:1
    #[arg(short, long, value_name = "NAME")]
    tag: Vec<String>,
    /// Set an ARG, or pass on your own variable
    #[arg(long, value_name = "NAME[=VALUE]")]
    build_arg: Vec<String>,
    /// Build this stage, in place of the last
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// Run every step again
    #[arg(long)]
    no_cache: bool,
    /// Only look for what a build would refuse; fetch and run nothing
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(args: Args, store: &Store) -> Result<()> {
    args.tag.iter().try_for_each(|name| image::check_name(name).map(drop))?;
    let build = args.build(store)?;
    if args.check {
        return build.check();
    }
    let (built, signal) = cancel_on_signal(|cancel| build.cancel_on(cancel).run())?;
    if let Some(signal) = signal {
        // Now that all is tidy, end as a shell expects.
        _ = nix::sys::signal::raise(signal);
    }
    let built = built?;
    args.tag.iter().try_for_each(|name| image::tag(store, name, &built))?;
    print::line(&built.details.digest)
}

impl Args {
    fn build<'a>(&self, store: &'a Store) -> Result<Build<'a>> {
        if !self.context.is_dir() {
            return Err(Error::invalid(format!("{} is not a directory", printable(&self.context)))
                .with_help("name the context's directory, and a Dockerfile with `-f FILE`"));
        }
        let policy = self.options.policy_in(&self.context, |_| Usage::of(Role::Developer))?;
        let mut build = Build::new(store, &self.context).policy(policy).log(Output::Inherit);
        for entry in &self.build_arg {
            match (entry.split_once('='), std::env::var(entry)) {
                (Some((name, value)), _) => build = build.arg(name, value),
                (None, Ok(value)) => build = build.arg(entry, value),
                (None, Err(_)) => {
                    print::warning(format!("{} is not set, so it is not passed", printable(entry)));
                }
            }
        }
        if let Some(file) = &self.file {
            build = build.file(file);
        }
        if let Some(stage) = &self.target {
            build = build.target(stage);
        }
        if self.no_cache {
            build = build.no_cache();
        }
        Ok(build)
    }
}
