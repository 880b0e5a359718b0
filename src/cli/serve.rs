//! `coldroom serve`.

use std::path::PathBuf;

use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, poll};

use super::options::{EngineFlag, Options};
use super::profile::Usage;
use super::{Global, common, print};
use crate::docker::Server;
use crate::error::Context;
use crate::policy::Role;
use crate::sandbox::Signals;
use crate::text::printable;
use crate::{Result, exit_code};

/// Serve Docker's API in the foreground, with each container in a sandbox
#[derive(clap::Args)]
#[command(after_help = "The other flags are the most that a container gets.\n\n\
    Example:\n  coldroom serve --docker /tmp/coldroom.sock --allow-host pypi.org --rw jobs &\n  \
    DOCKER_HOST=unix:///tmp/coldroom.sock docker run --rm debian:12 id")]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options<Socket>,
}

#[derive(clap::Args)]
struct Socket {
    /// The Unix socket to listen at. Only your own user can connect
    #[arg(long = "docker", value_name = "SOCKET", help_heading = "Docker")]
    path: PathBuf,
}

impl EngineFlag for Socket {
    fn is_own(&self) -> bool {
        false
    }
}

pub(crate) fn run(Args { options }: Args, global: &Global) -> Result<u8> {
    let signals = Signals::hold()?;
    let policy = options.policy_in(".".as_ref(), |_| Usage::of(Role::Developer))?;
    let socket =
        std::path::absolute(&options.engine.path).cannot_at("find", &options.engine.path)?;
    let server = Server::start(&global.store()?, &socket, policy, common::warn)?;
    let shown = printable(&socket);
    print::note(format_args!(
        "coldroom: serving; set DOCKER_HOST=unix://{shown} DOCKER_BUILDKIT=0"
    ));
    loop {
        let mut fds = [server.failed()?, signals.descriptor()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut fds, None)).cannot("wait for a signal")?;
        let is_told = matches!(
            signals.next(),
            Some(Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT)
        );
        let has_failed = !fds[0].revents().is_empty();
        if is_told && !has_failed {
            server.wind_down();
        }
        if is_told || has_failed {
            return server.stop().map(|()| exit_code::SUCCESS);
        }
    }
}
