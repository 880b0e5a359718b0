//! Copies a directory out of an image, on the host. No program of the image has a say in it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::error::Context;
use crate::image::Image;
use crate::store::write_sparse;
use crate::text::printable;
use crate::{Error, Result};

const MOST_ENTRIES: usize = 1_000_000;
const MOST_BYTES: u64 = 32 << 30;

/// Fills the empty directory `to` with the directories, files and symlinks beneath `workdir`. The
/// caller owns them and can read them all. A workdir that is no directory counts as empty.
pub(crate) fn copy_out(image: &Image, workdir: &Path, to: &Path) -> Result<()> {
    let tree = image.tree()?;
    let Some(top) = tree.resolve(workdir)?.filter(|real| real.parent().is_some()) else {
        return Ok(());
    };
    if !tree.stat(&top)?.is_some_and(|stat| stat.kind.is_dir()) {
        return Ok(());
    }
    let mut entries = 0;
    let mut bytes = 0_u64;
    let mut buffer = vec![0; 1 << 20];
    let mut pending = vec![PathBuf::new()];
    while let Some(directory) = pending.pop() {
        for name in tree.names(&top.join(&directory))? {
            let path = directory.join(name);
            let (source, target) = (top.join(&path), to.join(&path));
            let Some(stat) = tree.stat(&source)? else { continue };
            entries += 1;
            bytes = bytes.saturating_add(if stat.kind.is_file() { stat.size } else { 0 });
            if entries > MOST_ENTRIES || bytes > MOST_BYTES {
                return Err(Error::invalid(format!(
                    "the workdir {} holds more than {MOST_ENTRIES} entries or {} GiB",
                    printable(workdir),
                    MOST_BYTES >> 30
                )));
            }
            let copied = match stat.kind {
                FileType::Directory => {
                    pending.push(path);
                    fs::create_dir(&target)
                }
                FileType::Symlink => symlink(tree.read_link(&source)?, &target),
                FileType::RegularFile => {
                    copy_file(tree.open(&source)?, &target, stat.mode, &mut buffer)
                }
                _ => Ok(()),
            };
            copied.cannot_at("copy out", &source)?;
        }
    }
    Ok(())
}

fn copy_file(mut source: File, target: &Path, mode: u32, buffer: &mut [u8]) -> io::Result<()> {
    let target =
        File::options().write(true).create_new(true).mode(mode & 0o755 | 0o644).open(target)?;
    let mut offset = 0;
    loop {
        let length = source.read(buffer)?;
        if length == 0 {
            return target.set_len(offset);
        }
        write_sparse(&target, &buffer[..length], offset)?;
        offset += length as u64;
    }
}
