//! Hourly prices of nodes, and what a pod's share of a node is worth.

use std::collections::HashMap;

use super::model::{Model, Priority};
use super::size::Size;
use super::template::labels::{INSTANCE_TYPE, OS, REGION, SPOT};
use super::units::GIB;

/// What a node's price depends on. Names are in lower case.
#[derive(Clone, Debug, PartialEq)]
pub struct Product {
    pub region: String,
    pub size: String,
    pub windows: bool,
    pub spot: bool,
}

impl Product {
    pub fn from_labels(labels: &HashMap<String, String>) -> Option<Self> {
        let label = |names: &[&str]| names.iter().find_map(|name| labels.get(*name)).map(|value| value.to_lowercase());
        Some(Self {
            region: label(&REGION)?,
            size: label(&INSTANCE_TYPE)?,
            windows: label(&OS).is_some_and(|os| os == "windows"),
            spot: label(&SPOT).is_some_and(|priority| priority == "spot"),
        })
    }

    /// One for each size that the group may get.
    pub fn of(model: &Model) -> impl Iterator<Item = Self> {
        model.sizes.iter().map(|size| Self {
            region: model.location.clone(),
            size: size.to_lowercase(),
            windows: model.windows,
            spot: model.priority == Priority::Spot,
        })
    }
}

/// One size's hourly prices in one region.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates([[Option<f64>; 2]; 2]);

impl Rates {
    pub fn get(&self, windows: bool, spot: bool) -> Option<f64> {
        self.0[usize::from(windows)][usize::from(spot)]
    }

    pub fn set(&mut self, windows: bool, spot: bool, price: f64) {
        self.0[usize::from(windows)][usize::from(spot)] = Some(price);
    }
}

/// What a pod requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub cpus: f64,
    pub memory_bytes: f64,
    pub gpus: f64,
}

/// The least that a pod's requests cost on any of the priced sizes. Half of a node's price is
/// put down to its CPUs and half to its memory; a GPU costs its share of the whole node.
pub fn pod_price(demand: Demand, nodes: &[(Size, f64)]) -> Option<f64> {
    let cheapest = |units: &dyn Fn(&Size) -> f64| {
        let rates = nodes.iter().filter(|(size, _)| units(size) > 0.0).map(|(size, price)| price / units(size));
        rates.min_by(f64::total_cmp)
    };
    let cpu = cheapest(&|size| f64::from(size.cpus))?;
    let gib = cheapest(&|size| size.memory_bytes as f64 / GIB as f64)?;
    let gpu = cheapest(&|size| size.accelerators.map_or(0.0, |(_, count)| f64::from(count))).unwrap_or(0.0);
    Some((demand.cpus * cpu + demand.memory_bytes / GIB as f64 * gib) / 2.0 + demand.gpus * gpu)
}
