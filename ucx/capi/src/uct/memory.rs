//! Registered memory and its rkeys.

use std::ffi::{c_uint, c_void};

use ucx_abi::*;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::iface::{Memh, Remote, UctRkey};
use ucx_uct::md::Rights;

use super::attributes::bits;
use super::interface::write_address;
use crate::convert::{borrow, required, room_for_handle};
use crate::result::status;

pub(super) fn rights_of(flags: c_uint) -> Rights {
    let right = |flag, right: Rights| (right.0.into(), flags & flag != 0);
    Rights(bits([
        right(UCT_MD_MEM_ACCESS_REMOTE_GET, Rights::GET),
        right(UCT_MD_MEM_ACCESS_REMOTE_PUT, Rights::PUT),
        right(
            UCT_MD_MEM_ACCESS_REMOTE_ATOMIC,
            Rights::POST | Rights::FETCH,
        ),
    ]) as u8)
}

/// # Safety
/// `memh` must be null, or a handle that outlives the result.
pub(super) unsafe fn memory_of<'a>(memh: uct_mem_h) -> Result<&'a Memh> {
    unsafe { memh.cast::<Memh>().as_ref() }.ok_or(Error::InvalidParam)
}

/// # Safety
/// `rkey` must be 0, `UCT_INVALID_RKEY` or a key that outlives the result.
#[inline]
pub(super) unsafe fn remote<'a>(address: u64, rkey: uct_rkey_t) -> Result<Remote<'a>> {
    match rkey {
        0 | UCT_INVALID_RKEY => Err(Error::InvalidParam),
        _ => Ok(Remote {
            rkey: unsafe { &*std::ptr::with_exposed_provenance(rkey) },
            address,
        }),
    }
}

/// Lets peers reach the caller's memory, in a domain that has `UCT_MD_FLAG_REG`. `flags` are bits
/// of `uct_md_mem_flags`, with at least one kind of access. The memory must be of its `reg_mem_types`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mem_reg(
    md: uct_md_h,
    address: *mut c_void,
    length: usize,
    flags: c_uint,
    memh_p: *mut uct_mem_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(memh_p)?;
        let is_range = !address.is_null() && address.addr().checked_add(length).is_some();
        if !is_range || length == 0 || flags & UCT_MD_MEM_ACCESS_ALL == 0 {
            if flags & UCT_MD_MEM_FLAG_HIDE_ERRORS == 0 {
                tracing::error!(
                    "cannot register {length} bytes at {address:p} with the flags {flags:#x}: it takes some memory and some kind of access"
                );
            }
            return Err(Error::InvalidParam);
        }
        let bytes = SpanMut::from_raw(address.cast(), length);
        let memory = Memh::register(borrow(md)?, bytes, rights_of(flags))?;
        memh_p.write(Box::into_raw(Box::new(memory)).cast());
        Ok(())
    })
}

/// Ends a registration. An access that starts later fails, and touches nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mem_dereg(_md: uct_md_h, memh: uct_mem_h) -> ucs_status_t {
    status(|| required(memh).map(|()| drop(unsafe { Box::from_raw(memh.cast::<Memh>()) })))
}

/// Says how a part of a handle's memory will be used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mem_advise(
    _md: uct_md_h,
    memh: uct_mem_h,
    addr: *mut c_void,
    length: usize,
    advice: uct_mem_advice_t,
) -> ucs_status_t {
    status(|| unsafe { memory_of(memh)?.advise(addr as u64, length, advice == UCT_MADV_WILLNEED) })
}

/// Writes the `rkey_packed_size` bytes that a peer needs to reach the memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mkey_pack(
    _md: uct_md_h,
    memh: uct_mem_h,
    rkey_buffer: *mut c_void,
) -> ucs_status_t {
    status(|| unsafe { write_address(rkey_buffer, &memory_of(memh)?.pack_rkey()) })
}

/// Reads a key that a domain of the same component has packed. With `posix` this maps the memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_rkey_unpack(
    component: uct_component_h,
    rkey_buffer: *const c_void,
    rkey_ob: *mut uct_rkey_bundle_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(rkey_buffer).and(required(rkey_ob))?;
        room_for_handle()?;
        let packed = Span::from_raw(rkey_buffer.cast(), borrow(component)?.rkey_len());
        let memory = UctRkey::unpack(borrow(component)?, packed)?;
        let memory = Box::into_raw(Box::new(memory));
        rkey_ob.write(uct_rkey_bundle_t {
            rkey: memory.expose_provenance(),
            handle: memory.cast(),
            type_: component.cast(),
        });
        Ok(())
    })
}

/// Finds this process's own address of a peer's memory, in a component that has
/// `UCT_COMPONENT_FLAG_RKEY_PTR`. It is good until the key is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_rkey_ptr(
    _component: uct_component_h,
    rkey_ob: *mut uct_rkey_bundle_t,
    remote_addr: u64,
    addr_p: *mut *mut c_void,
) -> ucs_status_t {
    status(|| unsafe {
        required(rkey_ob).and(required(addr_p))?;
        let byte = remote(remote_addr, (*rkey_ob).rkey)?.window(1, Rights::NONE)?;
        addr_p.write(byte.0.as_ptr().cast());
        Ok(())
    })
}

/// Frees an unpacked key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_rkey_release(
    _component: uct_component_h,
    rkey_ob: *const uct_rkey_bundle_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(rkey_ob)?;
        required((*rkey_ob).handle)?;
        drop(Box::from_raw((*rkey_ob).handle.cast::<UctRkey>()));
        Ok(())
    })
}
