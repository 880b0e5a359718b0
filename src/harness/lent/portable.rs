//! A copy of a host's program, with its loader and libraries, that needs nothing of an image.
//!
//! The kernel starts the copy itself, so /proc/self/exe is the program and it can start itself
//! again. Nothing is run on the host to make one.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::linkage::Linkage;
use crate::error::Context;
use crate::policy::host::libraries;
use crate::policy::{Access, Kind, Mount};
use crate::store::{FileLock, Store, layout, lock_if_idle, names_in, remove_tree};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// Starts the name of each copy's directory.
const FORMAT: &str = "v1-";
const LOADER: &str = "ld";
const RULE: &str = "the host's program, which the image lacks";
/// What name resolution and native add-ons load later. An image's own would not fit the host's libc.
const LOADED_LATER: [&str; 10] = [
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libnss_dns.so.2",
    "libnss_files.so.2",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libstdc++.so.6",
    "libutil.so.1",
];
/// Debian's Node reads some of its built-in modules from here.
const NODE_MODULES: &str = "/usr/share/nodejs/";
const NODE_MODULES_INSIDE: &str = "/coldroom/node-js/";
/// What an image lists here was built for its own libc.
const PRELOADS: &str = "/etc/ld.so.preload";
const NO_PRELOADS: &str = "/dev/null/.preload";

pub(super) struct Portable {
    /// Its path inside.
    pub(super) program: PathBuf,
    pub(super) mounts: Vec<Mount>,
    /// Keeps the copy from being removed.
    _lock: FileLock,
}

/// One file of a copy.
struct Part {
    source: PathBuf,
    linkage: Linkage,
}

/// By their names in the copy.
type Parts = BTreeMap<String, Part>;

impl Portable {
    /// `program` is a real path. `inside` has at most 13 bytes, to fit in the program's headers.
    pub(super) fn of(store: &Store, program: &Path, name: &str, inside: &str) -> Result<Self> {
        let parts = parts_of(program, name)?;
        let _no_gc = store.hold()?;
        // `gc` removes this once the program has gone.
        let copies = layout::caches_of(store.path(), program).with_extension("portable");
        store.create_for_workspace(&copies, program)?;
        // Calls that start together make one copy.
        let _alone = lock(&copies, File::lock)?;
        let directory = copies.join(version_of(&parts, inside)?);
        if !directory.exists() {
            remove_idle(&copies)?;
            copy(&parts, name, inside, &directory).cannot_at("copy to the store", program)?;
        }
        let mut mounts = vec![shown(&directory, inside)?];
        if parts.keys().any(|name| is_node_library(name)) && Path::new(NODE_MODULES).is_dir() {
            mounts.push(shown(NODE_MODULES.as_ref(), NODE_MODULES_INSIDE.trim_end_matches('/'))?);
        }
        let program = Path::new(inside).join(name);
        Ok(Self { program, mounts, _lock: lock(&directory, File::lock_shared)? })
    }
}

/// Shows a host path at another, read-only.
pub(super) fn shown(host: &Path, inside: impl Into<PathBuf>) -> Result<Mount> {
    let source = host.canonicalize().cannot_at("find", host)?;
    Ok(Mount::new(inside, Kind::Bind { source }, Access::Read, RULE))
}

fn parts_of(program: &Path, name: &str) -> Result<Parts> {
    let main = Part::at(program)?;
    let Some(loader) = &main.linkage.loader else { return Ok(Parts::from([(name.into(), main)])) };
    let loader = Part::at(loader)?;
    let mut usual = main.linkage.search_path.clone();
    usual.extend(loader.source.parent().map(Path::to_owned));
    usual.extend(libraries::directories());
    let find = |library: &str, first: &[PathBuf]| {
        let mut places = first.iter().chain(&usual).map(|directory| directory.join(library));
        places.find(|place| libraries::is_native(place))
    };

    let wanted_by = |part: &Part| {
        let Linkage { needed, search_path, .. } = &part.linkage;
        Vec::from_iter(needed.iter().map(|library| (library.clone(), find(library, search_path))))
    };
    let mut wanted = VecDeque::from(wanted_by(&main));
    let later = LOADED_LATER.iter().map(|library| (library.to_string(), find(library, &[])));
    wanted.extend(later.filter(|(_, found)| found.is_some()));
    let loader_source = loader.source.clone();
    let mut parts = Parts::from([(name.into(), main), (LOADER.into(), loader)]);
    while let Some((library, found)) = wanted.pop_front() {
        if parts.contains_key(&library) {
            continue;
        }
        let Some(found) = found.filter(|_| !library.contains('/')) else {
            let message = format!(
                "{} needs {}, which is not in the host's library directories",
                printable(program),
                printable(library)
            );
            return Err(Error::new(ErrorKind::NotFound, message)
                .with_help(format!("use an image that has {name}")));
        };
        let part = Part::at(&found)?;
        if part.source != loader_source {
            wanted.extend(wanted_by(&part));
            parts.insert(library, part);
        }
    }
    Ok(parts)
}

impl Part {
    fn at(path: &Path) -> Result<Self> {
        let source = path.canonicalize().cannot_at("find", path)?;
        Ok(Self { linkage: Linkage::of(&source)?, source })
    }
}

/// A name that changes when any of the host's files does.
fn version_of(parts: &Parts, inside: &str) -> Result<String> {
    let mut hash = Sha256::new_with_prefix(inside);
    for (name, Part { source, .. }) in parts {
        let status = source.metadata().cannot_at("examine", source)?;
        let stamp = (name, status.ino(), status.size(), status.ctime(), status.ctime_nsec());
        hash.update(format!("{stamp:?}"));
    }
    Ok(format!("{FORMAT}{}", hex::encode(&hash.finalize()[..16])))
}

/// Removes the copies of earlier versions, and any that a kill left unfinished.
fn remove_idle(copies: &Path) -> Result<()> {
    for name in names_in(copies)?.iter().filter(|name| name.starts_with(FORMAT)) {
        let directory = copies.join(name);
        if let Some(_idle) = lock_if_idle(&directory)? {
            remove_tree(&directory)?;
        }
    }
    Ok(())
}

fn copy(parts: &Parts, program: &str, inside: &str, directory: &Path) -> io::Result<()> {
    // Whichever user the image names must be able to run it.
    let for_all = Permissions::from_mode(0o755);
    let copies = directory.parent().unwrap_or(directory);
    let mut draft = tempfile::Builder::new().prefix(FORMAT).tempdir_in(copies)?;
    for (name, Part { source, linkage }) in parts {
        let mut copy = File::create_new(draft.path().join(name))?;
        io::copy(&mut File::open(source)?, &mut copy)?;
        linkage.clear_search_path(&copy)?;
        if name == program && linkage.loader.is_some() {
            linkage.redirect(&copy, &format!("{inside}/{LOADER}"))?;
        }
        if is_node_library(name) {
            replace(source, &copy, NODE_MODULES, NODE_MODULES_INSIDE)?;
        } else if name == LOADER {
            replace(source, &copy, PRELOADS, NO_PRELOADS)?;
        }
        copy.set_permissions(for_all.clone())?;
        copy.sync_all()?;
    }
    fs::set_permissions(draft.path(), for_all)?;
    fs::rename(draft.path(), directory)?;
    draft.disable_cleanup(true);
    Ok(())
}

/// Changes a path that is built into a file to another of the same length.
fn replace(source: &Path, copy: &File, old: &str, new: &str) -> io::Result<()> {
    let bytes = fs::read(source)?;
    let mut offsets = memchr::memmem::find_iter(&bytes, old);
    offsets.try_for_each(|offset| copy.write_all_at(new.as_bytes(), offset as u64))
}

fn is_node_library(name: &str) -> bool {
    name.starts_with("libnode.so")
}

fn lock(directory: &Path, how: fn(&File) -> io::Result<()>) -> Result<FileLock> {
    File::open(directory).and_then(|file| FileLock::on(file, how)).cannot_at("lock", directory)
}
