//! A module's state, and how it finds its driver.
//!
//! A process that has not loaded the driver has no device memory. So the module waits for the
//! application to load it, and then uses that very copy: its version, and its choice of devices.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, OnceLock};

use ucx_dylib::Library;
use ucx_module::accelerator::CURRENT_DEVICE;
use ucx_ucs::memtype_cache::MemoryTypeCache;
use ucx_ucs::{Error, Result};

use crate::ipc::Imports;
use crate::memory::Known;
use crate::{Driver, Entry, Outcome};

const MOST_KNOWN_ALLOCATIONS: usize = 4096;

/// All that a module keeps.
pub struct State<D> {
    bound: OnceLock<Result<(D, Library), String>>,
    /// How many libraries had been loaded when the driver was last found to be absent.
    loads_seen: AtomicU64,
    pub(crate) known: Mutex<MemoryTypeCache<Known>>,
    pub(crate) imports: Mutex<Imports>,
}

/// Locks a mutex. None is ever poisoned, since a panic aborts.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

impl<D: Driver> State<D> {
    /// The state of a module that has no driver yet.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            bound: OnceLock::new(),
            loads_seen: AtomicU64::new(0),
            known: Mutex::new(MemoryTypeCache::new(MOST_KNOWN_ALLOCATIONS)),
            imports: Mutex::new(Imports::new()),
        }
    }

    /// The driver, if it is in the process.
    #[inline]
    pub(crate) fn driver(&self) -> Option<&D> {
        let bound = self.bound.get().or_else(|| self.bind_if_loaded())?;
        bound.as_ref().ok().map(|(driver, _)| driver)
    }

    fn bind_if_loaded(&self) -> Option<&Result<(D, Library), String>> {
        let loads = ucx_module::load_count();
        if loads == self.loads_seen.load(Acquire) {
            return None;
        }
        let Some(library) = Self::loaded() else {
            self.loads_seen.store(loads, Release);
            return None;
        };
        let complain = |why: &String| {
            tracing::warn!(
                "the program uses {}, but its GPU memory cannot be sent: {why}",
                D::LIBRARY
            );
        };
        Some(
            self.bound
                .get_or_init(|| Self::bind(library).inspect_err(complain)),
        )
    }

    /// The application's own copy of the driver.
    fn loaded() -> Option<Library> {
        let path = ucx_module::path_of_loaded(D::LIBRARY)?;
        Library::loaded(OsStr::from_bytes(path.as_bytes()))
    }

    fn bind(library: Library) -> Result<(D, Library), String> {
        Ok((D::bind(library)?, library))
    }

    /// Loads and initialises the driver if need be, and counts the devices.
    pub(crate) fn wake(&self) -> Result<(&D, u32), String> {
        let bound = match self.bound.get() {
            Some(bound) => bound,
            None => {
                let library = Self::loaded()
                    .map_or_else(|| Library::open(D::FILES).map_err(|why| why.0), Ok)?;
                self.bound.get_or_init(|| Self::bind(library))
            }
        };
        let (driver, _) = bound.as_ref().map_err(String::clone)?;
        match driver.initialise() {
            Ok(0) => Err("no device".to_owned()),
            Ok(devices) => Ok((driver, devices)),
            Err(failure) => Err(format!("no device: {failure}")),
        }
    }

    /// The woken driver and the number of a device that the application has named.
    pub(crate) fn resolve(&self, device: u32) -> Result<(&D, u32)> {
        let refuse = |why: String| {
            tracing::error!("cannot use a GPU through {}: {why}", D::LIBRARY);
            Error::NoDevice
        };
        match (self.wake().map_err(refuse)?, device) {
            ((driver, _), CURRENT_DEVICE) => Ok((driver, driver.current_device().unwrap_or(0))),
            ((driver, devices), _) if device < devices => Ok((driver, device)),
            ((_, devices), _) => Err(refuse(format!(
                "there are {devices}, so none has number {device}"
            ))),
        }
    }

    pub(crate) fn library(&self) -> Option<Library> {
        Some(self.bound.get()?.as_ref().ok()?.1)
    }
}

/// A device that is current until this is dropped.
pub(crate) struct DeviceGuard<'a, D: Driver> {
    driver: &'a D,
    entry: Entry,
}

impl<'a, D: Driver> DeviceGuard<'a, D> {
    pub(crate) fn enter(driver: &'a D, device: u32) -> Outcome<Self> {
        let entry = driver.enter(device)?;
        Ok(Self { driver, entry })
    }

    /// For cleaning up, which must not bring back a context that the application has destroyed.
    pub(crate) fn if_live(driver: &'a D, device: u32) -> Option<Self> {
        driver
            .is_live(device)
            .then(|| Self::enter(driver, device).ok())?
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.entry.epoch
    }
}

impl<D: Driver> Drop for DeviceGuard<'_, D> {
    fn drop(&mut self) {
        self.driver.leave(self.entry);
    }
}
