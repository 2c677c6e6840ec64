//! The parameters of interfaces, and the flags of their calls.

use core::ffi::{c_char, c_uint, c_void};

use crate::*;

c_enum! {
    /// What wakes a sleeper.
    enum uct_iface_event_types: c_uint {
        /// An operation has ended, or there is room for another.
        UCT_EVENT_SEND_COMP = 1 << 0,
        /// A message has arrived.
        UCT_EVENT_RECV = 1 << 1,
        /// A message with `UCT_SEND_FLAG_SIGNALED` has arrived.
        UCT_EVENT_RECV_SIG = 1 << 2,
        /// The device's speed has changed.
        UCT_EVENT_SPEED_CHANGE = 1 << 3,
    };
}

c_enum! {
    /// What a worker's progress does for an interface.
    enum uct_progress_types: c_uint {
        /// Sends.
        UCT_PROGRESS_SEND = 1 << 0,
        /// Receives.
        UCT_PROGRESS_RECV = 1 << 1,
        /// The call may come while another thread progresses the worker.
        UCT_PROGRESS_THREAD_SAFE = 1 << 7,
    };
}

c_enum! {
    /// Where a callback may run.
    enum uct_cb_flags: u32 {
        /// Must not be set.
        UCT_CB_FLAG_RESERVED = 1 << 1,
        /// Also outside progress calls, on any thread.
        UCT_CB_FLAG_ASYNC = 1 << 2,
    };
}

c_enum! {
    /// What an interface is opened on.
    enum uct_iface_open_mode: u64 {
        /// A device.
        UCT_IFACE_OPEN_MODE_DEVICE = 1 << 0,
        /// A socket address, to listen there.
        UCT_IFACE_OPEN_MODE_SOCKADDR_SERVER = 1 << 1,
        /// Nothing, to connect to socket addresses.
        UCT_IFACE_OPEN_MODE_SOCKADDR_CLIENT = 1 << 2,
        /// Nothing, to fail every operation.
        UCT_IFACE_OPEN_MODE_STUB = 1 << 3,
    };
}

c_enum! {
    /// The operations that an interface will be used for.
    enum uct_iface_feature: u64 {
        /// Active messages.
        UCT_IFACE_FEATURE_AM = 1 << 0,
        /// Puts.
        UCT_IFACE_FEATURE_PUT = 1 << 1,
        /// Gets.
        UCT_IFACE_FEATURE_GET = 1 << 2,
        /// Atomic operations on 32 bits.
        UCT_IFACE_FEATURE_AMO32 = 1 << 3,
        /// Atomic operations on 64 bits.
        UCT_IFACE_FEATURE_AMO64 = 1 << 4,
        /// Matching by hardware.
        UCT_IFACE_FEATURE_TAG = 1 << 5,
        /// `UCT_FLUSH_FLAG_REMOTE`.
        UCT_IFACE_FEATURE_FLUSH_REMOTE = 1 << 6,
        /// The first bit that is free.
        UCT_IFACE_FEATURE_LAST = 1 << 7,
    };
}

c_enum! {
    /// The fields of `uct_iface_params_t`.
    enum uct_iface_params_field: u64 {
        /// Selects `cpu_mask`.
        UCT_IFACE_PARAM_FIELD_CPU_MASK = 1 << 0,
        /// Selects `open_mode`.
        UCT_IFACE_PARAM_FIELD_OPEN_MODE = 1 << 1,
        /// Selects `mode.device`.
        UCT_IFACE_PARAM_FIELD_DEVICE = 1 << 2,
        /// Selects `mode.sockaddr`.
        UCT_IFACE_PARAM_FIELD_SOCKADDR = 1 << 3,
        /// Selects `stats_root`.
        UCT_IFACE_PARAM_FIELD_STATS_ROOT = 1 << 4,
        /// Selects `rx_headroom`.
        UCT_IFACE_PARAM_FIELD_RX_HEADROOM = 1 << 5,
        /// Selects `err_handler_arg`.
        UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG = 1 << 6,
        /// Selects `err_handler`.
        UCT_IFACE_PARAM_FIELD_ERR_HANDLER = 1 << 7,
        /// Selects `err_handler_flags`.
        UCT_IFACE_PARAM_FIELD_ERR_HANDLER_FLAGS = 1 << 8,
        /// Selects `eager_arg`.
        UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_ARG = 1 << 9,
        /// Selects `eager_cb`.
        UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_CB = 1 << 10,
        /// Selects `rndv_arg`.
        UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_ARG = 1 << 11,
        /// Selects `rndv_cb`.
        UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_CB = 1 << 12,
        /// Selects `async_event_arg`.
        UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_ARG = 1 << 13,
        /// Selects `async_event_cb`.
        UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_CB = 1 << 14,
        /// Selects `keepalive_interval`.
        UCT_IFACE_PARAM_FIELD_KEEPALIVE_INTERVAL = 1 << 15,
        /// Selects `am_alignment`.
        UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT = 1 << 16,
        /// Selects `am_align_offset`.
        UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET = 1 << 17,
        /// Selects `features`.
        UCT_IFACE_PARAM_FIELD_FEATURES = 1 << 18,
    };
}

/// A transport on a device, by name.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iface_device {
    /// The transport.
    pub tl_name: *const c_char,
    /// The device.
    pub dev_name: *const c_char,
}

/// Where and how an interface listens.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iface_sockaddr {
    /// The address.
    pub listen_sockaddr: ucs_sock_addr_t,
    /// The argument of `conn_request_cb`.
    pub conn_request_arg: *mut c_void,
    /// Takes each client.
    pub conn_request_cb: uct_sockaddr_conn_request_callback_t,
    /// Bits of `uct_cb_flags`.
    pub cb_flags: u32,
}

/// An interface that does nothing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iface_stub {
    /// What its operations return.
    pub status: ucs_status_t,
}

/// What an interface is opened on.
#[repr(C)]
#[derive(Clone, Copy)]
pub union uct_iface_mode {
    /// With `UCT_IFACE_OPEN_MODE_DEVICE`.
    pub device: uct_iface_device,
    /// With `UCT_IFACE_OPEN_MODE_SOCKADDR_SERVER`.
    pub sockaddr: uct_iface_sockaddr,
    /// With `UCT_IFACE_OPEN_MODE_STUB`.
    pub stub: uct_iface_stub,
}

/// The structure behind `uct_iface_params_t`.
#[doc(alias = "struct uct_iface_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iface_params {
    /// Which fields are set: bits of `uct_iface_params_field`.
    pub field_mask: u64,
    /// The CPUs that will use it. This has no effect.
    pub cpu_mask: ucs_cpu_set_t,
    /// A bit of `uct_iface_open_mode`.
    pub open_mode: u64,
    /// What it is opened on.
    pub mode: uct_iface_mode,
    /// Where statistics would go.
    pub stats_root: *mut ucs_stats_node_t,
    /// How many bytes before an active message's data are the handler's to use.
    pub rx_headroom: usize,
    /// The argument of `err_handler`.
    pub err_handler_arg: *mut c_void,
    /// Hears of each endpoint that fails.
    pub err_handler: uct_error_handler_t,
    /// Bits of `uct_cb_flags`.
    pub err_handler_flags: u32,
    /// The argument of `eager_cb`.
    pub eager_arg: *mut c_void,
    /// For matching by hardware.
    pub eager_cb: uct_tag_unexp_eager_cb_t,
    /// The argument of `rndv_cb`.
    pub rndv_arg: *mut c_void,
    /// For matching by hardware.
    pub rndv_cb: uct_tag_unexp_rndv_cb_t,
    /// The argument of `async_event_cb`.
    pub async_event_arg: *mut c_void,
    /// With `UCT_IFACE_FLAG_EVENT_ASYNC_CB`.
    pub async_event_cb: uct_async_event_cb_t,
    /// This has no effect: the `UCX_TCP_KEEP*` settings decide.
    pub keepalive_interval: ucs_time_t,
    /// A power of two to which the data of active messages is aligned.
    pub am_alignment: usize,
    /// Which byte of that data is aligned. It is below `am_alignment`.
    pub am_align_offset: usize,
    /// Bits of `uct_iface_feature`.
    pub features: u64,
}

zeroed_default!(uct_iface_params);
