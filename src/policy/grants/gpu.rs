//! `gpu`: the NVIDIA devices, and for an image the host's driver. A library of the driver works only
//! with the kernel module of the same version, so an image cannot bring it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::policy::draft::Draft;
use crate::policy::host::libraries;
use crate::policy::{Access, Kind, Mount, wildcard};
use crate::{Error, Result};

const RULE: &str = "--gpu";
const CONTROL: &str = "/dev/nvidiactl";
/// CUDA cannot start without it.
const UNIFIED_MEMORY: &str = "/dev/nvidia-uvm";
const LIBRARIES_INSIDE: &str = "/coldroom/gpu/lib";
const PROGRAMS_INSIDE: &str = "/coldroom/gpu/bin";
const CUDA: &str = "libcuda.so.1";
const PROGRAMS: [&str; 2] = ["nvidia-smi", "nvidia-debugdump"];
/// The driver's libraries for computing, monitoring and video. The CUDA toolkit's are the image's.
const LIBRARIES: [&str; 18] = [
    "libcuda",
    "libcudadebugger",
    "libnvcuvid",
    "libnvidia-allocator",
    "libnvidia-cfg",
    "libnvidia-compiler",
    "libnvidia-encode",
    "libnvidia-fatbinaryloader",
    "libnvidia-gpucomp",
    "libnvidia-ml",
    "libnvidia-nscq",
    "libnvidia-nvvm",
    "libnvidia-opencl",
    "libnvidia-opticalflow",
    "libnvidia-pkcs11",
    "libnvidia-pkcs11-openssl3",
    "libnvidia-ptxjitcompiler",
    "libnvidia-tileiras",
];
/// Every loader searches one of these unasked.
const SEARCHED: [&str; 2] = ["/usr/lib", "/usr/lib64"];

pub(super) fn add(draft: &mut Draft) -> Result<()> {
    if draft.policy.gpu != Some(true) {
        return Ok(());
    }
    for device in devices()? {
        draft.mount(device, Kind::Device, Access::Write, RULE);
    }
    if !Path::new(UNIFIED_MEMORY).exists() {
        draft.warnings.push(format!(
            "the host has no {UNIFIED_MEMORY}, which CUDA needs and a sandbox cannot make: \
             run `nvidia-modprobe -u -c 0`"
        ));
    }
    // Without an image, the driver is in the system view.
    if draft.policy.image.is_some() {
        add_libraries(draft)?;
        add_programs(draft);
    }
    Ok(())
}

fn devices() -> Result<Vec<PathBuf>> {
    let is_device = |path: &PathBuf| {
        path.symlink_metadata().is_ok_and(|status| status.file_type().is_char_device())
    };
    let is_numbered = |path: &PathBuf| {
        let number = path.to_str().and_then(|path| path.strip_prefix("/dev/nvidia"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let mut devices = wildcard::paths_in("/dev".as_ref(), &["nvidia*".into()]);
    devices.retain(|path| is_numbered(path) && is_device(path));
    if devices.is_empty() || !is_device(&CONTROL.into()) {
        return Err(Error::unsupported(format!(
            "`gpu` is set, but this host has no NVIDIA GPU: it lacks {CONTROL} or /dev/nvidia0"
        ))
        .with_help("leave out `--gpu`; or, if there is one, run `nvidia-smi` once on the host"));
    }
    let shared = [CONTROL, UNIFIED_MEMORY, "/dev/nvidia-uvm-tools"].map(PathBuf::from);
    devices.extend(shared.into_iter().filter(is_device));
    Ok(devices)
}

fn add_libraries(draft: &mut Draft) -> Result<()> {
    let files = driver_files(draft).ok_or_else(|| {
        Error::unsupported(format!(
            "`gpu` is set, but the host has no {CUDA} for its NVIDIA driver"
        ))
        .with_help(
            "install the driver's libraries, in a directory that ldconfig or LD_LIBRARY_PATH names",
        )
    })?;
    let searched = SEARCHED.iter().flat_map(|directory| draft.mounts.resolve(directory.as_ref()));
    let searched = Vec::from_iter(searched.filter(|it| it.exists).map(|it| it.real));
    for (name, source) in files {
        let inside = Path::new(LIBRARIES_INSIDE).join(&name);
        // For programs that lose LD_LIBRARY_PATH, as through su, and for `cc -lcuda`.
        for link in searched.iter().map(|directory| directory.join(&name)) {
            if !draft.mounts.has(&link) {
                draft.mount(link, Kind::Link { to: inside.clone() }, Access::Read, RULE);
            }
        }
        show(draft, source, inside);
    }
    append(draft, "LD_LIBRARY_PATH", LIBRARIES_INSIDE);
    Ok(())
}

/// The real file behind each name of the driver's libraries.
fn driver_files(draft: &Draft) -> Option<BTreeMap<OsString, PathBuf>> {
    let patterns = LIBRARIES.map(|name| format!("{name}.so*"));
    let mut directories = libraries::directories();
    directories.extend(directories_in(draft, "LD_LIBRARY_PATH"));
    let names = directories.iter().flat_map(|directory| wildcard::paths_in(directory, &patterns));
    let found = names.filter_map(|path| {
        let real = draft.scope.safe_to_show(draft.host, &path)?.real;
        libraries::is_native(&real).then_some((path.file_name()?.to_owned(), real))
    });
    let found = Vec::from_iter(found);

    // An upgrade or a compatibility package can leave a second version beside the loaded one.
    let loaded = fs::read_to_string("/sys/module/nvidia/version").ok();
    let first = || version_of(&found.iter().find(|(name, _)| name == CUDA)?.1);
    let version = loaded.as_deref().map(str::trim).or_else(first)?;
    let mut files = BTreeMap::new();
    for (name, real) in found.iter().filter(|(_, real)| version_of(real) == Some(version)) {
        files.entry(name.clone()).or_insert_with(|| real.clone());
    }
    files.contains_key(OsStr::new(CUDA)).then_some(files)
}

/// What follows `.so.` in a file's name.
fn version_of(library: &Path) -> Option<&str> {
    Some(library.file_name()?.to_str()?.split_once(".so.")?.1)
}

fn add_programs(draft: &mut Draft) {
    let mut directories = directories_in(draft, "PATH");
    directories.push("/usr/bin".into());
    for name in PROGRAMS {
        let places = directories.iter().map(|directory| directory.join(name));
        let mut found = places.filter_map(|place| draft.scope.safe_to_show(draft.host, &place));
        if let Some(program) = found.find(|program| program.real.is_file()) {
            show(draft, program.real, Path::new(PROGRAMS_INSIDE).join(name));
        }
    }
    append(draft, "PATH", PROGRAMS_INSIDE);
}

/// Those that a variable of the caller's lists.
fn directories_in(draft: &Draft, variable: &str) -> Vec<PathBuf> {
    let list = draft.host.var(variable).unwrap_or_default();
    std::env::split_paths(list).filter(|directory| directory.is_absolute()).collect()
}

fn show(draft: &mut Draft, source: PathBuf, inside: PathBuf) {
    let mount = Mount::new(inside, Kind::Bind { source: source.clone() }, Access::Read, RULE);
    draft.mounts.insert(mount.showing(source));
}

/// At the end, so that the image's own come first.
fn append(draft: &mut Draft, variable: &str, directory: &str) {
    let list = draft.env.entry(variable.into()).or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(directory);
}
