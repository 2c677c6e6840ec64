//! The parameters and attributes of listeners and of their clients.

use libc::sockaddr_storage;

use crate::{ucp_listener_accept_handler_t, ucp_listener_conn_handler_t, ucs_sock_addr_t};

c_enum! {
    /// The fields of `ucp_listener_params_t`.
    enum ucp_listener_params_field: u64 {
        /// Selects `sockaddr`.
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR = 1 << 0,
        /// Selects `accept_handler`.
        UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER = 1 << 1,
        /// Selects `conn_handler`.
        UCP_LISTENER_PARAM_FIELD_CONN_HANDLER = 1 << 2,
    };
}

/// The parameters of `ucp_listener_create`: an address and one of the two handlers.
#[doc(alias = "ucp_listener_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_listener_params_t {
    /// Which fields are set: bits of `ucp_listener_params_field`.
    pub field_mask: u64,
    /// Where to listen.
    pub sockaddr: ucs_sock_addr_t,
    /// Receives an endpoint for every client.
    pub accept_handler: ucp_listener_accept_handler_t,
    /// Decides on every client.
    pub conn_handler: ucp_listener_conn_handler_t,
}

c_enum! {
    /// The fields of `ucp_listener_attr_t`.
    enum ucp_listener_attr_field: u64 {
        /// Selects `sockaddr`.
        UCP_LISTENER_ATTR_FIELD_SOCKADDR = 1 << 0,
    };
}

/// The answer of `ucp_listener_query`.
#[doc(alias = "ucp_listener_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_listener_attr_t {
    /// Which fields to fill: bits of `ucp_listener_attr_field`.
    pub field_mask: u64,
    /// Where it listens.
    pub sockaddr: sockaddr_storage,
}

c_enum! {
    /// The fields of `ucp_conn_request_attr_t`.
    enum ucp_conn_request_attr_field: u64 {
        /// Selects `client_address`.
        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR = 1 << 0,
        /// Selects `client_id`.
        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID = 1 << 1,
    };
}

/// The answer of `ucp_conn_request_query`.
#[doc(alias = "ucp_conn_request_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_conn_request_attr_t {
    /// Which fields to fill: bits of `ucp_conn_request_attr_field`.
    pub field_mask: u64,
    /// Where the client connects from.
    pub client_address: sockaddr_storage,
    /// The number that its worker sent.
    pub client_id: u64,
}

zeroed_default!(ucp_listener_params_t, ucp_listener_attr_t);
