//! Whether a test can run on a machine. The executors rely on what is checked here.

use std::collections::BTreeMap;

use crate::machine::Machine;
use crate::transfer::{Device, ExecutorKind, Memory, MemoryKind, Transfer};

pub const MAX_SUB_EXECUTORS: usize = 4096;
/// The most threads that one test may start on a rank.
const MAX_THREADS: usize = 8192;

/// The part of a transfer that a refusal is about.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// This one of the sources and then the destinations.
    Memory(usize),
    Executor,
    SubExecutors,
    Size,
}

#[derive(Debug)]
pub struct Refusal {
    pub transfer: usize,
    pub part: Part,
    pub cause: String,
}

type Verdict = Result<(), (Part, String)>;

fn demand(holds: bool, part: Part, cause: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err((part, cause())) }
}

/// Each buffer takes `offset` bytes more than its size.
pub fn check(transfers: &[Transfer], offset: usize, machine: &Machine) -> Result<(), Refusal> {
    let mut usage = Usage {
        offset,
        ..Usage::default()
    };
    for (nth, transfer) in transfers.iter().enumerate() {
        check_one(transfer, machine)
            .and_then(|()| usage.add(transfer, machine))
            .map_err(|(part, cause)| Refusal {
                transfer: nth,
                part,
                cause,
            })?;
    }
    Ok(())
}

/// Whether the machine has what the transfer names, and the executor can do what it asks.
pub fn check_one(transfer: &Transfer, machine: &Machine) -> Verdict {
    check_presence(transfer, machine)?;
    check_shape(transfer)?;
    for (nth, memory) in transfer.memories().enumerate() {
        check_reach(transfer, memory, machine).map_err(|cause| (Part::Memory(nth), cause))?;
    }
    Ok(())
}

fn check_presence(transfer: &Transfer, machine: &Machine) -> Verdict {
    for (nth, memory) in transfer.memories().enumerate() {
        let present = machine.require(memory.rank, memory.kind.device(), memory.index);
        present.map_err(|cause| (Part::Memory(nth), cause))?;
        let host = machine.host(memory.rank);
        let node = &host.nodes[host.node_of(memory)];
        if let (false, Some(why)) = (memory.kind.is_on_device(), &node.why_no_memory) {
            let (rank, id) = (memory.rank, node.id);
            let cause = format!("rank {rank} cannot use the memory of NUMA node {id}: {why}");
            return Err((Part::Memory(nth), cause));
        }
    }
    let executor = transfer.executor;
    let own = (executor.rank, executor.kind.device(), executor.index);
    let peer = transfer
        .peer_nic
        .map(|nic| (transfer.peer_rank(), Device::Nic, nic));
    for (rank, device, index) in [own].into_iter().chain(peer) {
        machine
            .require(rank, device, index)
            .map_err(|cause| (Part::Executor, cause))?;
        let host = machine.host(rank);
        let obstacle = match device {
            Device::Node if host.nodes[index].cores.is_empty() => Some(format!(
                "may run on no core of NUMA node {index}; if the node has cores, start the rank unbound, as with `mpirun --bind-to none`"
            )),
            Device::Nic if !host.nics[index].is_active => Some(format!(
                "has no active port on NIC {index}, {}",
                host.nics[index].name
            )),
            Device::Gpu => host.gpus[index].lacks.get(&executor.kind).map(|why| {
                format!(
                    "cannot use GPU {index} as a {} executor: {why}",
                    executor.kind.name()
                )
            }),
            _ => None,
        };
        obstacle.map_or(Ok(()), |obstacle| {
            Err((Part::Executor, format!("rank {rank} {obstacle}")))
        })?;
    }
    Ok(())
}

fn check_shape(transfer: &Transfer) -> Verdict {
    let (kind, name) = (transfer.executor.kind, transfer.executor.kind.name());
    let (sources, destinations) = (transfer.sources.len(), transfer.destinations.len());
    let (fits, needs) = match kind {
        ExecutorKind::Cpu | ExecutorKind::Kernel => {
            (sources + destinations > 0, "a source or a destination")
        }
        ExecutorKind::Dma | ExecutorKind::BatchedDma => (
            sources == 1 && destinations > 0,
            "one source, and a destination",
        ),
        _ => (
            sources == 1 && destinations == 1,
            "one source and one destination",
        ),
    };
    demand(fits, Part::Executor, || {
        format!("a {name} executor needs {needs}")
    })?;
    let is_at_an_end = transfer
        .memories()
        .any(|memory| memory.rank == transfer.executor.rank);
    demand(
        is_at_an_end || !kind.crosses_ranks(),
        Part::Executor,
        || format!("a {name} executor must be on the rank of its source or of its destination"),
    )?;
    // DMA ignores the count, and a kernel's 0 asks for a search.
    let least = usize::from(!matches!(kind, ExecutorKind::Dma | ExecutorKind::Kernel));
    demand(
        (least..=MAX_SUB_EXECUTORS).contains(&transfer.sub_executors),
        Part::SubExecutors,
        || format!("a {name} executor takes from {least} to {MAX_SUB_EXECUTORS} sub-executors"),
    )
}

fn check_reach(transfer: &Transfer, memory: &Memory, machine: &Machine) -> Result<(), String> {
    let (executor, name) = (transfer.executor, transfer.executor.kind.name());
    if memory.rank != executor.rank && !executor.kind.crosses_ranks() {
        return Err(format!(
            "a {name} executor cannot reach another rank's memory; use the executor U or N"
        ));
    }
    let is_private = memory.kind.is_private();
    let gpus = &machine.host(executor.rank).gpus;
    match executor.kind {
        ExecutorKind::Cpu | ExecutorKind::Ucp if is_private => Err(format!(
            "a {name} executor reaches only host memory and managed memory"
        )),
        ExecutorKind::Kernel | ExecutorKind::TensorMover if memory.kind == MemoryKind::Unpinned => {
            Err(format!(
                "a {name} executor cannot reach unpinned memory; use C, or the executor D"
            ))
        }
        ExecutorKind::Kernel | ExecutorKind::TensorMover
            if is_private && !gpus[executor.index].reaches.contains(&memory.index) =>
        {
            Err(format!(
                "GPU {} cannot reach the memory of GPU {}; use the executor D",
                executor.index, memory.index
            ))
        }
        _ => Ok(()),
    }
}

/// Something that transfers use up. Ranks on one host share its memory.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Store<'a> {
    Host(&'a str),
    Node(&'a str, usize),
    Gpu(&'a str, &'a str),
}

#[derive(Default)]
struct Usage<'a> {
    offset: usize,
    bytes: BTreeMap<Store<'a>, u128>,
    threads: BTreeMap<usize, usize>,
}

impl<'a> Usage<'a> {
    fn add(&mut self, transfer: &Transfer, machine: &'a Machine) -> Verdict {
        for memory in transfer.memories() {
            let (host, index) = (machine.host(memory.rank), memory.index);
            let mut take = |store, room: u64, holder: &dyn Fn() -> String| {
                let used = self.bytes.entry(store).or_default();
                *used += transfer.bytes as u128 + self.offset as u128;
                demand(*used <= room.into(), Part::Size, || {
                    let (used, room) = (used.div_ceil(1 << 20), room >> 20);
                    format!(
                        "the test needs at least {used} MiB of memory, and {} has {room} MiB; lower the size",
                        holder()
                    )
                })
            };
            if memory.kind.is_on_device() {
                let gpu = &host.gpus[index];
                take(Store::Gpu(&host.name, &gpu.bus), gpu.bytes, &|| {
                    format!("GPU {index} of {}", host.name)
                })?;
            } else {
                let node = &host.nodes[host.node_of(memory)];
                take(Store::Host(&host.name), host.available_bytes, &|| {
                    host.name.clone()
                })?;
                take(Store::Node(&host.name, node.id), node.bytes, &|| {
                    format!("NUMA node {} of {}", node.id, host.name)
                })?;
            }
        }
        let ranks = match transfer.executor.kind {
            ExecutorKind::Ucp => vec![transfer.executor.rank, transfer.peer_rank()],
            _ => vec![transfer.executor.rank],
        };
        for rank in ranks {
            let threads = self.threads.entry(rank).or_default();
            *threads += match transfer.executor.kind.device() {
                Device::Node => transfer.sub_executors,
                _ => 1,
            };
            demand(*threads <= MAX_THREADS, Part::SubExecutors, || {
                format!("the test needs more than {MAX_THREADS} threads on rank {rank}")
            })?;
        }
        Ok(())
    }
}
