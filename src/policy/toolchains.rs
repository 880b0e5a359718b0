//! Finds the caller's toolchains by `policies/toolchains.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::draft::Draft;
use super::host::ResolvedPath;
use super::{Access, Kind, Mount, Origin, Source};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Toolchain {
    variable: Option<String>,
    default: Option<PathBuf>,
    marker: Option<PathBuf>,
    parts: Vec<PathBuf>,
    private: bool,
    settings: Vec<PathBuf>,
}

pub(super) fn add(draft: &mut Draft) {
    let table: BTreeMap<String, Toolchain> =
        super::built_in(include_str!("../../policies/toolchains.toml"));
    let host = draft.host;
    let prefixes: Vec<PathBuf> = std::env::split_paths(host.var("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute() && folder.ends_with("bin"))
        .filter(|folder| {
            !matches!(draft.mounts.deciding(folder).kind, Kind::System | Kind::Link { .. })
        })
        .filter_map(|folder| folder.parent().map(Path::to_owned))
        .collect();
    for (name, toolchain) in &table {
        let named = toolchain.variable.as_ref().and_then(|variable| host.var(variable));
        let usual = || Some(host.home.as_ref()?.join(toolchain.default.as_ref()?));
        let marked = prefixes.iter().filter(|prefix| {
            toolchain.marker.as_ref().is_some_and(|marker| prefix.join(marker).exists())
        });
        for folder in named.map(PathBuf::from).or_else(usual).iter().chain(marked) {
            if folder.is_absolute() && folder.is_dir() {
                toolchain.add(draft, folder, &Origin::Toolchain(name.clone()));
            }
        }
    }
}

impl Toolchain {
    fn add(&self, draft: &mut Draft, folder: &Path, origin: &Origin) {
        if let Some(variable) = &self.variable {
            draft.set(variable, folder);
        }
        let Some(whole) = draft.scope.safe_to_show(draft.host, folder) else { return };
        if self.parts.is_empty() {
            return show(draft, &whole, origin);
        }
        if self.private {
            draft.temporary(&whole.real, origin.clone());
            draft.show_links(&whole, origin.clone());
        }
        for part in &self.parts {
            if let Some(part) = draft.scope.safe_to_show(draft.host, &folder.join(part)) {
                show(draft, &part, origin);
            }
        }
        for name in &self.settings {
            let Some(file) = draft.scope.safe_to_show(draft.host, &folder.join(name)) else {
                continue;
            };
            if let Ok(mut settings) = Source::read(&file.real).and_then(|source| source.parse()) {
                remove_secrets(&mut settings);
                let copy = Mount::file(whole.real.join(name), settings.to_string(), origin.clone());
                draft.mounts.insert(copy.showing(file.real));
            }
        }
    }
}

fn show(draft: &mut Draft, resolved: &ResolvedPath, origin: &Origin) {
    match draft.mounts.deciding(&resolved.real).kind {
        Kind::System | Kind::Bind { .. } => draft.show_links(resolved, origin.clone()),
        _ => draft.show(resolved, Access::Read, origin.clone()),
    }
}

fn remove_secrets(table: &mut toml::Table) {
    table.retain(|key, value| {
        let key = key.to_lowercase();
        if let toml::Value::Table(inner) = value {
            remove_secrets(inner);
        }
        let has_login = value.as_str().and_then(|url| url.split('/').nth(2));
        !["token", "secret", "password", "credential", "key"].iter().any(|word| key.contains(word))
            && !has_login
                .is_some_and(|authority| authority.contains(':') && authority.contains('@'))
    });
}
