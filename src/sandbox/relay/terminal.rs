//! Gives an interactive command a terminal of its own, which stands in for the user's.

use std::fs::File;
use std::io::{self, IsTerminal};

use coldroom_jail::{Channel, Query};
use rustix::pty::OpenptFlags;
use rustix::termios::{self, OptionalActions, Termios};

/// While this lives, the user's terminal passes every key on unread.
pub(crate) struct Terminal {
    master: File,
    saved: Termios,
}

impl Terminal {
    pub(super) fn is_at_hand() -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal() && !Self::is_in_background()
    }

    pub(super) fn is_in_background() -> bool {
        termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
    }

    /// Also returns the command's end.
    pub(super) fn open(channel: &Channel) -> io::Result<(Self, File)> {
        let master = File::from(channel.ask(Query::Terminal, None)?);
        rustix::pty::unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        let terminal = Self { master, saved: termios::tcgetattr(io::stdin())? };
        termios::tcsetattr(&slave, OptionalActions::Now, &terminal.saved)?;
        terminal.take_over()?;
        Ok((terminal, slave.into()))
    }

    pub(super) fn master(&self) -> io::Result<File> {
        self.master.try_clone()
    }

    /// In the background, the kernel stops Coldroom here until it is brought forward.
    pub(crate) fn take_over(&self) -> io::Result<()> {
        let mut raw = self.saved.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        self.resize();
        Ok(())
    }

    pub(crate) fn resize(&self) {
        _ = termios::tcgetwinsize(io::stdin())
            .and_then(|size| termios::tcsetwinsize(&self.master, size));
    }

    /// Input that is still waiting is dropped: it may be the terminal's reply to a query that the
    /// command printed, and the user's shell would take it as typed.
    pub(crate) fn hand_back(&self) {
        _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, &self.saved);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.hand_back();
    }
}
