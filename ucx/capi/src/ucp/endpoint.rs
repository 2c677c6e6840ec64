//! Endpoints.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_uint};
use std::sync::Mutex;

use libc::FILE;
use ucx_abi::*;
use ucx_ucp::{ConnectParams, EndpointParams, ErrorHandler};
use ucx_ucs::Error;

use super::worker::read_address;
use crate::convert::{
    CallbackKind, answer, borrow, field, fixed_name, flags, notify, reclaim, required, string,
};
use crate::print::print_to;
use crate::result::{operation, quietly, status};
use crate::socket_address;

/// Applies the fields that may also be changed later.
///
/// # Safety
/// `params` must be a valid parameter block.
pub(super) unsafe fn apply_params(chosen: &mut EndpointParams, params: *const ucp_ep_params_t) {
    unsafe {
        if let Some(handler) = field!(params.err_handler if UCP_EP_PARAM_FIELD_ERR_HANDLER) {
            // UCX keeps the two in one place, and programs rely on that.
            let arg =
                field!(params.user_data if UCP_EP_PARAM_FIELD_USER_DATA).unwrap_or(handler.arg);
            chosen.error_handler = ErrorHandler::new(ucp_err_handler_t { arg, ..handler });
            chosen.user_data = arg;
        }
        if let Some(mode) = field!(params.err_mode if UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE) {
            chosen.reports_peer_failure = mode != UCP_ERR_HANDLING_MODE_NONE;
        }
        if let Some(user_data) = field!(params.user_data if UCP_EP_PARAM_FIELD_USER_DATA) {
            chosen.user_data = user_data;
        }
        if let Some(name) = field!(params.name if UCP_EP_PARAM_FIELD_NAME) {
            chosen.name = string(name).map(Into::into);
        }
    }
}

/// A C string that lasts for ever. There are only as many as transports and devices.
fn interned(name: &str) -> *const c_char {
    static NAMES: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let name = CString::new(name).unwrap_or_default();
    let mut names = NAMES.lock().unwrap();
    names.insert(name.clone());
    names.get(&name).map_or(c"", CString::as_c_str).as_ptr()
}

/// Fills the caller's array, whose entries may be shorter or longer than ours.
///
/// # Safety
/// `list` must describe a writable array.
unsafe fn fill_transports(list: *mut ucp_transports_t, lanes: &[(&str, String)]) {
    // SAFETY: no more than `entry_size` bytes of an entry are written.
    unsafe {
        let ucp_transports_t {
            entries,
            num_entries,
            entry_size,
        } = *list;
        let lanes = &lanes[..lanes.len().min(num_entries as usize)];
        for (index, (transport, device)) in lanes.iter().enumerate() {
            let entry = ucp_transport_entry_t {
                transport_name: interned(transport),
                device_name: interned(device),
            };
            let slot = entries.cast::<u8>().add(index * entry_size);
            slot.copy_from(
                (&raw const entry).cast(),
                entry_size.min(size_of_val(&entry)),
            );
        }
        (*list).num_entries = lanes.len() as c_uint;
    }
}

/// Creates an endpoint, on which operations can start at once. One field names the peer:
///
/// `address` is a worker's. Nothing is connected until the first send. It is `UCS_ERR_UNREACHABLE`
/// if the two share no transport.
///
/// `sockaddr` is a listener's. The endpoint fails later, with `UCS_ERR_NOT_CONNECTED` if nobody
/// listens there and `UCS_ERR_REJECTED` if the server refuses.
///
/// `conn_request` is a client of any worker's listener, and is used up whatever the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_create(
    worker: ucp_worker_h,
    params: *const ucp_ep_params_t,
    ep_p: *mut ucp_ep_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(params).and(required(ep_p))?;
        let worker = borrow(worker)?;
        let has = |flag| field!(params.flags if UCP_EP_PARAM_FIELD_FLAGS).unwrap_or(0) & flag != 0;
        let mut chosen = EndpointParams {
            avoids_loopback: has(UCP_EP_PARAMS_FLAGS_NO_LOOPBACK),
            ..EndpointParams::default()
        };
        apply_params(&mut chosen, params);
        let endpoint = match (
            field!(params.sockaddr if UCP_EP_PARAM_FIELD_SOCK_ADDR),
            field!(params.conn_request if UCP_EP_PARAM_FIELD_CONN_REQUEST),
            field!(params.address if UCP_EP_PARAM_FIELD_REMOTE_ADDRESS),
        ) {
            (Some(server), ..) if has(UCP_EP_PARAMS_FLAGS_CLIENT_SERVER) => {
                let local = field!(params.local_sockaddr if UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR);
                let connect = ConnectParams {
                    server: socket_address::read(server)?,
                    local: local.map(|local| socket_address::read(local)).transpose()?,
                    sends_client_id: has(UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID),
                };
                worker.connect_sockaddr(connect, chosen)
            }
            (_, Some(request), _) => worker.accept(*reclaim(request)?, chosen),
            (_, _, Some(address)) => worker.create_endpoint(read_address(address)?, chosen),
            _ => {
                tracing::error!(
                    "an endpoint needs an address, a conn_request, or a sockaddr with UCP_EP_PARAMS_FLAGS_CLIENT_SERVER"
                );
                Err(Error::InvalidParam)
            }
        };
        ep_p.write(endpoint?.as_ptr().cast());
        Ok(())
    })
}

/// Closes an endpoint, whose handle is gone when this returns. It flushes first; with nothing
/// outstanding it never waits for the peer. With `UCP_EP_CLOSE_FLAG_FORCE` it cancels what is
/// outstanding instead. The partner of a client's or a server's endpoint then fails with
/// `UCS_ERR_CONNECTION_RESET`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_close_nbx(
    ep: ucp_ep_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe {
        let (endpoint, notify) = (*borrow(ep)?, notify(param, CallbackKind::Send)?);
        Ok(match flags(param) & UCP_EP_CLOSE_FLAG_FORCE {
            0 => endpoint.close(&notify),
            _ => endpoint.close_by_force(&notify),
        })
    })
}

/// Completes when the endpoint's messages have left, and its puts, gets and atomics are done at the
/// peer. It reports any of those that the peer refused. It does not wait for a tagged message to be
/// matched.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush_nbx(
    ep: ucp_ep_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    operation(|| unsafe { Ok(borrow(ep)?.flush(&notify(param, CallbackKind::Send)?)) })
}

/// Fills the fields that `attr->field_mask` selects. Asking for a socket address gives
/// `UCS_ERR_NOT_CONNECTED`, unless the endpoint is a client's or a server's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_query(ep: ucp_ep_h, attr: *mut ucp_ep_attr_t) -> ucs_status_t {
    status(|| unsafe {
        required(attr)?;
        let info = borrow(ep)?.info()?;
        let name = info.params.name.unwrap_or_else(|| format!("{ep:p}"));
        answer!(attr.name if UCP_EP_ATTR_FIELD_NAME => fixed_name(&name));
        answer!(attr.user_data if UCP_EP_ATTR_FIELD_USER_DATA => info.params.user_data);
        if (*attr).field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS != 0 {
            fill_transports(&raw mut (*attr).transports, &info.lanes);
        }
        let ends = info.sockets.ok_or(Error::NotConnected);
        answer!(attr.local_sockaddr if UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR => socket_address::storage(ends?.local));
        answer!(attr.remote_sockaddr if UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR => socket_address::storage(ends?.remote));
        Ok(())
    })
}

/// Estimates the seconds that a tagged message takes, by the model that chooses the protocols.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_evaluate_perf(
    ep: ucp_ep_h,
    param: *const ucp_ep_evaluate_perf_param_t,
    attr: *mut ucp_ep_evaluate_perf_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(param).and(required(attr))?;
        let len = field!(param.message_size if UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE)
            .ok_or(Error::InvalidParam)?;
        let time = borrow(ep)?.estimate(len)?;
        answer!(attr.estimated_time if UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME => time.as_secs_f64());
        Ok(())
    })
}

/// Prints the peer of an endpoint, its lanes, and the protocols that it uses, with the reasons.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_print_info(ep: ucp_ep_h, stream: *mut FILE) {
    quietly(|| unsafe {
        let info = borrow(ep)?.info()?;
        print_to(stream, |out| {
            writeln!(out, "#\n# UCP endpoint\n#\n#{:>25} {}", "peer:", info.peer)?;
            for (index, (transport, device)) in info.lanes.iter().enumerate() {
                writeln!(
                    out,
                    "#{:>25} {transport}/{device}",
                    format!("lane[{index}]:")
                )?;
            }
            for table in &info.protocols {
                writeln!(out, "#")?;
                table
                    .to_string()
                    .lines()
                    .try_for_each(|line| writeln!(out, "# {line}"))?;
            }
            writeln!(out, "#")
        })
    });
}
