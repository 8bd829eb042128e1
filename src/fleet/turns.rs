//! Sets that collided on a shared network resource retry one at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A stuck operation holds up the others for this long at most.
const LONGEST_TURN: Duration = Duration::from_secs(60);

/// The groups that are growing: since when, and whether as a retry after a collision.
#[derive(Default)]
pub struct Turns(Mutex<BTreeMap<String, (Instant, bool)>>);

impl Turns {
    /// A first retry waits only for other retries. Later ones wait for all growth.
    pub fn is_free(&self, id: &str, collisions: u32, now: Instant) -> bool {
        let blocks = |since: Instant, retry: bool| now < since + LONGEST_TURN && (retry || collisions > 1);
        !self.0.lock().iter().any(|(other, (since, retry))| other != id && blocks(*since, *retry))
    }

    pub fn take(&self, id: &str, now: Instant) {
        self.0.lock().insert(id.to_owned(), (now, true));
    }

    pub fn note(&self, id: &str, growing: bool, now: Instant) {
        let mut groups = self.0.lock();
        if growing {
            groups.entry(id.to_owned()).or_insert((now, false));
        } else {
            groups.remove(id);
        }
    }
}
