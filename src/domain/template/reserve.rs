//! What the kernel, the system and the kubelet keep from pods.

use std::str::FromStr;

use crate::domain::model::Model;
use crate::domain::size::Size;
use crate::domain::units::{GIB, MIB, parse_quantity};

/// What a user says is set aside: kube-reserved, system-reserved and the eviction threshold in all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reserved {
    millicores: Option<u64>,
    memory_bytes: Option<u64>,
    disk_bytes: Option<u64>,
}

impl Reserved {
    pub fn or(&self, other: &Self) -> Self {
        Self {
            millicores: self.millicores.or(other.millicores),
            memory_bytes: self.memory_bytes.or(other.memory_bytes),
            disk_bytes: self.disk_bytes.or(other.disk_bytes),
        }
    }
}

impl FromStr for Reserved {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut reserved = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let wrong =
                || format!("{item:?} is not one of cpu=100m, memory=1Gi and ephemeral-storage=10Gi with any quantity");
            let (name, amount) = item.split_once('=').ok_or_else(wrong)?;
            let amount = parse_quantity(amount).ok_or_else(wrong)?;
            match name.trim().to_ascii_lowercase().as_str() {
                "cpu" => reserved.millicores = Some(amount),
                "memory" => reserved.memory_bytes = Some(amount.div_ceil(1000)),
                "ephemeral-storage" => reserved.disk_bytes = Some(amount.div_ceil(1000)),
                _ => return Err(wrong()),
            }
        }
        Ok(reserved)
    }
}

/// The sum over bands of `amount`, each given as its upper end and the percentage taken of it.
fn tiered(amount: u64, bands: &[(u64, u64)]) -> u64 {
    let starts = std::iter::once(0).chain(bands.iter().map(|(end, _)| *end));
    let share =
        |(start, (end, percent)): (u64, &(u64, u64))| amount.min(*end).saturating_sub(start).div_ceil(100) * percent;
    starts.zip(bands).map(share).sum()
}

pub fn allocatable_millicores(model: &Model, size: &Size, stated: &Reserved) -> u64 {
    let all = u64::from(size.cpus) * 1000;
    let aks = model.aks.as_ref().map(|_| tiered(all, &[(1000, 6), (2000, 4), (4000, 2), (u64::MAX, 1)]));
    all.saturating_sub(stated.millicores.or(aks).unwrap_or(0))
}

pub fn allocatable_memory(model: &Model, size: &Size, max_pods: u32, stated: &Reserved) -> u64 {
    let all = size.memory_bytes;
    // Linux keeps page tables and firmware areas out of what it reports. Windows reports nearly all.
    let kernel = if model.windows { MIB } else { 150 * MIB + all / 50 };
    let windows_system = if model.windows { 2 * GIB } else { 0 };
    let by_size = tiered(all, &[(4 * GIB, 25), (8 * GIB, 20), (16 * GIB, 10), (128 * GIB, 6), (u64::MAX, 2)]);
    let before_1_29 = by_size + if model.windows { 0 } else { 750 * MIB };
    let since_1_29 = ((20 * u64::from(max_pods) + 50) * MIB).min(all / 4) + 100 * MIB;
    let usual = match model.aks.as_ref().map(|aks| aks.version.as_deref().and_then(minor_version)) {
        None if model.windows => 500 * MIB,
        None => 100 * MIB,
        Some(Some(..29)) => before_1_29 + windows_system,
        Some(Some(_)) => since_1_29 + windows_system,
        Some(None) => before_1_29.max(since_1_29) + windows_system,
    };
    all.saturating_sub(kernel).saturating_sub(stated.memory_bytes.unwrap_or(usual)) / MIB * MIB
}

pub fn allocatable_disk(all: u64, stated: &Reserved) -> u64 {
    // Other partitions and the file system's own tables take the rest.
    let usable = all / 100 * 96;
    usable.saturating_sub(stated.disk_bytes.unwrap_or(usable / 10)) / MIB * MIB
}

fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}
