//! What to do about a model request that failed. This decides, and others do the waiting.

use std::time::{Duration, Instant};

use super::{Failure, FailureKind};
use crate::egress::gateway::{Fault, Reason};

/// With the waits below, this rides out a minute's outage.
const DEFAULT_RETRIES: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A server that asks for more is down or out of quota, and a person should hear of it.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, PartialEq)]
pub(super) enum RetryAction {
    /// Try again after this long, and tell the user this.
    Wait(Duration, Option<String>),
    /// Let it be. The CLI may know a remedy for an error, such as a shorter conversation.
    Pass,
    Stop(Failure),
}

#[derive(Debug, Default)]
pub(super) struct Retries {
    allowed: u32,
    /// Faults since the last good reply.
    streak: u32,
    restarts: u32,
    has_answered: bool,
    /// The fault of the last request, and the end of the wait that it was given.
    pending: Option<(Failure, Instant)>,
    stopped: Option<Failure>,
}

impl Retries {
    pub(super) fn new(allowed: Option<u32>) -> Self {
        Self { allowed: allowed.unwrap_or(DEFAULT_RETRIES), ..Self::default() }
    }

    pub(super) fn after_reply(&mut self, reply: Result<(), &Fault>) -> RetryAction {
        let Err(fault) = reply else {
            self.streak = 0;
            self.has_answered = true;
            self.pending = None;
            return RetryAction::Pass;
        };
        let failure = self.kind_of(fault).because(fault);
        let asked = match fault {
            Fault::Status { retry_after: Some(wait), .. } => *wait,
            _ => Duration::ZERO,
        };
        self.streak += 1;
        let step = match failure.kind {
            // The CLI always gets one chance to mend a request, whatever `retries` says.
            FailureKind::Setup | FailureKind::Agent if self.streak <= self.allowed.max(1) => {
                RetryAction::Pass
            }
            FailureKind::Unavailable if asked > LONGEST_RETRY_AFTER => {
                let wait = humantime::format_duration(asked);
                let cause = format!("{fault} (it asks for a wait of {wait})");
                RetryAction::Stop(failure.kind.because(cause))
            }
            FailureKind::Unavailable => self.back_off(&failure, self.streak, asked),
            _ => RetryAction::Stop(failure.clone()),
        };
        match &step {
            RetryAction::Wait(wait, _) => self.pending = Some((failure, Instant::now() + *wait)),
            RetryAction::Pass => self.pending = Some((failure, Instant::now())),
            RetryAction::Stop(failure) => _ = self.stopped.get_or_insert_with(|| failure.clone()),
        }
        step
    }

    /// What the gateway saw outweighs what the CLI made of it, which may be half an answer.
    pub(super) fn overrule(&self, message: Result<String, Failure>) -> Result<String, Failure> {
        let pending = self.pending.as_ref().map(|(failure, _)| failure);
        // A CLI that has answered has coped with a request that was merely refused.
        let pending = pending.filter(|f| message.is_err() || f.kind == FailureKind::Unavailable);
        match self.stopped.as_ref().or(pending) {
            Some(failure) => Err(failure.clone()),
            None => message,
        }
    }

    /// Whether to start a call again that ended in `failure`.
    pub(super) fn after_call(&mut self, failure: &Failure) -> RetryAction {
        if failure.kind != FailureKind::Unavailable || self.stopped.is_some() {
            return RetryAction::Pass;
        }
        self.restarts += 1;
        match (self.back_off(failure, self.restarts, Duration::ZERO), self.pending.take()) {
            // The request's own wait is under way, and the user has heard of it.
            (RetryAction::Wait(..), Some((_, end))) => {
                RetryAction::Wait(end.saturating_duration_since(Instant::now()), None)
            }
            (step, _) => step,
        }
    }

    /// `nth` counts from one.
    fn back_off(&self, failure: &Failure, nth: u32, at_least: Duration) -> RetryAction {
        let allowed = self.allowed;
        if nth > allowed {
            let tries = if nth > 1 { format!(" (tried {nth} times)") } else { String::new() };
            return RetryAction::Stop(failure.kind.because(format!("{}{tries}", failure.cause)));
        }
        let doubled = FIRST_WAIT.saturating_mul(2u32.saturating_pow(nth - 1));
        let wait = doubled.min(LONGEST_BACKOFF).max(at_least);
        RetryAction::Wait(
            wait,
            Some(format!("{failure}; retry {nth} of {allowed} in {}s", wait.as_secs())),
        )
    }

    fn kind_of(&self, fault: &Fault) -> FailureKind {
        match fault {
            Fault::Status { reason, .. } | Fault::InStream { reason, .. } => match reason {
                Reason::Key => FailureKind::Rejected,
                Reason::Quota => FailureKind::Quota,
                Reason::Passing => FailureKind::Unavailable,
                // A first request fails by a wrong model or URL; a later one by what the role put in it.
                Reason::Request if !self.has_answered => FailureKind::Setup,
                Reason::Request | Reason::Content => FailureKind::Agent,
            },
            Fault::NoToken(_) => FailureKind::Rejected,
            Fault::TokenLimit => FailureKind::Budget,
            Fault::RequestLimit => FailureKind::Timeout,
            Fault::Unreachable(_) | Fault::Cut | Fault::EndedEarly | Fault::Stalled => {
                FailureKind::Unavailable
            }
        }
    }
}

/// How the CLIs say that a subscription or an account has nothing left.
const SPENT: [&str; 14] = [
    "credit balance",
    "daily quota",
    "exceeded your current quota",
    "exhausted your capacity",
    "out of credits",
    "quota exceeded",
    "session limit",
    "spend cap",
    "spend limit",
    "upgrade to plus",
    "usage credits",
    "usage limit",
    // Claude names the limit after this: "5-hour", "Opus" and more.
    "ve hit your",
    "weekly limit",
];

/// Without the gateway, the CLI's own error message is all there is to go by.
pub(super) fn kind_in_words(error: &str) -> FailureKind {
    let lower = error.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let numbers = lower.split(|c: char| !c.is_alphanumeric()).filter_map(|word| word.parse().ok());
    let statuses: Vec<u16> = numbers.filter(|code| (400..600).contains(code)).collect();
    if says(&SPENT) {
        FailureKind::Quota
    } else if statuses.contains(&401) || says(&["log in", "login", "sign in", "refresh token"]) {
        FailureKind::Rejected
    } else if statuses.iter().any(|code| Reason::of_status(*code) == Reason::Passing)
        || says(&["overloaded", "high demand", "capacity", "connect", "terminated", "fetch failed"])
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
        Fault::Status {
            code,
            reason: Reason::of_status(code),
            retry_after,
            message: message.into(),
        }
    }

    fn seconds(step: RetryAction) -> Result<u64, FailureKind> {
        match step {
            RetryAction::Wait(wait, _) => Ok(wait.as_secs()),
            RetryAction::Pass => Ok(0),
            RetryAction::Stop(failure) => Err(failure.kind),
        }
    }

    #[test]
    fn waits_double_to_a_minute_and_start_over_after_a_good_reply() {
        let mut retries = Retries::new(Some(8));
        let steps: Vec<_> =
            (0..9).map(|_| seconds(retries.after_reply(Err(&Fault::Cut)))).collect();
        assert_eq!(steps[..8], [1, 2, 4, 8, 16, 32, 60, 60].map(Ok));
        assert_eq!(steps[8], Err(FailureKind::Unavailable));
        retries.after_reply(Ok(()));
        assert_eq!(seconds(retries.after_reply(Err(&Fault::Stalled))), Ok(1));
    }

    #[test]
    fn only_a_fault_that_may_pass_is_retried() {
        for (fault, expected) in [
            (status(429, Some(30), "slow down"), Ok(30)),
            (status(529, None, "overloaded"), Ok(1)),
            (status(429, Some(86_400), "slow down"), Err(FailureKind::Unavailable)),
            (status(402, None, "no credit"), Err(FailureKind::Quota)),
            (Fault::InStream { reason: Reason::Passing, message: String::new() }, Ok(1)),
            (Fault::InStream { reason: Reason::Content, message: String::new() }, Ok(0)),
            (Fault::NoToken(String::new()), Err(FailureKind::Rejected)),
            (status(401, None, ""), Err(FailureKind::Rejected)),
            (status(404, None, "no such model"), Ok(0)),
            (Fault::TokenLimit, Err(FailureKind::Budget)),
            (Fault::RequestLimit, Err(FailureKind::Timeout)),
        ] {
            assert_eq!(seconds(Retries::new(None).after_reply(Err(&fault))), expected, "{fault}");
        }
    }

    #[test]
    fn each_clis_words_for_a_spent_subscription_are_no_verdict() {
        for words in [
            "You've hit your 5-hour limit · resets 6:54am (UTC)",
            "You've hit your session limit",
            "You've hit your weekly limit · resets Monday",
            "Your organization is out of usage credits for Claude Code",
            "You’ve hit your usage limit. Upgrade to Pro",
            "Your workspace is out of credits. Add credits to continue.",
            "You hit your spend cap set in your workspace.",
            "Quota exceeded. Check your plan and billing details.",
            "[API Error: You have exhausted your capacity on this model.]",
            "You have exhausted your daily quota on this model.",
        ] {
            assert_eq!(kind_in_words(words), FailureKind::Quota, "{words}");
        }
        assert_eq!(kind_in_words("Selected model is at capacity."), FailureKind::Unavailable);
        assert_eq!(kind_in_words("Context limit reached"), FailureKind::Agent);
    }

    #[test]
    fn a_bad_request_is_the_roles_fault_only_once_the_model_has_answered() {
        let mut retries = Retries::new(None);
        for expected in [FailureKind::Setup, FailureKind::Agent] {
            retries.after_reply(Err(&status(400, None, "too long")));
            assert_eq!(retries.pending.as_ref().unwrap().0.kind, expected);
            retries.after_reply(Ok(()));
        }
    }

    #[test]
    fn a_call_that_always_breaks_after_a_good_reply_is_not_restarted_for_ever() {
        let mut retries = Retries::new(Some(2));
        let restarts = [(); 3].map(|()| {
            retries.after_reply(Ok(()));
            retries.after_reply(Err(&Fault::EndedEarly));
            let failure = retries.overrule(Ok("half an answer".into())).unwrap_err();
            seconds(retries.after_call(&failure)).is_ok()
        });
        assert_eq!(restarts, [true, true, false]);
    }
}
