//! Takes the credentials out of settings, at any depth.

use serde_json::{Map, Value};

use super::credentials::{self, referenced_variable};
use crate::policy::secrets::Values;

/// Keys whose tables hold variables.
pub(super) const VARIABLES: [&str; 3] = ["env", "environment", "set"];
pub(super) const HEADERS: [&str; 2] = ["headers", "http_headers"];
/// Keys that hold what to run or where to connect. Without one, its server or hook is useless.
const TARGETS: [&str; 4] = ["command", "args", "url", "httpUrl"];
/// Keys that hold rules. To drop one would allow more.
const RULES: [&str; 4] = ["deny", "ask", "exclude", "permission"];

pub(super) struct Scrubber<'a> {
    /// Whether the sandbox has a variable.
    pub(super) is_set: &'a dyn Fn(&str) -> bool,
    /// How the CLI's settings refer to a variable, if they can.
    pub(super) reference: fn(&str) -> Option<String>,
    secrets: &'a Values,
    /// The dotted path of each thing that was taken out.
    pub(super) removed: Vec<String>,
    /// The variables that are referred to, and that the sandbox lacks.
    pub(super) unset: Vec<String>,
}

impl<'a> Scrubber<'a> {
    pub(super) fn new(
        is_set: &'a dyn Fn(&str) -> bool,
        reference: fn(&str) -> Option<String>,
        secrets: &'a Values,
    ) -> Self {
        Self { is_set, reference, secrets, removed: Vec::new(), unset: Vec::new() }
    }

    pub(super) fn scrub(&mut self, settings: &mut Value) {
        if !self.keeps("", settings) {
            *settings = Map::new().into();
        }
    }

    /// Cleans a value, and says whether it may stay.
    fn keeps(&mut self, path: &str, value: &mut Value) -> bool {
        let is_kept = match value {
            Value::String(text) => !credentials::holds_token(text),
            Value::Array(items) => {
                items.retain_mut(|item| self.keeps(path, item));
                true
            }
            Value::Object(table) if has_secret_target(table) => false,
            Value::Object(table) => {
                table.retain(|key, inner| self.keeps_entry(path, key, inner));
                true
            }
            _ => true,
        };
        if !is_kept {
            self.removed.push(path.into());
        }
        is_kept
    }

    fn keeps_entry(&mut self, parent: &str, key: &str, value: &mut Value) -> bool {
        let path = if parent.is_empty() { key.into() } else { format!("{parent}.{key}") };
        match value {
            rules if RULES.contains(&key) => drop_secret_allowances(rules),
            Value::Object(table) if VARIABLES.contains(&key) => {
                // The CLI itself has the sandbox's variables, and hands a server only some.
                let is_servers = !parent.is_empty() && key != "set";
                table.retain(|name, value| self.keeps_variable(&path, name, value, is_servers));
            }
            Value::Object(table) if HEADERS.contains(&key) => table.retain(|name, value| {
                let is_kept = self.put_placeholder(value)
                    || self.is_reference(value.as_str().unwrap_or_default())
                    || credentials::is_plain_header(Some(&name.as_str()));
                self.removed.extend((!is_kept).then(|| format!("{path}.{name}")));
                is_kept
            }),
            // These name variables.
            _ if key.ends_with("_env_var") || key == "env_http_headers" => {}
            Value::String(text) if credentials::is_secret_name(key) && !self.is_reference(text) => {
                self.removed.push(path);
                return false;
            }
            _ => return self.keeps(&path, value),
        }
        true
    }

    fn keeps_variable(&mut self, path: &str, name: &str, value: &mut Value, refer: bool) -> bool {
        if self.put_placeholder(value) {
            return true;
        }
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        if self.is_reference(&text) || credentials::is_plain_variable(name, &text) {
            return true;
        }
        if !(self.is_set)(name) {
            self.removed.push(format!("{path}.{name}"));
            return false;
        }
        let reference = (self.reference)(name).filter(|_| refer);
        reference.map(|reference| *value = reference.into()).is_some()
    }

    /// Gives whether the value was that of one of the sandbox's secrets.
    fn put_placeholder(&self, value: &mut Value) -> bool {
        let (scheme, rest) = credentials::split_scheme(value.as_str().unwrap_or_default());
        let text = self.secrets.placeholder_for(rest).map(|it| format!("{scheme}{it}"));
        text.map(|text| *value = text.into()).is_some()
    }

    fn is_reference(&mut self, text: &str) -> bool {
        let name = referenced_variable(text);
        self.unset.extend(name.filter(|name| !(self.is_set)(name)).map(String::from));
        name.is_some()
    }
}

fn has_secret_target(table: &Map<String, Value>) -> bool {
    let mut words = Vec::new();
    for value in TARGETS.iter().filter_map(|key| table.get(*key)) {
        words.extend(value.as_str());
        words.extend(value.as_array().into_iter().flatten().filter_map(Value::as_str));
    }
    credentials::arguments_hold_secret(&words)
}

/// A command that was once allowed for good is kept word for word.
fn drop_secret_allowances(rules: &mut Value) {
    if let Some(table) = rules.as_object_mut() {
        table.retain(|rule, action| action != "allow" || !credentials::command_holds_secret(rule));
        table.values_mut().for_each(drop_secret_allowances);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_go_and_rules_and_references_stay() {
        let mut settings = json!({
            "env": {"A_TOKEN": "x", "GIVEN_KEY": "x", "EDITOR": "vi"},
            "permission": {"read": {"*.key": "deny"}, "bash": {"a --token x": "allow"}},
            "servers": {
                "a": {"command": "a", "env": {"GIVEN_KEY": "x", "B_KEY": "${UNSET}"}},
                "b": {"command": "b", "args": ["--key", "x"]},
                "c": {"url": "https://c.test", "headers": {"X": "x"}, "oauth": {"clientSecret": "x"}},
            },
        });
        let is_set = |name: &str| name == "GIVEN_KEY";
        let secrets = Values::default();
        let mut scrubber = Scrubber::new(&is_set, |name| Some(format!("${name}")), &secrets);
        scrubber.scrub(&mut settings);
        let expected = json!({
            "env": {"EDITOR": "vi"},
            "permission": {"read": {"*.key": "deny"}, "bash": {}},
            "servers": {
                "a": {"command": "a", "env": {"GIVEN_KEY": "$GIVEN_KEY", "B_KEY": "${UNSET}"}},
                "c": {"url": "https://c.test", "headers": {}, "oauth": {}},
            },
        });
        assert_eq!(settings, expected);
        let removed = "env.A_TOKEN servers.b servers.c.headers.X servers.c.oauth.clientSecret";
        assert_eq!(scrubber.removed.join(" "), removed);
        assert_eq!(scrubber.unset, ["UNSET"]);
    }
}
