//! From a node's ids to a group's VM in constant time, and the Nodes that match no VM yet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::group::Group;
use crate::domain::group::timing::LAG;
use crate::domain::group::{GroupState, Link};
use crate::domain::id::{Identity, NodeRef, VmKey};
use crate::domain::observation::Member;

/// Twice the nodes of the largest cluster.
const MOST_STRANGERS: usize = 10_000;
/// No real provider ID or Node name comes near this.
const LONGEST_ID: usize = 1024;
/// A Node that outlived its VM causes a read now, and then at intervals that double up to an hour.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Index {
    vms: HashMap<VmKey, Arc<Group>>,
    hosts: HashMap<Arc<str>, Vec<VmKey>>,
    prefixes: HashMap<String, Arc<Group>>,
    /// Real Nodes that were asked about and matched no VM: by the VM they name, and by host name.
    strangers: HashMap<VmKey, Stranger>,
    guests: HashMap<String, (NodeRef, u64)>,
    /// A Node has turned up that we had not heard of.
    news: bool,
    round: u64,
}

struct Stranger {
    node: NodeRef,
    round: u64,
    since: Instant,
    read_after: Instant,
}

/// A group that a Node claims to be in, though its VM is not listed.
pub struct Claim {
    pub group: Arc<Group>,
    /// The VM may simply be listed late.
    pub credible: bool,
    pub read: bool,
}

impl Index {
    pub fn add(&mut self, group: &Arc<Group>, state: &GroupState) {
        if let Some(prefix) = &state.summary().model.member_prefix {
            self.prefixes.insert(prefix.clone(), group.clone());
        }
        for (key, host, present) in state.known() {
            // A Flexible VM can move to another set.
            if present || !self.vms.contains_key(key) {
                self.vms.insert(key.clone(), group.clone());
            }
            if let Some(host) = host.filter(|_| present) {
                self.hosts.entry(host.clone()).or_insert_with(|| Vec::with_capacity(1)).push(key.clone());
            }
        }
    }

    pub fn remove(&mut self, group: &Arc<Group>, state: &GroupState) {
        if let Some(prefix) = &state.summary().model.member_prefix {
            self.prefixes.remove(prefix);
        }
        for (key, host, present) in state.known() {
            if self.vms.get(key).is_some_and(|owner| Arc::ptr_eq(owner, group)) {
                self.vms.remove(key);
            }
            let Some(host) = host.filter(|_| present) else { continue };
            if let Some(keys) = self.hosts.get_mut(host) {
                keys.retain(|other| other != key);
                if keys.is_empty() {
                    self.hosts.remove(host);
                }
            }
        }
    }

    pub fn owner(&self, key: &VmKey) -> Option<Arc<Group>> {
        self.vms.get(key).cloned()
    }

    /// The group whose VMs are named like this one.
    pub fn namesake(&self, key: &VmKey) -> Option<Arc<Group>> {
        self.prefixes.get(key.prefix().filter(|_| key.is_well_formed())?).cloned()
    }

    pub fn by_host(&self, host: &str) -> Vec<(VmKey, Arc<Group>)> {
        self.hosts.get(host).into_iter().flatten().filter_map(|key| Some((key.clone(), self.owner(key)?))).collect()
    }

    /// Remembers a real Node that names a VM which no group lists.
    pub fn meet_stranger(&mut self, key: &VmKey, node: &NodeRef, now: Instant) -> Option<Claim> {
        let group = self.namesake(key);
        if !self.strangers.contains_key(key) {
            if !fits(self.strangers.len(), node) {
                return None;
            }
            self.news = true;
            self.strangers.insert(key.clone(), Stranger { node: node.clone(), round: 0, since: now, read_after: now });
        }
        let stranger = self.strangers.get_mut(key)?;
        stranger.round = self.round;
        let (group, read) = (group?, now >= stranger.read_after);
        if read {
            stranger.read_after = now + (now - stranger.since).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        }
        Some(Claim { group, credible: now < stranger.since + LAG, read })
    }

    /// Remembers a real Node whose host name no VM has.
    pub fn meet_guest(&mut self, host: String, node: &NodeRef) {
        if let Some((_, round)) = self.guests.get_mut(&host).filter(|(known, _)| known.provider_id == node.provider_id)
        {
            *round = self.round;
        } else if fits(self.guests.len(), node) {
            self.news = true;
            self.guests.insert(host, (node.clone(), self.round));
        }
    }

    /// The Node of a VM that has only now been listed.
    pub fn node_of(&self, member: &Member) -> Option<(NodeRef, Link)> {
        if let Some(stranger) = self.strangers.get(&member.key) {
            return Some((stranger.node.clone(), Link::ProviderId));
        }
        let host = member.host.as_deref()?;
        let (node, _) = self.guests.get(host)?;
        let sure = node.identity() == Identity::Hostname && !self.hosts.contains_key(host);
        Some((node.clone(), if sure { Link::Hostname } else { Link::Doubtful }))
    }

    /// Starts the autoscaler's next loop. Returns whether the last one brought a new Node.
    pub fn begin_round(&mut self, round: u64) -> bool {
        self.round = round;
        self.strangers.retain(|_, stranger| stranger.round + 1 >= round);
        self.guests.retain(|_, (_, asked)| *asked + 1 >= round);
        std::mem::take(&mut self.news)
    }
}

fn fits(held: usize, node: &NodeRef) -> bool {
    held < MOST_STRANGERS && node.provider_id.len() + node.name.len() <= LONGEST_ID
}
