//! A CLI's settings file: read, cut down to an allow-list, and joined with Coldroom's own.

use std::path::{Path, PathBuf};

use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// With comments and trailing commas.
    Json,
    Toml,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) inside: PathBuf,
    /// The host's file.
    pub(super) source: PathBuf,
    /// Always a table.
    pub(super) value: Value,
    /// The text that was read, for the order of its keys. Of OpenCode's rules the last one wins.
    original: String,
}

/// Which keys of a file come along. Each is a dotted path.
pub(super) struct Keys<'a> {
    /// Switches and numbers need not be listed, since they hold no credential.
    pub(super) kept: &'a [&'a str],
    /// Switches and numbers that would stop the CLI in a sandbox.
    pub(super) overruled: &'a [&'a str],
    /// Left out without a word, since they have no meaning inside.
    pub(super) moot: &'a [&'a str],
}

impl Format {
    pub(super) fn of(path: &Path) -> Self {
        if path.extension().is_some_and(|it| it == "toml") { Self::Toml } else { Self::Json }
    }

    /// An error names the line, and quotes nothing of it.
    pub(super) fn parse(self, text: &str) -> Result<Value, String> {
        let text = text.trim_start_matches('\u{feff}');
        let value = match self {
            Self::Json => syntax_of(text)?.map_or_else(|| json!({}), Value::from),
            Self::Toml => toml::from_str(text).map_err(|error| {
                let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
                format!("{} on line {}", error.message(), before.matches('\n').count() + 1)
            })?,
        };
        if self == Self::Toml && toml::to_string(&value).is_err() {
            return Err("it holds a number that is not finite".into());
        }
        if value.is_object() { Ok(value) } else { Err("it holds no table of settings".into()) }
    }
}

fn syntax_of(text: &str) -> Result<Option<ast::Value<'_>>, String> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options);
    parsed.map(|parsed| parsed.value).map_err(|error| error.to_string())
}

impl Settings {
    pub(super) fn new(inside: PathBuf, value: Value) -> Self {
        Self { inside, source: PathBuf::new(), value, original: String::new() }
    }

    pub(super) fn parse(source: &Path, inside: PathBuf, text: &str) -> Result<Self, String> {
        let value = Format::of(&inside).parse(text)?;
        let original = text.trim_start_matches('\u{feff}').into();
        Ok(Self { inside, source: source.into(), value, original })
    }

    /// Removes the keys that do not come along, and names those that the user should hear of.
    pub(super) fn select(&mut self, keys: &Keys) -> Vec<String> {
        let mut left_out = Vec::new();
        select(&mut self.value, "", keys, &mut left_out);
        left_out
    }

    pub(super) fn table(&mut self, pointer: &str) -> Option<&mut Map<String, Value>> {
        self.value.pointer_mut(pointer)?.as_object_mut()
    }

    /// The file's text, with Coldroom's `own` settings and the variables that it has `set` on top.
    pub(super) fn under(&self, own: Option<&str>, set: &[&str]) -> String {
        let format = Format::of(&self.inside);
        let mut value = self.value.clone();
        if let Some(variables) = value.get_mut("env").and_then(Value::as_object_mut) {
            variables.retain(|name, _| !set.contains(&name.as_str()));
        }
        if let Some(own) = own {
            merge(&mut value, format.parse(own).expect("a driver writes valid settings"));
        }
        match format {
            Format::Json => in_order(&value, syntax_of(&self.original).ok().flatten().as_ref()),
            Format::Toml => toml::to_string(&value).expect("what was TOML holds no null"),
        }
    }
}

fn select(value: &mut Value, parent: &str, keys: &Keys, left_out: &mut Vec<String>) {
    let Some(table) = value.as_object_mut() else { return };
    table.retain(|key, inner| {
        let path = format!("{parent}{key}");
        let beneath = format!("{path}.");
        let is_in = |list: &[&str]| list.contains(&path.as_str());
        let lists = keys.kept.iter().chain(keys.overruled).chain(keys.moot);
        if is_in(keys.moot) || key == "$schema" || is_in(keys.overruled) && *inner == false {
            return false;
        }
        if !is_in(keys.overruled) && (is_in(keys.kept) || inner.is_boolean() || inner.is_number()) {
            return true;
        }
        if inner.is_object() && lists.into_iter().any(|listed| listed.starts_with(&beneath)) {
            select(inner, &beneath, keys, left_out);
            return true;
        }
        left_out.push(path);
        false
    });
}

/// Tables and lists join. Any other value of `over` replaces that of `value`.
pub(super) fn merge(value: &mut Value, over: Value) {
    match (value, over) {
        (Value::Object(table), Value::Object(over)) => {
            for (key, inner) in over {
                merge(table.entry(key).or_insert(Value::Null), inner);
            }
        }
        (Value::Array(items), Value::Array(mut over)) => {
            over.retain(|item| !items.contains(item));
            items.extend(over);
        }
        (value, over) => *value = over,
    }
}

/// JSON whose keys are in the order of `model`'s.
fn in_order(value: &Value, model: Option<&ast::Value>) -> String {
    let (Some(table), Some(ast::Value::Object(model))) = (value.as_object(), model) else {
        return value.to_string();
    };
    let mut places = std::collections::BTreeMap::new();
    for (place, entry) in model.properties.iter().enumerate() {
        places.entry(entry.name.as_str()).or_insert((place, &entry.value));
    }
    let mut entries = Vec::from_iter(table.iter().map(|it| (places.get(it.0.as_str()), it)));
    entries.sort_by_key(|(found, _)| found.map(|(place, _)| *place));
    let entries = entries.into_iter().map(|(found, (key, inner))| {
        format!("{}:{}", json!(key), in_order(inner, found.map(|(_, model)| *model)))
    });
    format!("{{{}}}", Vec::from_iter(entries).join(","))
}

/// Visits every string, at any depth. Those for which `edit` gives `false` are removed.
pub(super) fn edit_strings(value: &mut Value, edit: &mut dyn FnMut(&mut String) -> bool) -> bool {
    match value {
        Value::String(text) => return edit(text),
        Value::Array(items) => items.retain_mut(|item| edit_strings(item, edit)),
        Value::Object(table) => table.retain(|_, inner| edit_strings(inner, edit)),
        _ => {}
    }
    true
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn settings(name: &str, text: &str) -> Result<Settings, String> {
        Settings::parse(name.as_ref(), name.into(), text)
    }

    #[test]
    fn comments_a_bom_and_crlf_are_read_and_the_order_of_keys_stays() {
        let text =
            "\u{feff}{\r\n// why\r\n\"z\": {\"b\": \"//\", \"a\": 1,}, /* x */ \"y\": [1]}\r\n";
        let joined = settings("a.json", text).unwrap().under(Some(r#"{"y":[2],"z":{"a":3}}"#), &[]);
        assert_eq!(joined, r#"{"z":{"b":"//","a":3},"y":[1,2]}"#);
        let joined = settings("a.toml", "\u{feff}a = 1\r\n").unwrap().under(Some("b = 2"), &[]);
        assert_eq!(joined, "a = 1\nb = 2\n");
    }

    #[test]
    fn an_error_names_the_line_and_quotes_nothing() {
        for (name, text) in [("a.json", "{\n\"made-up\" 1}"), ("a.toml", "\na = made-up")] {
            let error = settings(name, text).err().unwrap();
            assert!(error.contains("line 2") && !error.contains("made-up"), "{error}");
        }
        assert!(settings("a.json", "[]").is_err() && settings("a.toml", "a = nan").is_err());
        assert_eq!(settings("a.json", " ").unwrap().value, json!({}));
    }

    #[test]
    fn only_listed_keys_switches_and_numbers_are_selected() {
        let text =
            r#"{"a": {"b": "x", "c": "x", "d": true, "e": true}, "f": "x", "g": "x", "h": 1}"#;
        let mut settings = settings("a.json", text).unwrap();
        let left_out = settings.select(&Keys { kept: &["a.b"], overruled: &["a.e"], moot: &["g"] });
        assert_eq!(settings.value, json!({"a": {"b": "x", "d": true}, "h": 1}));
        assert_eq!(left_out, ["a.c", "a.e", "f"]);
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn what_is_read_is_written_back_with_the_same_meaning(
            text in r#"\{("[a-c]":([0-9]|"é\\n"|null|\[1,\]|\{"[a-c]":1e9\}),(/\*a\*/)?){0,5}[}\]]"#,
        ) {
            if let Ok(read) = settings("a.json", &text) {
                let written: Value = serde_json::from_str(&read.under(None, &[])).unwrap();
                prop_assert_eq!(written, read.value);
            }
        }
    }
}
