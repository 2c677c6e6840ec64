//! What each rank has: NUMA nodes, GPUs and NICs, under the indices that files use.

mod discover;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::transfer::{Device, ExecutorKind, Memory};
pub use discover::host_name;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    /// The kernel's number for it.
    pub id: usize,
    /// Those that this rank may run on. The second threads of cores come last.
    pub cores: Vec<usize>,
    pub bytes: u64,
    pub nearest_nics: Vec<usize>,
    /// Why this rank can have no buffer there.
    #[serde(default)]
    pub why_no_memory: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub bus: String,
    pub node: usize,
    /// Its compute units or multiprocessors.
    pub units: usize,
    pub bytes: u64,
    /// The GPUs whose memory its kernels can use.
    pub reaches: Vec<usize>,
    pub nearest_nics: Vec<usize>,
    /// The executors that it cannot be, and why.
    pub lacks: BTreeMap<ExecutorKind, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    pub is_active: bool,
    pub node: usize,
    pub nearest_gpu: Option<usize>,
}

/// What one rank has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub available_bytes: u64,
    pub nodes: Vec<Node>,
    pub gpus: Vec<Gpu>,
    pub nics: Vec<Nic>,
    pub why_no_gpu: String,
    pub why_no_nic: String,
}

impl Host {
    pub fn count(&self, device: Device) -> usize {
        match device {
            Device::Node => self.nodes.len(),
            Device::Gpu => self.gpus.len(),
            Device::Nic => self.nics.len(),
        }
    }

    /// The NUMA node that holds the memory, or is nearest to it.
    pub fn node_of(&self, memory: &Memory) -> usize {
        match memory.kind.device() {
            Device::Node => memory.index,
            _ => self.gpus[memory.index].node,
        }
    }

    /// A line for each device.
    pub fn describe(&self) -> Vec<[String; 2]> {
        let nics = |nics: &[usize]| match nics {
            [] => String::new(),
            _ => format!(", nearest NICs {nics:?}"),
        };
        let nodes = self.nodes.iter().enumerate().map(|(index, node)| {
            let (cores, size) = (node.cores.len(), node.bytes >> 20);
            [
                format!("CPU {index:02}"),
                format!(
                    "NUMA node {}, {cores} cores, {size} MiB{}",
                    node.id,
                    nics(&node.nearest_nics)
                ),
            ]
        });
        let gpus = self.gpus.iter().enumerate().map(|(index, gpu)| {
            let Gpu {
                name,
                bus,
                node,
                units,
                ..
            } = gpu;
            let (size, nics) = (gpu.bytes >> 20, nics(&gpu.nearest_nics));
            [
                format!("GPU {index:02}"),
                format!("{name} at {bus}, {units} units, {size} MiB, on CPU {node:02}{nics}"),
            ]
        });
        let nics = self.nics.iter().enumerate().map(|(index, nic)| {
            let state = if nic.is_active {
                "active"
            } else {
                "not active"
            };
            [
                format!("NIC {index:02}"),
                format!("{}, {state}, on CPU {:02}", nic.name, nic.node),
            ]
        });
        let absent = [("No GPU", &self.why_no_gpu), ("No NIC", &self.why_no_nic)].into_iter();
        let absent = absent
            .filter(|(_, why)| !why.is_empty())
            .map(|(what, why)| [what.to_owned(), why.clone()]);
        nodes.chain(gpus).chain(nics).chain(absent).collect()
    }
}

/// The hosts, by rank.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine(pub Vec<Host>);

impl Machine {
    pub fn ranks(&self) -> usize {
        self.0.len()
    }

    pub fn host(&self, rank: usize) -> &Host {
        &self.0[rank]
    }

    pub fn has(&self, device: Device) -> bool {
        self.0.iter().any(|host| host.count(device) > 0)
    }

    /// Says what is there instead, if the device is absent.
    pub fn require(&self, rank: usize, device: Device, index: usize) -> Result<(), String> {
        let Some(host) = self.0.get(rank) else {
            return Err(format!(
                "there is no rank {rank}, since the job has {}",
                self.ranks()
            ));
        };
        let (what, why_none) = match device {
            Device::Node => ("NUMA node", ""),
            Device::Gpu => ("GPU", &*host.why_no_gpu),
            Device::Nic => ("NIC", &*host.why_no_nic),
        };
        let holder = match self.ranks() {
            1 => "this host".to_owned(),
            _ => format!("rank {rank} ({})", host.name),
        };
        match host.count(device) {
            count if index < count => Ok(()),
            0 => Err(format!("{holder} has no {what}: {why_none}")),
            count => Err(format!(
                "{holder} has no {what} {index}; its last is {}",
                count - 1
            )),
        }
    }

    /// The active NICs that are nearest to the memory. There is at least one.
    pub fn nearest_nics(&self, memory: Memory) -> Result<&[usize], String> {
        self.require(memory.rank, memory.kind.device(), memory.index)?;
        self.require(memory.rank, Device::Nic, 0)?;
        let host = self.host(memory.rank);
        let nics = match memory.kind.device() {
            Device::Node => &host.nodes[memory.index].nearest_nics,
            _ => &host.gpus[memory.index].nearest_nics,
        };
        match &nics[..] {
            [] => Err(format!("no NIC of rank {} has an active port", memory.rank)),
            nics => Ok(nics),
        }
    }

    /// Which of the ranks that may run on the same cores this one is, and how many those are.
    pub fn share_of_cores(&self, rank: usize) -> (usize, usize) {
        let own = self.host(rank);
        let is_alike = |host: &&Host| {
            let cores =
                |host: &Host| Vec::from_iter(host.nodes.iter().map(|node| node.cores.clone()));
            host.name == own.name && cores(host) == cores(own)
        };
        (
            self.0[..rank].iter().filter(is_alike).count(),
            self.0.iter().filter(is_alike).count(),
        )
    }
}

/// Hosts with two NUMA nodes, each of which has two GPUs and two NICs.
#[cfg(test)]
pub fn example(ranks: usize) -> Machine {
    let pair = |node: usize| vec![2 * node, 2 * node + 1];
    let node = |id| Node {
        id,
        cores: pair(id),
        bytes: 64 << 30,
        nearest_nics: pair(id),
        why_no_memory: None,
    };
    let gpu = |index: usize| Gpu {
        bus: index.to_string(),
        node: index / 2,
        units: 8,
        bytes: 16 << 30,
        reaches: pair(index / 2),
        nearest_nics: pair(index / 2),
        ..Gpu::default()
    };
    let nic = |index: usize| Nic {
        is_active: true,
        node: index / 2,
        ..Nic::default()
    };
    let host = |rank| Host {
        name: format!("host{rank}"),
        available_bytes: 100 << 30,
        nodes: (0..2).map(node).collect(),
        gpus: (0..4).map(gpu).collect(),
        nics: (0..4).map(nic).collect(),
        ..Host::default()
    };
    Machine((0..ranks).map(host).collect())
}
