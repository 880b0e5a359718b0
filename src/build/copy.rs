//! `COPY` and `ADD`: which files go where.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::archive::Archive;
use super::layer::Layer;
use super::pattern::has_wildcard;
use super::step::{Copy, Source};
use super::tree::{self, Entry, Kind, Lookup, Owner, Tree};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

pub(super) struct Copier<'a, 'b> {
    copy: &'a Copy,
    from: &'a dyn Tree,
    /// What `--chown` names.
    owner: Option<Owner>,
    pub(super) layer: &'a mut Layer<'b>,
    /// Where each inode was first written, for the current source.
    first_names: HashMap<u64, PathBuf>,
}

/// One thing that a source stands for.
enum Match<'a> {
    Text {
        name: &'a str,
        content: &'a str,
    },
    /// `name` is the one that the source gave, which `path` lacks if that was a symlink.
    Found {
        name: PathBuf,
        path: PathBuf,
        entry: Entry,
    },
}

pub(super) fn write(
    copy: &Copy,
    from: &dyn Tree,
    owner: Option<Owner>,
    layer: &mut Layer,
) -> Result<()> {
    let mut copier = Copier { copy, from, owner, layer, first_names: HashMap::new() };
    let mut matches = Vec::new();
    for source in &copy.sources {
        match source {
            Source::Text { name, content } => matches.push(Match::Text { name, content }),
            Source::Pattern(pattern) => matches.extend(copier.find(pattern)?),
        }
        tree::check_count(matches.len())?;
    }
    let is_alone = matches.len() == 1;
    matches.into_iter().try_for_each(|found| copier.write(found, is_alone))
}

impl Copier<'_, '_> {
    /// A pattern may match nothing. A plain path must exist.
    fn find<'m>(&self, source: &str) -> Result<Vec<Match<'m>>> {
        let root = Path::new("");
        let cleaned = tree::clean(source);
        let is_pattern = has_wildcard(source);
        let paths = if is_pattern { tree::glob(self.from, &cleaned)? } else { vec![cleaned] };
        let mut matches = Vec::new();
        for written in paths {
            let name = written.file_name().unwrap_or_default().into();
            let mut path = tree::resolve(self.from, root, &written)?;
            if is_pattern && self.from.entry(&path)?.is_none() {
                // A symlink that leads nowhere is copied as it is.
                path = written;
            }
            let entry = self.from.entry(&path)?.ok_or_else(|| self.missing(source))?;
            matches.push(Match::Found { name, path, entry });
        }
        Ok(matches)
    }

    fn missing(&self, source: &str) -> Error {
        let not_in = |place| {
            Error::new(ErrorKind::NotFound, format!("{} is not in {place}", printable(source)))
        };
        match self.copy.from {
            Some(_) => not_in("the image that --from names"),
            None => not_in("the context").with_help(
                "the context lacks what .dockerignore or `--hide` names, and no symlink or `..` leads out of it",
            ),
        }
    }

    fn write(&mut self, found: Match, is_alone: bool) -> Result<()> {
        self.first_names.clear();
        match found {
            Match::Text { name, content } => {
                let to = self.place_for(Path::new(name), is_alone)?;
                let kind = Kind::File { size: content.len() as u64 };
                let entry = self.adjusted(Entry::new(kind, 0o644, Owner::default()));
                self.layer.put(&to, entry, &mut content.as_bytes())
            }
            Match::Found { path, entry, .. } if entry.is_directory() => {
                let stands_for_it = !self.copy.is_into_directory && path != Path::new("");
                let new =
                    if stands_for_it { self.adjusted(entry) } else { self.layer.new_directory() };
                let to = self.layer.directory(Path::new(""), &self.copy.destination, &new)?;
                self.write_contents(&path, &to)
            }
            Match::Found { name, path, entry } => {
                if self.copy.unpacks
                    && matches!(entry.kind, Kind::File { .. })
                    && let Some(archive) = Archive::recognise(self.from.open(&path)?)?
                {
                    let new = self.layer.new_directory();
                    let to = self.layer.directory(Path::new(""), &self.copy.destination, &new)?;
                    return archive.unpack(self, &to);
                }
                let to = self.place_for(&name, is_alone)?;
                self.write_file(&path, entry, &to)
            }
        }
    }

    /// Where a source goes that is not a directory.
    fn place_for(&mut self, name: &Path, is_alone: bool) -> Result<PathBuf> {
        let root = Path::new("");
        let mut to = tree::resolve(self.layer, root, &self.copy.destination)?;
        if self.copy.is_into_directory || self.layer.entry(&to)?.is_some_and(|it| it.is_directory())
        {
            to.extend(name.file_name());
        } else if !is_alone {
            return Err(Error::invalid("with several sources, the destination must end with a /"));
        }
        self.layer.directory(root, to.parent().unwrap_or(root), &self.layer.new_directory())?;
        Ok(to)
    }

    fn write_contents(&mut self, directory: &Path, to: &Path) -> Result<()> {
        tree::check_depth(directory)?;
        for name in self.from.names(directory)? {
            let path = directory.join(&name);
            let Some(entry) = self.from.entry(&path)? else { continue };
            if entry.is_directory() {
                let inner = self.layer.directory(to, name.as_ref(), &self.adjusted(entry))?;
                self.write_contents(&path, &inner)?;
            } else {
                self.write_file(&path, entry, &to.join(name))?;
            }
        }
        Ok(())
    }

    fn write_file(&mut self, path: &Path, entry: Entry, to: &Path) -> Result<()> {
        let mut entry = self.adjusted(entry);
        if let Some(inode) = entry.inode {
            let first = self.first_names.entry(inode).or_insert_with(|| to.into());
            if first != to && self.layer.has_file(first) {
                entry.kind = Kind::HardLink { first: first.clone() };
            }
        }
        match entry.kind {
            Kind::File { .. } => self.layer.put(to, entry, &mut self.from.open(path)?),
            _ => self.layer.put(to, entry, &mut io::empty()),
        }
    }

    /// With what `--chown` and `--chmod` ask for.
    pub(super) fn adjusted(&self, mut entry: Entry) -> Entry {
        entry.owner = self.owner.unwrap_or(entry.owner);
        if let Some(mode) = &self.copy.mode
            && !matches!(entry.kind, Kind::Symlink { .. })
        {
            entry.mode = mode.apply(entry.mode, entry.is_directory());
        }
        entry
    }
}
