//! The presets for NICs.

use anyhow::{Error, Result, ensure};

use super::Inputs;
use super::plan::{Plan, Trial};
use super::sites::{Copier, Site, matrix, pairs_of, ring_of, strided};
use crate::results::{Figure, Shape};
use crate::settings::catalog::*;
use crate::transfer::{Device, Executor, ExecutorKind, Memory, MemoryKind, Transfer};

/// How a preset copies between NICs.
#[derive(Clone, Copy)]
pub struct Fabric<'a> {
    pub inputs: Inputs<'a>,
    pub queue_pairs: usize,
    pub reads: bool,
}

impl<'a> Fabric<'a> {
    fn read(inputs: Inputs<'a>) -> Result<Self> {
        let settings = inputs.settings;
        let reads = settings.switch(&USE_RDMA_READ)? | settings.switch(&USE_REMOTE_READ)?;
        Ok(Self {
            inputs,
            queue_pairs: settings.number_or(&NUM_QUEUE_PAIRS, 1)?,
            reads,
        })
    }

    /// Within a rank it is a write in any case, since a line cannot say otherwise.
    fn copy(&self, from: (Memory, usize), to: (Memory, usize)) -> Transfer {
        let (own, other) = if self.reads && from.0.rank != to.0.rank {
            (to, from)
        } else {
            (from, to)
        };
        let executor = Executor {
            rank: own.0.rank,
            kind: ExecutorKind::Nic,
            index: own.1,
        };
        let copy = Transfer::copy(from.0, executor, to.0, self.inputs.bytes);
        Transfer {
            peer_nic: Some(other.1),
            sub_executors: self.queue_pairs,
            ..copy
        }
    }

    pub fn through_nearest(&self, from: Memory, to: Memory) -> Result<Transfer> {
        let end = |memory| {
            self.inputs
                .machine
                .nearest_nics(memory)
                .map(|nics| (memory, nics[0]))
                .map_err(Error::msg)
        };
        Ok(self.copy(end(from)?, end(to)?))
    }

    /// Each NIC has memory of its kind, on the device that is nearest to it.
    fn between(&self, from: Site, to: Site, kinds: [MemoryKind; 2]) -> Transfer {
        let end = |site: Site, kind: MemoryKind| {
            let nic = &self.inputs.machine.host(site.rank).nics[site.index];
            let index = if kind.is_on_device() {
                nic.nearest_gpu.unwrap_or(0)
            } else {
                nic.node
            };
            (
                Memory {
                    rank: site.rank,
                    kind,
                    index,
                },
                site.index,
            )
        };
        self.copy(end(from, kinds[0]), end(to, kinds[1]))
    }
}

fn memory_kind(
    inputs: Inputs,
    on_host: &Variable,
    kind: &Variable,
    default: usize,
) -> Result<MemoryKind> {
    let is_on_host = inputs.settings.switch(on_host)? || !inputs.machine.has(Device::Gpu);
    inputs.memory_kind(
        if is_on_host {
            Device::Node
        } else {
            Device::Gpu
        },
        kind,
        default,
    )
}

fn active_nics(inputs: Inputs) -> Result<Vec<Site>> {
    let nics = inputs.sites(Device::Nic)?;
    for rank in 0..inputs.machine.ranks() {
        ensure!(
            nics.iter().any(|nic| nic.rank == rank),
            "no NIC of rank {rank} has an active port"
        );
    }
    Ok(nics)
}

/// Adds what `NUM_QUEUE_PAIRS` asks for to a test of other executors.
pub fn add_ring(inputs: Inputs, sites: &[Site], copier: Copier, trial: &mut Trial) -> Result<()> {
    let fabric = Fabric {
        inputs,
        queue_pairs: inputs.settings.number_or(&NUM_QUEUE_PAIRS, 0)?,
        reads: false,
    };
    for (from, to) in ring_of(sites).filter(|_| fabric.queue_pairs > 0) {
        trial.add(
            fabric.through_nearest(copier.memory(from), copier.memory(to))?,
            from,
            "NIC",
        );
    }
    Ok(())
}

pub fn rings(inputs: Inputs) -> Result<Plan> {
    let (fabric, mut nics) = (Fabric::read(inputs)?, active_nics(inputs)?);
    let kind = memory_kind(inputs, &USE_CPU_MEM, &MEM_TYPE, 0)?;
    let mut plan = Plan::new(Figure::new(
        Shape::Totalled,
        "Each NIC to that of the next rank",
        "SRC",
    ));
    let trial = plan.trial([]);
    nics.sort_by_key(|nic| nic.index);
    for (from, to) in nics
        .chunk_by(|one, other| one.index == other.index)
        .flat_map(ring_of)
    {
        trial.add(
            fabric.between(from, to, [kind; 2]),
            format!("Rank {}", from.rank),
            format!("NIC {:02}", from.index),
        );
    }
    Ok(plan)
}

fn divide(
    inputs: Inputs,
    nics: &[Site],
    parts: &Variable,
    stride: &Variable,
) -> Result<Vec<Vec<Site>>> {
    let count: usize = inputs.settings.number(parts)?;
    ensure!(
        nics.len() % count == 0,
        "{} is {count}, which does not divide {} NICs",
        parts.name,
        nics.len()
    );
    Ok(strided(nics, inputs.settings.number(stride)?)
        .chunks(nics.len() / count)
        .map(Vec::from)
        .collect())
}

pub fn all_to_all(inputs: Inputs) -> Result<Plan> {
    let (fabric, nics) = (Fabric::read(inputs)?, active_nics(inputs)?);
    let kind = memory_kind(inputs, &USE_CPU_MEM, &MEM_TYPE, 0)?;
    let includes_self = inputs.settings.switch_or(&A2A_LOCAL, nics.len() == 1)?;
    let mut plan = Plan::new(matrix(Shape::Totalled, "All NICs to all", &nics));
    let trial = plan.trial([]);
    for plane in divide(inputs, &nics, &NUM_PLANES, &PLANE_STRIDE)? {
        for group in divide(inputs, &plane, &NUM_GROUPS, &GROUP_STRIDE)? {
            for (from, to) in pairs_of(&group).filter(|(from, to)| from != to || includes_self) {
                trial.add(fabric.between(from, to, [kind; 2]), from, to);
            }
        }
    }
    Ok(plan)
}

/// In each test, a NIC sends to at most one other, and receives from at most one.
pub fn pairs(inputs: Inputs) -> Result<Plan> {
    let (fabric, nics, ranks) = (
        Fabric::read(inputs)?,
        active_nics(inputs)?,
        inputs.machine.ranks(),
    );
    let kinds = [
        memory_kind(inputs, &USE_CPU_SRC_MEM, &SRC_MEM_TYPE, 2)?,
        memory_kind(inputs, &USE_CPU_DST_MEM, &DST_MEM_TYPE, 2)?,
    ];
    let width = nics.iter().map(|nic| nic.index + 1).max().unwrap_or(1);
    let ranks_at_once = if inputs.settings.switch(&PARALLEL_NODE)? {
        ranks
    } else {
        1
    };
    let nics_at_once: usize = inputs
        .settings
        .optional_number(&NIC_PARALLEL_LEVEL)?
        .unwrap_or(width);
    let round = |&(from, to): &(Site, Site)| {
        let shifts = [
            (to.rank + ranks - from.rank) % ranks,
            (to.index + width - from.index) % width,
        ];
        (shifts, from.rank / ranks_at_once, from.index / nics_at_once)
    };
    let mut pairs = Vec::from_iter(pairs_of(&nics));
    pairs.sort_by_key(round);
    let mut plan = Plan::new(matrix(Shape::Matrix, "NIC to NIC", &nics));
    for together in pairs.chunk_by(|one, other| round(one) == round(other)) {
        let trial = plan.trial([]);
        together
            .iter()
            .for_each(|&(from, to)| trial.add(fabric.between(from, to, kinds), from, to));
    }
    Ok(plan)
}

pub fn nearest_all_to_all(inputs: Inputs) -> Result<Plan> {
    let (fabric, sites) = (Fabric::read(inputs)?, inputs.main_sites()?);
    let kind = inputs.memory_kind(sites[0].device, &MEM_TYPE, 2)?;
    let mut plan = Plan::new(matrix(
        Shape::Totalled,
        "All to all, through the nearest NICs",
        &sites,
    ));
    let trial = plan.trial([]);
    for (from, to) in pairs_of(&sites) {
        trial.add(
            fabric.through_nearest(from.memory(kind), to.memory(kind))?,
            from,
            to,
        );
    }
    Ok(plan)
}
