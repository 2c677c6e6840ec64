//! Memory that is registered with a context's HCAs.

#![allow(unsafe_code)]

mod gpu;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ucx_module::Status;
use ucx_module::accelerator::DmaBuf;
use ucx_module::transport::{self as table, Keys, Registered, Rights};
use ucx_ucs::Result;
use ucx_ucs::config::Config;
use ucx_ucs::rcache::{Cache, Region, UnmapLog};
use ucx_ucs::status::result_of;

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
pub struct Registration {
    domain: Arc<Domain>,
    pub(super) registered: Registered,
    is_live: Mutex<bool>,
}

// SAFETY: any thread may end a registration.
unsafe impl Send for Registration {}
// SAFETY: as for `Send`.
unsafe impl Sync for Registration {}

impl Registration {
    fn new(domain: &Arc<Domain>, range: Range<usize>, rights: Rights) -> Result<Self> {
        // SAFETY: the domain is open.
        Self::by(domain, |into| unsafe {
            (domain.table.register)(domain.handle, range.start, range.len(), rights, into)
        })
    }

    fn of_dmabuf(domain: &Arc<Domain>, pages: &DmaBuf, rights: Rights) -> Result<Self> {
        // SAFETY: the domain is open.
        Self::by(domain, |into| unsafe {
            (domain.table.register_dmabuf)(domain.handle, pages, rights, into)
        })
    }

    fn by(domain: &Arc<Domain>, register: impl FnOnce(&mut Registered) -> Status) -> Result<Self> {
        let mut registered = Registered {
            handle: std::ptr::null_mut(),
            local: Keys::default(),
            remote: Keys::default(),
            rights: 0,
        };
        result_of(register(&mut registered))?;
        Ok(Self {
            domain: Arc::clone(domain),
            registered,
            is_live: Mutex::new(true),
        })
    }

    /// What peers need.
    pub fn key(&self) -> HcaKey {
        HcaKey {
            keys: self.registered.remote,
            rights: self.registered.rights,
        }
    }

    fn end(&self) {
        let mut is_live = lock(&self.is_live);
        if std::mem::take(&mut *is_live) {
            // SAFETY: it has not been ended before.
            unsafe { (self.domain.table.deregister)(self.registered.handle) };
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key().fmt(f)
    }
}

/// The pages of a buffer, for as long as it is in use.
pub(super) type Pinned = Arc<Region<Registration>>;

/// What a buffer is registered for. Each use has its own cache, so that no key allows more than
/// it has to, and revoking an offer disturbs no other kind of transfer.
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

    /// Makes every read of an offered buffer's pages fail, other offers' too.
    pub(super) fn revoke(&self, pinned: &Pinned) {
        if let Some(caches) = self.caches.get() {
            lock(caches)[Usage::Exposed as usize].forget(&pinned.pages);
        }
        if let Some(gpus) = &self.on_gpus {
            gpus.forget(pinned);
        }
        pinned.registration.end();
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
