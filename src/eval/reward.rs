//! What a grader wrote in `/logs/verifier`.

use std::collections::BTreeMap;

use crate::store::Candidate;
use crate::{Error, Result};

const LARGEST: u64 = 1 << 20;
/// Beyond this, sums of rewards could overflow.
const GREATEST: f64 = 1e15;
const KEY: &str = "reward";
/// In order of preference.
const FILES: [(&str, Format); 2] =
    [("verifier/reward.json", Format::Json), ("verifier/reward.txt", Format::Text)];

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Text,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub(crate) struct Reward {
    pub reward: f64,
    /// Every number of `reward.json`.
    pub metrics: BTreeMap<String, f64>,
}

impl Reward {
    /// `logs` is the frozen `/logs`, so no link or FIFO can stand for a reward.
    pub(super) fn read(logs: &Candidate) -> Result<Self> {
        let (path, format) = FILES
            .into_iter()
            .find(|(path, _)| logs.kind_at(path).is_some())
            .ok_or_else(|| Error::failed("it wrote no /logs/verifier/reward.json or reward.txt"))?;
        let fault = |why: &str| Error::failed(format!("/logs/{path} {why}"));
        let bytes =
            logs.read(path, LARGEST)?.ok_or_else(|| fault("is not a file of at most 1 MiB"))?;
        Self::parse(&String::from_utf8_lossy(&bytes), format).map_err(fault)
    }

    fn parse(text: &str, format: Format) -> Result<Self, &'static str> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let (reward, metrics) = match text.parse::<f64>() {
            Ok(reward) => (reward, BTreeMap::new()),
            Err(_) if format == Format::Text => return Err("does not hold one number"),
            Err(_) => {
                let metrics: BTreeMap<String, f64> =
                    serde_json::from_str(text).map_err(|_| "is not a JSON object of numbers")?;
                let only = metrics.values().next().filter(|_| metrics.len() == 1);
                (*metrics.get(KEY).or(only).ok_or("has no number named `reward`")?, metrics)
            }
        };
        let is_usable = reward.abs() <= GREATEST;
        is_usable.then_some(Self { reward, metrics }).ok_or("holds a number that is out of range")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reward_is_the_one_number_or_the_one_so_named() {
        for (text, format) in [
            ("\u{feff}.5\r\n", Format::Text),
            (r#"{"score": 0.5}"#, Format::Json),
            (r#"{"a": 1, "reward": 0.5}"#, Format::Json),
        ] {
            assert_eq!(Reward::parse(text, format).unwrap().reward, 0.5, "{text}");
        }
    }

    #[test]
    fn what_is_no_number_is_never_a_zero() {
        for text in ["", "nan", "inf", "1e300", "0,5", "1\n0", "{}", r#"{"a": 1, "b": 0}"#] {
            assert!(
                Reward::parse(text, Format::Text).is_err()
                    && Reward::parse(text, Format::Json).is_err()
            );
        }
    }
}
