//! Endpoints.

use std::ffi::c_uint;

use ucx_abi::*;
use ucx_ucs::Error;

use super::connection;
use super::objects::{Ep, Iface, hold};
use crate::convert::{field, required};
use crate::result::status;

/// Calls an entry of an endpoint's table, which is what tells the two kinds of endpoint apart.
macro_rules! by_table {
    ($ep:ident . $entry:ident ($($argument:expr),*)) => {
        (!$ep.is_null()).then(|| (*(*$ep).iface).ops.$entry).flatten().map(|call| call($ep $(, $argument)*))
    };
}

/// Creates an endpoint, of one of four kinds:
///
/// - with `iface`, `dev_addr` and `iface_addr`, to that interface;
/// - with only `iface`, for `uct_ep_connect_to_ep`;
/// - with `cm` and `sockaddr`, a client;
/// - with `cm` and `conn_request`, a server.
///
/// A client or a server carries no data. Over a network, the first operations are
/// `UCS_ERR_NO_RESOURCE` until the peer has progressed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_ep_create(
    params: *const uct_ep_params_t,
    ep_p: *mut uct_ep_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(params).and(required(ep_p))?;
        let Some(iface) = field!(params.iface if UCT_EP_PARAM_FIELD_IFACE) else {
            return connection::create(params).map(|ep| ep_p.write(ep));
        };
        let (_, _held) = Iface::enter(iface)?;
        let iface = hold::<Iface, _>(iface)?;
        let address = field!(params.iface_addr if UCT_EP_PARAM_FIELD_IFACE_ADDR);
        if address.is_none() && !iface.component.is_network() {
            tracing::error!("an endpoint of {} needs iface_addr", iface.component.name);
            return Err(Error::InvalidParam);
        }
        let ep = Ep::create(iface)?;
        if let Some(address) = address {
            ep.connect(address.cast()).inspect_err(|_| ep.destroy())?;
        }
        ep_p.write(ep.handle());
        Ok(())
    })
}

/// Destroys an endpoint, also from a callback. Before it returns, each operation in progress ends
/// with `UCS_ERR_CANCELED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_ep_destroy(ep: uct_ep_h) {
    unsafe { by_table!(ep.ep_destroy()) };
}

/// Writes the `ep_addr_len` bytes for the peer's `uct_ep_connect_to_ep`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_ep_get_address(
    ep: uct_ep_h,
    addr: *mut uct_ep_addr_t,
) -> ucs_status_t {
    unsafe { by_table!(ep.ep_get_address(addr)) }.unwrap_or(UCS_ERR_INVALID_PARAM)
}

/// Connects an endpoint that was created without an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_ep_connect_to_ep(
    ep: uct_ep_h,
    dev_addr: *const uct_device_addr_t,
    ep_addr: *const uct_ep_addr_t,
) -> ucs_status_t {
    unsafe { by_table!(ep.ep_connect_to_ep(dev_addr, ep_addr)) }.unwrap_or(UCS_ERR_INVALID_PARAM)
}

/// Returns the error with which the endpoint has failed, if it has. Progress notices a lost peer
/// by itself, so this never uses `comp`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_ep_check(
    ep: uct_ep_h,
    flags: c_uint,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    unsafe { by_table!(ep.ep_check(flags, comp)) }.unwrap_or(UCS_ERR_INVALID_PARAM)
}

/// Sends a client's request, once its `cm_resolve_cb` has been called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_ep_connect(
    ep: uct_ep_h,
    params: *const uct_ep_connect_params_t,
) -> ucs_status_t {
    unsafe { by_table!(ep.ep_connect(params)) }.unwrap_or(UCS_ERR_INVALID_PARAM)
}

/// Tells a server that its client has taken the answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_cm_client_ep_conn_notify(ep: uct_ep_h) -> ucs_status_t {
    unsafe { by_table!(ep.cm_ep_conn_notify()) }.unwrap_or(UCS_ERR_INVALID_PARAM)
}

/// Disconnects a client or a server, which calls the other side's `disconnect_cb`. It is
/// `UCS_ERR_BUSY` before the two are connected. A second call is `UCS_INPROGRESS` until the other
/// side has disconnected too, and then `UCS_ERR_NOT_CONNECTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_ep_disconnect(ep: uct_ep_h, flags: c_uint) -> ucs_status_t {
    unsafe { by_table!(ep.ep_disconnect(flags)) }.unwrap_or(UCS_ERR_INVALID_PARAM)
}
