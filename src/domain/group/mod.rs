//! One group's state: Azure's last word on it, and what was asked that Azure does not show yet.
//!
//! ```text
//! requests ──▶ ┌────────────────────────┐ ──▶ view
//! observe  ──▶ │ summary, roster, ledger │
//! outcome  ──▶ └────────────────────────┘ ──▶ plan
//! ```
//!
//! One task reads and writes a group, in turn, so no read of members overlaps a write.

mod growth;
mod ledger;
mod observe;
mod outcome;
mod plan;
mod removal;
mod requests;
mod rivals;
mod roster;
mod seats;
pub mod timing;
mod view;
mod warm;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use plan::{Depth, Step, Write};
pub use requests::{Doomed, Refusal};
pub use roster::Link;
pub use view::{Instance, State, Tally};

use super::fault::Fault;
use super::id::VmKey;
use super::observation::Summary;
use super::settings::{Settings, Spec};
use growth::{Attempt, Retry};
use ledger::Ledger;
use outcome::Running;
use rivals::Rivals;
use roster::Record;

/// Something that the operator or the fleet should hear of.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Capacity moved, and not by our hand.
    OutsideChange {
        from: u32,
        to: u32,
    },
    OtherWriter(String),
    /// A VM that we asked for is up, this long after the autoscaler asked.
    Provisioned(Duration),
    /// Growth has failed for good, and the autoscaler is being told.
    GrowthFailed(Fault),
    /// Others filled the group, so this many of the VMs asked for would pass the maximum.
    GrowthCapped(u32),
    RemovalDropped {
        vm: String,
        why: String,
    },
}

pub struct GroupState {
    spec: Spec,
    read_only: bool,
    settings: Settings,
    /// Capacity and ETag are those of the last whole observation, or of our own later write.
    summary: Summary,
    /// When the members were last read. `None` until the group has loaded.
    observed: Option<Instant>,
    roster: BTreeMap<VmKey, Record>,
    ledger: Ledger,
    /// The autoscaler's loops, counted by its calls to Refresh.
    round: u64,

    attempt: Option<Attempt>,
    retry: Option<Retry>,
    operations: Vec<Running>,
    /// How growth failed. It is acted on after the next read, which shows what was left behind.
    verdict: Option<Fault>,
    /// After a refusal for lack of room, growth goes on in halves to find what fits.
    probing: bool,

    /// The members should be read once more.
    stale: bool,
    /// When each depth of read may next be tried, and how many have failed in a row.
    read_after: [Option<Instant>; 3],
    /// The same for reads that no write waits on. Their budget runs out first.
    refresh_after: Option<Instant>,
    read_failures: u32,
    last_read: Instant,
    trim_after: Option<Instant>,
    /// When the ETag that we hold was new, and when we last raised capacity.
    etag_since: Instant,
    raised: Option<Instant>,
    /// When capacity was last seen to fall.
    fell: Option<Instant>,
    /// ETags that have been superseded, each with the time until which a read that has it is lagging.
    past_etags: Vec<(String, Instant)>,
    /// When Azure was last seen doing anything to the group.
    stirred: Option<Instant>,
    born: Instant,

    rivals: Rivals,
    events: Vec<Event>,
    rng: fastrand::Rng,
}

impl GroupState {
    pub fn new(spec: Spec, summary: Summary, read_only: bool, seed: u64, now: Instant) -> Self {
        Self {
            settings: Settings::new(&spec, &summary.model),
            ledger: Ledger::new(seed),
            rng: fastrand::Rng::with_seed(seed),
            spec,
            read_only,
            summary,
            observed: None,
            roster: BTreeMap::new(),
            round: 0,
            attempt: None,
            retry: None,
            operations: Vec::new(),
            verdict: None,
            probing: false,
            stale: false,
            read_after: [None; 3],
            refresh_after: None,
            read_failures: 0,
            last_read: now,
            trim_after: None,
            etag_since: now,
            raised: None,
            fell: None,
            past_etags: Vec::new(),
            stirred: None,
            born: now,
            rivals: Rivals::default(),
            events: Vec::new(),
        }
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn observed(&self) -> Option<Instant> {
        self.observed
    }

    pub fn set_spec(&mut self, spec: Spec) {
        if spec != self.spec {
            self.settings = Settings::new(&spec, &self.summary.model);
            self.spec = spec;
        }
    }

    /// Why nothing may be written now.
    pub fn frozen(&self) -> Option<&str> {
        let read_only = self.read_only.then_some("azscale runs with --read-only");
        self.summary.hold.as_deref().or(self.settings.paused.as_deref()).or(read_only)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Since when nothing has been seen to happen in Azure.
    fn calm_since(&self) -> Instant {
        self.stirred.unwrap_or(self.born)
    }
}
