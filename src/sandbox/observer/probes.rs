//! What tools try as a matter of course, and do without. It is denied, but it is not reported.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::policy::explain::Op;

/// The operation, the start of the program's name, and a piece of the target.
const ROUTINE: &[(Op, &str, &str)] = &[
    // Python caches bytecode beside each module, wherever it can.
    (Op::Write, "python", "/__pycache__"),
    (Op::Read, "python", "/__pycache__"),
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
    // Runtimes ask about the machine, and have defaults.
    (Op::Read, "/sys"),
    // libc reads these for any locale, and for any name's look-up.
    (Op::Read, "/etc/locale.alias"),
    (Op::Read, "/etc/resolv.conf"),
    (Op::Read, "/etc/host.conf"),
    (Op::Read, "/etc/gai.conf"),
];

pub(super) fn is_routine(op: Op, target: &Path, program: Option<&Path>) -> bool {
    let program = program.and_then(Path::file_name).unwrap_or_default().as_bytes();
    let text = target.to_string_lossy();
    let fits = |&(kind, name, piece): &(Op, &str, &str)| {
        kind == op && program.starts_with(name.as_bytes()) && text.contains(piece)
    };
    ROUTINE.iter().any(fits)
        || SHARED.iter().any(|&(kind, path)| kind == op && target.starts_with(path))
}
