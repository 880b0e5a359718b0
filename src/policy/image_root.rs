//! An image that stands in for the host's system folders.

use std::ffi::OsString;
use std::path::PathBuf;

pub(crate) struct ImageRoot {
    pub(crate) digest: String,
    /// Where it is unpacked.
    pub(crate) directory: PathBuf,
    /// The layout or archive that it came from, if it is a local one.
    pub(crate) source: Option<PathBuf>,
    pub(crate) env: Vec<(OsString, OsString)>,
    /// Where commands start when there is no project.
    pub(crate) folder: Option<PathBuf>,
    /// The text of its /etc/passwd and /etc/group.
    pub(crate) users: String,
    pub(crate) groups: String,
}
