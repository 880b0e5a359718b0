//! Times and sizes as people type them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A length of time, such as `30s` or `1h 30m`. A bare number is seconds.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "Typed", into = "String")]
#[schemars(rename = "Span")] // The published schemas have this name.
pub(crate) struct HumanDuration(pub(crate) Duration);

/// A number of bytes, such as `512M` or `1.5G`. Each unit is 1024 of the one before.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "Typed", into = "String")]
pub(crate) struct Size(pub(crate) u64);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number with its unit, such as \"30s\" or \"512M\"")]
enum Typed {
    Text(String),
    Number(f64),
}

const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];
const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

impl FromStr for HumanDuration {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let time = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            // To humantime `M` is a month, which nobody means by a timeout.
            Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
        };
        time.filter(|time| !time.is_zero() && *time <= LONGEST).map(Self).ok_or_else(|| {
            Error::invalid(format!(
                "`{text}` is not a time above zero and within ten years, such as 30s, 10m or 2h"
            ))
        })
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let upper = text.trim().to_uppercase();
        let (number, unit) = upper.split_at(upper.find(char::is_alphabetic).unwrap_or(upper.len()));
        let unit = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(unit);
        let power = UNITS.iter().position(|known| *known == unit);
        (number.trim().parse::<f64>().ok().zip(power))
            .map(|(number, power)| number * 1024f64.powi(power as i32))
            .filter(|bytes| (1.0..2f64.powi(53)).contains(bytes))
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| {
                Error::invalid(format!("`{text}` is not a size above zero, such as 512M or 2G"))
            })
    }
}

impl From<Duration> for HumanDuration {
    fn from(time: Duration) -> Self {
        Self(time)
    }
}

impl From<HumanDuration> for Duration {
    fn from(time: HumanDuration) -> Self {
        time.0
    }
}

impl From<u64> for Size {
    fn from(bytes: u64) -> Self {
        Self(bytes)
    }
}

impl From<Size> for u64 {
    fn from(size: Size) -> Self {
        size.0
    }
}

impl fmt::Display for HumanDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.trailing_zeros() as usize / 10).min(UNITS.len() - 1);
        write!(f, "{}{}", self.0 >> (10 * power), UNITS[power])
    }
}

macro_rules! stored_as_text {
    ($($unit:ty),+) => {$(
        impl TryFrom<Typed> for $unit {
            type Error = Error;

            fn try_from(typed: Typed) -> Result<Self> {
                match typed {
                    Typed::Text(text) => text.parse(),
                    Typed::Number(number) => number.to_string().parse(),
                }
            }
        }

        impl From<$unit> for String {
            fn from(value: $unit) -> Self {
                value.to_string()
            }
        }
    )+};
}

stored_as_text!(HumanDuration, Size);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn units_are_read_in_any_case_and_nonsense_is_refused() {
        for text in ["512M", "512m", "512 MiB", "512mb", "0.5G", "536870912"] {
            assert_eq!(text.parse::<Size>().unwrap(), Size(512 << 20), "{text}");
        }
        for text in ["90", "90s", "1m 30s", "1M30S"] {
            assert_eq!(text.parse::<HumanDuration>().unwrap().0.as_secs(), 90, "{text}");
        }
        for text in ["", "0", "-1", "nan", "inf", "1e400", "soon", "5X", "99999999999T"] {
            assert!(
                text.parse::<Size>().is_err() && text.parse::<HumanDuration>().is_err(),
                "{text}"
            );
        }
    }

    proptest! {
            #![proptest_config(crate::policy::seeded())]

            #[test]
            fn what_is_printed_reads_back(number in 1..1u64 << 22, shift in 0..30u32) {
    let size = Size(number << shift);
    let span = HumanDuration(Duration::from_millis(number));
                prop_assert_eq!(size.to_string().parse::<Size>().unwrap(), size);
                prop_assert_eq!(span.to_string().parse::<HumanDuration>().unwrap(), span);
            }
        }
}
