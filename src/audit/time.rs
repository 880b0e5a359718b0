//! The time on a record.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// From 1970 to the last millisecond of 9999.
const WRITABLE_SPAN: Duration = Duration::from_millis(253_402_300_799_999);

/// A moment, written in RFC 3339 as UTC, to the millisecond.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Time(pub(crate) SystemTime);

impl Time {
    pub(crate) fn now() -> Self {
        Self(SystemTime::now()).clamped()
    }

    /// The nearest time that can be written. A clock, or a file's time, may be far off.
    pub(crate) fn clamped(self) -> Self {
        Self(self.0.clamp(UNIX_EPOCH, UNIX_EPOCH + WRITABLE_SPAN))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis(self.clamped().0).fmt(f)
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.to_string()
    }
}

impl TryFrom<String> for Time {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&text).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_out_of_range_is_written_as_the_nearest_and_read_back() {
        let far = Duration::from_secs(1 << 40);
        for (time, text) in [
            (UNIX_EPOCH - far, "1970-01-01T00:00:00.000Z"),
            (UNIX_EPOCH + far, "9999-12-31T23:59:59.999Z"),
        ] {
            assert_eq!(Time(time).to_string(), text);
            assert_eq!(Time::try_from(text.to_owned()).unwrap(), Time(time).clamped());
        }
    }
}
