//! What an ELF file asks of the dynamic loader, and how to make a copy ask for something else.
//!
//! Every change is in place, so nothing moves in a program that carries its own payload.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_CHECKSUM, DT_DEBUG, DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRSZ, DT_STRTAB};
use elf::abi::{PT_DYNAMIC, PT_INTERP, PT_LOAD};
use elf::dynamic::DynamicTable;
use elf::endian::LittleEndian;
use elf::file::Class;
use elf::segment::ProgramHeader;
use elf::string_table::StringTable;

use crate::Result;
use crate::error::Context;

const ENTRY_SIZE: u64 = 16;
/// The directory of the file itself, to a loader.
const ORIGIN: &str = "$ORIGIN";

#[derive(Default)]
pub(super) struct Linkage {
    /// `None` for a static program.
    pub(super) loader: Option<PathBuf>,
    pub(super) needed: Vec<String>,
    /// Where it wants those looked for first.
    pub(super) search_path: Vec<PathBuf>,
    /// Where the loader's name is.
    loader_segment: Option<ProgramHeader>,
    /// The address of the string table.
    strings: u64,
    /// The offsets of the dynamic section's entries that give a search path.
    search_entries: Vec<u64>,
    /// That of the entry which only debuggers use.
    debug_entry: Option<u64>,
}

impl Linkage {
    pub(super) fn of(path: &Path) -> Result<Self> {
        Self::read(path).cannot_at("read the ELF file", path)
    }

    fn read(path: &Path) -> io::Result<Self> {
        let mut file = ElfStream::<LittleEndian, _>::open_stream(File::open(path)?)
            .map_err(io::Error::other)?;
        let segments = file.segments().clone();
        let mut read =
            |part: &ProgramHeader| file.segment_data(part).map(Vec::from).map_err(io::Error::other);
        let segment = |kind| segments.iter().find(|segment| segment.p_type == kind);
        let mut linkage = Self::default();
        let Some(dynamic) = segment(PT_DYNAMIC) else { return Ok(linkage) };
        if let Some(segment) = segment(PT_INTERP) {
            let bytes = read(segment)?;
            let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
            linkage.loader = Some(OsStr::from_bytes(name).into());
            linkage.loader_segment = Some(*segment);
        }

        let bytes = read(dynamic)?;
        let table = DynamicTable::new(LittleEndian, Class::ELF64, &bytes);
        let entries = Vec::from_iter(table.iter().take_while(|entry| entry.d_tag != 0));
        let value = |tag| entries.iter().find(|it| it.d_tag == tag).map_or(0, |it| it.d_val());
        linkage.strings = value(DT_STRTAB);
        let p_offset = offset_of(linkage.strings, &segments)
            .ok_or_else(|| io::Error::other("it has no string table"))?;
        let strings = read(&ProgramHeader { p_offset, p_filesz: value(DT_STRSZ), ..*dynamic })?;
        let strings = StringTable::new(&strings);

        let origin = path.parent().unwrap_or(path).to_string_lossy();
        for (index, entry) in (0..).zip(&entries) {
            let offset = dynamic.p_offset + index * ENTRY_SIZE;
            let text = || strings.get(entry.d_val() as usize).map_err(io::Error::other);
            match entry.d_tag {
                DT_NEEDED => linkage.needed.push(text()?.into()),
                DT_RPATH | DT_RUNPATH => {
                    let list = text()?.replace("${ORIGIN}", &origin).replace(ORIGIN, &origin);
                    let directories = std::env::split_paths(&list);
                    linkage.search_path.extend(directories.filter(|it| it.is_absolute()));
                    linkage.search_entries.push(offset);
                }
                DT_DEBUG => linkage.debug_entry = Some(offset),
                _ => {}
            }
        }
        Ok(linkage)
    }

    /// Takes the search paths out of a copy, so that the program's applies to it.
    pub(super) fn clear_search_path(&self, copy: &File) -> io::Result<()> {
        // Loaders pass over this tag.
        self.search_entries.iter().try_for_each(|&entry| set(copy, entry, DT_CHECKSUM, 0))
    }

    /// Makes a copy of a program start through `loader`, and take libraries from its own directory.
    ///
    /// DT_RPATH comes before an image's LD_LIBRARY_PATH, holds for what the program loads later,
    /// and is not inherited by its children. Its text goes after the loader's shorter name.
    pub(super) fn redirect(&self, copy: &File, loader: &str) -> io::Result<()> {
        let mut text = format!("{loader}\0{ORIGIN}\0").into_bytes();
        let segment = self.loader_segment.filter(|it| it.p_filesz >= text.len() as u64);
        let entry = self.search_entries.first().copied().or(self.debug_entry);
        let (segment, entry) = segment
            .zip(entry)
            .ok_or_else(|| io::Error::other("its headers have no room for another loader"))?;
        text.resize(segment.p_filesz as usize, 0);
        copy.write_all_at(&text, segment.p_offset)?;
        let address = segment.p_vaddr.wrapping_add(loader.len() as u64 + 1);
        set(copy, entry, DT_RPATH, address.wrapping_sub(self.strings))
    }
}

fn offset_of(address: u64, segments: &[ProgramHeader]) -> Option<u64> {
    segments.iter().filter(|segment| segment.p_type == PT_LOAD).find_map(|segment| {
        let within = address.checked_sub(segment.p_vaddr).filter(|it| *it < segment.p_filesz)?;
        segment.p_offset.checked_add(within)
    })
}

fn set(copy: &File, entry: u64, tag: i64, value: u64) -> io::Result<()> {
    copy.write_all_at(&[tag.to_le_bytes(), value.to_le_bytes()].concat(), entry)
}
