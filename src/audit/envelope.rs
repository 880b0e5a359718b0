//! DSSE, the Dead Simple Signing Envelope: a payload, its type, and a signature over both.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Key, PublicKey, corrupt};
use crate::Result;
use crate::error::Context;

/// A DSSE envelope.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Envelope {
    /// The media type of the payload.
    payload_type: String,
    /// The signed JSON document, in base64.
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Signature {
    /// `sha256:` and the digest of the public key in DER.
    keyid: String,
    /// The Ed25519 signature, in base64.
    sig: String,
}

impl Envelope {
    pub(super) fn sign(key: &Key, kind: &str, document: &impl Serialize) -> Result<Self> {
        let payload = serde_json::to_vec(document).cannot("write JSON")?;
        let sig = BASE64_STANDARD.encode(key.sign(&message(kind, &payload)));
        Ok(Self {
            payload_type: kind.into(),
            payload: BASE64_STANDARD.encode(payload),
            signatures: vec![Signature { keyid: key.public().id(), sig }],
        })
    }

    /// `name` is what errors call it.
    pub(super) fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        serde_json::from_slice(bytes)
            .map_err(|cause| corrupt(format!("{name} is not a signed envelope: {cause}")))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("plain data")
    }

    /// The payload, which must be of this kind and, if a key is given, signed with it.
    pub(super) fn open(&self, kind: &str, key: Option<&PublicKey>, name: &str) -> Result<Vec<u8>> {
        if self.payload_type != kind {
            return Err(corrupt(format!("{name} holds {}, not {kind}", self.payload_type)));
        }
        let changed = || corrupt(format!("{name} was changed after it was signed"));
        let payload = BASE64_STANDARD.decode(&self.payload).map_err(|_| changed())?;
        let Some(key) = key else { return Ok(payload) };
        let id = key.id();
        let Some(signature) = self.signatures.iter().find(|signature| signature.keyid == id) else {
            return Err(corrupt(format!("{name} is not signed with the key {id}"))
                .with_help("if another store signed it, pass that store's `--key FILE`"));
        };
        let signature = BASE64_STANDARD.decode(&signature.sig).map_err(|_| changed())?;
        key.signed(&message(kind, &payload), &signature).then_some(payload).ok_or_else(changed)
    }
}

/// The bytes that are signed, which DSSE calls the pre-authentication encoding.
fn message(kind: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), payload].concat()
}
