//! Copies files into and out of a sandbox, by commands inside it. So a transfer has the sandbox's
//! own view and rights, and a link that it planted leads nowhere new. It needs `sh` and `tar` there.

use std::ffi::OsStr;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::{Exec, Finished};
use crate::error::Context;
use crate::host_path::{LastLink, Writable, draft_name, tar};
use crate::sandbox::{Input, Limit, Output};
use crate::text::{printable, printable_lines};
use crate::{Error, Result};

/// The most that one copy takes out of a sandbox.
const LARGEST: u64 = 16 << 30;

/// A way to run commands in one sandbox.
pub(crate) type Runner<'a> = &'a dyn Fn(Exec) -> Result<Finished>;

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
        let asked = script(run, r#"if [ -d "$1" ]; then echo; fi"#, &[path], |exec| exec)?;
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
    let (unpack, packed_name) = if merges { (UNPACK_OVER, name) } else { (UNPACK_WHOLE, &*draft) };
    let mut archive = tempfile::tempfile().cannot("make a temporary file")?;
    tar::pack(&source, packed_name, &archive).cannot_at("read", from)?;
    archive.rewind().cannot_at("read", from)?;
    let arguments = [&folder_of(&to), Path::new(name), Path::new(&draft)];
    script(run, unpack, &arguments, |exec| exec.stdin(Input::File(archive))).map(drop)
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
    let pack = r#"cd -- "$1" && tar -cf - "$2""#;
    script(run, pack, &[&folder, &name], |exec| exec.stdout(output).max_output(LARGEST))?;
    archive.rewind().cannot_at("write", &target.real)?;
    tar::unpack(io::BufReader::new(archive), &name, &target).cannot_at("write", &target.real)
}

/// Streams one file in from `input`, or out to `output`.
pub(crate) fn write_file(run: Runner, path: &Path, input: Input) -> Result<()> {
    let write = r#"mkdir -p -- "$2" && cat > "$1""#;
    script(run, write, &[path, &folder_of(path)], |exec| exec.stdin(input)).map(drop)
}

pub(crate) fn read_file(run: Runner, path: &Path, output: Output) -> Result<()> {
    script(run, r#"cat < "$1""#, &[path], |exec| exec.stdout(output).max_output(LARGEST)).map(drop)
}

fn script(
    run: Runner,
    script: &str,
    paths: &[&Path],
    set: impl FnOnce(Exec) -> Exec,
) -> Result<Finished> {
    let words = ["sh", "-c", script, "cp"]
        .map(OsStr::new)
        .into_iter()
        .chain(paths.iter().map(|path| path.as_os_str()));
    let finished = run(set(Exec::new(words)))?;
    let cause = match &finished.0.not_executed {
        _ if finished.limits_hit().contains(&Limit::Output) => {
            "it is past the limit of 16 GiB or `max_output`".into()
        }
        _ if finished.success() => return Ok(finished),
        Some(cause) => cause.clone(),
        None => printable_lines(String::from_utf8_lossy(finished.stderr()).trim()),
    };
    Err(Error::failed(format!("cannot copy {} in the sandbox: {cause}", printable(paths[0]))))
}

fn folder_of(path: &Path) -> PathBuf {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref()).to_owned()
}

fn name_of(path: &Path) -> Result<&OsStr> {
    path.file_name().ok_or_else(|| Error::invalid("the root folder cannot be copied"))
}
