//! Buffers on a GPU. The test writes and checks a copy on the host, and the driver moves that.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use anyhow::{Context, Result, anyhow, ensure};
use ucx_ucs::config::Config;
use ucx_uct::module::{Allocation, CUDA, CURRENT_DEVICE, Gpu, Kind, Queue, ROCM};

use crate::options::{MemoryType, Plan, name};

/// The GPUs that have such memory, with their driver loaded. `None` for the host's.
pub(super) fn gpu_of(memory: MemoryType) -> Result<Option<Gpu>> {
    let known = match memory {
        MemoryType::Host => return Ok(None),
        MemoryType::Cuda | MemoryType::CudaManaged => &CUDA,
        MemoryType::Rocm | MemoryType::RocmManaged => &ROCM,
    };
    // The module reports through this program's log, not the library's.
    ucx_ucs::log::init();
    let (config, module) = (Config::read(None, None)?, known.name);
    let refuse = |why: String| anyhow!("-m {}: {why}", name(memory));
    if !known.transports.iter().any(|it| config.tls.allows(it)) {
        return Err(refuse(format!("UCX_TLS leaves out {module}; add it")));
    }
    let gpu = known.gpu(&config).map(Some);
    gpu.map_err(|off| refuse(format!("the {module} module is off: {off}")))
}

/// Makes this side's GPU current on this thread. Unless `-a` names one, the server has the first and
/// the client the second, as upstream's have.
pub fn select_gpus(plan: &Plan, is_server: bool) -> Result<()> {
    let named = (plan.accelerators).map(|both| if is_server { both.1 } else { both.0 });
    for memory in [plan.memory.0, plan.memory.1] {
        let Some(gpu) = gpu_of(memory)? else {
            continue;
        };
        let count = gpu.wake().map_err(anyhow::Error::msg)?;
        let named = named.filter(|it| name(it.vendor) == gpu.name());
        let device = (named.and_then(|it| it.device)).unwrap_or(u32::from(!is_server) % count);
        ensure!(
            device < count,
            "-a: this host has no GPU {device}; its last is {}",
            count - 1
        );
        gpu.select(device)?;
    }
    Ok(())
}

/// Memory on a GPU, of which some bytes on the host are a copy.
pub(super) struct GpuMemory {
    /// First, because dropping it waits for the copies that use the memory.
    queue: RefCell<Queue>,
    _allocation: Option<Allocation>,
    start: usize,
    copy_start: usize,
}

impl GpuMemory {
    /// Allocates GPU memory with the contents of `copy`. `None` if that is the host's.
    pub(super) fn allocate(memory: MemoryType, copy: &[Cell<u8>]) -> Result<Option<Self>> {
        let Some(gpu) = gpu_of(memory)? else {
            return Ok(None);
        };
        let kind = match memory {
            MemoryType::CudaManaged | MemoryType::RocmManaged => Kind::MANAGED,
            _ => Kind::DEVICE,
        };
        let allocation = gpu.allocate(kind, CURRENT_DEVICE, copy.len().max(1));
        let allocation =
            allocation.with_context(|| format!("cannot allocate {} bytes on a GPU", copy.len()))?;
        // SAFETY: the allocation is long enough, and is kept.
        let mut gpu_memory = unsafe { Self::at(gpu, allocation.location().base, copy) }?;
        gpu_memory._allocation = Some(allocation);
        Ok(Some(gpu_memory))
    }

    /// Gives the memory at `start` the contents of `copy`.
    ///
    /// # Safety
    /// It must be as long as `copy`, and outlive the result.
    pub(super) unsafe fn at(gpu: Gpu, start: usize, copy: &[Cell<u8>]) -> Result<Self> {
        let gpu_memory = Self {
            queue: RefCell::new(gpu.queue(CURRENT_DEVICE)?),
            _allocation: None,
            start,
            copy_start: copy.as_ptr() as usize,
        };
        gpu_memory.upload(copy);
        Ok(gpu_memory)
    }

    /// Where a part of the copy lies on the GPU.
    pub(super) fn address(&self, part: &[Cell<u8>]) -> *mut c_void {
        (self.start + (part.as_ptr() as usize - self.copy_start)) as *mut c_void
    }

    #[cold]
    pub(super) fn upload(&self, part: &[Cell<u8>]) {
        self.copy(
            self.address(part) as usize,
            part.as_ptr() as usize,
            part.len(),
        );
    }

    #[cold]
    pub(super) fn download(&self, part: &[Cell<u8>]) {
        self.copy(
            part.as_ptr() as usize,
            self.address(part) as usize,
            part.len(),
        );
    }

    /// The module logs a failure, and the test then sees wrong data.
    fn copy(&self, to: usize, from: usize, len: usize) {
        let mut queue = self.queue.borrow_mut();
        // SAFETY: one side is a part of the copy, which is made of cells, and the other its GPU
        // memory.
        if len > 0 && unsafe { queue.copy(to, from, len) }.is_ok() {
            let _ = queue.wait();
        }
    }
}
