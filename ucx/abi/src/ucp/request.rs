//! The parameters of non-blocking operations, and the attributes of their requests.

use core::ffi::{c_char, c_void};

use crate::{
    ucp_am_recv_data_nbx_callback_t, ucp_datatype_t, ucp_mem_h, ucp_send_nbx_callback_t,
    ucp_stream_recv_nbx_callback_t, ucp_tag_recv_info_t, ucp_tag_recv_nbx_callback_t,
    ucs_memory_type_t, ucs_status_t,
};

c_enum! {
    /// The fields of `ucp_request_param_t`, and options that every operation takes.
    typedef enum: u32 {
        /// Selects `request`.
        UCP_OP_ATTR_FIELD_REQUEST = 1 << 0,
        /// Selects `cb`.
        UCP_OP_ATTR_FIELD_CALLBACK = 1 << 1,
        /// Selects `user_data`.
        UCP_OP_ATTR_FIELD_USER_DATA = 1 << 2,
        /// Selects `datatype`.
        UCP_OP_ATTR_FIELD_DATATYPE = 1 << 3,
        /// Selects `flags`.
        UCP_OP_ATTR_FIELD_FLAGS = 1 << 4,
        /// Selects `reply_buffer`.
        UCP_OP_ATTR_FIELD_REPLY_BUFFER = 1 << 5,
        /// Selects `memory_type`.
        UCP_OP_ATTR_FIELD_MEMORY_TYPE = 1 << 6,
        /// Selects `recv_info`.
        UCP_OP_ATTR_FIELD_RECV_INFO = 1 << 7,
        /// Selects `memh`.
        UCP_OP_ATTR_FIELD_MEMH = 1 << 8,
        /// Selects `remote_datatype`.
        UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = 1 << 9,
        /// Selects `remote`.
        UCP_OP_ATTR_FIELD_REMOTE = 1 << 10,
        /// Selects `remote_count`.
        UCP_OP_ATTR_FIELD_REMOTE_COUNT = 1 << 11,
        /// Return a request and call the callback even if the operation ends at once.
        UCP_OP_ATTR_FLAG_NO_IMM_CMPL = 1 << 16,
        /// Prefer getting the buffer back early to delivering the data early.
        UCP_OP_ATTR_FLAG_FAST_CMPL = 1 << 17,
        /// Fail with `UCS_ERR_NO_RESOURCE` unless the operation can end at once.
        UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = 1 << 18,
        /// Many operations are in flight: prefer throughput to latency.
        UCP_OP_ATTR_FLAG_MULTI_SEND = 1 << 19,
    } ucp_op_attr_t;
}

/// The optional parameters of an `_nbx` function.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_request_param_t {
    /// Which fields are set, and options: bits of `ucp_op_attr_t`.
    pub op_attr_mask: u32,
    /// Options of the particular function.
    pub flags: u32,
    /// The caller's storage for the request. The library uses the `request_size` bytes before
    /// it, as `ucp_context_query` reports them.
    pub request: *mut c_void,
    /// Called when the request ends.
    pub cb: ucp_request_param_cb,
    /// The layout of the buffer; bytes if not set.
    pub datatype: ucp_datatype_t,
    /// Passed to the callback unchanged.
    pub user_data: *mut c_void,
    /// Where an atomic operation stores the old value.
    pub reply_buffer: *mut c_void,
    /// The kind of memory that the buffer is in.
    pub memory_type: ucs_memory_type_t,
    /// Where a receive that ends at once describes the message.
    pub recv_info: ucp_request_param_recv_info,
    /// The mapping that holds the buffer.
    pub memh: ucp_mem_h,
    /// The layout of the remote side.
    pub remote_datatype: ucp_datatype_t,
    /// The description of the remote side, in that layout.
    pub remote: *const c_void,
    /// The number of elements in `remote`.
    pub remote_count: usize,
}

/// A completion callback, of the kind that the operation takes.
#[repr(C)]
#[derive(Clone, Copy)]
pub union ucp_request_param_cb {
    /// For everything but receives.
    pub send: ucp_send_nbx_callback_t,
    /// For tagged receives.
    pub recv: ucp_tag_recv_nbx_callback_t,
    /// For stream receives.
    pub recv_stream: ucp_stream_recv_nbx_callback_t,
    /// For fetching the data of an active message.
    pub recv_am: ucp_am_recv_data_nbx_callback_t,
}

/// The place for a receive's result, of the kind that the operation gives.
#[repr(C)]
#[derive(Clone, Copy)]
pub union ucp_request_param_recv_info {
    /// For streams and active messages.
    pub length: *mut usize,
    /// For tagged receives.
    pub tag_info: *mut ucp_tag_recv_info_t,
}

c_enum! {
    /// The fields of `ucp_request_attr_t`.
    typedef enum: u64 {
        /// Selects `debug_string`.
        UCP_REQUEST_ATTR_FIELD_INFO_STRING = 1 << 0,
        /// Says that `debug_string_size` is set.
        UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = 1 << 1,
        /// Selects `status`.
        UCP_REQUEST_ATTR_FIELD_STATUS = 1 << 2,
        /// Selects `mem_type`.
        UCP_REQUEST_ATTR_FIELD_MEM_TYPE = 1 << 3,
    } ucp_req_attr_field;
}

/// The answer of `ucp_request_query`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_request_attr_t {
    /// Which fields to fill: bits of `ucp_req_attr_field`.
    pub field_mask: u64,
    /// The caller's buffer, to be filled with a description of the request.
    pub debug_string: *mut c_char,
    /// The size of that buffer.
    pub debug_string_size: usize,
    /// The state of the request.
    pub status: ucs_status_t,
    /// The kind of memory that its buffer is in.
    pub mem_type: ucs_memory_type_t,
}

zeroed_default!(ucp_request_param_t);
