//! What is remembered of each VM beyond Azure's last word on it.

use std::sync::Arc;
use std::time::Instant;

use super::removal::Removal;
use super::warm::Wake;
use super::{Event, GroupState};
use crate::domain::fault::Fault;
use crate::domain::id::{NodeRef, VmKey};
use crate::domain::observation::{Member, Phase};

pub struct Record {
    pub member: Member,
    /// When Azure stopped listing it.
    pub gone: Option<Instant>,
    pub seat: Seat,
    /// When it left a vacancy, or a delete of it got no clear answer. If it stays, its unit is its own again.
    pub leaving: Option<Instant>,

    /// It has been seen within capacity, so it is no overprovisioned or surge VM.
    pub established: bool,
    /// `Some` from when we see it being created until it is ready or has a Node.
    pub birth: Option<Box<Birth>>,
    /// It was asked for and has a Node, but is not up yet. The Node may be an earlier VM's with its id.
    pub owed: bool,
    /// `Some` for ever once it has had a Node.
    pub node: Option<Sighting>,
    pub removal: Option<Box<Removal>>,
    /// Why the last delete was given up. The next call for the VM is told.
    pub refusal: Option<Box<Fault>>,
    pub wake: Option<Box<Wake>>,
    /// Since when it has been listed as deallocated.
    pub off_since: Option<Instant>,
    /// After a start or a Node removal has failed, neither is tried until then.
    pub rest_until: Option<Instant>,
}

/// A VM's place in capacity at the last observation.
#[derive(Clone, Copy, PartialEq)]
pub enum Seat {
    Held,
    /// It is overprovisioned or a surge VM, or was listed before the capacity that it fills.
    Spare,
    /// It has left, or is leaving.
    Out,
}

#[derive(Default)]
pub struct Birth {
    /// When the autoscaler asked for it. `None` if it is not ours to retry.
    pub asked: Option<Instant>,
    /// When, and in which round, it was first seen to have failed.
    pub failed: Option<(Instant, u64)>,
    /// Capacity has been written again since it failed.
    pub rewritten: bool,
    /// The failure of the operation that it came from.
    pub cause: Option<Fault>,
    /// What the autoscaler is shown.
    pub error: Option<Fault>,
}

/// The last question about a VM's real Node.
pub struct Sighting {
    pub name: Box<str>,
    /// The Node's provider ID, where it differs from our default.
    pub spelling: Option<Box<str>>,
    pub link: Link,
    pub round: u64,
    /// We have removed the Node since.
    pub removed: bool,
}

/// How a Node was matched to a VM, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Link {
    /// The host name fits, but so does another VM's, or the provider ID is another cloud's.
    Doubtful,
    Hostname,
    ProviderId,
}

impl Record {
    pub fn new(member: Member) -> Self {
        Self {
            member,
            gone: None,
            seat: Seat::Out,
            leaving: None,
            established: false,
            birth: None,
            owed: false,
            node: None,
            removal: None,
            refusal: None,
            wake: None,
            off_since: None,
            rest_until: None,
        }
    }

    pub fn id(&self) -> &str {
        self.node.as_ref().and_then(|node| node.spelling.as_deref()).unwrap_or(&self.member.provider_id)
    }

    /// Azure lists it, and not as being deleted.
    pub fn exists(&self) -> bool {
        self.gone.is_none() && self.member.phase != Phase::Deleting
    }

    /// It exists, and Azure has taken on no delete of it.
    pub fn is_staying(&self) -> bool {
        self.exists() && !self.removal.as_ref().is_some_and(|removal| removal.is_deleting())
    }

    /// It needs a unit of capacity.
    pub fn fills(&self) -> bool {
        self.seat != Seat::Out
    }

    /// Its Node, if the autoscaler asked about that in this loop or the one before.
    pub fn current_node(&self, round: u64) -> Option<&Sighting> {
        self.node.as_ref().filter(|node| !node.removed && node.round + 1 >= round)
    }
}

impl GroupState {
    /// Learns from a question about a real Node. Returns whether the Node belongs to the group.
    pub fn sight(&mut self, key: &VmKey, node: &NodeRef, link: Link, now: Instant) -> bool {
        let round = self.round;
        let Some(record) = self.roster.get_mut(key) else { return false };
        if record.current_node(round).is_some_and(|known| known.link > link) {
            return false;
        }
        let usable = link != Link::Doubtful && !node.provider_id.is_empty();
        let spelling = (usable && *node.provider_id != *record.member.provider_id).then_some(&*node.provider_id);
        match &mut record.node {
            Some(known) if *known.name == node.name && known.spelling.as_deref() == spelling => {
                (known.link, known.round, known.removed) = (link, round, false);
            }
            other => {
                let (name, spelling) = (node.name.as_str().into(), spelling.map(Into::into));
                *other = Some(Sighting { name, spelling, link, round, removed: false });
            }
        }
        if let Some(asked) = record.birth.take().and_then(|birth| birth.asked) {
            record.owed = true;
            self.events.push(Event::Provisioned(now - asked));
        }
        // A Node left behind by its VM would count in the group, and hide a VM that is on its way.
        let present = record.gone.is_none() && !record.is_parked(self.settings.warm);
        let unsent = record.removal.as_ref().filter(|removal| removal.is_queued() && record.exists());
        if unsent.is_some_and(|removal| removal.reason.assumes_no_node()) {
            self.drop_removal(key, "its Node has registered".into(), None);
        }
        link != Link::Doubtful && present
    }

    /// Starts the autoscaler's next loop. Returns whether a Node dropped out of the last one.
    pub fn begin_round(&mut self, round: u64) -> bool {
        self.round = round;
        let left = |record: &Record| record.node.as_ref().is_some_and(|node| !node.removed && node.round + 2 == round);
        self.roster.values().any(|record| record.gone.is_none() && left(record))
    }

    /// Whether the autoscaler's questions would show any VM's leaving.
    pub fn is_watched(&self) -> bool {
        self.shown_records().all(|record| record.current_node(self.round).is_some())
    }

    /// Every VM that is remembered, with its host name while it exists.
    pub fn known(&self) -> impl Iterator<Item = (&VmKey, Option<&Arc<str>>, bool)> {
        self.roster.iter().map(|(key, record)| (key, record.member.host.as_ref(), record.gone.is_none()))
    }

    /// The VM that is listed under this id.
    pub fn spelled(&self, id: &str) -> Option<&VmKey> {
        self.roster.iter().find(|(_, record)| record.id() == id).map(|(key, _)| key)
    }
}
