//! What all cases share: two listeners on loopback, and what this kernel was found to support.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::thread;

use rustix::fs::XattrFlags;

use crate::world::{DEVELOPER, World};

#[derive(Clone, Copy)]
pub struct Machine {
    /// The port that a network grant names.
    pub granted_port: u16,
    /// A port that no policy names.
    pub other_port: u16,
    /// Whether Landlock keeps a command from the host's Unix sockets.
    pub landlock_blocks_sockets: bool,
    /// Whether the file system of the worlds has user xattrs.
    pub disk_has_xattrs: bool,
    /// Whether tmpfs, which holds the changes to a writable root, has them.
    pub memory_has_xattrs: bool,
}

impl Machine {
    pub fn examine() -> Self {
        let world = World::new();
        let (_, report) = world.report(DEVELOPER, &[], "true");
        Self {
            granted_port: listen(),
            other_port: listen(),
            landlock_blocks_sockets: report["enforced"]["host_sockets_blocked"].as_bool().unwrap(),
            disk_has_xattrs: has_xattrs(&world.root),
            memory_has_xattrs: has_xattrs(Path::new("/dev/shm")),
        }
    }
}

fn listen() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            _ = stream.write_all(b"greetings\n");
        }
    });
    port
}

fn has_xattrs(directory: &Path) -> bool {
    let file = tempfile::tempfile_in(directory).unwrap();
    rustix::fs::fsetxattr(file, "user.probe", b"1", XattrFlags::empty()).is_ok()
}
