//! From an index to this platform's manifest, and from that to a root folder.

use std::io::{self, Read};
use std::path::Path;

use oci_spec::image::{
    Arch, Config, Descriptor, ImageConfiguration, ImageIndex, ImageManifest, Os,
};

use super::blob::{Blob, Hashed, Source, parse};
use super::layer::Unpacker;
use crate::audit::digest;
use crate::error::Context;
use crate::store::{Progress, Store, corrupt, tarball};
use crate::{Error, Result};

const MAX_NESTING: usize = 4;
const MAX_LAYERS: usize = 256;
const MAX_GIB: u64 = 32;
/// Real layers grow about threefold, and a small one may be mostly padding or zeros.
const MAX_GROWTH: u64 = 200;
const GROWTH_FREE_MIB: u64 = 256;

/// The parts of an image, and where to get them.
pub(super) struct Recipe {
    pub(super) digest: String,
    pub(super) config: Blob,
    pub(super) layers: Vec<Blob>,
    pub(super) source: Box<dyn Source>,
}

impl Recipe {
    /// Follows indexes from `document`, which has been checked, down to a manifest.
    pub(super) fn resolve(source: Box<dyn Source>, mut document: Vec<u8>) -> Result<Self> {
        for _ in 0..=MAX_NESTING {
            let fields: serde_json::Value = parse(&document, "the manifest")?;
            if fields.get("manifests").is_none() {
                let manifest: ImageManifest = parse(&document, "the manifest")?;
                let layers = manifest.layers().iter().map(Blob::of).collect::<Result<_>>()?;
                let config = Blob::of(manifest.config())?;
                return Ok(Self { digest: digest(&document), config, layers, source });
            }
            let index: ImageIndex = parse(&document, "the index")?;
            let blob = Blob::of(for_this_platform(index.manifests())?)?;
            document = blob.read(source.open_manifest(&blob)?)?;
        }
        Err(Error::invalid(format!("the image's indexes nest more than {MAX_NESTING} deep")))
    }

    /// Fills the empty folder `root`. Gives the image's settings and the bytes of its files.
    pub(super) fn unpack(&self, store: &Store, root: &Path) -> Result<(Config, u64)> {
        let config = self.config.read(self.source.open(&self.config)?)?;
        let config: ImageConfiguration = parse(&config, "the image's configuration")?;
        if !runs_here(config.os(), config.architecture()) {
            return Err(other_platform([format!("{}/{}", config.os(), config.architecture())]));
        }
        let contents = config.rootfs().diff_ids();
        if contents.len() != self.layers.len() {
            return Err(corrupt("the image's manifest and configuration list different layers"));
        }
        let size = self.layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size));
        if self.layers.len() > MAX_LAYERS || size > MAX_GIB << 30 {
            let limits = format!("{MAX_LAYERS} layers and {MAX_GIB} GiB");
            return Err(Error::invalid(format!("an image may have at most {limits}")));
        }
        let mut unpacker = Unpacker::new(root)?;
        let progress = store.progress("unpacking", size);
        for (layer, content) in self.layers.iter().zip(contents) {
            let source = self.source.open(layer)?.take(layer.size + 1);
            let mut stream = Hashed::new(ProgressReader(source, &progress));
            let limit = SizeLimit::after(unpacker.bytes(), layer.size);
            let applied = apply(&mut unpacker, &mut stream, limit, content);
            // First, because a wrong blob is the true cause of whatever else went wrong.
            layer.check(stream)?;
            applied?;
        }
        Ok((config.config().clone().unwrap_or_default(), unpacker.finish()?))
    }
}

fn apply(
    unpacker: &mut Unpacker,
    stream: impl Read,
    limit: SizeLimit,
    expected: &str,
) -> Result<()> {
    let mut content = Hashed::new(tarball::decompressed(stream)?.take(limit.0 + 1));
    let mut declared: u64 = 0;
    unpacker.begin_layer();
    tarball::each(&mut content, |path, member| {
        // By the header, so that a bomb is refused before it is written, and holes count too.
        declared = declared.saturating_add(member.size());
        limit.admit(declared)?;
        unpacker.add(&path, member)
    })?;
    let (found, length) = content.finish().cannot("read the layer")?;
    limit.admit(length)?;
    if found != expected {
        return Err(corrupt(format!("the layer {expected} unpacks to the wrong digest, {found}")));
    }
    Ok(())
}

/// How many bytes something compressed may grow to.
#[derive(Clone, Copy)]
pub(super) struct SizeLimit(pub(super) u64);

impl SizeLimit {
    pub(super) fn after(used: u64, compressed: u64) -> Self {
        let grown = compressed.saturating_mul(MAX_GROWTH).saturating_add(GROWTH_FREE_MIB << 20);
        Self(grown.min((MAX_GIB << 30).saturating_sub(used)))
    }

    pub(super) fn admit(self, bytes: u64) -> Result<()> {
        if bytes <= self.0 {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the image unpacks past the limit: a layer may grow to {GROWTH_FREE_MIB} MiB plus \
             {MAX_GROWTH} times its compressed size, and an image to {MAX_GIB} GiB"
        )))
    }
}

/// The entry of an index that runs here. Of several variants, the plainest runs on every CPU.
pub(super) fn for_this_platform(entries: &[Descriptor]) -> Result<&Descriptor> {
    let fitting = entries.iter().filter(|entry| {
        entry.platform().as_ref().is_none_or(|it| runs_here(it.os(), it.architecture()))
    });
    let variant = |entry: &Descriptor| entry.platform().as_ref().map(|it| it.variant().clone());
    fitting.min_by_key(|entry| (entry.platform().is_none(), variant(entry))).ok_or_else(|| {
        let platforms = entries.iter().flat_map(Descriptor::platform);
        other_platform(platforms.map(|it| format!("{}/{}", it.os(), it.architecture())))
    })
}

fn runs_here(os: &Os, architecture: &Arch) -> bool {
    *os == Os::Linux && *architecture == Arch::default()
}

fn other_platform(offered: impl IntoIterator<Item = String>) -> Error {
    let offered = offered.into_iter().take(20).collect::<Vec<_>>().join(", ");
    Error::unsupported(format!(
        "the image is not for linux/{}; it has [{offered}]",
        Arch::default()
    ))
}

struct ProgressReader<'a, R>(R, &'a Progress);

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.advance(count))
    }
}
