//! What a connection manager tells its clients and servers.

use core::ffi::{c_char, c_void};

use crate::*;

c_enum! {
    /// The fields of `uct_cm_remote_data_t`.
    enum uct_cm_remote_data_field: u64 {
        /// Selects `dev_addr`.
        UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR = 1 << 0,
        /// Selects `dev_addr_length`.
        UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR_LENGTH = 1 << 1,
        /// Selects `conn_priv_data`.
        UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA = 1 << 2,
        /// Selects `conn_priv_data_length`.
        UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA_LENGTH = 1 << 3,
    };
}

/// What the other side has sent. It lasts until the callback returns.
#[doc(alias = "uct_cm_remote_data")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_cm_remote_data_t {
    /// Which fields are set: bits of `uct_cm_remote_data_field`.
    pub field_mask: u64,
    /// Its device.
    pub dev_addr: *const uct_device_addr_t,
    /// The length of that address.
    pub dev_addr_length: usize,
    /// Its application's data.
    pub conn_priv_data: *const c_void,
    /// The length of that data.
    pub conn_priv_data_length: usize,
}

c_enum! {
    /// The fields of `uct_cm_ep_priv_data_pack_args_t`.
    enum uct_cm_ep_priv_data_pack_args_field: u64 {
        /// Selects `dev_name`.
        UCT_CM_EP_PRIV_DATA_PACK_ARGS_FIELD_DEVICE_NAME = 1 << 0,
    };
}

/// What is known when private data is packed.
#[doc(alias = "uct_cm_ep_priv_data_pack_args")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_cm_ep_priv_data_pack_args_t {
    /// Which fields are set: bits of `uct_cm_ep_priv_data_pack_args_field`.
    pub field_mask: u64,
    /// The local device.
    pub dev_name: [c_char; UCT_DEVICE_NAME_MAX],
}

c_enum! {
    /// The fields of `uct_cm_ep_resolve_args_t`.
    enum uct_cm_ep_resolve_args_field: u64 {
        /// Selects `dev_name`.
        UCT_CM_EP_RESOLVE_ARGS_FIELD_DEV_NAME = 1 << 0,
        /// Selects `status`.
        UCT_CM_EP_RESOLVE_ARGS_FIELD_STATUS = 1 << 1,
    };
}

/// What is known when a client has found its route.
#[doc(alias = "uct_cm_ep_resolve_args")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_cm_ep_resolve_args_t {
    /// Which fields are set: bits of `uct_cm_ep_resolve_args_field`.
    pub field_mask: u64,
    /// The local device.
    pub dev_name: [c_char; UCT_DEVICE_NAME_MAX],
    /// Whether there is a route.
    pub status: ucs_status_t,
}

c_enum! {
    /// The fields of `uct_cm_listener_conn_request_args_t`.
    enum uct_cm_listener_conn_request_args_field: u64 {
        /// Selects `dev_name`.
        UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_DEV_NAME = 1 << 0,
        /// Selects `conn_request`.
        UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CONN_REQUEST = 1 << 1,
        /// Selects `remote_data`.
        UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_REMOTE_DATA = 1 << 2,
        /// Selects `client_address`.
        UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CLIENT_ADDR = 1 << 3,
    };
}

/// A new client.
#[doc(alias = "uct_cm_listener_conn_request_args")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_cm_listener_conn_request_args_t {
    /// Which fields are set: bits of `uct_cm_listener_conn_request_args_field`.
    pub field_mask: u64,
    /// The local device.
    pub dev_name: [c_char; UCT_DEVICE_NAME_MAX],
    /// For `uct_ep_create` or `uct_listener_reject`.
    pub conn_request: uct_conn_request_h,
    /// What the client has sent.
    pub remote_data: *const uct_cm_remote_data_t,
    /// Where it connects from.
    pub client_address: ucs_sock_addr_t,
}

c_enum! {
    /// The fields of `uct_cm_ep_client_connect_args_t`.
    enum uct_cm_ep_client_connect_args_field: u64 {
        /// Selects `remote_data`.
        UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_REMOTE_DATA = 1 << 0,
        /// Selects `status`.
        UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_STATUS = 1 << 1,
    };
}

/// The outcome of a client's call.
#[doc(alias = "uct_cm_ep_client_connect_args")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_cm_ep_client_connect_args_t {
    /// Which fields are set: bits of `uct_cm_ep_client_connect_args_field`.
    pub field_mask: u64,
    /// What the server has sent.
    pub remote_data: *const uct_cm_remote_data_t,
    /// Whether the server has accepted.
    pub status: ucs_status_t,
}

c_enum! {
    /// The fields of `uct_cm_ep_server_conn_notify_args_t`.
    enum uct_cm_ep_server_conn_notify_args_field: u64 {
        /// Selects `status`.
        UCT_CM_EP_SERVER_CONN_NOTIFY_ARGS_FIELD_STATUS = 1 << 0,
    };
}

/// The outcome of a server's acceptance.
#[doc(alias = "uct_cm_ep_server_conn_notify_args")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_cm_ep_server_conn_notify_args_t {
    /// Which fields are set: bits of `uct_cm_ep_server_conn_notify_args_field`.
    pub field_mask: u64,
    /// Whether the client has confirmed.
    pub status: ucs_status_t,
}

callbacks! {
    /// Writes up to `max_conn_priv` bytes for the other side, and returns their number or an error.
    fn uct_cm_ep_priv_data_pack_callback_t(
        arg: *mut c_void,
        pack_args: *const uct_cm_ep_priv_data_pack_args_t,
        priv_data: *mut c_void,
    ) -> isize;

    /// Tells a client that it may call `uct_ep_connect`.
    fn uct_cm_ep_resolve_callback_t(
        user_data: *mut c_void,
        resolve_args: *const uct_cm_ep_resolve_args_t,
    ) -> ucs_status_t;

    /// Tells a server of a new client.
    fn uct_cm_listener_conn_request_callback_t(
        listener: uct_listener_h,
        arg: *mut c_void,
        conn_req_args: *const uct_cm_listener_conn_request_args_t,
    );

    /// Tells a client the server's answer, or why there is none.
    fn uct_cm_ep_client_connect_callback_t(
        ep: uct_ep_h,
        arg: *mut c_void,
        connect_args: *const uct_cm_ep_client_connect_args_t,
    );

    /// Tells a server that its client has called `uct_cm_client_ep_conn_notify`, or never will.
    fn uct_cm_ep_server_conn_notify_callback_t(
        ep: uct_ep_h,
        arg: *mut c_void,
        connect_args: *const uct_cm_ep_server_conn_notify_args_t,
    );

    /// Reports that the other side has disconnected, or is gone.
    fn uct_ep_disconnect_cb_t(ep: uct_ep_h, arg: *mut c_void);

    /// Tells an interface that has `UCT_IFACE_FLAG_CONNECT_TO_SOCKADDR` of a new client.
    fn uct_sockaddr_conn_request_callback_t(
        iface: uct_iface_h,
        arg: *mut c_void,
        conn_request: uct_conn_request_h,
        conn_priv_data: *const c_void,
        length: usize,
    );
}
