//! An image that stands in for the host's system folders.

use std::ffi::OsString;
use std::path::PathBuf;

pub(crate) struct ImageRoot {
    pub(crate) digest: String,
    /// The directories to mount as an overlay, top first.
    pub(crate) layers: Vec<PathBuf>,
    /// Whether release 0.1.0 unpacked it, as one directory that all belongs to the store's owner.
    pub(crate) is_legacy: bool,
    /// Its `User`, as written: a name or a number, perhaps with `:GROUP`.
    pub(crate) user: Option<String>,
    /// The layout or archive that it came from, if it is a local one.
    pub(crate) source: Option<PathBuf>,
    pub(crate) env: Vec<(OsString, OsString)>,
    /// Where commands start when there is no project.
    pub(crate) folder: Option<PathBuf>,
    /// The text of its /etc/passwd and /etc/group.
    pub(crate) users: String,
    pub(crate) groups: String,
}
