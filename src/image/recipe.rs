//! From an index to this platform's manifest, and from that to its configuration.

use oci_spec::image::{Arch, Descriptor, ImageConfiguration, ImageIndex, ImageManifest, Os};
use serde::Deserialize;

use super::Config;
use super::blob::{Blob, Source, parse};
use super::limits::MAX_GIB;
use crate::audit::digest;
use crate::store::corrupt;
use crate::{Error, Result};

const MAX_NESTING: usize = 4;
const MAX_LAYERS: usize = 256;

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

    /// The image's settings, and the digest of each layer's tar.
    pub(super) fn configuration(&self) -> Result<(Config, Vec<String>)> {
        #[derive(Deserialize)]
        struct Settings {
            config: Option<Config>,
        }
        let document = self.config.read(self.source.open(&self.config)?)?;
        let config: ImageConfiguration = parse(&document, "the image's configuration")?;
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
        let settings: Settings = parse(&document, "the image's configuration")?;
        Ok((settings.config.unwrap_or_default(), contents.clone()))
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
