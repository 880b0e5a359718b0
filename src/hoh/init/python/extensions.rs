//! Compiled extension modules: the old ones are left out, and a build makes new ones.

use super::environment::Environment;
use super::package::Package;
use crate::hoh::init::proposal::{IN_A_COPY, Proposal, is_data};
use crate::hoh::init::tree::{Tree, extension, file_name, join, parent, quoted, stem};
use crate::policy::HOME;

pub(super) enum Builder {
    Setuptools,
    /// A backend, by its module, that can make only a whole wheel.
    Wheel(String),
}

const WHEEL_BACKENDS: [&str; 3] = ["maturin", "scikit_build_core.build", "mesonpy"];

impl Builder {
    /// `None` if the package compiles nothing.
    pub(super) fn of(tree: &Tree, package: &Package) -> Option<Self> {
        let is_module = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
        let backend = package.text("build-system.build-backend").filter(is_module);
        let words = ["ext_modules", "rust_extensions", "cffi_modules"];
        let tables = ["tool.setuptools.ext-modules", "tool.setuptools-rust.ext-modules"];
        let is_declared = words.iter().any(|word| package.setup.contains(word))
            || tables.iter().any(|key| package.get(key).is_some());
        let mut files = tree.files.iter().filter(|file| !is_data(file));
        let shows_in_files = files.any(|file| {
            let has_source =
                |kind: &&str| tree.has(&join(parent(file), &format!("{}.{kind}", stem(file))));
            extension(file) == "pyx" || is_tagged(file) && ["c", "cpp", "py"].iter().any(has_source)
        });
        match backend.filter(|backend| !backend.starts_with("setuptools.")) {
            Some(backend) if WHEEL_BACKENDS.contains(&backend) || shows_in_files => {
                Some(Self::Wheel(backend.into()))
            }
            _ => (is_declared || shows_in_files).then_some(Self::Setuptools),
        }
    }

    pub(super) fn propose(
        &self,
        tree: &Tree,
        package: &Package,
        environment: Option<&Environment>,
        proposal: &mut Proposal,
    ) {
        let python = environment.map_or("python3".into(), |it| it.python(""));
        let is_named = |file: &str| {
            let ends = ['"', '\''].map(|quote| format!("{}{quote}", stem(file)));
            ends.iter().any(|end| package.setup.contains(end))
        };
        proposal.exclude_compiled(tree, tree.own_globs("*.so"), |file| {
            is_tagged(file) || is_named(file)
        });
        exclude_cython_output(tree, proposal);
        proposal.exclude.extend(["/build/lib.*", "/build/temp.*"].map(String::from));

        let mut command = String::new();
        if tree.files.iter().any(|file| file_name(file) == "Cargo.toml") {
            command += "CARGO_NET_OFFLINE=true ";
        }
        let module = match self {
            Self::Setuptools => {
                // Whoever built a module under its plain name may load it by that name.
                let mut modules = tree.files.iter().filter(|file| extension(file) == "so");
                if modules.any(|file| !is_tagged(file) && is_named(file)) {
                    command += "SETUPTOOLS_EXT_SUFFIX=.so ";
                }
                let setup = if tree.has("setup.py") {
                    "setup.py"
                } else {
                    "-c 'import setuptools; setuptools.setup()'"
                };
                command +=
                    &format!("{python} {setup} build_ext --inplace --force -b ~/lib -t ~/temp");
                Some("setuptools")
            }
            Self::Wheel(backend) => {
                if let Some(environment) = environment {
                    let from = if environment.path.starts_with('/') { "" } else { "\"$PWD\"/" };
                    command += &format!("PATH={from}{}/bin:$PATH ", quoted(&environment.path));
                }
                let own_backend =
                    package.get("build-system.backend-path").and_then(|it| it.get(0)?.as_str());
                if let Some(directory) = own_backend {
                    command += &format!("PYTHONPATH={} ", quoted(directory));
                }
                let root = quoted(&format!("./{}", package.import_root(tree)));
                // What the wheel has and the tree lacks is what was compiled or generated.
                command = format!(
                    "({IN_A_COPY} {command}{python} -c 'import {backend} as b; b.build_wheel(\"{HOME}\")') \
                     && {python} -m zipfile -e ~/*.whl ~/wheel \
                     && tar -cC ~/wheel . | tar -xC {root} --skip-old-files"
                );
                own_backend.is_none().then(|| stem(backend))
            }
        };
        proposal.build.push(command);
        if let Some((environment, module)) = environment.zip(module)
            && environment.lacks(module)
        {
            let path = &environment.path;
            proposal.warnings.push(format!("`build` needs {module}: install it in {path}"));
        }
    }
}

/// Whether the name is one that only a build for Python gives.
fn is_tagged(file: &str) -> bool {
    [".cpython-", ".abi3.", ".pypy"].iter().any(|tag| file_name(file).contains(tag))
}

/// Cython takes C that is as old as its source for fresh.
fn exclude_cython_output(tree: &Tree, proposal: &mut Proposal) {
    for source in &tree.files {
        let Some((base, kind @ ("pyx" | "py"))) = source.rsplit_once('.') else { continue };
        for output in [format!("{base}.c"), format!("{base}.cpp")] {
            let is_generated = if tree.has(&output) {
                tree.text(&output).starts_with("/* Generated by Cython")
            } else {
                kind == "pyx"
            };
            if is_generated {
                proposal.exclude_path(&output);
            }
        }
    }
}
