//! Tables of address ranges that do not overlap.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use ucx_abi::{
    UCS_PGT_ADDR_ALIGN, ucs_pgt_addr_t, ucs_pgt_dir_alloc_callback_t,
    ucs_pgt_dir_release_callback_t, ucs_pgt_region_t, ucs_pgt_search_callback_t, ucs_pgtable_t,
    ucs_status_t,
};
use ucx_ucs::Error;

use super::log::report;
use crate::convert::{required, room_for_handle};
use crate::result::{quietly, status};

/// The end of each region and the caller's record of it, by its start.
#[derive(Default)]
struct Regions(BTreeMap<ucs_pgt_addr_t, (ucs_pgt_addr_t, *mut ucs_pgt_region_t)>);

impl Regions {
    fn of(table: &ucs_pgtable_t) -> *mut Self {
        with_exposed_provenance_mut(table.root.value as usize)
    }

    /// Those that hold any address from `first` to `last`, the highest first.
    fn touching(
        &self,
        first: ucs_pgt_addr_t,
        last: ucs_pgt_addr_t,
    ) -> impl Iterator<Item = *mut ucs_pgt_region_t> {
        let below = self.0.range(..=last).rev();
        below.map_while(move |(_, &(end, region))| (end > first).then_some(region))
    }

    /// The lowest of those, with its end.
    fn lowest(
        &self,
        first: ucs_pgt_addr_t,
        last: ucs_pgt_addr_t,
    ) -> Option<(ucs_pgt_addr_t, *mut ucs_pgt_region_t)> {
        let candidates = self
            .0
            .range(..first)
            .next_back()
            .into_iter()
            .chain(self.0.range(first..=last));
        candidates
            .map(|(_, &entry)| entry)
            .find(|&(end, _)| end > first)
    }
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
        let regions = Box::into_raw(Box::<Regions>::default());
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
        required(Regions::of(&table))?;
        if table.num_regions > 0 {
            report!(
                warn,
                "a page table ends with {} regions in it",
                table.num_regions
            );
        }
        // SAFETY: `ucs_pgtable_init` made the box, and nothing points to it now.
        drop(unsafe { Box::from_raw(Regions::of(&table)) });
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
            unsafe { (&mut *Regions::of(table), region.read()) };
        if start >= end || (start | end) % UCS_PGT_ADDR_ALIGN != 0 {
            return Err(Error::InvalidParam);
        }
        if regions.touching(start, end - 1).next().is_some() {
            return Err(Error::AlreadyExists);
        }
        // A tree grows by one node at a time.
        room_for_handle()?;
        regions.0.insert(start, (end, region));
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
        let (regions, start) = unsafe { (&mut *Regions::of(table), (*region).start) };
        if regions.touching(start, start).next() != Some(region) {
            return Err(Error::NoElem);
        }
        regions.0.remove(&start);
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
    let regions = unsafe { &*Regions::of(&*pgtable) };
    regions
        .touching(address, address)
        .next()
        .unwrap_or(null_mut())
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
    let mut next = Some(from);
    while let Some(first) = next.filter(|&first| first <= to) {
        // SAFETY: the table is initialised, and is not borrowed during a callback.
        let found = unsafe { (*Regions::of(&*pgtable)).lowest(first, to) };
        next = found.map(|(end, _)| end);
        if let Some(((_, region), cb)) = found.zip(cb) {
            unsafe { cb(pgtable, region, arg) };
        }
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
        let removed = Regions::of(&*pgtable).replace(Regions::default());
        (*pgtable).num_regions = 0;
        for (_, region) in removed.0.into_values() {
            cb.inspect(|cb| cb(pgtable, region, arg));
        }
    }
}
