//! The `filters` of a list, a prune or a stream of events.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::events::Labels;
use super::refusal::{Answer, Refusal};

const MOST_VALUES: usize = 100;
const LARGEST_PATTERN: usize = 100 << 10;

/// An object passes if it matches one value of each key, and every `label`.
#[derive(Default)]
pub(super) struct Filters {
    values: BTreeMap<String, Vec<String>>,
    /// The values of `name`.
    names: Vec<Regex>,
    /// The value of `until`.
    until: Option<SystemTime>,
}

/// Clients write either.
#[derive(Deserialize)]
#[serde(untagged)]
enum Values {
    List(Vec<String>),
    Set(BTreeMap<String, bool>),
}

impl Filters {
    /// Refuses a key that is not `known`, since ignoring it would match too much.
    pub(super) fn parse(json: &str, known: &[&str]) -> Answer<Self> {
        let invalid =
            |why: &dyn std::fmt::Display| Refusal::invalid(format!("invalid filter: {why}"));
        let json = if json.is_empty() { "null" } else { json };
        let given: Option<BTreeMap<String, Values>> =
            serde_json::from_str(json).map_err(|why| invalid(&why))?;
        let mut filters = Self::default();
        for (key, values) in given.unwrap_or_default() {
            let values: Vec<String> = match values {
                Values::List(values) => values,
                Values::Set(values) => values.into_keys().collect(),
            };
            if !known.contains(&key.as_str()) {
                return Err(invalid(&format!("`{key}` is not one of {}", known.join(", "))));
            }
            if values.len() > MOST_VALUES {
                return Err(invalid(&format!("`{key}` has more than {MOST_VALUES} values")));
            }
            filters.values.insert(key, values);
        }
        let compile = |pattern: &String| {
            RegexBuilder::new(pattern).unicode(false).size_limit(LARGEST_PATTERN).build()
        };
        let names = filters.values("name").iter().map(compile).collect::<Result<_, _>>();
        filters.names = names.map_err(|why| invalid(&why))?;
        filters.until = filters.values("until").first().map(|text| moment(text)).transpose()?;
        Ok(filters)
    }

    pub(super) fn values(&self, key: &str) -> &[String] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    pub(super) fn any(&self, key: &str, matches: impl Fn(&str) -> bool) -> bool {
        let values = self.values(key);
        values.is_empty() || values.iter().any(|value| matches(value))
    }

    pub(super) fn is(&self, key: &str, value: &str) -> bool {
        self.any(key, |wanted| wanted == value)
    }

    pub(super) fn flag(&self, key: &str) -> Option<bool> {
        self.values(key).first().map(|value| is_true(value))
    }

    pub(super) fn name(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|pattern| pattern.is_match(name.as_bytes()))
    }

    pub(super) fn labels(&self, labels: &Labels) -> bool {
        let has = |wanted: &String| match wanted.split_once('=') {
            Some((key, value)) => labels.get(key).is_some_and(|own| own == value),
            None => labels.contains_key(wanted),
        };
        self.values("label").iter().all(has) && !self.values("label!").iter().any(has)
    }

    pub(super) fn created(&self, time: SystemTime) -> bool {
        self.until.is_none_or(|until| time < until)
    }
}

/// As Docker reads a boolean in a URL.
pub(super) fn is_true(text: &str) -> bool {
    !["", "0", "no", "false", "none"].iter().any(|no| no.eq_ignore_ascii_case(text.trim()))
}

/// Seconds since 1970, a time in RFC 3339, or how long ago.
pub(super) fn moment(text: &str) -> Answer<SystemTime> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let stamp = || {
        let nanoseconds = format!("{fraction:0<9.9}").parse::<u32>().ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds.parse().ok()?, nanoseconds))
    };
    let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
    let found = stamp().or_else(ago).or_else(|| humantime::parse_rfc3339_weak(text).ok());
    found.ok_or_else(|| Refusal::invalid(format!("`{text}` is not a time")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_mean_the_same_and_every_label_must_match() {
        let labels = Labels::from([("a".into(), "1=2".into()), ("b".into(), String::new())]);
        for json in [r#"{"label": ["a=1=2", "b"]}"#, r#"{"label": {"a=1=2": true, "b": true}}"#] {
            assert!(Filters::parse(json, &["label"]).unwrap().labels(&labels));
        }
        assert!(!Filters::parse(r#"{"label": ["a", "c"]}"#, &["label"]).unwrap().labels(&labels));
        assert!(Filters::parse(r#"{"lable": ["a"]}"#, &["label"]).is_err());
    }

    #[test]
    fn a_fraction_of_a_second_is_kept() {
        assert_eq!(moment("2.5").unwrap(), SystemTime::UNIX_EPOCH + Duration::from_millis(2500));
        assert!(moment("18446744073709551615").is_err());
    }
}
