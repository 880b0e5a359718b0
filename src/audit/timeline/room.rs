//! Keeps one sandbox's timeline within 64 MiB.

use std::collections::BTreeMap;

use super::Kind;

/// What is set aside for the event that ends one, which is always written.
const FOR_AN_ENDING: usize = 256;
/// The same for a model's reply, whose error may be a kilobyte in escapes.
const FOR_A_REPLY: usize = 7 << 10;

#[derive(Default)]
pub(super) struct Room(BTreeMap<Kind, Share>);

#[derive(Default)]
struct Share {
    used: usize,
    dropped: u64,
    /// How many of those the timeline has been told of.
    told: u64,
}

impl Room {
    /// Whether a line of this length may be written. If so, it is counted.
    pub(super) fn take(&mut self, kind: Kind, length: usize) -> bool {
        let (mebibytes, ending) = match kind {
            Kind::Programs => (24, FOR_AN_ENDING),
            Kind::Exits => (0, 0),
            Kind::Connections => (4, FOR_AN_ENDING),
            Kind::Secrets | Kind::Repeats => (2, 0),
            Kind::Model => (12, FOR_A_REPLY),
            // The most that a report lists fit, however their three texts are escaped.
            Kind::Violations => (19, 0),
        };
        let share = self.0.entry(kind).or_default();
        // Once one is left out all later ones are, so that the record has no holes.
        let fits = share.dropped == 0 && share.used + length + ending <= mebibytes << 20;
        if fits {
            share.used += length + ending;
        }
        fits
    }

    /// Gives back what an ending of this length did not need.
    pub(super) fn ended_for_model(&mut self, length: usize) {
        let share = self.0.entry(Kind::Model).or_default();
        share.used = share.used.saturating_sub(FOR_A_REPLY.saturating_sub(length));
    }

    /// Counts an event that is left out. Each time that the count doubles, gives what to tell.
    pub(super) fn drop_one(&mut self, kind: Kind) -> Option<u64> {
        let share = self.0.entry(kind).or_default();
        share.dropped += 1;
        share.dropped.is_power_of_two().then(|| share.tell())
    }

    /// The counts that have not been told yet.
    pub(super) fn finish(self) -> impl Iterator<Item = (Kind, u64)> {
        let counts = self.0.into_iter().map(|(kind, mut share)| (kind, share.tell()));
        counts.filter(|&(_, count)| count > 0)
    }
}

impl Share {
    fn tell(&mut self) -> u64 {
        self.dropped - std::mem::replace(&mut self.told, self.dropped)
    }
}
