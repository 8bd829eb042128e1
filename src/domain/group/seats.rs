//! Which VM or slot holds each unit of capacity.
//!
//! Capacity and members are read at different moments, and either can lag. So a unit changes hands
//! only for a reason: a VM that leaves opens a slot, a new VM closes one, and nothing but a fall in
//! capacity takes one away. Comparing totals would mistake a passing VM for lost growth.

use std::time::Instant;

use super::ledger::Stage;
use super::roster::{Record, Seat};
use super::timing::{LAG, SETTLE};
use super::{Event, GroupState};
use crate::domain::id::VmKey;
use crate::domain::observation::Phase;

impl GroupState {
    /// Accounts for a new observation, in which `arrivals` are the new VMs, in order.
    /// Returns how many VMs that the autoscaler was waiting for have left capacity.
    pub(super) fn reseat(&mut self, arrivals: &[VmKey], now: Instant) -> u32 {
        for key in self.recount(arrivals) {
            self.vacate(&key, now);
        }
        // Capacity may have fallen already for the vacancies, so they explain nothing for sure.
        let explained = self.ledger.count(|slot| slot.counted && !matches!(slot.stage, Stage::Vacated { .. }));
        self.resolve_attempt(self.unfilled() > explained, now);
        self.age_vacancies(now);
        self.seat_spares(arrivals, now);
        if self.summary.model.has_extras {
            self.prefer_nodes();
        }
        self.ledger.match_gap(self.unfilled(), now)
    }

    /// The capacity that no VM holds.
    fn unfilled(&self) -> u32 {
        self.summary.capacity.saturating_sub(self.count_records(|record| record.seat == Seat::Held))
    }

    /// How many VMs there are that capacity has no room for.
    pub(super) fn surplus(&self) -> u32 {
        let claims = self.count_records(Record::fills) + self.ledger.count(|slot| slot.counted);
        claims.saturating_sub(self.summary.capacity)
    }

    /// Returns the VMs that capacity may still count, though they have just left.
    fn recount(&mut self, arrivals: &[VmKey]) -> Vec<VmKey> {
        let mut departures = Vec::new();
        for (key, record) in &mut self.roster {
            // A list that still shows a VM which was leaving may be lagging. Only a later one tells.
            let doubted = record.leaving.is_some_and(|since| self.last_read < since + SETTLE);
            if !record.is_staying() || doubted {
                if record.seat == Seat::Held || arrivals.binary_search(key).is_ok() {
                    departures.push(key.clone());
                }
                record.seat = Seat::Out;
            } else if record.leaving.take().is_some() {
                record.seat = Seat::Held;
            } else if record.seat == Seat::Out {
                record.seat = Seat::Spare;
            }
        }
        departures
    }

    fn vacate(&mut self, key: &VmKey, now: Instant) {
        let building = self.is_building() || self.verdict.is_some();
        let Some(record) = self.roster.get_mut(key) else { return };
        let by_us = record.removal.is_some();
        // A VM that vanishes before it ever came up gives its slot back. So does an overprovisioned
        // one, and a failed one whose replacement was given up though the delete went through.
        let vanished = record.gone.is_some() || (self.summary.model.has_extras && !record.established);
        if !by_us && (vanished || record.birth.as_ref().is_some_and(|birth| birth.failed.is_some())) {
            let asked = record.birth.as_mut().and_then(|birth| birth.asked.take());
            if let Some(asked) = asked.or(std::mem::take(&mut record.owed).then_some(now)) {
                return self.ledger.open(if building { Stage::Building } else { Stage::Awaited }, Some(asked), now);
            }
            if let Some(fault) = record.birth.as_mut().and_then(|birth| birth.cause.take_if(|_| vanished)) {
                return self.ledger.open(Stage::Failed { fault, proven: false }, Some(now), now);
            }
        }
        record.leaving.get_or_insert(now);
        self.ledger.vacate(by_us, now);
    }

    /// Capacity that has not fallen long after its VM went is not going to.
    fn age_vacancies(&mut self, now: Instant) {
        let deleting = self.is_any_leaving();
        for slot in &mut self.ledger.slots {
            match slot.stage {
                Stage::Vacated { .. } if deleting => slot.since = now,
                Stage::Vacated { by_us } if now >= slot.since + LAG => {
                    slot.enter(if by_us { Stage::GivenUp { proven: false } } else { Stage::Awaited }, now);
                }
                _ => {}
            }
        }
    }

    /// Whether a listed VM is, or may be, on its way out.
    pub(super) fn is_any_leaving(&self) -> bool {
        self.roster.values().any(|record| record.gone.is_none() && !record.fills())
    }

    fn seat_spares(&mut self, arrivals: &[VmKey], now: Instant) {
        let mut room = self.unfilled().saturating_sub(self.ledger.count(|slot| slot.counted));
        let unanswered = self.attempt.is_some();
        let mut spares: Vec<_> = self.roster.iter_mut().filter(|(_, record)| record.seat == Seat::Spare).collect();
        // Those that have come up are the likeliest to stay.
        spares.sort_by_key(|(_, record)| (record.node.is_none(), record.member.phase != Phase::Ready));
        for (key, record) in spares {
            let new = arrivals.binary_search(key).is_ok();
            let slot = if new || room == 0 { self.ledger.fill() } else { None };
            if new && record.node.is_none() && (slot.is_some() || unanswered || record.member.phase == Phase::Creating)
            {
                record.birth = Some(Box::default());
            }
            let Some(slot) = slot else {
                if room > 0 {
                    (record.seat, room) = (Seat::Held, room - 1);
                }
                continue;
            };
            record.seat = Seat::Held;
            match (slot.stage, &mut record.birth) {
                (Stage::Failed { fault, .. }, Some(birth)) => birth.cause = Some(fault),
                (Stage::Failed { .. } | Stage::GivenUp { .. }, _) => {}
                (_, Some(birth)) => birth.asked = slot.asked,
                (_, None) => {
                    record.owed = slot.asked.is_some();
                    self.events.extend(slot.asked.map(|asked| Event::Provisioned(now - asked)));
                }
            }
        }
    }

    /// Azure does not say which VMs are overprovisioned. One with a Node is shown, so it needs a unit.
    fn prefer_nodes(&mut self) {
        let unproven = |record: &Record| record.seat == Seat::Held && !record.established && record.node.is_none();
        let (givers, others): (Vec<_>, Vec<_>) = self.roster.values_mut().partition(|record| unproven(record));
        let takers = others.into_iter().filter(|record| record.seat == Seat::Spare && record.node.is_some());
        for (giver, taker) in givers.into_iter().zip(takers) {
            (giver.seat, taker.seat) = (Seat::Spare, Seat::Held);
            taker.owed = giver.birth.as_mut().and_then(|birth| birth.asked.take()).is_some();
        }
    }
}
