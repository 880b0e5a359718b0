//! Writes the tar of a layer, in the pax format of POSIX. Names and link targets stay as they are
//! given, where the tar crate would tidy them.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use coldroom_jail::User;
use tar::{EntryType, Header};

pub(crate) const BLOCK: usize = 512;
const ROOT: User = User { uid: 0, gid: 0 };
/// The room for a name in a header.
const NAME: usize = 100;
/// The most that eleven octal digits hold.
const LARGEST: u64 = 0o777_7777_7777;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time {
    pub(crate) seconds: i64,
    pub(crate) nanoseconds: u32,
}

pub(crate) struct Member {
    pub(crate) path: PathBuf,
    pub(crate) kind: EntryType,
    /// Of a link.
    pub(crate) target: PathBuf,
    pub(crate) mode: u32,
    pub(crate) owner: User,
    pub(crate) modified: Time,
    /// Of what follows the headers.
    pub(crate) size: u64,
    /// Pax keywords with their values.
    pub(crate) records: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Member {
    /// An empty file.
    pub(crate) fn marker(path: PathBuf) -> Self {
        Self {
            path,
            kind: EntryType::Regular,
            target: PathBuf::new(),
            mode: 0,
            owner: ROOT,
            modified: Time::default(),
            size: 0,
            records: Vec::new(),
        }
    }

    pub(crate) fn record(&mut self, keyword: &str, value: impl Into<Vec<u8>>) {
        self.records.push((keyword.into(), value.into()));
    }

    /// Writes the headers, and then `size` bytes of `content`.
    pub(crate) fn write_with(self, content: impl Read, out: &mut dyn Write) -> io::Result<()> {
        let size = self.size;
        self.write(out)?;
        if io::copy(&mut content.take(size), out)? < size {
            return Err(io::Error::other("it ended sooner than its size said"));
        }
        pad(size, out)
    }

    /// Writes the headers alone.
    pub(crate) fn write(mut self, out: &mut dyn Write) -> io::Result<()> {
        let mut path = self.path.as_os_str().as_bytes().to_vec();
        if self.kind.is_dir() {
            path.push(b'/');
        }
        let target = self.target.as_os_str().as_bytes().to_vec();
        let seconds = u64::try_from(self.modified.seconds).ok().filter(|time| *time <= LARGEST);

        let mut header = Header::new_ustar();
        header.set_entry_type(self.kind);
        header.set_mode(self.mode);
        header.set_uid(self.owner.uid.into());
        header.set_gid(self.owner.gid.into());
        header.set_mtime(seconds.unwrap_or(0));
        header.set_size(self.size);
        let fields = header.as_old_mut();
        for (keyword, field, name) in
            [("path", &mut fields.name, path), ("linkpath", &mut fields.linkname, target)]
        {
            let fitting = name.len().min(NAME);
            field[..fitting].copy_from_slice(&name[..fitting]);
            if name.len() > NAME {
                self.record(keyword, name);
            }
        }
        if self.size > LARGEST {
            self.record("size", self.size.to_string());
        }
        if seconds.is_none() || self.modified.nanoseconds != 0 {
            self.record("mtime", decimal(self.modified));
        }
        if !self.records.is_empty() {
            write_records(&self.records, out)?;
        }
        header.set_cksum();
        out.write_all(header.as_bytes())
    }
}

/// Ends a tar.
pub(crate) fn finish(out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&[0; 2 * BLOCK])?;
    out.flush()
}

/// Fills the block in which `size` bytes end.
pub(crate) fn pad(size: u64, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&[0; BLOCK][..(size.next_multiple_of(BLOCK as u64) - size) as usize])
}

/// The tar crate takes only keywords in UTF-8, and an attribute's name is any bytes.
fn write_records(records: &[(Vec<u8>, Vec<u8>)], out: &mut dyn Write) -> io::Result<()> {
    let mut body = Vec::new();
    for (keyword, value) in records {
        // `LENGTH KEYWORD=VALUE\n`, where the length counts its own digits.
        let rest = keyword.len() + value.len() + 3;
        let digits = |number: usize| number.ilog10() as usize + 1;
        write!(body, "{} ", rest + digits(rest + digits(rest)))?;
        body.extend([keyword, &b"="[..], value, b"\n"].concat());
    }
    let mut header = Header::new_ustar();
    header.set_entry_type(EntryType::XHeader);
    header.set_path("PaxHeader")?;
    header.set_mode(0);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(body.len() as u64);
    header.set_cksum();
    out.write_all(header.as_bytes())?;
    out.write_all(&body)?;
    pad(body.len() as u64, out)
}

/// The kernel counts nanoseconds forward even before 1970, where a decimal's fraction counts back.
fn decimal(time: Time) -> String {
    const SECOND: u128 = 1_000_000_000;
    let total = i128::from(time.seconds) * SECOND as i128 + i128::from(time.nanoseconds);
    let sign = if total < 0 { "-" } else { "" };
    format!("{sign}{}.{:09}", total.unsigned_abs() / SECOND, total.unsigned_abs() % SECOND)
}
