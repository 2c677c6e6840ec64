//! PCI devices and their places in the tree of bridges.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::{Topology, attribute, parse_cpu_list};
use crate::Error;

/// A PCI address, written as in `0000:3b:00.1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BusId {
    /// Behind a volume management device it has more than 16 bits.
    pub domain: u32,
    /// The bus.
    pub bus: u8,
    /// The slot, below 32.
    pub slot: u8,
    /// The function, below 8.
    pub function: u8,
}

impl fmt::Display for BusId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (domain, bus, slot) = (self.domain, self.bus, self.slot);
        write!(out, "{domain:04x}:{bus:02x}:{slot:02x}.{}", self.function)
    }
}

impl FromStr for BusId {
    type Err = Error;

    /// Takes either case and a domain of any width or none, since GPU drivers differ in those.
    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (rest, function) = text.rsplit_once('.')?;
            let (rest, slot) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            let byte = |digits, max| u8::from_str_radix(digits, 16).ok().filter(|&n| n <= max);
            Some(Self {
                domain: u32::from_str_radix(domain, 16).ok()?,
                bus: byte(bus, u8::MAX)?,
                slot: byte(slot, 31)?,
                function: byte(function, 7)?,
            })
        };
        parse().ok_or(Error::InvalidParam)
    }
}

/// One function of a PCI device.
#[derive(Clone, Debug, PartialEq)]
pub struct PciDevice {
    /// Its address.
    pub bus_id: BusId,
    /// The host bridge that it is behind, such as `pci0000:3a`.
    pub host_bridge: String,
    /// The bridges between that and the device, from the top. The first is the root port.
    pub bridges: Vec<BusId>,
    /// Its NUMA node, where the firmware says.
    pub numa_node: Option<u32>,
    /// The CPUs that are nearest to it.
    pub local_cpus: Vec<usize>,
    /// The bytes a second that the slowest link above it can carry each way, before packet headers.
    pub bandwidth: Option<f64>,
}

impl Topology {
    /// The device at an address.
    pub fn pci_device(&self, bus_id: BusId) -> Option<PciDevice> {
        self.device_at(&self.root.join(format!("bus/pci/devices/{bus_id}")))
    }

    /// The device behind an entry of `/sys/class`, such as `("infiniband", "mlx5_0")` or
    /// `("net", "eth0")`. A virtual one has none.
    pub fn class_device(&self, class: &str, name: &str) -> Option<PciDevice> {
        self.device_at(&self.root.join(format!("class/{class}/{name}/device")))
    }

    /// The nearest PCI device at or above a directory of the tree, as for a virtio device.
    pub fn device_at(&self, directory: &Path) -> Option<PciDevice> {
        let (directory, root) = (
            directory.canonicalize().ok()?,
            self.root.canonicalize().ok()?,
        );
        let above = || directory.ancestors().take_while(|&path| path != root);
        let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
        let chain: Vec<(&Path, BusId)> = above()
            .filter_map(|path| Some((path, name(path)?.parse().ok()?)))
            .collect();
        let (&(own, bus_id), bridges) = chain.split_first()?;
        Some(PciDevice {
            bus_id,
            host_bridge: name(chain.last()?.0.parent()?)?,
            bridges: bridges.iter().rev().map(|&(_, id)| id).collect(),
            // It is -1 where the firmware does not say.
            numa_node: attribute(own, "numa_node").and_then(|node| node.parse().ok()),
            local_cpus: attribute(own, "local_cpulist")
                .and_then(|list| parse_cpu_list(&list))
                .unwrap_or_default(),
            bandwidth: (chain.iter())
                .filter_map(|(path, _)| link_bandwidth(path))
                .min_by(f64::total_cmp),
        })
    }
}

fn link_bandwidth(directory: &Path) -> Option<f64> {
    let number = |name| -> Option<f64> {
        let text = attribute(directory, name)?;
        text.split(' ').next()?.parse().ok().filter(|&n| n > 0.0)
    };
    // An idle GPU slows its link down, so the current speed says little. The width stays.
    let gigatransfers = number("max_link_speed").or_else(|| number("current_link_speed"))?;
    let lanes = number("current_link_width")?;
    let coding = match gigatransfers {
        ..8.0 => 8.0 / 10.0,
        8.0..64.0 => 128.0 / 130.0,
        _ => 242.0 / 256.0,
    };
    Some(gigatransfers * 1e9 * coding * lanes / 8.0)
}
