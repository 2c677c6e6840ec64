//! Types of the older functions, in `ucp_compat.h`.

use core::ffi::{c_uint, c_void};

use crate::ucp_listener_accept_callback_t;

c_enum! {
    /// How `ucp_ep_close_nb` treats outstanding operations.
    enum ucp_ep_close_mode: c_uint {
        /// Abandon them.
        UCP_EP_CLOSE_MODE_FORCE = 0,
        /// Finish them first.
        UCP_EP_CLOSE_MODE_FLUSH = 1,
    };

    /// The operations of `ucp_atomic_post`, which return nothing.
    typedef enum: c_uint {
        /// Addition.
        UCP_ATOMIC_POST_OP_ADD = 0,
        /// Bitwise and.
        UCP_ATOMIC_POST_OP_AND = 1,
        /// Bitwise or.
        UCP_ATOMIC_POST_OP_OR = 2,
        /// Bitwise exclusive or.
        UCP_ATOMIC_POST_OP_XOR = 3,
        /// The number of operations.
        UCP_ATOMIC_POST_OP_LAST = 4,
    } ucp_atomic_post_op_t;

    /// The operations of `ucp_atomic_fetch_nb`, which return the old value.
    typedef enum: c_uint {
        /// Addition.
        UCP_ATOMIC_FETCH_OP_FADD = 0,
        /// Replacement.
        UCP_ATOMIC_FETCH_OP_SWAP = 1,
        /// Replacement, if the old value is the one expected.
        UCP_ATOMIC_FETCH_OP_CSWAP = 2,
        /// Bitwise and.
        UCP_ATOMIC_FETCH_OP_FAND = 3,
        /// Bitwise or.
        UCP_ATOMIC_FETCH_OP_FOR = 4,
        /// Bitwise exclusive or.
        UCP_ATOMIC_FETCH_OP_FXOR = 5,
        /// The number of operations.
        UCP_ATOMIC_FETCH_OP_LAST = 6,
    } ucp_atomic_fetch_op_t;
}

/// What to call when a listener has accepted a client by itself.
#[doc(alias = "ucp_listener_accept_handler")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_listener_accept_handler_t {
    /// The function.
    pub cb: ucp_listener_accept_callback_t,
    /// Passed to it unchanged.
    pub arg: *mut c_void,
}

zeroed_default!(ucp_listener_accept_handler_t);
