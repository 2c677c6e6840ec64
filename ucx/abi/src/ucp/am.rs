//! Active messages.

use core::ffi::{c_uint, c_void};

use crate::ucp_am_recv_callback_t;

c_enum! {
    /// Options for sending an active message.
    enum ucp_send_am_flags: u32 {
        /// Give the handler an endpoint back to the sender.
        UCP_AM_SEND_FLAG_REPLY = 1 << 0,
        /// Send the data at once, whatever its length.
        UCP_AM_SEND_FLAG_EAGER = 1 << 1,
        /// Let the receiver fetch the data, whatever its length.
        UCP_AM_SEND_FLAG_RNDV = 1 << 2,
        /// The header may be reused as soon as the call returns.
        UCP_AM_SEND_FLAG_COPY_HEADER = 1 << 3,
        /// The older name of `UCP_AM_SEND_FLAG_REPLY`.
        UCP_AM_SEND_REPLY = UCP_AM_SEND_FLAG_REPLY,
    };

    /// What a handler is told in `ucp_am_recv_param_t`.
    typedef enum: u64 {
        /// `reply_ep` is set.
        UCP_AM_RECV_ATTR_FIELD_REPLY_EP = 1 << 0,
        /// The handler may keep the data until `ucp_am_data_release`.
        UCP_AM_RECV_ATTR_FLAG_DATA = 1 << 16,
        /// The data is still at the sender: fetch it with `ucp_am_recv_data_nbx`.
        UCP_AM_RECV_ATTR_FLAG_RNDV = 1 << 17,
    } ucp_am_recv_attr_t;

    /// What a `ucp_am_callback_t` is told.
    enum ucp_cb_param_flags: c_uint {
        /// The handler may keep the data until `ucp_am_data_release`.
        UCP_CB_PARAM_FLAG_DATA = 1 << 0,
    };

    /// Options of a handler.
    enum ucp_am_cb_flags: u32 {
        /// Call it once for each message, with all the data.
        UCP_AM_FLAG_WHOLE_MSG = 1 << 0,
        /// Always allow it to keep the data.
        UCP_AM_FLAG_PERSISTENT_DATA = 1 << 1,
    };

    /// The fields of `ucp_am_handler_param_t`.
    enum ucp_am_handler_param_field: u64 {
        /// Selects `id`.
        UCP_AM_HANDLER_PARAM_FIELD_ID = 1 << 0,
        /// Selects `flags`.
        UCP_AM_HANDLER_PARAM_FIELD_FLAGS = 1 << 1,
        /// Selects `cb`.
        UCP_AM_HANDLER_PARAM_FIELD_CB = 1 << 2,
        /// Selects `arg`.
        UCP_AM_HANDLER_PARAM_FIELD_ARG = 1 << 3,
    };
}

/// The parameters of `ucp_worker_set_am_recv_handler`. `id` and `cb` are required.
#[doc(alias = "ucp_am_handler_param")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_am_handler_param_t {
    /// Which fields are set: bits of `ucp_am_handler_param_field`.
    pub field_mask: u64,
    /// The number by which senders choose this handler.
    pub id: c_uint,
    /// Bits of `ucp_am_cb_flags`.
    pub flags: u32,
    /// The handler, or null to remove it.
    pub cb: ucp_am_recv_callback_t,
    /// Passed to it unchanged.
    pub arg: *mut c_void,
}

zeroed_default!(ucp_am_handler_param_t);
