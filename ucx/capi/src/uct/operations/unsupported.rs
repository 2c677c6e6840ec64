//! A table in which every entry refuses.

use std::ffi::{c_int, c_uint};

use ucx_abi::*;

/// What a function of this type returns, or is, if it has nothing to offer.
trait Refusal {
    const REFUSAL: Self;
}

macro_rules! results {
    ($($result:ty = $value:expr,)*) => {$(
        impl Refusal for $result {
            const REFUSAL: Self = $value;
        }
    )*};
}

results! {
    () = (),
    c_int = 0,
    c_uint = 0,
    isize = UCS_ERR_UNSUPPORTED as isize,
    ucs_status_t = UCS_ERR_UNSUPPORTED,
    ucs_status_ptr_t = std::ptr::without_provenance_mut(UCS_ERR_UNSUPPORTED as usize),
}

macro_rules! functions {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<R: Refusal, $first $(, $rest)*> Refusal for unsafe extern "C" fn($first $(, $rest)*) -> R {
            const REFUSAL: Self = {
                extern "C" fn refuse<R: Refusal, $first $(, $rest)*>(_: $first $(, _: $rest)*) -> R {
                    R::REFUSAL
                }
                refuse::<R, $first $(, $rest)*>
            };
        }
        functions!($($rest)*);
    };
}

functions!(A B C D E F G H);

macro_rules! refusing {
    ($($entry:ident)*) => {
        uct_iface_ops_t { $($entry: Some(Refusal::REFUSAL),)* }
    };
}

pub(crate) const NOTHING: uct_iface_ops_t = refusing!(
    ep_put_short ep_put_bcopy ep_put_zcopy ep_get_short ep_get_bcopy ep_get_zcopy ep_am_short
    ep_am_short_iov ep_am_bcopy ep_am_zcopy ep_atomic_cswap64 ep_atomic_cswap32 ep_atomic32_post
    ep_atomic64_post ep_atomic32_fetch ep_atomic64_fetch ep_tag_eager_short ep_tag_eager_bcopy
    ep_tag_eager_zcopy ep_tag_rndv_zcopy ep_tag_rndv_cancel ep_tag_rndv_request
    iface_tag_recv_zcopy iface_tag_recv_cancel ep_pending_add ep_pending_purge ep_flush ep_fence
    ep_check ep_create ep_connect ep_disconnect cm_ep_conn_notify ep_destroy ep_get_address
    ep_connect_to_ep iface_accept iface_reject iface_flush iface_fence iface_progress_enable
    iface_progress_disable iface_progress iface_event_fd_get iface_event_arm iface_close
    iface_query iface_get_device_address iface_get_address iface_is_reachable
);
