//! Taking in what Azure says, and deciding when to ask again.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::ledger::Stage;
use super::roster::Record;
use super::timing::{LAG, MEMBER_AGE, REMEMBER_GONE, SETTLE, SPOT_MEMBER_AGE, STUCK, STUCK_READS};
use super::{Event, GroupState, State};
use crate::domain::fault::{Advice, Fault};
use crate::domain::id::{NodeRef, VmKey};
use crate::domain::observation::{Member, Phase, Power, Summary};
use crate::domain::settings::Settings;

impl GroupState {
    /// Whether a read shows the group as it was before something that we already know of.
    pub fn lags(&self, read: &Summary, now: Instant) -> bool {
        let same_version = read.etag.is_some() && read.etag == self.summary.etag;
        // Deletes need not move the ETag, but growth always does.
        if same_version && read.capacity > self.summary.capacity {
            return self.fell.is_some_and(|at| now < at + SETTLE);
        }
        match (read.counter(), self.summary.counter()) {
            // The limit lets in a set that was deleted and made again.
            (Some(theirs), Some(ours)) => theirs < ours && now < self.etag_since + LAG,
            _ if self.past_etags.iter().any(|(past, until)| read.etag.as_ref() == Some(past) && now < *until) => true,
            _ => !same_version && read.capacity < self.summary.capacity && self.raised.is_some_and(|at| now < at + LAG),
        }
    }

    /// The ETag that we hold is about to be replaced.
    pub(super) fn retire_etag(&mut self, suspect_for: Duration, now: Instant) {
        self.past_etags.retain(|(_, until)| now < *until);
        self.past_etags.extend(self.summary.etag.clone().map(|etag| (etag, now + suspect_for)));
        self.etag_since = now;
    }

    /// Takes the model and any hold from a summary. Capacity counts only together with members.
    pub fn adopt_model(&mut self, read: &Summary) {
        if read.model != self.summary.model {
            self.settings = Settings::new(&self.spec, &read.model);
            self.summary.model = read.model.clone();
        }
        self.summary.hold.clone_from(&read.hold);
    }

    /// Takes a fresh summary in place of a whole observation, if it leaves no room for doubt.
    pub fn confirm(&mut self, read: &Summary, now: Instant) -> bool {
        let plain = !read.differs(&self.summary)
            && read.etag.is_some()
            && !self.stale
            && self.read_failures == 0
            && self.attempt.is_none()
            && !self.is_any_leaving()
            && self.count_records(Record::fills) == read.capacity;
        if plain {
            self.adopt_model(read);
            self.read_succeeded(now);
        }
        plain
    }

    /// Takes in a whole observation. `node_of` finds a Node that was asked about before its VM
    /// was listed, so that the VM is never shown without it.
    pub fn observe(
        &mut self,
        read: Summary,
        members: Vec<Member>,
        node_of: impl Fn(&Member) -> Option<(NodeRef, super::Link)>,
        now: Instant,
    ) {
        let first = self.observed.is_none();
        let (old_capacity, moved) = (self.summary.capacity, !first && read.differs(&self.summary));
        if read.etag != self.summary.etag {
            // Not for long: AKS's ETags have no order, so this read may be the one that lags.
            self.retire_etag(SETTLE, now);
            self.doubt_tombstones();
        }
        if read.capacity < old_capacity {
            self.fell = Some(now);
        }
        if self.summary.busy && !read.busy {
            self.hasten_polls(now);
        }
        self.adopt_model(&read);
        self.summary = Summary { model: self.summary.model.clone(), ..read };

        let (arrivals, changed) = self.take_members(members, now);
        if moved || self.summary.busy || (changed && !first) {
            self.stirred = Some(now);
        }
        for key in &arrivals {
            if let Some((node, link)) = self.roster.get(key).and_then(|record| node_of(&record.member)) {
                self.sight(key, &node, link, now);
            }
        }
        let lost = self.reseat(&arrivals, now);
        if !first {
            self.note_capacity(old_capacity, lost, now);
        }

        self.observed = Some(now);
        self.stale = false;
        self.read_succeeded(now);
        self.age_records(now);
        self.apply_verdict(now);
        self.age_slots(now);
        self.judge_births(now);
        self.review_removals(now);
        self.review_wakes(now);
    }

    /// Returns the VMs that are new, and whether anything differs from the last list.
    fn take_members(&mut self, members: Vec<Member>, now: Instant) -> (Vec<VmKey>, bool) {
        let listed: BTreeSet<VmKey> = members.iter().map(|member| member.key.clone()).collect();
        let (mut arrivals, mut changed) = (Vec::new(), false);
        for (key, record) in &mut self.roster {
            if record.gone.is_none() && !listed.contains(key) {
                (record.gone, changed) = (Some(now), true);
            }
        }
        for member in members {
            let same_vm = |record: &&mut Record| match (&record.member.uid, &member.uid) {
                (Some(old), Some(new)) => old == new,
                _ => record.gone.is_none_or(|at| now < at + LAG),
            };
            if let Some(record) = self.roster.get_mut(&member.key).filter(same_vm) {
                changed |= record.gone.take().is_some();
                changed |= record.member != member;
                // The index shares the strings that the record already has.
                let host = record.member.host.take().filter(|old| member.host.as_ref().is_none_or(|new| new == old));
                record.member = Member { key: record.member.key.clone(), host: host.or(member.host), ..member };
            } else {
                changed = true;
                arrivals.push(member.key.clone());
                let mut record = Record::new(member);
                // A Node that outlived the VM with this id will be the new VM's too.
                record.node = self.roster.remove(&record.member.key).and_then(|old| old.node);
                record.node.take_if(|node| node.round + 1 < self.round);
                self.roster.insert(record.member.key.clone(), record);
            }
        }
        arrivals.sort();
        (arrivals, changed)
    }

    fn age_records(&mut self, now: Instant) {
        // While Azure adds extras, it is not known which VMs those are, even if there is room for all.
        let within_capacity = self.surplus() == 0 && !self.extras_expected();
        let round = self.round;
        self.roster.retain(|_, record| {
            record.gone.is_none_or(|at| now < at + REMEMBER_GONE) || record.current_node(round).is_some()
        });
        for record in self.roster.values_mut().filter(|record| record.gone.is_none()) {
            record.established |= within_capacity;
            record.owed &= record.member.phase == Phase::Creating;
            // One that is being updated may be starting, and a lagging read would hide that it is up.
            let off = record.member.power == Power::Deallocated && record.member.phase != Phase::Updating;
            record.off_since = off.then(|| record.off_since.unwrap_or(now));
            if record.member.phase == Phase::Ready
                && let Some(asked) = record.birth.take().and_then(|birth| birth.asked)
            {
                self.events.push(Event::Provisioned(now - asked));
            }
        }
    }

    /// Settles the gaps that have outlasted any lag.
    fn age_slots(&mut self, now: Instant) {
        let calm = self.calm_since();
        let idle = self.operations.is_empty() && !self.summary.busy;
        let mut failure = None;
        for slot in self.ledger.each_at(Stage::Awaited) {
            if idle && now >= slot.since.max(calm) + LAG {
                let text =
                    "Azure counts this VM in the capacity, but it does not exist and no operation is creating it";
                let fault = failure.get_or_insert_with(|| Fault::new(Advice::Report, "CapacityNotFilled", text));
                slot.enter(Stage::Failed { fault: fault.clone(), proven: false }, now);
            }
        }
        self.events.extend(failure.map(Event::GrowthFailed));
    }

    /// Another write may have set Azure to filling the gap after all.
    pub(super) fn doubt_tombstones(&mut self) {
        for slot in &mut self.ledger.slots {
            if let Stage::GivenUp { proven } | Stage::Failed { proven, .. } = &mut slot.stage {
                *proven = false;
            }
        }
    }

    /// Asks for the members to be read.
    pub fn want_members(&mut self) {
        self.stale = true;
    }

    /// Whether a read of the members is wanted, and not held up by a pause.
    pub fn is_reading(&self, now: Instant) -> bool {
        self.stale && self.refresh_after.is_none_or(|after| after <= now)
    }

    /// Whether something is on its way in or out.
    pub fn in_transition(&self) -> bool {
        let moving = |record: &Record| {
            let settled = record.state() == State::Running || self.is_parked(record) && !self.is_parking(record);
            let switching =
                matches!(record.member.power, Power::Deallocating | Power::Deallocated) && record.off_since.is_none();
            record.gone.is_none() && (!settled || record.wake.is_some() || switching)
        };
        self.summary.busy
            || !self.operations.is_empty()
            || self.ledger.slots.iter().any(|slot| !slot.is_tombstone())
            || self.roster.values().any(moving)
            || self.is_any_leaving()
            || self.surplus() > 0
    }

    /// Whether this loop should read the members even though the summary has not moved.
    /// `stagger`, from 0 to 1, spreads the reads of groups that loaded together.
    pub fn members_due(&self, stagger: f64, now: Instant) -> bool {
        let Some(observed) = self.observed else { return true };
        let age = if self.summary.model.deallocates_on_eviction { SPOT_MEMBER_AGE } else { MEMBER_AGE };
        let stuck = now >= self.calm_since() + STUCK && now < observed + STUCK_READS;
        // The read that showed a change may have paired it with a lagging list, so one more follows.
        let unconfirmed = self.stirred.is_some_and(|at| observed < at + SETTLE);
        unconfirmed || (self.in_transition() && !stuck) || now >= observed + age.mul_f64(1.0 + stagger)
    }
}
