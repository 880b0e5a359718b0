//! Python projects.

mod environment;
mod extensions;
mod package;
mod runner;

use self::environment::Environment;
use self::extensions::Builder;
use self::package::Package;
use self::runner::Runner;
use super::proposal::Proposal;
use super::tree::{Tree, literal, quoted};
use crate::policy::Blueprint;

const MARKERS: [&str; 8] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "pytest.ini",
    "tox.ini",
    "requirements.txt",
    "conftest.py",
    "Pipfile",
];

pub(super) fn has_extension(tree: &Tree) -> bool {
    Builder::of(tree, &Package::read(tree)).is_some()
}

/// `view` is a sandbox with no grants.
pub(super) fn propose(tree: &Tree, view: &Blueprint, proposal: &mut Proposal) {
    let is_python = MARKERS.iter().any(|marker| tree.has(marker))
        || runner::django_script(tree).is_some()
        || !tree.environments.is_empty() && runner::test_files(tree).next().is_some();
    if !is_python {
        return;
    }
    let package = Package::read(tree);
    let builder = Builder::of(tree, &package);
    let environment = Environment::find(tree, &view.workspace, proposal);
    proposal.exclude.extend(["*.pyc", ".coverage"].map(String::from));
    if let Some(environment) = &environment {
        environment.grant(view, proposal);
        let name = package.name().or(environment.installed_from(&view.workspace));
        exclude_installed_copy(
            tree,
            environment,
            name.unwrap_or_default(),
            builder.as_ref(),
            proposal,
        );
    }
    if let Some(builder) = builder {
        builder.propose(tree, &package, environment.as_ref(), proposal);
    }

    let Runner { directory, variables, arguments } =
        Runner::of(tree, environment.as_ref(), proposal);
    if runner::test_files(tree).next().is_none() {
        proposal.warnings.push("no Python test was found, so its check shows nothing yet".into());
    }
    let root = package.import_root(tree);
    let mut words = Vec::new();
    if !directory.is_empty() {
        words.push(format!("cd {} &&", quoted(&format!("./{directory}"))));
    } else if !root.is_empty() {
        // It comes before any installed copy, and before an editable install of another checkout.
        words.push(format!("PYTHONPATH=$PWD/{}", quoted(&root)));
    }
    words.extend(variables);
    words.push(environment.map_or("python3".into(), |it| it.python(&directory)));
    words.push(arguments);
    proposal.check("python", words.join(" "));
}

/// A copy of the project in its environment was made from older source.
fn exclude_installed_copy(
    tree: &Tree,
    environment: &Environment,
    name: &str,
    builder: Option<&Builder>,
    proposal: &mut Proposal,
) {
    if !tree.environments.contains(&environment.path) {
        return;
    }
    let site = literal(&format!("{}/{}", environment.path, environment.site_packages));
    for entry in environment.entries_of(name) {
        // An editable install leads to the candidate, but these backends' lead to their old builds.
        let is_editable = entry.ends_with(".pth") || entry.contains("editable");
        if !is_editable || matches!(builder, Some(Builder::Wheel(_))) {
            proposal.exclude.insert(format!("{site}{}", literal(&entry)));
        }
    }
}
