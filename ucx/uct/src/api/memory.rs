//! The owner's side of memory that peers may reach.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, RwLock};

use ucx_arch::atomic;
use ucx_ucs::memory::admit;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::component::Reach;
use super::key::{KEY_LEN, Key, Locator};
use super::wire::{Atomic, Target};
use crate::SharedFile;
use crate::md::{At, PageSize, Pages, pages};
use crate::sys::host;

/// Every region of the process, by its id. A key belongs to a component, not to one domain.
static REGIONS: RwLock<BTreeMap<u64, Arc<Region>>> = RwLock::new(BTreeMap::new());

/// What peers may do: a set of bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights(pub u8);

impl Rights {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// They may get.
    pub const GET: Self = Self(1);
    /// They may put.
    pub const PUT: Self = Self(2);
    /// They may use atomic operations.
    pub const ATOMIC: Self = Self(4);
}

#[derive(Debug)]
pub(super) struct Region {
    pub(super) key: Key,
    pub(super) bytes: SpanMut<'static>,
    /// [`Key::seal`] until the memory is deregistered. Peers read it through the kernel.
    seal: AtomicU64,
}

// SAFETY: the bytes are only copied or changed atomically, which any thread may do.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    pub(super) fn find(id: u64) -> Option<Arc<Self>> {
        let regions = REGIONS.read().unwrap();
        regions.get(&id).cloned()
    }

    #[inline]
    pub(super) fn is_live(&self) -> bool {
        self.seal.load(Acquire) != 0
    }

    /// Lends what a message asks for, which cannot be deregistered meanwhile.
    pub(super) fn serve<T>(
        target: Target,
        len: usize,
        wanted: Rights,
        work: impl FnOnce(SpanMut<'_>) -> Result<T>,
    ) -> Result<T> {
        let regions = REGIONS.read().unwrap();
        let region = (regions.get(&target.region))
            .filter(|region| region.key.reach == Reach::Messages)
            .ok_or(Error::InvalidAddr)?;
        let offset = region.key.offset_of(target.address, len, wanted)?;
        work(region.bytes.skip(offset).take(len))
    }
}

/// Registered or allocated memory. Dropping it ends all access, and frees what was allocated.
#[derive(Debug)]
pub struct Memory {
    region: Arc<Region>,
    shared: Option<(SharedFile, Pages)>,
}

fn admit_region() -> Result {
    let count = REGIONS.read().unwrap().len();
    admit("memory regions", count, size_of::<Region>())
}

fn new_id() -> u64 {
    // Neither it nor its seal is 0.
    RandomState::new().hash_one(std::process::id()) & !3 | 1
}

impl Memory {
    /// Offers the caller's `bytes`.
    ///
    /// # Safety
    /// Until the result is dropped, any thread's interface may copy to or from them. Accesses that
    /// conflict must not overlap in time.
    pub unsafe fn register(reach: Reach, bytes: SpanMut<'static>, rights: Rights) -> Result<Self> {
        if reach == Reach::Mapping {
            return Err(Error::Unsupported);
        }
        admit_region()?;
        Ok(Self::new(new_id(), reach, bytes, rights, None))
    }

    /// Allocates memory that the host's other processes can map.
    pub fn share(len: usize, placement: At, rights: Rights) -> Result<Self> {
        admit_region()?;
        let (id, pages) = (new_id(), Pages::new(len, PageSize::Base, placement)?);
        let bytes = pages.bytes();
        // SAFETY: the pages are ours, and fresh.
        let file = unsafe { SharedFile::replace(bytes, id) }.inspect_err(|error| {
            tracing::warn!("cannot share {len} bytes: {}", host::explain(error));
        })?;
        let shared = Some((file, pages));
        Ok(Self::new(id, Reach::Mapping, bytes, rights, shared))
    }

    fn new(
        id: u64,
        reach: Reach,
        bytes: SpanMut<'static>,
        rights: Rights,
        shared: Option<(SharedFile, Pages)>,
    ) -> Self {
        let key = Key {
            reach,
            rights,
            id,
            start: bytes.as_ptr() as u64,
            len: bytes.len() as u64,
        };
        let seal = AtomicU64::new(key.seal());
        let region = Arc::new(Region { key, bytes, seal });
        let mut regions = REGIONS.write().unwrap();
        regions.insert(id, Arc::clone(&region));
        Self { region, shared }
    }

    /// The memory itself.
    pub fn bytes(&self) -> SpanMut<'_> {
        self.region.bytes
    }

    /// What a peer needs to reach it.
    pub fn packed_key(&self) -> [u8; KEY_LEN] {
        let Region { key, seal, .. } = &*self.region;
        key.pack(match &self.shared {
            Some((file, _)) => Locator::File(file.locator()),
            None if key.reach == Reach::Kernel => Locator::Seal(seal.as_ptr() as u64),
            None => Locator::None,
        })
    }

    /// Checks that a range lies in the memory, and brings in its pages if it `is_needed_soon`.
    pub fn advise(&self, address: u64, len: usize, is_needed_soon: bool) -> Result {
        let offset = self.region.key.offset_of(address, len, Rights::NONE);
        let range = self.bytes().skip(offset.or(Err(Error::InvalidParam))?);
        if is_needed_soon {
            pages::prefault(range.take(len));
        }
        Ok(())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.region.seal.store(0, Release);
        let mut regions = REGIONS.write().unwrap();
        regions.remove(&self.region.key.id);
    }
}

#[inline]
pub(super) fn readable(bytes: SpanMut<'_>) -> Span<'_> {
    // SAFETY: writable bytes are readable, and the writable view is used up.
    unsafe { Span::from_raw(bytes.as_ptr(), bytes.len()) }
}

/// Applies `change` to `word`, which is as wide as it, and returns the old value.
#[inline]
pub(super) fn apply(word: SpanMut<'_>, change: Atomic) -> Result<u64> {
    let (start, Atomic { op, .. }) = (word.as_ptr(), change);
    match word.len() {
        4 if start.addr() % 4 == 0 => {
            // SAFETY: the word is accessible and aligned.
            let word = unsafe { AtomicU32::from_ptr(start.cast()) };
            Ok(atomic::apply32(word, op, change.operand as u32, change.compare as u32).into())
        }
        8 if start.addr() % 8 == 0 => {
            // SAFETY: the word is accessible and aligned.
            let word = unsafe { AtomicU64::from_ptr(start.cast()) };
            Ok(atomic::apply64(word, op, change.operand, change.compare))
        }
        _ => Err(Error::InvalidParam),
    }
}
