//! The kinds of memory that a client has recorded. The library itself asks a GPU's driver, so it
//! neither reads this table nor adds to it.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Mutex;

use ucx_abi::*;
use ucx_ucs::Error;
use ucx_ucs::memtype_cache::{Allocation, MemoryTypeCache};

use crate::convert::store;
use crate::result::status;

/// The type, the device and the flags.
type Kind = (ucs_memory_type_t, ucs_sys_device_t, u8);

static CACHE: Mutex<MemoryTypeCache<Kind>> = Mutex::new(MemoryTypeCache::new(usize::MAX));

// SAFETY: it holds only numbers and optional functions.
static mut INSTANCE: ucs_memtype_cache_t = unsafe { std::mem::zeroed() };

/// What `ucs_memtype_cache_is_empty` reads. It is null until the cache is first used.
#[unsafe(no_mangle)]
pub static mut ucs_memtype_cache_global_instance: *mut ucs_memtype_cache_t = null_mut();

fn with_cache<T>(work: impl FnOnce(&mut MemoryTypeCache<Kind>) -> T) -> T {
    let mut cache = CACHE.lock().unwrap();
    let result = work(&mut cache);
    // SAFETY: these are aligned words, which only the holder of the lock writes.
    unsafe {
        (&raw mut INSTANCE.pgtable.num_regions).write_volatile(cache.count() as _);
        (&raw mut ucs_memtype_cache_global_instance).write_volatile(&raw mut INSTANCE);
    }
    result
}

fn range_of(address: *const c_void, size: usize) -> Range<usize> {
    address.addr()..address.addr().saturating_add(size)
}

/// Says what was recorded for a buffer: `UCS_ERR_NO_ELEM` if nothing was for its start, and the type
/// `UCS_MEMORY_TYPE_UNKNOWN` if it reaches past that record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memtype_cache_lookup(
    address: *const c_void,
    size: usize,
    mem_info: *mut ucs_memory_info_t,
) -> ucs_status_t {
    status(|| {
        let found = with_cache(|cache| cache.lookup(address.addr()).cloned());
        let Allocation { range, info } = found.ok_or(Error::NoElem)?;
        let (type_, sys_dev, mem_flags) = match range_of(address, size).end <= range.end {
            true => info,
            false => (UCS_MEMORY_TYPE_UNKNOWN, UCS_SYS_DEVICE_ID_UNKNOWN, 0),
        };
        let info = ucs_memory_info_t {
            type_,
            sys_dev,
            base_address: without_provenance_mut(range.start),
            alloc_length: range.len(),
            mem_flags,
        };
        unsafe { store(mem_info, info) };
        Ok(())
    })
}

/// Records the kind of a range, in place of what was recorded for those addresses.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_memtype_cache_update(
    address: *const c_void,
    size: usize,
    mem_type: ucs_memory_type_t,
    sys_dev: ucs_sys_device_t,
    mem_flags: u8,
) {
    let (range, info) = (range_of(address, size), (mem_type, sys_dev, mem_flags));
    with_cache(|cache| {
        cache.cut(range.clone());
        cache.insert(Allocation { range, info });
    });
}

/// Forgets the kind of a range.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_memtype_cache_remove(address: *const c_void, size: usize) {
    with_cache(|cache| cache.cut(range_of(address, size)));
}
