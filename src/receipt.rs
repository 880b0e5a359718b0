//! Checks a signed receipt, and reads what it says.

use std::error::Error as _;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::audit::receipt::{self, Statement};
use crate::error::Context;
use crate::{CandidateId, Error, ErrorKind, Result, Store, Verdict, audit};

/// The public half of the Ed25519 key with which a store signs.
#[derive(Debug, Clone, PartialEq)]
pub struct PublicKey(pub(crate) audit::PublicKey);

impl PublicKey {
    /// The key of a store that has signed something.
    pub fn of(store: &Store) -> Result<Self> {
        audit::PublicKey::of(store.path()).map(Self)
    }

    /// Reads a file with what [`to_pem`](Self::to_pem) or `coldroom key` gave.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        audit::PublicKey::read(path.as_ref()).map(Self).map_err(not_found_if_missing)
    }

    /// The key in PEM, for whoever is to verify this store's receipts.
    pub fn to_pem(&self) -> String {
        self.0.pem()
    }
}

/// A receipt whose signature has been checked. Serialised, it is the in-toto statement.
///
/// A receipt is as genuine for a failure as for a pass, so look at its [`verdict`](Self::verdict)
/// and its [`candidate`](Self::candidate) too.
#[derive(Debug)]
pub struct Receipt {
    candidate: CandidateId,
    statement: Statement<Value>,
}

impl Receipt {
    /// Reads the receipt in a file. If it was changed, or another key signed it, the error is
    /// [`Corrupt`](ErrorKind::Corrupt). If there is no such file, it is
    /// [`NotFound`](ErrorKind::NotFound).
    pub fn verify(path: impl AsRef<Path>, key: &PublicKey) -> Result<Self> {
        let statement = receipt::verify(path.as_ref(), &key.0).map_err(not_found_if_missing)?;
        let candidate = statement.candidate().parse::<CandidateId>().cannot_at("read", path)?;
        Ok(Self { candidate, statement })
    }

    /// The candidate that it is about.
    pub fn candidate(&self) -> CandidateId {
        self.candidate
    }

    /// The verdict of a Tester's command. A loop's receipt and a grader's have none.
    pub fn verdict(&self) -> Option<Verdict> {
        Verdict::deserialize(&self.predicate()["report"]["verdict"]).ok()
    }

    /// Whether the command was [proven](crate::Report::proven), if the Tester had a base.
    pub fn proven(&self) -> Option<bool> {
        self.predicate()["report"]["proven"].as_bool()
    }

    /// The Tester's program and its arguments. It is empty for a session, whose report lists them.
    pub fn command(&self) -> Option<Vec<String>> {
        Vec::deserialize(&self.predicate()["command"]).ok()
    }

    /// All that it says of the candidate, such as the resolved `policy` and the `report`.
    pub fn predicate(&self) -> &Value {
        &self.statement.predicate
    }
}

impl Serialize for Receipt {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.statement.serialize(to)
    }
}

fn not_found_if_missing(error: Error) -> Error {
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    if cause.is_none_or(|cause| cause.kind() != io::ErrorKind::NotFound) {
        return error;
    }
    Error::new(ErrorKind::NotFound, error.message()).caused_by(rustix::io::Errno::NOENT)
}
