//! Memory that peers may put to, get from and change atomically.
//!
//! Every access is checked: by the owner against its table of regions, or by a peer against its own
//! mapping of the region. So one that is out of range, or whose region is gone, touches nothing.

mod key;
mod on_gpu;
mod reading;
mod region;
mod remote;
mod window;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxHashMap;
use ucx_abi::{UCS_MEMORY_TYPE_HOST, ucs_memory_type_t};
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};
use ucx_uct::Devices;
use ucx_uct::rdma::Registration;

pub use self::key::RemoteKey;
pub(crate) use self::on_gpu::ON_GPU;
pub(crate) use self::reading::{Reading, Readings};
use self::region::Region;
pub use self::remote::RemoteMemory;
pub(crate) use self::window::Window;
use crate::gpu::{Gpus, Site, readable};
use crate::wire::Target;

/// Which memory to map.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    /// The caller's own.
    Existing(SpanMut<'static>),
    /// New, zeroed memory.
    Allocate {
        /// How many bytes.
        len: usize,
        /// The preferred address, or 0.
        address: usize,
    },
    /// New, zeroed memory in the place of these bytes' pages, whether or not anything is there.
    Replace(SpanMut<'static>),
    /// New memory of a GPU's, with any contents.
    AllocateOnGpu {
        /// How many bytes.
        len: usize,
        /// One of the context's memory types.
        memory_type: ucs_memory_type_t,
    },
    /// Another process's, by the key that [`Memory::export`] gave. It keeps that process's addresses.
    Exported(RemoteKey),
}

/// What peers may do with mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Access {
    /// They may get.
    pub read: bool,
    /// They may put. An atomic operation needs this, and `read` too if it fetches.
    pub write: bool,
}

impl Access {
    const NONE: Self = Self {
        read: false,
        write: false,
    };
    pub(crate) const READ: Self = Self {
        read: true,
        write: false,
    };
    pub(crate) const WRITE: Self = Self {
        read: false,
        write: true,
    };

    #[inline(always)]
    fn covers(self, wanted: Self) -> bool {
        (self.read || !wanted.read) && (self.write || !wanted.write)
    }
}

/// The mapped memory of a context. Its workers reach it from any thread.
#[derive(Debug)]
pub(crate) struct Regions {
    table: RwLock<FxHashMap<u64, Region>>,
    /// Starts at random, so that a key used on the wrong peer finds nothing there. It is odd.
    next_id: AtomicU64,
    gpus: Option<Arc<Gpus>>,
    /// Whether each region gets a lock.
    have_locks: bool,
}

impl Regions {
    pub(crate) fn new(gpus: Option<Arc<Gpus>>, have_locks: bool) -> Self {
        Self {
            gpus,
            have_locks,
            table: RwLock::default(),
            next_id: AtomicU64::new(RandomState::new().hash_one(0) | 1),
        }
    }

    /// Whether the processor reaches a region with this id.
    fn holds(&self, id: u64) -> bool {
        self.table
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&id)
            .is_some_and(|region| region.site().is_none())
    }

    /// Lends `len` bytes at `target`, which cannot be unmapped meanwhile.
    pub(crate) fn access<T>(
        &self,
        target: Target,
        len: usize,
        wanted: Access,
        work: impl FnOnce(Window<'_>) -> Result<T>,
    ) -> Result<T> {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        let region = table.get(&target.region).ok_or(Error::InvalidAddr)?;
        let _guard = region.lock();
        work(region.window(target.address, len, wanted)?)
    }

    /// The bytes at `target` as they are now, to be sent without a copy.
    pub(crate) fn read(&self, target: Target, len: usize) -> Result<Reading> {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        let region = table.get(&target.region).ok_or(Error::InvalidAddr)?;
        let _guard = region.lock();
        region.read(target.address, len)
    }
}

/// A mapped region. Dropping it ends all access, and frees the memory if it was allocated.
#[derive(Debug)]
pub struct Memory {
    regions: Arc<Regions>,
    key: RemoteKey,
    /// Where this process sees the first byte.
    local_start: usize,
    registration: Option<Registration>,
    memory_type: ucs_memory_type_t,
}

impl Memory {
    pub(crate) fn map(
        regions: &Arc<Regions>,
        placement: Placement,
        access: Access,
        may_share: bool,
    ) -> Result<Self> {
        let id = regions.next_id.fetch_add(2, Relaxed);
        let mut region = Region::new(placement, access, may_share.then_some(id), regions.gpus())?;
        region.mutex = regions.have_locks.then(Default::default);
        let shared = (region.site()).and_then(|site| site.share(readable(region.bytes())));
        let memory_type = (region.site()).map_or(UCS_MEMORY_TYPE_HOST, Site::memory_type);
        let key = RemoteKey {
            region: id,
            start: region.start,
            len: region.bytes().len() as u64,
            sharing: region.ticket().map(|ticket| (ticket, access)),
            adapter: None,
            on_gpu: shared.map(|shared| (shared, access)),
        };
        let local_start = region.bytes().as_ptr().expose_provenance();
        regions
            .table
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(id, region);
        Ok(Self {
            regions: Arc::clone(regions),
            key,
            local_start,
            registration: None,
            memory_type,
        })
    }

    /// Lets peers' adapters reach it too, where that can be done.
    #[allow(unsafe_code)]
    pub(crate) fn register(&mut self, devices: &Devices, access: Access) {
        if self.memory_type != UCS_MEMORY_TYPE_HOST {
            return;
        }
        let range = self.local_start..self.local_start + self.key.len as usize;
        // SAFETY: the range is the region, and `drop` ends the registration before it.
        self.registration = unsafe { devices.register(range, access.read, access.write) };
        self.key.adapter = self.registration.as_ref().map(Registration::key);
    }

    /// What a peer needs to reach the memory. It also says where the memory is.
    pub fn key(&self) -> RemoteKey {
        self.key
    }

    /// Its `UCS_MEMORY_TYPE_*`.
    pub fn memory_type(&self) -> ucs_memory_type_t {
        self.memory_type
    }

    /// Whether other processes of the host can map it.
    pub fn is_shared(&self) -> bool {
        self.key.sharing.is_some()
    }

    /// What another process of the host needs to map the memory as its own.
    pub fn export(&self) -> Result<RemoteKey> {
        if !self.is_shared() {
            tracing::error!(
                "only memory from UCP_MEM_MAP_ALLOCATE can be exported, by a context with UCP_FEATURE_EXPORTED_MEMH"
            );
            return Err(Error::Unsupported);
        }
        Ok(self.key)
    }

    /// Where this process sees `address`, which is elsewhere only within imported memory.
    #[inline(always)]
    pub fn locate(&self, address: *mut u8) -> *mut u8 {
        match (address as u64).checked_sub(self.key.start) {
            Some(offset) if offset < self.key.len => {
                std::ptr::with_exposed_provenance_mut(self.local_start + offset as usize)
            }
            _ => address,
        }
    }

    /// Runs the owner's own access to `len` bytes at `offset` under the region's lock, if it has one.
    pub fn with_lock<T>(
        &self,
        offset: usize,
        len: usize,
        is_write: bool,
        work: impl FnOnce() -> T,
    ) -> T {
        let table = self.regions.table.read().unwrap();
        let region = &table[&self.key.region];
        let _guard = region.lock();
        if is_write {
            region.prepare_write(region.bytes().skip(offset).take(len));
        }
        work()
    }

    /// Checks that a range lies in the memory, and brings in its pages if it `is_needed_soon`.
    pub fn advise(&self, address: u64, len: usize, is_needed_soon: bool) -> Result {
        let target = Target {
            region: self.key.region,
            address,
        };
        self.regions
            .access(target, len, Access::NONE, |window| {
                if is_needed_soon {
                    region::prefault(window);
                }
                Ok(())
            })
            .or_else(|error| (error == ON_GPU).then_some(()).ok_or(Error::InvalidParam))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.registration = None;
        self.regions
            .table
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&self.key.region);
    }
}
