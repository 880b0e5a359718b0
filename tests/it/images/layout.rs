//! Makes layers and OCI layouts by hand, so that they can hold what no tool would write.

use std::io::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::world::World;

pub const HERE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn header(kind: EntryType, path: &str, mode: u32, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_mtime(1_000_000);
    header.set_cksum();
    header
}

/// A tar of members written `folder/`, `file`, `link -> target` or `twin = file`, each with an
/// optional ` #mode` and then an optional ` @id`, its user and group. A file holds its own path.
pub fn layer(members: &[&str]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for member in members {
        let (member, owner) = member.split_once(" @").unwrap_or((member, "0"));
        let (member, mode) = member.split_once(" #").unwrap_or((member, "755"));
        let (kind, path, target) = match member.split(' ').collect::<Vec<_>>()[..] {
            [path, "->", target] => (EntryType::Symlink, path, target),
            [path, "=", target] => (EntryType::Link, path, target),
            _ if member.ends_with('/') => (EntryType::Directory, member, ""),
            _ => (EntryType::Regular, member, ""),
        };
        let content = if kind.is_file() { path } else { "" };
        let mode = u32::from_str_radix(mode, 8).unwrap();
        let mut header = header(kind, path, mode, content.len() as u64);
        header.set_uid(owner.parse().unwrap());
        header.set_gid(owner.parse().unwrap());
        header.set_link_name_literal(target).unwrap();
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// The layout in `../oci`.
pub struct Layout<'a>(pub &'a World);

impl Layout<'_> {
    pub const REFERENCE: &'static str = "oci:../oci:v1";

    pub fn path(descriptor: &Value) -> String {
        format!("../oci/blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))
    }

    pub fn blob(&self, kind: &str, bytes: impl AsRef<[u8]>) -> Value {
        let kind = format!("application/vnd.oci.image.{kind}");
        let size = bytes.as_ref().len();
        let descriptor = json!({"mediaType": kind, "digest": digest(&bytes), "size": size});
        self.0.write(Self::path(&descriptor), bytes);
        descriptor
    }

    /// A manifest for layers given as their blob and the digest of their tar.
    pub fn manifest(&self, architecture: &str, layers: &[(Value, String)]) -> Value {
        let (blobs, contents): (Vec<_>, Vec<_>) = layers.iter().cloned().unzip();
        let config = json!({
            "os": "linux", "architecture": architecture,
            "config": {"Env": ["GREETING=a=b"], "WorkingDir": "/srv"},
            "rootfs": {"type": "layers", "diff_ids": contents},
        });
        let config = self.blob("config.v1+json", config.to_string());
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": blobs});
        let mut descriptor = self.blob("manifest.v1+json", manifest.to_string());
        descriptor["platform"] = json!({"os": "linux", "architecture": architecture});
        descriptor
    }

    pub fn gzipped(&self, tar: &[u8]) -> (Value, String) {
        (self.blob("layer.v1.tar+gzip", gzip(tar)), digest(tar))
    }

    /// Makes [`Self::REFERENCE`] stand for a manifest or an index.
    pub fn tag(&self, mut descriptor: Value) -> Value {
        descriptor["annotations"] = json!({"org.opencontainers.image.ref.name": "v1"});
        let index = json!({"schemaVersion": 2, "manifests": [descriptor]});
        self.0.write("../oci/index.json", index.to_string());
        self.0.write("../oci/oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#);
        descriptor
    }

    pub fn image(&self, layers: &[&[&str]]) -> Value {
        self.image_of(&layers.iter().map(|members| layer(members)).collect::<Vec<_>>())
    }

    pub fn image_of(&self, tars: &[Vec<u8>]) -> Value {
        let layers: Vec<_> = tars.iter().map(|tar| self.gzipped(tar)).collect();
        self.tag(self.manifest(HERE, &layers))
    }
}
