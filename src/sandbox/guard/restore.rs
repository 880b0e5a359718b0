//! Mounts a mask again, in a sandbox that is running.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::move_into_link_name_space;

use crate::Result;
use crate::error::Context;
use crate::policy::guards::Mask;
use crate::sandbox::init::rootfs::{attach, copy, is_folder, open};
use crate::sandbox::sys;

pub(super) struct Namespaces {
    user: File,
    mounts: File,
}

impl Namespaces {
    pub(super) fn of(init: Pid) -> Result<Self> {
        let open = |name| {
            let path = format!("/proc/{}/ns/{name}", init.as_raw_pid());
            File::open(&path).cannot_at("open", path)
        };
        Ok(Self { user: open("user")?, mounts: open("mnt")? })
    }

    /// A program with threads cannot join a user namespace, so a child does. It stays out of the
    /// sandbox's PID namespace, where the command could see it.
    pub(super) fn mask_again<'a>(
        &self,
        views: impl Iterator<Item = (&'a Path, Mask)>,
    ) -> io::Result<()> {
        let paths =
            views.map(|(path, mask)| Ok((CString::new(path.as_os_str().as_bytes())?, mask)));
        let paths: Vec<_> = paths.collect::<io::Result<_>>()?;
        let (mut answers, answer) = io::pipe()?;
        let child = sys::fork(0, |_| {
            let masked = move_into_link_name_space(self.user.as_fd(), None)
                .and_then(|()| move_into_link_name_space(self.mounts.as_fd(), None))
                .and_then(|()| paths.iter().try_for_each(|(path, mask)| mount_mask(path, *mask)));
            _ = rustix::io::write(
                &answer,
                &masked.err().map_or(0, Errno::raw_os_error).to_ne_bytes(),
            );
        })?;
        drop(answer);
        child.reap();
        let mut errno = [0; 4];
        answers.read_exact(&mut errno)?;
        match i32::from_ne_bytes(errno) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

fn mount_mask(path: &CStr, mask: Mask) -> Result<(), Errno> {
    // On a writable root a command can remove these, which must not pass for a missing `path`.
    let empty = |path| open(CWD, path).and_then(|it| copy(it.as_fd(), c"")).or(Err(Errno::NODATA));
    let masked = open(CWD, path).and_then(|target| {
        let found = rustix::fs::statx(&target, c"", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
        if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            return Ok(());
        }
        let tree = match (mask, is_folder(target.as_fd())?) {
            (Mask::Hide, true) => empty(c"/coldroom/empty/folder")?,
            (Mask::Hide, false) => empty(c"/coldroom/empty/file")?,
            _ => copy(target.as_fd(), c"")?,
        };
        sys::set_mount_attributes(tree.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY, true, None)?;
        attach(&tree, target)
    });
    match masked {
        // It has been replaced once more, and the watch will hear of that.
        Err(Errno::NOENT) => Ok(()),
        masked => masked,
    }
}
