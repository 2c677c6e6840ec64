//! The parameters and attributes of the library and of a context.

use core::ffi::{c_char, c_int};

use crate::{
    UCP_ENTITY_NAME_MAX, ucp_request_cleanup_callback_t, ucp_request_init_callback_t,
    ucs_thread_mode_t,
};

c_enum! {
    /// The parts of the API that a context will use.
    enum ucp_feature: u64 {
        /// Tagged messages.
        UCP_FEATURE_TAG = 1 << 0,
        /// Put and get.
        UCP_FEATURE_RMA = 1 << 1,
        /// Atomic operations on 32 bits.
        UCP_FEATURE_AMO32 = 1 << 2,
        /// Atomic operations on 64 bits.
        UCP_FEATURE_AMO64 = 1 << 3,
        /// Waiting for events without polling.
        UCP_FEATURE_WAKEUP = 1 << 4,
        /// Byte streams.
        UCP_FEATURE_STREAM = 1 << 5,
        /// Active messages.
        UCP_FEATURE_AM = 1 << 6,
        /// Memory handles shared with other processes.
        UCP_FEATURE_EXPORTED_MEMH = 1 << 7,
        /// Transfers that a GPU starts.
        UCP_FEATURE_DEVICE = 1 << 8,
    };

    /// The fields of `ucp_params_t`.
    enum ucp_params_field: u64 {
        /// Selects `features`.
        UCP_PARAM_FIELD_FEATURES = 1 << 0,
        /// Selects `request_size`.
        UCP_PARAM_FIELD_REQUEST_SIZE = 1 << 1,
        /// Selects `request_init`.
        UCP_PARAM_FIELD_REQUEST_INIT = 1 << 2,
        /// Selects `request_cleanup`.
        UCP_PARAM_FIELD_REQUEST_CLEANUP = 1 << 3,
        /// Selects `tag_sender_mask`.
        UCP_PARAM_FIELD_TAG_SENDER_MASK = 1 << 4,
        /// Selects `mt_workers_shared`.
        UCP_PARAM_FIELD_MT_WORKERS_SHARED = 1 << 5,
        /// Selects `estimated_num_eps`.
        UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = 1 << 6,
        /// Selects `estimated_num_ppn`.
        UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = 1 << 7,
        /// Selects `name`.
        UCP_PARAM_FIELD_NAME = 1 << 8,
        /// Selects `node_local_id`.
        UCP_PARAM_FIELD_NODE_LOCAL_ID = 1 << 9,
    };
}

/// The parameters of `ucp_init`. Only `features` is required.
#[doc(alias = "ucp_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_params_t {
    /// Which fields are set: bits of `ucp_params_field`.
    pub field_mask: u64,
    /// Bits of `ucp_feature`.
    pub features: u64,
    /// How many bytes each request holds for the caller, starting at its pointer.
    pub request_size: usize,
    /// Prepares those bytes.
    pub request_init: ucp_request_init_callback_t,
    /// Tears them down.
    pub request_cleanup: ucp_request_cleanup_callback_t,
    /// The bits of a tag that identify its sender.
    pub tag_sender_mask: u64,
    /// Non-zero if the context's workers run on different threads.
    pub mt_workers_shared: c_int,
    /// About how many endpoints there will be.
    pub estimated_num_eps: usize,
    /// About how many processes run on this machine.
    pub estimated_num_ppn: usize,
    /// A name for logs and queries.
    pub name: *const c_char,
    /// The rank of this process among those on its machine.
    pub node_local_id: usize,
}

c_enum! {
    /// The fields of `ucp_context_attr_t`.
    enum ucp_context_attr_field: u64 {
        /// Selects `request_size`.
        UCP_ATTR_FIELD_REQUEST_SIZE = 1 << 0,
        /// Selects `thread_mode`.
        UCP_ATTR_FIELD_THREAD_MODE = 1 << 1,
        /// Selects `memory_types`.
        UCP_ATTR_FIELD_MEMORY_TYPES = 1 << 2,
        /// Selects `name`.
        UCP_ATTR_FIELD_NAME = 1 << 3,
        /// Selects `device_counter_size`.
        UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = 1 << 4,
    };
}

/// The answer of `ucp_context_query`.
#[doc(alias = "ucp_context_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_context_attr_t {
    /// Which fields to fill: bits of `ucp_context_attr_field`.
    pub field_mask: u64,
    /// How many bytes the library needs before the pointer of a request that the caller
    /// allocates.
    pub request_size: usize,
    /// Which threads may use the context.
    pub thread_mode: ucs_thread_mode_t,
    /// One bit for each `ucs_memory_type_t` that is supported.
    pub memory_types: u64,
    /// The context's name.
    pub name: [c_char; UCP_ENTITY_NAME_MAX],
    /// The size of a counter for transfers that a GPU starts.
    pub device_counter_size: usize,
}

c_enum! {
    /// The fields of `ucp_lib_attr_t`.
    enum ucp_lib_attr_field: u64 {
        /// Selects `max_thread_level`.
        UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = 1 << 0,
    };
}

/// The answer of `ucp_lib_query`.
#[doc(alias = "ucp_lib_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_lib_attr_t {
    /// Which fields to fill: bits of `ucp_lib_attr_field`.
    pub field_mask: u64,
    /// The most permissive mode that a worker can have.
    pub max_thread_level: ucs_thread_mode_t,
}

zeroed_default!(ucp_params_t);
