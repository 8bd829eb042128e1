//! GetOptions. The autoscaler does not merge a reply with its defaults, so we do.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;

use super::proto::{KubernetesDuration, NodeGroupAutoscalingOptions as Wire};
use crate::domain::template::tags::Options;

/// `None` where nothing is overridden: the only reply that every autoscaler reads rightly.
pub fn merge(defaults: Option<Wire>, ours: &Options) -> Option<Wire> {
    if *ours == Options::default() {
        return None;
    }
    let half =
        Wire { scale_down_utilization_threshold: 0.5, scale_down_gpu_utilization_threshold: 0.5, ..Wire::default() };
    let theirs = defaults.unwrap_or(half);
    let unneeded = twins(ours.unneeded_time, theirs.scale_down_unneeded_time, theirs.scale_down_unneeded_duration, 10);
    let unready = twins(ours.unready_time, theirs.scale_down_unready_time, theirs.scale_down_unready_duration, 20);
    let provision =
        twins(ours.max_provision_time, theirs.max_node_provision_time, theirs.max_node_provision_duration, 15);
    Some(Wire {
        scale_down_utilization_threshold: ours.utilization_threshold.unwrap_or(theirs.scale_down_utilization_threshold),
        scale_down_gpu_utilization_threshold: ours
            .gpu_utilization_threshold
            .unwrap_or(theirs.scale_down_gpu_utilization_threshold),
        scale_down_unneeded_time: Some(unneeded.0),
        scale_down_unneeded_duration: Some(unneeded.1),
        scale_down_unready_time: Some(unready.0),
        scale_down_unready_duration: Some(unready.1),
        max_node_provision_time: Some(provision.0),
        max_node_provision_duration: Some(provision.1),
        zero_or_max_node_scaling: theirs.zero_or_max_node_scaling,
        ignore_daemon_sets_utilization: ours.ignore_daemon_sets.unwrap_or(theirs.ignore_daemon_sets_utilization),
    })
}

/// One duration in both generations of field. An absent one makes older autoscalers panic, so
/// `minutes`, the autoscaler's built-in default, stands in where it sent none.
fn twins(
    ours: Option<Duration>,
    old: Option<KubernetesDuration>,
    new: Option<prost_types::Duration>,
    minutes: i64,
) -> (KubernetesDuration, prost_types::Duration) {
    const SECOND: i64 = 1_000_000_000;
    let nanos = ours
        .map(|time| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX))
        .or(new.map(|time| time.seconds.saturating_mul(SECOND).saturating_add(time.nanos.into())))
        .or(old.map(|time| time.duration))
        .unwrap_or(minutes * 60 * SECOND);
    (
        KubernetesDuration { duration: nanos },
        prost_types::Duration { seconds: nanos / SECOND, nanos: (nanos % SECOND) as i32 },
    )
}

/// The warnings given so far about settings that the caller loses when it is sent options.
#[derive(Default)]
pub struct Losses(Mutex<BTreeSet<&'static str>>);

impl Losses {
    /// The fields that the caller fills in show its version.
    pub fn warn_once(&self, group: &str, defaults: &Wire) {
        let loss = match (defaults.max_node_provision_time, defaults.max_node_provision_duration) {
            (None, None) => {
                "1.27 and 1.28 then set --max-node-provision-time to 0, and delete new VMs before they join"
            }
            (Some(_), None) if !defaults.ignore_daemon_sets_utilization => {
                "1.29 to 1.32 then turn --ignore-daemonsets-utilization off, and cannot be sent the tag for it"
            }
            (None, Some(_)) => {
                "1.35 and later then set --max-node-startup-time to 0, and count booting nodes as unready"
            }
            _ => return,
        };
        if self.0.lock().insert(loss) {
            tracing::warn!(
                group,
                "tags override autoscaling options, and cluster-autoscaler {loss}; if that is yours, remove the tags"
            );
        }
    }
}
