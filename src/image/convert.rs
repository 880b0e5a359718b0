//! Makes a layer of an image that was stored with other owners than the caller now has to give.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;

use coldroom_jail::Steward;
use rustix::fs::FileType;
use tar::{EntryType, Header};

use super::layer::{Aliases, Layer, Stack, Staged};
use super::stored::Form;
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
    let mut tar = tar::Builder::new(io::BufWriter::with_capacity(64 << 10, out));
    let mut first_names = HashMap::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(directory) = pending.pop() {
        for path in tree.names(&directory)?.into_iter().map(|name| directory.join(name)) {
            if append(tree, &path, &mut tar, &mut first_names)? == FileType::Directory {
                pending.push(path);
            }
        }
    }
    tar.into_inner().and_then(|mut out| out.flush()).cannot("convert the image")
}

fn append(
    tree: &Tree,
    path: &Path,
    tar: &mut tar::Builder<impl Write>,
    first_names: &mut HashMap<u64, PathBuf>,
) -> Result<FileType> {
    let stat = tree.stat(path)?.ok_or_else(|| Error::failed("the image changed meanwhile"))?;
    let mut header = Header::new_gnu();
    header.set_mode(stat.mode);
    header.set_uid(stat.uid.into());
    header.set_gid(stat.gid.into());
    header.set_size(0);
    let mut records = vec![("mtime".to_owned(), stat.mtime.to_string().into_bytes())];
    for (name, value) in stat.xattrs {
        records.push((format!("SCHILY.xattr.{}", String::from_utf8_lossy(&name)), value));
    }
    let mut content: Box<dyn io::Read> = Box::new(io::empty());
    let mut target = None;
    header.set_entry_type(match (first_names.entry(stat.inode), stat.kind) {
        (_, FileType::Directory) => EntryType::Directory,
        (Entry::Occupied(first), _) => {
            target = Some(first.get().clone());
            EntryType::Link
        }
        (Entry::Vacant(place), kind) => {
            place.insert(path.into());
            match kind {
                FileType::Symlink => {
                    target = Some(tree.read_link(path)?);
                    EntryType::Symlink
                }
                FileType::Fifo => EntryType::Fifo,
                _ => {
                    content = Box::new(tree.open(path)?);
                    EntryType::Regular
                }
            }
        }
    });
    if stat.kind.is_file() && target.is_none() {
        header.set_size(stat.size);
    }
    // As a record, because the tar crate would tidy the target.
    records.extend(target.map(|it| ("linkpath".into(), it.into_os_string().into_encoded_bytes())));
    tar.append_pax_extensions(records.iter().map(|(key, value)| (&key[..], &value[..])))
        .and_then(|()| tar.append_data(&mut header, path, content))
        .cannot_at("convert the image's", path)?;
    Ok(stat.kind)
}
