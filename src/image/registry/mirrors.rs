//! Where to look for an image: containers-registries.conf(5), and Docker's `registry-mirrors`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use oci_spec::distribution::Reference;
use serde::Deserialize;
use url::Url;

use crate::error::Context;
use crate::image::auth::{config_home, read_settings, variable};
use crate::store::names_in;
use crate::text::printable;
use crate::{Error, Result};

const SYSTEM_FILE: &str = "/etc/containers/registries.conf";

/// An image at one registry or mirror.
pub(super) struct Place {
    /// As that host knows it. Logins are looked up by this name.
    pub(super) name: Reference,
    /// The `/v2/` of the API.
    pub(super) base: Url,
    /// Whether the user has allowed plain HTTP.
    pub(super) is_insecure: bool,
}

#[derive(Deserialize)]
struct RegistriesConf {
    #[serde(default)]
    registry: Vec<Table>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Table {
    prefix: String,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror_by_digest_only: bool,
    mirror: Vec<Mirror>,
    #[serde(skip)]
    file: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mirror {
    location: String,
    #[serde(default)]
    insecure: bool,
    #[serde(default)]
    pull_from_mirror: Pulls,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Pulls {
    #[default]
    #[serde(alias = "")]
    All,
    DigestOnly,
    TagOnly,
}

#[derive(Deserialize)]
struct DaemonJson {
    #[serde(rename = "registry-mirrors")]
    mirrors: Option<Vec<String>>,
}

/// The mirrors in their order, and then the registry itself.
pub(super) fn places_of(name: &Reference) -> Result<Vec<Place>> {
    let whole = name.whole();
    let tables = tables()?;
    let matching = tables
        .iter()
        .filter_map(|(prefix, table)| Some((prefix.len(), table, rest_after(prefix, &whole)?)));
    if let Some((_, table, rest)) = matching.max_by_key(|(length, ..)| *length) {
        return table.places(name, rest);
    }
    let mut places =
        if name.registry() == "docker.io" { dockers_mirrors(name)? } else { Vec::new() };
    places.push(Place::of(name.clone(), false)?);
    Ok(places)
}

impl Place {
    fn of(name: Reference, is_insecure: bool) -> Result<Self> {
        let base = Url::parse(&format!("https://{}/v2/", name.resolve_registry()));
        Ok(Self { base: base.cannot("use the registry's name")?, name, is_insecure })
    }
}

impl Table {
    /// `rest` is what follows the prefix in the image's name.
    fn places(&self, name: &Reference, rest: &str) -> Result<Vec<Place>> {
        if self.blocked {
            return Err(Error::refused(format!("{} blocks {name}", printable(&self.file))));
        }
        let at = |location: &str, is_insecure| {
            if location.is_empty() {
                return Place::of(name.clone(), is_insecure);
            }
            let moved =
                format!("{}{rest}", location.trim_end_matches('/')).parse().map_err(|_| {
                    let location = printable(location);
                    let file = printable(&self.file);
                    Error::invalid(format!(
                        "the location `{location}` in {file} gives no image's name"
                    ))
                    .with_help("write HOST[:PORT][/PATH], with no https://")
                })?;
            Place::of(moved, is_insecure)
        };
        let is_pinned = name.digest().is_some();
        let usable = self.mirror.iter().filter(|mirror| match mirror.pull_from_mirror {
            Pulls::All => is_pinned || !self.mirror_by_digest_only,
            Pulls::DigestOnly => is_pinned,
            Pulls::TagOnly => !is_pinned,
        });
        let mirrors = usable.map(|mirror| at(&mirror.location, mirror.insecure));
        mirrors.chain([at(&self.location, self.insecure)]).collect()
    }
}

/// What is left of an image's whole name, if `prefix` covers it.
fn rest_after<'a>(prefix: &str, whole: &'a str) -> Option<&'a str> {
    if let Some(domain) = prefix.strip_prefix('*') {
        let (host, rest) = whole.split_at(whole.find('/')?);
        return host.ends_with(domain).then_some(rest);
    }
    let rest = whole.strip_prefix(prefix)?;
    // After a bare host, a colon starts the port of another registry.
    let separators = if prefix.contains('/') { "/:@" } else { "/" };
    rest.chars().next().is_none_or(|next| separators.contains(next)).then_some(rest)
}

/// By prefix. A later file's table replaces an earlier one's.
fn tables() -> Result<BTreeMap<String, Table>> {
    let own = config_home().map(|directory| directory.join("containers/registries.conf"));
    let named = variable("CONTAINERS_REGISTRIES_CONF");
    let main = named.or_else(|| own.clone().filter(|file| file.exists()));
    let mut files = vec![main.clone().unwrap_or_else(|| SYSTEM_FILE.into())];
    if main.is_none() {
        files.extend(drop_ins(SYSTEM_FILE.as_ref()));
    }
    files.extend(own.iter().flat_map(|file| drop_ins(file)));

    let mut tables = BTreeMap::new();
    for file in files {
        let Some(text) = read_settings(&file)? else { continue };
        let parsed: RegistriesConf = toml::from_str(&text).cannot_at("read", &file)?;
        for table in parsed.registry {
            let prefix = if table.prefix.is_empty() { &table.location } else { &table.prefix };
            let prefix = prefix.trim_end_matches('/').to_owned();
            tables.insert(prefix, Table { file: file.clone(), ..table });
        }
    }
    Ok(tables)
}

fn drop_ins(file: &Path) -> Vec<PathBuf> {
    let directory = file.with_extension("conf.d");
    let names = names_in(&directory).unwrap_or_default().into_iter();
    names.filter(|name| name.ends_with(".conf")).map(|name| directory.join(name)).collect()
}

/// Those of rootless Docker, or else of the system's.
fn dockers_mirrors(name: &Reference) -> Result<Vec<Place>> {
    let own = config_home().map(|directory| directory.join("docker/daemon.json"));
    let file = own.filter(|file| file.exists()).unwrap_or_else(|| "/etc/docker/daemon.json".into());
    let Some(text) = read_settings(&file)? else { return Ok(Vec::new()) };
    let parsed: DaemonJson = serde_json::from_str(&text).cannot_at("read", &file)?;
    let places = parsed.mirrors.into_iter().flatten().map(|mirror| {
        dockers_mirror(&mirror, name).ok_or_else(|| {
            Error::invalid(format!("a mirror in {} is not a bare URL", printable(&file)))
                .with_help("write https://HOST[:PORT][/PATH], and log in to it as to any registry")
        })
    });
    places.collect()
}

fn dockers_mirror(mirror: &str, name: &Reference) -> Option<Place> {
    let base = Url::parse(&format!("{}/v2/", mirror.trim().trim_end_matches('/'))).ok()?;
    if !matches!(base.scheme(), "http" | "https") || base.authority().contains('@') {
        return None;
    }
    let host = base.authority().to_owned();
    let repository = name.repository().to_owned();
    let name = match name.digest() {
        Some(digest) => Reference::with_digest(host, repository, digest.into()),
        None => Reference::with_tag(host, repository, name.tag().unwrap_or("latest").into()),
    };
    Some(Place { name, is_insecure: base.scheme() == "http", base })
}
