//! Functions that the library calls.

use core::ffi::{c_uint, c_void};

use crate::{ucp_am_recv_param_t, ucp_conn_request_h, ucp_ep_h, ucp_tag_recv_info_t, ucs_status_t};

callbacks! {
    /// Prepares the caller's part of a request. It runs when the request's memory is first set
    /// up, not each time that it is reused.
    fn ucp_request_init_callback_t(request: *mut c_void);

    /// Tears down the caller's part of a request, before its memory is returned to the system.
    fn ucp_request_cleanup_callback_t(request: *mut c_void);

    /// Reports the end of a send, or of a like operation, started by an `_nb` function.
    fn ucp_send_callback_t(request: *mut c_void, status: ucs_status_t);

    /// Reports the end of a send, or of a like operation, started by an `_nbx` function.
    fn ucp_send_nbx_callback_t(request: *mut c_void, status: ucs_status_t, user_data: *mut c_void);

    /// Reports the end of a tagged receive started by an `_nb` function.
    fn ucp_tag_recv_callback_t(
        request: *mut c_void,
        status: ucs_status_t,
        info: *mut ucp_tag_recv_info_t,
    );

    /// Reports the end of a tagged receive started by an `_nbx` function.
    fn ucp_tag_recv_nbx_callback_t(
        request: *mut c_void,
        status: ucs_status_t,
        tag_info: *const ucp_tag_recv_info_t,
        user_data: *mut c_void,
    );

    /// Reports that `ucp_stream_recv_nb` has ended with `length` bytes.
    fn ucp_stream_recv_callback_t(request: *mut c_void, status: ucs_status_t, length: usize);

    /// Reports that `ucp_stream_recv_nbx` has ended with `length` bytes.
    fn ucp_stream_recv_nbx_callback_t(
        request: *mut c_void,
        status: ucs_status_t,
        length: usize,
        user_data: *mut c_void,
    );

    /// Reports that `ucp_am_recv_data_nbx` has ended with `length` bytes.
    fn ucp_am_recv_data_nbx_callback_t(
        request: *mut c_void,
        status: ucs_status_t,
        length: usize,
        user_data: *mut c_void,
    );

    /// Handles an active message, for `ucp_worker_set_am_handler`. If `flags` has
    /// `UCP_CB_PARAM_FLAG_DATA`, it may return `UCS_INPROGRESS` to keep `data` until
    /// `ucp_am_data_release`; otherwise it returns `UCS_OK`.
    fn ucp_am_callback_t(
        arg: *mut c_void,
        data: *mut c_void,
        length: usize,
        reply_ep: ucp_ep_h,
        flags: c_uint,
    ) -> ucs_status_t;

    /// Handles an active message, for `ucp_worker_set_am_recv_handler`. `header` is valid only
    /// during the call. If `param` has `UCP_AM_RECV_ATTR_FLAG_DATA` or
    /// `UCP_AM_RECV_ATTR_FLAG_RNDV`, it may return `UCS_INPROGRESS` to keep `data`; otherwise it
    /// returns `UCS_OK`.
    fn ucp_am_recv_callback_t(
        arg: *mut c_void,
        header: *const c_void,
        header_length: usize,
        data: *mut c_void,
        length: usize,
        param: *const ucp_am_recv_param_t,
    ) -> ucs_status_t;

    /// Reports that an endpoint has failed. All that remains to do with it is to close it.
    fn ucp_err_handler_cb_t(arg: *mut c_void, ep: ucp_ep_h, status: ucs_status_t);

    /// Hands over the endpoint that a listener made for a new client.
    fn ucp_listener_accept_callback_t(ep: ucp_ep_h, arg: *mut c_void);

    /// Announces a client, to be passed to `ucp_ep_create` or `ucp_listener_reject`.
    fn ucp_listener_conn_callback_t(conn_request: ucp_conn_request_h, arg: *mut c_void);
}

/// What to call when an endpoint fails.
#[doc(alias = "ucp_err_handler")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_err_handler_t {
    /// The function.
    pub cb: ucp_err_handler_cb_t,
    /// Passed to it unchanged.
    pub arg: *mut c_void,
}

/// What to call when a client asks to connect.
#[doc(alias = "ucp_listener_conn_handler")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_listener_conn_handler_t {
    /// The function.
    pub cb: ucp_listener_conn_callback_t,
    /// Passed to it unchanged.
    pub arg: *mut c_void,
}
