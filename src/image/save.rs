//! Writes an image as an OCI archive: a tar of the layout that the OCI image specification defines.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use coldroom_jail::Steward;
use flate2::Compression;
use flate2::write::GzEncoder;
use oci_spec::image::{ANNOTATION_REF_NAME, Arch, MediaType};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, Header};

use super::Image;
use super::reference::Reference;
use super::snapshot::{Hashing, write_layer};
use crate::Result;
use crate::error::Context;
use crate::store::{Folder, Store};

/// Where Docker and podman look for an image's whole name.
pub(super) const ANNOTATION_NAME: &str = "io.containerd.image.name";
const BUFFER: usize = 128 << 10;

/// Writes the image that `reference` names. The same image and name give the same bytes.
pub(crate) fn save(store: &Store, reference: &str, out: &mut dyn Write) -> Result<()> {
    let image = super::open(store, reference)?;
    let mut archive = Archive::begin(out)?;
    let (mut descriptor, _) = archive.add_image(store, &image)?;
    descriptor["annotations"] = names(reference)?;
    archive.finish(vec![descriptor])
}

/// Writes images with their names, in an OCI archive that is also one of Docker's.
pub(crate) fn save_for_docker(
    store: &Store,
    images: &[(Image, Vec<String>)],
    out: &mut dyn Write,
) -> Result<()> {
    let path = |blob: &Value| {
        format!("blobs/{}", blob["digest"].as_str().unwrap_or_default().replace(':', "/"))
    };
    let mut archive = Archive::begin(out)?;
    let mut index = Vec::new();
    let mut listing = Vec::new();
    for (image, tags) in images {
        let (mut descriptor, manifest) = archive.add_image(store, image)?;
        let layers: Vec<String> =
            manifest["layers"].as_array().into_iter().flatten().map(path).collect();
        listing
            .push(json!({"Config": path(&manifest["config"]), "RepoTags": tags, "Layers": layers}));
        if tags.is_empty() {
            index.push(descriptor.clone());
        }
        for tag in tags {
            descriptor["annotations"] = names(tag)?;
            index.push(descriptor.clone());
        }
    }
    archive.add_document("manifest.json", &listing.into())?;
    archive.finish(index)
}

/// umoci finds an image only by its tag, so there always is one.
fn names(reference: &str) -> Result<Value> {
    Ok(match Reference::parse(reference)? {
        Reference::Registry(name) if name.digest().is_none() => json!({
            ANNOTATION_REF_NAME: name.tag().unwrap_or("latest"),
            ANNOTATION_NAME: name.to_string(),
        }),
        _ => json!({ANNOTATION_REF_NAME: "latest"}),
    })
}

struct Archive<'a> {
    tar: Builder<&'a mut dyn Write>,
    /// The hashes of those that it has.
    blobs: BTreeSet<[u8; 32]>,
}

impl<'a> Archive<'a> {
    fn begin(out: &'a mut dyn Write) -> Result<Self> {
        let mut archive = Self { tar: Builder::new(out), blobs: BTreeSet::new() };
        archive.add_document("oci-layout", &json!({"imageLayoutVersion": "1.0.0"}))?;
        Ok(archive)
    }

    fn finish(mut self, manifests: Vec<Value>) -> Result<()> {
        let index =
            json!({"schemaVersion": 2, "mediaType": MediaType::ImageIndex, "manifests": manifests});
        self.add_document("index.json", &index)?;
        self.tar.finish().cannot("write the archive")
    }

    /// Gives the descriptor of the manifest, and the manifest.
    fn add_image(&mut self, store: &Store, image: &Image) -> Result<(Value, Value)> {
        let steward = Steward::new().cannot("read the image's files")?;
        let temp = store.temp_dir()?;
        let scratch = Folder::open(temp.path())?;
        let mut layers = Vec::new();
        let mut diff_ids = Vec::new();
        for directory in image.layers.iter().rev() {
            let file = scratch.unnamed_file().cannot_at("create a file in", temp.path())?;
            let (diff_id, descriptor) = self.add_layer(&steward, directory, &file)?;
            diff_ids.push(diff_id);
            layers.push(descriptor);
        }
        let config = json!({
            "architecture": Arch::default(),
            "os": "linux",
            "config": image.config(),
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
            // It is optional, but podman builds on no image that lacks an entry for each layer.
            "history": vec![json!({"created_by": "coldroom image save"}); layers.len()],
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MediaType::ImageManifest,
            "config": self.add_json_blob(MediaType::ImageConfig, &config)?,
            "layers": layers,
        });
        Ok((self.add_json_blob(MediaType::ImageManifest, &manifest)?, manifest))
    }

    /// A blob's name and size come before it, so it passes through `scratch`. Gives the digest of
    /// the plain tar, and the descriptor.
    fn add_layer(
        &mut self,
        steward: &Steward,
        directory: &Path,
        mut scratch: &File,
    ) -> Result<(String, Value)> {
        let mut plain = Hashing::new(GzEncoder::new(Hashing::new(scratch), Compression::new(2)));
        write_layer(steward, directory, &mut BufWriter::with_capacity(BUFFER, &mut plain))?;
        let diff_id = digest(plain.hash());
        let finish = || {
            let hash = plain.inner.finish()?.hash();
            let size = scratch.stream_position()?;
            scratch.rewind()?;
            io::Result::Ok((hash, size))
        };
        let (hash, size) = finish().cannot("write a layer in the store")?;
        let content = io::BufReader::with_capacity(BUFFER, scratch);
        Ok((diff_id, self.add_blob(MediaType::ImageLayerGzip, hash, size, content)?))
    }

    fn add_json_blob(&mut self, kind: MediaType, document: &Value) -> Result<Value> {
        let text = document.to_string();
        self.add_blob(kind, Sha256::digest(&text).into(), text.len() as u64, text.as_bytes())
    }

    fn add_blob(
        &mut self,
        kind: MediaType,
        hash: [u8; 32],
        size: u64,
        content: impl Read,
    ) -> Result<Value> {
        if self.blobs.insert(hash) {
            self.add(&format!("blobs/sha256/{}", hex::encode(hash)), size, content)?;
        }
        Ok(json!({"mediaType": kind, "digest": digest(hash), "size": size}))
    }

    fn add_document(&mut self, path: &str, document: &Value) -> Result<()> {
        let text = document.to_string();
        self.add(path, text.len() as u64, text.as_bytes())
    }

    fn add(&mut self, path: &str, size: u64, content: impl Read) -> Result<()> {
        let mut header = Header::new_ustar();
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_size(size);
        self.tar.append_data(&mut header, path, content).cannot("write the archive")
    }
}

fn digest(hash: [u8; 32]) -> String {
    format!("sha256:{}", hex::encode(hash))
}
