//! Images on this machine: OCI layouts, and OCI and Docker archives.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor, ImageIndex};
use serde::Deserialize;

use super::blob::{Blob, Source, document, parse};
use super::layer::SizeLimit;
use super::recipe::{Recipe, for_this_platform};
use super::reference::Format;
use super::save::ANNOTATION_NAME;
use crate::audit::digest;
use crate::error::Context;
use crate::store::{Folder, Store, tarball};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

const MAX_MEMBERS: usize = 100_000;
const MAX_IMAGES: usize = 200;

pub(super) fn recipe(
    store: &Store,
    format: Format,
    path: &Path,
    tag: Option<&str>,
) -> Result<Recipe> {
    match format {
        Format::Layout => from_layout(Files::Folder(Folder::open(path)?), tag),
        Format::OciArchive => from_layout(Files::archive(store, path)?, tag),
        Format::DockerArchive => from_docker(Files::archive(store, path)?, tag),
    }
}

fn from_layout(files: Files, tag: Option<&str>) -> Result<Recipe> {
    let index: ImageIndex = parse(&files.document("index.json")?, "index.json")?;
    let name = |entry: &Descriptor| entry.annotations().as_ref()?.get(ANNOTATION_REF_NAME).cloned();
    let tags: BTreeSet<String> = index.manifests().iter().filter_map(name).collect();
    let mut entries = index.manifests().clone();
    entries.retain(|entry| tag.is_none_or(|tag| name(entry).as_deref() == Some(tag)));
    if entries.is_empty() || tag.is_none() && tags.len() > 1 {
        return Err(no_such_tag(tag, tags));
    }
    from_entries(Arc::new(files), &entries)
}

/// Gives `hear` every image of an archive of either kind, with its whole names.
pub(super) fn each_recipe(
    store: &Store,
    path: &Path,
    hear: &mut dyn FnMut(Recipe, Vec<String>) -> Result<()>,
) -> Result<()> {
    let files = Arc::new(Files::archive(store, path)?);
    let admit = |count: usize| match count {
        1..=MAX_IMAGES => Ok(()),
        _ => Err(Error::invalid(format!("an archive must have 1 to {MAX_IMAGES} images"))),
    };
    if files.file("manifest.json").is_ok() {
        let images: Vec<DockerImage> = parse(&files.document("manifest.json")?, "manifest.json")?;
        admit(images.len())?;
        return images.into_iter().try_for_each(|image| {
            hear(
                from_docker_image(Arc::clone(&files), &image)?,
                image.repo_tags.unwrap_or_default(),
            )
        });
    }
    let index: ImageIndex = parse(&files.document("index.json")?, "index.json")?;
    // The entries of one name are its platforms.
    let mut images: BTreeMap<Option<&String>, Vec<Descriptor>> = BTreeMap::new();
    for entry in index.manifests() {
        let note = |key| entry.annotations().as_ref()?.get(key);
        let name = note(ANNOTATION_NAME).or(note(ANNOTATION_REF_NAME));
        images.entry(name).or_default().push(entry.clone());
    }
    admit(images.len())?;
    images.into_iter().try_for_each(|(name, entries)| {
        // Most tools note only the tag.
        let whole = name.filter(|name| name.contains([':', '/'])).cloned();
        hear(from_entries(Arc::clone(&files), &entries)?, Vec::from_iter(whole))
    })
}

fn from_entries(files: Arc<Files>, entries: &[Descriptor]) -> Result<Recipe> {
    let blob = Blob::of(for_this_platform(entries)?)?;
    let manifest = blob.read(files.open(&blob)?)?;
    Recipe::resolve(Box::new(files), manifest)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

fn from_docker(files: Files, tag: Option<&str>) -> Result<Recipe> {
    let images: Vec<DockerImage> = parse(&files.document("manifest.json")?, "manifest.json")?;
    let full = |name: &str| name.parse::<oci_spec::distribution::Reference>().ok();
    let fits = |image: &&DockerImage| {
        tag.is_none_or(|tag| image.repo_tags.iter().flatten().any(|name| full(name) == full(tag)))
    };
    let [image] = images.iter().filter(fits).collect::<Vec<_>>()[..] else {
        return Err(no_such_tag(tag, images.into_iter().flat_map(|it| it.repo_tags).flatten()));
    };
    from_docker_image(Arc::new(files), image)
}

fn from_docker_image(files: Arc<Files>, image: &DockerImage) -> Result<Recipe> {
    let blob = |path: &String| {
        Ok(Blob { path: path.clone(), size: files.file(path)?.limit(), digest: None })
    };
    let layers = image.layers.iter().map(blob).collect::<Result<_>>()?;
    // The configuration is named after its digest, and holds those of the layers.
    let stem = Path::new(&image.config).file_stem().unwrap_or_default().to_string_lossy();
    let named = format!("sha256:{}", stem.trim_start_matches("sha256:"));
    let is_digest = named.len() == "sha256:".len() + 64;
    let config = Blob { digest: is_digest.then_some(named), ..blob(&image.config)? };
    let digest = digest(config.read(files.open(&config)?)?);
    let config = Blob { digest: Some(digest.clone()), ..config };
    Ok(Recipe { digest, config, layers, source: Box::new(files) })
}

fn no_such_tag(tag: Option<&str>, tags: impl IntoIterator<Item = String>) -> Error {
    let message = match tag {
        Some(tag) => format!("no single image has the tag `{}`", printable(tag)),
        None => "there is not exactly one image, so a `:TAG` must follow the path".to_owned(),
    };
    let tags = tags.into_iter().take(20).collect::<Vec<_>>().join(", ");
    Error::new(ErrorKind::NotFound, message).with_help(format!("the tags are [{tags}]"))
}

/// Files by name, in a folder or in a tar file.
enum Files {
    Folder(Folder),
    /// With each member's offset and size.
    Archive(File, HashMap<PathBuf, (u64, u64)>),
}

impl Files {
    fn archive(store: &Store, path: &Path) -> Result<Self> {
        let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
        let file = rustix::fs::open(path, flags, rustix::fs::Mode::empty());
        let mut file = File::from(file.cannot_at("open", path)?);
        let mut start = [0; 4];
        file.read_exact_at(&mut start, 0).cannot_at("read", path)?;
        if tarball::is_compressed(&start) {
            let limit = SizeLimit::of_compressed(file.metadata().cannot_at("read", path)?.len());
            let mut source = tarball::decompressed(file)?.take(limit.0 + 1);
            file = tempfile::tempfile_in(store.path()).cannot_at("write in", store.path())?;
            limit.admit(io::copy(&mut source, &mut file).cannot_at("decompress", path)?)?;
            file.rewind().cannot_at("decompress", path)?;
        }
        let mut members = HashMap::new();
        let mut links = Vec::new();
        tarball::each_header(&file, |path, member| {
            if members.len() + links.len() == MAX_MEMBERS || path.as_os_str().len() > 255 {
                let limits = format!("{MAX_MEMBERS} members, with names of 255 bytes");
                return Err(Error::invalid(format!(
                    "an image's archive may have at most {limits}"
                )));
            }
            if member.header().entry_type().is_symlink() {
                links.push((path, tarball::target(member)?));
            } else {
                members.insert(path, (member.raw_file_position(), member.size()));
            }
            Ok(())
        })?;
        // `docker save` writes a repeated layer as a link to `../OTHER/layer.tar`.
        for (path, target) in links {
            let place = target.strip_prefix("..").ok().and_then(|target| members.get(target));
            members.extend(place.copied().map(|place| (path, place)));
        }
        Ok(Self::Archive(file, members))
    }

    fn file(&self, name: &str) -> Result<io::Take<FileFrom>> {
        let path = tarball::relative(name.as_bytes())?;
        let open = || match self {
            Self::Folder(folder) => {
                let file = folder.read(&path)?;
                file.metadata().map(|status| FileFrom { file, offset: 0 }.take(status.len()))
            }
            Self::Archive(archive, members) => {
                let missing = || io::Error::other("the archive has no such member");
                let &(offset, size) = members.get(&path).ok_or_else(missing)?;
                Ok(FileFrom { file: archive.try_clone()?, offset }.take(size))
            }
        };
        open().cannot_at("read the image's", name)
    }

    fn document(&self, name: &str) -> Result<Vec<u8>> {
        document(self.file(name)?, name)
    }
}

/// A file with an offset of its own, so that an archive's members can be read at once.
struct FileFrom {
    file: File,
    offset: u64,
}

impl Read for FileFrom {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Source for Arc<Files> {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.file(&blob.path)?))
    }
}
