//! The parts of the library's objects that inline functions read.

use core::ffi::c_void;

use crate::*;

/// An interface's operations. No entry is null.
#[doc(alias = "uct_iface_ops")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iface_ops_t {
    /// Serves `uct_ep_put_short`.
    pub ep_put_short: uct_ep_put_short_func_t,
    /// Serves `uct_ep_put_bcopy`.
    pub ep_put_bcopy: uct_ep_put_bcopy_func_t,
    /// Serves `uct_ep_put_zcopy`.
    pub ep_put_zcopy: uct_ep_put_zcopy_func_t,
    /// Serves `uct_ep_get_short`.
    pub ep_get_short: uct_ep_get_short_func_t,
    /// Serves `uct_ep_get_bcopy`.
    pub ep_get_bcopy: uct_ep_get_bcopy_func_t,
    /// Serves `uct_ep_get_zcopy`.
    pub ep_get_zcopy: uct_ep_get_zcopy_func_t,
    /// Serves `uct_ep_am_short`.
    pub ep_am_short: uct_ep_am_short_func_t,
    /// Serves `uct_ep_am_short_iov`.
    pub ep_am_short_iov: uct_ep_am_short_iov_func_t,
    /// Serves `uct_ep_am_bcopy`.
    pub ep_am_bcopy: uct_ep_am_bcopy_func_t,
    /// Serves `uct_ep_am_zcopy`.
    pub ep_am_zcopy: uct_ep_am_zcopy_func_t,
    /// Serves `uct_ep_atomic_cswap64`.
    pub ep_atomic_cswap64: uct_ep_atomic_cswap64_func_t,
    /// Serves `uct_ep_atomic_cswap32`.
    pub ep_atomic_cswap32: uct_ep_atomic_cswap32_func_t,
    /// Serves `uct_ep_atomic32_post`.
    pub ep_atomic32_post: uct_ep_atomic32_post_func_t,
    /// Serves `uct_ep_atomic64_post`.
    pub ep_atomic64_post: uct_ep_atomic64_post_func_t,
    /// Serves `uct_ep_atomic32_fetch`.
    pub ep_atomic32_fetch: uct_ep_atomic32_fetch_func_t,
    /// Serves `uct_ep_atomic64_fetch`.
    pub ep_atomic64_fetch: uct_ep_atomic64_fetch_func_t,
    /// Serves `uct_ep_tag_eager_short`.
    pub ep_tag_eager_short: uct_ep_tag_eager_short_func_t,
    /// Serves `uct_ep_tag_eager_bcopy`.
    pub ep_tag_eager_bcopy: uct_ep_tag_eager_bcopy_func_t,
    /// Serves `uct_ep_tag_eager_zcopy`.
    pub ep_tag_eager_zcopy: uct_ep_tag_eager_zcopy_func_t,
    /// Serves `uct_ep_tag_rndv_zcopy`.
    pub ep_tag_rndv_zcopy: uct_ep_tag_rndv_zcopy_func_t,
    /// Serves `uct_ep_tag_rndv_cancel`.
    pub ep_tag_rndv_cancel: uct_ep_tag_rndv_cancel_func_t,
    /// Serves `uct_ep_tag_rndv_request`.
    pub ep_tag_rndv_request: uct_ep_tag_rndv_request_func_t,
    /// Serves `uct_iface_tag_recv_zcopy`.
    pub iface_tag_recv_zcopy: uct_iface_tag_recv_zcopy_func_t,
    /// Serves `uct_iface_tag_recv_cancel`.
    pub iface_tag_recv_cancel: uct_iface_tag_recv_cancel_func_t,
    /// Serves `uct_ep_pending_add`.
    pub ep_pending_add: uct_ep_pending_add_func_t,
    /// Serves `uct_ep_pending_purge`.
    pub ep_pending_purge: uct_ep_pending_purge_func_t,
    /// Serves `uct_ep_flush`.
    pub ep_flush: uct_ep_flush_func_t,
    /// Serves `uct_ep_fence`.
    pub ep_fence: uct_ep_fence_func_t,
    /// Serves `uct_ep_check`.
    pub ep_check: uct_ep_check_func_t,
    /// Serves `uct_ep_create`.
    pub ep_create: uct_ep_create_func_t,
    /// Serves `uct_ep_connect`.
    pub ep_connect: uct_ep_connect_func_t,
    /// Serves `uct_ep_disconnect`.
    pub ep_disconnect: uct_ep_disconnect_func_t,
    /// Serves `uct_cm_client_ep_conn_notify`.
    pub cm_ep_conn_notify: uct_cm_ep_conn_notify_func_t,
    /// Serves `uct_ep_destroy`.
    pub ep_destroy: uct_ep_destroy_func_t,
    /// Serves `uct_ep_get_address`.
    pub ep_get_address: uct_ep_get_address_func_t,
    /// Serves `uct_ep_connect_to_ep`.
    pub ep_connect_to_ep: uct_ep_connect_to_ep_func_t,
    /// Serves `uct_iface_accept`.
    pub iface_accept: uct_iface_accept_func_t,
    /// Serves `uct_iface_reject`.
    pub iface_reject: uct_iface_reject_func_t,
    /// Serves `uct_iface_flush`.
    pub iface_flush: uct_iface_flush_func_t,
    /// Serves `uct_iface_fence`.
    pub iface_fence: uct_iface_fence_func_t,
    /// Serves `uct_iface_progress_enable`.
    pub iface_progress_enable: uct_iface_progress_enable_func_t,
    /// Serves `uct_iface_progress_disable`.
    pub iface_progress_disable: uct_iface_progress_disable_func_t,
    /// Serves `uct_iface_progress`.
    pub iface_progress: uct_iface_progress_func_t,
    /// Serves `uct_iface_event_fd_get`.
    pub iface_event_fd_get: uct_iface_event_fd_get_func_t,
    /// Serves `uct_iface_event_arm`.
    pub iface_event_arm: uct_iface_event_arm_func_t,
    /// Serves `uct_iface_close`.
    pub iface_close: uct_iface_close_func_t,
    /// Serves `uct_iface_query`.
    pub iface_query: uct_iface_query_func_t,
    /// Serves `uct_iface_get_device_address`.
    pub iface_get_device_address: uct_iface_get_device_address_func_t,
    /// Serves `uct_iface_get_address`.
    pub iface_get_address: uct_iface_get_address_func_t,
    /// Serves `uct_iface_is_reachable`.
    pub iface_is_reachable: uct_iface_is_reachable_func_t,
}

/// The start of a worker.
pub type uct_worker_t = uct_worker;

/// The structure behind `uct_worker_t`.
#[doc(alias = "struct uct_worker")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_worker {
    /// What its progress calls.
    pub progress_q: ucs_callbackq_t,
}

/// The start of an interface.
pub type uct_iface_t = uct_iface;

/// The structure behind `uct_iface_t`.
#[doc(alias = "struct uct_iface")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iface {
    /// Its operations.
    pub ops: uct_iface_ops_t,
}

/// The start of an endpoint.
pub type uct_ep_t = uct_ep;

/// The structure behind `uct_ep_t`.
#[doc(alias = "struct uct_ep")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_ep {
    /// Its interface.
    pub iface: uct_iface_h,
}

/// The start of a listener.
pub type uct_listener_t = uct_listener;

/// The structure behind `uct_listener_t`.
#[doc(alias = "struct uct_listener")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_listener {
    /// Its connection manager.
    pub cm: uct_cm_h,
}

/// Frees kept messages. A pointer to it lies just before the headroom of each.
pub type uct_recv_desc_t = uct_recv_desc;

callbacks! {
    /// Frees the message whose headroom starts at `desc`.
    fn uct_desc_release_callback_t(self_: *mut uct_recv_desc_t, desc: *mut c_void);
}

/// The structure behind `uct_recv_desc_t`.
#[doc(alias = "struct uct_recv_desc")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_recv_desc {
    /// The function.
    pub cb: uct_desc_release_callback_t,
}
