//! Makes a layer of an image that was stored with other owners than the caller now has to give.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;

use coldroom_jail::{Steward, User};
use rustix::fs::FileType;
use tar::EntryType;

use super::layer::{Aliases, Layer, Stack, Staged};
use super::stored::Form;
use super::tar_writer::{self, Member, Time};
use super::{Image, Tree};
use crate::error::Context;
use crate::store::Store;
use crate::{Error, Result};

/// The image, in a form that this caller can mount.
pub(super) fn mountable(store: &Store, image: Image) -> Result<Image> {
    match image.form {
        Form::Usable(_) | Form::Legacy => Ok(image),
        Form::SingleOwner => {
            let steward = Steward::new().cannot("convert the image")?;
            let mut stack = Stack::new(store, &steward, Vec::new());
            stack.push(as_one_layer(store, &image, &stack)?);
            Image::commit(store, &image.details, image.tars()?, &mut stack)
        }
        Form::Foreign => Err(Error::refused(format!(
            "the image {} was stored with a range of ids that you no longer have",
            image.details.digest
        ))
        .with_help("get that range back in /etc/subuid and /etc/subgid, or pull the image again")),
    }
}

/// All of an image's files, as the first layer of the empty `stack`. They are copied, once.
pub(super) fn as_one_layer(store: &Store, image: &Image, stack: &Stack) -> Result<Layer> {
    let source = format!("all of {:?}", image.layers);
    let aliases = Aliases::of(stack.ownership(), &[source]);
    if let Some(layer) = aliases.find(store)? {
        return Ok(layer);
    }
    let tree = image.tree()?;
    let (reader, writer) = io::pipe().cannot("convert the image")?;
    let staged = thread::scope(|scope| {
        let packer = thread::Builder::new().spawn_scoped(scope, || pack(&tree, writer));
        let packer = packer.cannot("convert the image")?;
        let mut reader = reader;
        let staged = Staged::from_tar(store, &mut reader);
        // To the end, since a closed pipe would raise SIGPIPE in a program that embeds this.
        _ = io::copy(&mut reader, &mut io::sink());
        packer.join().expect("a worker panicked").and(staged)
    })?;
    stack.unpack(&staged, Some(&aliases))
}

fn pack(tree: &Tree, out: impl Write) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(64 << 10, out);
    let mut first_names = HashMap::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(directory) = pending.pop() {
        for path in tree.names(&directory)?.into_iter().map(|name| directory.join(name)) {
            if append(tree, &path, &mut out, &mut first_names)? == FileType::Directory {
                pending.push(path);
            }
        }
    }
    tar_writer::finish(&mut out).cannot("convert the image")
}

fn append(
    tree: &Tree,
    path: &Path,
    out: &mut dyn Write,
    first_names: &mut HashMap<u64, PathBuf>,
) -> Result<FileType> {
    let stat = tree.stat(path)?.ok_or_else(|| Error::failed("the image changed meanwhile"))?;
    let xattrs = stat.xattrs.into_iter();
    let member = Member {
        mode: stat.mode,
        owner: User { uid: stat.uid, gid: stat.gid },
        modified: Time { seconds: stat.mtime, nanoseconds: 0 },
        records: xattrs
            .map(|(name, value)| ([b"SCHILY.xattr.", &name[..]].concat(), value))
            .collect(),
        ..Member::marker(path.into())
    };
    let first = first_names.entry(stat.inode).or_insert_with(|| path.into());
    let written = match stat.kind {
        FileType::Directory => Member { kind: EntryType::Directory, ..member }.write(out),
        _ if first != path => {
            Member { kind: EntryType::Link, target: first.clone(), ..member }.write(out)
        }
        FileType::Symlink => {
            Member { kind: EntryType::Symlink, target: tree.read_link(path)?, ..member }.write(out)
        }
        FileType::Fifo => Member { kind: EntryType::Fifo, ..member }.write(out),
        _ => Member { size: stat.size, ..member }.write_with(tree.open(path)?, out),
    };
    written.cannot_at("convert the image's", path).map(|()| stat.kind)
}
