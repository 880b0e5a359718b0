//! Copies files into and out of a sandbox, by commands inside it. So a transfer has the sandbox's
//! own view and rights, and a link that it planted leads nowhere new. It needs `sh` and `tar` there.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use super::{Exec, Finished};
use crate::error::Context;
use crate::sandbox::{Input, Limit, Output};
use crate::text::{printable, printable_lines};
use crate::{Error, Result};

/// The most that one copy takes out of a sandbox.
const LARGEST: u64 = 16 << 30;

/// A way to run commands in one sandbox.
pub(crate) type Runner<'a> = &'a dyn Fn(Exec) -> Result<Finished>;

/// Copies a file or a folder in. If `to` is a folder inside, the copy goes into it.
pub(crate) fn copy_in(run: Runner, from: &Path, to: &Path) -> Result<()> {
    let name = name_of(&from.canonicalize().cannot_at("read", from)?)?.to_owned();
    let asked = script(run, r#"if [ -d "$1" ]; then echo; fi"#, &[to], |exec| exec)?;
    let to = if asked.stdout().is_empty() {
        to.to_owned()
    } else {
        to.join(from.file_name().unwrap_or(&name))
    };
    let pack = || {
        let mut archive = tar::Builder::new(tempfile::tempfile()?);
        // An earlier sandbox may have written this tree.
        archive.follow_symlinks(false);
        let name = to.file_name().unwrap_or(&name);
        match from.symlink_metadata()?.is_dir() {
            true => archive.append_dir_all(name, from)?,
            false => archive.append_path_with_name(from, name)?,
        }
        let mut file = archive.into_inner()?;
        file.rewind().map(|()| file)
    };
    let archive = Input::File(pack().cannot_at("read", from)?);
    let unpack = r#"mkdir -p -- "$1" && cd -- "$1" && tar -xof -"#;
    script(run, unpack, &[&folder_of(&to)], |exec| exec.stdin(archive)).map(drop)
}

/// Copies a file or a folder out. If `to` is a folder, the copy goes into it. It replaces a file,
/// and never writes through a link or into a folder that has the same name.
pub(crate) fn copy_out(run: Runner, from: &Path, to: &Path) -> Result<()> {
    let to = match (to.symlink_metadata().is_ok_and(|found| found.is_dir()), from.file_name()) {
        (true, Some(name)) => to.join(name),
        _ => to.to_owned(),
    };
    let stage = tempfile::tempdir_in(folder_of(&to)).cannot_at("write beside", &to)?;
    let mut archive = tempfile::tempfile_in(&stage).cannot_at("write beside", &to)?;
    let output = Output::to(archive.try_clone().cannot_at("write beside", &to)?);
    let name = Path::new(".").join(from.file_name().unwrap_or_default());
    let folder = if from.file_name().is_some() { folder_of(from) } else { from.to_owned() };
    let pack = r#"cd -- "$1" && tar -cf - "$2""#;
    script(run, pack, &[&folder, &name], |exec| exec.stdout(output).max_output(LARGEST))?;

    let unpacked = stage.path().join("unpacked");
    let mut unpack = || -> io::Result<()> {
        archive.rewind()?;
        // It keeps every entry beneath the folder, and drops owners and setuid bits.
        tar::Archive::new(io::BufReader::<&File>::new(&archive)).unpack(&unpacked)?;
        fs::rename(unpacked.join(&name).components().collect::<PathBuf>(), &to)
    };
    unpack().cannot_at("write", &to)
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
