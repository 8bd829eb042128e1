//! The Node that a new VM of a group will become.

pub mod labels;
pub mod reserve;
pub mod tags;

use std::collections::BTreeMap;

use super::model::Model;
use super::size::Size;
use super::units::{GIB, format_quantity};
use reserve::Reserved;
use tags::{Overrides, Taint};

/// Amounts by resource name, in thousandths.
pub type Resources = BTreeMap<String, u64>;

/// The kubelet's default.
const DEFAULT_MAX_PODS: u32 = 110;

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
}

impl Template {
    /// Promises only what every one of the `sizes` has. `None` if there are none.
    pub fn new(group: &str, model: &Model, sizes: &[&Size], reserved: &Reserved) -> Option<Self> {
        let overrides = Overrides::new(&model.tags);
        let max_pods = overrides.resources.get("pods").and_then(|pods| u32::try_from(pods / 1000).ok());
        let max_pods = max_pods.or(model.aks.as_ref().and_then(|aks| aks.max_pods)).unwrap_or(DEFAULT_MAX_PODS);
        let stated = overrides.reserved.or(reserved);
        let each = sizes.iter().map(|size| resources(model, size, max_pods, &stated));
        let (mut capacity, mut allocatable) = each.reduce(|a, b| (least(a.0, &b.0), least(a.1, &b.1)))?;
        capacity.extend(overrides.resources.clone());
        allocatable.extend(overrides.resources);

        let name = labels::host_name(group);
        let mut labels = labels::predict(&name, model, sizes);
        labels.extend(overrides.labels);
        let mut taints: Vec<Taint> =
            model.aks.iter().flat_map(|aks| &aks.taints).filter_map(|text| Taint::from_spec(text)).collect();
        taints.retain(|ours| !overrides.taints.iter().any(|tag| (&tag.key, tag.effect) == (&ours.key, ours.effect)));
        taints.extend(overrides.taints);
        Some(Self { name, labels, taints, capacity, allocatable })
    }
}

/// The amounts as Kubernetes writes them.
pub fn quantities(resources: Resources) -> BTreeMap<String, String> {
    let is_bytes = |name: &str| name == "memory" || name == "ephemeral-storage" || name.starts_with("hugepages-");
    resources.into_iter().map(|(name, amount)| (name.clone(), format_quantity(amount, is_bytes(&name)))).collect()
}

fn resources(model: &Model, size: &Size, max_pods: u32, stated: &Reserved) -> (Resources, Resources) {
    let disk = model.disk.gib.map(|gib| gib.saturating_mul(GIB));
    let whole = |name: &str, count: u64| (name.to_owned(), count.saturating_mul(1000));
    let mut capacity = Resources::from([
        whole("cpu", size.cpus.into()),
        whole("memory", size.memory_bytes),
        whole("pods", max_pods.into()),
    ]);
    capacity.extend(disk.map(|bytes| whole("ephemeral-storage", bytes)));
    capacity.extend(size.accelerators.map(|(vendor, count)| whole(vendor.resource(), count.into())));

    let mut allocatable = capacity.clone();
    allocatable.insert("cpu".into(), reserve::allocatable_millicores(model, size, stated));
    allocatable.extend([whole("memory", reserve::allocatable_memory(model, size, max_pods, stated))]);
    allocatable.extend(disk.map(|bytes| whole("ephemeral-storage", reserve::allocatable_disk(bytes, stated))));
    (capacity, allocatable)
}

fn least(ours: Resources, theirs: &Resources) -> Resources {
    ours.into_iter()
        .filter_map(|(name, amount)| theirs.get(&name).map(|other| amount.min(*other)).map(|amount| (name, amount)))
        .collect()
}
