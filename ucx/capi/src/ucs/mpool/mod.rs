//! Pools of objects of one size.

mod chunks;

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use ucx_abi::{
    ucs_mpool_chunk_t, ucs_mpool_data_t, ucs_mpool_elem_t, ucs_mpool_params_t, ucs_mpool_t,
    ucs_status_t,
};
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};

pub use self::chunks::*;
use super::log::report;
use super::text::{bytes, duplicate, lossy};
use crate::convert::{allocated, required, store};
use crate::result::{quietly, status};

/// Only an object's chosen byte is aligned, so its header may not be.
const HEADER: usize = size_of::<ucs_mpool_elem_t>();

fn stride(data: &ucs_mpool_data_t) -> usize {
    data.elem_size.next_multiple_of(data.alignment)
}

/// What a chunk needs besides its objects.
fn overhead(alignment: usize) -> usize {
    size_of::<ucs_mpool_chunk_t>() + alignment - 1
}

/// The first rule that the parameters break, if any.
fn broken_rule(params: &ucs_mpool_params_t) -> Option<&'static str> {
    let ops = unsafe { params.ops.as_ref() };
    let smallest_chunk = || {
        let element = params.elem_size.checked_add(HEADER)?;
        let stride = element.checked_next_multiple_of(params.alignment)?;
        stride.checked_add(overhead(params.alignment))
    };
    Some(
        if params.elem_size == 0 || params.align_offset > params.elem_size {
            "elem_size must be positive, and at least align_offset"
        } else if !params.alignment.is_power_of_two() {
            "alignment must be a power of two"
        } else if params.elems_per_chunk == 0 || params.max_elems < params.elems_per_chunk {
            "elems_per_chunk must be from 1 to max_elems"
        } else if !(1.0..).contains(&params.grow_factor) {
            "grow_factor must be at least 1"
        } else if smallest_chunk().is_none_or(|size| size > params.max_chunk_size) {
            "max_chunk_size has no room for one object"
        } else if ops.is_none_or(|ops| ops.chunk_alloc.is_none() || ops.chunk_release.is_none()) {
            "ops must have chunk_alloc and chunk_release"
        } else {
            return None;
        },
    )
}

/// Sets the defaults. `elem_size` and `ops` have none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_params_reset(params: *mut ucs_mpool_params_t) {
    let defaults = ucs_mpool_params_t {
        alignment: ucx_arch::CACHE_LINE,
        elems_per_chunk: 128,
        max_chunk_size: 128 << 20,
        max_elems: c_uint::MAX,
        grow_factor: 1.0,
        name: c"".as_ptr(),
        ..Default::default()
    };
    unsafe { store(params, defaults) }
}

/// Makes an empty pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_init(
    params: Option<&ucs_mpool_params_t>,
    mp: *mut ucs_mpool_t,
) -> ucs_status_t {
    // SAFETY: the name is a string, `mp` is a place for a pool, and `data` is freshly allocated.
    status(|| unsafe {
        let params = params.ok_or(Error::InvalidParam)?;
        required(mp)?;
        if let Some(rule) = broken_rule(params) {
            report!(
                error,
                "cannot make the pool {:?}: {rule}",
                lossy(params.name)
            );
            return Err(Error::InvalidParam);
        }
        let name = duplicate(bytes(params.name))?;
        let size = size_of::<ucs_mpool_data_t>().saturating_add(params.priv_size);
        let data: *mut ucs_mpool_data_t =
            allocated(libc::calloc(1, size)).inspect_err(|_| libc::free(name.cast()))?;
        data.write(ucs_mpool_data_t {
            elem_size: HEADER + params.elem_size,
            alignment: params.alignment,
            align_offset: HEADER + params.align_offset,
            grow_factor: params.grow_factor,
            max_chunk_size: params.max_chunk_size,
            elems_per_chunk: params.elems_per_chunk,
            quota: params.max_elems,
            malloc_safe: params.malloc_safe,
            tail: null_mut(),
            chunks: null_mut(),
            ops: params.ops,
            name,
        });
        let freelist = null_mut();
        mp.write(ucs_mpool_t { freelist, data });
        Ok(())
    })
}

/// Frees a pool's memory, after `obj_cleanup` has seen each free object. With `leak_check` it
/// warns of objects that are still in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_cleanup(mp: *mut ucs_mpool_t, leak_check: c_int) {
    // SAFETY: the pool is initialised. Nothing of it is borrowed during a callback.
    quietly(|| unsafe {
        let data = (*mp).data;
        let ops = *(*data).ops;
        let (mut made, mut free) = (0, 0);
        while let Some(object) = take_free(mp) {
            ops.obj_cleanup.inspect(|cleanup| cleanup(mp, object));
            free += 1;
        }
        while !(*data).chunks.is_null() {
            let chunk = (*data).chunks;
            let ucs_mpool_chunk_t {
                next, num_elems, ..
            } = chunk.read_unaligned();
            ((*data).chunks, made) = (next, made + u64::from(num_elems));
            ops.chunk_release
                .inspect(|release| release(mp, chunk.cast()));
        }
        if leak_check != 0 && made > free {
            let (name, count) = (lossy((*data).name), made - free);
            report!(
                warn,
                "{count} objects were not returned to the pool {name:?}"
            );
        }
        libc::free((*data).name.cast());
        libc::free(data.cast());
        Ok(())
    });
}

/// The pool's private area, of `priv_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_priv(mp: *mut ucs_mpool_t) -> *mut c_void {
    // SAFETY: the pool is initialised, and the area follows its data.
    unsafe { (*mp).data.add(1).cast() }
}

/// Takes an object. Returns null if the pool has none and cannot grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_get(mp: *mut ucs_mpool_t) -> *mut c_void {
    unsafe {
        if (*mp).freelist.is_null() {
            let data = (*mp).data;
            if grow(mp, (*data).elems_per_chunk).is_ok() {
                let next = f64::from((*data).elems_per_chunk) * (*data).grow_factor;
                (*data).elems_per_chunk = next as c_uint;
            }
        }
        take_free(mp).unwrap_or(null_mut())
    }
}

/// Gives an object back to its pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_put(obj: *mut c_void) {
    // SAFETY: the object came from `ucs_mpool_get`, so its header names its pool.
    unsafe {
        let header = obj.byte_sub(HEADER).cast::<ucs_mpool_elem_t>();
        add_free(header.read_unaligned().mpool, header);
    }
}

unsafe fn add_free(pool: *mut ucs_mpool_t, header: *mut ucs_mpool_elem_t) {
    unsafe {
        let next = (&raw mut (*pool).freelist).replace(header);
        header.write_unaligned(ucs_mpool_elem_t { next });
    }
}

unsafe fn take_free(mpool: *mut ucs_mpool_t) -> Option<*mut c_void> {
    unsafe {
        let header = Some((*mpool).freelist).filter(|header| !header.is_null())?;
        (*mpool).freelist = header.read_unaligned().next;
        header.write_unaligned(ucs_mpool_elem_t { mpool });
        Some(header.byte_add(HEADER).cast())
    }
}

#[cold]
unsafe fn grow(pool: *mut ucs_mpool_t, wanted: c_uint) -> Result {
    // SAFETY: the caller gives an initialised pool. Nothing of it is borrowed during a callback,
    // and only as many objects are placed as fit in the size that the allocator reports.
    unsafe {
        let data = (*pool).data;
        let (ops, stride, overhead) = (*(*data).ops, stride(&*data), overhead((*data).alignment));
        let most = ((*data).max_chunk_size - overhead) / stride;
        let wanted = most.min(wanted.min((*data).quota) as usize);
        let allocate = ops
            .chunk_alloc
            .filter(|_| wanted > 0)
            .ok_or(Error::ExceedsLimit)?;
        let (mut size, mut chunk) = (overhead + wanted * stride, null_mut());
        result_of(allocate(pool, &mut size, &mut chunk)).inspect_err(|error| {
            if (*data).malloc_safe == 0 {
                report!(
                    error,
                    "the pool {:?} cannot grow: {error}",
                    lossy((*data).name)
                );
            }
        })?;

        let start = chunk.byte_add(size_of::<ucs_mpool_chunk_t>());
        let aligned_byte = start.addr() + (*data).align_offset;
        let elems = start.byte_add(aligned_byte.next_multiple_of((*data).alignment) - aligned_byte);
        let count = ucs_mpool_num_elems_per_chunk(pool, chunk.cast(), size) as usize;
        let (chunk, num_elems) = (chunk.cast::<ucs_mpool_chunk_t>(), count as c_uint);
        let next = (&raw mut (*data).chunks).replace(chunk);
        chunk.write_unaligned(ucs_mpool_chunk_t {
            next,
            elems,
            num_elems,
        });
        if (*data).quota != c_uint::MAX {
            (*data).quota -= num_elems;
        }
        for header in (0..count).rev().map(|index| elems.byte_add(index * stride)) {
            ops.obj_init
                .inspect(|init| init(pool, header.byte_add(HEADER), chunk.cast()));
            add_free(pool, header.cast());
        }
        Ok(())
    }
}

/// The same as `ucs_mpool_get`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_get_grow(mp: *mut ucs_mpool_t) -> *mut c_void {
    unsafe { ucs_mpool_get(mp) }
}

/// Adds a chunk of `num_elems` free objects, or of as many as the pool's limits allow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_grow(mp: *mut ucs_mpool_t, num_elems: c_uint) {
    quietly(|| unsafe { grow(mp, num_elems) });
}

/// How many objects the pool would put in a new chunk of `chunk_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_num_elems_per_chunk(
    mp: *mut ucs_mpool_t,
    _chunk: *mut ucs_mpool_chunk_t,
    chunk_size: usize,
) -> c_uint {
    let data = unsafe { &*(*mp).data };
    let fitting = chunk_size.saturating_sub(overhead(data.alignment)) / stride(data);
    fitting.min(data.quota as usize) as c_uint
}

/// Whether a pool has no free object and may not grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_is_empty(mp: *mut ucs_mpool_t) -> c_int {
    unsafe { ((*mp).freelist.is_null() && (*(*mp).data).quota == 0).into() }
}

/// The pool's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_mpool_name(mp: *mut ucs_mpool_t) -> *const c_char {
    unsafe { (*(*mp).data).name }
}
