//! Where TypeScript and bundlers write.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::hoh::init::proposal::{Proposal, is_data};
use crate::hoh::init::tree::{Tree, extension, file_name, inside, join, literal, parent, stem};

/// A chain of `extends` is followed this far.
const DEEPEST: usize = 8;

/// Leaves out what a build writes, and says whether there is any such thing.
pub(super) fn exclude(tree: &Tree, runs_tsc: bool, has_build: bool, to: &mut Proposal) -> bool {
    let mut directories = BTreeSet::new();
    let mut found = false;
    for file in tree.files.iter().filter(|file| !is_data(file)) {
        let name = file_name(file);
        if name.starts_with("tsconfig") && name.ends_with(".json") {
            let is_set = |key| option(tree, file, key).is_some_and(|(value, _)| value == true);
            if is_set("noEmit") {
                continue;
            }
            let directory = |key| {
                let (value, from) = option(tree, file, key)?;
                inside(parent(&from), value.as_str()?)
            };
            directories.extend(directory("declarationDir"));
            match directory("outDir").filter(|path| path != parent(file)) {
                Some(path) => _ = directories.insert(path),
                None if is_set("emitDeclarationOnly") => {
                    exclude_declarations(tree, parent(file), to)
                }
                None if name == "tsconfig.json" => {
                    found |= exclude_beside_source(tree, parent(file), runs_tsc, to);
                }
                None => {}
            }
        } else if name == "package.json" && has_build {
            directories.extend(published(tree, file));
        }
    }
    for directory in directories.iter().filter(|path| !path.is_empty()) {
        found |= exclude_directory(tree, directory, to);
    }
    found
}

fn exclude_directory(tree: &Tree, directory: &str, proposal: &mut Proposal) -> bool {
    let is_ignored = tree.is_ignored(directory);
    if !is_ignored && tree.beneath(directory).any(|file| is_typescript(file)) {
        return false;
    }
    proposal.exclude_path(directory);
    if !is_ignored && file_name(directory) != "dist" {
        // Such a directory may hold code that was written by hand too.
        let sources = tree.files.iter().filter(|file| {
            let is_script = is_typescript(file) || matches!(extension(file), "js" | "jsx" | "json");
            is_script && !file.starts_with(&join(directory, ""))
        });
        let names: BTreeSet<&str> =
            sources.flat_map(|file| endings(without_extensions(file))).collect();
        let is_made = |file: &&String| {
            let name = without_extensions(&file[directory.len() + 1..]);
            let in_format = ["cjs/", "esm/", "es/", "types/"].map(|it| name.strip_prefix(it));
            in_format.into_iter().flatten().chain([name]).any(|name| names.contains(name))
                || matches!(extension(file), "map" | "tsbuildinfo")
                || tree.has(&format!("{file}.map"))
        };
        proposal.include.extend(tree.beneath(directory).filter(|file| !is_made(file)).cloned());
    }
    true
}

fn without_extensions(file: &str) -> &str {
    &file[..file.len() - file_name(file).len() + stem(file).len()]
}

/// `a/b/c`, `b/c` and `c`.
fn endings(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.split_once('/')?.1))
}

/// Without an `outDir`, `a.ts` gives `a.js`.
fn exclude_beside_source(tree: &Tree, directory: &str, runs_tsc: bool, to: &mut Proposal) -> bool {
    let sources = tree.beneath(directory).filter(|file| is_typescript(file) && !is_data(file));
    let outputs = Vec::from_iter(sources.filter_map(|file| {
        let (base, kind) = file.rsplit_once('.')?;
        let prefix = kind.trim_end_matches('x').trim_end_matches("ts");
        Some((base, format!("{prefix}js")))
    }));
    let is_sole_config = !tree.beneath(directory).any(|file| {
        let name = file_name(file);
        name.starts_with("tsconfig") && *file != join(directory, "tsconfig.json")
    });
    let is_built = outputs.iter().any(|(base, kind)| tree.has(&format!("{base}.{kind}")));
    let emits = runs_tsc && is_sole_config || is_built;
    if emits {
        for (base, kind) in &outputs {
            let types = kind.replace("js", "ts");
            to.exclude.insert(format!("{}.{{{kind},{kind}.map,d.{types}}}", literal(base)));
        }
    }
    emits && !outputs.is_empty()
}

fn exclude_declarations(tree: &Tree, directory: &str, proposal: &mut Proposal) {
    for source in tree.beneath(directory).filter(|file| is_typescript(file) && !is_data(file)) {
        if let Some(base) = source.strip_suffix(".ts").or(source.strip_suffix(".tsx")) {
            proposal.exclude_path(&format!("{base}.d.ts"));
        }
    }
}

fn is_typescript(file: &str) -> bool {
    matches!(extension(file), "ts" | "tsx" | "mts" | "cts") && !file_name(file).contains(".d.")
}

/// The directories of a package's entry points, if they are plainly build output.
fn published(tree: &Tree, manifest: &str) -> Vec<String> {
    let package: Value = serde_json::from_str(&tree.text(manifest)).unwrap_or_default();
    let mut pending = Vec::from(["main", "module", "bin", "exports"].map(|key| &package[key]));
    let mut directories = Vec::new();
    while let Some(value) = pending.pop() {
        pending.extend(value.as_object().into_iter().flat_map(|map| map.values()));
        let entry = value.as_str().and_then(|path| inside("", path)).unwrap_or_default();
        if let Some((top, _)) = entry.split_once('/') {
            let directory = join(parent(manifest), top);
            let has_source = tree.has_directory(&join(parent(manifest), "src"));
            if tree.is_ignored(&directory) || top == "dist" && has_source {
                directories.push(directory);
            }
        }
    }
    directories
}

/// One of `compilerOptions`, with the file that sets it.
fn option(tree: &Tree, file: &str, key: &str) -> Option<(Value, String)> {
    let mut file = file.to_owned();
    for _ in 0..DEEPEST {
        let config: Value = serde_json::from_str(&plain_json(&tree.text(&file))).ok()?;
        if let Some(value) = config["compilerOptions"].get(key) {
            return Some((value.clone(), file));
        }
        let bases = &config["extends"];
        let base = bases.as_array().and_then(|list| list.last()).unwrap_or(bases).as_str()?;
        file = inside(parent(&file), base)?;
        if !tree.has(&file) {
            file += ".json";
        }
    }
    None
}

/// Without the comments and trailing commas that a tsconfig may have.
fn plain_json(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        let mut length = next.len_utf8();
        if next == '"' {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            let Some(Ok(_)) = strings.next() else { break };
            length = strings.byte_offset();
            plain += &rest[..length];
        } else if rest.starts_with("//") {
            length = rest.find('\n').unwrap_or(rest.len());
        } else if rest.starts_with("/*") {
            length = rest.find("*/").map_or(rest.len(), |end| end + 2);
        } else {
            if matches!(next, '}' | ']') {
                plain.truncate(plain.trim_end().trim_end_matches(',').len());
            }
            plain.push(next);
        }
        rest = &rest[length..];
    }
    plain
}
