//! `docker cp` and `docker export`. They need no program in the container.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use axum::http::{HeaderValue, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustix::fs::FileType;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::docker::container::Machine;
use crate::docker::engine::Engine;
use crate::docker::files::{Extent, Files, Owners, is_missing, kind_of};
use crate::docker::http::{self, Call, Reply};
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::timestamp;
use crate::error::Context;
use crate::store::tarball;

const HEADER: &str = "x-docker-container-path-stat";

pub(in crate::docker) fn stat(call: Call) -> Reply {
    let path = path_of(&call)?;
    let status =
        call.container()?.with_machine(&call.engine, |machine| status_of(&call, machine, &path))?;
    with_status(http::status(StatusCode::OK), status)
}

pub(in crate::docker) fn get(call: Call) -> Reply {
    let path = path_of(&call)?;
    let (status, tar) = call.container()?.with_machine(&call.engine, |machine| {
        let status = status_of(&call, machine, &path)?;
        Ok((
            status,
            pack(&call.engine, machine, &path, name_of(&path).as_ref(), Extent::AllMounts)?,
        ))
    })?;
    with_status(http::file(tar), status)
}

pub(in crate::docker) fn export(call: Call) -> Reply {
    let pack = |machine: &Machine| {
        pack(&call.engine, machine, "/".as_ref(), ".".as_ref(), Extent::OneMount)
    };
    http::file(call.container()?.with_machine(&call.engine, pack)?)
}

pub(in crate::docker) fn put(mut call: Call) -> Reply {
    let container = call.container()?;
    let path = path_of(&call)?;
    let upload = call.upload()?;
    let engine = &call.engine;
    container.with_machine(engine, |machine| {
        let status = machine.act(|files| files.status(&path.join("")))?;
        status.map_err(|error| match error.kind() {
            io::ErrorKind::NotADirectory => Refusal::invalid("extraction point is not a directory"),
            _ => refusal(&call, &error),
        })?;
        let owners = match call.flag("copyUIDGID") {
            true => Owners::One(machine.user(engine, &container.settings)?.ids()),
            false => Owners::AsInArchive,
        };
        let tar = tarball::decompressed(upload.as_file())?;
        machine.unpack(engine, tar, &path, owners, !call.flag("noOverwriteDirNonDir"))
    })?;
    http::status(StatusCode::OK)
}

fn path_of(call: &Call) -> Answer<PathBuf> {
    Ok(Path::new("/").join(call.required("path")?))
}

/// What a copy of `path` is called. With `/.` at its end, it stands for the directory's entries.
fn name_of(path: &Path) -> String {
    let written = path.to_string_lossy();
    match written.trim_end_matches('/').rsplit('/').next() {
        None | Some("" | "..") => ".".into(),
        Some(name) => name.into(),
    }
}

fn refusal(call: &Call, error: &io::Error) -> Refusal {
    let path = call.text("path").unwrap_or_default();
    match is_missing(error) {
        true => {
            Refusal::not_found(format!("Could not find the file {path} in container {}", call.id))
        }
        false => Refusal::invalid(format!("cannot use {path}: {error}")),
    }
}

fn status_of(call: &Call, machine: &Machine, path: &Path) -> Answer<HeaderValue> {
    let look = |files: &Files| {
        let status = files.status(path)?;
        let target = kind_of(&status).is_symlink().then(|| files.resolve(path)).transpose()?;
        io::Result::Ok((status, target.map(|found| found.real).unwrap_or_default()))
    };
    let (status, target) = machine.act(look)?.map_err(|error| refusal(call, &error))?;
    // The bits of Go's `FileMode`.
    let kind: u32 = match kind_of(&status) {
        FileType::Directory => 1 << 31,
        FileType::Symlink => 1 << 27,
        FileType::Fifo => 1 << 25,
        FileType::Socket => 1 << 24,
        FileType::RegularFile => 0,
        _ => 1 << 26,
    };
    let modified =
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(status.st_mtime.max(0) as u64));
    let described = json!({
        "name": name_of(path),
        "size": status.st_size,
        "mode": kind | status.st_mode & 0o777,
        "mtime": timestamp(modified.unwrap_or(SystemTime::UNIX_EPOCH)),
        "linkTarget": target.to_string_lossy(),
    });
    Ok(BASE64_STANDARD.encode(described.to_string()).parse().expect("base64 is plain"))
}

fn with_status(reply: Reply, status: HeaderValue) -> Reply {
    let mut response = reply?;
    response.headers_mut().insert(HEADER, status);
    Ok(response)
}

fn pack(
    engine: &Engine,
    machine: &Machine,
    path: &Path,
    name: &Path,
    extent: Extent,
) -> Answer<NamedTempFile> {
    let mut tar = Spool::new(engine)?;
    let packed = machine.act(|files| {
        files.pack(path, name, extent, &mut BufWriter::with_capacity(128 << 10, &mut tar))
    })?;
    packed.cannot_at("copy", path)?;
    Ok(tar.file)
}

/// A file for an answer, which takes no more once the engine is full or has ended.
pub(super) struct Spool<'a> {
    engine: &'a Engine,
    pub(super) file: NamedTempFile,
}

impl<'a> Spool<'a> {
    pub(super) fn new(engine: &'a Engine) -> Answer<Self> {
        Ok(Self {
            engine,
            file: NamedTempFile::new_in(&engine.directory).cannot("write an archive")?,
        })
    }
}

impl Write for Spool<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.engine.check_room().map_err(|refusal| io::Error::other(refusal.message))?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
