//! A path inside the jail, in the forms that init needs.

use std::ffi::{CStr, CString};
use std::path::Path;

use crate::error::Result;
use crate::mount::c_string;

#[derive(Debug)]
pub(crate) struct SandboxPath {
    pub(crate) absolute: CString,
    /// Its components, of which the root has none.
    pub(crate) names: Vec<CString>,
}

impl SandboxPath {
    pub(crate) fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let names = path.iter().skip(1).map(c_string).collect::<Result<_>>()?;
        Ok(Self { absolute: c_string(path)?, names })
    }

    /// The path from the root.
    pub(crate) fn relative(&self) -> &CStr {
        if self.names.is_empty() { c"." } else { &self.absolute.as_c_str()[1..] }
    }
}
