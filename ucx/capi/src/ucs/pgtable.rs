//! Tables of address ranges that do not overlap.

use std::ffi::c_void;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use ucx_abi::*;
use ucx_ucs::Error;
use ucx_ucs::range_map::RangeMap;

use super::log::report;
use crate::convert::{required, room_for_handle};
use crate::result::{quietly, status};

/// The caller's record of each region.
type Regions = RangeMap<*mut ucs_pgt_region_t>;

fn regions_of(table: &ucs_pgtable_t) -> *mut Regions {
    with_exposed_provenance_mut(table.root.value as usize)
}

/// Makes an empty table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_init(
    pgtable: *mut ucs_pgtable_t,
    alloc_cb: ucs_pgt_dir_alloc_callback_t,
    release_cb: ucs_pgt_dir_release_callback_t,
) -> ucs_status_t {
    status(|| {
        required(pgtable)?;
        room_for_handle()?;
        let mut table = ucs_pgtable_t {
            pgd_alloc_cb: alloc_cb,
            pgd_release_cb: release_cb,
            ..Default::default()
        };
        let regions = Box::into_raw(Box::new(Regions::EMPTY));
        table.root.value = regions.expose_provenance() as ucs_pgt_addr_t;
        unsafe { pgtable.write(table) };
        Ok(())
    })
}

/// Frees a table's memory. It warns if the table is not empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_cleanup(pgtable: Option<&mut ucs_pgtable_t>) {
    quietly(|| {
        let table = pgtable.map(std::mem::take).unwrap_or_default();
        required(regions_of(&table))?;
        if table.num_regions > 0 {
            report!(
                warn,
                "a page table ends with {} regions in it",
                table.num_regions
            );
        }
        // SAFETY: `ucs_pgtable_init` made the box, and nothing points to it now.
        drop(unsafe { Box::from_raw(regions_of(&table)) });
        Ok(())
    });
}

/// Adds a region. Returns `UCS_ERR_INVALID_PARAM` if it is empty or not aligned, and
/// `UCS_ERR_ALREADY_EXISTS` if it overlaps another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_insert(
    pgtable: Option<&mut ucs_pgtable_t>,
    region: *mut ucs_pgt_region_t,
) -> ucs_status_t {
    status(|| {
        let table = pgtable.ok_or(Error::InvalidParam)?;
        let (regions, ucs_pgt_region_t { start, end }) =
            unsafe { (&mut *regions_of(table), region.read()) };
        if start >= end || (start | end) % UCS_PGT_ADDR_ALIGN != 0 {
            return Err(Error::InvalidParam);
        }
        let (start, end) = (start as usize, end as usize);
        if regions.first_in(start, end - 1).is_some() {
            return Err(Error::AlreadyExists);
        }
        // A tree grows by one node at a time.
        room_for_handle()?;
        regions.insert(start..end, region);
        table.num_regions += 1;
        Ok(())
    })
}

/// Takes a region out. Returns `UCS_ERR_NO_ELEM` unless this very record is in the table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_remove(
    pgtable: Option<&mut ucs_pgtable_t>,
    region: *mut ucs_pgt_region_t,
) -> ucs_status_t {
    status(|| {
        let table = pgtable.ok_or(Error::InvalidParam)?;
        let (regions, start) = unsafe { (&mut *regions_of(table), (*region).start as usize) };
        if regions.get(start) != Some(&region) {
            return Err(Error::NoElem);
        }
        regions.remove(start..start + 1);
        table.num_regions -= 1;
        Ok(())
    })
}

/// The region that holds an address, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_lookup(
    pgtable: *const ucs_pgtable_t,
    address: ucs_pgt_addr_t,
) -> *mut ucs_pgt_region_t {
    let regions = unsafe { &*regions_of(&*pgtable) };
    regions.get(address as usize).copied().unwrap_or(null_mut())
}

/// Calls `cb` for each region that holds any address from `from` to `to` inclusive, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_search_range(
    pgtable: *const ucs_pgtable_t,
    from: ucs_pgt_addr_t,
    to: ucs_pgt_addr_t,
    cb: ucs_pgt_search_callback_t,
    arg: *mut c_void,
) {
    let (mut first, last) = (from as usize, to as usize);
    while first <= last {
        // SAFETY: the borrow of the table ends before the callback, which may change it.
        let found = unsafe { (*regions_of(&*pgtable)).first_in(first, last) };
        let Some((range, &region)) = found else { break };
        first = range.end;
        cb.inspect(|cb| unsafe { cb(pgtable, region, arg) });
    }
}

/// Empties a table, and then calls `cb` for each region that was in it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_purge(
    pgtable: *mut ucs_pgtable_t,
    cb: ucs_pgt_search_callback_t,
    arg: *mut c_void,
) {
    // SAFETY: the table is initialised, and is not borrowed during a callback.
    unsafe {
        let removed = regions_of(&*pgtable).replace(Regions::EMPTY);
        (*pgtable).num_regions = 0;
        for region in removed.into_values() {
            cb.inspect(|cb| cb(pgtable, region, arg));
        }
    }
}

/// Logs each region at a level, if the library logs at that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_pgtable_dump(
    pgtable: *const ucs_pgtable_t,
    log_level: ucs_log_level_t,
) {
    unsafe extern "C" fn show(
        _: *const ucs_pgtable_t,
        region: *mut ucs_pgt_region_t,
        level: *mut c_void,
    ) {
        // SAFETY: the region is in the table, and the argument is the level.
        let (ucs_pgt_region_t { start, end }, level) = unsafe { (region.read(), *level.cast()) };
        super::log::log_at(level, &format!("region {region:p} [{start:#x}..{end:#x}]"));
    }
    let level = (&raw const log_level).cast_mut().cast();
    unsafe { ucs_pgtable_search_range(pgtable, 0, ucs_pgt_addr_t::MAX, Some(show), level) }
}
