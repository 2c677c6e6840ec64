//! The library's own registration cache, for a client's registrations.

mod params;

use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ucx_abi::*;
use ucx_ucs::rcache::{Cache, Region, UnmapLog, whole_units};
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};

pub use self::params::*;
use super::log::report;
use super::text::lossy;
use crate::convert::{Opaque, allocated, borrow, into_handle, reclaim, required};
use crate::result::{quietly, status};

type Completion = (unsafe extern "C" fn(*mut c_void), *mut c_void);

pub(crate) struct Rcache {
    name: String,
    params: ucs_rcache_params_t,
    ops: ucs_rcache_ops_t,
    /// Every count of a region changes under this lock, so it covers the client's functions.
    regions: Mutex<Cache<Registration>>,
}

impl Opaque for ucs_rcache {
    type Target = Rcache;
}

/// A client's record that is registered. Its `priv` is the address of the [`Region`] around this.
struct Registration {
    record: *mut ucs_rcache_region_t,
    rcache: *mut ucs_rcache_t,
    completions: Mutex<Vec<Completion>>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: a cache outlives its regions, and the record came from `calloc`.
        unsafe {
            let Rcache { ops, params, .. } = &*self.rcache.cast::<Rcache>();
            (ops.mem_dereg).inspect(|undo| undo(params.context, self.rcache, self.record));
            for &(function, argument) in &*self.completions.get_mut().unwrap() {
                function(argument);
            }
            libc::free(self.record.cast());
        }
    }
}

/// # Safety
/// `record` must have come from `ucs_rcache_get`, and not have been put since.
unsafe fn region_of(record: *mut ucs_rcache_region_t) -> *const Region<Registration> {
    std::ptr::with_exposed_provenance(unsafe { (*record).priv_ } as usize)
}

/// Gives C one count of a region.
fn lend(region: Arc<Region<Registration>>) -> *mut ucs_rcache_region_t {
    let record = region.registration.record;
    // SAFETY: the record lasts as long as the region, and the caller has the cache's lock.
    unsafe {
        (*record).refcount = Arc::strong_count(&region) as u32;
        // Other users may be reading it, but then it has this value already.
        let address = Arc::into_raw(region).expose_provenance() as u64;
        if (*record).priv_ != address {
            (*record).priv_ = address;
        }
    }
    record
}

/// Whether the process may have GPU memory, whose freeing causes no event here.
fn has_gpu_driver() -> bool {
    let is_loaded = |name: &std::ffi::CStr| {
        // SAFETY: this loads nothing, and closes only what it has opened.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            !library.is_null() && libc::dlclose(library) == 0
        }
    };
    [
        c"libcuda.so.1",
        c"libhsa-runtime64.so.1",
        c"libze_loader.so.1",
    ]
    .into_iter()
    .any(is_loaded)
}

impl Rcache {
    fn handle(&self) -> *mut ucs_rcache_t {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    unsafe fn register(
        &self,
        range: Range<usize>,
        alignment: usize,
        prot: u8,
        arg: *mut c_void,
    ) -> Result<Registration> {
        // SAFETY: the block is large enough for the record, for which zeroes are valid.
        unsafe {
            let register = self.ops.mem_reg.ok_or(Error::InvalidParam)?;
            let record: *mut ucs_rcache_region_t =
                allocated(libc::calloc(1, self.params.region_struct_size))?;
            (*record).super_ = ucs_pgt_region_t {
                start: range.start as _,
                end: range.end as _,
            };
            ((*record).alignment, (*record).prot) = (alignment, prot);
            (*record).flags = UCS_RCACHE_REGION_FLAG_PGTABLE as u8;
            result_of(register(self.params.context, self.handle(), arg, record, 0))
                .inspect_err(|_| libc::free(record.cast()))?;
            (*record).flags |= UCS_RCACHE_REGION_FLAG_REGISTERED as u8;
            Ok(Registration {
                record,
                rcache: self.handle(),
                completions: Mutex::default(),
            })
        }
    }

    /// A region for `wanted`, and whether it is new.
    unsafe fn get(
        &self,
        wanted: Range<usize>,
        alignment: usize,
        mut prot: u8,
        arg: *mut c_void,
    ) -> Result<(*mut ucs_rcache_region_t, bool)> {
        let mut cache = self.regions.lock().unwrap();
        cache.drop_unmapped();
        // SAFETY: a record lasts as long as its region, and these fields never change.
        let terms = |it: &Region<Registration>| unsafe {
            (
                (*it.registration.record).prot,
                (*it.registration.record).alignment,
            )
        };
        let suits =
            |it: &Region<_>, prot: u8| terms(it).0 & prot == prot && terms(it).1 >= alignment;
        let covers =
            |it: &&Arc<Region<_>>| it.pages.start <= wanted.start && wanted.end <= it.pages.end;
        let covering = cache.overlapping(wanted.clone()).next().filter(covers);
        let is_new = !covering.is_some_and(|it| suits(it, prot));
        if is_new {
            // The same bytes keep their earlier rights, or two users would evict each other.
            prot |= covering.map_or(0, |it| terms(it).0);
            for old in Vec::from_iter(cache.overlapping(wanted.clone()).cloned()) {
                // Only memory that is known to allow these rights is taken in.
                if !suits(&old, prot) {
                    cache.forget(&old.pages);
                } else if let Some(merge) = self.ops.merge {
                    unsafe {
                        merge(
                            self.params.context,
                            self.handle(),
                            arg,
                            old.registration.record,
                        )
                    };
                }
            }
        }
        let register = |range| unsafe { self.register(range, alignment, prot, arg) };
        Ok((lend(cache.get_range(wanted.clone(), register)?), is_new))
    }
}

/// Makes an empty cache. `stats_parent` is not used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_create(
    params: Option<&ucs_rcache_params_t>,
    name: *const c_char,
    _stats_parent: *mut ucs_stats_node_t,
    rcache_p: *mut *mut ucs_rcache_t,
) -> ucs_status_t {
    static NO_EVENTS: UnmapLog = UnmapLog::new();
    status(|| unsafe {
        required(rcache_p)?;
        let (&params, name) = (params.ok_or(Error::InvalidParam)?, lossy(name).into_owned());
        let ops = (params.ops.as_ref())
            .filter(|ops| ops.mem_reg.is_some() && ops.mem_dereg.is_some())
            .filter(|_| params.region_struct_size >= size_of::<ucs_rcache_region_t>());
        let Some(&ops) = ops else {
            report!(
                error,
                "the cache {name:?} needs mem_reg, mem_dereg and a region_struct_size of at least a ucs_rcache_region_t"
            );
            return Err(Error::InvalidParam);
        };
        NO_EVENTS.set_complete(true);
        let log = match params.ucm_events as ucm_event_type_t & UCM_EVENT_VM_UNMAPPED {
            0 => &NO_EVENTS,
            _ => ucx_ucm::unmap_log(),
        };
        let cache = Cache::new(log, params.max_size).with_max_regions(params.max_regions as usize);
        rcache_p.write(into_handle(Box::new(Rcache {
            name,
            params,
            ops,
            regions: Mutex::new(cache),
        })));
        Ok(())
    })
}

/// Deregisters every region of a cache, with a warning for one that is in use, and ends it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_destroy(rcache: *mut ucs_rcache_t) {
    const EVERYTHING: Range<usize> = 0..usize::MAX;
    quietly(|| unsafe {
        let Rcache { regions, name, .. } = borrow(rcache)?;
        let mut cache = regions.lock().unwrap();
        for region in cache.overlapping(EVERYTHING) {
            let users = Arc::strong_count(region) - 1;
            if users > 0 {
                report!(
                    warn,
                    "the cache {name:?} ends while {:#x?} is in use",
                    region.pages.start
                );
            }
            // SAFETY: C has those counts, and may not use them after this call.
            (0..users).for_each(|_| Arc::decrement_strong_count(Arc::as_ptr(region)));
        }
        cache.forget(&EVERYTHING);
        drop(cache);
        reclaim(rcache).map(drop)
    });
}

/// Gets a region that covers a buffer and has the rights `prot`, and registers one if need be. Both
/// its ends are multiples of `alignment`, a power of two. Give it back with `ucs_rcache_region_put`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_get(
    rcache: *mut ucs_rcache_t,
    address: *mut c_void,
    length: usize,
    alignment: usize,
    prot: c_int,
    arg: *mut c_void,
    region_p: *mut *mut ucs_rcache_region_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(region_p)?;
        let (rcache, alignment) = (borrow(rcache)?, alignment.max(UCS_RCACHE_MIN_ALIGNMENT));
        let wanted = whole_units(address.expose_provenance(), length.max(1), alignment);
        let wanted = (wanted.filter(|_| alignment.is_power_of_two())).ok_or(Error::InvalidParam)?;
        let (record, is_new) = rcache.get(wanted.clone(), alignment, prot as u8, arg)?;
        let events = rcache.params.ucm_events as ucm_event_type_t;
        if is_new && events & UCM_EVENT_MEM_TYPE_FREE != 0 && has_gpu_driver() {
            rcache.regions.lock().unwrap().forget(&wanted);
        }
        region_p.write(record);
        Ok(())
    })
}

/// Does `work` under a cache's lock, with one of C's counts of a region, which it may drop.
unsafe fn with_region(
    rcache: *mut ucs_rcache_t,
    record: *mut ucs_rcache_region_t,
    work: impl FnOnce(&mut Cache<Registration>, Arc<Region<Registration>>),
) {
    quietly(|| unsafe {
        required(record)?;
        let mut cache = borrow(rcache)?.regions.lock().unwrap();
        work(&mut cache, Arc::from_raw(region_of(record)));
        Ok(())
    });
}

exports! {
    fn(rcache: *mut ucs_rcache_t, region: *mut ucs_rcache_region_t);

    /// Adds a use of a region, which needs a put of its own.
    ucs_rcache_region_hold => with_region(rcache, region, |_, own| {
        lend(Arc::clone(&own));
        lend(own);
    });
    /// Ends a use. The region is deregistered once it has none and the cache has let go of it.
    ucs_rcache_region_put => with_region(rcache, region, |cache, own| {
        cache.drop_unmapped();
        (*region).refcount = Arc::strong_count(&own) as u32 - 1;
    });
}

/// Makes the cache let go of a region that is in use. `cb` is called once it is deregistered, and
/// must not use the cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_region_invalidate(
    rcache: *mut ucs_rcache_t,
    region: *mut ucs_rcache_region_t,
    cb: ucs_rcache_invalidate_comp_func_t,
    arg: *mut c_void,
) {
    let invalidate = |cache: &mut Cache<Registration>, own: Arc<Region<Registration>>| {
        (own.registration.completions.lock().unwrap()).extend(cb.map(|cb| (cb, arg)));
        if cache
            .overlapping(own.pages.clone())
            .any(|kept| Arc::ptr_eq(kept, &own))
        {
            cache.forget(&own.pages);
        }
        lend(own);
    };
    unsafe { with_region(rcache, region, invalidate) }
}
