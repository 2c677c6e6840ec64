//! How far a device is from another, or from a thread's memory.

use super::{PciDevice, Topology};

/// The highest thing that a transfer has to cross. Nearer sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proximity {
    /// They are functions of one device.
    Device,
    /// PCI switches below one root port.
    Switch,
    /// One host bridge.
    HostBridge,
    /// The fabric within one NUMA node.
    Node,
    /// The link between NUMA nodes.
    System,
}

/// What a path adds to a transfer. These are rough figures, for ranking paths.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Distance {
    /// In seconds.
    pub latency: f64,
    /// In bytes a second. It is infinite where the path sets no limit.
    pub bandwidth: f64,
}

impl Distance {
    /// No cost, which is also assumed of what is not known.
    pub const NONE: Self = Self {
        latency: 0.0,
        bandwidth: f64::INFINITY,
    };
}

impl Proximity {
    /// The cost of a transfer between two devices that are this far apart.
    pub fn distance(self) -> Distance {
        let (latency, bandwidth) = match self {
            Self::Device => return Distance::NONE,
            Self::Switch => (150e-9, f64::INFINITY),
            Self::HostBridge => (250e-9, 24e9),
            Self::Node => (300e-9, 16e9),
            Self::System => (500e-9, 4e9),
        };
        Distance { latency, bandwidth }
    }
}

impl PciDevice {
    /// How near another device is.
    pub fn proximity(&self, other: &Self) -> Proximity {
        let place = |device: &Self| (device.bus_id.domain, device.bus_id.bus, device.bus_id.slot);
        if place(self) == place(other) {
            Proximity::Device
        } else if !self.bridges.is_empty() && self.bridges.first() == other.bridges.first() {
            Proximity::Switch
        } else if self.host_bridge == other.host_bridge {
            Proximity::HostBridge
        } else if self.numa_node == other.numa_node {
            Proximity::Node
        } else {
            Proximity::System
        }
    }

    /// The cost of a transfer to another device, within what the links of both can carry.
    pub fn distance(&self, other: &Self) -> Distance {
        let proximity = self.proximity(other);
        let mut distance = proximity.distance();
        if proximity != Proximity::Device {
            let links = [self.bandwidth, other.bandwidth].into_iter().flatten();
            distance.bandwidth = links.fold(distance.bandwidth, f64::min);
        }
        distance
    }
}

impl Topology {
    /// The mean cost for a device to reach the memory of a thread that runs on any of `cpus`.
    ///
    /// The firmware's relative distance is taken as tens of nanoseconds, so local memory is 100 ns.
    pub fn memory_distance(&self, device: &PciDevice, cpus: &[usize]) -> Distance {
        let nodes = self.nodes();
        let Some(home) = nodes.iter().find(|node| Some(node.id) == device.numa_node) else {
            return Distance::NONE;
        };
        let distances: Vec<u32> = (cpus.iter())
            .filter_map(|cpu| nodes.iter().find(|n| n.cpus.binary_search(cpu).is_ok()))
            .filter_map(|node| home.distance_to(node.id))
            .collect();
        let total: f64 = distances.iter().copied().map(f64::from).sum();
        Distance {
            latency: total / distances.len().max(1) as f64 * 10e-9,
            bandwidth: device.bandwidth.unwrap_or(f64::INFINITY),
        }
    }
}
