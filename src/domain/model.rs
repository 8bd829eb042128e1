//! What a group's VMs are like, and how Azure treats the group.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum Kind {
    #[default]
    Uniform,
    Flexible,
    AksScaleSet,
    AksVirtualMachines,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    #[default]
    Regular,
    Spot,
    /// A new VM may be either.
    Mixed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub kind: Kind,
    /// The scale set that holds the VMs, where there is one.
    pub set_name: Option<String>,
    /// The [`VmKey::prefix`](super::id::VmKey::prefix) of the VMs that Azure creates here.
    pub member_prefix: Option<String>,
    pub location: String,
    /// More than one for an instance mix.
    pub sizes: Vec<String>,
    pub zones: Vec<String>,
    pub windows: bool,
    pub priority: Priority,
    pub deallocates_on_eviction: bool,
    pub disk: OsDisk,
    pub tags: Tags,
    /// When the VM profile last changed, in RFC 3339.
    pub changed_at: Option<String>,
    /// Azure fills missing capacity by itself, so none may ever be trimmed.
    pub refills: bool,
    /// Azure adds VMs beyond capacity for a while.
    pub has_extras: bool,
    /// Only one operation may run at a time.
    pub exclusive: bool,
    /// The fewest VMs that Azure allows.
    pub floor: u32,
    pub aks: Option<AksNodes>,
    /// Who else manages the group, and what the operator should do about that.
    pub other_owner: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OsDisk {
    pub gib: Option<u64>,
    pub ephemeral: bool,
    pub tier: Option<String>,
}

/// What is known of how AKS sets up the nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AksNodes {
    pub pool: String,
    pub version: Option<String>,
    pub max_pods: Option<u32>,
    pub labels: BTreeMap<String, String>,
    /// Each as `key=value:Effect`.
    pub taints: Vec<String>,
}

/// Azure's tags. Their names keep their case, but are compared without it, as Azure does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tags(pub BTreeMap<String, String>);

impl Tags {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}
