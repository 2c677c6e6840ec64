//! The options and attributes of an endpoint.

use core::ffi::{c_char, c_uint, c_void};

use libc::sockaddr_storage;

use crate::{UCP_ENTITY_NAME_MAX, ucp_transports_t};

c_enum! {
    /// The fields of `ucp_ep_params_t`.
    enum ucp_ep_params_field: u64 {
        /// Selects `address`.
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = 1 << 0,
        /// Selects `err_mode`.
        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = 1 << 1,
        /// Selects `err_handler`.
        UCP_EP_PARAM_FIELD_ERR_HANDLER = 1 << 2,
        /// Selects `user_data`.
        UCP_EP_PARAM_FIELD_USER_DATA = 1 << 3,
        /// Selects `sockaddr`.
        UCP_EP_PARAM_FIELD_SOCK_ADDR = 1 << 4,
        /// Selects `flags`.
        UCP_EP_PARAM_FIELD_FLAGS = 1 << 5,
        /// Selects `conn_request`.
        UCP_EP_PARAM_FIELD_CONN_REQUEST = 1 << 6,
        /// Selects `name`.
        UCP_EP_PARAM_FIELD_NAME = 1 << 7,
        /// Selects `local_sockaddr`.
        UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR = 1 << 8,
    };

    /// Options of a new endpoint.
    enum ucp_ep_params_flags_field: c_uint {
        /// Connect to the listener at `sockaddr`.
        UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = 1 << 0,
        /// When a worker connects to itself, do not pair the endpoint with itself.
        UCP_EP_PARAMS_FLAGS_NO_LOOPBACK = 1 << 1,
        /// Tell the listener the worker's `client_id`.
        UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = 1 << 2,
    };

    /// Options of `ucp_ep_close_nbx`.
    typedef enum: u32 {
        /// Abandon outstanding operations rather than finish them.
        UCP_EP_CLOSE_FLAG_FORCE = 1 << 0,
    } ucp_ep_close_flags_t;

    /// The fields of `ucp_ep_attr_t`.
    enum ucp_ep_attr_field: u64 {
        /// Selects `name`.
        UCP_EP_ATTR_FIELD_NAME = 1 << 0,
        /// Selects `local_sockaddr`.
        UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR = 1 << 1,
        /// Selects `remote_sockaddr`.
        UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = 1 << 2,
        /// Selects `transports`.
        UCP_EP_ATTR_FIELD_TRANSPORTS = 1 << 3,
        /// Selects `user_data`.
        UCP_EP_ATTR_FIELD_USER_DATA = 1 << 4,
    };
}

/// The answer of `ucp_ep_query`.
#[doc(alias = "ucp_ep_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_ep_attr_t {
    /// Which fields to fill: bits of `ucp_ep_attr_field`.
    pub field_mask: u64,
    /// The endpoint's name.
    pub name: [c_char; UCP_ENTITY_NAME_MAX],
    /// This end of a connection made through a listener.
    pub local_sockaddr: sockaddr_storage,
    /// The other end.
    pub remote_sockaddr: sockaddr_storage,
    /// The paths in use. The caller provides the array.
    pub transports: ucp_transports_t,
    /// The value given when it was created.
    pub user_data: *mut c_void,
}

c_enum! {
    /// The fields of `ucp_ep_evaluate_perf_param_t`.
    typedef enum ucp_ep_perf_param_field: u64 {
        /// Selects `message_size`.
        UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = 1 << 0,
    } ucp_ep_perf_param_field_t;
}

/// The question put to `ucp_ep_evaluate_perf`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_ep_evaluate_perf_param_t {
    /// Which fields are set: bits of `ucp_ep_perf_param_field_t`.
    pub field_mask: u64,
    /// The length of the message in bytes.
    pub message_size: usize,
}

c_enum! {
    /// The fields of `ucp_ep_evaluate_perf_attr_t`.
    typedef enum ucp_ep_perf_attr_field: u64 {
        /// Selects `estimated_time`.
        UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = 1 << 0,
    } ucp_ep_perf_attr_field_t;
}

/// The answer of `ucp_ep_evaluate_perf`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_ep_evaluate_perf_attr_t {
    /// Which fields to fill: bits of `ucp_ep_perf_attr_field_t`.
    pub field_mask: u64,
    /// How many seconds the message should take.
    pub estimated_time: f64,
}

zeroed_default!(ucp_ep_attr_t);
