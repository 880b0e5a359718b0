//! Finds the caller's toolchains by `policies/toolchains.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::draft::Draft;
use super::host::Trace;
use super::{Access, Kind, Source};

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
        .filter(|folder| !matches!(draft.mount_of(folder).kind, Kind::System | Kind::Link { .. }))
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
                toolchain.add(draft, folder, &format!("the {name} toolchain"));
            }
        }
    }
}

impl Toolchain {
    fn add(&self, draft: &mut Draft, folder: &Path, rule: &str) {
        if let Some(variable) = &self.variable {
            draft.set(variable, folder);
        }
        let Some(whole) = showable(draft, folder) else { return };
        if self.parts.is_empty() {
            return show(draft, &whole, rule);
        }
        if self.private {
            draft.temporary(&whole.real, rule);
            draft.show_links(&whole, rule);
        }
        for part in &self.parts {
            if let Some(part) = showable(draft, &folder.join(part)) {
                show(draft, &part, rule);
            }
        }
        for name in &self.settings {
            if let Ok(mut settings) = Source::read(folder.join(name)).and_then(|s| s.parse()) {
                remove_secrets(&mut settings);
                draft.file(whole.real.join(name), settings.to_string(), rule);
            }
        }
    }
}

/// A toolchain is shown unasked, so never when that would show something private. One that is
/// in the workspace, or reached through it, is the Developer's to change: it grants nothing.
fn showable(draft: &Draft, path: &Path) -> Option<Trace> {
    let trace = Trace::existing(path).ok()?;
    let is_unsafe = trace.real.starts_with(draft.workspace)
        || trace.links.iter().any(|(link, _)| link.starts_with(draft.workspace))
        || draft.host.home_is_in(&trace.real)
        || draft.store_at(&trace.real).is_some();
    (!is_unsafe).then_some(trace)
}

fn show(draft: &mut Draft, trace: &Trace, rule: &str) {
    match draft.mount_of(&trace.real).kind {
        Kind::System | Kind::Bind { .. } => draft.show_links(trace, rule),
        _ => draft.show(trace, Access::Read, rule),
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
