//! The library's objects, as the caller holds them.

opaque! {
    /// What a `ucp_context_h` points to.
    struct ucp_context;
    /// The structure behind `ucp_config_t`.
    struct ucp_config;
    /// What a `ucp_worker_h` points to.
    struct ucp_worker;
    /// The structure behind `ucp_address_t`.
    struct ucp_address;
    /// What a `ucp_ep_h` points to.
    struct ucp_ep;
    /// What a `ucp_listener_h` points to.
    struct ucp_listener;
    /// What a `ucp_conn_request_h` points to.
    struct ucp_conn_request;
    /// What a `ucp_mem_h` points to.
    struct ucp_mem;
    /// What a `ucp_rkey_h` points to.
    struct ucp_rkey;
    /// What a `ucp_tag_message_h` points to.
    struct ucp_recv_desc;
    /// What a `ucp_device_local_mem_list_h` points to.
    struct ucp_device_local_mem_list;
    /// What a `ucp_device_remote_mem_list_h` points to.
    struct ucp_device_remote_mem_list;
}

/// One instance of the library: its settings, its transports and its mapped memory.
pub type ucp_context_h = *mut ucp_context;

/// Settings from which a context is made.
pub type ucp_config_t = ucp_config;

/// A place where messages are sent and received, and which makes progress on its own.
pub type ucp_worker_h = *mut ucp_worker;

/// Bytes that tell a peer how to reach a worker. They may be copied to another process.
pub type ucp_address_t = ucp_address;

/// An endpoint: the path from a worker to one peer.
pub type ucp_ep_h = *mut ucp_ep;

/// Accepts connections on a socket address.
pub type ucp_listener_h = *mut ucp_listener;

/// A connection that waits to be accepted or rejected.
pub type ucp_conn_request_h = *mut ucp_conn_request;

/// A range of local memory that is mapped for communication.
pub type ucp_mem_h = *mut ucp_mem;

/// A remote key: the right to access memory that a peer has mapped.
pub type ucp_rkey_h = *mut ucp_rkey;

/// A tagged message that a probe has found.
pub type ucp_tag_message_h = *mut ucp_recv_desc;

/// Local buffers for transfers that a GPU starts.
pub type ucp_device_local_mem_list_h = *mut ucp_device_local_mem_list;

/// Remote buffers for transfers that a GPU starts.
pub type ucp_device_remote_mem_list_h = *mut ucp_device_remote_mem_list;

/// The layout of a buffer. Its low bits hold a `ucp_dt_type`.
pub type ucp_datatype_t = u64;

/// The room for the name of a context, worker or endpoint, with its final NUL.
pub const UCP_ENTITY_NAME_MAX: usize = 32;
