//! Feeds a command's standard input.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::pipe::SpliceFlags;

use super::shared::{Shared, lock, spawn};
use super::terminal::Terminal;
use crate::sandbox::Input;

const PAGE: usize = 4096;
const CHUNK: usize = 64 << 10;

/// `reader` is the command's end of `pipe`. Dropping `pipe` ends the command's input.
pub(super) fn feed(
    input: Input,
    pipe: File,
    reader: &File,
    shared: &Arc<Shared>,
) -> io::Result<Option<JoinHandle<()>>> {
    let source = match input {
        Input::Null => return Ok(None),
        Input::Bytes(bytes) => Source::Bytes(bytes),
        Input::File(file) => Source::File(file),
        Input::Inherit => {
            let own = own_input()?;
            let found = own.metadata()?;
            match found.file_type() {
                kind if kind.is_char_device() && found.rdev() == rustix::fs::makedev(1, 3) => {
                    return Ok(None);
                }
                kind if kind.is_fifo() => Source::Pipe(own),
                kind if kind.is_file() => Source::File(own),
                _ => Source::Other(own),
            }
        }
    };
    rustix::io::ioctl_fionbio(&pipe, true)?;
    // Holding the reader shows what is unread, and keeps writes from raising SIGPIPE.
    let reader = reader.try_clone()?;
    let shared = Arc::clone(shared);
    // After an error the command sees the end of its input, as it would if the source had gone.
    spawn("stdin", move || _ = source.carry(pipe, &reader, &shared)).map(Some)
}

/// Passes the user's keys to the command's terminal.
pub(super) fn type_into(master: File, shared: &Arc<Shared>) -> io::Result<JoinHandle<()>> {
    let keys = own_input()?;
    let shared = Arc::clone(shared);
    spawn("stdin", move || _ = copy(keys, &master, &shared))
}

fn own_input() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

enum Source {
    Bytes(Vec<u8>),
    File(File),
    Pipe(File),
    Other(File),
}

impl Source {
    /// A file or a pipe gives up only what the command has read, so that in
    /// `while read name; do coldroom run ...; done < names` the later names are still there.
    fn carry(self, pipe: File, reader: &File, shared: &Shared) -> io::Result<()> {
        let unread = || rustix::io::ioctl_fionread(reader);
        match self {
            Self::Bytes(bytes) => send(&bytes, &pipe, shared).map(drop),
            Self::Other(source) => copy(source, &pipe, shared),
            Self::File(mut file) => {
                let mut offset = file.stream_position()?;
                let mut chunk = vec![0; CHUNK];
                loop {
                    let length = file.read_at(&mut chunk, offset)?;
                    let sent = send(&chunk[..length], &pipe, shared)?;
                    offset += sent as u64;
                    if length == 0 || sent < length {
                        break;
                    }
                }
                drop(pipe);
                shared.wait(shared.stop.descriptor()?, PollFlags::IN)?;
                file.seek(SeekFrom::Start(offset.saturating_sub(unread()?))).map(drop)
            }
            Self::Pipe(source) => {
                // With room for one buffer, "writable" means that the command has read it all.
                rustix::pipe::fcntl_setpipe_size(&pipe, PAGE)?;
                while shared.wait(source.as_fd(), PollFlags::IN)? {
                    let lent = match rustix::pipe::tee(&source, &pipe, CHUNK, SpliceFlags::NONBLOCK)
                    {
                        Ok(0) => break,
                        Err(rustix::io::Errno::AGAIN) => 0,
                        lent => lent? as u64,
                    };
                    let taken = match shared.wait(pipe.as_fd(), PollFlags::OUT)? {
                        true => lent,
                        false => lent.saturating_sub(unread()?),
                    };
                    let there = rustix::io::ioctl_fionread(&source)?;
                    io::copy(&mut (&source).take(taken.min(there)), &mut io::sink())?;
                }
                Ok(())
            }
        }
    }
}

fn copy(mut source: File, to: &File, shared: &Shared) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK];
    while shared.wait(source.as_fd(), PollFlags::IN)? {
        // What is typed while Coldroom is in the background is the shell's.
        if Terminal::is_in_background() {
            std::thread::sleep(Duration::from_millis(50));
            continue;
        }
        match source.read(&mut chunk)? {
            0 => break,
            length => {
                *lock(&shared.last_input) = Some(Instant::now());
                send(&chunk[..length], to, shared)?;
            }
        }
    }
    Ok(())
}

/// Returns how much was written before the command ended.
fn send(bytes: &[u8], mut to: &File, shared: &Shared) -> io::Result<usize> {
    let mut sent = 0;
    while sent < bytes.len() && shared.wait(to.as_fd(), PollFlags::OUT)? {
        match to.write(&bytes[sent..]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            written => sent += written?,
        }
    }
    Ok(sent)
}
