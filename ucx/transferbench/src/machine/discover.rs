//! Looking at this host.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use ucx_ucs::memory::cgroup_limit;
use ucx_ucs::topology::{PciDevice, Proximity, Topology, allowed_cpus, parse_cpu_list};

use super::{Gpu, Host, Nic, Node};
use crate::data::Pages;

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

impl Host {
    /// Places the GPUs and NICs that the drivers have found. `root` is `/`, except in tests.
    pub fn discover(
        root: &Path,
        shows_all_nodes: bool,
        gpus: Result<Vec<Gpu>, String>,
        nics: Result<Vec<Nic>, String>,
    ) -> Result<Self> {
        fn or_why_not<T>(found: Result<Vec<T>, String>) -> (Vec<T>, String) {
            found.map_or_else(|why| (Vec::new(), why), |all| (all, String::new()))
        }
        let ((gpus, why_no_gpu), (nics, why_no_nic)) = (or_why_not(gpus), or_why_not(nics));
        let (topology, allowed) = (Topology::at(root.join("sys")), allowed_cpus());
        let available_bytes = available_bytes(root);

        let mut nodes = Vec::new();
        for node in topology
            .nodes()
            .into_iter()
            .filter(|node| shows_all_nodes || !node.cpus.is_empty())
        {
            let mut cores = node.cpus;
            cores.retain(|core| allowed.contains(core));
            cores.sort_by_cached_key(|&core| thread_number(root, core));
            let bytes = node.memory_bytes.unwrap_or(available_bytes);
            let mut node = Node {
                id: node.id as usize,
                cores,
                bytes,
                ..Node::default()
            };
            node.why_no_memory = why_no_memory(&node);
            nodes.push(node);
        }
        ensure!(!nodes.is_empty(), "/sys shows no NUMA node with cores");
        let mut host = Self {
            name: host_name(),
            available_bytes,
            nodes,
            gpus,
            nics,
            why_no_gpu,
            why_no_nic,
        };
        host.place_devices(&topology);
        Ok(host)
    }

    fn place_devices(&mut self, topology: &Topology) {
        let gpus = Vec::from_iter(
            self.gpus
                .iter()
                .map(|gpu| topology.pci_device(gpu.bus.parse().ok()?)),
        );
        let nics = Vec::from_iter(
            self.nics
                .iter()
                .map(|nic| topology.class_device("infiniband", &nic.name)),
        );
        let node_of = |device: &Option<PciDevice>| {
            let id = device.as_ref().and_then(|device| device.numa_node);
            self.nodes
                .iter()
                .position(|node| Some(node.id as u32) == id)
                .unwrap_or(0)
        };
        let proximity = |gpu: usize, nic: usize| match (&gpus[gpu], &nics[nic]) {
            (Some(gpu), Some(nic)) => gpu.proximity(nic),
            _ => Proximity::System,
        };
        for (index, nic) in self.nics.iter_mut().enumerate() {
            let nearest = least(0..gpus.len(), |gpu| proximity(gpu, index));
            nic.node = node_of(&nics[index]);
            nic.nearest_gpu = take_turns(nearest, index).first().copied();
        }
        let active = || (0..nics.len()).filter(|&nic| self.nics[nic].is_active);
        for (index, gpu) in self.gpus.iter_mut().enumerate() {
            gpu.node = node_of(&gpus[index]);
            gpu.nearest_nics = take_turns(least(active(), |nic| proximity(index, nic)), index);
        }
        for (index, node) in self.nodes.iter_mut().enumerate() {
            node.nearest_nics = least(active(), |nic| self.nics[nic].node != index);
        }
    }
}

fn why_no_memory(node: &Node) -> Option<String> {
    if node.bytes == 0 {
        Some("it has none".to_owned())
    } else if node.cores.is_empty() && Pages::new(1, node, false).is_err() {
        Some("this process may neither bind memory to it nor run on its cores".to_owned())
    } else {
        None
    }
}

/// All of the items that have the least key.
fn least<K: Ord>(
    items: impl Iterator<Item = usize> + Clone,
    key: impl Fn(usize) -> K,
) -> Vec<usize> {
    let best = items.clone().map(&key).min();
    items.filter(|&item| Some(key(item)) == best).collect()
}

/// Neighbours that are equally near to the same devices each start with another one.
fn take_turns(mut devices: Vec<usize>, turn: usize) -> Vec<usize> {
    let first = turn.checked_rem(devices.len()).unwrap_or(0);
    devices.rotate_left(first);
    devices
}

/// Which of its core's hardware threads a CPU is.
fn thread_number(root: &Path, cpu: usize) -> Option<usize> {
    let path = root.join(format!(
        "sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
    ));
    parse_cpu_list(&fs::read_to_string(path).ok()?)?
        .iter()
        .position(|&sibling| sibling == cpu)
}

/// The kernel's estimate, within the limits of this process's control groups.
fn available_bytes(root: &Path) -> u64 {
    let report = fs::read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    let estimate = report.lines().find_map(|line| {
        let kibibytes = line
            .strip_prefix("MemAvailable:")?
            .split_whitespace()
            .next()?;
        kibibytes.parse::<u64>().ok()?.checked_mul(1024)
    });
    let limits = estimate.into_iter().chain(cgroup_limit(root));
    limits.min().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host_with(files: &[(&str, &str)], shows_all_nodes: bool) -> Host {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Host::discover(root.path(), shows_all_nodes, Ok(Vec::new()), Ok(Vec::new())).unwrap()
    }

    #[test]
    fn nodes_without_cores_are_hidden_unless_asked_for() {
        let files = [
            ("sys/devices/system/node/node0/cpulist", "\n"),
            ("sys/devices/system/node/node2/cpulist", "0-3\n"),
            ("sys/devices/system/node/node5/cpulist", "4-7\n"),
        ];
        let ids = |all| Vec::from_iter(host_with(&files, all).nodes.iter().map(|node| node.id));
        assert_eq!(ids(false), [2, 5]);
        assert_eq!(ids(true), [0, 2, 5]);
    }

    #[test]
    fn a_node_without_memory_or_beyond_reach_takes_no_buffer() {
        let files = [
            ("sys/devices/system/node/node0/cpulist", "0-1000\n"),
            ("sys/devices/system/node/node1/cpulist", "0-1000\n"),
            (
                "sys/devices/system/node/node1/meminfo",
                "Node 1 MemTotal: 0 kB\n",
            ),
            ("sys/devices/system/node/node999/cpulist", "1023\n"),
        ];
        let nodes = host_with(&files, false).nodes;
        let takes_buffers = nodes.iter().map(|node| node.why_no_memory.is_none());
        assert_eq!(Vec::from_iter(takes_buffers), [true, false, false]);
    }

    #[test]
    fn the_limit_of_an_enclosing_control_group_counts() {
        let files = [
            (
                "proc/meminfo",
                "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n",
            ),
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "4096000\n"),
        ];
        assert_eq!(host_with(&files[..3], false).available_bytes, 8_192_000);
        assert_eq!(host_with(&files, false).available_bytes, 4_096_000);
    }
}
