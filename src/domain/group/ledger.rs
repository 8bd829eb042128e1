//! The ledger: one slot for each VM that is asked for, or counted in capacity, but does not exist.

use std::time::Instant;

use crate::domain::fault::Fault;
use crate::domain::id::placeholder_id;
use crate::domain::settings::LARGEST_GROUP;

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// Asked for, and not yet written.
    Queued,
    /// In a write whose outcome is not known yet.
    Sent,
    /// Our operation is creating it.
    Building,
    /// Our operation ended without it, so the same capacity is to be written again.
    Again,
    /// In capacity, with no operation of ours behind it.
    Awaited,
    /// Shown with an error until the autoscaler deletes it.
    Failed { fault: Fault, proven: bool },
    /// A tombstone. `proven` means that an operation said the VM had failed.
    GivenUp { proven: bool },
    /// A VM has left, and capacity has not been seen to fall yet.
    Vacated { by_us: bool },
}

#[derive(Clone, Debug)]
pub struct Slot {
    serial: u64,
    pub stage: Stage,
    /// Azure's capacity includes it.
    pub counted: bool,
    /// When the autoscaler asked for it, if it did.
    pub asked: Option<Instant>,
    pub since: Instant,
}

impl Slot {
    pub fn is_shown(&self) -> bool {
        !matches!(self.stage, Stage::GivenUp { .. } | Stage::Vacated { .. })
    }

    pub fn is_unwritten(&self) -> bool {
        matches!(self.stage, Stage::Queued | Stage::Sent)
    }

    pub fn is_tombstone(&self) -> bool {
        matches!(self.stage, Stage::GivenUp { .. })
    }

    pub fn enter(&mut self, stage: Stage, now: Instant) {
        (self.stage, self.since) = (stage, now);
    }
}

/// Slots stand in the order in which they were opened.
pub struct Ledger {
    run: u64,
    serial: u64,
    pub slots: Vec<Slot>,
}

impl Ledger {
    pub fn new(run: u64) -> Self {
        Self { run, serial: 0, slots: Vec::new() }
    }

    pub fn id(&self, group: &str, slot: &Slot) -> String {
        placeholder_id(group, self.run, slot.serial)
    }

    pub fn open(&mut self, stage: Stage, asked: Option<Instant>, now: Instant) {
        self.serial += 1;
        let counted = stage != Stage::Queued;
        self.slots.push(Slot { serial: self.serial, stage, counted, asked, since: now });
    }

    pub fn count(&self, test: impl Fn(&Slot) -> bool) -> u32 {
        self.slots.iter().filter(|slot| test(slot)).count() as u32
    }

    pub fn at(&self, stage: &Stage) -> u32 {
        self.count(|slot| slot.stage == *stage)
    }

    pub fn each_at(&mut self, stage: Stage) -> impl DoubleEndedIterator<Item = &mut Slot> {
        self.slots.iter_mut().filter(move |slot| slot.stage == stage)
    }

    /// Closes the newest slot that passes the test.
    pub fn close(&mut self, test: impl Fn(&Slot) -> bool) -> Option<Slot> {
        let at = self.slots.iter().rposition(test)?;
        Some(self.slots.remove(at))
    }

    /// Closes the slot that a new VM is likeliest to have filled.
    pub fn fill(&mut self) -> Option<Slot> {
        let rank = |slot: &Slot| match slot.stage {
            Stage::Building | Stage::Again | Stage::Awaited => Some(0),
            Stage::Failed { .. } if slot.counted => Some(1),
            Stage::GivenUp { .. } => Some(2),
            _ => None,
        };
        let (_, at) = self.slots.iter().enumerate().filter_map(|(at, slot)| Some((rank(slot)?, at))).min()?;
        Some(self.slots.remove(at))
    }

    /// Takes a placeholder out of the view. Capacity that it holds becomes a tombstone.
    pub fn give_up(&mut self, at: usize, now: Instant) {
        let slot = &mut self.slots[at];
        if slot.counted {
            let proven = matches!(slot.stage, Stage::Failed { proven: true, .. });
            slot.enter(Stage::GivenUp { proven }, now);
        } else {
            self.slots.remove(at);
        }
    }

    /// A VM has left. A fall in capacity that was held against our growth may have been for this.
    pub fn vacate(&mut self, by_us: bool, now: Instant) {
        if !self.count_again() {
            self.open(Stage::Vacated { by_us }, None, now);
        }
    }

    /// Puts back into capacity a slot that seemed to have dropped out of it, if there is one.
    fn count_again(&mut self) -> bool {
        let dropped_out = self.each_at(Stage::Building).find(|slot| !slot.counted);
        dropped_out.map(|slot| slot.counted = true).is_some()
    }

    /// Makes the counted slots as many as the `gap` between capacity and members.
    /// Returns how many VMs that the autoscaler was waiting for have left capacity.
    pub fn match_gap(&mut self, gap: u32, now: Instant) -> u32 {
        let gap = gap.min(LARGEST_GROUP);
        let counted = self.count(|slot| slot.counted);
        for _ in counted..gap {
            if !self.count_again() {
                self.open(Stage::Awaited, None, now);
            }
        }
        let mut lost = 0;
        for _ in gap..counted {
            let rank = |slot: &Slot| match slot.stage {
                Stage::Vacated { by_us } => 4 + u8::from(by_us),
                Stage::GivenUp { .. } => 3,
                Stage::Failed { .. } => 2,
                _ => u8::from(slot.asked.is_none()),
            };
            let candidates = self.slots.iter().enumerate().filter(|(_, slot)| slot.counted);
            let Some((_, at)) = candidates.map(|(at, slot)| (rank(slot), at)).max() else { break };
            let slot = &mut self.slots[at];
            // A failure must hold the target, and an operation may yet say why capacity fell.
            let held = matches!(slot.stage, Stage::Failed { .. } | Stage::Building);
            if slot.asked.is_some() && held {
                slot.counted = false;
            } else {
                lost += u32::from(slot.asked.is_some() && slot.is_shown());
                self.slots.remove(at);
            }
        }
        lost
    }
}
