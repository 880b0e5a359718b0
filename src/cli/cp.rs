//! `coldroom cp`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Global;
use crate::sandbox::{Input, Output};
use crate::session::named::Named;
use crate::session::{reach, transfer};
use crate::{Error, Result};

/// Copy a file or folder into or out of a started sandbox, with the sandbox's own rights
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  coldroom cp data.csv my-box:/tmp/\n  coldroom cp my-box:/tmp/log.txt -"
)]
pub(crate) struct Args {
    /// A host path, NAME:PATH, or - for standard input
    from: OsString,
    /// A host path, NAME:PATH, or - for standard output
    to: OsString,
}

pub(crate) fn run(Args { from, to }: Args, global: &Global) -> Result<u8> {
    let (name, inside, is_inward) = match (split(&from), split(&to)) {
        (None, Some((name, path))) => (name, path, true),
        (Some((name, path)), None) => (name, path, false),
        _ => {
            return Err(Error::invalid("exactly one side of a copy must be NAME:PATH")
                .with_help("start a host path that holds a colon with ./"));
        }
    };
    let sandbox = Named::new(&global.store_dir()?, name)?;
    let writable = reach::writable(&global.store_dir()?, name)?;
    let run = &|exec| sandbox.exec(exec);
    match is_inward {
        true if from == "-" => transfer::write_file(run, inside, Input::Inherit),
        true => transfer::copy_in(run, from.as_ref(), inside, &writable),
        false if to == "-" => transfer::read_file(run, inside, Output::Inherit),
        false => transfer::copy_out(run, inside, to.as_ref(), &writable),
    }
    .map(|()| 0)
}

/// A sandbox's name, and a path in it. With no path, it is the workspace.
fn split(side: &OsStr) -> Option<(&str, &Path)> {
    let mut parts = side.as_bytes().splitn(2, |&byte| byte == b':');
    let name = str::from_utf8(parts.next()?).ok().filter(|name| !name.contains('/'))?;
    let path = parts.next().map(|path| if path.is_empty() { b"." } else { path })?;
    Some((name, OsStr::from_bytes(path).as_ref()))
}
