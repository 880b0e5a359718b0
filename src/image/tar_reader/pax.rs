//! A pax extended header: records of the form `LENGTH KEY=VALUE\n`, whose values hold any bytes.

use std::io;

use rustix::fs::Timespec;

use super::malformed;
use crate::image::attributes::Xattrs;

#[derive(Default)]
pub(super) struct Records(Vec<Record>);

struct Record {
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Records {
    pub(super) fn parse(mut bytes: &[u8]) -> io::Result<Self> {
        let mut records = Vec::new();
        while !bytes.is_empty() {
            let (record, rest) = split(bytes).ok_or_else(|| malformed("a pax record is broken"))?;
            records.push(record);
            bytes = rest;
        }
        Ok(Self(records))
    }

    /// The last value of `key`. An empty one leaves the header's own field in force.
    pub(super) fn get(&self, key: &str) -> Option<&[u8]> {
        let record = self.0.iter().rfind(|record| record.key == key.as_bytes())?;
        Some(&record.value[..]).filter(|value| !value.is_empty())
    }

    pub(super) fn number(&self, key: &str) -> io::Result<Option<u64>> {
        self.get(key).map(decimal).transpose()
    }

    pub(super) fn xattrs(&self) -> Xattrs {
        let xattr = |record: &Record| {
            Some((record.key.strip_prefix(b"SCHILY.xattr.")?.to_vec(), record.value.clone()))
        };
        self.0.iter().filter_map(xattr).collect()
    }

    /// The length with holes, if the file is a sparse one.
    pub(super) fn sparse_size(&self) -> io::Result<Option<u64>> {
        Ok(self.number("GNU.sparse.size")?.or(self.number("GNU.sparse.realsize")?))
    }

    /// Offsets and counts in turn. Format 0.1 lists them in one record, and 0.0 in one each.
    pub(super) fn sparse_map(&self) -> io::Result<Vec<u64>> {
        if let Some(list) = self.get("GNU.sparse.map") {
            return list.split(|byte| *byte == b',').map(decimal).collect();
        }
        let is_part = |record: &&Record| {
            matches!(&record.key[..], b"GNU.sparse.offset" | b"GNU.sparse.numbytes")
        };
        self.0.iter().filter(is_part).map(|record| decimal(&record.value)).collect()
    }
}

/// The first record, and what follows it.
fn split(bytes: &[u8]) -> Option<(Record, &[u8])> {
    let space = memchr::memchr(b' ', bytes)?;
    let length = usize::try_from(decimal(&bytes[..space]).ok()?).ok()?;
    let (record, rest) = bytes.split_at_checked(length)?;
    let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = memchr::memchr(b'=', pair)?;
    Some((Record { key: pair[..equals].to_vec(), value: pair[equals + 1..].to_vec() }, rest))
}

pub(super) fn decimal(text: &[u8]) -> io::Result<u64> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| malformed("a pax record holds a bad number"))
}

/// Seconds since 1970, perhaps negative and perhaps with a fraction.
pub(super) fn time(text: &[u8]) -> io::Result<Timespec> {
    const SECOND: i64 = 1_000_000_000;
    let parse = || {
        let text = str::from_utf8(text).ok()?;
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        let seconds: i64 = seconds.parse().ok()?;
        let nanoseconds = i64::from(format!("{fraction:0<9.9}").parse::<u32>().ok()?);
        if text.starts_with('-') && nanoseconds > 0 {
            return Some(Timespec {
                tv_sec: seconds.checked_sub(1)?,
                tv_nsec: SECOND - nanoseconds,
            });
        }
        Some(Timespec { tv_sec: seconds, tv_nsec: nanoseconds })
    };
    parse().ok_or_else(|| malformed("a pax record holds a bad time"))
}
