//! Moves bytes from one socket to another inside the kernel.

use std::cell::Cell;
use std::io::{self, PipeReader, PipeWriter, Read};

use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::WriteHalf;
use tokio::sync::Semaphore;

/// What one step takes may have to be held for a slow reader, so few long ones are under way at once.
static LONG_STEPS: Semaphore = Semaphore::const_new(16);
const LONG: usize = 1 << 20;
const SHORT: usize = 64 << 10;

thread_local! {
    /// All connections share it, since descriptors are scarce. It is put back only when empty.
    static PIPE: Cell<Option<(PipeReader, PipeWriter)>> = const { Cell::new(None) };
}

/// Goes on until `from` ends, and adds what it takes to `total`. The thread must block SIGPIPE.
pub(super) async fn copy(
    from: &TcpStream,
    to: &mut WriteHalf<'_>,
    total: &mut u64,
) -> io::Result<()> {
    loop {
        let attempt = || {
            let permit = LONG_STEPS.try_acquire().ok();
            let room = if permit.is_some() { LONG } else { SHORT };
            Ok((step(from, to.as_ref(), room)?, permit))
        };
        let ((count, unsent), _permit) = from.async_io(Interest::READABLE, attempt).await?;
        if count == 0 {
            return Ok(());
        }
        *total += count as u64;
        to.write_all(&unsent).await?;
    }
}

/// Gives how many bytes were taken from `from`, and those of them that `to` has not had.
fn step(from: &TcpStream, to: &TcpStream, room: usize) -> io::Result<(usize, Vec<u8>)> {
    let (mut outlet, inlet) = PIPE.take().map_or_else(new_pipe, Ok)?;
    let count = unless_blocked(splice(from, None, &inlet, None, room, SpliceFlags::NONBLOCK))?;
    let sent = unless_blocked(splice(&outlet, None, to, None, count, SpliceFlags::NONBLOCK))?;
    let mut unsent = vec![0; count - sent];
    outlet.read_exact(&mut unsent)?;
    PIPE.set(Some((outlet, inlet)));
    if count > 0 {
        return Ok((count, unsent));
    }
    // Splicing also stops at TCP's urgent mark, which only a plain read gets past.
    let mut byte = [0];
    let count = rustix::io::read(from, &mut byte)?;
    Ok((count, byte[..count].into()))
}

fn new_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    // A pipe that may not grow is only slower.
    io::pipe().inspect(|(outlet, _)| _ = fcntl_setpipe_size(outlet, LONG))
}

fn unless_blocked(moved: rustix::io::Result<usize>) -> rustix::io::Result<usize> {
    if moved == Err(Errno::AGAIN) { Ok(0) } else { moved }
}
