//! Where the host keeps shared libraries.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::policy::wildcard;

/// A loader searches some of these unasked. The last is NixOS's place for drivers.
const USUAL: [&str; 6] =
    ["/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib", "/run/opengl-driver/lib"];
/// `e_machine` of the programs that run here.
const MACHINE: u8 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };

/// The directories that ldconfig is told of, and then the usual ones.
pub(crate) fn directories() -> Vec<PathBuf> {
    let mut files = wildcard::paths_in("/etc/ld.so.conf.d".as_ref(), &["*.conf".into()]);
    files.push("/etc/ld.so.conf".into());
    let mut directories = Vec::new();
    for text in files.iter().flat_map(fs::read_to_string) {
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or(line).trim());
        directories.extend(lines.filter(|line| line.starts_with('/')).map(PathBuf::from));
    }
    directories.extend(USUAL.map(PathBuf::from));
    directories
}

/// Whether a file is 64-bit ELF for this machine. A host may have 32-bit ones of the same name.
pub(crate) fn is_native(file: &Path) -> bool {
    let mut header = [0; 20];
    file.is_file()
        && File::open(file).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && header.starts_with(b"\x7fELF\x02\x01")
        && header.ends_with(&[MACHINE, 0])
}
