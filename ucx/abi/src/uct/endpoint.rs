//! The parameters of endpoints and of their operations.

use core::ffi::{c_char, c_int, c_uint, c_void};

use crate::*;

c_enum! {
    /// What an atomic operation does to its word.
    typedef enum uct_atomic_op: c_uint {
        /// Adds.
        UCT_ATOMIC_OP_ADD = 0,
        /// Bitwise and.
        UCT_ATOMIC_OP_AND = 1,
        /// Bitwise or.
        UCT_ATOMIC_OP_OR = 2,
        /// Bitwise exclusive or.
        UCT_ATOMIC_OP_XOR = 3,
        /// Stores.
        UCT_ATOMIC_OP_SWAP = 4,
        /// Stores if the word has the expected value.
        UCT_ATOMIC_OP_CSWAP = 5,
        /// The number of operations.
        UCT_ATOMIC_OP_LAST = 6,
    } uct_atomic_op_t;
}

c_enum! {
    /// What a flush waits for.
    enum uct_flush_flags: c_uint {
        /// That the operations have ended at this side.
        UCT_FLUSH_FLAG_LOCAL = 0,
        /// Nothing: they are cancelled, and the endpoint takes no more.
        UCT_FLUSH_FLAG_CANCEL = 1 << 0,
        /// That they have changed the peer's memory.
        UCT_FLUSH_FLAG_REMOTE = 1 << 1,
    };
}

c_enum! {
    /// How an active message is sent.
    enum uct_msg_flags: c_uint {
        /// It wakes a peer that waits for `UCT_EVENT_RECV_SIG`.
        UCT_SEND_FLAG_SIGNALED = 1 << 0,
        /// It is an error if the peer is gone.
        UCT_SEND_FLAG_PEER_CHECK = 1 << 1,
    };
}

c_enum! {
    /// The fields of `uct_ep_params_t`.
    enum uct_ep_params_field: u64 {
        /// Selects `iface`.
        UCT_EP_PARAM_FIELD_IFACE = 1 << 0,
        /// Selects `user_data`.
        UCT_EP_PARAM_FIELD_USER_DATA = 1 << 1,
        /// Selects `dev_addr`.
        UCT_EP_PARAM_FIELD_DEV_ADDR = 1 << 2,
        /// Selects `iface_addr`.
        UCT_EP_PARAM_FIELD_IFACE_ADDR = 1 << 3,
        /// Selects `sockaddr`.
        UCT_EP_PARAM_FIELD_SOCKADDR = 1 << 4,
        /// Selects `sockaddr_cb_flags`.
        UCT_EP_PARAM_FIELD_SOCKADDR_CB_FLAGS = 1 << 5,
        /// Selects `sockaddr_pack_cb`.
        UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB = 1 << 6,
        /// Selects `cm`.
        UCT_EP_PARAM_FIELD_CM = 1 << 7,
        /// Selects `conn_request`.
        UCT_EP_PARAM_FIELD_CONN_REQUEST = 1 << 8,
        /// Selects `sockaddr_cb_client`.
        UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT = 1 << 9,
        /// Selects `sockaddr_cb_server`.
        UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER = 1 << 10,
        /// Selects `disconnect_cb`.
        UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB = 1 << 11,
        /// Selects `path_index`.
        UCT_EP_PARAM_FIELD_PATH_INDEX = 1 << 12,
        /// Selects `cm_resolve_cb`.
        UCT_EP_PARAM_FIELD_CM_RESOLVE_CB = 1 << 13,
        /// Selects `private_data`.
        UCT_EP_PARAM_FIELD_PRIV_DATA = 1 << 14,
        /// Selects `private_data_length`.
        UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH = 1 << 15,
        /// Selects `local_sockaddr`.
        UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR = 1 << 16,
        /// Selects `dev_addr_length`.
        UCT_EP_PARAM_FIELD_DEV_ADDR_LENGTH = 1 << 17,
        /// Selects `iface_addr_length`.
        UCT_EP_PARAM_FIELD_IFACE_ADDR_LENGTH = 1 << 18,
    };
}

/// The structure behind `uct_ep_params_t`.
#[doc(alias = "struct uct_ep_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_ep_params {
    /// Which fields are set: bits of `uct_ep_params_field`.
    pub field_mask: u64,
    /// The interface, for an endpoint that carries data.
    pub iface: uct_iface_h,
    /// The argument of a client's or a server's callbacks.
    pub user_data: *mut c_void,
    /// The peer's device.
    pub dev_addr: *const uct_device_addr_t,
    /// The peer's interface.
    pub iface_addr: *const uct_iface_addr_t,
    /// The server that a client calls.
    pub sockaddr: *const ucs_sock_addr_t,
    /// Bits of `uct_cb_flags`.
    pub sockaddr_cb_flags: u32,
    /// Writes the private data of a client or a server.
    pub sockaddr_pack_cb: uct_cm_ep_priv_data_pack_callback_t,
    /// The connection manager, for a client or a server.
    pub cm: uct_cm_h,
    /// The client that a server accepts. It is used up, even if the call fails.
    pub conn_request: uct_conn_request_h,
    /// Tells a client the outcome.
    pub sockaddr_cb_client: uct_cm_ep_client_connect_callback_t,
    /// Tells a server the outcome.
    pub sockaddr_cb_server: uct_cm_ep_server_conn_notify_callback_t,
    /// Tells either that the other has left.
    pub disconnect_cb: uct_ep_disconnect_cb_t,
    /// Which of the device's paths to use.
    pub path_index: c_uint,
    /// For a client without `sockaddr_pack_cb`, which then calls `uct_ep_connect`.
    pub cm_resolve_cb: uct_cm_ep_resolve_callback_t,
    /// For a server without `sockaddr_pack_cb`: what it sends to its client.
    pub private_data: *const c_void,
    /// The length of that data.
    pub private_data_length: usize,
    /// Where a client calls from.
    pub local_sockaddr: *const ucs_sock_addr_t,
    /// The length of `dev_addr`.
    pub dev_addr_length: usize,
    /// The length of `iface_addr`.
    pub iface_addr_length: usize,
}

c_enum! {
    /// The fields of `uct_ep_connect_params_t`.
    enum uct_ep_connect_params_field: u64 {
        /// Selects `private_data`.
        UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA = 1 << 0,
        /// Selects `private_data_length`.
        UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH = 1 << 1,
    };
}

/// The structure behind `uct_ep_connect_params_t`.
#[doc(alias = "struct uct_ep_connect_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_ep_connect_params {
    /// Which fields are set: bits of `uct_ep_connect_params_field`.
    pub field_mask: u64,
    /// What to send to the server.
    pub private_data: *const c_void,
    /// Its length.
    pub private_data_length: usize,
}

/// The structure behind `uct_completion_t`. The caller sets every field. An operation that returns
/// `UCS_INPROGRESS` uses it until it ends, and several may share it.
#[doc(alias = "struct uct_completion")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_completion {
    /// Called when `count` reaches 0.
    pub func: uct_completion_callback_t,
    /// Falls by one for each operation that ends.
    pub count: c_int,
    /// Starts as `UCS_OK`, and takes the first error.
    pub status: ucs_status_t,
}

/// The structure behind `uct_pending_req_t`.
#[doc(alias = "struct uct_pending_req")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_pending_req {
    /// Called when the endpoint may have room.
    pub func: uct_pending_callback_t,
    /// The library's.
    pub priv_: [c_char; UCT_PENDING_REQ_PRIV_LEN],
}

/// The structure behind `uct_tag_context_t`.
#[doc(alias = "struct uct_tag_context")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_tag_context {
    /// Reports the match.
    pub tag_consumed_cb: Option<unsafe extern "C" fn(self_: *mut uct_tag_context_t)>,
    /// Reports the end.
    pub completed_cb: Option<
        unsafe extern "C" fn(
            self_: *mut uct_tag_context_t,
            stag: uct_tag_t,
            imm: u64,
            length: usize,
            inline_data: *mut c_void,
            status: ucs_status_t,
        ),
    >,
    /// Reports an RTS that software has to handle.
    pub rndv_cb: Option<
        unsafe extern "C" fn(
            self_: *mut uct_tag_context_t,
            stag: uct_tag_t,
            header: *const c_void,
            header_length: c_uint,
            status: ucs_status_t,
            flags: c_uint,
        ),
    >,
    /// The library's.
    pub priv_: [c_char; UCT_TAG_PRIV_LEN],
}

c_enum! {
    /// The flags of `rndv_cb`.
    enum: c_uint {
        /// The header is not in the receive's buffer.
        UCT_TAG_RECV_CB_INLINE_DATA = 1 << 0,
    };
}

zeroed_default!(uct_ep_params);
