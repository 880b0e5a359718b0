//! Tells a program that runs `coldroom` why it failed, as JSON in a file of that program's choice.

use std::path::Path;

use serde_json::json;

use super::print;
use crate::Result;
use crate::host_path::{Destination, Writable};

const VARIABLE: &str = "COLDROOM_ERROR_FILE";

/// Runs `command`, and writes its error, if it has one, to the file that [`VARIABLE`] names.
pub(super) fn record(command: impl FnOnce() -> Result<u8>) -> Result<u8> {
    let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) else {
        return command();
    };
    let destination = Destination::choose(Path::new(&path), &Writable::here())?;
    command().inspect_err(|error| {
        let mut document = json!(error);
        document["version"] = 1.into();
        if let Err(unwritten) = destination.write_json(&document) {
            print::warning(unwritten);
        }
    })
}
