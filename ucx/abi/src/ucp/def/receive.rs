//! What a receiver learns about a message.

use crate::ucp_ep_h;

/// The label by which a message is matched to a receive.
pub type ucp_tag_t = u64;

/// Describes a tagged message that was received or probed.
#[doc(alias = "ucp_tag_recv_info")]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ucp_tag_recv_info_t {
    /// The tag that it was sent with.
    pub sender_tag: ucp_tag_t,
    /// Its length in bytes.
    pub length: usize,
}

/// Describes an active message to its handler.
#[doc(alias = "ucp_am_recv_param")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_am_recv_param_t {
    /// Bits of `ucp_am_recv_attr_t`.
    pub recv_attr: u64,
    /// An endpoint to the sender, with `UCP_AM_RECV_ATTR_FIELD_REPLY_EP`.
    pub reply_ep: ucp_ep_h,
}

zeroed_default!(ucp_tag_recv_info_t);
