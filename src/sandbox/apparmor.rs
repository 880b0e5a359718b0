//! An AppArmor profile that lets one program use user namespaces.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

pub(crate) struct Profile {
    /// It starts with the commands that install it.
    pub(crate) text: String,
    /// Says so if others than root could put another program at the path.
    pub(crate) warning: Option<String>,
}

/// Whether this host keeps user namespaces from programs without a profile.
pub(crate) fn restricts() -> bool {
    fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
        .is_ok_and(|setting| setting.trim() == "1")
}

impl Profile {
    /// For `program`, or else for the one that is running.
    pub(crate) fn new(program: Option<&Path>) -> Result<Self> {
        let program = program.unwrap_or(Path::new("/proc/self/exe"));
        // AppArmor goes by the path that is left when every symlink is followed.
        let real = program.canonicalize().cannot_at("find", program)?;
        if !real.is_file() {
            return Err(Error::invalid(format!("{} is not a program", printable(&real))));
        }
        let path = real.as_os_str().as_bytes();
        // Each installed copy needs a name of its own, or one's profile would replace another's.
        let digest = crate::audit::digest(path);
        let name = format!("coldroom-{}", &digest[digest.len() - 8..]);
        let text = include_str!("apparmor.profile").replace("@NAME@", &name);
        let text = text.replace("@PATH@", &escaped(path));

        let is_roots_alone =
            |path: &Path| path.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0);
        let warning = real.ancestors().find(|path| !is_roots_alone(path)).map(|open| {
            format!(
                "others than root can write {}, and any program that they put at the profile's path \
                 may use user namespaces too. On a shared host, install Coldroom in /usr/local/bin",
                printable(open)
            )
        });
        Ok(Self { text, warning })
    }
}

/// Leaves no byte that could be a glob, a variable or the end of the quoted path.
fn escaped(path: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) => char::from(byte).into(),
        _ => format!("\\x{byte:02x}"),
    };
    path.iter().map(escape).collect()
}
