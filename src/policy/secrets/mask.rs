//! Overwrites secrets, in each spelling that programs commonly give them.

use std::collections::BTreeSet;
use std::ops::Range;

use memchr::memmem::Finder;

use super::spelling::{Spelling, spellings};

/// Lengths stay as they are, so a `Content-Length` holds and a body can stream.
pub(crate) const COVER: u8 = b'*';

#[derive(Default)]
pub(crate) struct Mask {
    spellings: Vec<(Spelling, Finder<'static>)>,
}

impl Mask {
    pub(crate) fn new(values: Vec<String>) -> Self {
        let values = BTreeSet::from_iter(values);
        let all: BTreeSet<Spelling> = values.iter().flat_map(|value| spellings(value)).collect();
        let with_finder = |spelling: Spelling| {
            let finder = Finder::new(&spelling.text).into_owned();
            (spelling, finder)
        };
        Self { spellings: all.into_iter().map(with_finder).collect() }
    }

    pub(crate) fn in_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut masked = bytes.to_vec();
        self.find(bytes).for_each(|range| masked[range].fill(COVER));
        masked
    }

    pub(crate) fn in_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.in_bytes(text.as_bytes())).into_owned()
    }

    /// A header's name has lost its case by the time it is seen.
    pub(crate) fn is_in_name(&self, name: &str) -> bool {
        let mut texts = self.spellings.iter().map(|(spelling, _)| &spelling.text);
        texts.any(|text| text.len() <= name.len() && name.contains(&text.to_ascii_lowercase()))
    }

    pub(crate) fn find<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Range<usize>> {
        self.spellings.iter().flat_map(move |(spelling, finder)| {
            // Matches may overlap.
            let next = move |at: usize| Some(at + finder.find(bytes.get(at..)?)?);
            std::iter::successors(next(0), move |&start| next(start + 1)).map(move |start| {
                let end = start + spelling.text.len();
                let before = bytes[..start].iter().rev().take(spelling.before).filter(is_base64);
                let after = bytes[end..].iter().take(spelling.after).filter(is_base64);
                start - before.count()..end + after.count()
            })
        })
    }

    pub(crate) fn longest(&self) -> usize {
        let lengths = self.spellings.iter().map(|(it, _)| it.before + it.text.len() + it.after);
        lengths.max().unwrap_or(0)
    }
}

fn is_base64(byte: &&u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/-_".contains(byte)
}
