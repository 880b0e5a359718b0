//! Looks at every field of a request, so that none is ignored.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::refusal::{Answer, Refusal, shown};

const MOST_WARNINGS: usize = 50;

/// The fields of one kind of object. Any other gets a warning, unless its value is empty.
pub(super) struct Fields {
    pub(super) honoured: &'static [&'static str],
    /// With the reason. These ask for more than a container has, or for a protection that it lacks.
    pub(super) refused: &'static [(&'static str, &'static str)],
    /// Values, in JSON, that say what holds anyway.
    pub(super) usual: &'static [(&'static str, &'static str)],
}

/// What a request asked for and did not get.
pub(super) struct Notes {
    is_lenient: bool,
    pub(super) warnings: Vec<String>,
}

impl Notes {
    pub(super) fn new(is_lenient: bool) -> Self {
        Self { is_lenient, warnings: Vec::new() }
    }

    pub(super) fn warn(&mut self, warning: impl AsRef<str>) {
        let warning = shown(warning.as_ref());
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Refuses `what`, unless the engine is lenient. Then the caller goes on without it.
    pub(super) fn lacks(&mut self, what: &str, why: &str) -> Answer<()> {
        if !self.is_lenient {
            return Err(Refusal::forbidden(format!(
                "{what} is refused: {why}\nhelp: to go on without it, start Coldroom with `--docker-lenient`"
            )));
        }
        self.warn(format!("{what} is left out: {why}"));
        Ok(())
    }

    /// Takes all but the honoured fields out of `object`.
    pub(super) fn screen(&mut self, object: &mut Value, fields: &Fields) -> Answer<()> {
        let Some(object) = object.as_object_mut() else { return Ok(()) };
        for (key, value) in std::mem::take(object) {
            let is_usual = |(name, usual): &(&str, &str)| {
                *name == key && usual.parse::<Value>().is_ok_and(|it| it == value)
            };
            // Docker reads a key in any letter case.
            let refused = fields.refused.iter().find(|(name, _)| name.eq_ignore_ascii_case(&key));
            if let Some(name) = fields.honoured.iter().find(|name| name.eq_ignore_ascii_case(&key))
            {
                object.extend((!value.is_null()).then(|| ((*name).to_owned(), value)));
            } else if is_empty(&value) || fields.usual.iter().any(is_usual) {
                continue;
            } else if let Some((name, why)) = refused {
                self.lacks(&format!("`{name}: {value}`"), why)?;
            } else {
                self.warn(format!("`{key}` has no effect in Coldroom"));
            }
        }
        Ok(())
    }

    /// The same for an object in another, if that is there.
    pub(super) fn screen_in(
        &mut self,
        outer: &mut Value,
        key: &str,
        fields: &Fields,
    ) -> Answer<()> {
        outer.get_mut(key).map_or(Ok(()), |object| self.screen(object, fields))
    }
}

pub(super) fn typed<T: DeserializeOwned>(value: Value) -> Answer<T> {
    serde_json::from_value(value).map_err(|why| Refusal::invalid(format!("invalid request: {why}")))
}

/// Go's clients send every field, with a zero for each that was not set.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_on) => !is_on,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
    }
}
