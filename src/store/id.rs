//! The name of a candidate.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::printable;
use crate::{Error, Result};

/// A SHA-256 hash.
pub(crate) type Digest = [u8; 32];

/// The root of a candidate's Merkle tree, written `sha256:` and 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CandidateId(pub(super) Digest);

impl CandidateId {
    /// The first twelve hex digits.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }

    /// All 64 hex digits.
    pub(crate) fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// The id that the name of a record, a view or a pin starts with.
    pub(super) fn leading(name: &str) -> Option<Self> {
        hex::FromHex::from_hex(name.get(..64)?).ok().map(Self)
    }
}

impl fmt::Display for CandidateId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl fmt::Debug for CandidateId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for CandidateId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digest = text.strip_prefix("sha256:").and_then(|hex| hex::FromHex::from_hex(hex).ok());
        digest.map(Self).ok_or_else(|| {
            Error::invalid(format!("`{}` is not `sha256:` and 64 hex digits", printable(text)))
        })
    }
}

impl Serialize for CandidateId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for CandidateId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
