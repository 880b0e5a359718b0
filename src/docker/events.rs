//! What has happened lately, for `docker events`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{lock, since_epoch};

/// A reader that falls further behind misses events.
const MOST_KEPT: usize = 1024;
/// Labels can be large, and each event has a copy.
const MOST_BYTES: usize = 16 << 20;

pub(super) type Labels = BTreeMap<String, String>;

pub(super) struct Event {
    pub(super) kind: &'static str,
    pub(super) action: String,
    pub(super) id: String,
    pub(super) attributes: Labels,
    pub(super) time: SystemTime,
}

#[derive(Default)]
pub(super) struct Events {
    recent: Mutex<Recent>,
    added: Condvar,
}

#[derive(Default)]
struct Recent {
    events: VecDeque<Arc<Event>>,
    bytes: usize,
    /// How many there have been.
    count: u64,
}

impl Events {
    pub(super) fn add(&self, kind: &'static str, action: &str, id: &str, attributes: Labels) {
        let event = Event {
            kind,
            action: action.into(),
            id: id.into(),
            attributes,
            time: SystemTime::now(),
        };
        let mut recent = lock(&self.recent);
        recent.bytes += event.size();
        recent.count += 1;
        recent.events.push_back(Arc::new(event));
        while recent.events.len() > MOST_KEPT || recent.bytes > MOST_BYTES {
            let oldest = recent.events.pop_front().map_or(0, |event| event.size());
            recent.bytes -= oldest;
        }
        self.added.notify_all();
    }

    /// For an object that has only a name to tell.
    pub(super) fn add_named(&self, kind: &'static str, action: &str, id: &str, name: &str) {
        self.add(kind, action, id, [("name".into(), name.into())].into());
    }

    pub(super) fn count(&self) -> u64 {
        lock(&self.recent).count
    }

    /// Those after the first `seen`, which is then brought up to date. It waits a while for one.
    pub(super) fn after(&self, seen: &mut u64, patience: Duration) -> Vec<Arc<Event>> {
        let waited =
            self.added.wait_timeout_while(lock(&self.recent), patience, |it| it.count == *seen);
        let (recent, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let unseen = recent.count - std::mem::replace(seen, recent.count);
        let known = recent.events.len().saturating_sub(unseen as usize);
        recent.events.iter().skip(known).cloned().collect()
    }
}

impl Event {
    fn size(&self) -> usize {
        let attributes = self.attributes.iter().map(|(key, value)| key.len() + value.len() + 64);
        self.action.len() + attributes.sum::<usize>()
    }

    pub(super) fn describe(&self) -> Value {
        let time = since_epoch(self.time);
        let mut event = json!({
            "Type": self.kind,
            "Action": self.action,
            "Actor": {"ID": self.id, "Attributes": self.attributes},
            "scope": "local",
            "time": time.as_secs(),
            "timeNano": time.as_nanos() as u64,
        });
        if ["container", "image"].contains(&self.kind) {
            // Older clients read these.
            event["status"] = self.action.as_str().into();
            event["id"] = self.id.as_str().into();
        }
        if let Some(image) = self.attributes.get("image").filter(|_| self.kind == "container") {
            event["from"] = image.as_str().into();
        }
        event
    }
}
