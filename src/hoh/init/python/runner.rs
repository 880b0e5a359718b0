//! Which program runs a Python project's tests.

use super::environment::Environment;
use crate::hoh::init::proposal::{Proposal, is_data};
use crate::hoh::init::tree::{Tree, file_name, join, parent, quoted};

const SETTINGS: &str = "DJANGO_SETTINGS_MODULE";
/// Each file that can configure pytest, with what shows that it does.
const PYTEST_FILES: [(&str, &str); 6] = [
    ("pytest.ini", ""),
    (".pytest.ini", ""),
    ("pytest.toml", ""),
    ("pyproject.toml", "[tool.pytest"),
    ("setup.cfg", "[tool:pytest]"),
    ("tox.ini", "[pytest]"),
];
/// How many test files are read, to see how they are written.
const SAMPLE: usize = 200;

#[derive(Default)]
pub(super) struct Runner {
    /// Where it runs. Empty for the project's top.
    pub(super) directory: String,
    /// Each is `NAME=VALUE`, for a shell.
    pub(super) variables: Vec<String>,
    /// For Python.
    pub(super) arguments: String,
}

/// The `manage.py` of a Django site, at the top or one level down.
pub(super) fn django_script<'a>(tree: &'a Tree) -> Option<&'a String> {
    let mut scripts = tree.files.iter().filter(|file| file_name(file) == "manage.py");
    scripts.find(|file| {
        let is_sample =
            ["example", "sample", "demo", "test"].iter().any(|name| file.starts_with(name));
        let is_near = parent(parent(file)).is_empty();
        is_near && !is_sample && tree.text(file).to_lowercase().contains("django")
    })
}

pub(super) fn test_files<'a>(tree: &'a Tree) -> impl Iterator<Item = &'a String> {
    tree.files.iter().filter(|file| {
        let name = file_name(file);
        let is_test = name.starts_with("test") && name.ends_with(".py");
        (is_test || name.ends_with("_test.py")) && !is_data(file)
    })
}

impl Runner {
    pub(super) fn of(tree: &Tree, environment: Option<&Environment>, to: &mut Proposal) -> Self {
        let script = django_script(tree);
        let site = script.map_or("", |script| parent(script));
        let mut runner = Self::default();
        let mut config = pytest_config(tree, site);
        if config.is_some() {
            runner.directory = site.into();
        } else {
            config = pytest_config(tree, "");
        }
        let is_there = |module: &str| match environment {
            Some(environment) if environment.has(module) => true,
            Some(environment) if environment.lacks(module) => false,
            _ => requirements(tree).replace('-', "_").contains(module),
        };
        let options = config.as_deref().unwrap_or_default();
        let names_settings = options.contains(SETTINGS) || options.contains("--ds");
        let needs_pytest = config.is_some() || is_written_for_pytest(tree);
        let uses_pytest = match script {
            Some(_) => names_settings || is_there("pytest_django"),
            None => needs_pytest || is_there("pytest") && !is_django_app(tree, environment),
        };

        if uses_pytest {
            if let Some(script) = script.filter(|_| !names_settings) {
                runner.directory = site.into();
                let module = settings_module(&tree.text(script));
                runner.variables.extend(module.map(|module| format!("{SETTINGS}={module}")));
            }
            if options.contains("--cov") {
                runner.variables.push("COVERAGE_FILE=~/.coverage".into());
            }
            runner.arguments = "-m pytest".into();
            if let Some(environment) = environment.filter(|it| it.lacks("pytest")) {
                let path = &environment.path;
                to.warnings.push(format!("the tests need pytest: install it in {path}"));
            }
        } else if script.is_some() {
            runner.directory = site.into();
            runner.arguments = "manage.py test --noinput".into();
        } else if is_django_app(tree, environment) {
            runner.arguments = "-m django test --noinput --settings tests.settings".into();
        } else {
            runner.arguments = format!("-m unittest{}", discovery(tree));
        }
        runner
    }
}

fn pytest_config(tree: &Tree, directory: &str) -> Option<String> {
    PYTEST_FILES.iter().find_map(|(name, sign)| {
        let file = join(directory, name);
        Some(tree.text(&file)).filter(|text| tree.has(&file) && text.contains(sign))
    })
}

/// unittest would pass over such tests, and succeed.
fn is_written_for_pytest(tree: &Tree) -> bool {
    let is_pytests = |line: &str| {
        let starts = ["import pytest", "from pytest ", "async def test_"];
        starts.iter().any(|start| line.starts_with(start))
            || line.starts_with("def test_") && !line.starts_with("def test_suite(")
    };
    ["conftest.py", "tests/conftest.py", "test/conftest.py"].iter().any(|file| tree.has(file))
        || test_files(tree).take(SAMPLE).any(|file| tree.text(file).lines().any(is_pytests))
}

/// A reusable app has settings for its tests, and no `manage.py`.
fn is_django_app(tree: &Tree, environment: Option<&Environment>) -> bool {
    tree.text("tests/settings.py").contains("INSTALLED_APPS")
        && !environment.is_some_and(|it| it.lacks("django"))
}

/// The text of the files that list dependencies, without comment lines.
fn requirements(tree: &Tree) -> String {
    let lists = tree.files.iter().filter(|file| {
        ["pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "Pipfile"].contains(&file.as_str())
            || file.contains("requirements") && file.ends_with(".txt")
    });
    let text: String = lists.take(SAMPLE).map(|file| tree.text(file) + "\n").collect();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect()
}

/// From `setdefault("DJANGO_SETTINGS_MODULE", "site.settings")`.
fn settings_module(script: &str) -> Option<String> {
    let (_, rest) = script.split_once(SETTINGS)?;
    rest.split(['"', '\'']).nth(2).map(quoted)
}

/// unittest enters only packages, so it must be started in any other directory of tests.
fn discovery(tree: &Tree) -> String {
    let is_reached = |file: &&String| {
        let top = file.split_once('/').map(|(top, _)| top);
        top.is_none_or(|top| tree.has(&format!("{top}/__init__.py")))
    };
    let mut arguments = String::new();
    let in_usual_place = |file: &&String| file.starts_with("tests/") || file.starts_with("test/");
    let first = test_files(tree).find(in_usual_place).or(test_files(tree).next());
    if let Some((top, _)) = first.filter(|file| !is_reached(file)).and_then(|it| it.split_once('/'))
    {
        arguments += &format!(" -s {}", quoted(top));
    }
    if first.is_some() && !test_files(tree).any(|file| file_name(file).starts_with("test")) {
        arguments += " -p '*_test.py'";
    }
    if arguments.is_empty() { arguments } else { format!(" discover{arguments}") }
}
