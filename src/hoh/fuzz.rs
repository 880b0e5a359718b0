//! See [`crate::fuzz`].

use super::Run;

/// Records of any content, in any order, fold into a run that can be summed up.
pub(crate) fn journal(bytes: &[u8]) {
    crate::audit::fuzz::chain(bytes);
    let entries = bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice);
    if let Ok(run) = Run::fold("run".as_ref(), entries.collect()) {
        serde_json::to_vec(&run.summary()).expect("a summary is JSON");
    }
}
