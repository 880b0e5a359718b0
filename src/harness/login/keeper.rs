//! Keeps a login's access token good, in the file that the host's CLI shares.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::account::Account;
use super::{file, lock, refresh};
use crate::harness::Harness;
use crate::text::printable;
use crate::{Error, Result};

/// The CLIs refresh in the last five minutes, and not all under a lock. This comes before them.
const MARGIN: Duration = Duration::from_secs(10 * 60);
/// No sandbox can have the token endpoint asked more often than this.
const BETWEEN_REFRESHES: Duration = Duration::from_secs(30);

/// Held for reading during a refresh.
static ROTATING: RwLock<()> = RwLock::new(());

/// Returns once no rotated token would be lost if the process ended.
pub(super) fn wait_for_refreshes() {
    drop(ROTATING.write());
}

pub(super) struct Keeper {
    harness: Harness,
    account: Account,
    /// The path at which the CLI looks.
    named: PathBuf,
    real: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_attempt: Option<Instant>,
    failure: Option<Failure>,
}

enum Failure {
    /// The file is as good as it was.
    Harmless(String),
    /// The file's refresh token is spent, and to send it again could revoke its successor.
    Unsaved(String),
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Harmless(cause)
    }
}

impl Keeper {
    pub(super) fn new(harness: Harness, account: Account, named: PathBuf, real: PathBuf) -> Self {
        Self { harness, account, named, real, state: Mutex::default() }
    }

    /// The access token, from the file as it is now. This may block for a refresh.
    pub(super) fn token(&self) -> Result<String> {
        self.current().map_err(|cause| {
            let harness = self.harness;
            let path = printable(&self.named);
            Error::failed(format!("cannot use the {harness} login in {path}: {cause}"))
                .with_help(format!("run `{harness}` on the host, and log in if it asks"))
        })
    }

    fn current(&self) -> Result<String, String> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut saved = self.read()?;
        let may_ask = state.last_attempt.is_none_or(|time| time.elapsed() > BETWEEN_REFRESHES)
            && !matches!(state.failure, Some(Failure::Unsaved(_)));
        if may_ask && self.account.time_left(&saved) < MARGIN {
            let _rotating = ROTATING.read();
            let outcome = lock::holding(self.harness, &self.named, &self.real, || self.refresh());
            let unlocked = |cause| Err(format!("it cannot be locked: {cause}").into());
            state.failure = outcome.unwrap_or_else(unlocked).err();
            state.last_attempt = Some(Instant::now());
            saved = self.read()?;
        }
        let token = self.account.access_token(&saved).ok_or("it holds no access token")?;
        match (&state.failure, self.account.time_left(&saved)) {
            (Some(Failure::Unsaved(cause)), left) if left < MARGIN => {
                Err(format!("its new tokens were not saved: {cause}"))
            }
            (Some(Failure::Harmless(cause)), Duration::ZERO) => {
                Err(format!("it has expired, and {cause}"))
            }
            (_, Duration::ZERO) => Err("it has expired".into()),
            _ => Ok(token.into()),
        }
    }

    /// Runs under the locks.
    fn refresh(&self) -> Result<(), Failure> {
        // Whoever held the lock may have refreshed.
        let saved = self.read()?;
        if self.account.time_left(&saved) >= MARGIN {
            return Ok(());
        }
        let (service, spent) = (self.account.service.zip(self.account.refresh_token(&saved)))
            .ok_or_else(|| "there is no refresh token".to_owned())?;
        let is_usual = |issuer: &str| {
            service.token_url.starts_with(&format!("{}/", issuer.trim_end_matches('/')))
        };
        if !self.account.issuer(&saved).is_none_or(is_usual) {
            return Err(format!("it is not from {}", service.token_url).into());
        }
        file::reserve(&self.real)
            .map_err(|cause| format!("new tokens could not be saved: {cause}"))?;
        let issued = refresh::ask(service, self.account.client_id(&saved), spent)?;

        // A CLI with no lock may have changed other entries meanwhile, or logged out or in.
        let mut latest = match self.read() {
            Ok(latest) => latest,
            Err(_) if !self.real.exists() => return Ok(()),
            Err(_) => saved.clone(),
        };
        let is_answered = issued.access.is_some() || issued.refresh.is_some();
        if is_answered && self.account.refresh_token(&latest) == Some(spent) {
            self.account.update(&mut latest, &issued);
            file::write(&self.real, &latest)
                .map_err(|cause| Failure::Unsaved(cause.to_string()))?;
        }
        match issued.access {
            Some(_) => Ok(()),
            None => Err(format!("{} gave no access token", service.token_url).into()),
        }
    }

    /// Most of the CLIs truncate it and then write, so the file may be cut short for a moment.
    fn read(&self) -> Result<Value, String> {
        let mut read = file::read(&self.real);
        for _ in 0..10 {
            if read.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidData) {
                std::thread::sleep(Duration::from_millis(20));
                read = file::read(&self.real);
            }
        }
        read.map_err(|cause| cause.to_string())
    }
}
