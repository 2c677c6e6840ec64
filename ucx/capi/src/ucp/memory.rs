//! Mapped memory and remote keys.

use std::ffi::{c_char, c_int, c_void};

use libc::FILE;
use ucx_abi::*;
use ucx_ucp::{Context, Placement, Rights, RkeyDesc};
use ucx_ucs::config::Size;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use crate::convert::{
    answer, borrow, field, into_handle, malloc_copy, reclaim, required, room_for_handle, store,
    string,
};
use crate::print::print_to;
use crate::result::{quietly, status};
use crate::ucs::MEMORY_TYPE_NAMES;

/// Packs a key for the application to release.
///
/// # Safety
/// Both pointers must be null or writable.
pub(super) unsafe fn pack_key(
    key: RkeyDesc,
    buffer_p: *mut *mut c_void,
    size_p: *mut usize,
) -> Result {
    required(buffer_p)?;
    let packed = key.pack();
    unsafe {
        buffer_p.write(malloc_copy(&packed)?);
        store(size_p, packed.len());
    }
    Ok(())
}

/// # Safety
/// `packed` must be null, or a key that this or another library has packed.
unsafe fn read_key(packed: *const c_void) -> Result<RkeyDesc> {
    required(packed)?;
    // SAFETY: a key may be shorter, but `unpack` reads no further than the key goes.
    RkeyDesc::unpack(unsafe { Span::from_raw(packed.cast(), RkeyDesc::MAX_PACKED_LEN) })
}

/// # Safety
/// `params` must be a valid parameter block.
unsafe fn memory_type(params: *const ucp_mem_map_params_t) -> ucs_memory_type_t {
    match unsafe { field!(params.memory_type if UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE) } {
        None | Some(UCS_MEMORY_TYPE_UNKNOWN) => UCS_MEMORY_TYPE_HOST,
        Some(named) => named,
    }
}

/// # Safety
/// `params` must be a valid parameter block.
unsafe fn has_flag(params: *const ucp_mem_map_params_t, flag: u32) -> bool {
    unsafe { field!(params.flags if UCP_MEM_MAP_PARAM_FIELD_FLAGS) }.unwrap_or(0) & flag != 0
}

/// # Safety
/// `params` must be a valid parameter block.
unsafe fn placement(params: *const ucp_mem_map_params_t) -> Result<Placement> {
    unsafe {
        if let Some(packed) =
            field!(params.exported_memh_buffer if UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER)
                .filter(|packed| !packed.is_null())
        {
            return read_key(packed).map(Placement::Exported);
        }
        let len =
            field!(params.length if UCP_MEM_MAP_PARAM_FIELD_LENGTH).ok_or(Error::InvalidParam)?;
        let address = field!(params.address if UCP_MEM_MAP_PARAM_FIELD_ADDRESS)
            .unwrap_or(std::ptr::null_mut());
        let has = |flag| has_flag(params, flag);
        let (allocates, is_fixed) = (has(UCP_MEM_MAP_ALLOCATE), has(UCP_MEM_MAP_FIXED));
        let lacks_address = address.is_null() && (is_fixed || (!allocates && len > 0));
        if lacks_address
            || (is_fixed && !allocates)
            || (has(UCP_MEM_MAP_LOCK) && has(UCP_MEM_MAP_NONBLOCK))
        {
            return Err(Error::InvalidParam);
        }
        let memory_type = memory_type(params);
        if allocates && len > 0 && memory_type != UCS_MEMORY_TYPE_HOST {
            if is_fixed {
                tracing::error!("the memory of a GPU cannot be allocated at a fixed address");
                return Err(Error::InvalidParam);
            }
            return Ok(Placement::AllocateOnGpu { len, memory_type });
        }
        Ok(if is_fixed && len > 0 {
            Placement::Replace(SpanMut::from_raw(address.cast(), len))
        } else if allocates && len > 0 {
            Placement::Allocate {
                len,
                address: address.addr(),
            }
        } else {
            Placement::Existing(SpanMut::from_raw(address.cast(), len))
        })
    }
}

/// Opens memory to peers, or with `UCP_MEM_MAP_ALLOCATE` allocates some of `memory_type`, which
/// must be one of the context's. Peers on this host reach allocated host memory by themselves, and
/// their GPUs reach a GPU's; an HCA reaches what it has registered. All other access waits
/// for the worker to be progressed.
///
/// `UCP_MEM_MAP_LOCK` brings the pages in and locks them. Past `ulimit -l` it warns, and only brings
/// them in.
///
/// With `exported_memh_buffer` it maps another process's memory instead. That keeps the addresses of
/// its exporter, which any operation accepts as its buffer if `param->memh` is the new handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_map(
    context: ucp_context_h,
    params: *const ucp_mem_map_params_t,
    memh_p: *mut ucp_mem_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(params).and(required(memh_p))?;
        let known = borrow(context)?.memory_types();
        if known.checked_shr(memory_type(params)).unwrap_or(0) & 1 == 0 {
            return Err(Error::Unsupported);
        }
        let rights = field!(params.prot if UCP_MEM_MAP_PARAM_FIELD_PROT).unwrap_or(!0);
        let has = |right| rights & right != 0;
        let access = Rights::of(
            has(UCP_MEM_MAP_PROT_REMOTE_READ),
            has(UCP_MEM_MAP_PROT_REMOTE_WRITE),
        );
        let mut memory = borrow(context)?.map(placement(params)?, access)?;
        if has_flag(params, UCP_MEM_MAP_LOCK) {
            memory.lock_pages();
        }
        if has_flag(params, UCP_MEM_MAP_SYMMETRIC_RKEY) {
            memory.make_symmetric();
        }
        memh_p.write(into_handle(Box::new(memory)));
        Ok(())
    })
}

/// Closes mapped memory to peers, and frees it if it was allocated. Later accesses with its key are
/// refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_unmap(_context: ucp_context_h, memh: ucp_mem_h) -> ucs_status_t {
    status(|| unsafe { reclaim(memh).map(drop) })
}

/// Fills the fields that `attr->field_mask` selects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_query(memh: ucp_mem_h, attr: *mut ucp_mem_attr_t) -> ucs_status_t {
    status(|| unsafe {
        required(attr)?;
        let key = borrow(memh)?.key();
        answer!(attr.address if UCP_MEM_ATTR_FIELD_ADDRESS => key.start as usize as *mut c_void);
        answer!(attr.length if UCP_MEM_ATTR_FIELD_LENGTH => key.len as usize);
        answer!(attr.mem_type if UCP_MEM_ATTR_FIELD_MEM_TYPE => borrow(memh)?.memory_type());
        Ok(())
    })
}

/// Checks that a range lies in mapped memory, and for `UCP_MADV_WILLNEED` brings in its pages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_advise(
    _context: ucp_context_h,
    memh: ucp_mem_h,
    params: *mut ucp_mem_advise_params_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(params)?;
        let (Some(address), Some(len), Some(advice @ (UCP_MADV_NORMAL | UCP_MADV_WILLNEED))) = (
            field!(params.address if UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS),
            field!(params.length if UCP_MEM_ADVISE_PARAM_FIELD_LENGTH),
            field!(params.advice if UCP_MEM_ADVISE_PARAM_FIELD_ADVICE),
        ) else {
            return Err(Error::InvalidParam);
        };
        borrow(memh)?.advise(address as u64, len, advice == UCP_MADV_WILLNEED)
    })
}

/// Packs the remote key of mapped memory. Release it with `ucp_memh_buffer_release`.
/// With `UCP_MEMH_PACK_FLAG_EXPORT` it packs allocated memory for the `ucp_mem_map` of another
/// process of this host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_pack(
    memh: ucp_mem_h,
    params: *const ucp_memh_pack_params_t,
    buffer_p: *mut *mut c_void,
    buffer_size_p: *mut usize,
) -> ucs_status_t {
    status(|| unsafe {
        required(params)?;
        match field!(params.flags if UCP_MEMH_PACK_PARAM_FIELD_FLAGS).unwrap_or(0)
            & UCP_MEMH_PACK_FLAG_EXPORT
        {
            0 => pack_key(borrow(memh)?.key(), buffer_p, buffer_size_p),
            _ => pack_key(borrow(memh)?.export()?, buffer_p, buffer_size_p),
        }
    })
}

/// Frees a packed key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_buffer_release(
    buffer: *mut c_void,
    _params: *const ucp_memh_buffer_release_params_t,
) {
    unsafe { libc::free(buffer) }
}

/// Reads a packed key, for use on endpoints to the context that packed it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_rkey_unpack(
    ep: ucp_ep_h,
    rkey_buffer: *const c_void,
    rkey_p: *mut ucp_rkey_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(rkey_p)?;
        room_for_handle()?;
        let memory = borrow(ep)?.unpack_key(read_key(rkey_buffer)?)?;
        rkey_p.write(into_handle(Box::new(memory)));
        Ok(())
    })
}

/// Frees a remote key. Operations that have started with it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_destroy(rkey: ucp_rkey_h) {
    quietly(|| unsafe { reclaim(rkey).map(drop) });
}

/// Orders two keys: `result` is negative, 0 or positive. Keys that compare equal are
/// interchangeable. So are those of each peer's nth mapping with `UCP_MEM_MAP_SYMMETRIC_RKEY`, unless
/// this process reaches the memory by loads and stores, by an HCA or by a GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_compare(
    _worker: ucp_worker_h,
    rkey1: ucp_rkey_h,
    rkey2: ucp_rkey_h,
    params: *const ucp_rkey_compare_params_t,
    result: *mut c_int,
) -> ucs_status_t {
    status(|| unsafe {
        required(params).and(required(result))?;
        if (*params).field_mask != 0 {
            return Err(Error::InvalidParam);
        }
        result.write(borrow(rkey1)?.key().cmp(borrow(rkey2)?.key()) as c_int);
        Ok(())
    })
}

/// Gives a pointer to the peer's `raddr`, good until the key is destroyed or the peer unmaps the
/// memory. It is `UCS_ERR_UNREACHABLE` unless the memory is this context's own, or was allocated by
/// `ucp_mem_map` on this host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_ptr(
    rkey: ucp_rkey_h,
    raddr: u64,
    addr_p: *mut *mut c_void,
) -> ucs_status_t {
    status(|| unsafe {
        required(addr_p)?;
        addr_p.write(borrow(rkey)?.pointer(raddr)?.cast());
        Ok(())
    })
}

/// Allocates memory as `ucp_mem_map` would, prints what that gave, and frees it. `mem_spec` is a
/// size such as `1m`, and may go on with a comma and a memory type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_print_info(
    mem_spec: *const c_char,
    context: ucp_context_h,
    stream: *mut FILE,
) {
    quietly(|| unsafe {
        let (spec, context) = (
            string(mem_spec).ok_or(Error::InvalidParam)?,
            borrow(context)?,
        );
        print_to(stream, |out| {
            writeln!(
                out,
                "#\n# UCP memory allocation\n#\n#  {}\n#",
                try_allocation(context, &spec)
            )
        })
    });
}

fn try_allocation(context: &Context, spec: &str) -> String {
    let (size, memory_type) = spec.split_once(',').unwrap_or((spec, "host"));
    let names = MEMORY_TYPE_NAMES.map(|name| name.to_str().unwrap_or_default());
    let known = (0..)
        .zip(names)
        .filter(|(number, _)| (context.memory_types() >> number) & 1 != 0);
    let is_it = |(_, name): &(_, &str)| memory_type.trim().eq_ignore_ascii_case(name);
    let Some((memory_type, name)) = known.clone().find(is_it) else {
        let known = Vec::from_iter(known.map(|(_, name)| name)).join(", ");
        return format!(
            "cannot allocate {memory_type:?} memory; this context has only {known} memory"
        );
    };
    let Some(len) = Size::parse_bytes(size) else {
        return format!("{size:?} is no size; write it like 32768 or 1m");
    };
    let placement = match memory_type {
        UCS_MEMORY_TYPE_HOST => Placement::Allocate { len, address: 0 },
        _ => Placement::AllocateOnGpu { len, memory_type },
    };
    // SAFETY: the memory is new, and no peer learns its key.
    match unsafe { context.map(placement, Rights::of(true, true)) } {
        Ok(memory) => format!(
            "allocated {len} bytes at address {:#x} with {}\n#  rkey size: {}",
            memory.key().start,
            if memory_type != UCS_MEMORY_TYPE_HOST {
                name
            } else if memory.is_shared() {
                "shared memory, which peers on this host map"
            } else {
                "mmap, which peers reach by messages"
            },
            memory.key().pack().len()
        ),
        Err(error) => format!("cannot allocate {len} bytes: {error}"),
    }
}
