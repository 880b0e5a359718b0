//! What tools try as a matter of course, and do without. It is denied, but it is not reported.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::files::Denial;
use crate::policy::explain::Op;

/// The operation, the start of the program's name, and a piece of the target.
const ROUTINE: &[(Op, &str, &str)] = &[
    // Python caches bytecode beside each module, wherever it can.
    (Op::Write, "python", "/__pycache__"),
    (Op::Read, "python", "/__pycache__"),
    // pytest goes on without its cache, which it first makes under another name.
    (Op::Write, "python", "/.pytest_cache"),
    (Op::Write, "python", "/pytest-cache-files-"),
    // apt keeps its index in memory if it cannot store it, even to answer a query.
    (Op::Write, "apt", "/var/cache/apt"),
    // pg_createcluster tries to make the system's directories, wherever the cluster is to be.
    (Op::Write, "perl", "/etc/postgresql/"),
    (Op::Write, "perl", "/var/lib/postgresql/"),
    // pam_keyinit asks for a session's keyring at each login, and is optional.
    (Op::Syscall, "sshd", "keyctl"),
    (Op::Syscall, "su", "keyctl"),
    (Op::Syscall, "runuser", "keyctl"),
    // libc asks these daemons first, and then does the work itself or goes without.
    (Op::Connect, "", "/run/nscd/socket"),
    (Op::Connect, "", "/run/systemd/userdb/"),
    (Op::Connect, "", "/run/systemd/journal/"),
    (Op::Connect, "", "/dev/log"),
];

/// Files and folders of the system that any program may try.
const SHARED: &[(Op, &str)] = &[
    // fontconfig tries the system's cache before the user's.
    (Op::Write, "/var/cache/fontconfig"),
    // NVIDIA's library tries to make the device files that it might need.
    (Op::Write, "/dev/nvidia-caps"),
    // Runtimes ask about the machine, and have defaults.
    (Op::Read, "/sys"),
    // libc reads these for any locale, and for any name's look-up.
    (Op::Read, "/etc/locale.alias"),
    (Op::Read, "/etc/resolv.conf"),
    (Op::Read, "/etc/host.conf"),
    (Op::Read, "/etc/gai.conf"),
];

/// These take a read-only error for success if there was nothing to remove.
const LOOK_AFTER_REMOVING: [&str; 4] = ["rm", "git", "busybox", "coreutils"];

/// `ldd` asks each loader for its version, and goes on to the next if the 32-bit one fails.
pub(super) fn is_32_bit_loader(program: &Path) -> bool {
    program.ends_with("ld-linux.so.2") || program.ends_with("ld-linux-armhf.so.3")
}

pub(super) fn is_routine(denial: &Denial, program: Option<&Path>, project: &Path) -> bool {
    let Denial { op, ref target, .. } = *denial;
    if op == Op::Syscall && program.is_some_and(is_32_bit_loader) {
        return true;
    }
    let program = program.and_then(Path::file_name).unwrap_or_default().as_bytes();
    if denial.removes_nothing && LOOK_AFTER_REMOVING.iter().any(|name| name.as_bytes() == program) {
        return true;
    }
    // Programs such as gdb have Python built in. In the project, bytecode could replace source.
    if !target.starts_with(project) && target.iter().any(|name| name == "__pycache__") {
        return true;
    }
    let text = target.to_string_lossy();
    let fits = |&(kind, name, piece): &(Op, &str, &str)| {
        kind == op && program.starts_with(name.as_bytes()) && text.contains(piece)
    };
    ROUTINE.iter().any(fits)
        || SHARED.iter().any(|&(kind, path)| kind == op && target.starts_with(path))
}
