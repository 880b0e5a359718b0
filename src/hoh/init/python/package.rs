//! What a Python project's build files say of it.

use toml::Value;

use crate::hoh::init::tree::{Tree, extension, inside};

pub(super) struct Package {
    pyproject: Value,
    /// `setup.py` and `setup.cfg`, which only running them would tell exactly.
    pub(super) setup: String,
}

impl Package {
    pub(super) fn read(tree: &Tree) -> Self {
        Self {
            pyproject: Value::Table(tree.text("pyproject.toml").parse().unwrap_or_default()),
            setup: tree.text("setup.py") + "\n" + &tree.text("setup.cfg"),
        }
    }

    /// A value of `pyproject.toml`, by its dotted key.
    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        key.split('.').try_fold(&self.pyproject, |table, part| table.get(part))
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.text("project.name").or(self.text("tool.poetry.name"))
    }

    /// The directory that imports start at. Empty for the project's top.
    pub(super) fn import_root(&self, tree: &Tree) -> String {
        let first = |key| self.get(key)?.get(0);
        let named = [
            self.text("tool.maturin.python-source"),
            self.get("tool.setuptools.package-dir").and_then(|map| map.get("")?.as_str()),
            first("tool.setuptools.packages.find.where").and_then(Value::as_str),
            first("tool.poetry.packages").and_then(|package| package.get("from")?.as_str()),
            self.root_in_setup(),
        ];
        if let Some(root) = named.into_iter().flatten().find_map(|root| inside("", root)) {
            return root;
        }
        let has_modules = tree.beneath("src").any(|file| matches!(extension(file), "py" | "pyx"));
        if has_modules && !tree.has("src/__init__.py") { "src".into() } else { String::new() }
    }

    /// From `package_dir={"": "lib"}`.
    fn root_in_setup(&self) -> Option<&str> {
        let (_, rest) = self.setup.split_once("package_dir")?;
        let rest = rest.trim_start_matches([' ', '\n', '=', '{']);
        let rest = rest.strip_prefix("\"\"").or(rest.strip_prefix("''"))?;
        rest.trim_start_matches([' ', ':']).strip_prefix(['"', '\''])?.split(['"', '\'']).next()
    }
}
