//! Waits for some descriptors, without allocating.

use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result, retry_on_intr};

/// Waits until one can be read or has ended, and says which. An absent one is never ready.
///
/// The kernel looks at one descriptor after another. So one that is listed twice can be ready in
/// its second place alone, and must not stand in for another there.
pub(super) fn wait_for<const N: usize>(fds: [Option<BorrowedFd>; N]) -> Result<[bool; N]> {
    let filler = *fds.iter().flatten().next().ok_or(Errno::INVAL)?;
    let mut polled = fds.map(|fd| PollFd::from_borrowed_fd(fd.unwrap_or(filler), PollFlags::IN));
    retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
    Ok(std::array::from_fn(|index| fds[index].is_some() && !polled[index].revents().is_empty()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn an_absent_descriptor_is_not_ready_when_its_neighbour_is() {
        let (readable, mut writer) = std::io::pipe().unwrap();
        let (silent, _open) = std::io::pipe().unwrap();
        writer.write_all(b"x").unwrap();
        let ready = wait_for([Some(readable.as_fd()), None, Some(silent.as_fd())]);
        assert_eq!(ready, Ok([true, false, false]));
    }
}
