//! The deprecated calls, which both MPIs still use.

mod messages;
mod objects;
mod rma;

use std::ptr::null_mut;

use ucx_abi::*;
use ucx_ucp::{Callback, Immediate, Notify};

pub use self::messages::*;
pub use self::objects::*;
pub use self::rma::*;

/// # Safety
/// `function` must be safe to call with the request.
#[inline(always)]
unsafe fn on_send(function: ucp_send_callback_t) -> Notify {
    let callback = unsafe { Callback::legacy_send(function, null_mut()) };
    Notify {
        callback,
        ..Notify::default()
    }
}

/// # Safety
/// `function` must be safe to call with the request.
#[inline(always)]
unsafe fn on_receive(function: ucp_tag_recv_callback_t) -> Notify {
    let callback = unsafe { Callback::legacy_tag(function, null_mut()) };
    Notify {
        callback,
        storage: None,
        immediate: Immediate::Hidden,
    }
}

/// The status in a status pointer, where a request reads as `UCS_INPROGRESS`.
fn or_in_progress(started: ucs_status_ptr_t) -> ucs_status_t {
    match ucs_status_t::try_from(started.addr() as isize) {
        Ok(status @ UCS_ERR_LAST..=UCS_OK) => status,
        _ => UCS_INPROGRESS,
    }
}
