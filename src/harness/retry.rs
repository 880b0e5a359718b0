//! What to do about a model request that failed. This decides, and makes no change.

use std::time::Duration;

use super::{Failure, FailureKind};
use crate::egress::gateway::Fault;

/// With the waits below, this rides out a minute's outage.
const DEFAULT_RETRIES: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A server that asks for more is down or out of quota, and a person should hear of it.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Try again after this long, and tell the user why.
    Wait(Duration, String),
    /// Give the CLI the error: it may know a remedy, such as a shorter conversation.
    Pass,
    Stop(Failure),
}

#[derive(Debug)]
pub(super) struct Retries {
    pub(super) allowed: u32,
    /// Faults since the last good reply.
    streak: u32,
    has_answered: bool,
    /// What the call fails with if the CLI ends now.
    pub(super) pending: Option<Failure>,
}

impl Retries {
    pub(super) fn new(allowed: Option<u32>) -> Self {
        let allowed = allowed.unwrap_or(DEFAULT_RETRIES);
        Self { allowed, streak: 0, has_answered: false, pending: None }
    }

    pub(super) fn answered(&mut self) {
        (self.streak, self.has_answered, self.pending) = (0, true, None);
    }

    pub(super) fn after(&mut self, fault: &Fault) -> Step {
        let failure = self.kind_of(fault).because(fault);
        let asked = match fault {
            Fault::Status { retry_after: Some(wait), .. } => *wait,
            _ => Duration::ZERO,
        };
        self.streak += 1;
        self.pending = Some(failure.clone());
        let (nth, allowed) = (self.streak, self.allowed);
        match failure.kind {
            // The CLI always gets one chance to mend a request, whatever `retries` says.
            FailureKind::Setup | FailureKind::Agent if nth <= allowed.max(1) => Step::Pass,
            FailureKind::Unavailable if asked > LONGEST_RETRY_AFTER => {
                let wait = humantime::format_duration(asked);
                Step::Stop(failure.kind.because(format!("{fault}, and asks for a wait of {wait}")))
            }
            FailureKind::Unavailable if nth <= allowed => {
                let wait = backoff(nth).max(asked);
                Step::Wait(wait, announce(&failure, nth, allowed, wait))
            }
            FailureKind::Unavailable => Step::Stop(given_up(&failure, nth)),
            _ => Step::Stop(failure),
        }
    }

    fn kind_of(&self, fault: &Fault) -> FailureKind {
        match fault {
            _ if fault.is_spent_quota() => FailureKind::Quota,
            _ if fault.is_rejected_key() => FailureKind::Rejected,
            Fault::TokenLimit => FailureKind::Budget,
            Fault::RequestLimit => FailureKind::Timeout,
            Fault::Status { code, .. } if is_passing(*code) => FailureKind::Unavailable,
            // A first request fails by a wrong model or URL; a later one by what the role put in it.
            Fault::Status { .. } if self.has_answered => FailureKind::Agent,
            Fault::Status { .. } => FailureKind::Setup,
            _ => FailureKind::Unavailable,
        }
    }
}

/// The wait before the `nth` retry, counted from one.
pub(super) fn backoff(nth: u32) -> Duration {
    FIRST_WAIT.saturating_mul(2u32.saturating_pow(nth - 1)).min(LONGEST_BACKOFF)
}

pub(super) fn announce(failure: &Failure, nth: u32, allowed: u32, wait: Duration) -> String {
    format!("{failure}; retry {nth} of {allowed} in {}s", wait.as_secs())
}

pub(super) fn given_up(failure: &Failure, tries: u32) -> Failure {
    match tries {
        1 => failure.clone(),
        _ => failure.kind.because(format!("{} (tried {tries} times)", failure.cause)),
    }
}

fn is_passing(status: u16) -> bool {
    matches!(status, 408 | 409 | 425 | 429 | 500 | 502..)
}

/// Without the gateway, the CLI's own error message is all there is to go by.
pub(super) fn kind_in_words(error: &str) -> FailureKind {
    let lower = error.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let numbers = lower.split(|c: char| !c.is_alphanumeric()).filter_map(|word| word.parse().ok());
    let statuses: Vec<u16> = numbers.filter(|code| (400..600).contains(code)).collect();
    if says(&["usage limit", "hit your limit", "daily quota", "credit balance"]) {
        FailureKind::Quota
    } else if statuses.contains(&401) || says(&["log in", "login", "sign in", "refresh token"]) {
        FailureKind::Rejected
    } else if statuses.iter().any(|code| is_passing(*code))
        || says(&["overloaded", "high demand", "connect", "terminated", "fetch failed"])
    {
        FailureKind::Unavailable
    } else {
        FailureKind::Agent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(code: u16, retry_after: Option<u64>, message: &str) -> Fault {
        let retry_after = retry_after.map(Duration::from_secs);
        Fault::Status { code, retry_after, message: message.into() }
    }

    fn seconds(step: Step) -> Result<u64, FailureKind> {
        match step {
            Step::Wait(wait, _) => Ok(wait.as_secs()),
            Step::Pass => Ok(0),
            Step::Stop(failure) => Err(failure.kind),
        }
    }

    #[test]
    fn waits_double_to_a_minute_and_start_over_after_a_good_reply() {
        let mut retries = Retries::new(Some(8));
        let steps: Vec<_> = (0..9).map(|_| seconds(retries.after(&Fault::Cut))).collect();
        assert_eq!(steps[..8], [1, 2, 4, 8, 16, 32, 60, 60].map(Ok));
        assert_eq!(steps[8], Err(FailureKind::Unavailable));
        retries.answered();
        assert_eq!(retries.pending, None);
        assert_eq!(seconds(retries.after(&Fault::Stalled)), Ok(1));
        assert_eq!(backoff(u32::MAX), LONGEST_BACKOFF);
    }

    #[test]
    fn only_a_fault_that_may_pass_is_retried() {
        for (fault, expected) in [
            (status(429, Some(30), "slow down"), Ok(30)),
            (status(529, None, "overloaded"), Ok(1)),
            (status(429, Some(86_400), "slow down"), Err(FailureKind::Unavailable)),
            (status(429, None, "insufficient_quota"), Err(FailureKind::Quota)),
            (status(401, None, ""), Err(FailureKind::Rejected)),
            (status(404, None, "no such model"), Ok(0)),
            (Fault::TokenLimit, Err(FailureKind::Budget)),
            (Fault::RequestLimit, Err(FailureKind::Timeout)),
        ] {
            assert_eq!(seconds(Retries::new(None).after(&fault)), expected, "{fault}");
        }
    }

    #[test]
    fn a_bad_request_is_the_roles_fault_only_once_the_model_has_answered() {
        let mut retries = Retries::new(None);
        for expected in [FailureKind::Setup, FailureKind::Agent] {
            retries.after(&status(400, None, "too long"));
            assert_eq!(retries.pending.as_ref().unwrap().kind, expected);
            retries.answered();
        }
    }
}
