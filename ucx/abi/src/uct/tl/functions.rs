//! The types of the entries of an interface's table.

use core::ffi::{c_int, c_uint, c_void};

use crate::*;

callbacks! {
    /// The type of `uct_ep_put_short`.
    fn uct_ep_put_short_func_t(
        ep: uct_ep_h,
        buffer: *const c_void,
        length: c_uint,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_put_bcopy`.
    fn uct_ep_put_bcopy_func_t(
        ep: uct_ep_h,
        pack_cb: uct_pack_callback_t,
        arg: *mut c_void,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> isize;

    /// The type of `uct_ep_put_zcopy`.
    fn uct_ep_put_zcopy_func_t(
        ep: uct_ep_h,
        iov: *const uct_iov_t,
        iovcnt: usize,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_get_short`.
    fn uct_ep_get_short_func_t(
        ep: uct_ep_h,
        buffer: *mut c_void,
        length: c_uint,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_get_bcopy`.
    fn uct_ep_get_bcopy_func_t(
        ep: uct_ep_h,
        unpack_cb: uct_unpack_callback_t,
        arg: *mut c_void,
        length: usize,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_get_zcopy`.
    fn uct_ep_get_zcopy_func_t(
        ep: uct_ep_h,
        iov: *const uct_iov_t,
        iovcnt: usize,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_am_short`.
    fn uct_ep_am_short_func_t(
        ep: uct_ep_h,
        id: u8,
        header: u64,
        payload: *const c_void,
        length: c_uint,
    ) -> ucs_status_t;

    /// The type of `uct_ep_am_short_iov`.
    fn uct_ep_am_short_iov_func_t(
        ep: uct_ep_h,
        id: u8,
        iov: *const uct_iov_t,
        iovcnt: usize,
    ) -> ucs_status_t;

    /// The type of `uct_ep_am_bcopy`.
    fn uct_ep_am_bcopy_func_t(
        ep: uct_ep_h,
        id: u8,
        pack_cb: uct_pack_callback_t,
        arg: *mut c_void,
        flags: c_uint,
    ) -> isize;

    /// The type of `uct_ep_am_zcopy`.
    fn uct_ep_am_zcopy_func_t(
        ep: uct_ep_h,
        id: u8,
        header: *const c_void,
        header_length: c_uint,
        iov: *const uct_iov_t,
        iovcnt: usize,
        flags: c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_atomic_cswap64`.
    fn uct_ep_atomic_cswap64_func_t(
        ep: uct_ep_h,
        compare: u64,
        swap: u64,
        remote_addr: u64,
        rkey: uct_rkey_t,
        result: *mut u64,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_atomic_cswap32`.
    fn uct_ep_atomic_cswap32_func_t(
        ep: uct_ep_h,
        compare: u32,
        swap: u32,
        remote_addr: u64,
        rkey: uct_rkey_t,
        result: *mut u32,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_atomic32_post`.
    fn uct_ep_atomic32_post_func_t(
        ep: uct_ep_h,
        opcode: c_uint,
        value: u32,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_atomic64_post`.
    fn uct_ep_atomic64_post_func_t(
        ep: uct_ep_h,
        opcode: c_uint,
        value: u64,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_atomic32_fetch`.
    fn uct_ep_atomic32_fetch_func_t(
        ep: uct_ep_h,
        opcode: c_uint,
        value: u32,
        result: *mut u32,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_atomic64_fetch`.
    fn uct_ep_atomic64_fetch_func_t(
        ep: uct_ep_h,
        opcode: c_uint,
        value: u64,
        result: *mut u64,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_tag_eager_short`.
    fn uct_ep_tag_eager_short_func_t(
        ep: uct_ep_h,
        tag: uct_tag_t,
        data: *const c_void,
        length: usize,
    ) -> ucs_status_t;

    /// The type of `uct_ep_tag_eager_bcopy`.
    fn uct_ep_tag_eager_bcopy_func_t(
        ep: uct_ep_h,
        tag: uct_tag_t,
        imm: u64,
        pack_cb: uct_pack_callback_t,
        arg: *mut c_void,
        flags: c_uint,
    ) -> isize;

    /// The type of `uct_ep_tag_eager_zcopy`.
    fn uct_ep_tag_eager_zcopy_func_t(
        ep: uct_ep_h,
        tag: uct_tag_t,
        imm: u64,
        iov: *const uct_iov_t,
        iovcnt: usize,
        flags: c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_tag_rndv_zcopy`.
    fn uct_ep_tag_rndv_zcopy_func_t(
        ep: uct_ep_h,
        tag: uct_tag_t,
        header: *const c_void,
        header_length: c_uint,
        iov: *const uct_iov_t,
        iovcnt: usize,
        flags: c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_ptr_t;

    /// The type of `uct_ep_tag_rndv_cancel`.
    fn uct_ep_tag_rndv_cancel_func_t(ep: uct_ep_h, op: *mut c_void) -> ucs_status_t;

    /// The type of `uct_ep_tag_rndv_request`.
    fn uct_ep_tag_rndv_request_func_t(
        ep: uct_ep_h,
        tag: uct_tag_t,
        header: *const c_void,
        header_length: c_uint,
        flags: c_uint,
    ) -> ucs_status_t;

    /// The type of `uct_iface_tag_recv_zcopy`.
    fn uct_iface_tag_recv_zcopy_func_t(
        iface: uct_iface_h,
        tag: uct_tag_t,
        tag_mask: uct_tag_t,
        iov: *const uct_iov_t,
        iovcnt: usize,
        ctx: *mut uct_tag_context_t,
    ) -> ucs_status_t;

    /// The type of `uct_iface_tag_recv_cancel`.
    fn uct_iface_tag_recv_cancel_func_t(
        iface: uct_iface_h,
        ctx: *mut uct_tag_context_t,
        force: c_int,
    ) -> ucs_status_t;

    /// The type of `uct_ep_pending_add`.
    fn uct_ep_pending_add_func_t(
        ep: uct_ep_h,
        req: *mut uct_pending_req_t,
        flags: c_uint,
    ) -> ucs_status_t;

    /// The type of `uct_ep_pending_purge`.
    fn uct_ep_pending_purge_func_t(
        ep: uct_ep_h,
        cb: uct_pending_purge_callback_t,
        arg: *mut c_void,
    );

    /// The type of `uct_ep_flush`.
    fn uct_ep_flush_func_t(
        ep: uct_ep_h,
        flags: c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_fence`.
    fn uct_ep_fence_func_t(ep: uct_ep_h, flags: c_uint) -> ucs_status_t;

    /// The type of `uct_ep_check`.
    fn uct_ep_check_func_t(
        ep: uct_ep_h,
        flags: c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_ep_create`.
    fn uct_ep_create_func_t(params: *const uct_ep_params_t, ep_p: *mut uct_ep_h) -> ucs_status_t;

    /// The type of `uct_ep_connect`.
    fn uct_ep_connect_func_t(ep: uct_ep_h, params: *const uct_ep_connect_params_t) -> ucs_status_t;

    /// The type of `uct_ep_disconnect`.
    fn uct_ep_disconnect_func_t(ep: uct_ep_h, flags: c_uint) -> ucs_status_t;

    /// The type of `uct_cm_client_ep_conn_notify`.
    fn uct_cm_ep_conn_notify_func_t(ep: uct_ep_h) -> ucs_status_t;

    /// The type of `uct_ep_destroy`.
    fn uct_ep_destroy_func_t(ep: uct_ep_h);

    /// The type of `uct_ep_get_address`.
    fn uct_ep_get_address_func_t(ep: uct_ep_h, addr: *mut uct_ep_addr_t) -> ucs_status_t;

    /// The type of `uct_ep_connect_to_ep`.
    fn uct_ep_connect_to_ep_func_t(
        ep: uct_ep_h,
        dev_addr: *const uct_device_addr_t,
        ep_addr: *const uct_ep_addr_t,
    ) -> ucs_status_t;

    /// The type of `uct_iface_accept`.
    fn uct_iface_accept_func_t(
        iface: uct_iface_h,
        conn_request: uct_conn_request_h,
    ) -> ucs_status_t;

    /// The type of `uct_iface_reject`.
    fn uct_iface_reject_func_t(
        iface: uct_iface_h,
        conn_request: uct_conn_request_h,
    ) -> ucs_status_t;

    /// The type of `uct_iface_flush`.
    fn uct_iface_flush_func_t(
        iface: uct_iface_h,
        flags: c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;

    /// The type of `uct_iface_fence`.
    fn uct_iface_fence_func_t(iface: uct_iface_h, flags: c_uint) -> ucs_status_t;

    /// The type of `uct_iface_progress_enable`.
    fn uct_iface_progress_enable_func_t(iface: uct_iface_h, flags: c_uint);

    /// The type of `uct_iface_progress_disable`.
    fn uct_iface_progress_disable_func_t(iface: uct_iface_h, flags: c_uint);

    /// The type of `uct_iface_progress`.
    fn uct_iface_progress_func_t(iface: uct_iface_h) -> c_uint;

    /// The type of `uct_iface_event_fd_get`.
    fn uct_iface_event_fd_get_func_t(iface: uct_iface_h, fd_p: *mut c_int) -> ucs_status_t;

    /// The type of `uct_iface_event_arm`.
    fn uct_iface_event_arm_func_t(iface: uct_iface_h, events: c_uint) -> ucs_status_t;

    /// The type of `uct_iface_close`.
    fn uct_iface_close_func_t(iface: uct_iface_h);

    /// The type of `uct_iface_query`.
    fn uct_iface_query_func_t(
        iface: uct_iface_h,
        iface_attr: *mut uct_iface_attr_t,
    ) -> ucs_status_t;

    /// The type of `uct_iface_get_device_address`.
    fn uct_iface_get_device_address_func_t(
        iface: uct_iface_h,
        addr: *mut uct_device_addr_t,
    ) -> ucs_status_t;

    /// The type of `uct_iface_get_address`.
    fn uct_iface_get_address_func_t(
        iface: uct_iface_h,
        addr: *mut uct_iface_addr_t,
    ) -> ucs_status_t;

    /// The type of `uct_iface_is_reachable`.
    fn uct_iface_is_reachable_func_t(
        iface: uct_iface_h,
        dev_addr: *const uct_device_addr_t,
        iface_addr: *const uct_iface_addr_t,
    ) -> c_int;
}
