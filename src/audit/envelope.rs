//! DSSE, the Dead Simple Signing Envelope: a payload, its type, and a signature over both.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Key, PublicKey, corrupt};
use crate::error::Context;
use crate::{Error, Result};

/// Each costs a pass over the payload.
const MOST_SIGNATURES: usize = 16;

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
    /// `sha256:` and the digest of the public key in DER. It is not signed, and may be absent.
    keyid: Option<String>,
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
            signatures: vec![Signature { keyid: Some(key.public().id()), sig }],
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
        let payload = decode(&self.payload).ok_or_else(|| changed(name))?;
        let Some(key) = key else { return Ok(payload) };
        if self.signatures.len() > MOST_SIGNATURES {
            return Err(corrupt(format!("{name} has more than {MOST_SIGNATURES} signatures")));
        }
        // Other tools name a key in other ways, so `keyid` decides only what an error says.
        let message = message(kind, &payload);
        let mut signatures = self.signatures.iter().filter_map(|signature| decode(&signature.sig));
        if signatures.any(|signature| key.signed(&message, &signature)) {
            return Ok(payload);
        }
        let id = key.id();
        let ids = || self.signatures.iter().map(|one| one.keyid.as_deref().unwrap_or_default());
        if ids().any(|named| named == id) {
            return Err(changed(name));
        }
        let or_changed = if ids().any(str::is_empty) { ", or was changed since" } else { "" };
        Err(corrupt(format!("{name} is not signed with the key {id}{or_changed}"))
            .with_help("if another store signed it, pass that store's `--key FILE`"))
    }

    /// Like [`Self::open`], for an envelope that only Coldroom writes. Even what is not signed must
    /// be as Coldroom left it.
    pub(super) fn open_own(
        &self,
        kind: &str,
        key: Option<&PublicKey>,
        name: &str,
    ) -> Result<Vec<u8>> {
        let payload = self.open(kind, key, name)?;
        let is_standard = |text: &str| BASE64_STANDARD.decode(text).is_ok();
        let is_own = |signature: &Signature| {
            is_standard(&signature.sig) && key.is_none_or(|key| signature.keyid == Some(key.id()))
        };
        if is_standard(&self.payload) && self.signatures.iter().any(is_own) {
            return Ok(payload);
        }
        Err(changed(name))
    }
}

fn changed(name: &str) -> Error {
    corrupt(format!("{name} was changed after it was signed"))
}

/// DSSE allows either alphabet, and URL-safe base64 often comes without its padding.
fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD_PAD_INDIFFERENT.decode(text).or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(text)).ok()
}

/// The bytes that are signed, which DSSE calls the pre-authentication encoding.
fn message(kind: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), payload].concat()
}
