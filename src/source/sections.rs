//! The test settings that lie in a build file, which are pinned though the rest of it is not.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::value::{RawValue, to_raw_value};

const PYPROJECT: &[&[&str]] = &[&["tool", "pytest"]];
const CARGO: &[&[&str]] = &[
    &["test"],
    &["package", "autotests"],
    &["lib", "test"],
    &["lib", "doctest"],
    &["lib", "harness"],
];
/// The keys of package.json that configure a test runner.
const RUNNERS: [&str; 5] = ["jest", "mocha", "ava", "tap", "jasmine"];
const SETUP_CFG: &str = "[tool:pytest]";

pub(super) fn has_test_settings(path: &Path) -> bool {
    ["pyproject.toml", "Cargo.toml", "package.json", "setup.cfg"]
        .iter()
        .any(|it| path.ends_with(it))
}

/// `new` with the test settings of `old`. `None` if they are the same, or a text does not parse.
pub(super) fn pin(path: &Path, old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let [old, new] = [old, new].map(String::from_utf8_lossy);
    let [old, new] = [&old, &new].map(|text| text.trim_start_matches('\u{feff}'));
    let pinned = match path.file_name()?.to_str()? {
        "pyproject.toml" => pin_toml(old, new, PYPROJECT),
        "Cargo.toml" => pin_toml(old, new, CARGO),
        "package.json" => pin_package(if old.is_empty() { "{}" } else { old }, new),
        "setup.cfg" => pin_ini(old, new),
        _ => None,
    };
    pinned.map(String::into_bytes)
}

fn pin_toml(old: &str, new: &str, keys: &[&[&str]]) -> Option<String> {
    let old = toml::Value::Table(old.parse().ok()?);
    let new = toml::Value::Table(new.parse().ok()?);
    let mut pinned = new.clone();
    for key in keys {
        let find = |tree| key.iter().try_fold(tree, toml::Value::get);
        if find(&old) == find(&new) {
            continue;
        }
        let (last, outer) = key.split_last()?;
        let mut table = pinned.as_table_mut()?;
        for name in outer {
            table = table.entry(*name).or_insert(toml::Table::new().into()).as_table_mut()?;
        }
        match find(&old) {
            Some(value) => table.insert((*last).into(), value.clone()),
            None => table.remove(*last),
        };
    }
    (pinned != new).then(|| toml::to_string(&pinned).ok())?
}

/// Values keep their text, since the order of keys matters in some, such as `exports`.
type Object = BTreeMap<String, Box<RawValue>>;

fn pin_package(old: &str, new: &str) -> Option<String> {
    let old: Object = serde_json::from_str(old).ok()?;
    let mut package: Object = serde_json::from_str(new).ok()?;
    let scripts_of = |package: &Object| -> Option<Object> {
        serde_json::from_str(package.get("scripts").map_or("{}", |scripts| scripts.get())).ok()
    };
    let mut scripts = scripts_of(&package)?;
    let is_test =
        |name: &str| ["test", "pretest", "posttest"].iter().any(|it| name.starts_with(it));
    let scripts_differ = replace(&mut scripts, &scripts_of(&old)?, is_test);
    let runners_differ = replace(&mut package, &old, |key| RUNNERS.contains(&key));
    package.insert("scripts".into(), to_raw_value(&scripts).ok()?);
    (scripts_differ || runners_differ).then(|| serde_json::to_string_pretty(&package).ok())?
}

/// Gives `object` the pinned keys of `old` in place of its own, and says whether they differed.
fn replace(object: &mut Object, old: &Object, is_pinned: impl Fn(&str) -> bool) -> bool {
    let meaning = |object: &Object| -> Vec<(String, Option<serde_json::Value>)> {
        let pinned = object.iter().filter(|(key, _)| is_pinned(key));
        pinned.map(|(key, value)| (key.clone(), serde_json::from_str(value.get()).ok())).collect()
    };
    let differs = meaning(object) != meaning(old);
    object.retain(|key, _| !is_pinned(key));
    object.extend(old.clone().into_iter().filter(|(key, _)| is_pinned(key)));
    differs
}

fn pin_ini(old: &str, new: &str) -> Option<String> {
    fn split(text: &str) -> (Vec<&str>, Vec<&str>) {
        let mut is_inside = false;
        text.lines().filter(|line| !line.trim().is_empty()).partition(|line| {
            if line.starts_with('[') {
                is_inside = line.trim() == SETUP_CFG;
            }
            is_inside
        })
    }
    let (old_section, _) = split(old);
    let (new_section, rest) = split(new);
    (old_section != new_section).then(|| [rest, old_section].concat().join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pinned(name: &str, old: &str, new: &str) -> Option<String> {
        pin(name.as_ref(), old.as_bytes(), new.as_bytes()).map(|it| String::from_utf8(it).unwrap())
    }

    #[test]
    fn test_settings_go_back_and_dependencies_stay() {
        for (name, old, new) in [
            (
                "pyproject.toml",
                "[tool.pytest.ini_options]\naddopts = 'earlier'",
                "\u{feff}dependencies = ['kept']\r\n[tool.pytest.ini_options]\r\naddopts = 'later'",
            ),
            (
                "Cargo.toml",
                "[[test]]\nname = 'earlier'",
                "[dependencies]\nkept = '1'\n[lib]\ntest = 'later'",
            ),
            (
                "package.json",
                r#"{"scripts": {"test": "earlier"}}"#,
                r#"{"scripts": {"test": "later", "build": "kept"}, "jest": "later"}"#,
            ),
            (
                "setup.cfg",
                "[tool:pytest]\na = earlier",
                "[tool:pytest]\r\na = later\r\n[options]\r\nb = kept",
            ),
        ] {
            let text = pinned(name, old, new).unwrap();
            assert!(
                text.contains("earlier") && text.contains("kept") && !text.contains("later"),
                "{text}"
            );
            assert!(!pinned(name, "", new).unwrap().contains("later"));
            assert_eq!(pinned(name, new, &new.replace("kept", "other")), None);
        }
    }

    #[test]
    fn the_order_of_a_packages_exports_stays() {
        let exports = r#"{"require": "./a.cjs", "default": "./a.mjs"}"#;
        let new = format!(r#"{{"exports": {exports}, "mocha": {{}}}}"#);
        assert!(pinned("package.json", "{}", &new).unwrap().contains(exports));
    }
}
