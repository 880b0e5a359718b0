//! A final blueprint, with a hold on everything in the store that it mounts.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use super::Purpose;
use super::caches::{CacheUser, Caches};
use super::image::OpenImage;
use crate::Result;
use crate::policy::host::Host;
use crate::policy::{Blueprint, Origin, Project, Resources, RunSpec, Scope, variables};
use crate::store::{CandidateId, Store};

#[derive(Clone)]
pub(crate) struct PreparedSandbox {
    pub(crate) blueprint: Arc<Blueprint>,
    caches: Arc<Caches>,
    hints: Vec<String>,
    /// This keeps `image rm` away.
    image: Option<Arc<OpenImage>>,
    scope: Arc<Scope>,
    spec: Arc<RunSpec>,
}

impl PreparedSandbox {
    pub(crate) fn new(spec: &RunSpec, purpose: Purpose) -> Result<Self> {
        let RunSpec { role, workspace, project, store, policy, .. } = spec;
        // The first is the one in use.
        let mut stores = Vec::from_iter(store.clone());
        stores.extend(Store::default_dir().ok().filter(|usual| store.as_ref() != Some(usual)));
        if policy.force {
            // A store that came into being later, in a forced HOME, could not be hidden.
            stores.iter().try_for_each(|store| Store::open(store).map(drop))?;
        }
        let host = &Host::current();
        let scope = &Arc::new(Scope::new(workspace, &stores, policy)?);

        let mut image = None;
        if let Some(reference) = &policy.image {
            let store = stores.first().cloned().map_or_else(Store::default_dir, Ok)?;
            image = Some(Arc::new(OpenImage::new(&Store::open(store)?, reference)?));
        }
        let user = CacheUser { host, scope, role: *role, policy, purpose };
        let has_project =
            matches!(project, Project::Live | Project::Frozen(_)) && scope.is_project(host, policy);
        let caches = match scope.stores.first() {
            Some(store) if has_project => Caches::of_project(&user, store)?,
            _ => Caches::without_project(&user),
        };

        let mut blueprint = spec.resolve(&Resources {
            host,
            scope,
            image: image.as_ref().map(|image| &image.root),
            caches: &caches.open,
            unadopted: &super::guard::unadopted::read(scope),
            warnings: &caches.warnings,
        })?;
        super::observer::fit_audit_to_host(&mut blueprint, policy)?;
        let mut hints = caches.hints.clone();
        if image.is_none() {
            hints.extend(variables::hint(host, &blueprint.env));
        }
        Ok(Self {
            blueprint: Arc::new(blueprint),
            hints,
            caches: Arc::new(caches),
            image,
            scope: Arc::clone(scope),
            spec: Arc::new(spec.clone()),
        })
    }

    /// What this was resolved from, for [`Self::resolve_again`].
    pub(super) fn spec(&self) -> Result<RunSpec> {
        self.spec.anchored(&self.scope.workspace)
    }

    /// The blueprint that `spec` would have now, with this one's image and caches.
    pub(super) fn resolve_again(&self, spec: &RunSpec) -> Result<Blueprint> {
        spec.resolve(&Resources {
            host: &Host::current(),
            scope: &self.scope,
            image: self.image.as_ref().map(|image| &image.root),
            caches: &self.caches.open,
            unadopted: &super::guard::unadopted::read(&self.scope),
            warnings: &self.caches.warnings,
        })
    }

    /// For each read-only cache that is in view, the hash of what the Developer added to it.
    pub(super) fn cache_hashes(&self) -> BTreeMap<String, CandidateId> {
        let mounted = self.mounts.iter().filter_map(|mount| match &mount.origin {
            Origin::Cache(name) => Some((name.clone(), *self.caches.hashes.get(name)?)),
            _ => None,
        });
        mounted.collect()
    }

    /// The image that the root is made of.
    #[cfg(feature = "images")]
    pub(crate) fn image(&self) -> Option<&crate::image::Image> {
        self.image.as_ref().map(|open| &open.image)
    }

    /// What to tell the user if the command fails.
    pub(super) fn hints(&self) -> &[String] {
        &self.hints
    }
}

impl Deref for PreparedSandbox {
    type Target = Blueprint;

    fn deref(&self) -> &Blueprint {
        &self.blueprint
    }
}
