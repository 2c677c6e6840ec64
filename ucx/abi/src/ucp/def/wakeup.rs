//! Reasons to wake a worker.

use core::ffi::c_uint;

c_enum! {
    /// The events that end a worker's wait.
    typedef enum ucp_wakeup_event_types: c_uint {
        /// A put or a get has ended.
        UCP_WAKEUP_RMA = 1 << 0,
        /// An atomic operation has ended.
        UCP_WAKEUP_AMO = 1 << 1,
        /// A tagged send has ended.
        UCP_WAKEUP_TAG_SEND = 1 << 2,
        /// A tagged receive has ended.
        UCP_WAKEUP_TAG_RECV = 1 << 3,
        /// Any outgoing operation has ended.
        UCP_WAKEUP_TX = 1 << 10,
        /// Anything has arrived.
        UCP_WAKEUP_RX = 1 << 11,
        /// Wake only for new events, not for those already waiting.
        UCP_WAKEUP_EDGE = 1 << 16,
    } ucp_wakeup_event_t;
}
