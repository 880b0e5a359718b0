//! Copies files into and out of a sandbox, by commands inside it. So a transfer has the sandbox's
//! own view and rights, and a link that it planted leads nowhere new. It needs `sh` and `tar` there.

use std::ffi::OsStr;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use libc::{EACCES, EIO, EISDIR, ENOENT};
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
/// Room for a script's complaints, which come under the same limit as its output.
const LONGEST_COMPLAINT: u64 = 4096;

/// The sandbox's PATH is the user's to set, and may lack the system's tools.
const FIND_TOOLS: &str = "PATH=/usr/bin:/bin:/run/current-system/sw/bin:$PATH";

/// Unpacks `$3` in the folder `$1`, and renames it to `$2` only once it is whole.
const UNPACK_WHOLE: &str = r#"mkdir -p -- "$1" && cd -- "$1" || exit
tar -xof - && mv -f -- "$3" "$2" && exit
chmod -R u+rwx -- "$3" 2>/dev/null; rm -rf -- "$3"; exit 1"#;
const UNPACK_OVER: &str = r#"cd -- "$1" && tar -xof -"#;

/// Copies a file or a folder in. If `to` is a folder inside, the copy goes into it. A folder that
/// is there already is added to, and anything else appears whole or not at all.
pub(crate) fn copy_in(run: Runner, from: &Path, to: &Path, writable: &Writable) -> Result<()> {
    let source = writable.locate("read", from, LastLink::Keep)?;
    let own_name = name_of(&source.real)?;
    let is_folder = |path: &Path| -> Result<bool> {
        let asked = run(shell(r#"if [ -d "$1" ]; then echo; fi"#, &[path]))?;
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
    let script = if merges { UNPACK_OVER } else { UNPACK_WHOLE };
    let packed_name = if merges { name } else { &*draft };
    let mut archive = tempfile::tempfile().cannot("make a temporary file")?;
    tar::pack(&source, packed_name, &archive).cannot_at("read", from)?;
    archive.rewind().cannot_at("read", from)?;
    let folder = folder_of(&to);
    let unpack = shell(script, &[&folder, Path::new(name), Path::new(&draft)]);
    check(&run(unpack.stdin(Input::File(archive)))?, &folder)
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
    let pack = shell(r#"cd -- "$1" && tar -cf - "$2""#, &[&folder, &name]);
    let packed = run(pack.stdout(output).max_output(LARGEST))?;
    if packed.stdout_size().was_cut() {
        return Err(too_large(&folder, LARGEST));
    }
    check(&packed, &folder)?;
    archive.rewind().cannot_at("write", &target.real)?;
    tar::unpack(io::BufReader::new(archive), &name, &target).cannot_at("write", &target.real)
}

/// Streams one file in from `input`, and makes the folders above it.
pub(crate) fn write_file(run: Runner, path: &Path, input: Input) -> Result<()> {
    let script = format!(
        r#"mkdir -p -- "$2" && cat > "$1" && exit
[ -d "$1" ] && exit {EISDIR}; [ -w "$1" ] || exit {EACCES}; exit {EIO}"#
    );
    let finished = run(shell(&script, &[path, &folder_of(path)]).stdin(input))?;
    check_errno(&finished, path)
}

/// Streams one file of at most `limit` bytes out to `output`. Gives what was captured.
pub(crate) fn read_file(run: Runner, path: &Path, limit: u64, output: Output) -> Result<Vec<u8>> {
    let limit = limit.min(LARGEST);
    // One byte more shows that the file is too large, even if it has no end.
    let enough = limit + 1;
    let script = format!(
        r#"head -c {enough} < "$1" && exit
[ -d "$1" ] && exit {EISDIR}; [ -e "$1" ] || exit {ENOENT}; [ -r "$1" ] || exit {EACCES}; exit {EIO}"#
    );
    let finished =
        run(shell(&script, &[path]).stdout(output).max_output(limit + LONGEST_COMPLAINT))?;
    let size = finished.stdout_size();
    if size.was_cut() || size.bytes() > limit {
        return Err(too_large(path, limit));
    }
    check_errno(&finished, path)?;
    let [stdout, _] = finished.ended.streams;
    Ok(stdout.captured)
}

/// `paths` become `$1` and so on.
fn shell(script: &str, paths: &[&Path]) -> Exec {
    let script = format!("{FIND_TOOLS}\n{script}");
    let mut words = ["/bin/sh", "-c", &script, "cp"].map(OsStr::new).to_vec();
    words.extend(paths.iter().map(|path| path.as_os_str()));
    Exec::new(words)
}

fn check(finished: &Finished, path: &Path) -> Result<()> {
    if finished.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(finished.stderr());
    let reason = match &finished.ended.not_executed {
        Some(reason) => reason.clone(),
        None if complaint.trim().is_empty() => format!("the copy {}", finished.outcome()),
        None => printable_lines(complaint.trim()),
    };
    Err(cannot_copy(path, &reason))
}

/// For a script that exits with an errno, since complaints differ by language and by shell.
fn check_errno(finished: &Finished, path: &Path) -> Result<()> {
    let errno = match finished.outcome() {
        Outcome::Exited { code: code @ (EISDIR | ENOENT | EACCES) } => code,
        Outcome::Timeout => libc::ETIMEDOUT,
        _ => EIO,
    };
    check(finished, path).map_err(|error| with_errno(error, errno))
}

fn too_large(path: &Path, limit: u64) -> Error {
    let limit = if limit == LARGEST { "16 GiB".into() } else { format!("{limit} bytes") };
    let error = cannot_copy(path, &format!("it is past the limit of {limit} or `max_output`"));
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
