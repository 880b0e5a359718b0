//! The Ed25519 key that signs receipts and journals.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use rustix::rand::{GetRandomFlags, getrandom};

use super::files;
use crate::error::Context;
use crate::host_path::Writable;
use crate::store::layout;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

const LARGEST_PEM: u64 = 1 << 16;

/// A store's private key. No sandbox sees the store, so none sees the key.
#[derive(Clone)]
pub(crate) struct Key(SigningKey);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PublicKey(VerifyingKey);

impl Key {
    /// The key of a store, which is made on first use.
    pub(crate) fn of(store: &Path) -> Result<Self> {
        let path = layout::signing_key(store);
        if !path.exists() {
            make(&path).cannot_at("make the signing key", &path)?;
        }
        let shown = printable(&path);
        if path.metadata().cannot_at("read", &path)?.mode() & 0o077 != 0 {
            return Err(Error::refused(format!("other users can reach the signing key {shown}"))
                .with_help("make it private with `chmod 600`, or remove it to get a new key"));
        }
        SigningKey::from_pkcs8_pem(&read_pem(&path)?).map(Self).map_err(|cause| {
            Error::invalid(format!("{shown} is not an Ed25519 private key: {cause}"))
                .with_help("restore it, or remove it to get a new key")
                .caused_by(cause)
        })
    }

    pub(crate) fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    pub(super) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

fn make(path: &Path) -> io::Result<()> {
    let folder = path.parent().expect("it is in `keys`");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // Without the public half, this is the form of PKCS #8 that OpenSSL reads.
    let mut pair = KeypairBytes { secret_key: [0; 32], public_key: None };
    // The kernel never cuts short a request of up to 256 bytes.
    getrandom(&mut pair.secret_key, GetRandomFlags::empty())?;
    let pem = pair.to_pkcs8_pem(LineEnding::LF).map_err(io::Error::other)?;
    let draft = files::draft(path, pem.as_bytes())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        // Of two first uses at once, both take the key that came first.
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => File::open(folder)?.sync_all(),
    }
}

/// The text of a PEM file, without what editors and mail add to it.
fn read_pem(path: &Path) -> Result<String> {
    let file = Writable::here().open(path)?;
    let bytes = files::read(Ok(file), LARGEST_PEM).cannot_at("read the key", path)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
    Ok(lines.filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect())
}

impl PublicKey {
    /// Reads what `coldroom key` printed.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        VerifyingKey::from_public_key_pem(&read_pem(path)?).map(Self).map_err(|_| {
            Error::invalid(format!("{} is not an Ed25519 public key in PEM", printable(path)))
                .with_help("`coldroom key` prints it, on the machine that signed")
        })
    }

    /// The public half of a store's key. Checking a signature is no reason to make one.
    pub(crate) fn of(store: &Path) -> Result<Self> {
        if !layout::signing_key(store).exists() {
            let message = format!("the store {} has signed nothing", printable(store));
            return Err(Error::new(ErrorKind::NotFound, message)
                .with_help("pass `--key FILE`, with what `coldroom key` prints for the signer"));
        }
        Ok(Key::of(store)?.public())
    }

    pub(crate) fn pem(&self) -> String {
        self.0.to_public_key_pem(LineEnding::LF).expect("every key has this form")
    }

    /// The digest of the key's DER form.
    pub(crate) fn id(&self) -> String {
        files::digest(self.0.to_public_key_der().expect("every key has this form").as_bytes())
    }

    pub(super) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature).is_ok_and(|s| self.0.verify_strict(message, &s).is_ok())
    }
}
