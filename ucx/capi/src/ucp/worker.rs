//! Workers and their addresses.

use std::ffi::c_uint;

use libc::FILE;
use ucx_abi::*;
use ucx_ucp::{Address, MAX_AM_HEADER, Worker, WorkerParams};
use ucx_ucs::{Error, Result};

use crate::convert::{
    CallbackKind, answer, borrow, field, fixed_name, into_handle, malloc_copy, notify, reclaim,
    required, string,
};
use crate::print::print_to;
use crate::result::{operation, quietly, status};
use std::os::fd::BorrowedFd;
use std::pin::Pin;

/// Reads a packed address, which tells its own length.
///
/// # Safety
/// `address` must be null, or point to an address of this or another library.
pub(super) unsafe fn read_address(address: *const ucp_address_t) -> Result<Address> {
    required(address)?;
    // SAFETY: any library's address has the prefix, and ours is as long as the prefix says.
    let unpacked = unsafe {
        Address::packed_len(address.cast::<[u8; Address::PREFIX_LEN]>().read())
            .and_then(|len| Address::unpack(std::slice::from_raw_parts(address.cast(), len)))
    };
    unpacked.map_err(|error| {
        tracing::error!("cannot use this worker address: {error}");
        Error::InvalidAddr
    })
}

/// A packed address for the application to release, and its length.
pub(super) fn pack_address(address: &Address) -> Result<(*mut ucp_address_t, usize)> {
    let packed = address.pack();
    Ok((malloc_copy(&packed)?.cast(), packed.len()))
}

/// Creates a worker, which opens the transports of its context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_create(
    context: ucp_context_h,
    params: *const ucp_worker_params_t,
    worker_p: *mut ucp_worker_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(params).and(required(worker_p))?;
        let worker_flags = field!(params.flags if UCP_WORKER_PARAM_FIELD_FLAGS).unwrap_or(0);
        let chosen = WorkerParams {
            thread_mode: field!(params.thread_mode if UCP_WORKER_PARAM_FIELD_THREAD_MODE)
                .unwrap_or(UCS_THREAD_MODE_SINGLE),
            name: field!(params.name if UCP_WORKER_PARAM_FIELD_NAME)
                .and_then(|name| string(name))
                .map(Into::into),
            am_alignment: field!(params.am_alignment if UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT)
                .unwrap_or(0),
            ignores_leaks: worker_flags & UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK != 0,
            client_id: field!(params.client_id if UCP_WORKER_PARAM_FIELD_CLIENT_ID).unwrap_or(0),
        };
        let worker = Worker::new(borrow(context)?, chosen)?;
        if let Some(set @ 0..) = field!(params.event_fd if UCP_WORKER_PARAM_FIELD_EVENT_FD)
            .filter(|_| worker.can_sleep())
        {
            let data = field!(params.user_data if UCP_WORKER_PARAM_FIELD_USER_DATA)
                .map_or(0, |data| data as u64);
            let events = field!(params.events if UCP_WORKER_PARAM_FIELD_EVENTS).unwrap_or(0);
            worker.join_event_set(
                BorrowedFd::borrow_raw(set),
                data,
                events & UCP_WAKEUP_EDGE != 0,
            )?;
        }
        // The worker stays in its box until it is destroyed, so it is still pinned.
        worker_p.write(into_handle(Pin::into_inner_unchecked(worker)));
        Ok(())
    })
}

/// Destroys a worker with its endpoints and requests. Unfinished operations are dropped with no
/// callback. It must not be called from one of the worker's callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_destroy(worker: ucp_worker_h) {
    quietly(|| unsafe { reclaim(worker).map(drop) });
}

/// Fills the fields that `attr->field_mask` selects. Release an address with
/// `ucp_worker_release_address`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_query(
    worker: ucp_worker_h,
    attr: *mut ucp_worker_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(attr)?;
        let worker = borrow(worker)?;
        answer!(attr.thread_mode if UCP_WORKER_ATTR_FIELD_THREAD_MODE => worker.thread_mode());
        answer!(attr.max_am_header if UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER => MAX_AM_HEADER);
        answer!(attr.name if UCP_WORKER_ATTR_FIELD_NAME => fixed_name(worker.name()));
        answer!(attr.max_debug_string if UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING => super::request::MAX_DESCRIPTION);
        if (*attr).field_mask & UCP_WORKER_ATTR_FIELD_ADDRESS != 0 {
            let address_flags =
                field!(attr.address_flags if UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS).unwrap_or(0);
            ((*attr).address, (*attr).address_length) =
                match address_flags & UCP_WORKER_ADDRESS_FLAG_NET_ONLY {
                    0 => pack_address(worker.address())?,
                    _ => pack_address(&worker.address().network_only())?,
                };
        }
        Ok(())
    })
}

/// Prints the name of a worker and how peers can reach it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_print_info(worker: ucp_worker_h, stream: *mut FILE) {
    quietly(|| unsafe {
        let worker = borrow(worker)?;
        let (name, len, offers) = (
            worker.name(),
            worker.address().pack().len(),
            worker.address().offers(),
        );
        print_to(stream, |out| {
            writeln!(out, "#\n# UCP worker '{name}'\n#")?;
            writeln!(
                out,
                "#{:>25} {len} bytes\n#{:>25} {offers}\n#",
                "address:", "offers:"
            )
        })
    });
}

/// Frees an address that a worker gave out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_release_address(
    _worker: ucp_worker_h,
    address: *mut ucp_address_t,
) {
    unsafe { libc::free(address.cast()) }
}

/// Fills the fields that `attr->field_mask` selects from a packed address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_address_query(
    address: *mut ucp_address_t,
    attr: *mut ucp_worker_address_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(attr)?;
        let address = read_address(address)?;
        answer!(attr.worker_uid if UCP_WORKER_ADDRESS_ATTR_FIELD_UID => address.worker().0);
        Ok(())
    })
}

/// Moves communication along and runs the callbacks that are due. Returns 0 if there was nothing to
/// do. Callbacks may start, cancel and free operations, and close endpoints.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_progress(worker: ucp_worker_h) -> c_uint {
    unsafe { borrow(worker).map_or(0, |worker| worker.progress() as c_uint) }
}

/// Orders each endpoint's later puts, gets and atomics after its earlier ones, without waiting.
/// With `UCX_FENCE_MODE=strong` it flushes the worker instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_fence(worker: ucp_worker_h) -> ucs_status_t {
    status(|| unsafe { borrow(worker)?.fence() })
}

/// Flushes every endpoint of the worker, as `ucp_ep_flush_nbx` does one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush_nbx(
    worker: ucp_worker_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe { Ok(borrow(worker)?.flush(&notify(param, CallbackKind::Send)?)) })
}
