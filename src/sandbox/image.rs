//! An image, opened to be one sandbox's root.

use crate::Result;
use crate::policy::ImageRoot;
use crate::store::Store;

pub(super) struct OpenImage {
    pub(super) root: ImageRoot,
    #[cfg(feature = "images")]
    pub(super) image: crate::image::Image,
}

impl OpenImage {
    #[cfg(feature = "images")]
    pub(super) fn new(store: &Store, reference: &str) -> Result<Self> {
        let image = crate::image::open(store, reference)?;
        let details = &image.details;
        let root = ImageRoot {
            digest: details.digest.clone(),
            layers: image.layers.clone(),
            is_legacy: image.is_legacy(),
            user: image.config().user().clone().filter(|user| !user.is_empty()),
            source: crate::image::local_path(reference),
            env: details.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            folder: details.working_dir.as_ref().map(Into::into),
            users: image.read("/etc/passwd"),
            groups: image.read("/etc/group"),
        };
        Ok(Self { root, image })
    }

    #[cfg(not(feature = "images"))]
    pub(super) fn new(_: &Store, _: &str) -> Result<Self> {
        Err(crate::Error::unsupported("this build of Coldroom cannot use an image")
            .with_help("turn on the `images` feature of the coldroom crate"))
    }
}
