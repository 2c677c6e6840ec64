//! Memory that is registered with a context's HCAs.

#![allow(unsafe_code)]

mod gpu;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ucx_module::Handle;
use ucx_module::accelerator::DmaBuf;
use ucx_module::transport::{self as table, AnyRegion, Keys, Registered, Rights};
use ucx_ucs::config::Config;
use ucx_ucs::rcache::{Cache, Region, UnmapLog};
use ucx_ucs::{Error, Result};

use self::gpu::GpuRegistry;
use super::domain::Domain;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a peer's HCA needs to reach registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HcaKey {
    pub(super) keys: Keys,
    pub(super) rights: Rights,
}

impl HcaKey {
    /// The length of the packed form.
    pub const PACKED_LEN: usize = 9;

    /// The packed form.
    pub fn pack(self) -> [u8; Self::PACKED_LEN] {
        let mut bytes = [self.rights; Self::PACKED_LEN];
        bytes[..8].copy_from_slice(&join(self.keys).to_le_bytes());
        bytes
    }

    /// Reads the packed form.
    pub fn unpack([keys @ .., rights]: [u8; Self::PACKED_LEN]) -> Self {
        let keys = split(u64::from_le_bytes(keys));
        Self { keys, rights }
    }
}

pub(super) fn join([first, second]: Keys) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

pub(super) fn split(keys: u64) -> Keys {
    [keys as u32, (keys >> 32) as u32]
}

/// Memory that the HCAs may reach until this is dropped.
#[derive(Debug)]
pub struct Registration {
    /// `None` once it is revoked.
    handle: Mutex<Option<Handle<AnyRegion>>>,
    pub(super) registered: Registered,
}

impl Registration {
    fn new(domain: &Domain, range: Range<usize>, rights: Rights) -> Result<Self> {
        // SAFETY: peers may write only the application's regions, which are reached through spans.
        Self::by(|keys| unsafe {
            (domain.table.register)(&domain.handle, range.start, range.len(), rights, keys)
        })
    }

    fn of_dmabuf(domain: &Domain, pages: &DmaBuf, rights: Rights) -> Result<Self> {
        Self::by(|keys| (domain.table.register_dmabuf)(&domain.handle, pages, rights, keys))
    }

    fn by(register: impl FnOnce(&mut Registered) -> Option<Handle<AnyRegion>>) -> Result<Self> {
        let mut registered = Registered::default();
        let handle = Mutex::new(Some(register(&mut registered).ok_or(Error::NoMemory)?));
        Ok(Self { handle, registered })
    }

    /// What peers need.
    pub fn key(&self) -> HcaKey {
        HcaKey {
            keys: self.registered.remote,
            rights: self.registered.rights,
        }
    }
}

/// The pages of a buffer, for as long as it is in use.
pub(super) type Pinned = Arc<Region<Registration>>;

/// What a buffer is registered for. Each use has its own cache, so that no key allows more than
/// it has to, and revoking a rendezvous buffer disturbs no other kind of transfer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    Exposed,
    Source,
    Target,
}

impl Usage {
    fn rights(self) -> Rights {
        match self {
            Self::Exposed => table::REMOTE_READ,
            Self::Source => 0,
            Self::Target => table::LOCAL_WRITE | table::UNORDERED,
        }
    }
}

/// A domain, and the registrations that its workers share.
pub(crate) struct Registry {
    pub(crate) domain: Arc<Domain>,
    cache_limit: usize,
    /// Made on first use, since that hooks the process's memory calls.
    caches: OnceLock<Mutex<[Cache<Registration>; 3]>>,
    on_gpus: Option<GpuRegistry>,
}

impl Registry {
    pub(crate) fn new(domain: Arc<Domain>, config: &Config) -> Self {
        Self {
            domain,
            cache_limit: config.rcache_limit(),
            caches: OnceLock::new(),
            on_gpus: GpuRegistry::new(config),
        }
    }

    /// Opens exactly this range to peers' HCAs, if that can be done.
    pub(crate) fn register(
        &self,
        range: Range<usize>,
        read: bool,
        write: bool,
    ) -> Option<Registration> {
        let right = |right, is_given: bool| if is_given { right } else { 0 };
        let rights = right(table::REMOTE_READ, read)
            | right(table::REMOTE_WRITE, write)
            | right(table::REMOTE_ATOMIC, read && write);
        let is_of_use = self.domain.modes() & table::RC != 0 && rights != 0 && !range.is_empty();
        is_of_use.then(|| Registration::new(&self.domain, range, rights).ok())?
    }

    pub(super) fn pin(&self, usage: Usage, address: usize, len: usize) -> Option<Pinned> {
        static UNFED: UnmapLog = UnmapLog::new();
        if let Some(gpus) = &self.on_gpus {
            if let Some(allocation) = gpus.locate(address) {
                return gpus.pin(
                    &self.domain,
                    allocation,
                    usage,
                    address..address.checked_add(len)?,
                );
            }
        }
        let caches = self.caches.get_or_init(|| {
            let log = if self.cache_limit == 0 {
                &UNFED
            } else {
                ucx_ucm::unmap_log()
            };
            Mutex::new(std::array::from_fn(|_| Cache::new(log, self.cache_limit)))
        });
        let register = |pages| Registration::new(&self.domain, pages, usage.rights());
        lock(caches)[usage as usize]
            .get(address, len, register)
            .ok()
    }

    /// Makes every read of an exposed buffer's pages fail, also for other sends.
    pub(super) fn revoke(&self, pinned: &Pinned) {
        if let Some(caches) = self.caches.get() {
            lock(caches)[Usage::Exposed as usize].forget(&pinned.pages);
        }
        if let Some(gpus) = &self.on_gpus {
            gpus.forget(pinned);
        }
        *lock(&pinned.registration.handle) = None;
    }

    /// Lets go of pages that the application has unmapped or freed.
    pub(super) fn drop_stale(&self) {
        if let Some(gpus) = &self.on_gpus {
            gpus.drop_stale();
        }
        if let Some(Ok(mut caches)) = self.caches.get().map(Mutex::try_lock) {
            caches.iter_mut().for_each(Cache::drop_unmapped);
        }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.domain.fmt(f)
    }
}
