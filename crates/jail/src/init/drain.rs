//! Discards the output of the processes that a command left in the background.
//!
//! With no reader, their next write would end them with SIGPIPE. The command's subreaper is that
//! reader, so the work counts against the jail's own limits.

use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signalfd::SignalFd;
use rustix::io::{Errno, Result};
use rustix::process::WaitOptions;

use super::ready::wait_for;
use crate::channel::Channel;
use crate::message::Request;

/// Returns when no child or no writer is left. `children` is readable when a child has ended.
pub(super) fn while_children_write(channel: &Channel, children: &SignalFd) -> Result<()> {
    if !reap_and_find_child() {
        return Ok(());
    }
    let mut outputs = loop {
        match channel.next_request()? {
            Some(Request::Drain(outputs)) => break outputs,
            // It was meant for the command, and came too late.
            Some(_) => {}
            None => return Ok(()),
        }
    };
    while outputs.iter().any(Option::is_some) && reap_and_find_child() {
        let [a, b] = outputs.each_ref().map(|fd| fd.as_ref().map(AsFd::as_fd));
        let ready = wait_for([a, b, Some(children.as_fd())])?;
        _ = children.read_signal();
        for (output, is_ready) in outputs.iter_mut().zip(ready) {
            output.take_if(|output| is_ready && !discard_some(output));
        }
    }
    Ok(())
}

/// Returns whether more may come. A terminal ends with EIO.
fn discard_some(output: &OwnedFd) -> bool {
    matches!(rustix::io::read(output, &mut [0; 16 << 10]), Ok(1..) | Err(Errno::AGAIN))
}

/// Reaps the children that have ended, and returns whether any still runs.
fn reap_and_find_child() -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}
