//! Asynchronous contexts. This library handles every event in a progress call, so no handler can
//! be added to one.

use std::mem::MaybeUninit;

use ucx_abi::{ucs_async_context_t, ucs_async_mode_t, ucs_status_t};
use ucx_ucs::status::result_of;

use super::private::{AsyncContext, ucs_async_context_cleanup, ucs_async_context_init};
use crate::convert::required;
use crate::result::status;

/// Makes a context, to give to `uct_worker_create`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_context_create(
    mode: ucs_async_mode_t,
    async_p: *mut *mut ucs_async_context_t,
) -> ucs_status_t {
    // SAFETY: the box is a place for a context, and the caller gives one for the result.
    status(|| unsafe {
        required(async_p)?;
        let mut context = Box::<AsyncContext>::new_uninit();
        result_of(ucs_async_context_init(context.as_mut_ptr().cast(), mode))?;
        async_p.write(Box::into_raw(context).cast());
        Ok(())
    })
}

/// Ends and frees a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_async_context_destroy(context: *mut ucs_async_context_t) {
    if !context.is_null() {
        unsafe {
            ucs_async_context_cleanup(context);
            drop(Box::from_raw(context.cast::<MaybeUninit<AsyncContext>>()));
        }
    }
}
