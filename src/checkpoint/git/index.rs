//! What an index stages, apart from the file times that even `git status` rewrites.
//!
//! The format is that of gitformat-index(5), versions 2 to 4.

use sha2::{Digest, Sha256};

/// The file does not say whether its ids are SHA-1 or SHA-256.
const ID_LENGTHS: [usize; 2] = [20, 32];
const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;

/// A hash that two indexes share only if they stage the same. `None` if it cannot be told.
pub(super) fn staged(index: &[u8]) -> Option<[u8; 32]> {
    ID_LENGTHS.into_iter().find_map(|id_length| {
        let mut hash = Sha256::new();
        let is_split =
            parse(index, id_length, |parts| parts.iter().for_each(|part| hash.update(part)))?;
        // A split index keeps most of its entries in another file.
        (!is_split).then(|| hash.finalize().into())
    })
}

/// The directories that its entries lie in. Some may be repeated.
pub(super) fn parents(index: &[u8]) -> Option<Vec<Vec<u8>>> {
    ID_LENGTHS.into_iter().find_map(|id_length| {
        let mut parents: Vec<Vec<u8>> = Vec::new();
        parse(index, id_length, |[.., name]| {
            let parent = &name[..memchr::memrchr(b'/', name).unwrap_or(0)];
            if parents.last().is_none_or(|last| last != parent) {
                parents.push(parent.to_vec());
            }
        })?;
        Some(parents)
    })
}

/// Gives `visit` each entry's mode, id, two kinds of flags and name. Says whether the index is split.
fn parse(mut rest: &[u8], id_length: usize, mut visit: impl FnMut([&[u8]; 5])) -> Option<bool> {
    let rest = &mut rest;
    let is_index = rest.split_off(..4)? == b"DIRC";
    let version = u32::from_be_bytes(number(rest)?);
    if !is_index || !(2..=4).contains(&version) {
        return None;
    }
    let mut name = Vec::new();
    for _ in 0..u32::from_be_bytes(number(rest)?) {
        let before = rest.len();
        let mode = &rest.split_off(..40)?[24..28];
        let id = rest.split_off(..id_length)?;
        let flags = u16::from_be_bytes(number(rest)?);
        let more_flags = if flags & EXTENDED == 0 { [0; 2] } else { number(rest)? };
        let dropped = if version == 4 { varint(rest)? } else { name.len() };
        name.truncate(name.len().checked_sub(dropped)?);
        name.extend_from_slice(rest.split_off(..memchr::memchr(0, rest)?)?);
        let padding = if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 };
        rest.split_off(..padding)?;
        if name.len() != usize::from(flags & NAME_LENGTH) {
            return None;
        }
        visit([mode, id, &flags.to_be_bytes(), &more_flags, &name]);
    }
    let mut is_split = false;
    while rest.len() > id_length {
        is_split |= rest.split_off(..4)? == b"link";
        let length = u32::from_be_bytes(number(rest)?);
        rest.split_off(..length as usize)?;
    }
    (rest.len() == id_length).then_some(is_split)
}

fn number<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let [byte] = number(rest)?;
        value = value.checked_mul(128)? | usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bytes_make_the_parser_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut index =
                [&b"DIRC\0\0\0"[..], &[random.u8(2..5), 0, 0, 0, random.u8(..3)]].concat();
            let length = random.usize(..200);
            index.extend((0..length).map(|_| [0, 0, 1, 0x40, 0xff][random.usize(..5)]));
            if index[11] > 0 && length < 62 {
                assert_eq!(staged(&index), None);
            } else {
                staged(&index);
                parents(&index);
            }
        }
    }
}
