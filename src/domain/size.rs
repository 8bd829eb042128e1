//! VM sizes, reduced to what templates and quota need.

use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Size {
    pub name: String,
    /// The name of its quota, in lower case.
    pub family: String,
    /// What the guest can use. A constrained size has fewer than quota is charged for.
    pub cpus: u32,
    pub quota_cpus: u32,
    pub memory_bytes: u64,
    pub arm64: bool,
    pub accelerators: Option<(Vendor, u32)>,
    /// The subscription may not use it in this region at all, or not in these zones.
    pub barred: bool,
    pub barred_zones: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd,
    Xilinx,
}

impl Vendor {
    /// The resource that the vendor's device plugin advertises.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia.com/gpu",
            Self::Amd => "amd.com/gpu",
            Self::Xilinx => "xilinx.com/fpga-xilinx_u250_gen3x16_xdma_shell_2_1-0",
        }
    }
}

impl Size {
    /// Whether a group in these zones can get no VM of this size.
    pub fn is_barred(&self, zones: &[String]) -> bool {
        self.barred || (!zones.is_empty() && zones.iter().all(|zone| self.barred_zones.contains(zone)))
    }
}

/// A region's sizes, by name in lower case.
pub type Sizes = HashMap<String, Size>;

/// Every one of the sizes, or the name of the first that is unknown.
pub fn look_up<'a>(sizes: &'a Sizes, names: &'a [String]) -> Result<Vec<&'a Size>, &'a str> {
    let find = |name: &str| sizes.get(name).or_else(|| sizes.get(name.strip_suffix("_promo")?));
    names.iter().map(|name| find(&name.to_lowercase()).ok_or(name.as_str())).collect()
}
