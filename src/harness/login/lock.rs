//! The locks under which each CLI refreshes, so that a refresh token is never used twice.
//!
//! Claude Code and pi use proper-lockfile: a lock is a directory, which its holder touches, and
//! which anyone may remove once that has stopped. Codex has `flock` on `auth.lock`.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crate::harness::Harness;
use crate::text::printable;

/// The longest that any of these CLIs gives a holder.
const STALE: Duration = Duration::from_secs(60);
/// The shortest is ten seconds.
const HEARTBEAT: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(70);
const PAUSE: Duration = Duration::from_millis(50);

/// Runs `work` under every lock of the login at `named`, whose real path is `real`.
pub(super) fn holding<T>(
    harness: Harness,
    named: &Path,
    real: &Path,
    work: impl FnOnce() -> T,
) -> io::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    let folder = named.parent().unwrap_or(named);
    let real_folder = real.parent().unwrap_or(real);
    // Against another Coldroom, since Gemini CLI and OpenCode have no lock.
    let _own = flock(File::open(real_folder)?, real_folder, deadline)?;
    let mut _codex = None;
    let mut paths = Vec::new();
    match harness {
        Harness::Codex => {
            let path = folder.join("auth.lock");
            let file = File::options().append(true).create(true).mode(0o600).open(&path)?;
            _codex = Some(flock(file, &path, deadline)?);
        }
        Harness::Claude => {
            paths.push(folder.join(".oauth_refresh.lock"));
            // Where it cannot be made, as beside a mounted directory, the CLI cannot hold it either.
            let older = folder.canonicalize()?.with_added_extension("lock");
            let can_make = |up| rustix::fs::access(up, rustix::fs::Access::WRITE_OK).is_ok();
            paths.extend(older.parent().is_some_and(can_make).then_some(older.clone()));
            paths.push(folder.join(".storage-write.lock"));
        }
        // It locks a symlink's own name to read and to log in, and its target to refresh.
        Harness::Pi => {
            let link = folder.canonicalize()?.join(named.file_name().unwrap_or_default());
            paths.extend([&link, real].map(|path| path.with_added_extension("lock")));
            paths.dedup();
        }
        _ => {}
    }
    let held = paths.into_iter().map(|path| Directory::make(path, deadline));
    let held = &held.collect::<io::Result<Vec<_>>>()?;
    let (working, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                held.iter().for_each(Directory::touch);
            }
        })?;
        let _working = working;
        Ok(work())
    })
}

fn flock(file: File, path: &Path, deadline: Instant) -> io::Result<File> {
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => wait(path, deadline)?,
            // NFS locks no directory, and the CLI's own lock holds all the same.
            Err(TryLockError::Error(_)) if path.is_dir() => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Ok(()) => return Ok(file),
        }
    }
}

fn wait(lock: &Path, deadline: Instant) -> io::Result<()> {
    if Instant::now() > deadline {
        return Err(io::Error::other(format!("another program holds {}", printable(lock))));
    }
    thread::sleep(PAUSE);
    Ok(())
}

struct Directory(PathBuf);

impl Directory {
    fn make(path: PathBuf, deadline: Instant) -> io::Result<Self> {
        loop {
            match fs::create_dir(&path) {
                Ok(()) => return Ok(Self(path)),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
            let touched = path.metadata().and_then(|found| found.modified());
            let is_stale = touched.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE));
            if !is_stale || fs::remove_dir(&path).is_err() {
                wait(&path, deadline)?;
            }
        }
    }

    fn touch(&self) {
        _ = File::open(&self.0).and_then(|lock| lock.set_modified(SystemTime::now()));
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}
