//! The GPU executors. They reach the driver through the library's `cuda` or `rocm` module.

mod compiler;
mod device;
mod dma;
mod driver;
mod empty;
mod kernel;
mod memory;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ucx_ucs::config::Config;
use ucx_uct::module::{CUDA, ROCM};

use super::{Ends, Engine, Setup, Subtask};
use crate::data::Storage;
use crate::job::GpuTuning;
use crate::machine::Gpu;
use crate::transfer::ExecutorKind::{BatchedDma, Dma, Kernel, TensorMover};
use crate::transfer::{Memory, MemoryKind, Transfer};
use device::Device;
use driver::Driver;
pub use empty::EmptyLaunches;
use memory::{DeviceMemory, Registration};

/// The GPUs of one vendor.
#[derive(Default)]
pub struct Gpus(Vec<Arc<Device>>);

/// Where both vendors have GPUs, the one that `UCX_TLS` names comes first.
fn find_driver(config: &Config) -> Result<Driver> {
    let mut vendors = [&CUDA, &ROCM];
    vendors.sort_by_key(|known| {
        (
            !known.transports.iter().any(|name| config.tls.names(name)),
            !known.has_hardware(),
        )
    });
    let mut causes = Vec::new();
    for known in vendors {
        match known.gpu(config) {
            Ok(module) => return Driver::new(module),
            Err(off) if known.has_hardware() => causes.push(format!("{}: {off}", known.name)),
            Err(_) => {}
        }
    }
    match causes.is_empty() {
        true => bail!("there is no sign of an NVIDIA or AMD driver"),
        false => bail!(causes.join("; ")),
    }
}

fn lacks(device: &Device) -> BTreeMap<crate::transfer::ExecutorKind, String> {
    let mut lacks = BTreeMap::new();
    if let Err(error) = device.compiler() {
        lacks.extend([Kernel, TensorMover].map(|kind| (kind, error.to_string())));
    }
    match device.capability {
        Some(90..) => {}
        Some(_) => _ = lacks.insert(TensorMover, "that needs compute capability 9.0".to_owned()),
        None => _ = lacks.insert(TensorMover, "AMD's is not implemented in ucx-rs".to_owned()),
    }
    if !device.driver.has_batches() {
        lacks.insert(BatchedDma, "that needs CUDA 12.8 or ROCm 7.1".to_owned());
    }
    lacks
}

impl Gpus {
    /// Finds the GPUs, and describes them.
    pub fn find(&mut self, config: &Config) -> Result<Vec<Gpu>> {
        let driver = Arc::new(find_driver(config)?);
        let (compiler, found) = (Arc::new(driver.compiler()), driver.module.devices());
        let (count, mut gpus) = (found.len() as u32, Vec::new());
        for (number, about) in (0..).zip(found) {
            let device = Device::new(&driver, &compiler, number)?;
            gpus.push(Gpu {
                name: about.name,
                bus: about.bus,
                bytes: about.bytes,
                units: device.units,
                reaches: (0..count)
                    .filter(|&peer| driver.can_reach(number, peer))
                    .map(|peer| peer as usize)
                    .collect(),
                lacks: lacks(&device),
                ..Gpu::default()
            });
            self.0.push(Arc::new(device));
        }
        Ok(gpus)
    }

    pub fn allocate(
        &self,
        memory: &Memory,
        len: usize,
        tuning: &GpuTuning,
    ) -> Result<Arc<dyn Storage>> {
        let device = &self.0[memory.index];
        let mut storage = DeviceMemory::new(device, memory.kind, len)?;
        if tuning.validates_on_device {
            device.compiler().context("VALIDATE_ON_DEVICE")?;
            storage.checker = Some(tuning.shape);
        }
        Ok(Arc::new(storage))
    }
}

/// A transfer whose buffers its GPU can use.
struct MappedTransfer {
    number: usize,
    transfer: Transfer,
    /// Where a kernel finds each source, and then each destination.
    addresses: Vec<usize>,
    _registrations: Vec<Registration>,
    ends: Ends,
}

impl MappedTransfer {
    fn new(device: &Arc<Device>, number: usize, transfer: &Transfer, ends: &Ends) -> Result<Self> {
        let (driver, mut addresses, mut registrations) = (&device.driver, Vec::new(), Vec::new());
        for (memory, buffer) in transfer
            .memories()
            .zip(ends.sources.iter().chain(&ends.destinations))
        {
            let (peer, mut address) = (memory.index as u32, buffer.address());
            if memory.kind.is_on_device() {
                if peer != device.number && driver.can_reach(device.number, peer) {
                    driver.enable_peer(device.number, peer)?;
                }
            } else if memory.kind != MemoryKind::Unpinned {
                let (registration, mapped) = Registration::new(device, buffer)?;
                registrations.push(registration);
                address = mapped;
            }
            addresses.push(address);
        }
        Ok(Self {
            number,
            transfer: transfer.clone(),
            addresses,
            _registrations: registrations,
            ends: ends.clone(),
        })
    }
}

impl Engine for Gpus {
    fn subtasks(&mut self, setup: &Setup) -> Result<Vec<Box<dyn Subtask>>> {
        let (tuning, mut subtasks) = (&setup.job.tuning, Vec::<Box<dyn Subtask>>::new());
        let mut launches = BTreeMap::<_, Vec<MappedTransfer>>::new();
        for (number, transfer, ends) in [Kernel, Dma, BatchedDma, TensorMover]
            .into_iter()
            .flat_map(|kind| setup.transfers(kind))
        {
            let executor = transfer.executor;
            let (device, node) = (
                &self.0[executor.index],
                setup.host.gpus[executor.index].node,
            );
            let reached = MappedTransfer::new(device, number, transfer, ends)
                .with_context(|| format!("transfer {number}"))?;
            match executor.kind {
                Dma | BatchedDma => {
                    subtasks.push(Box::new(dma::Copier::new(device, node, reached, tuning)?))
                }
                _ => launches
                    .entry((executor, (!tuning.gpu.is_single_stream).then_some(number)))
                    .or_default()
                    .push(reached),
            }
        }
        for ((executor, _), transfers) in launches {
            let (device, node) = (
                &self.0[executor.index],
                setup.host.gpus[executor.index].node,
            );
            subtasks.push(Box::new(kernel::Launcher::new(
                device, node, transfers, tuning,
            )?));
        }
        Ok(subtasks)
    }
}
