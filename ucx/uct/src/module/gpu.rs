//! One vendor's GPUs, through the table of its module.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::fmt;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{self, NonNull};

use ucx_abi::{self as abi, ucs_memory_type_t};
use ucx_module::accelerator::{self, Device, DmaBuf, Kind, Location, Share};
use ucx_module::{Accelerator, Module, Settings, Writer};
use ucx_ucs::Result;
use ucx_ucs::config::Config;
use ucx_ucs::status::result_of;

/// One vendor's GPUs.
#[derive(Clone, Copy)]
pub struct Gpu {
    name: &'static str,
    table: &'static Accelerator,
}

impl Gpu {
    pub(super) fn of(name: &'static str, module: &Module, config: &Config) -> Option<Self> {
        let table = module.accelerator?;
        let is_cached = match name {
            "cuda" => config.cuda_ipc_cache,
            _ => config.rocm_ipc_cache_ipc_handles,
        };
        let config = Config {
            gpu_ipc_cache: if is_cached { config.gpu_ipc_cache } else { 0 },
            ..config.clone()
        };
        (table.configure)(Settings::of(&config));
        Some(Self { name, table })
    }

    /// `cuda` or `rocm`.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// The `UCS_MEMORY_TYPE_*` of this vendor's memory of that kind.
    pub fn memory_type(self, kind: Kind) -> ucs_memory_type_t {
        match (self.name, kind) {
            ("cuda", Kind::DEVICE) => abi::UCS_MEMORY_TYPE_CUDA,
            ("cuda", Kind::MANAGED) => abi::UCS_MEMORY_TYPE_CUDA_MANAGED,
            (_, Kind::DEVICE) => abi::UCS_MEMORY_TYPE_ROCM,
            (_, Kind::MANAGED) => abi::UCS_MEMORY_TYPE_ROCM_MANAGED,
            _ => abi::UCS_MEMORY_TYPE_HOST,
        }
    }

    /// Initialises the driver and counts the devices, or says why there is none.
    pub fn wake(self) -> Result<u32, String> {
        let (mut devices, mut why_not) = (0, String::new());
        let status = (self.table.wake)(&mut devices, Writer::to(&mut why_not));
        result_of(status).map(|()| devices).map_err(|_| why_not)
    }

    /// The devices, in the order of their numbers. It initialises the driver.
    pub fn devices(self) -> Vec<Device> {
        let describe = |number| {
            let mut device = Device::default();
            let (name, bus) = (Writer::to(&mut device.name), Writer::to(&mut device.bus));
            (self.table.describe)(number, name, bus, &mut device.bytes);
            device
        };
        (0..self.wake().unwrap_or(0)).map(describe).collect()
    }

    /// Where `address` lies now.
    #[inline]
    pub fn locate(self, address: usize) -> Location {
        let mut location = Location::default();
        if !crate::sys::own_memory::is_heap_or_stack(address) {
            (self.table.locate)(address, &mut location);
        }
        location
    }

    /// Allocates memory of any kind but the host's.
    pub fn allocate(self, kind: Kind, device: u32, len: usize) -> Result<Allocation> {
        let mut location = Location::default();
        result_of((self.table.allocate)(kind, device, len, &mut location))?;
        Ok(Allocation {
            gpu: self,
            location,
        })
    }

    /// Makes a queue of copies.
    pub fn queue(self, device: u32) -> Result<Queue> {
        let mut queue = ptr::null_mut();
        result_of((self.table.open_queue)(device, &mut queue))?;
        Ok(Queue { gpu: self, queue })
    }

    /// Describes the device memory at `address` for other processes of this host.
    pub fn share(self, address: usize) -> Result<Share> {
        let mut share = [0; size_of::<Share>()];
        result_of((self.table.share)(address, &mut share)).map(|()| share)
    }

    /// Lets `device` reach `len` bytes that another process has shared.
    pub fn attach(self, share: &Share, len: usize, device: u32) -> Result<Attached> {
        let mut address = 0;
        result_of((self.table.attach)(share, len, device, &mut address))?;
        Ok(Attached { gpu: self, address })
    }

    /// Lets go of the memory of other processes that is not in use.
    pub fn trim(self) {
        (self.table.trim)();
    }

    /// Lends `register` a dma-buf of the pages that hold `len` bytes of device memory.
    pub(crate) fn export<T>(
        self,
        address: usize,
        len: usize,
        register: impl FnOnce(&DmaBuf) -> T,
    ) -> Result<T> {
        let mut pages = DmaBuf::default();
        result_of((self.table.export)(address, len, &mut pages))?;
        // SAFETY: the module has opened it for us.
        let _open = unsafe { OwnedFd::from_raw_fd(pages.descriptor) };
        Ok(register(&pages))
    }

    /// Whether an allocation that [`locate`](Self::locate) has found is still there.
    pub(crate) fn holds(self, location: &Location) -> bool {
        (self.table.holds)(location)
    }

    /// Makes what HCAs have written to `device` visible to kernels. If the driver has no call
    /// for that it fails, and the next copy out of that memory does so instead.
    pub fn flush(self, device: u32) -> Result {
        result_of((self.table.flush)(device))
    }

    /// Makes `device` current on this thread, for direct calls to the driver.
    pub fn select(self, device: u32) -> Result {
        result_of((self.table.select)(device))
    }

    /// Looks a function up in the driver.
    pub fn symbol(self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the name is a C string.
        NonNull::new(unsafe { (self.table.symbol)(name.as_ptr()) })
    }
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.table, other.table)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Memory from a GPU's driver, until this is dropped.
#[derive(Debug)]
pub struct Allocation {
    gpu: Gpu,
    location: Location,
}

impl Allocation {
    /// Its kind, device, start and length.
    pub fn location(&self) -> Location {
        self.location
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `location` came from `allocate`, and is freed once. Copies that use it end first.
        unsafe { (self.gpu.table.free)(&self.location) };
    }
}

/// Another process's device memory, within reach until this is dropped.
#[derive(Debug)]
pub struct Attached {
    gpu: Gpu,
    address: usize,
}

impl Attached {
    /// Where the shared bytes start in this process.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // SAFETY: `address` came from `attach`, and is detached once. Copies that use it end first.
        unsafe { (self.gpu.table.detach)(self.address) };
    }
}

/// The position of a copy in its queue. The default comes before all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Copies that one device makes, in order. Dropping it waits for them.
#[derive(Debug)]
pub struct Queue {
    gpu: Gpu,
    queue: *mut accelerator::Queue,
}

// SAFETY: a queue belongs to no thread, and each use borrows it exclusively.
unsafe impl Send for Queue {}

impl Queue {
    /// Starts a copy between any kinds of memory.
    ///
    /// # Safety
    /// Both ranges must stay valid, and be left alone, until the ticket is reached or a poll fails.
    pub unsafe fn copy(&mut self, to: usize, from: usize, len: usize) -> Result<Ticket> {
        let mut ticket = 0;
        // SAFETY: the queue is open, and the ranges stay valid until the copy has ended.
        result_of(unsafe { (self.gpu.table.copy)(self.queue, to, from, len, &mut ticket) })?;
        Ok(Ticket(ticket))
    }

    /// Waits for `awaited`, and returns the last ticket up to which all copies have ended.
    /// After an error no copy is under way, and those that were may be incomplete.
    pub fn poll(&mut self, awaited: Ticket) -> Result<Ticket> {
        let mut reached = 0;
        // SAFETY: the queue is open.
        result_of(unsafe { (self.gpu.table.poll)(self.queue, awaited.0, &mut reached) })?;
        Ok(Ticket(reached))
    }

    /// Waits for every copy.
    pub fn wait(&mut self) -> Result {
        self.poll(Ticket(u64::MAX)).map(drop)
    }

    /// The driver's stream, for direct calls to the driver.
    pub fn native(&mut self) -> Result<*mut c_void> {
        let mut stream = ptr::null_mut();
        // SAFETY: the queue is open.
        result_of(unsafe { (self.gpu.table.stream)(self.queue, &mut stream) }).map(|()| stream)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the queue is open, and this is its last use.
        unsafe { (self.gpu.table.close_queue)(self.queue) };
    }
}
