//! A candidate and its receipts as one reproducible tar file (docs/candidate-format.md).

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tar::{Builder, EntryType, Header};

use super::manifest::Manifest;
use super::pack::{self, BUFFER, Batch, Objects, Writer};
use super::tarball::{self, Member};
use super::tree::{self, Budget, Entry, Kind, bytes};
use super::write::FIXED_TIME;
use super::{Candidate, CandidateId, Store, VERSION, check_version, corrupt};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

const RECEIPTS: &str = "receipts";
const LABEL: &str = "coldroom.json";
const TREE: &str = "tree";
const MAX_LABEL: u64 = 4096;
const MAX_RECEIPTS: usize = 10_000;
const MAX_RECEIPT_BYTES: u64 = 256 << 20;
const WRITE: &str = "write the archive";

#[derive(Serialize, Deserialize)]
struct Label {
    version: u32,
    /// Optional only so that a later version is refused as that, whatever it holds.
    candidate: Option<CandidateId>,
}

impl Candidate {
    /// Writes the archive. The same candidate and receipts always give the same bytes.
    pub(crate) fn export(&self, receipts: &[PathBuf], out: impl Write) -> Result<()> {
        let mut tar = Builder::new(BufWriter::with_capacity(BUFFER, out));
        let label = serde_json::json!(Label { version: VERSION, candidate: Some(self.id()) });
        document(&mut tar, Path::new(LABEL), format!("{label}\n").as_bytes())?;
        announce(&mut tar, Path::new(TREE), &Entry::new(PathBuf::new(), Kind::Folder))?;
        let mut buffer = vec![0; BUFFER];
        let progress = self.store().progress("exporting", self.size());
        self.with_objects(|objects| {
            self.walk().try_for_each(|entry| {
                announce(&mut tar, &Path::new(TREE).join(&entry.path), entry)?;
                if entry.kind.is_file() {
                    objects.copy(entry, &mut buffer, |data| {
                        progress.advance(data.len());
                        tar.get_mut().write_all(data).cannot(WRITE)
                    })?;
                }
                let padding = entry.size.next_multiple_of(512) - entry.size;
                tar.get_mut().write_all(&[0; 512][..padding as usize]).cannot(WRITE)
            })
        })?;
        let mut by_digest = BTreeMap::new();
        for path in receipts {
            let file = File::open(path).cannot_at("read", path)?;
            by_digest.insert(pack::hash(file, path, &mut buffer, |_| Ok(()))?, path);
        }
        for (digest, path) in by_digest {
            let name = Path::new(RECEIPTS).join(hex::encode(digest)).with_extension("json");
            document(&mut tar, &name, &fs::read(path).cannot_at("read", path)?)?;
        }
        tar.into_inner().and_then(|mut out| out.flush()).cannot(WRITE)
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(FIXED_TIME.tv_sec as u64);
    header
}

fn document(tar: &mut Builder<impl Write>, path: &Path, content: &[u8]) -> Result<()> {
    let mut header = header(EntryType::Regular, 0o644, content.len() as u64);
    tar.append_data(&mut header, path, content).cannot(WRITE)
}

/// Writes an entry's header alone.
fn announce(tar: &mut Builder<impl Write>, path: &Path, entry: &Entry) -> Result<()> {
    let kind = match entry.kind {
        Kind::Folder => EntryType::Directory,
        Kind::Link => EntryType::Symlink,
        Kind::File | Kind::Executable => EntryType::Regular,
    };
    let mut own = header(kind, entry.kind.mode(), entry.size);
    // By hand, because `append_link` tidies the target, and so would change the id.
    let target = bytes(&entry.target);
    let (short, rest) = target.split_at(target.len().min(100));
    if !rest.is_empty() {
        let mut long = header(EntryType::GNULongLink, 0o644, target.len() as u64 + 1);
        tar.append_data(&mut long, "@LongLink", target.chain(&[0][..])).cannot(WRITE)?;
    }
    own.set_link_name_literal(short).cannot(WRITE)?;
    tar.append_data(&mut own, path, io::empty()).cannot(WRITE)
}

/// What has been read of an archive.
#[derive(Default)]
struct Unpacked {
    id: Option<CandidateId>,
    entries: Vec<Entry>,
    budget: Budget,
    receipts: Vec<Vec<u8>>,
    receipt_bytes: u64,
}

impl Store {
    /// Reads an archive, plain or compressed, and keeps its candidate only if it has the id that
    /// the archive claims. `adopt` is given each receipt.
    pub(crate) fn import(
        &self,
        source: impl Read,
        adopt: impl Fn(CandidateId, &[u8]) -> Result<()>,
    ) -> Result<Candidate> {
        let _no_gc = self.hold()?;
        let temp = self.temp_dir()?;
        let known = Objects::load(self)?;
        let batch = Batch::new(&temp, &known);
        let mut writer = batch.writer();
        let mut unpacked = Unpacked::default();
        tarball::each(tarball::decompressed(source)?, |path, member| {
            unpacked.add(&path, member, &mut writer)
        })?;

        let Unpacked { id, mut entries, receipts, .. } = unpacked;
        let claimed = id.ok_or_else(|| foreign(format!("it has no {LABEL}")))?;
        entries.sort_by(|a, b| tree::order(&a.path, &b.path));
        tree::check(&entries)?;
        let found = tree::id(&entries);
        if found != claimed {
            return Err(corrupt(format!(
                "the archive claims {claimed}, but its files are {found}"
            ))
            .with_help("it was changed or cut short: export it again"));
        }
        receipts.iter().try_for_each(|receipt| adopt(found, receipt))?;
        batch.commit(&super::layout::packs(&self.path), vec![writer])?;
        let candidate = self.record(&temp, Manifest { origin: PathBuf::new(), entries })?;
        candidate.touch().map(|()| candidate)
    }
}

impl Unpacked {
    fn add(
        &mut self,
        path: &Path,
        member: &mut Member<impl Read>,
        writer: &mut Writer,
    ) -> Result<()> {
        let kind = member.header().entry_type();
        match path.strip_prefix(TREE) {
            Ok(inner) if inner != "" => return self.add_entry(inner, member, writer),
            _ if kind.is_dir() && ["", TREE, RECEIPTS].iter().any(|known| path == *known) => {}
            _ if kind.is_file() && path == LABEL => {
                let label: Label = serde_json::from_reader(member.take(MAX_LABEL))
                    .map_err(|cause| foreign(format!("its {LABEL} is malformed: {cause}")))?;
                check_version(label.version, Path::new("the archive"))?;
                self.id = label.candidate;
            }
            _ if kind.is_file() && path.starts_with(RECEIPTS) => {
                self.receipt_bytes = self.receipt_bytes.saturating_add(member.size());
                if self.receipts.len() == MAX_RECEIPTS || self.receipt_bytes > MAX_RECEIPT_BYTES {
                    return Err(Error::invalid(format!(
                        "an archive may have at most {MAX_RECEIPTS} receipts, of {} MiB in all",
                        MAX_RECEIPT_BYTES >> 20
                    )));
                }
                let mut receipt = Vec::new();
                member.read_to_end(&mut receipt).cannot_at("read", path)?;
                self.receipts.push(receipt);
            }
            _ => return Err(foreign(format!("it holds {}", printable(path)))),
        }
        Ok(())
    }

    fn add_entry(
        &mut self,
        path: &Path,
        member: &mut Member<impl Read>,
        writer: &mut Writer,
    ) -> Result<()> {
        let mut entry = Entry::new(path.to_owned(), Kind::Folder);
        match member.header().entry_type() {
            EntryType::Directory if member.size() == 0 => {}
            EntryType::Symlink if member.size() == 0 => {
                entry.kind = Kind::Link;
                entry.target = tarball::target(member)?;
            }
            EntryType::Regular | EntryType::GNUSparse => {
                let mode = member.header().mode().cannot_at("read the mode of", path)?;
                entry.kind = Kind::of_file(mode);
                entry.size = member.size();
            }
            _ => return Err(foreign(format!("{} is no file, folder or link", printable(path)))),
        }
        self.budget.spend(&entry)?;
        if entry.kind.is_file() {
            (entry.digest, entry.size) = writer.add(member, path, |_| {})?;
        }
        self.entries.push(entry);
        Ok(())
    }
}

fn foreign(why: String) -> Error {
    Error::invalid(format!("this is not an archive from `coldroom export`: {why}"))
}
