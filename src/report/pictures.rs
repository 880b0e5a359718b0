//! The screenshots that claims cite, ready to be put in a page.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::prelude::*;
use rustix::fs::OFlags;

use crate::audit::digest;
use crate::hoh::record::{EvidenceFile, Finding};
use crate::store::Folder;

const LARGEST: u64 = 4 << 20;
/// For the whole page.
pub(super) const BYTES: u64 = 32 << 20;

/// By their first bytes. SVG is not among them: it can hold a script.
const FORMATS: [(&str, usize, &[u8]); 4] = [
    ("png", 0, b"\x89PNG\r\n\x1a\n"),
    ("jpeg", 0, b"\xff\xd8\xff"),
    ("gif", 0, b"GIF8"),
    ("webp", 8, b"WEBP"),
];

/// A `data:` URL for each picture that the finding cites, by its path. `room` is how many bytes the
/// page still takes.
pub(super) fn of(run: &Path, finding: &Finding, room: &mut u64) -> BTreeMap<String, String> {
    let mut embed = |file: &EvidenceFile| {
        let left = room.checked_sub(file.size).filter(|_| file.size <= LARGEST)?;
        let path = Path::new(&finding.evidence).join(&file.path);
        let opened = Folder::open(run).ok()?.at(&path, OFlags::NONBLOCK, 0).ok()?;
        let mut bytes = Vec::new();
        File::from(opened).take(file.size + 1).read_to_end(&mut bytes).ok()?;
        let starts = |at: usize, magic| bytes.get(at..).is_some_and(|rest| rest.starts_with(magic));
        let (format, ..) = FORMATS.iter().find(|(_, at, magic)| starts(*at, magic))?;
        // A picture that was swapped is not this claim's evidence.
        (digest(&bytes) == file.sha256).then(|| {
            *room = left;
            format!("data:image/{format};base64,{}", BASE64_STANDARD.encode(&bytes))
        })
    };
    finding.files.iter().filter_map(|file| Some((file.path.clone(), embed(file)?))).collect()
}
