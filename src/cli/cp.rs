//! `coldroom cp`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Global, print};
use crate::exit_code;
use crate::sandbox::{Input, Output};
use crate::session::named::Named;
use crate::session::{Exec, reach, transfer};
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
    /// Copy as this user of a sandbox with a writable root
    #[arg(long, value_name = "NAME|UID")]
    user: Option<String>,
    /// Fail if the file that goes to standard output is larger [default: 16G]
    #[arg(long, value_name = "BYTES")]
    max_bytes: Option<u64>,
}

/// A sandbox's name, and a path in it.
struct Inside<'a> {
    name: &'a str,
    path: &'a Path,
}

enum Direction {
    In,
    Out,
}

pub(crate) fn run(Args { from, to, user, max_bytes }: Args, global: &Global) -> Result<u8> {
    let (inside, direction) = match (Inside::parse(&from), Inside::parse(&to)) {
        (None, Some(inside)) => (inside, Direction::In),
        (Some(inside), None) => (inside, Direction::Out),
        _ => {
            return Err(Error::invalid("exactly one side of a copy must be NAME:PATH")
                .with_help("start a host path that holds a colon with ./"));
        }
    };
    if max_bytes.is_some() && to != "-" {
        return Err(Error::invalid("`--max-bytes` is for a copy to standard output"));
    }
    if from.as_bytes().ends_with(b"/.") {
        print::warning(
            "a directory is copied under its own name, also as DIR/.; to copy only its entries, \
             pipe `tar -C DIR -c .` through `coldroom exec`",
        );
    }
    let store = global.store_dir()?;
    let sandbox = Named::new(&store, inside.name)?;
    let writable = || reach::writable(&store, inside.name);
    let run = &|exec: Exec| match &user {
        Some(user) => sandbox.exec(exec.user(user)),
        None => sandbox.exec(exec),
    };
    match direction {
        Direction::In if from == "-" => transfer::write_file(run, inside.path, Input::Inherit)?,
        Direction::In => transfer::copy_in(run, from.as_ref(), inside.path, &writable()?)?,
        Direction::Out if to == "-" => {
            let limit = max_bytes.unwrap_or(transfer::LARGEST);
            transfer::read_file(run, inside.path, limit, Output::Inherit)?;
        }
        Direction::Out => transfer::copy_out(run, inside.path, to.as_ref(), &writable()?)?,
    }
    Ok(exit_code::SUCCESS)
}

impl<'a> Inside<'a> {
    /// Reads `NAME:PATH`. With no path, it is the workspace.
    fn parse(side: &'a OsStr) -> Option<Self> {
        let mut parts = side.as_bytes().splitn(2, |&byte| byte == b':');
        let name = str::from_utf8(parts.next()?).ok().filter(|name| !name.contains('/'))?;
        let path = parts.next().map(|path| if path.is_empty() { b"." } else { path })?;
        Some(Self { name, path: OsStr::from_bytes(path).as_ref() })
    }
}
