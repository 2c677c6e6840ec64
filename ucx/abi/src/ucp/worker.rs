//! The parameters and attributes of a worker and of its address.

use core::ffi::{c_char, c_int, c_uint, c_void};

use crate::{UCP_ENTITY_NAME_MAX, ucp_address_t, ucs_cpu_set_t, ucs_thread_mode_t};

c_enum! {
    /// The fields of `ucp_worker_params_t`.
    enum ucp_worker_params_field: u64 {
        /// Selects `thread_mode`.
        UCP_WORKER_PARAM_FIELD_THREAD_MODE = 1 << 0,
        /// Selects `cpu_mask`.
        UCP_WORKER_PARAM_FIELD_CPU_MASK = 1 << 1,
        /// Selects `events`.
        UCP_WORKER_PARAM_FIELD_EVENTS = 1 << 2,
        /// Selects `user_data`.
        UCP_WORKER_PARAM_FIELD_USER_DATA = 1 << 3,
        /// Selects `event_fd`.
        UCP_WORKER_PARAM_FIELD_EVENT_FD = 1 << 4,
        /// Selects `flags`.
        UCP_WORKER_PARAM_FIELD_FLAGS = 1 << 5,
        /// Selects `name`.
        UCP_WORKER_PARAM_FIELD_NAME = 1 << 6,
        /// Selects `am_alignment`.
        UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = 1 << 7,
        /// Selects `client_id`.
        UCP_WORKER_PARAM_FIELD_CLIENT_ID = 1 << 8,
    };

    /// Options of a worker.
    typedef enum: u64 {
        /// Do not warn of unfreed requests when the worker is destroyed.
        UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = 1 << 0,
    } ucp_worker_flags_t;
}

/// The parameters of `ucp_worker_create`. All are optional.
#[doc(alias = "ucp_worker_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_worker_params_t {
    /// Which fields are set: bits of `ucp_worker_params_field`.
    pub field_mask: u64,
    /// Which threads will use the worker.
    pub thread_mode: ucs_thread_mode_t,
    /// The CPUs near which to place its resources.
    pub cpu_mask: ucs_cpu_set_t,
    /// What wakes it: bits of `ucp_wakeup_event_t`.
    pub events: c_uint,
    /// The value that its events carry in `event_fd`.
    pub user_data: *mut c_void,
    /// The caller's epoll descriptor, to receive its events.
    pub event_fd: c_int,
    /// Bits of `ucp_worker_flags_t`.
    pub flags: u64,
    /// A name for logs and queries.
    pub name: *const c_char,
    /// The alignment of the data given to active message handlers.
    pub am_alignment: usize,
    /// Sent to servers with `UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID`.
    pub client_id: u64,
}

c_enum! {
    /// The fields of `ucp_worker_attr_t`.
    enum ucp_worker_attr_field: u64 {
        /// Selects `thread_mode`.
        UCP_WORKER_ATTR_FIELD_THREAD_MODE = 1 << 0,
        /// Selects `address` and `address_length`.
        UCP_WORKER_ATTR_FIELD_ADDRESS = 1 << 1,
        /// Says that `address_flags` is set.
        UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = 1 << 2,
        /// Selects `max_am_header`.
        UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = 1 << 3,
        /// Selects `name`.
        UCP_WORKER_ATTR_FIELD_NAME = 1 << 4,
        /// Selects `max_debug_string`.
        UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = 1 << 5,
    };

    /// What a worker's address holds.
    typedef enum: u32 {
        /// Only what peers on other machines need.
        UCP_WORKER_ADDRESS_FLAG_NET_ONLY = 1 << 0,
    } ucp_worker_address_flags_t;
}

/// The answer of `ucp_worker_query`.
#[doc(alias = "ucp_worker_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_worker_attr_t {
    /// Which fields to fill: bits of `ucp_worker_attr_field`.
    pub field_mask: u64,
    /// Which threads may use the worker.
    pub thread_mode: ucs_thread_mode_t,
    /// Set by the caller: bits of `ucp_worker_address_flags_t`.
    pub address_flags: u32,
    /// The worker's address, to be freed with `ucp_worker_release_address`.
    pub address: *mut ucp_address_t,
    /// Its length in bytes.
    pub address_length: usize,
    /// The longest header of an active message.
    pub max_am_header: usize,
    /// The worker's name.
    pub name: [c_char; UCP_ENTITY_NAME_MAX],
    /// The room that a description from `ucp_request_query` may need.
    pub max_debug_string: usize,
}

c_enum! {
    /// The fields of `ucp_worker_address_attr_t`.
    enum ucp_worker_address_attr_field: u64 {
        /// Selects `worker_uid`.
        UCP_WORKER_ADDRESS_ATTR_FIELD_UID = 1 << 0,
    };
}

/// The answer of `ucp_worker_address_query`.
#[doc(alias = "ucp_worker_address_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_worker_address_attr_t {
    /// Which fields to fill: bits of `ucp_worker_address_attr_field`.
    pub field_mask: u64,
    /// The number that tells this worker from all others.
    pub worker_uid: u64,
}

zeroed_default!(ucp_worker_params_t, ucp_worker_attr_t);
