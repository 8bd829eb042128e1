//! The next thing for a group's task to do.

use std::time::Instant;

use super::GroupState;
use super::timing::LOOK_AGAIN;
use crate::domain::fault::{Advice, Fault};
use crate::domain::id::VmKey;
use crate::domain::observation::{Action, Change, Operation};

/// How much a read must cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// The summary, and the members too unless it plainly agrees with those we know.
    Summary,
    Members,
    /// Summary, members and summary again, with the two summaries alike.
    Steady,
}

#[derive(Debug)]
pub enum Step {
    /// A write waits on this read, so it must come from Azure now.
    Prepare(Depth),
    /// Only the view waits on this read.
    Refresh,
    Write(Write),
    Poll(Operation),
    RemoveNode {
        key: VmKey,
        name: String,
        provider_id: String,
    },
    /// Until then, or until something is asked.
    Sleep(Option<Instant>),
}

#[derive(Clone, Debug)]
pub struct Write {
    pub change: Change,
    pub reason: &'static str,
    pub(super) work: Work,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Grow,
    Trim(u32),
    Remove(Vec<VmKey>),
    Start(Vec<VmKey>),
}

#[derive(Clone, Copy, PartialEq)]
enum Intent {
    Start,
    Grow,
    Remove,
    Trim(u32),
    /// Nothing to write yet, but a read may change that.
    Look,
}

impl GroupState {
    /// `fresh` is the depth of the read for a write that was the step before, if it was one:
    /// no write is planned on anything older. `turn` is false while a retry must let others go first.
    pub fn next(&mut self, fresh: Option<Depth>, turn: bool, now: Instant) -> Step {
        let mut wake = self.expire_removals(now);
        let mut wake_at = |at: Instant| wake = Some(wake.map_or(at, |other| other.min(at)));
        if let Some(why) = self.frozen() {
            self.fail_growth(&Fault::new(Advice::Report, "GroupFrozen", why), false, now);
        } else if let Some(depth) = fresh {
            self.cap_growth();
            if depth >= Depth::Members {
                self.assign_parked(now);
            }
        }

        let mut needed = None;
        for (intent, due, depth) in self.intents(turn, now) {
            if due <= now && fresh >= Some(depth) {
                if let Some(step) = self.begin(intent, now) {
                    return step;
                }
                wake_at(now + LOOK_AGAIN);
                continue;
            }
            let due = self.read_after[depth as usize].map_or(due, |after| due.max(after));
            if due <= now {
                needed = needed.or(Some(depth));
            } else {
                wake_at(due);
            }
        }
        match self.next_poll() {
            Some((due, operation)) if due <= now => return Step::Poll(operation.clone()),
            Some((due, _)) => wake_at(due),
            None => {}
        }
        if let Some(depth) = needed {
            return Step::Prepare(depth);
        }
        match self.refresh_after {
            Some(after) if self.stale && after > now => wake_at(after),
            _ if self.stale => return Step::Refresh,
            _ => {}
        }
        Step::Sleep(wake)
    }

    /// What there is to write, the most pressing first, with when and on what read.
    fn intents(&self, turn: bool, now: Instant) -> Vec<(Intent, Instant, Depth)> {
        let exclusive = self.summary.model.exclusive;
        if self.frozen().is_some() || self.observed.is_none() || (exclusive && !self.operations.is_empty()) {
            return Vec::new();
        }
        let earliest = if exclusive && self.summary.busy { self.last_read + LOOK_AGAIN } else { self.last_read };
        let growth_depth = if exclusive || self.has_parked() { Depth::Members } else { Depth::Summary };
        let growth = self.growth_due(now).map(|due| if turn { due } else { due.max(now + LOOK_AGAIN / 5) });
        let removal = self.removal_due();
        let removal_if =
            |first: bool| removal.filter(|due| due.1 == first).map(|(due, _)| (Intent::Remove, due, Depth::Members));
        let candidates = [
            self.start_due().map(|due| (Intent::Start, due, Depth::Members)),
            removal_if(true),
            growth.map(|due| (Intent::Grow, due, growth_depth)),
            removal_if(false),
            self.trim_due().map(|(due, to)| (Intent::Trim(to), due, Depth::Steady)),
            self.replacement_due().map(|due| (Intent::Look, due, Depth::Members)),
            self.leftover_node(now).map(|_| (Intent::Look, now, Depth::Members)),
        ];
        candidates.into_iter().flatten().map(|(intent, due, depth)| (intent, due.max(earliest), depth)).collect()
    }

    fn begin(&mut self, intent: Intent, now: Instant) -> Option<Step> {
        let (change, reason, work) = match intent {
            Intent::Grow => {
                let reason = if self.retry.is_some() { "scale-up, retried" } else { "scale-up" };
                (Change::Resize { to: self.begin_growth(now) }, reason, Work::Grow)
            }
            Intent::Trim(to) => {
                self.rivals.expect_fall(self.summary.capacity - to, now);
                self.raised = None;
                (Change::Resize { to }, "trim capacity that no VM fills", Work::Trim(to))
            }
            Intent::Remove => {
                let (action, keys, reason) = self.begin_removal(now)?;
                (self.batch(action, &keys), reason.describe(), Work::Remove(keys))
            }
            Intent::Start => {
                let keys = self.begin_start();
                (self.batch(Action::Start, &keys), "scale-up from the warm pool", Work::Start(keys))
            }
            Intent::Look => {
                let (key, name, provider_id) = self.leftover_node(now)?;
                return Some(Step::RemoveNode { key, name, provider_id });
            }
        };
        Some(Step::Write(Write { change, reason, work }))
    }

    fn batch(&self, action: Action, keys: &[VmKey]) -> Change {
        let handles = keys.iter().filter_map(|key| self.roster.get(key)).map(|record| record.member.handle.to_string());
        Change::Batch { action, handles: handles.collect() }
    }
}
