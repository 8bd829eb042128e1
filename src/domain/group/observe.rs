//! Taking in what Azure says, and deciding when to ask again.

use std::collections::BTreeSet;
use std::time::Instant;

use super::ledger::Stage;
use super::roster::{Birth, Record};
use super::timing::{LAG, MEMBER_AGE, REMEMBER_GONE, SPOT_MEMBER_AGE, STUCK, STUCK_READS};
use super::{Event, GroupState, State};
use crate::domain::fault::{Advice, Fault};
use crate::domain::id::{NodeRef, VmKey};
use crate::domain::observation::{Member, Phase, Power, Summary};
use crate::domain::settings::Settings;

impl GroupState {
    /// Whether a read shows the group as it was before something that we already know of.
    pub fn lags(&self, read: &Summary, now: Instant) -> bool {
        match (read.counter(), self.summary.counter()) {
            // The limit lets in a set that was deleted and made again.
            (Some(theirs), Some(ours)) => theirs < ours && now < self.etag_since + LAG,
            _ if read.etag.is_some() && read.etag == self.replaced => now < self.etag_since + LAG,
            _ => {
                let same_version = read.etag.is_some() && read.etag == self.summary.etag;
                !same_version && read.capacity < self.summary.capacity && self.raised.is_some_and(|at| now < at + LAG)
            }
        }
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
            && self.attempt.is_none()
            && self.count_records(|record| record.fills) == read.capacity;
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
        // Growth on top of extras opens slots that those extras already fill.
        let old_gap = old_capacity.saturating_sub(self.count_records(|record| record.fills));
        let absorbed = self.ledger.count(|slot| slot.counted).saturating_sub(old_gap);
        let absorbed = if self.summary.model.has_extras { absorbed } else { 0 };
        if read.etag != self.summary.etag {
            self.etag_since = now;
            self.doubt_tombstones();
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
        let (departures, returned) = self.recount();
        let gap = self.summary.capacity.saturating_sub(self.count_records(|record| record.fills));
        self.resolve_attempt(gap + arrivals.len() as u32, now);
        // Departures first: a VM that has arrived may stand in for one that has left.
        for key in departures {
            self.vacate(&key, now);
        }
        for key in &arrivals {
            self.welcome(key, now);
            if let Some((node, link)) = self.roster.get(key).and_then(|record| node_of(&record.member)) {
                self.sight(key, &node, link, now);
            }
        }
        let lost = self.ledger.match_gap(gap, absorbed + returned.saturating_sub(arrivals.len() as u32), now);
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
                // A lagging list can drop a new VM and bring it back.
                if record.gone.take().is_some() && record.birth.is_some() && record.removal.is_none() {
                    arrivals.push(member.key.clone());
                }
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
        (arrivals, changed)
    }

    /// Works out which VMs fill capacity. Returns those that have just ceased to, and how many have
    /// begun to: new VMs, and those whose delete has failed.
    fn recount(&mut self) -> (Vec<VmKey>, u32) {
        let (mut departures, mut begun) = (Vec::new(), 0);
        for (key, record) in &mut self.roster {
            let fills = record.exists() && !record.removal.as_ref().is_some_and(|removal| removal.is_deleting());
            if record.fills && !fills {
                departures.push(key.clone());
            }
            begun += u32::from(fills && !record.fills);
            record.fills = fills;
        }
        (departures, begun)
    }

    fn welcome(&mut self, key: &VmKey, now: Instant) {
        let Some(record) = self.roster.get_mut(key) else { return };
        if !record.fills {
            return self.ledger.open(Stage::Vacated { by_us: false }, None, now);
        }
        let slot = self.ledger.fill();
        if record.node.is_some() || (slot.is_none() && record.member.phase != Phase::Creating) {
            return;
        }
        let mut birth = Birth::default();
        match slot.map(|slot| (slot.stage, slot.asked)) {
            Some((Stage::Failed { fault, .. }, _)) => birth.cause = Some(fault),
            Some((Stage::GivenUp { .. }, _)) | None => {}
            Some((_, asked)) => birth.asked = asked,
        }
        record.birth = Some(Box::new(birth));
    }

    fn vacate(&mut self, key: &VmKey, now: Instant) {
        let building = self.is_building() || self.verdict.is_some();
        let Some(record) = self.roster.get(key) else { return };
        let by_us = record.removal.is_some();
        // A VM that vanishes before it ever came up is still owed to the autoscaler.
        // So is a failed one whose replacement was given up, when the delete had gone through after all.
        let vanished = record.gone.is_some() && !self.summary.model.has_extras;
        let owed = record.birth.as_ref().filter(|birth| !by_us && (vanished || birth.failed.is_some()));
        match owed.and_then(|birth| birth.asked) {
            Some(asked) => self.ledger.open(if building { Stage::Building } else { Stage::Awaited }, Some(asked), now),
            None => self.ledger.open(Stage::Vacated { by_us }, None, now),
        }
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
        let deleting = self.roster.values().any(|record| record.gone.is_none() && !record.fills);
        let idle = self.operations.is_empty() && !self.summary.busy;
        let mut failure = None;
        for slot in &mut self.ledger.slots {
            match slot.stage {
                Stage::Vacated { .. } if deleting => slot.since = now,
                Stage::Vacated { by_us } if now >= slot.since + LAG => {
                    slot.enter(if by_us { Stage::GivenUp { proven: false } } else { Stage::Awaited }, now);
                }
                Stage::Awaited if idle && now >= slot.since.max(calm) + LAG => {
                    let text =
                        "Azure counts this VM in the capacity, but it does not exist and no operation is creating it";
                    let fault = failure.get_or_insert_with(|| Fault::new(Advice::Report, "CapacityNotFilled", text));
                    slot.enter(Stage::Failed { fault: fault.clone(), proven: false }, now);
                }
                _ => {}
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
            || self.surplus() > 0
    }

    /// Whether this loop should read the members even though the summary has not moved.
    /// `stagger`, from 0 to 1, spreads the reads of groups that loaded together.
    pub fn members_due(&self, stagger: f64, now: Instant) -> bool {
        let Some(observed) = self.observed else { return true };
        let age = if self.summary.model.deallocates_on_eviction { SPOT_MEMBER_AGE } else { MEMBER_AGE };
        let stuck = now >= self.calm_since() + STUCK && now < observed + STUCK_READS;
        // The read that showed a change may have paired it with a lagging list, so one more follows.
        let unconfirmed = self.stirred.is_some_and(|at| observed < at + super::timing::SETTLE);
        unconfirmed || (self.in_transition() && !stuck) || now >= observed + age.mul_f64(1.0 + stagger)
    }
}
