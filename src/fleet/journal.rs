//! What the operator hears of one group: its log lines, and the counts behind its metrics.

use std::collections::BTreeMap;
use std::time::Instant;

use prometheus_client::metrics::histogram::Histogram;
use tracing::{info, warn};

use super::now;
use crate::domain::fault::Fault;
use crate::domain::group::{Event, Write};
use crate::domain::observation::{Accepted, Action, Change};

/// Codes come from outside, and each is a metric series.
const MOST_CODES: usize = 20;
const PROVISION_BUCKETS: [f64; 8] = [15.0, 30.0, 60.0, 90.0, 120.0, 180.0, 300.0, 600.0];

pub struct Journal {
    group: String,
    pub last_error: Option<(Fault, Instant)>,
    pub failures: BTreeMap<String, u64>,
    pub failed_scale_ups: u64,
    pub outside_changes: u64,
    pub provision_time: Histogram,
    /// The code with which reads are failing.
    unreadable: Option<String>,
    /// The warnings that have been logged and still hold.
    standing: Vec<String>,
}

impl Journal {
    pub fn new(group: &str) -> Self {
        Self {
            group: group.to_owned(),
            last_error: None,
            failures: BTreeMap::new(),
            failed_scale_ups: 0,
            outside_changes: 0,
            provision_time: Histogram::new(PROVISION_BUCKETS),
            unreadable: None,
            standing: Vec::new(),
        }
    }

    pub fn event(&mut self, event: Event) {
        let group = &self.group;
        match event {
            Event::OutsideChange { from, to } => {
                self.outside_changes += 1;
                info!(group, from, to, "capacity was changed from outside; following it");
            }
            Event::OtherWriter(text) => warn!(group, "{text}"),
            Event::Provisioned(time) => self.provision_time.observe(time.as_secs_f64()),
            Event::GrowthFailed(fault) => {
                warn!(group, %fault, "scale-up failed; the autoscaler is shown failed instances");
                self.failed_scale_ups += 1;
                if self.last_error.as_ref().is_none_or(|(last, _)| last.code != fault.code) {
                    self.failed(&fault);
                }
            }
            Event::GrowthCapped(count) => {
                warn!(group, count, "others filled the group; VMs over the maximum are dropped")
            }
            Event::RemovalDropped { vm, why } => warn!(group, vm, why, "a delete was given up"),
        }
    }

    /// The audit line. A request that never left is no write.
    pub fn written(&mut self, write: &Write, capacity: u32, result: &Result<Accepted, Fault>) {
        let (request_id, outcome) = match result {
            Ok(accepted) => (&accepted.request_id, "accepted".to_owned()),
            Err(fault) => {
                self.failed(fault);
                if fault.unsent {
                    return info!(group = self.group, %fault, "a write was not sent");
                }
                (&fault.request_id, fault.to_string())
            }
        };
        let (group, reason, request_id) = (&self.group, write.reason, request_id.as_deref().unwrap_or("none"));
        match &write.change {
            Change::Resize { to } => {
                info!(target: "azscale::audit", group, action = "resize", reason, from = capacity, to, request_id, outcome, "write");
            }
            Change::Batch { action, handles } => {
                let action = match action {
                    Action::Delete => "delete",
                    Action::Deallocate => "deallocate",
                    Action::Start => "start",
                };
                let instances = handles.join(",");
                info!(target: "azscale::audit", group, action, reason, instances, request_id, outcome, "write");
            }
        }
    }

    pub fn node_removed(&mut self, node: &str, result: Result<(), String>) {
        let (group, reason) = (&self.group, "its VM is parked");
        match result {
            Ok(()) => {
                info!(target: "azscale::audit", group, action = "remove-node", reason, node, outcome = "done", "write");
            }
            Err(outcome) => {
                warn!(target: "azscale::audit", group, action = "remove-node", reason, node, outcome, "write");
                self.failed(&Fault::new(crate::domain::fault::Advice::Report, "NodeNotRemoved", outcome));
            }
        }
    }

    pub fn operation_ended(&mut self, request_id: Option<String>, result: &Result<(), Fault>) {
        let (group, request_id) = (&self.group, request_id.as_deref().unwrap_or("none"));
        match result {
            Ok(()) => info!(group, request_id, "operation succeeded"),
            Err(fault) => {
                warn!(group, request_id, %fault, "operation failed");
                self.failed(fault);
            }
        }
    }

    pub fn read_failed(&mut self, fault: &Fault) {
        self.failed(fault);
        if self.unreadable.replace(fault.code.clone()).as_ref() != Some(&fault.code) {
            warn!(group = self.group, %fault, "cannot read the group; keeping the last view");
        }
    }

    pub fn read_succeeded(&mut self) {
        if self.unreadable.take().is_some() {
            info!(group = self.group, "the group can be read again");
        }
    }

    /// Logs each warning once for as long as it holds.
    pub fn warn_once(&mut self, warnings: Vec<String>) {
        for text in warnings.iter().filter(|text| !self.standing.contains(text)) {
            warn!(group = self.group, "{text}");
        }
        self.standing = warnings;
    }

    fn failed(&mut self, fault: &Fault) {
        let room = self.failures.len() < MOST_CODES || self.failures.contains_key(&fault.code);
        *self.failures.entry(if room { fault.code.clone() } else { "Other".into() }).or_default() += 1;
        self.last_error = Some((fault.clone(), now()));
    }
}
