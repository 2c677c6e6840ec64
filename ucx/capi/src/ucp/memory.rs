//! Mapped memory and remote keys.

use std::ffi::{c_int, c_void};

use ucx_abi::*;
use ucx_ucp::{Access, Placement, RemoteKey};
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use crate::convert::{answer, borrow, field, into_handle, malloc_copy, reclaim, required, store};
use crate::guard::{code, quietly, status};

/// Packs the key of `memh` for the application to release.
///
/// # Safety
/// `memh` must be a live handle, and the other two writable.
pub(super) unsafe fn pack_key(
    memh: ucp_mem_h,
    buffer_p: *mut *mut c_void,
    size_p: *mut usize,
) -> Result {
    required(buffer_p)?;
    // SAFETY: the caller's promise.
    unsafe {
        buffer_p.write(malloc_copy(&borrow(memh)?.key().pack())?);
        store(size_p, RemoteKey::PACKED_LEN);
    }
    Ok(())
}

/// Opens host memory to peers, or with `UCP_MEM_MAP_ALLOCATE` allocates some. Peers reach it only
/// while one of the context's workers that they are connected to is progressed. Other memory types
/// and exported handles are not supported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_map(
    context: ucp_context_h,
    params: *const ucp_mem_map_params_t,
    memh_p: *mut ucp_mem_h,
) -> ucs_status_t {
    // SAFETY: the caller passes what the text above describes.
    status(|| unsafe {
        required(params).and(required(memh_p))?;
        let memory_type = field!(params.memory_type if UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE)
            .unwrap_or(UCS_MEMORY_TYPE_HOST);
        let is_host = matches!(memory_type, UCS_MEMORY_TYPE_HOST | UCS_MEMORY_TYPE_UNKNOWN);
        if !is_host || (*params).field_mask & UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER != 0 {
            return Err(Error::Unsupported);
        }
        let len =
            field!(params.length if UCP_MEM_MAP_PARAM_FIELD_LENGTH).ok_or(Error::InvalidParam)?;
        let address = field!(params.address if UCP_MEM_MAP_PARAM_FIELD_ADDRESS)
            .unwrap_or(std::ptr::null_mut());
        let map_flags = field!(params.flags if UCP_MEM_MAP_PARAM_FIELD_FLAGS).unwrap_or(0);
        let (allocates, is_fixed) = (
            map_flags & UCP_MEM_MAP_ALLOCATE != 0,
            map_flags & UCP_MEM_MAP_FIXED != 0,
        );
        let lacks_address = address.is_null() && (is_fixed || (!allocates && len > 0));
        if lacks_address || (is_fixed && !allocates) {
            return Err(Error::InvalidParam);
        }
        let placement = if allocates && len > 0 {
            Placement::Allocate {
                len,
                address: address.addr(),
                is_fixed,
            }
        } else {
            Placement::Existing(SpanMut::from_raw(address.cast(), len))
        };
        let rights = field!(params.prot if UCP_MEM_MAP_PARAM_FIELD_PROT).unwrap_or(!0);
        let access = Access {
            read: rights & UCP_MEM_MAP_PROT_REMOTE_READ != 0,
            write: rights & UCP_MEM_MAP_PROT_REMOTE_WRITE != 0,
        };
        memh_p.write(into_handle(Box::new(
            borrow(context)?.map(placement, access)?,
        )));
        Ok(())
    })
}

/// Closes mapped memory to peers, and frees it if it was allocated. Later accesses with its key are
/// refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_unmap(_context: ucp_context_h, memh: ucp_mem_h) -> ucs_status_t {
    // SAFETY: the caller passes what the text above describes.
    status(|| unsafe { reclaim(memh).map(drop) })
}

/// Fills the fields that `attr->field_mask` selects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_query(memh: ucp_mem_h, attr: *mut ucp_mem_attr_t) -> ucs_status_t {
    // SAFETY: the caller passes what the text above describes.
    status(|| unsafe {
        required(attr)?;
        let key = borrow(memh)?.key();
        answer!(attr.address if UCP_MEM_ATTR_FIELD_ADDRESS => key.start as usize as *mut c_void);
        answer!(attr.length if UCP_MEM_ATTR_FIELD_LENGTH => key.len as usize);
        answer!(attr.mem_type if UCP_MEM_ATTR_FIELD_MEM_TYPE => UCS_MEMORY_TYPE_HOST);
        Ok(())
    })
}

/// Checks that a range lies in mapped memory. The advice itself is about registration, which no
/// transport here needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_advise(
    _context: ucp_context_h,
    memh: ucp_mem_h,
    params: *mut ucp_mem_advise_params_t,
) -> ucs_status_t {
    // SAFETY: the caller passes what the text above describes.
    status(|| unsafe {
        required(params)?;
        let key = borrow(memh)?.key();
        let offset = field!(params.address if UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS)
            .and_then(|address| (address as u64).checked_sub(key.start));
        let end = offset
            .zip(field!(params.length if UCP_MEM_ADVISE_PARAM_FIELD_LENGTH))
            .and_then(|(offset, len)| offset.checked_add(len as u64));
        end.filter(|&end| end <= key.len)
            .map(drop)
            .ok_or(Error::InvalidParam)
    })
}

/// Packs the remote key of mapped memory. Release it with `ucp_memh_buffer_release`.
/// `UCP_MEMH_PACK_FLAG_EXPORT` is not supported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_pack(
    memh: ucp_mem_h,
    params: *const ucp_memh_pack_params_t,
    buffer_p: *mut *mut c_void,
    buffer_size_p: *mut usize,
) -> ucs_status_t {
    // SAFETY: the caller passes what the text above describes.
    status(|| unsafe {
        required(params)?;
        match field!(params.flags if UCP_MEMH_PACK_PARAM_FIELD_FLAGS).unwrap_or(0)
            & UCP_MEMH_PACK_FLAG_EXPORT
        {
            0 => pack_key(memh, buffer_p, buffer_size_p),
            _ => Err(Error::Unsupported),
        }
    })
}

/// Frees a packed key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_buffer_release(
    buffer: *mut c_void,
    _params: *const ucp_memh_buffer_release_params_t,
) {
    // SAFETY: the caller passes what the text above describes.
    unsafe {
        libc::free(buffer);
    }
}

/// Reads a packed key, for use on endpoints to the context that packed it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_rkey_unpack(
    _ep: ucp_ep_h,
    rkey_buffer: *const c_void,
    rkey_p: *mut ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the caller passes what the text above describes.
    status(|| unsafe {
        required(rkey_buffer).and(required(rkey_p))?;
        let key = RemoteKey::unpack(Span::from_raw(rkey_buffer.cast(), RemoteKey::PACKED_LEN))?;
        rkey_p.write(into_handle(Box::new(key)));
        Ok(())
    })
}

/// Frees a remote key. Operations that have started with it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_destroy(rkey: ucp_rkey_h) {
    // SAFETY: the caller passes what the text above describes.
    quietly(|| unsafe { reclaim(rkey).map(drop) });
}

/// Orders two keys: `result` is negative, 0 or positive. Keys that compare equal are
/// interchangeable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_compare(
    _worker: ucp_worker_h,
    rkey1: ucp_rkey_h,
    rkey2: ucp_rkey_h,
    params: *const ucp_rkey_compare_params_t,
    result: *mut c_int,
) -> ucs_status_t {
    // SAFETY: the caller passes what the text above describes.
    status(|| unsafe {
        required(params).and(required(result))?;
        if (*params).field_mask != 0 {
            return Err(Error::InvalidParam);
        }
        result.write(borrow(rkey1)?.cmp(borrow(rkey2)?) as c_int);
        Ok(())
    })
}

/// Would give a pointer to a peer's memory. No peer's memory is mapped here, so it returns
/// `UCS_ERR_UNREACHABLE`; use put and get instead.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_rkey_ptr(
    _rkey: ucp_rkey_h,
    _raddr: u64,
    _addr_p: *mut *mut c_void,
) -> ucs_status_t {
    code(Err(Error::Unreachable))
}
