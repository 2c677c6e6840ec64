//! Memory that peers may put to, get from and change atomically.
//!
//! The owner carries out every access itself, after checking it against the table of regions.
//! So an access out of range, or with the key of an unmapped region, touches nothing.

mod key;
mod region;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxHashMap;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};

pub use self::key::RemoteKey;
use self::region::Region;
pub(crate) use self::region::Window;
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
        /// Whether no other address will do.
        is_fixed: bool,
    },
}

/// What peers may do with mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// They may get.
    pub read: bool,
    /// They may put. An atomic operation needs this, and `read` too if it fetches.
    pub write: bool,
}

impl Access {
    pub(crate) const READ: Self = Self {
        read: true,
        write: false,
    };
    pub(crate) const WRITE: Self = Self {
        read: false,
        write: true,
    };
}

#[derive(Debug)]
struct Table {
    regions: FxHashMap<u64, Region>,
    /// Starts at random, so that a key used on the wrong peer finds nothing there.
    next_id: u64,
}

/// The mapped memory of a context. Its workers reach it from any thread.
#[derive(Debug)]
pub(crate) struct Regions(RwLock<Table>);

impl Default for Regions {
    fn default() -> Self {
        Self(RwLock::new(Table {
            regions: FxHashMap::default(),
            next_id: RandomState::new().hash_one(0),
        }))
    }
}

impl Regions {
    /// Lends `len` bytes at `target`, which cannot be unmapped meanwhile.
    pub(crate) fn access<T>(
        &self,
        target: Target,
        len: usize,
        wanted: Access,
        work: impl FnOnce(Window<'_>) -> Result<T>,
    ) -> Result<T> {
        let table = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let region = table
            .regions
            .get(&target.region)
            .ok_or(Error::InvalidAddr)?;
        work(region.window(target.address, len, wanted)?)
    }
}

/// A mapped region. Dropping it ends all access, and frees the memory if it was allocated.
#[derive(Debug)]
pub struct Memory {
    regions: Arc<Regions>,
    key: RemoteKey,
}

impl Memory {
    pub(crate) fn map(
        regions: &Arc<Regions>,
        placement: Placement,
        access: Access,
    ) -> Result<Self> {
        let region = Region::new(placement, access)?;
        let mut table = regions.0.write().unwrap_or_else(PoisonError::into_inner);
        table.next_id = table.next_id.wrapping_add(1);
        let key = RemoteKey {
            region: table.next_id,
            start: region.start(),
            len: region.len() as u64,
        };
        table.regions.insert(key.region, region);
        Ok(Self {
            regions: Arc::clone(regions),
            key,
        })
    }

    /// What a peer needs to reach the memory. It also says where the memory is.
    pub fn key(&self) -> RemoteKey {
        self.key
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.regions
            .0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .regions
            .remove(&self.key.region);
    }
}
