//! Receipts: in-toto statements about a candidate, each in a signed envelope.

use std::fs;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::envelope::Envelope;
use super::{Key, PublicKey, corrupt, files, runs};
use crate::error::Context;
use crate::host_path::Writable;
use crate::store::layout;
use crate::text::printable;
use crate::{Error, Result};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
/// The most bytes of a receipt.
pub(crate) const LARGEST: u64 = 128 << 20;

/// What a receipt tells of: its `predicateType`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Kind {
    /// One command, run as the Tester.
    #[serde(rename = "urn:coldroom:qa:v1")]
    Qa,
    /// One loop of Planner, Developer and Tester.
    #[serde(rename = "urn:coldroom:loop:v1")]
    Loop,
    /// A hidden grader's score.
    #[serde(rename = "urn:coldroom:grade:v1")]
    Grade,
}

/// An in-toto statement.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Statement<P> {
    #[serde(rename = "_type")]
    statement_type: String,
    subject: [Subject; 1],
    pub(crate) predicate_type: Kind,
    pub(crate) predicate: P,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Subject {
    name: String,
    digest: SubjectDigest,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct SubjectDigest {
    /// The candidate's id, without `sha256:`.
    sha256: String,
}

impl<P> Statement<P> {
    /// The candidate's id.
    pub(crate) fn candidate(&self) -> String {
        format!("sha256:{}", self.subject[0].digest.sha256)
    }
}

fn hex_of(id: &str) -> &str {
    id.trim_start_matches("sha256:")
}

pub(super) fn sign(
    key: &Key,
    kind: Kind,
    candidate: &str,
    predicate: &impl Serialize,
) -> Result<Envelope> {
    let digest = SubjectDigest { sha256: hex_of(candidate).into() };
    let statement = Statement {
        statement_type: STATEMENT_TYPE.into(),
        subject: [Subject { name: "candidate".into(), digest }],
        predicate_type: kind,
        predicate,
    };
    Envelope::sign(key, PAYLOAD_TYPE, &statement)
}

/// Verifies the receipt in a file. A mismatch is an error of the kind `Corrupt`.
pub(crate) fn verify(path: &Path, key: &PublicKey) -> Result<Statement<Value>> {
    let bytes = files::read(Ok(Writable::here().open(path)?), LARGEST).cannot_at("read", path)?;
    open(&bytes, Some(key), &printable(path))
}

fn open(bytes: &[u8], key: Option<&PublicKey>, name: &str) -> Result<Statement<Value>> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let payload = Envelope::parse(bytes, name)?.open(PAYLOAD_TYPE, key, name)?;
    serde_json::from_slice(&payload).map_err(|cause| {
        Error::invalid(format!("{name} is no receipt that this Coldroom reads: {cause}"))
            .with_help("a newer Coldroom may read it")
            .caused_by(cause)
    })
}

/// Where a run keeps the receipt that its record `seq` binds.
pub(super) fn path_in(run: &Path, candidate: &str, seq: usize) -> PathBuf {
    layout::receipts(run, hex_of(candidate)).join(format!("{seq}.json"))
}

/// The files of all receipts about a candidate: those of the store's runs, and those imported.
pub(crate) fn of(store: &Path, candidate: impl ToString) -> Result<Vec<PathBuf>> {
    let candidate = candidate.to_string();
    let holders = runs::list(store)?.into_iter().chain([store.to_owned()]);
    let folders = holders.flat_map(|dir| fs::read_dir(layout::receipts(&dir, hex_of(&candidate))));
    let mut paths: Vec<_> = folders.flatten().flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();
    Ok(paths)
}

/// Keeps a receipt that came with a candidate. Whether its signer is trusted is for `verify`.
pub(crate) fn import(store: &Path, candidate: impl ToString, bytes: &[u8]) -> Result<PathBuf> {
    let candidate = candidate.to_string();
    if open(bytes, None, "an imported receipt")?.candidate() != candidate {
        return Err(corrupt(format!("an imported receipt is not about {candidate}")));
    }
    let name = format!("{}.json", hex_of(&files::digest(bytes)));
    let path = layout::receipts(store, hex_of(&candidate)).join(name);
    let kept = files::draft(&path, bytes).and_then(|draft| Ok(draft.persist(&path)?));
    kept.cannot_at("write", &path).map(|_| path)
}
