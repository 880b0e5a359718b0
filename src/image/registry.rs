//! The pull side of the OCI distribution protocol.

mod download;
mod endpoint;
mod mirrors;
mod retry;
mod visit;

use std::io::Read;
use std::sync::Arc;

use oci_spec::distribution::Reference;

use self::download::Download;
use self::endpoint::Endpoint;
use self::retry::{Fault, Tries};
pub(crate) use self::visit::Visit;
use super::blob::{Blob, Source};
use super::recipe::Recipe;
use crate::Result;
use crate::audit::digest;
use crate::store::corrupt;

pub(super) fn recipe(name: &Reference, visit: Visit) -> Result<Recipe> {
    let places = mirrors::places_of(name)?;
    let visit = Arc::new(visit);
    let endpoints = places.into_iter().map(|place| Endpoint::new(place, Arc::clone(&visit)));
    let mut endpoints = endpoints.collect::<Result<Vec<_>>>()?;
    let mut tries = Tries::new(&endpoints);
    let manifest = tries.run(top_manifest)?;
    endpoints.drain(..tries.passed_over());
    Recipe::resolve(Box::new(Registry { endpoints }), manifest)
}

/// The index or manifest that the image's name stands for.
fn top_manifest(endpoint: &Endpoint) -> Result<Vec<u8>, Fault> {
    let name = &endpoint.place.name;
    let answer = endpoint.get("manifests", name.digest().or(name.tag()).unwrap_or("latest"), 0)?;
    let stated = answer.headers().get("docker-content-digest").and_then(|it| it.to_str().ok());
    let expected =
        name.digest().or(stated.filter(|it| it.starts_with("sha256:"))).map(str::to_owned);
    let manifest = endpoint.document(answer, "the manifest")?;
    let found = digest(&manifest);
    if let Some(expected) = expected.filter(|expected| *expected != found) {
        let message = format!("the manifest {expected} has the wrong digest, {found}");
        return Err(corrupt(message).into());
    }
    Ok(manifest)
}

struct Registry {
    /// The one that had the manifest, and then those to fall back on.
    endpoints: Vec<Endpoint>,
}

impl Source for Registry {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(Download::start(&self.endpoints, blob)?))
    }

    fn open_manifest(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        let digest = blob.digest.as_deref().unwrap_or_default();
        let manifest = Tries::new(&self.endpoints).run(|endpoint| {
            endpoint.document(endpoint.get("manifests", digest, 0)?, "the manifest")
        })?;
        Ok(Box::new(std::io::Cursor::new(manifest)))
    }
}
