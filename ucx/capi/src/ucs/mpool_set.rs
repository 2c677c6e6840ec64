//! Pools for several sizes.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;

use ucx_abi::*;
use ucx_ucs::Error;
use ucx_ucs::status::result_of;

use super::log::report;
use super::mpool::{ucs_mpool_cleanup, ucs_mpool_init, ucs_mpool_name, ucs_mpool_params_reset};
use super::text::lossy;
use crate::convert::{allocated, required};
use crate::result::status;

/// In a set's bitmap, the pool for the largest size.
const LARGEST: u32 = 1 << 31;

fn pools(set: &ucs_mpool_set_t) -> impl Iterator<Item = *mut ucs_mpool_t> {
    let first = set.data.cast::<ucs_mpool_t>();
    (0..set.bitmap.count_ones() as usize).map(move |index| first.wrapping_add(index))
}

/// Makes a pool for `max_mp_entry_size`, and one for each of `sizes` that is smaller. Those are
/// powers of two. Each object has `priv_elem_size` more bytes. The rest is as in
/// `ucs_mpool_params_t`, but the set has one private area.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_set_init(
    mp_set: *mut ucs_mpool_set_t,
    sizes: *mut usize,
    sizes_count: c_uint,
    max_mp_entry_size: usize,
    priv_size: usize,
    priv_elem_size: usize,
    align_offset: usize,
    alignment: usize,
    elems_per_chunk: c_uint,
    max_elems: c_uint,
    ops: *mut ucs_mpool_ops_t,
    name: *const c_char,
) -> ucs_status_t {
    // SAFETY: the block has room for each pool, and only those that were made are cleaned up.
    status(|| unsafe {
        required(mp_set)?;
        let mut sizes = Vec::from_iter((0..sizes_count as usize).map(|index| *sizes.add(index)));
        let is_valid = !sizes.is_empty() && sizes.iter().all(|size| size.is_power_of_two());
        if !is_valid || !(1..=UCS_MPOOL_SET_MAX_SIZE).contains(&max_mp_entry_size) {
            let name = lossy(name);
            report!(
                error,
                "the pools {name:?} need sizes that are powers of two, and a largest size from 1 to 1G"
            );
            return Err(Error::InvalidParam);
        }
        sizes.retain(|&size| size < max_mp_entry_size);
        sizes.sort_unstable();
        sizes.dedup();
        let bitmap = sizes.iter().fold(LARGEST, |all, &size| all | size as u32);
        sizes.push(max_mp_entry_size);

        let length = (sizes.len() * size_of::<ucs_mpool_t>()).saturating_add(priv_size);
        let first: *mut ucs_mpool_t = allocated(libc::calloc(1, length))?;
        let mut defaults = MaybeUninit::uninit();
        ucs_mpool_params_reset(defaults.as_mut_ptr());
        for (index, size) in sizes.iter().enumerate() {
            let params = ucs_mpool_params_t {
                elem_size: size.saturating_add(priv_elem_size),
                align_offset,
                alignment,
                elems_per_chunk,
                max_elems,
                max_chunk_size: usize::MAX / 2,
                ops,
                name,
                ..defaults.assume_init_read()
            };
            result_of(ucs_mpool_init(Some(&params), first.add(index))).inspect_err(|_| {
                (0..index).for_each(|made| ucs_mpool_cleanup(first.add(made), 0));
                libc::free(first.cast());
            })?;
        }
        let map = std::array::from_fn(|index| {
            let fits = sizes
                .iter()
                .position(|&size| size >= (LARGEST >> index) as usize);
            first.add(fits.unwrap_or(sizes.len() - 1))
        });
        mp_set.write(ucs_mpool_set_t {
            bitmap,
            map,
            data: first.cast(),
        });
        Ok(())
    })
}

/// Does `ucs_mpool_cleanup` for each pool, and frees the set's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_set_cleanup(mp_set: *mut ucs_mpool_set_t, leak_check: c_int) {
    unsafe {
        pools(&*mp_set).for_each(|pool| ucs_mpool_cleanup(pool, leak_check));
        libc::free((*mp_set).data);
    }
}

/// The set's private area, of `priv_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_set_priv(mp_set: *mut ucs_mpool_set_t) -> *mut c_void {
    // SAFETY: the area follows the pools.
    unsafe {
        (*mp_set)
            .data
            .byte_add(pools(&*mp_set).count() * size_of::<ucs_mpool_t>())
    }
}

/// The set's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_set_name(mp_set: *mut ucs_mpool_set_t) -> *const c_char {
    unsafe { ucs_mpool_name((*mp_set).map[0]) }
}
