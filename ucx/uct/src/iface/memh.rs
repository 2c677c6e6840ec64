//! The owner's side of memory that peers may reach.

use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};

use super::component::{Component, Reach};
use super::domain::Md;
use crate::md::{At, Backing, IpcHandle, Memory, PageSize, Pages, Rights, UctSection};
use crate::module::{self, Allocation, Gpu, Kind};

/// Registered or allocated memory. Dropping it ends all access, and frees what was allocated.
#[derive(Debug)]
pub struct Memh {
    /// Its region in the component's table.
    pub memory: Memory,
    component: &'static Component,
    rights: Rights,
    /// How other processes map a GPU's memory.
    ipc: Option<IpcHandle>,
    /// After `memory`, which lies in it.
    allocation: Option<Allocation>,
}

/// The scope of the IPC handles that this process makes and opens.
pub(super) fn ipc_scope(gpu: Gpu) -> (u8, u64) {
    (gpu.memory_type(Kind::DEVICE) as u8, module::host_id())
}

fn ipc_handle(gpu: Gpu, bytes: SpanMut<'_>) -> Result<IpcHandle> {
    let address = bytes.as_ptr().addr();
    let location = gpu.locate(address);
    if location.kind != Kind::DEVICE || address + bytes.len() > location.base + location.len {
        return Err(Error::InvalidAddr);
    }
    let (scope, share) = (ipc_scope(gpu), gpu.share(address)?);
    Ok(IpcHandle { scope, share })
}

#[allow(unsafe_code)]
impl Memh {
    fn new(memory: Memory, component: &'static Component, rights: Rights) -> Self {
        Self {
            memory,
            component,
            rights,
            ipc: None,
            allocation: None,
        }
    }

    /// Registers the caller's `bytes`, which are of one of the domain's memory types.
    ///
    /// # Safety
    /// Until the result is dropped, any thread's interface may copy to or from them. Accesses that
    /// conflict must not overlap in time.
    pub unsafe fn register(md: &Md, bytes: SpanMut<'static>, rights: Rights) -> Result<Self> {
        let component = md.component;
        if !component.registers() {
            return Err(Error::Unsupported);
        }
        let sharing = md.gpu.filter(|_| component.reach == Reach::GpuIpc);
        let ipc = sharing.map(|gpu| ipc_handle(gpu, bytes)).transpose()?;
        // SAFETY: the caller's promise is the one that `map` needs. A component for GPUs serves no
        // messages, so its table never touches the bytes.
        let mut memory = unsafe { component.regions.map(Backing::Host(bytes), rights, None) }?;
        if let Some(hca) = md.registering() {
            memory.register(hca, true);
        }
        Ok(Self {
            ipc,
            ..Self::new(memory, component, rights)
        })
    }

    /// Allocates device or managed memory.
    pub fn allocate_on_gpu(md: &Md, kind: Kind, device: u32, len: usize) -> Result<Self> {
        let gpu = md.allocating_gpu().ok_or(Error::Unsupported)?;
        let allocation = gpu.allocate(kind, device, len)?;
        let start = std::ptr::with_exposed_provenance_mut(allocation.location().base);
        let rights = Rights::of(true, true);
        // SAFETY: the allocation has these bytes, and the handle keeps it for as long as the region.
        let mut memh = unsafe { Self::register(md, SpanMut::from_raw(start, len), rights) }?;
        memh.allocation = Some(allocation);
        Ok(memh)
    }

    /// Allocates whole pages that the host's other processes can map.
    pub fn allocate(
        component: &'static Component,
        len: usize,
        at: At,
        rights: Rights,
    ) -> Result<Self> {
        if component.reach != Reach::Mapping {
            return Err(Error::Unsupported);
        }
        let pages = Pages::new(len, PageSize::Base, at)?;
        let len = pages.bytes().len();
        let backing = Backing::Pages(pages, len);
        // SAFETY: the region owns its pages, and this component serves no messages, so only the
        // holder of a `UctRkey` touches them.
        let memory = unsafe {
            component
                .regions
                .map(backing, rights, Some(crate::Sharing::Any))
        }?;
        if !memory.is_shared() {
            tracing::warn!(
                "cannot share {len} bytes; check `ulimit -n`, or see UCX_LOG_LEVEL=info"
            );
            return Err(Error::NoMemory);
        }
        Ok(Self::new(memory, component, rights))
    }

    /// Checks that a range lies in the memory, and brings in the host's pages if it `is_needed_soon`.
    pub fn advise(&self, address: u64, len: usize, is_needed_soon: bool) -> Result {
        let is_hosts = !matches!(self.component.reach, Reach::GpuCopy | Reach::GpuIpc);
        self.memory.advise(address, len, is_needed_soon && is_hosts)
    }

    /// The packed rkey, padded with zeros.
    pub fn pack_rkey(&self) -> Vec<u8> {
        let (mut desc, reach) = (self.memory.key(), self.component.reach);
        desc.ipc = self.ipc.map(|handle| (handle, self.rights));
        desc.uct = Some(UctSection {
            mark: reach as u8,
            rights: self.rights.0,
            pid: (reach == Reach::Kernel).then(std::process::id),
        });
        let mut packed = desc.pack();
        packed.resize(self.component.rkey_len(), 0);
        packed
    }
}
