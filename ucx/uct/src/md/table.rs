//! The table of regions, and the handle that keeps a region in it.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, RwLock};

use rustc_hash::FxHashMap;
use ucx_abi::{UCS_MEMORY_TYPE_HOST, ucs_memory_type_t};
use ucx_ucs::identity::{self, ProcessId};
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result, memory, records};

use super::locked::LockedPages;
use super::region::{Backing, Region, seal_of};
use super::{DeviceMemory, Rights, RkeyDesc, pages};
use crate::Devices;
use crate::Sharing;
use crate::rdma::{Mapping, Memh, Registration};

records! {
    /// An address in a region, as a peer names it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Target {
        /// The region's id.
        pub region: u64,
        /// The owner's address.
        pub address: u64,
    }
}

impl Target {
    /// The address `len` bytes further on.
    pub fn after(self, len: usize) -> Self {
        let address = self.address.wrapping_add(len as u64);
        Self { address, ..self }
    }
}

/// Turns a region's index in the table into its id in keys, or back. A fork changes every id, so
/// that no process takes a relative's key for its own. Ids stay odd, and so are never 0.
fn salted(id: u64) -> u64 {
    id ^ (ProcessId::current().0 & !1)
}

#[derive(Debug, Default)]
struct Table {
    by_index: FxHashMap<u64, Region>,
    /// The start and the index of each region that is the caller's own memory.
    by_start: BTreeSet<(u64, u64)>,
    /// The index for each symmetric id. Those count up in even numbers, alike in every table.
    symmetric: FxHashMap<u64, u64>,
    last_symmetric_id: u64,
}

impl Table {
    /// The region that a peer means, which may use its symmetric id.
    #[inline]
    fn target(&self, id: u64) -> Result<&Region> {
        let region = self.by_index.get(&salted(id));
        (region.or_else(|| self.by_index.get(self.symmetric.get(&id)?))).ok_or(Error::InvalidAddr)
    }
}

/// Mapped memory. Any thread may reach it.
#[derive(Debug)]
pub struct Regions {
    table: RwLock<Table>,
    /// Starts at random, so that a key used on another table finds nothing.
    next_index: AtomicU64,
    has_locks: bool,
}

impl Regions {
    /// With `has_locks`, this process's accesses to a region take turns, as safe Rust needs.
    pub fn new(has_locks: bool) -> Arc<Self> {
        Arc::new(Self {
            table: RwLock::default(),
            next_index: AtomicU64::new(identity::random() | 1),
            has_locks,
        })
    }

    /// Opens memory to peers until the result is dropped. With `sharing`, the host's other
    /// processes can map new pages.
    ///
    /// # Safety
    /// The bytes of `backing` must stay accessible until then. Unless the table has locks, accesses
    /// that conflict must not overlap in time.
    #[allow(unsafe_code)]
    pub unsafe fn map(
        self: &Arc<Self>,
        backing: Backing,
        rights: Rights,
        sharing: Option<Sharing>,
    ) -> Result<Memory> {
        let count = self.table.read().unwrap().by_index.len();
        memory::admit("mapped regions", count, size_of::<(Region, Memory)>())?;
        let index = self.next_index.fetch_add(2, Relaxed);
        let shared_as = sharing.map(|sharing| (salted(index), sharing));
        let region = Region::new(backing, rights, shared_as, self.has_locks);
        let memory = Memory {
            regions: Arc::clone(self),
            index,
            desc: region.describe(),
            rights,
            local_start: region.bytes().as_ptr().expose_provenance(),
            memory_type: (region.device()).map_or(UCS_MEMORY_TYPE_HOST, |it| it.memory_type()),
            registration: None,
            mapping: None,
            locked: None,
        };
        let mut table = self.table.write().unwrap();
        if region.is_callers() {
            table.by_start.insert((region.range().start, index));
        }
        table.by_index.insert(index, region);
        Ok(memory)
    }

    /// Lends a region, which cannot be unmapped meanwhile.
    pub(super) fn with<T>(&self, id: u64, work: impl FnOnce(&Region) -> Result<T>) -> Result<T> {
        let table = self.table.read().unwrap();
        let region = table.by_index.get(&salted(id));
        region.ok_or(Error::InvalidAddr)?.locked(work)
    }

    /// The same for an id that a peer has sent. Only that may be a symmetric one, which in a key of
    /// this process names another's region.
    pub(super) fn serve<T>(&self, id: u64, work: impl FnOnce(&Region) -> Result<T>) -> Result<T> {
        self.table.read().unwrap().target(id)?.locked(work)
    }

    /// The parts of a peer's access, each within one region. An access may run on from the caller's
    /// own memory into more of it that is mapped too, as in a dynamic window of MPI.
    pub(super) fn split(
        &self,
        target: Target,
        len: usize,
        wanted: Rights,
    ) -> Result<Vec<(Target, usize)>> {
        let table = self.table.read().unwrap();
        let first = table.target(target.region)?;
        match first.window(target.address, len, wanted) {
            Err(Error::InvalidAddr)
                if first.is_callers() && first.range().contains(&target.address) => {}
            whole => return whole.map(|_| vec![(target, len)]),
        }
        let mut address = first.range().end;
        let mut parts = vec![(target, (address - target.address) as usize)];
        let mut left = len - parts[0].1;
        for &(start, index) in table.by_start.range((first.range().start, 0)..) {
            if left == 0 || start > address {
                break;
            }
            let next = &table.by_index[&index];
            let len = left.min(next.range().end.saturating_sub(address) as usize);
            if len > 0 && next.window(address, len, wanted).is_ok() {
                let region = salted(index);
                parts.push((Target { region, address }, len));
                (address, left) = (address + len as u64, left - len);
            }
        }
        (left == 0).then_some(parts).ok_or(Error::InvalidAddr)
    }

    /// A word that is [`seal_of`] the id until the region is unmapped, and then 0. It serves those
    /// who reach the memory without this table.
    pub(crate) fn seal(&self, id: u64) -> Result<Arc<AtomicU64>> {
        self.with(id, |region| {
            // Only now, since a fork changes the id.
            region.seal.store(seal_of(id), Relaxed);
            Ok(Arc::clone(&region.seal))
        })
    }

    /// Lends `len` bytes of a region that lies on a device, with its driver.
    pub fn with_device<T>(
        &self,
        target: Target,
        len: usize,
        wanted: Rights,
        work: impl FnOnce(&dyn DeviceMemory, SpanMut<'_>) -> Result<T>,
    ) -> Result<T> {
        self.with(target.region, |region| {
            let device = region.device().ok_or(Error::InvalidAddr)?;
            work(&**device, region.window(target.address, len, wanted)?.0)
        })
    }
}

/// A mapped region. Dropping it ends all access, and frees the memory if it was allocated.
#[derive(Debug)]
pub struct Memory {
    regions: Arc<Regions>,
    index: u64,
    desc: RkeyDesc,
    rights: Rights,
    /// Where this process sees the first byte.
    local_start: usize,
    memory_type: ucs_memory_type_t,
    /// With the process whose pages the HCA has pinned.
    registration: Option<(Registration, ProcessId)>,
    mapping: Option<Mapping>,
    locked: Option<LockedPages>,
}

impl Memory {
    /// Imported memory goes by another process's addresses.
    fn is_own(&self) -> bool {
        self.desc.start == self.local_start as u64
    }

    fn is_own_host_memory(&self) -> bool {
        self.memory_type == UCS_MEMORY_TYPE_HOST && self.is_own()
    }

    /// Lets this process's HCAs use it as a buffer, and if it `is_window`, those of peers too.
    #[allow(unsafe_code)]
    pub fn register(&mut self, devices: &Devices, is_window: bool) {
        let range = self.local_start..self.local_start + self.desc.len as usize;
        self.mapping = self
            .is_own_host_memory()
            .then(|| devices.map(range.clone()))
            .flatten();
        if is_window && self.is_own() {
            let [read, write] = [Rights::GET, Rights::PUT].map(|right| self.rights.covers(right));
            // SAFETY: the range is the region, and `drop` ends the registration before it.
            let registration = unsafe { devices.register(range, read, write) };
            self.registration = registration.map(|it| (it, ProcessId::current()));
        }
    }

    /// Brings its pages in, and keeps them in RAM as far as `ulimit -l` allows. A GPU's are pinned as
    /// they are.
    pub fn lock_pages(&mut self) {
        static WARNING: Once = Once::new();
        let len = self.desc.len as usize;
        if self.memory_type != UCS_MEMORY_TYPE_HOST || len == 0 {
            return;
        }
        match LockedPages::new(self.local_start..self.local_start + len) {
            Ok(locked) => self.locked = Some(locked),
            // UCX pins only for an HCA, so its programs run under any limit.
            Err(error) => {
                WARNING.call_once(|| tracing::warn!(
                    "cannot lock {len} bytes for UCP_MEM_MAP_LOCK ({error}), so they may be swapped out; raise `ulimit -l`"
                ));
                let _ = self.advise(self.desc.start, len, true);
            }
        }
    }

    /// Gives it a second id, which the nth such region has in every table.
    pub fn make_symmetric(&mut self) {
        let table = &mut *self.regions.table.write().unwrap();
        let id = *self.desc.symmetric_id.get_or_insert_with(|| {
            table.last_symmetric_id += 2;
            table.last_symmetric_id
        });
        table.symmetric.insert(id, self.index);
    }

    /// Its name in an operation whose buffer lies in it.
    #[inline]
    pub fn memh(&self) -> Memh {
        self.mapping.as_ref().map_or(Memh::NONE, |it| it.memh)
    }

    /// What a peer needs to reach the memory. It also says where the memory is.
    pub fn key(&self) -> RkeyDesc {
        let registration = self.registration.as_ref().filter(|(_, by)| by.is_current());
        let region = salted(self.index);
        let seal = self
            .is_own_host_memory()
            .then(|| self.regions.seal(region).ok());
        RkeyDesc {
            region,
            seal: seal
                .flatten()
                .map(|seal| (seal.as_ptr() as u64, self.rights)),
            hca: registration.map(|(registration, _)| registration.key()),
            ..self.desc
        }
    }

    /// Its `UCS_MEMORY_TYPE_*`.
    pub fn memory_type(&self) -> ucs_memory_type_t {
        self.memory_type
    }

    /// Whether other processes of the host can map it.
    pub fn is_shared(&self) -> bool {
        self.desc.shared.is_some()
    }

    /// What another process of the host needs to map the memory as its own.
    pub fn export(&self) -> Result<RkeyDesc> {
        if !self.is_shared() {
            tracing::error!(
                "only memory from UCP_MEM_MAP_ALLOCATE can be exported, by a context with UCP_FEATURE_EXPORTED_MEMH"
            );
            return Err(Error::Unsupported);
        }
        Ok(self.key())
    }

    /// Where this process sees `address`, which is elsewhere only within imported memory.
    #[inline(always)]
    pub fn locate(&self, address: *mut u8) -> *mut u8 {
        match (address as u64).checked_sub(self.desc.start) {
            Some(offset) if offset < self.desc.len => {
                std::ptr::with_exposed_provenance_mut(self.local_start + offset as usize)
            }
            _ => address,
        }
    }

    /// Runs the owner's own access under the region's lock, if it has one.
    pub fn with_lock<T>(&self, work: impl FnOnce() -> T) -> T {
        (self.regions.with(salted(self.index), |_| Ok(work()))).expect("it keeps its region mapped")
    }

    /// Checks that a range lies in the memory, and brings in its pages if it `is_needed_soon`.
    pub fn advise(&self, address: u64, len: usize, is_needed_soon: bool) -> Result {
        self.regions.with(salted(self.index), |region| {
            let window =
                (region.window(address, len, Rights::NONE)).or(Err(Error::InvalidParam))?;
            if is_needed_soon && region.device().is_none() {
                pages::prefault(window.0);
            }
            Ok(())
        })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        (self.registration, self.mapping, self.locked) = (None, None, None);
        let mut table = self.regions.table.write().unwrap();
        table.by_start.remove(&(self.desc.start, self.index));
        if let Some(id) = self.desc.symmetric_id {
            table.symmetric.remove(&id);
        }
        let region = table.by_index.remove(&self.index);
        // Outside the lock, since it may wait for a peer.
        drop(table);
        drop(region);
    }
}
