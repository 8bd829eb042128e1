//! The Kubernetes objects that travel inside messages: a template Node out, a Pod in.

use std::collections::BTreeMap;

use k8s_pb::api::core::v1::{Container, Node, NodeCondition, NodeSpec, NodeStatus, Pod, Taint};
use k8s_pb::apimachinery::pkg::api::resource::Quantity;
use k8s_pb::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use prost::{DecodeError, Message};

use crate::domain::price::Demand;
use crate::domain::template::{Resources, Template, quantities};
use crate::domain::units::parse_quantity;
use crate::fleet::GROUP_ANNOTATION;

/// What a healthy kubelet reports.
const CONDITIONS: [(&str, &str); 5] = [
    ("Ready", "True"),
    ("NetworkUnavailable", "False"),
    ("MemoryPressure", "False"),
    ("DiskPressure", "False"),
    ("PIDPressure", "False"),
];

pub fn encode_node(group: &str, template: Template) -> Vec<u8> {
    let amounts = |resources: Resources| {
        quantities(resources).into_iter().map(|(name, text)| (name, Quantity { string: Some(text) })).collect()
    };
    let taints = template.taints.into_iter().map(|taint| Taint {
        key: Some(taint.key),
        value: Some(taint.value),
        effect: Some(taint.effect.into()),
        ..Taint::default()
    });
    let conditions = CONDITIONS.map(|(kind, status)| NodeCondition {
        r#type: Some(kind.into()),
        status: Some(status.into()),
        ..NodeCondition::default()
    });
    let node = Node {
        metadata: Some(ObjectMeta {
            name: Some(template.name),
            labels: template.labels,
            annotations: BTreeMap::from([(GROUP_ANNOTATION.into(), group.into())]),
            ..ObjectMeta::default()
        }),
        spec: Some(NodeSpec { taints: taints.collect(), ..NodeSpec::default() }),
        status: Some(NodeStatus {
            capacity: amounts(template.capacity),
            allocatable: amounts(template.allocatable),
            conditions: conditions.into(),
            ..NodeStatus::default()
        }),
    };
    node.encode_to_vec()
}

/// What the scheduler reserves for the pod: its containers together, or its largest init container.
pub fn decode_demand(pod: &[u8]) -> Result<Demand, DecodeError> {
    let spec = Pod::decode(pod)?.spec.unwrap_or_default();
    let total = |wanted: fn(&str) -> bool| {
        let request = |container: &Container| {
            let requests = container.resources.iter().flat_map(|resources| &resources.requests);
            let amounts = requests.filter(|(name, _)| wanted(name)).filter_map(|(_, amount)| amount.string.as_deref());
            amounts.filter_map(parse_quantity).map(|thousandths| thousandths as f64 / 1000.0).sum::<f64>()
        };
        let is_sidecar = |container: &&Container| container.restart_policy.as_deref() == Some("Always");
        let running = spec.containers.iter().chain(spec.init_containers.iter().filter(is_sidecar));
        spec.init_containers.iter().map(request).fold(running.map(request).sum(), f64::max)
    };
    Ok(Demand {
        cpus: total(|name| name == "cpu"),
        memory_bytes: total(|name| name == "memory"),
        gpus: total(|name| name.ends_with("/gpu")),
    })
}
