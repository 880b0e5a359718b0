//! What `qa --base` names: a directory, a stored candidate or a git revision.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Context;
use crate::host_path::{LastLink, Writable};
use crate::policy::host::Host;
use crate::policy::{self, Access, Audit, Policy, Role};
use crate::qa::Base;
use crate::sandbox::Sandbox;
use crate::store::Store;
use crate::text::{printable, printable_lines};
use crate::{Error, ErrorKind, Result};

const TREE: &str = "/coldroom/base";
const TIMEOUT: Duration = Duration::from_secs(600);
/// The status of base.sh for a name that git does not know.
const NO_SUCH_REVISION: u8 = 3;

pub(super) fn find(store: &Store, name: &OsStr, workspace: &Path, policy: &Policy) -> Result<Base> {
    let shown = printable(name);
    let path = Path::new(name);
    let is_path = path.is_absolute() || path.starts_with(".") || path.starts_with("..");
    let mut meanings = Vec::new();
    let mut warnings = Vec::new();
    if is_path || path.is_dir() {
        meanings.push(("a directory", directory(store, path, policy)?));
    }
    if !is_path {
        if let Ok(tree) = store.candidate(name.to_string_lossy()) {
            meanings.push(("a candidate", Base { tree, untracked: Vec::new() }));
        }
        let found = revision(store, name, workspace, policy, &mut warnings)?;
        meanings.extend(found.map(|it| ("a git revision", it)));
    }
    match &meanings[..] {
        [] => Err(Error::new(
            ErrorKind::NotFound,
            format!("the base `{shown}` is no git revision, candidate or directory"),
        )
        .with_help("check the name; in a shallow clone, `git fetch --unshallow` gets the rest")
        .with_warnings(&warnings)),
        [_] => Ok(meanings.remove(0).1),
        [(first, _), (second, _), ..] => {
            Err(Error::invalid(format!("the base `{shown}` names both {first} and {second}"))
                .with_help(format!("write `./{shown}`, `sha256:{shown}` or `{shown}^0`")))
        }
    }
}

fn directory(store: &Store, path: &Path, policy: &Policy) -> Result<Base> {
    let real = Writable::here().locate("read", path, LastLink::Follow)?.real;
    policy::check_breadth(&Host::current(), &real, policy)?;
    let tree = store.freeze_selected(real, &policy.selection()?)?.candidate;
    Ok(Base { tree, untracked: Vec::new() })
}

/// The repository may hold what an agent wrote, so git runs in a sandbox. Its `warnings` name the
/// grants that git lacks.
fn revision(
    store: &Store,
    name: &OsStr,
    workspace: &Path,
    policy: &Policy,
    warnings: &mut Vec<String>,
) -> Result<Option<Base>> {
    let workspace = workspace.canonicalize().cannot_at("find the workspace", workspace)?;
    let Some(top) = workspace.ancestors().find(|up| up.join(".git").exists()) else {
        return Ok(None);
    };
    let prefix = workspace.strip_prefix(top).unwrap_or(&workspace);
    let mut own = Policy::new().timeout(TIMEOUT).audit(Audit::Off);
    own.without = policy.without.clone();
    own.ro = policy.ro.clone();
    own.force = policy.force;
    let folder = store.temp_dir()?;
    let script = ["sh", "-ec", include_str!("base.sh"), "sh", TREE].map(OsStr::new);
    let report = Sandbox::new(Role::Planner, top)
        .store(store)
        .policy(own)
        .mount(
            folder.path(),
            Path::new(TREE).iter().chain(prefix).collect::<PathBuf>(),
            Access::Write,
        )
        .command(script.into_iter().chain([name, prefix.as_os_str()]))
        .run()?;
    warnings.extend_from_slice(report.warnings());
    if report.exit_status() == NO_SUCH_REVISION {
        return Ok(None);
    }
    if !report.success() || report.stdout_size().was_cut() {
        let said = printable_lines(&String::from_utf8_lossy(report.stderr()));
        let name = printable(name);
        return Err(Error::failed(format!("git cannot check out the base `{name}`\n{said}"))
            .with_help("check it out yourself, and pass that directory as `--base`")
            .with_warnings(warnings));
    }
    let paths = report.stdout().split(|&byte| byte == 0).filter(|path| !path.is_empty());
    let untracked = paths.map(|path| PathBuf::from(OsStr::from_bytes(path))).collect();
    let tree = store.freeze_selected(folder.path(), &policy.selection()?)?.candidate;
    Ok(Some(Base { tree, untracked }))
}
