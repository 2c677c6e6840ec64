//! The table of an interface whose worker has a lock. Other interfaces pay nothing for it.

use std::mem::offset_of;

use ucx_abi::*;

use crate::uct::objects::Iface;

/// The first argument of an entry.
trait Handle: Copy {
    /// # Safety
    /// It must be open.
    unsafe fn iface(self) -> uct_iface_h;
}

impl Handle for uct_iface_h {
    unsafe fn iface(self) -> uct_iface_h {
        self
    }
}

impl Handle for uct_ep_h {
    unsafe fn iface(self) -> uct_iface_h {
        unsafe { (*self).iface }
    }
}

/// The type of an entry.
trait Entry {
    /// What takes the lock, and calls the entry at the offset `AT` of [`Iface::unlocked`].
    ///
    /// # Safety
    /// That entry must have this type, and not be null.
    unsafe fn locked<const AT: usize>() -> Self;
}

macro_rules! entries {
    ($($name:ident $type:ident)*) => {
        impl<R, H: Handle, $($type),*> Entry for unsafe extern "C" fn(H, $($type),*) -> R {
            unsafe fn locked<const AT: usize>() -> Self {
                unsafe extern "C" fn call<const AT: usize, R, H: Handle, $($type),*>(
                    handle: H,
                    $($name: $type),*
                ) -> R {
                    // SAFETY: only an interface has this table, and its worker outlives the call.
                    unsafe {
                        let iface = &*handle.iface().cast::<Iface>();
                        let entry = (&raw const iface.unlocked).byte_add(AT);
                        let entry = entry.cast::<unsafe extern "C" fn(H, $($type),*) -> R>().read();
                        let _held = iface.queue.enter();
                        entry(handle, $($name),*)
                    }
                }
                call::<AT, R, H, $($type),*>
            }
        }
        entries!(@shorter $($name $type)*);
    };
    (@shorter) => {};
    (@shorter $name:ident $type:ident $($rest:ident)*) => {
        entries!($($rest)*);
    };
}

entries!(a A b B c C d D e E f F g G);

/// Makes the entries take the lock, but for those that are exports and do so themselves.
pub(crate) fn add_locks(ops: &mut uct_iface_ops_t) {
    macro_rules! lock {
        ($($entry:ident)*) => {$(
            // SAFETY: the offset is that of the same entry, and no table has a null.
            ops.$entry = Some(unsafe { Entry::locked::<{ offset_of!(uct_iface_ops_t, $entry) }>() });
        )*};
    }
    lock!(
        ep_put_short ep_put_bcopy ep_put_zcopy ep_get_short ep_get_bcopy ep_get_zcopy ep_am_short
        ep_am_short_iov ep_am_bcopy ep_am_zcopy ep_atomic_cswap64 ep_atomic_cswap32
        ep_atomic32_post ep_atomic64_post ep_atomic32_fetch ep_atomic64_fetch ep_pending_add
        ep_pending_purge ep_flush ep_fence ep_check ep_destroy ep_get_address ep_connect_to_ep
        iface_flush iface_fence iface_progress
    );
}
