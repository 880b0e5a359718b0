//! Copies files into and out of a sandbox, by commands inside it. So a transfer has the sandbox's
//! own view and rights, and a link that it planted leads nowhere new. It needs `sh` and `tar` there.

use std::ffi::OsStr;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use libc::{EACCES, EFBIG, EINVAL, EIO, EISDIR, ENOENT, ENOSPC, ENOTDIR, EROFS};
use rustix::fs::FileType;

use super::exec::{Exec, Runner};
use super::finished::Finished;
use crate::error::{Argument, Context};
use crate::host_path::{LastLink, Writable, draft_name, tar};
use crate::sandbox::{Input, Outcome, Output};
use crate::text::{printable, printable_lines};
use crate::{Error, Result};

/// The most that one copy takes out of a sandbox.
pub(crate) const LARGEST: u64 = 16 << 30;
/// How much of a script's complaints is kept.
const LONGEST_COMPLAINT: u64 = 4096;

const FUNCTIONS: &str = include_str!("transfer.sh");
/// What those functions exit with when they know the cause, and the variables that hold each.
const ERRNOS: [(&str, i32); 9] = [
    ("EACCES", EACCES),
    ("EFBIG", EFBIG),
    ("EINVAL", EINVAL),
    ("EIO", EIO),
    ("EISDIR", EISDIR),
    ("ENOENT", ENOENT),
    ("ENOSPC", ENOSPC),
    ("ENOTDIR", ENOTDIR),
    ("EROFS", EROFS),
];
/// A shell's status for a program that it cannot find.
const NOT_FOUND: i32 = 127;

/// Copies a file or a folder in. If `to` is a folder inside, the copy goes into it. A folder that
/// is there already is added to, and anything else appears whole or not at all.
pub(crate) fn copy_in(run: Runner, from: &Path, to: &Path, writable: &Writable) -> Result<()> {
    let source = writable.locate("read", from, LastLink::Keep)?;
    let own_name = name_of(&source.real)?;
    let is_folder = |path: &Path| -> Result<bool> {
        let asked = run(call("is_directory", &[path]))?;
        check(&asked, path)?;
        Ok(!asked.stdout().is_empty())
    };
    let mut to = to.to_owned();
    let mut merges = false;
    if is_folder(&to)? {
        to.push(from.file_name().unwrap_or(own_name));
        merges = is_folder(&to)?;
    }
    let name = to.file_name().unwrap_or(own_name);
    let draft = draft_name();
    let function = if merges { "unpack_over" } else { "unpack_whole" };
    let packed_name = if merges { name } else { &*draft };
    let mut archive = tempfile::tempfile().cannot("make a temporary file")?;
    tar::pack(&source, packed_name, &archive).cannot_at("read", from)?;
    archive.rewind().cannot_at("read", from)?;
    let folder = folder_of(&to);
    let unpack = call(function, &[&folder, Path::new(name), Path::new(&draft)]);
    check(&run(unpack.stdin(Input::File(archive)))?, &to)
}

/// Copies a file or a folder out. If `to` is a folder, the copy goes into it. It replaces a file,
/// and never writes through a link or into a folder that has the same name.
pub(crate) fn copy_out(run: Runner, from: &Path, to: &Path, writable: &Writable) -> Result<()> {
    let mut target = writable.locate("write", to, LastLink::Keep)?;
    if let Some(name) = from.file_name()
        && target.kind().cannot_at("write", to)? == Some(FileType::Directory)
    {
        target = writable.locate("write", &to.join(name), LastLink::Keep)?;
    }
    target.require_parent().cannot_at("write", to)?;
    // Beside the target, since /tmp may be too small for it.
    let mut archive = target.parent.unnamed_file().cannot_at("write beside", &target.real)?;
    let output = Output::to(archive.try_clone().cannot_at("write beside", &target.real)?);
    let name = Path::new(".").join(from.file_name().unwrap_or_default());
    let folder = if from.file_name().is_some() { folder_of(from) } else { from.to_owned() };
    let packed = run(with_output(call("pack", &[&folder, &name]), output, LARGEST))?;
    if packed.stdout_size().was_cut() {
        return Err(too_large(from, LARGEST));
    }
    check(&packed, from)?;
    archive.rewind().cannot_at("write", &target.real)?;
    let unpacked = tar::unpack(io::BufReader::new(archive), &name, &target);
    let is_name_taken = unpacked.as_ref().is_err_and(|error| {
        matches!(error.raw_os_error(), Some(libc::ENOTEMPTY | libc::EEXIST | EISDIR | ENOTDIR))
    });
    match unpacked.cannot_at("write", &target.real) {
        Err(error) if is_name_taken => Err(error.with_help(
            "a copy replaces only a file with a file, or an empty directory with a directory: \
             remove what is there, or copy to a new name",
        )),
        unpacked => unpacked,
    }
}

/// Streams one file in from `input`, and makes the folders above it.
pub(crate) fn write_file(run: Runner, path: &Path, input: Input) -> Result<()> {
    let finished = run(call("write_file", &[path, &folder_of(path)]).stdin(input))?;
    check(&finished, path).map_err(|error| match finished.outcome() {
        // Callers catch a denied permission for any place that the sandbox may not write.
        Outcome::Exited { code: EROFS } => with_errno(error, EACCES),
        _ => error,
    })
}

/// Streams one file of at most `limit` bytes out to `output`. Gives what was captured.
pub(crate) fn read_file(run: Runner, path: &Path, limit: u64, output: Output) -> Result<Vec<u8>> {
    let limit = limit.min(LARGEST);
    // One byte more shows that the file is too large, even if it has no end.
    let enough = limit + 1;
    let read = call("read_file", &[path, enough.to_string().as_ref()]);
    let finished = run(with_output(read, output, enough))?;
    let size = finished.stdout_size();
    if size.was_cut() || size.bytes() > limit {
        return Err(too_large(path, limit));
    }
    check(&finished, path)?;
    let [stdout, _] = finished.ended.streams;
    Ok(stdout.captured)
}

/// A call of one of [`FUNCTIONS`].
fn call(function: &str, arguments: &[&Path]) -> Exec {
    let errnos = ERRNOS.map(|(name, errno)| format!("{name}={errno}")).join(" ");
    let script = r#"eval "$COLDROOM_TRANSFER"; "$@""#;
    let mut words = ["/bin/sh", "-c", script, "cp", function].map(OsStr::new).to_vec();
    words.extend(arguments.iter().map(|argument| argument.as_os_str()));
    // In a variable, since receipts and reports list each command's words.
    Exec::new(words)
        .env("COLDROOM_TRANSFER", format!("{errnos}\n{FUNCTIONS}"))
        .own_max_output(LONGEST_COMPLAINT)
}

/// Complaints are dropped: the limit holds for them too, and they would be kept in memory.
fn with_output(exec: Exec, output: Output, limit: u64) -> Exec {
    exec.stdout(output).stderr(Output::to(io::sink())).own_max_output(limit)
}

fn check(finished: &Finished, path: &Path) -> Result<()> {
    if finished.success() {
        return Ok(());
    }
    let outcome = finished.outcome();
    let errno = match outcome {
        Outcome::Exited { code } if ERRNOS.iter().any(|(_, errno)| *errno == code) => code,
        Outcome::Timeout => libc::ETIMEDOUT,
        _ => EIO,
    };
    let complaint = String::from_utf8_lossy(finished.stderr());
    let reason = match (&finished.ended.not_executed, outcome) {
        (Some(reason), _) => reason.clone(),
        _ if !complaint.trim().is_empty() => printable_lines(complaint.trim()),
        (_, Outcome::Exited { code: NOT_FOUND }) => "the sandbox has no `tar`".into(),
        (_, Outcome::Exited { code: EINVAL }) => "it is not a regular file or a directory".into(),
        (_, Outcome::Exited { code }) if code == errno => {
            io::Error::from_raw_os_error(errno).to_string()
        }
        _ => format!("the copy {outcome}"),
    };
    Err(with_errno(cannot_copy(path, &reason), errno))
}

fn too_large(path: &Path, limit: u64) -> Error {
    let limit = if limit == LARGEST { "16 GiB".into() } else { format!("{limit} bytes") };
    let error = cannot_copy(path, &format!("it is past the limit of {limit}"));
    with_errno(error, libc::EFBIG)
}

fn cannot_copy(path: &Path, reason: &str) -> Error {
    Error::failed(format!("cannot copy {} in the sandbox: {reason}", printable(path)))
}

fn with_errno(error: Error, errno: i32) -> Error {
    error.caused_by(io::Error::from_raw_os_error(errno)).about(Argument::Path)
}

fn folder_of(path: &Path) -> PathBuf {
    match path.parent() {
        Some(folder) if folder != "" => folder.to_owned(),
        _ => ".".into(),
    }
}

fn name_of(path: &Path) -> Result<&OsStr> {
    path.file_name().ok_or_else(|| Error::invalid("the root folder cannot be copied"))
}
