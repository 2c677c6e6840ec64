//! Listeners and their clients.

use ucx_abi::*;
use ucx_ucp::ClientHandler;
use ucx_ucs::Error;

use crate::convert::{answer, borrow, field, reclaim, required};
use crate::result::{quietly, status};
use crate::socket_address;

/// Listens at `params->sockaddr`, and calls one of the two handlers for each client. With port 0
/// the kernel chooses; `ucp_listener_query` tells which. It is `UCS_ERR_BUSY` if the port is in use.
///
/// Anyone who reaches the port can ask to connect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_listener_create(
    worker: ucp_worker_h,
    params: *const ucp_listener_params_t,
    listener_p: *mut ucp_listener_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(params).and(required(listener_p))?;
        let deciding = field!(params.conn_handler if UCP_LISTENER_PARAM_FIELD_CONN_HANDLER)
            .and_then(|handler| ClientHandler::deciding(handler));
        let accepting = field!(params.accept_handler if UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER)
            .and_then(|handler| ClientHandler::accepting(handler));
        let address = field!(params.sockaddr if UCP_LISTENER_PARAM_FIELD_SOCK_ADDR);
        let (address, handler) = address.zip(deciding.xor(accepting)).ok_or_else(|| {
            tracing::error!(
                "a listener needs a sockaddr, and one of conn_handler and accept_handler"
            );
            Error::InvalidParam
        })?;
        let listener = borrow(worker)?.listen(socket_address::read(address)?, handler)?;
        listener_p.write(listener.as_ptr().cast());
        Ok(())
    })
}

/// Closes a listener's port, also from its own handler. Its endpoints go on, and so do the
/// connection requests that the handler has been given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_listener_destroy(listener: ucp_listener_h) {
    quietly(|| unsafe { borrow(listener).copied()?.close() });
}

/// Fills the fields that `attr->field_mask` selects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_listener_query(
    listener: ucp_listener_h,
    attr: *mut ucp_listener_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(attr)?;
        let address = borrow(listener)?.address();
        answer!(attr.sockaddr if UCP_LISTENER_ATTR_FIELD_SOCKADDR => socket_address::storage(address));
        Ok(())
    })
}

/// Turns a client away and frees its request. Its endpoint fails with `UCS_ERR_REJECTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_listener_reject(
    _listener: ucp_listener_h,
    conn_request: ucp_conn_request_h,
) -> ucs_status_t {
    status(|| unsafe { reclaim(conn_request).map(|request| request.reject()) })
}

/// Fills the fields that `attr->field_mask` selects. The client id is 0 unless the client sent one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_conn_request_query(
    conn_request: ucp_conn_request_h,
    attr: *mut ucp_conn_request_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(attr)?;
        let request = borrow(conn_request)?;
        answer!(attr.client_address if UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR => socket_address::storage(request.remote()));
        answer!(attr.client_id if UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID => request.client_id.unwrap_or(0));
        Ok(())
    })
}
