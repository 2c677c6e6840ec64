//! Functions that the library calls.

use core::ffi::{c_char, c_uint, c_void};

use crate::*;

c_enum! {
    /// What has happened to a traced active message.
    typedef enum uct_am_trace_type: c_uint {
        /// It is sent.
        UCT_AM_TRACE_TYPE_SEND = 0,
        /// It has arrived.
        UCT_AM_TRACE_TYPE_RECV = 1,
        /// Its sender has dropped it.
        UCT_AM_TRACE_TYPE_SEND_DROP = 2,
        /// Its receiver has dropped it.
        UCT_AM_TRACE_TYPE_RECV_DROP = 3,
        /// The number of kinds.
        UCT_AM_TRACE_TYPE_LAST = 4,
    } uct_am_trace_type_t;
}

c_enum! {
    /// What a handler is told about its data.
    enum uct_cb_param_flags: c_uint {
        /// It may keep the data, by returning `UCS_INPROGRESS`.
        UCT_CB_PARAM_FLAG_DESC = 1 << 0,
        /// This is the first fragment of a tagged message.
        UCT_CB_PARAM_FLAG_FIRST = 1 << 1,
        /// Another fragment follows.
        UCT_CB_PARAM_FLAG_MORE = 1 << 2,
    };
}

callbacks! {
    /// Handles an active message. If it keeps the data, `uct_iface_release_desc` frees that later.
    fn uct_am_callback_t(
        arg: *mut c_void,
        data: *mut c_void,
        length: usize,
        flags: c_uint,
    ) -> ucs_status_t;

    /// Describes an active message for the log, as a string in the `max` bytes of `buffer`.
    fn uct_am_tracer_t(
        arg: *mut c_void,
        type_: uct_am_trace_type_t,
        id: u8,
        data: *const c_void,
        length: usize,
        buffer: *mut c_char,
        max: usize,
    );

    /// Reports that a completion's count has reached 0.
    fn uct_completion_callback_t(self_: *mut uct_completion_t);

    /// Tries the work again. `UCS_OK` ends the request, `UCS_INPROGRESS` asks for another call, and
    /// an error leaves it waiting at the head of its queue.
    fn uct_pending_callback_t(self_: *mut uct_pending_req_t) -> ucs_status_t;

    /// Takes back a request that has left its queue.
    fn uct_pending_purge_callback_t(self_: *mut uct_pending_req_t, arg: *mut c_void);

    /// Reports that an endpoint has failed for good.
    fn uct_error_handler_t(arg: *mut c_void, ep: uct_ep_h, status: ucs_status_t) -> ucs_status_t;

    /// Writes the data to send, and returns its length. It must not call the interface.
    fn uct_pack_callback_t(dest: *mut c_void, arg: *mut c_void) -> usize;

    /// Takes the data that a get has fetched.
    fn uct_unpack_callback_t(arg: *mut c_void, data: *const c_void, length: usize);

    /// Reports an event of an interface that has `UCT_IFACE_FLAG_EVENT_ASYNC_CB`.
    fn uct_async_event_cb_t(arg: *mut c_void, flags: c_uint);

    /// Takes a tagged message that hardware could not match.
    fn uct_tag_unexp_eager_cb_t(
        arg: *mut c_void,
        data: *mut c_void,
        length: usize,
        flags: c_uint,
        stag: uct_tag_t,
        imm: u64,
        context: *mut *mut c_void,
    ) -> ucs_status_t;

    /// Takes the RTS of a long tagged message that hardware could not match.
    fn uct_tag_unexp_rndv_cb_t(
        arg: *mut c_void,
        flags: c_uint,
        stag: u64,
        header: *const c_void,
        header_length: c_uint,
        remote_addr: u64,
        length: usize,
        rkey_buf: *const c_void,
    ) -> ucs_status_t;
}
