//! Byte streams.

use core::ffi::{c_uint, c_void};

use crate::ucp_ep_h;

c_enum! {
    /// Options of a stream receive.
    typedef enum: u32 {
        /// End only when the buffer is full.
        UCP_STREAM_RECV_FLAG_WAITALL = 1 << 0,
    } ucp_stream_recv_flags_t;
}

/// An endpoint on which `ucp_stream_worker_poll` found data.
#[doc(alias = "ucp_stream_poll_ep")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_stream_poll_ep_t {
    /// The endpoint.
    pub ep: ucp_ep_h,
    /// The value given when it was created.
    pub user_data: *mut c_void,
    /// Not used.
    pub flags: c_uint,
    /// Not used.
    pub reserved: [u8; 16],
}

zeroed_default!(ucp_stream_poll_ep_t);
