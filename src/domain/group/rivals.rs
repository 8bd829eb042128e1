//! Telling other writers' changes from Azure's and our own. Theirs are reported, and never undone.

use std::time::{Duration, Instant};

use super::{Event, GroupState};
use crate::domain::fault::Advice;
use crate::domain::model::Priority;

/// Changes this close together are taken to answer each other.
const WINDOW: Duration = Duration::from_secs(600);
/// One warning stands for this long.
const WARNING_LIFE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Rivals {
    /// A capacity that we sent, and how far our deletes and trims may yet lower capacity.
    sent: Option<(u32, Instant)>,
    credit: Option<(u32, Instant)>,
    grew: Option<Instant>,
    shrank: Option<Instant>,
    /// The last outside change: whether it rose, how many reversals led to it, and when.
    last: Option<(bool, u32, Instant)>,
    warning: Option<(String, Instant)>,
}

fn recent(at: Instant, now: Instant) -> bool {
    now < at + WINDOW
}

impl Rivals {
    pub fn expect_rise(&mut self, to: u32, now: Instant) {
        self.sent = Some((to, now));
    }

    pub fn expect_fall(&mut self, by: u32, now: Instant) {
        let before = self.credit.filter(|(_, at)| recent(*at, now)).map_or(0, |(credit, _)| credit);
        self.credit = Some((before + by, now));
    }

    pub fn we_grew(&mut self, now: Instant) {
        self.grew = Some(now);
    }

    pub fn we_shrank(&mut self, now: Instant) {
        self.shrank = Some(now);
    }

    /// Whether our own writes account for the move.
    fn explains(&mut self, from: u32, to: u32, now: Instant) -> bool {
        if to > from {
            return self.sent.take_if(|(sent, at)| *sent == to && recent(*at, now)).is_some();
        }
        let Some((credit, _)) = self.credit.as_mut().filter(|(_, at)| recent(*at, now)) else { return false };
        let covered = *credit >= from - to;
        *credit = credit.saturating_sub(from - to);
        covered
    }

    pub fn write_accepted(&mut self) {
        self.sent = None;
    }
}

impl GroupState {
    /// The standing warning about another writer, if there is one.
    pub fn other_writer(&self, now: Instant) -> Option<&str> {
        self.rivals.warning.as_ref().filter(|(_, at)| now < *at + WARNING_LIFE).map(|(text, _)| text.as_str())
    }

    /// `lost` VMs that the autoscaler was waiting for have left capacity with this change.
    pub(super) fn note_capacity(&mut self, from: u32, lost: u32, now: Instant) {
        let to = self.summary.capacity;
        let failed = self.verdict.as_ref().is_some_and(|fault| fault.advice != Advice::Unsure);
        let rolled_back = (to < from && failed) || (lost > 0 && self.summary.failed);
        if rolled_back || (from != to && self.rivals.explains(from, to, now)) {
            return self.taken_back(lost, now);
        }
        if from == to {
            return;
        }
        self.events.push(Event::OutsideChange { from, to });
        let rose = to > from;
        let reversals = match self.rivals.last {
            Some((last_rose, count, at)) if recent(at, now) => count + u32::from(last_rose != rose),
            _ => 0,
        };
        self.rivals.last = Some((rose, reversals, now));
        let after = |ours: Option<Instant>| ours.is_some_and(|at| recent(at, now));
        if reversals >= 2 {
            self.warn_of_rival(&format!("capacity keeps going up and down, last from {from} to {to}"), now);
        } else if rose && after(self.rivals.shrank) {
            self.warn_of_rival(&format!("capacity went back from {from} to {to} after our scale-down"), now);
        } else if !rose && (lost > 0 || after(self.rivals.grew)) {
            self.note_undone_growth(now);
        }
    }

    pub(super) fn note_undone_growth(&mut self, now: Instant) {
        // An eviction looks just the same.
        if self.summary.model.priority == Priority::Regular {
            self.warn_of_rival(&format!("capacity went back to {} after our scale-up", self.summary.capacity), now);
        }
    }

    fn warn_of_rival(&mut self, what: &str, now: Instant) {
        if self.other_writer(now).is_some() {
            return;
        }
        let fix = "The activity log in Azure names the caller; let only one controller set the size";
        let fix = self.summary.model.other_owner.as_deref().unwrap_or(fix);
        let text = format!("another writer is active: {what}. azscale follows it and undoes nothing. {fix}");
        self.rivals.warning = Some((text.clone(), now));
        self.events.push(Event::OtherWriter(text));
    }
}
