//! The devices that a preset uses, and the transfer that suits a pair of them.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::Inputs;
use crate::check::check_one;
use crate::machine::Machine;
use crate::results::{Figure, Shape};
use crate::settings::catalog::*;
use crate::transfer::{Device, Executor, ExecutorKind, Memory, MemoryKind, Transfer};

/// One device of one rank. It displays as the label of a row or a column.
#[derive(Clone, Copy, PartialEq)]
pub struct Site {
    pub rank: usize,
    pub device: Device,
    pub index: usize,
    shows_rank: bool,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.shows_rank {
            write!(f, "R{} ", self.rank)?;
        }
        write!(
            f,
            "{} {:02}",
            ["CPU", "GPU", "NIC"][self.device as usize],
            self.index
        )
    }
}

impl Site {
    pub fn memory(self, kind: MemoryKind) -> Memory {
        Memory {
            rank: self.rank,
            kind,
            index: self.index,
        }
    }

    pub fn executor(self, kind: ExecutorKind) -> Executor {
        Executor {
            rank: self.rank,
            kind,
            index: self.index,
        }
    }

    /// Its cores or its compute units.
    pub fn units(self, machine: &Machine) -> usize {
        let host = machine.host(self.rank);
        match self.device {
            Device::Gpu => host.gpus[self.index].units,
            _ => host.nodes[self.index].cores.len(),
        }
    }
}

/// An empty matrix of every site to every site.
pub fn matrix(shape: Shape, title: &str, sites: &[Site]) -> Figure {
    Figure::new(shape, title, "SRC\\DST")
        .between(&Vec::from_iter(sites.iter().map(Site::to_string)))
}

/// Takes the sites in steps of `stride`, and then those that were stepped over.
pub fn strided(sites: &[Site], stride: usize) -> Vec<Site> {
    let lap = |start| sites.iter().copied().skip(start).step_by(stride);
    (0..stride.min(sites.len())).flat_map(lap).collect()
}

/// Every ordered pair, also of a site with itself.
pub fn pairs_of(sites: &[Site]) -> impl Iterator<Item = (Site, Site)> {
    sites
        .iter()
        .flat_map(move |&from| sites.iter().map(move |&to| (from, to)))
}

/// Each site with the next, and the last with the first.
pub fn ring_of(sites: &[Site]) -> impl Iterator<Item = (Site, Site)> {
    sites
        .iter()
        .copied()
        .zip(sites.iter().copied().cycle().skip(1))
}

impl Inputs<'_> {
    /// The devices of a kind, rank by rank. NICs count only if they are active, and NUMA nodes
    /// only if they take buffers.
    pub fn sites(&self, device: Device) -> Result<Vec<Site>> {
        let most = match device {
            Device::Node => self.settings.optional_number(&NUM_CPU_DEVICES)?,
            Device::Gpu => self.settings.optional_number(&NUM_GPU_DEVICES)?,
            Device::Nic => None,
        };
        let (mut sites, shows_rank) = (Vec::new(), self.machine.ranks() > 1);
        for (rank, host) in self.machine.0.iter().enumerate() {
            let usable = (0..host.count(device)).filter(|&index| match device {
                Device::Node => host.nodes[index].why_no_memory.is_none(),
                Device::Gpu => true,
                Device::Nic => host.nics[index].is_active,
            });
            sites.extend(usable.take(most.unwrap_or(usize::MAX)).map(|index| Site {
                rank,
                device,
                index,
                shows_rank,
            }));
        }
        Ok(sites)
    }

    pub fn cpus_and_gpus(&self) -> Result<Vec<Site>> {
        let mut sites = [self.sites(Device::Node)?, self.sites(Device::Gpu)?].concat();
        sites.sort_by_key(|site| site.rank);
        Ok(sites)
    }

    /// The GPUs, or the CPUs where there are none. There is at least one.
    pub fn main_sites(&self) -> Result<Vec<Site>> {
        let gpus = self.sites(Device::Gpu)?;
        let sites = if gpus.is_empty() {
            self.sites(Device::Node)?
        } else {
            gpus
        };
        ensure!(
            !sites.is_empty(),
            "NUM_CPU_DEVICES and NUM_GPU_DEVICES leave no device"
        );
        Ok(sites)
    }

    /// The site whose number is in `variable`.
    pub fn chosen(&self, sites: &[Site], variable: &Variable, default: usize) -> Result<Site> {
        let nth: usize = self.settings.number_or(variable, default)?;
        let site = sites.get(nth).copied();
        site.with_context(|| {
            format!(
                "{} is {nth}, but there are {} devices, which count from 0",
                variable.name,
                sites.len()
            )
        })
    }

    /// The kind of memory of a device that the number in `variable` stands for.
    pub fn memory_kind(
        &self,
        device: Device,
        variable: &Variable,
        default: usize,
    ) -> Result<MemoryKind> {
        let kinds = if device == Device::Gpu {
            &MemoryKind::ON_DEVICE[..]
        } else {
            &MemoryKind::BY_NODE
        };
        self.settings.choice_or(variable, default, kinds)
    }

    pub fn can_run(&self, transfer: &Transfer) -> bool {
        check_one(transfer, self.machine).is_ok()
    }
}

/// How a preset copies between CPUs and GPUs.
#[derive(Clone, Copy)]
pub struct Copier<'a> {
    inputs: Inputs<'a>,
    pub cpu_memory: MemoryKind,
    pub gpu_memory: MemoryKind,
    pub gpu_executor: ExecutorKind,
    pub threads: usize,
    /// By default, as many as the GPU has units.
    pub blocks: Option<usize>,
    pub workers: usize,
    pub pulls: bool,
}

impl<'a> Copier<'a> {
    /// One that no setting has a say in.
    pub fn plain(inputs: Inputs<'a>, sub_executors: usize) -> Self {
        Self {
            inputs,
            cpu_memory: MemoryKind::Pinned,
            gpu_memory: MemoryKind::Device,
            gpu_executor: ExecutorKind::Kernel,
            threads: sub_executors,
            blocks: Some(sub_executors),
            workers: sub_executors,
            pulls: false,
        }
    }

    /// `dma` is the preset's switch for that executor.
    pub fn read(inputs: Inputs<'a>, dma: &Variable) -> Result<Self> {
        let (settings, mut copier) = (inputs.settings, Self::plain(inputs, 1));
        copier.cpu_memory = inputs.memory_kind(Device::Node, &CPU_MEM_TYPE, 0)?;
        copier.threads = settings.number(&NUM_CPU_SE)?;
        copier.pulls = settings.switch(&USE_REMOTE_READ)?;
        if inputs.machine.ranks() > 1 {
            copier.workers = settings.number(&NUM_UCP_SE)?;
        }
        let (by_dma, by_mover) = (settings.switch(dma)?, settings.switch(&USE_TDM_EXEC)?);
        ensure!(
            !(by_dma && by_mover),
            "{} and USE_TDM_EXEC exclude each other",
            dma.name
        );
        if by_dma || by_mover {
            let has_gpu = inputs
                .machine
                .require(0, Device::Gpu, 0)
                .map_err(anyhow::Error::msg);
            has_gpu.context("the chosen executor needs a GPU")?;
            copier.gpu_executor = if by_dma {
                ExecutorKind::Dma
            } else {
                ExecutorKind::TensorMover
            };
        }
        if inputs.machine.has(Device::Gpu) {
            copier.gpu_memory = inputs.memory_kind(Device::Gpu, &GPU_MEM_TYPE, 0)?;
            copier.blocks = settings.optional_number(&NUM_GPU_SE)?;
        }
        Ok(copier)
    }

    pub fn memory(&self, site: Site) -> Memory {
        site.memory(if site.device == Device::Gpu {
            self.gpu_memory
        } else {
            self.cpu_memory
        })
    }

    /// The source's device does the copy, or with `pulls` the destination's. But a CPU leaves to a
    /// GPU what it cannot reach, and between ranks it uses UCP.
    pub fn copy(&self, from: Site, to: Site) -> Transfer {
        let (own, other) = if self.pulls { (to, from) } else { (from, to) };
        let is_beyond_cpu = other.device == Device::Gpu && self.gpu_memory != MemoryKind::Managed;
        let by = if own.device == Device::Node && is_beyond_cpu && own.rank == other.rank {
            other
        } else {
            own
        };
        let (kind, sub_executors) = match by.device {
            Device::Gpu => (
                self.gpu_executor,
                self.blocks.unwrap_or(by.units(self.inputs.machine)),
            ),
            _ if from.rank != to.rank => (ExecutorKind::Ucp, self.workers),
            _ => (ExecutorKind::Cpu, self.threads),
        };
        let copy = Transfer::copy(
            self.memory(from),
            by.executor(kind),
            self.memory(to),
            self.inputs.bytes,
        );
        Transfer {
            sub_executors,
            ..copy
        }
    }

    /// The same, unless the machine cannot do it.
    pub fn possible(&self, from: Site, to: Site) -> Option<Transfer> {
        Some(self.copy(from, to)).filter(|transfer| self.inputs.can_run(transfer))
    }
}
