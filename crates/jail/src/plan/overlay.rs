//! An overlay, as the mounts and options that make it.

use std::ffi::CString;
use std::path::PathBuf;

use rustix::fs::Mode;

use super::operations::{FileSystem, Overlay, Scaffold, StagedMount, attributes};
use super::path::SandboxPath;
use crate::blueprint::{Access, Machine, Upper};
use crate::error::Result;
use crate::ids::Ids;
use crate::mount::{Source, c_string};

// Directories in the stage that each hold an upper and a work directory.
const UP: &str = "up";
const SCAFFOLD: &str = "scaffold";

/// See [`Blueprint::root_has_owners`](crate::Blueprint::root_has_owners).
pub(super) fn of(
    lower: &[PathBuf],
    has_owners: bool,
    upper: Option<&Upper>,
    machine: Option<Machine>,
    ids: &mut Ids,
) -> Result<Overlay> {
    let mut names: Vec<String> = (0..lower.len()).map(|index| index.to_string()).collect();
    let mut layers = Vec::new();
    for (name, path) in names.iter().zip(lower) {
        let source =
            if has_owners { ids.image_source(path)? } else { ids.source(path, Access::Read)? };
        layers.push(staged(name, source, Access::Read)?);
    }
    let mut directories = Vec::new();
    let mut size = None;
    let mut scaffold = None;
    match upper {
        Some(Upper::Disk(path)) => {
            layers.push(staged(UP, ids.source(path, Access::Write)?, Access::Write)?);
        }
        Some(Upper::Memory { size: limit }) => {
            directories.push(c_string(UP)?);
            size = *limit;
        }
        Some(Upper::Machine) => {
            let machine = machine.expect("only a machine has this upper");
            layers.push(staged(UP, ids.upper_source(machine.upper)?, Access::Write)?);
            directories.push(c_string(SCAFFOLD)?);
            directories.extend(upper_and_work(SCAFFOLD)?);
            scaffold = Some(scaffold_over(&names, machine)?);
            names.insert(0, format!("{SCAFFOLD}/{}", Upper::CHANGES));
        }
        None => {}
    }
    if upper.is_some() {
        directories.extend(upper_and_work(UP)?);
    }
    let stage = FileSystem::tmpfs(c"755", size)?;
    let overlay = file_system(&names, upper.map(|_| UP))?;
    Ok(Overlay { stage, layers, directories, overlay, scaffold })
}

fn scaffold_over(lower: &[String], machine: Machine) -> Result<Scaffold> {
    let mut directories = Vec::new();
    for (path, mode) in machine.directories {
        directories.push((SandboxPath::new(path)?, Mode::from_raw_mode(*mode)));
    }
    Ok(Scaffold { overlay: file_system(lower, Some(SCAFFOLD))?, directories })
}

fn staged(name: &str, source: Source, access: Access) -> Result<StagedMount> {
    Ok(StagedMount { name: c_string(name)?, source, attributes: attributes(access) })
}

fn upper_and_work(holder: &str) -> Result<[CString; 2]> {
    Ok([c_string(format!("{holder}/{}", Upper::CHANGES))?, c_string(format!("{holder}/work"))?])
}

fn file_system(lower: &[String], holder: Option<&str>) -> Result<FileSystem> {
    let mut options = vec![(c"userxattr", None), (c"lowerdir", Some(c_string(lower.join(":"))?))];
    if let Some(holder) = holder {
        let [changes, work] = upper_and_work(holder)?;
        options.extend([(c"upperdir", Some(changes)), (c"workdir", Some(work))]);
        // Without this, unmounting syncs the whole disk for files that are thrown away.
        options.push((c"volatile", None));
    }
    Ok(FileSystem { kind: c"overlay", options })
}
