//! NUMA nodes and their CPUs.

use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};

use super::{Topology, attribute};

const NODES: &str = "devices/system/node";
/// What the firmware calls the distance from a node to itself.
const LOCAL_DISTANCE: u32 = 10;
/// Eight times what Linux can be built for.
const MAX_CPUS: usize = 1 << 16;

/// A NUMA node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// The kernel's number for it. Numbers may have gaps.
    pub id: u32,
    /// Its CPUs, in order. A node that is only memory has none.
    pub cpus: Vec<usize>,
    /// The size of its memory, where the kernel says.
    pub memory_bytes: Option<u64>,
    /// The relative cost of reaching each node, by its number. Its own is 10.
    pub distances: Vec<(u32, u32)>,
}

impl Node {
    /// The relative cost of reaching the memory of node `id`.
    pub fn distance_to(&self, id: u32) -> Option<u32> {
        let found = self.distances.iter().find(|&&(other, _)| other == id);
        found.map(|&(_, distance)| distance)
    }
}

impl Topology {
    /// The nodes, by number. Without NUMA there is one, with every CPU.
    pub fn nodes(&self) -> Vec<Node> {
        let directory = self.root.join(NODES);
        let id = |name: &String| name.strip_prefix("node")?.parse().ok();
        let mut ids: Vec<u32> = self.names_in(NODES).iter().filter_map(id).collect();
        ids.sort_unstable();
        if ids.is_empty() {
            return vec![self.whole_machine()];
        }
        let read = |&id: &u32| read_node(&directory.join(format!("node{id}")), id, &ids);
        ids.iter().map(read).collect()
    }

    fn whole_machine(&self) -> Node {
        let online = attribute(&self.root, "devices/system/cpu/online");
        Node {
            id: 0,
            cpus: online
                .and_then(|list| parse_cpu_list(&list))
                .unwrap_or_else(allowed_cpus),
            memory_bytes: None,
            distances: vec![(0, LOCAL_DISTANCE)],
        }
    }
}

fn read_node(directory: &Path, id: u32, all: &[u32]) -> Node {
    let text = |name| attribute(directory, name).unwrap_or_default();
    let kibibytes = text("meminfo").lines().find_map(|line| {
        let (_, size) = line.split_once("MemTotal:")?;
        size.split_whitespace().next()?.parse::<u64>().ok()
    });
    // The row has a column for each node that exists, not for each number.
    let row = text("distance");
    let distances = row.split_whitespace().map_while(|cell| cell.parse().ok());
    Node {
        id,
        cpus: parse_cpu_list(&text("cpulist")).unwrap_or_default(),
        memory_bytes: kibibytes.and_then(|size| size.checked_mul(1024)),
        distances: all.iter().copied().zip(distances).collect(),
    }
}

/// The CPUs on which the calling thread may run.
pub fn allowed_cpus() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU)
        .filter(|&cpu| set.is_set(cpu))
        .collect()
}

/// Reads a list such as `0-3,8`, as the kernel writes it. The result is sorted.
pub fn parse_cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for piece in text.trim().split_terminator(',') {
        let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        if first > last || last >= MAX_CPUS || cpus.len() >= MAX_CPUS {
            return None;
        }
        cpus.extend(first..=last);
    }
    cpus.sort_unstable();
    cpus.dedup();
    Some(cpus)
}
